"""Concatenation, which lowers to one copy per input."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ....errors import ModelError
from ..folding import make_node, make_zeros
from ..graph import AnyArray, Node
from ..kernels import KernelBuilder, KernelOp, LoweredValue
from ..shapes import Shape, normalize_axis, replace_sizes
from ..views import allocate_view, compute_dense_strides, get_memory_order
from .linear import make_selection


@dataclass(frozen=True, eq=False)
class Concat(KernelOp):
    axis: int

    def evaluate(self, inputs: Sequence[AnyArray], shape: Shape) -> AnyArray:
        sample_count = max(map(len, inputs))
        parts = [np.broadcast_to(x, (sample_count, *x.shape[1:])) for x in inputs]
        return np.concatenate(parts, self.axis + 1)

    def build_vjp(self, node: Node, cotangent: Node, input_index: int) -> Node:
        start = sum(x.shape[self.axis] for x in node.inputs[:input_index])
        end = start + node.inputs[input_index].shape[self.axis]
        return make_selection(cotangent, self.axis, range(start, end))

    def build_jvp(self, node: Node, tangents: Mapping[int, Node]) -> Node:
        parts = (tangents.get(i) or make_zeros(x.shape) for i, x in enumerate(node.inputs))
        return make_concat(parts, self.axis)

    def lower(self, node: Node, builder: KernelBuilder) -> LoweredValue:
        largest_input = max(node.inputs, key=lambda x: x.shape[self.axis])
        order = get_memory_order(builder.get_axis_dims(largest_input)[1])
        if largest_input.shape[self.axis] == 1:  # keep each input contiguous
            order = [self.axis, *(axis for axis in order if axis != self.axis)]
        result, strides = allocate_view(node.shape, order), compute_dense_strides(node.shape, order)
        start = 0
        for x in node.inputs:
            destination = result.with_dims(zip(x.shape, strides, strict=True))
            builder.copy_node(x, replace(destination, offset=start * strides[self.axis]))
            start += x.shape[self.axis]
        return result


def make_concat(inputs: Iterable[Node], axis: int) -> Node:
    inputs = list(inputs)
    axis = normalize_axis(axis, len(inputs[0].shape))
    if len({replace_sizes(x.shape, [(axis, 0)]) for x in inputs}) > 1:
        raise ModelError(
            f"cannot join shapes {[x.shape for x in inputs]} along axis {axis}; "
            "expected equal sizes on the other axes"
        )
    inputs = [x for x in inputs if x.shape[axis]] or inputs[:1]
    shape = replace_sizes(inputs[0].shape, [(axis, sum(x.shape[axis] for x in inputs))])
    return inputs[0] if len(inputs) == 1 else make_node(Concat(axis), inputs, shape)
