"""Reductions: sum, mean, maximum and reciprocal standard deviation."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ..folding import make_node
from ..graph import AnyArray, Node
from ..kernels import Kernel, KernelBuilder, KernelOp, LoweredValue
from ..shapes import Shape, replace_sizes
from ..views import StridedView, allocate_view, compute_dense_strides, get_memory_order
from .elementwise import Elementwise, apply_op
from .movement import make_broadcast


@dataclass(frozen=True, eq=False)
class Reduce(KernelOp):
    """Reduces `axes` (ascending) to size 1. The kind "rstd" is 1 / sqrt(variance + eps).

    With `groups` > 1, the first of `axes` is split into that many groups, which are reduced
    separately. That axis keeps its size, and each entry holds the value of its group.
    """

    kind: Literal["sum", "mean", "max", "rstd"]
    axes: Shape
    groups: int = 1
    eps: float = 0.0

    def evaluate(self, inputs: Sequence[AnyArray], shape: Shape) -> AnyArray:
        (x,), group_axis = inputs, self.axes[0] + 1
        grouped = x.reshape(*x.shape[:group_axis], self.groups, -1, *x.shape[group_axis + 1 :])
        axes = tuple(axis + 2 for axis in self.axes)
        if self.kind == "rstd":
            result = 1 / np.sqrt(grouped.var(axes, dtype=np.float64, keepdims=True) + self.eps)
        elif self.kind == "max":
            result = grouped.max(axes, keepdims=True)
        else:
            result = getattr(grouped, self.kind)(axes, dtype=np.float64, keepdims=True)
        result = result.squeeze(group_axis + 1).astype(x.dtype)
        if self.groups > 1:
            return result.repeat(x.shape[group_axis] // self.groups, group_axis)
        return result

    def build_vjp(self, node: Node, cotangent: Node, input_index: int) -> Node:
        assert self.groups == 1 and self.kind != "rstd", "a forward graph must use Normalize"
        (x,) = node.inputs
        if self.kind == "max":
            is_maximum, tie_count = _find_maxima(node)
            return apply_op("mul", is_maximum, apply_op("div", cotangent, tie_count))
        scale = math.prod(node.shape) / math.prod(x.shape) if self.kind == "mean" else 1
        return make_broadcast(apply_op("mul", cotangent, scale), x.shape)

    def build_jvp(self, node: Node, tangents: Mapping[int, Node]) -> Node:
        assert self.kind != "rstd", "a forward graph must use Normalize"
        if self.kind == "max":
            is_maximum, tie_count = _find_maxima(node)
            total = sum_to_shape(apply_op("mul", is_maximum, tangents[0]), node.shape)
            return apply_op("div", total, tie_count)
        return make_reduction(tangents[0], self)

    def lower(self, node: Node, builder: KernelBuilder) -> LoweredValue:
        """A normalisation and each derivative need two statistics; one kernel computes both."""
        (x,) = node.inputs
        compatible = {
            other: other.op
            for other in builder.get_nodes(Reduce)
            if isinstance(other.op, Reduce)
            and (other.op.axes, other.op.groups, other.shape)
            == (self.axes, self.groups, node.shape)
        }

        def find_reductions(kind: str, source: Node) -> list[Node]:
            return [
                other
                for other, op in compatible.items()
                if op.kind == kind and other.inputs == (source,)
            ]

        # The mean and the rstd of x.
        if self.kind in ("mean", "rstd") and (rstd_nodes := find_reductions("rstd", x)):
            eps = self.eps if self.kind == "rstd" else compatible[rstd_nodes[0]].eps
            mean, rstd = self._add_kernel(builder, "moments", [x], eps)
            builder.values |= dict.fromkeys(find_reductions("mean", x), mean)
            builder.values |= {other: rstd for other in rstd_nodes if compatible[other].eps == eps}
            return builder.get_view(node)

        # The means of a and of a · b, where x is one of the two.
        for other, op in compatible.items() if self.kind == "mean" else []:
            (product,) = other.inputs
            is_product = isinstance(product.op, Elementwise) and product.op.function == "mul"
            if op.kind != "mean" or not is_product:
                continue
            if not all(a.shape == product.shape and a in builder.values for a in product.inputs):
                continue
            for a, b in itertools.permutations(product.inputs):
                if (
                    x in (product, a)
                    and find_reductions("mean", a)
                    and not find_reductions("rstd", a)
                ):
                    mean, product_mean = self._add_kernel(builder, "dots", [a, b])
                    builder.values |= dict.fromkeys(find_reductions("mean", a), mean)
                    builder.values |= dict.fromkeys(find_reductions("mean", product), product_mean)
                    return builder.get_view(node)
        return self._add_kernel(builder, self.kind, [x])[0]

    def _add_kernel(
        self, builder: KernelBuilder, kind: str, inputs: list[Node], eps: float = 0
    ) -> tuple[StridedView, StridedView]:
        """Add a kernel of `kind` that reduces one or two `inputs`, and return its two results."""
        shape = inputs[0].shape
        order = get_memory_order(builder.get_axis_dims(inputs[0])[1])
        # Each axis factors into (output size, reduced size). The kernel takes two such pairs.
        output_sizes = [
            self.groups if axis == self.axes[0] else 1 if axis in self.axes else size
            for axis, size in enumerate(shape)
        ]
        reduced_sizes = [size // output_sizes[axis] for axis, size in enumerate(shape)]
        block_sizes = _merge_block_sizes(output_sizes, reduced_sizes, order)
        if len(block_sizes) > 4:
            order.sort(key=lambda axis: (axis in self.axes, output_sizes[axis] == 1))
            block_sizes = _merge_block_sizes(output_sizes, reduced_sizes, order)
        if len(block_sizes) == 2:
            block_sizes = [1, 1, *block_sizes]
        dims = tuple(zip(block_sizes, compute_dense_strides(block_sizes, range(4)), strict=True))
        operands = [replace(builder.ensure_layout(x, order), dims=dims) for x in inputs]
        first, second = allocate_view(output_sizes, order), allocate_view(output_sizes, order)
        kernel = Kernel(
            kind="reduction",
            name=f"{kind} {math.prod(shape)}→{first.buffer.size}",
            size=0,
            attributes={"reduce": kind, "eps": eps},
            operands={"a": operands[0], "b": operands[-1]},
            results={"first": first, "second": second},
        )
        builder.add_kernel(kernel)

        result_dims = []  # a zero stride repeats each group's value
        for axis, stride in enumerate(compute_dense_strides(output_sizes, order)):
            repeat_count = reduced_sizes[axis] if self.groups > 1 and axis == self.axes[0] else 1
            result_dims += [(output_sizes[axis], stride), (repeat_count, 0)]
        return first.with_dims(result_dims), second.with_dims(result_dims)


def make_reduction(x: Node, op: Reduce) -> Node:
    if op.kind != "rstd" and all(x.shape[axis] == 1 for axis in op.axes):
        return x
    collapsed_axes = op.axes[1:] if op.groups > 1 else op.axes
    return make_node(op, [x], replace_sizes(x.shape, ((axis, 1) for axis in collapsed_axes)))


def sum_to_shape(x: Node, shape: Shape) -> Node:
    """Sum `x` over the axes on which its size differs from `shape`: the adjoint of broadcasting."""
    if x.shape == shape:
        return x
    axes = tuple(axis for axis, size in enumerate(shape) if size != x.shape[axis])
    return make_reduction(x, Reduce("sum", axes))


def _find_maxima(maximum: Node) -> tuple[Node, Node]:
    """Return the mask of the inputs that equal the reduction `maximum`, and their count.

    Tied maxima get equal fractions of a derivative, as in torch.amax.
    """
    is_maximum = apply_op("eq", maximum.inputs[0], maximum)
    return is_maximum, sum_to_shape(is_maximum, maximum.shape)


def _merge_block_sizes(
    output_sizes: list[int], reduced_sizes: list[int], order: list[int]
) -> list[int]:
    """Merge the axes, taken in `order`, into alternating output and reduced sizes, in pairs."""
    block_sizes = [1, 1]
    for axis in order:
        if output_sizes[axis] > 1 and block_sizes[-1] > 1:
            block_sizes += [1, 1]
        block_sizes[-2] *= output_sizes[axis]
        block_sizes[-1] *= reduced_sizes[axis]
    return block_sizes
