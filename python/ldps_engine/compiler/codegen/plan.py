"""Writes the plan that csrc/plan/plan.cpp reads: a title line, JSON, binary data and a checksum."""

import math
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from ... import _runtime
from ...core.version import __version__
from ...errors import ModelError
from ...model.manifest import Manifest
from ..ir import Array, Elementwise, Network, Node, sort_topologically
from ..ir.kernels import Kernel, Load
from ..ir.views import Buffer, StridedView, make_constant_view, pack_constant
from ..lowering.lower import lower_network
from ..lowering.memory import allocate_saved, allocate_scratch

MAX_FLOATS = 2**31 - 1  # per memory space, because kernels use 32-bit offsets


def write_plan(
    networks: Mapping[str, Network],
    alpha_bar: ArrayLike,
    arrays: Mapping[str, ArrayLike],
    kernels: bool = True,
    manifest: Manifest | None = None,
    flow: bytes | None = None,
) -> bytes:
    """Serialise the differentiated `networks`, and the `alpha_bar` and `arrays` that samplers read.

    With `kernels=False` the plan has no kernels, for a backend in which another library runs the
    networks. `manifest` is None for a plan of bare networks. `flow` is the model's flow problem.
    """
    encoder = _PlanEncoder()
    header = {
        "networks": {
            name: encoder.encode_network(network, kernels) for name, network in networks.items()
        },
        "arrays": {
            name: encoder.encode_view(make_constant_view(np.asarray(array, np.float32)))
            for name, array in arrays.items()
        },
        "alpha_bar": np.asarray(alpha_bar, float).tolist(),
        "manifest": manifest.to_runtime_dict() if manifest else None,
        "flow_size": len(flow or b""),
    }
    header_json = msgspec.json.encode(header, enc_hook=lambda number: number.item())
    name = " ".join(manifest.name.split())[:80] if manifest else "MODEL"
    title = f"LDPSPLAN {__version__} {name}\n".encode()
    constants = (array.data for array in encoder.constants)
    body = b"".join([title, header_json, b"\n", *constants, flow or b""])
    return body + _runtime.checksum(body).to_bytes(8, "little")


class _PlanEncoder:
    """Encodes networks as JSON values, and collects the constants that they refer to."""

    def __init__(self) -> None:
        self.constants: list[Array] = [np.zeros(1, np.float32)]
        self._constant_size = 1
        self._stored_by_checksum: dict[int, tuple[Array, int]] = {}  # (data, offset)
        self._buffer_ids: dict[Buffer, int] = {}

    def _store_constant(self, data: Array) -> int:
        """Return the offset of `data`. Equal constants, such as a JVP's weights, share one."""
        checksum = zlib.crc32(data.data)
        stored, offset = self._stored_by_checksum.get(checksum, (None, 0))
        if stored is None or not np.array_equal(stored.view(np.uint32), data.view(np.uint32)):
            offset = self._constant_size
            self.constants.append(data)
            self._constant_size += data.size
            self._stored_by_checksum[checksum] = data, offset
        return offset

    def encode_view(self, view: StridedView) -> list[Any]:
        """Encode `view` as [space, offset, dims, buffer ID], and store constant data."""
        buffer = view.buffer
        if buffer.space == "constant" and buffer not in self._buffer_ids:
            assert buffer.data is not None
            buffer.offset = self._store_constant(buffer.data)
        buffer_id = self._buffer_ids.setdefault(buffer, len(self._buffer_ids))
        return [buffer.space, buffer.offset + view.offset, view.dims, buffer_id]

    def encode_network(self, network: Network, kernels: bool) -> dict[str, Any]:
        programs = lower_network(network) if kernels else {name: [] for name in network.programs}
        saved = allocate_saved(*programs.values())
        scratch = max(map(allocate_scratch, programs.values()))
        if max(saved, scratch) > MAX_FLOATS:
            raise ModelError(
                f"the network needs {max(saved, scratch):,} values of working memory; "
                f"the limit is {MAX_FLOATS:,}"
            )
        return {
            "inputs": math.prod(network.x.shape),
            "outputs": math.prod(network.y.shape),
            "saved": saved,
            "scratch": scratch,
            "table": self._encode_step_table(chain(*programs.values())),
            **{name: list(map(self._encode_kernel, program)) for name, program in programs.items()},
        }

    def _encode_step_table(self, kernels: Iterable[Kernel]) -> list[Any]:
        """Concatenate the step-dependent buffers of `kernels` into one row per step."""
        columns: list[Array] = []
        for buffer in dict.fromkeys(
            view.buffer for kernel in kernels for view in kernel.read_views
        ):
            if buffer.space == "step" and buffer.data is not None:
                buffer.offset = sum(column.shape[1] for column in columns)
                columns.append(buffer.data)
        table = np.hstack(columns) if columns else np.zeros((1, 1), np.float32)
        step_count, width = table.shape
        dims = ((step_count, width if columns else 0), (width, 1))
        return self.encode_view(StridedView(make_constant_view(table).buffer, dims))

    def _encode_kernel(self, kernel: Kernel) -> dict[str, Any]:
        epilogue, functions = self._encode_epilogue(kernel)
        return {
            "kind": kernel.kind,
            "name": " + ".join([kernel.name, *functions]),
            "size": kernel.size,
            "flops": kernel.flops,
            **kernel.attributes,
            **{
                key: self.encode_view(view)
                for key, view in (kernel.operands | kernel.results).items()
            },
            **epilogue,
        }

    def _encode_epilogue(self, kernel: Kernel) -> tuple[dict[str, Any], list[str]]:
        """Return the loads, code and stores of `kernel`'s epilogue, and its function names.

        Register 0 holds the main operation's result; the loads and then the instructions follow.
        """
        roots = list(kernel.stores.values())
        nodes = sort_topologically(roots)
        view_registers: dict[StridedView | None, int] = {None: 0}
        registers: dict[Node, int] = {}
        for node in nodes:
            if isinstance(node.op, Load):
                registers[node] = view_registers.setdefault(node.op.view, len(view_registers))

        use_counts = Counter([*roots, *(source for node in nodes for source in node.inputs)])
        instructions = {
            node: (str(node.op.function), node.inputs)
            for node in nodes
            if isinstance(node.op, Elementwise)
        }
        # Fuse each single-use product into the sum that reads it.
        for node, (function, inputs) in list(instructions.items()):
            for term, other in (inputs, inputs[::-1]) if function == "add" else ():
                if (
                    use_counts[term] == 1
                    and term in instructions
                    and instructions[term][0] == "mul"
                ):
                    instructions[node] = ("fma", (*instructions.pop(term)[1], other))
                    break
        registers |= {node: len(view_registers) + i for i, node in enumerate(instructions)}

        loads = [pack_constant(view) for view in view_registers if view]
        epilogue = {
            "loads": [self.encode_view(view.with_dims(view.dims)) for view in loads],
            "code": [
                [function, *(registers[x] for x in inputs)]
                for function, inputs in instructions.values()
            ],
            "stores": [
                [registers[value], self.encode_view(view)] for view, value in kernel.stores.items()
            ],
        }
        return epilogue, [function for function, _ in instructions.values()]
