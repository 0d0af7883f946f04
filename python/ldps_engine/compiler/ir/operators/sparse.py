"""Sparse matrices along one axis, and the lowerings that they share with `Linear`."""

import itertools
import math
import string
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ..folding import make_node
from ..graph import AnyArray, Array, Node
from ..jvp_rules import LinearMap
from ..kernels import Kernel, KernelBuilder, KernelOp, LoweredValue
from ..shapes import Shape, replace_sizes
from ..views import StridedView, allocate_view, merge_dims
from .einsum import get_labeled_view

Indices = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class SparseSum(LinearMap, KernelOp):
    """y[rows[k]] += x[columns[k]] along `axis`, with ascending `rows`.

    It is a gather, or its adjoint, whose matrix is too large for a `Linear`.
    """

    axis: int
    rows: Indices
    columns: Indices

    def evaluate(self, inputs: Sequence[AnyArray], shape: Shape) -> AnyArray:
        (x,), axis = inputs, self.axis + 1
        result = np.zeros((len(x), *shape), x.dtype)
        np.add.at(result.swapaxes(0, axis), self.rows, x.swapaxes(0, axis)[self.columns])
        return result

    def build_vjp(self, node: Node, cotangent: Node, input_index: int) -> Node:
        order, size = self.columns.argsort(kind="stable"), node.inputs[0].shape[self.axis]
        return make_sparse_sum(cotangent, self.axis, self.columns[order], self.rows[order], size)

    def lower(self, node: Node, builder: KernelBuilder) -> LoweredValue:
        entries = node, builder, self.axis, self.rows, self.columns, np.ones(len(self.rows), "f4")
        return lower_to_view(*entries) or lower_to_sparse_kernel(*entries)


def make_sparse_sum(x: Node, axis: int, rows: Indices, columns: Indices, size: int) -> Node:
    """Apply a `SparseSum` whose result has `size` entries along `axis`."""
    return make_node(SparseSum(axis, rows, columns), [x], replace_sizes(x.shape, [(axis, size)]))


def lower_to_view(
    node: Node, builder: KernelBuilder, axis: int, rows: Indices, columns: Indices, weights: Array
) -> StridedView | None:
    """Return a view of `node`'s input if row i selects start + step · (i // repeat_count)."""
    if not np.array_equal(rows, np.arange(node.shape[axis])) or (weights != 1).any():
        return None
    start = int(columns[0])
    repeat_count = int(np.argmax(columns != start)) or len(columns)
    step = int(columns[repeat_count % len(columns)]) - start
    if len(columns) % repeat_count or (columns != start + step * (rows // repeat_count)).any():
        return None
    (x,) = node.inputs
    view, axis_dims = builder.get_axis_dims(x)
    if len(axis_dims[axis]) > 1:
        builder.get_strided_view(x)  # copies x to a layout with one dim per axis
        view, axis_dims = builder.get_axis_dims(x)
    stride = axis_dims[axis][0][1] if axis_dims[axis] else 0
    axis_dims[axis] = ((node.shape[axis] // repeat_count, step * stride), (repeat_count, 0))
    view = view.with_dims(itertools.chain(*axis_dims))
    return replace(view, offset=view.offset + start * stride)


def measure_inner_size(x: Node, builder: KernelBuilder, axis: int) -> int:
    """Return the number of contiguous elements that each entry of a sparse kernel would scale."""
    labels = string.ascii_lowercase[: len(x.shape)]
    operand = get_labeled_view(builder, x, labels)
    inner = operand.get_contiguous_labels(
        [other for other in operand.sizes if other != labels[axis]]
    )
    return math.prod(operand.sizes[label] for label in inner)


def lower_to_sparse_kernel(
    node: Node, builder: KernelBuilder, axis: int, rows: Indices, columns: Indices, weights: Array
) -> StridedView:
    """Add the kernel that applies the matrix, in CSR form, along `axis` of `node`'s input."""
    (x,) = node.inputs
    labels = string.ascii_lowercase[: len(x.shape)]
    operand, label = get_labeled_view(builder, x, labels), labels[axis]
    other_labels = [other for other in operand.sizes if other != label]
    inner = operand.get_contiguous_labels(other_labels)
    inner_size = math.prod(operand.sizes[other] for other in inner)
    outer = operand.sort_by_stride([other for other in other_labels if other not in inner])
    outer_dims = merge_dims((operand.sizes[other], operand.strides[other]) for other in outer)
    row_count, column_count = node.shape[axis], x.shape[axis]
    vector_count = math.prod(size for size, _ in outer_dims) * inner_size
    dims = (*outer_dims, (column_count, operand.strides.get(label, 0)), (inner_size, 1))
    kernel = Kernel(
        kind="sparse",
        name=f"sparse {column_count}→{row_count} of {vector_count}",
        size=row_count * vector_count,
        attributes={
            "starts": np.searchsorted(rows, np.arange(row_count + 1)).tolist(),
            "columns": columns.tolist(),
            "weights": weights.tolist(),
        },
        operands={"x": replace(operand.view, dims=dims)},
    )
    result = allocate_view(node.shape, [labels.index(other) for other in (*outer, label, *inner)])
    builder.add_kernel(kernel, result)
    return result
