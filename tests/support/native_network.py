"""Runs one network on the CPU backend, to test or profile it without a model."""

from numpy.typing import ArrayLike

from ldps_engine import _runtime
from ldps_engine.compiler.codegen.plan import write_plan
from ldps_engine.compiler.ir import Array, Lookup, Network, sort_topologically

list_isas = _runtime.isas


def write_network_plan(network: Network) -> bytes:
    """Write a plan whose denoiser is the differentiated `network`."""
    ops = (node.op for node in sort_topologically([network.y]))
    step_count = max((len(op.table) for op in ops if isinstance(op, Lookup)), default=1)
    return write_plan({"denoiser": network}, [1.0] * step_count, {})


class NativeNetwork:
    def __init__(
        self, network: Network, isa: str | None = None, threads: int = 1, precision: str = "fp32"
    ) -> None:
        """`network` must be differentiated."""
        plan = write_network_plan(network)
        self._network = network
        precision_value = getattr(_runtime.Precision, precision)
        self._stream = _runtime.Runtime(plan, threads, isa or list_isas()[0], precision_value).open(
            1
        )

    def forward(self, x: ArrayLike, t: int = 0) -> Array:
        return self._stream.forward("denoiser", x, t).reshape(self._network.y.shape)

    def vjp(self, dy: ArrayLike) -> Array:
        return self._stream.vjp("denoiser", dy).reshape(self._network.x.shape)

    def jvp(self, dx: ArrayLike) -> Array:
        return self._stream.jvp("denoiser", dx).reshape(self._network.y.shape)
