"""The base of backends in which an external library runs the networks as ONNX graphs.

The library reads and writes the runtime's buffers by address. The samplers and the vector
operations stay on a native backend.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Protocol

import onnx

from .. import _runtime
from ..compiler.codegen.emit_onnx import emit_split_models
from ..compiler.ir import Network, Shape
from ..compiler.passes.simplify import count_flops
from ..errors import DeviceError
from . import cuda
from .base import Backend

GraphKey = tuple[str, str]  # the network's name, and the program's: "forward" or "vjp"
Addresses = Mapping[str, int]  # by tensor name
GraphRunner = Callable[[int, Addresses], None]  # takes the batch size and the tensors' addresses


class Program(Protocol):
    """One graph that a library has loaded. All streams share it."""

    def create_runner(self, stream: _runtime.ExternalStream) -> GraphRunner:
        """Return a function that runs the graph for `stream` alone."""


@dataclass(frozen=True)
class GraphSet:
    """Each network's forward graph, and the VJP graph that reads the tensors that it saves."""

    graphs: dict[GraphKey, onnx.ModelProto]
    saved_sizes: dict[str, dict[str, int]]  # floats per sample, by network and tensor name
    max_batch: int


class DelegateBackend(Backend):
    """A subclass defines `load_programs`, and `should_use_gpu` if its library can use one."""

    needs_kernels = False
    no_gpu_hint: ClassVar[str] = ""  # appended to the error for an unusable GPU

    @abstractmethod
    def load_programs(self, graph_set: GraphSet) -> Mapping[GraphKey, Program]:
        """Load each graph of `graph_set` into the library."""

    @property
    def precision(self) -> str:
        """The name of the one precision at which the library runs."""
        return self.precisions[-1].name

    def get_gpu_name(self, device: int) -> str:
        try:
            return cuda.get_device_name(device)
        except DeviceError as error:
            raise DeviceError(
                f"{self.name} on a GPU needs the cuda backend ({error}){self.no_gpu_hint}"
            ) from None

    def emit_graphs(self, networks: Mapping[str, Network]) -> GraphSet:
        """Return the ONNX graphs of `networks`, and the largest batch that the memory allows."""
        graphs, saved_sizes = {}, {}
        for name, network in networks.items():
            graphs[name, "forward"], graphs[name, "vjp"] = emit_split_models(network)
            vjp_inputs, _ = get_sample_shapes(graphs[name, "vjp"])
            saved_sizes[name] = {
                tensor: math.prod(shape) for tensor, shape in vjp_inputs.items() if tensor != "dy"
            }
        if self.device is None:  # a CPU gains nothing from a batch far larger than its caches
            budget_bytes, batch_limit = self.thread_count * 2**25, 8 * self.thread_count
        else:  # the library also needs working memory for each graph
            budget_bytes, batch_limit = cuda.get_memory_size(self.device) // 8, 256
        sample_bytes = 4 * sum(sum(sizes.values()) for sizes in saved_sizes.values())
        max_batch = max(1, min(batch_limit, budget_bytes // (sample_bytes + 1)))
        return GraphSet(graphs, saved_sizes, max_batch)

    def load_networks(self, networks: Mapping[str, Network]) -> None:
        graph_set = self.emit_graphs(networks)
        create_stream = partial(_Stream, self.load_programs(graph_set), graph_set.saved_sizes)
        if self.device is None:
            buffer_backend = _runtime.create_cpu_backend(self.isa)
        else:
            buffer_backend = cuda.create_gpu_backend(self.device)
        flop_counts: dict[GraphKey, float] = {}
        for name, network in networks.items():
            assert network.dx
            flop_counts[name, "forward"] = forward_flops = count_flops([network.y])
            flop_counts[name, "vjp"] = count_flops([network.y, network.dx]) - forward_flops
        self._native_backend = _runtime.create_delegate_backend(
            buffer_backend, create_stream, graph_set.max_batch, flop_counts
        )

    def create_native_backend(self, precision: _runtime.Precision) -> _runtime.Backend:
        """Return the one C++ backend, which runs any plan of the loaded networks."""
        return self._native_backend


def get_sample_shapes(graph: onnx.ModelProto) -> tuple[dict[str, Shape], dict[str, Shape]]:
    """Return the shapes of the inputs and of the outputs of `graph`, without the batch axis."""
    inputs, outputs = (
        {
            value.name: tuple(axis.dim_value for axis in value.type.tensor_type.shape.dim[1:])
            for value in values
        }
        for values in (graph.graph.input, graph.graph.output)
    )
    return inputs, outputs


class _Stream:
    """Runs programs with private saved tensors, so a VJP can repeat and threads share no state."""

    def __init__(
        self,
        programs: Mapping[GraphKey, Program],
        saved_sizes: Mapping[str, Mapping[str, int]],
        stream: _runtime.ExternalStream,
    ) -> None:
        self._runners = {key: program.create_runner(stream) for key, program in programs.items()}
        self._saved_addresses = {
            network: {name: stream.allocate(stream.batch * size) for name, size in sizes.items()}
            for network, sizes in saved_sizes.items()
        }

    def __call__(
        self,
        network: str,
        program: str,
        batch_size: int,
        input_address: int,
        output_address: int,
        step_address: int,
    ) -> None:
        if program == "vjp":
            addresses = {"dy": input_address, "dx": output_address}
        else:
            addresses = {"x": input_address, "y": output_address, "t": step_address}
        self._runners[network, program](batch_size, self._saved_addresses[network] | addresses)
