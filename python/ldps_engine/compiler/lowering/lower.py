"""Lowers a differentiated network to a list of kernels per program, and chooses layouts.

A tensor keeps the layout that its producer prefers, and is copied only for a consumer that cannot
read that layout. Copies are element-wise, so most of them fuse into the producer.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from .. import ir
from ..ir import Network, Node, Shape
from ..ir.kernels import Kernel, KernelBuilder, KernelOp, LoweredValue, make_load
from ..ir.views import (
    Buffer,
    Dims,
    StridedView,
    allocate_view,
    get_memory_order,
    get_strides,
    make_constant_view,
    make_dense_view,
    split_dims,
)
from ..passes.attention import AttentionRewriter
from ..passes.decompose import decompose_node, rematerialize_affine_ops
from .fusion import Program, remove_dead_stores, traverse_in_store_order


def lower_network(network: Network) -> dict[str, list[Kernel]]:
    """Return the kernels of each program of `network`, by program name."""
    assert network.dx, "differentiate the network first"
    inputs, outputs = zip(*network.programs.values(), strict=True)
    y, *derivatives = ir.rewrite_graph(
        ir.rewrite_graph(outputs, AttentionRewriter()), decompose_node
    )
    derivatives = [rematerialize_affine_ops(y, derivatives[0], output) for output in derivatives]
    builder = _ProgramBuilder([y, *derivatives])

    # The caller's x need not outlive the forward program, so the derivatives read a copy.
    input_size = math.prod(network.x.shape)
    x_view = make_dense_view(Buffer(input_size, "input"))
    x_copy = make_dense_view(Buffer(input_size))
    forward = builder.start_program({}, [y, derivatives[0]])  # the VJP decides what is stored
    builder.values[network.x] = forward.add_expression(make_load(x_view), input_size, x_copy)
    live_buffers = {builder.lower_output(y)}

    # Each derivative starts from the forward values, since it cannot read the other's scratch.
    forward_values, derivative_kernels = builder.values, []
    for input_node, output in zip(inputs[1:], derivatives, strict=True):
        input_view = make_dense_view(Buffer(math.prod(input_node.shape), "input"))
        program = builder.start_program(forward_values | {input_node: input_view}, [y, output])
        live_buffers.add(builder.lower_output(output))
        derivative_kernels.append(remove_dead_stores(program.kernels, live_buffers))
    if x_copy.buffer not in live_buffers and len(forward.kernels[0].stores) == 1:
        x_copy.buffer.space = "input"  # no derivative reads x, so the copy is unnecessary
        del forward.kernels[0]
    kernels = [remove_dead_stores(forward.kernels, live_buffers), *derivative_kernels]
    for kernel in itertools.chain(*kernels):
        traverse_in_store_order(kernel)
    return dict(zip(network.programs, kernels, strict=True))


class _ProgramBuilder(KernelBuilder):
    """Appends the kernels of the graph of `outputs` to `program`, one program at a time."""

    def __init__(self, outputs: list[Node]) -> None:
        self._nodes_by_type: defaultdict[type[ir.Op], list[Node]] = defaultdict(list)
        for node in ir.sort_topologically(outputs):
            self._nodes_by_type[type(node.op)].append(node)

    def start_program(self, values: dict[Node, LoweredValue], outputs: list[Node]) -> Program:
        """Start and return an empty program that can read `values`.

        It stores each node that has several consumers in the graph of `outputs`.
        """
        nodes = ir.sort_topologically(outputs)
        self._use_counts = Counter([*outputs, *(x for node in nodes for x in set(node.inputs))])
        self.values, self.program = values, Program()
        return self.program

    def lower_output(self, output: Node) -> Buffer:
        """Lower `output` and its remaining dependencies, and return the output buffer."""
        for node in ir.sort_topologically([output]):
            if node not in self.values:
                self.values[node] = self._lower_node(node)
                if self._use_counts[node] > 1:
                    self.get_view(node)  # compute it once, for all its consumers
        buffer = Buffer(math.prod(output.shape), "output")
        self.copy_node(output, make_dense_view(buffer))
        return buffer

    def _lower_node(self, node: Node) -> LoweredValue:
        op = node.op
        if isinstance(op, ir.Const):
            return make_constant_view(op.value)
        if isinstance(op, ir.Lookup):
            size = math.prod(node.shape)
            return make_dense_view(Buffer(size, "step", op.table.reshape(-1, size)))
        assert isinstance(op, KernelOp), f"{type(op).__name__} has neither lower nor decompose"
        return op.lower(node, self)

    def get_nodes(self, op_type: type[ir.Op]) -> list[Node]:
        return self._nodes_by_type[op_type]

    def get_expression(self, node: Node) -> Node:
        value = self.values[node]
        return value if isinstance(value, Node) else make_load(value)

    def get_view(self, node: Node) -> StridedView:
        value = self.values[node]
        if isinstance(value, Node):
            value = self.values[node] = self.program.add_expression(value, math.prod(node.shape))
        return value

    def get_axis_dims(self, node: Node) -> tuple[StridedView, list[Dims]]:
        view = self.get_view(node)
        if split_dims(view.dims, node.shape) is None:
            view = self.ensure_layout(node, range(len(node.shape)))
        axis_dims = split_dims(view.dims, node.shape)
        assert axis_dims is not None
        return view, axis_dims

    def get_strided_view(self, node: Node) -> tuple[StridedView, list[int]]:
        view, axis_dims = self.get_axis_dims(node)
        if any(len(dims) > 1 for dims in axis_dims):
            view = self.ensure_layout(node, get_memory_order(axis_dims))
        strides = get_strides(view, node.shape)
        assert strides is not None
        return view, strides

    def get_broadcast_view(self, node: Node, shape: Shape) -> StridedView:
        view, axis_dims = self.get_axis_dims(node)
        pairs = zip(axis_dims, shape, strict=True)
        return view.with_dims(dim for dims, size in pairs for dim in dims or [(size, 0)])

    def ensure_layout(self, node: Node, order: Sequence[int]) -> StridedView:
        destination, view = allocate_view(node.shape, order), self.get_view(node)
        if view.dims != destination.dims:
            view = self.values[node] = self.copy_node(node, destination)
        return view

    def copy_node(self, node: Node, destination: StridedView) -> StridedView:
        source = make_load(self.get_view(node))
        return self.program.add_expression(source, math.prod(node.shape), destination)

    def add_kernel(self, kernel: Kernel, result: StridedView | None = None) -> None:
        self.program.add_kernel(kernel, result.buffer if result else None)
