"""A constant matrix applied along axes, and selections: the matrices that copy entries."""

import math
import string
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from ....errors import ModelError
from ..folding import make_literal, make_node, make_zeros
from ..graph import AnyArray, Array, Const, Node, Op
from ..jvp_rules import LinearMap
from ..kernels import KernelBuilder, KernelOp, LoweredValue
from ..shapes import (
    LARGE_MATRIX_ELEMENTS,
    Shape,
    check_size,
    normalize_axis,
    replace_sizes,
)
from ..views import make_constant_view
from .einsum import Einsum
from .movement import make_reshape
from .sparse import (
    Indices,
    lower_to_sparse_kernel,
    lower_to_view,
    make_sparse_sum,
    measure_inner_size,
)

_selection_cache: WeakKeyDictionary[Op, Indices | None] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Linear(LinearMap, KernelOp):
    """A constant matrix applied along `axes` (ascending), which keep their positions.

    The shape of `matrix` is the result's sizes on `axes` followed by the input's. Slices, gathers,
    padding, resizing and average pooling act on one axis; a DFT acts on its axis and on the
    real/imaginary axis. The matrix determines the lowering: a view, a sparse product or a GEMM.
    """

    axes: Shape
    matrix: Array

    @property
    def adjoint_matrix(self) -> Array:
        axis_count = len(self.axes)
        return np.moveaxis(self.matrix, range(axis_count), range(axis_count, 2 * axis_count))

    def evaluate(self, inputs: Sequence[AnyArray], shape: Shape) -> AnyArray:
        return apply_matrix(inputs[0], (axis + 1 for axis in self.axes), self.matrix)

    def build_vjp(self, node: Node, cotangent: Node, input_index: int) -> Node:
        return make_linear(cotangent, self.axes, self.adjoint_matrix)

    def count_multiply_adds(self, node: Node) -> int:
        if get_selection_indices(self) is not None:
            return 0
        row_count = math.prod(node.shape[axis] for axis in self.axes)
        return math.prod(node.shape) // row_count * int(np.count_nonzero(self.matrix))

    def convert_to_einsum(self, node: Node) -> tuple[Einsum, Node]:
        """Return the operator and the node of an einsum of `node`'s input and `matrix`."""
        labels = string.ascii_lowercase[: len(node.shape)]
        summed = "".join(labels[axis] for axis in self.axes)
        result = "".join(label.upper() if label in summed else label for label in labels)
        einsum = Einsum(labels, summed.upper() + summed, result)
        matrix = Node(Const(self.matrix), (), self.matrix.shape)
        return einsum, Node(einsum, (node.inputs[0], matrix), node.shape)

    def lower(self, node: Node, builder: KernelBuilder) -> LoweredValue:
        if len(self.axes) == 1:
            (x,), (axis,) = node.inputs, self.axes
            # Ten times as fast as `np.nonzero` on the float matrix.
            rows, columns = np.divmod(np.flatnonzero(self.matrix != 0), self.matrix.shape[1])
            entries = node, builder, axis, rows, columns, self.matrix[rows, columns]
            if view := lower_to_view(*entries):
                return view
            # With no contiguous block to vectorise over, a short dense product beats a scalar loop.
            is_short = x.shape[axis] <= 256 and self.matrix.size <= 256**2
            prefers_dense = measure_inner_size(x, builder, axis) < 4 and is_short
            if not prefers_dense and 4 * len(rows) <= self.matrix.size:
                return lower_to_sparse_kernel(*entries)
        einsum, product = self.convert_to_einsum(node)
        builder.values[product.inputs[1]] = make_constant_view(self.matrix)
        return einsum.lower(product, builder)


def apply_matrix(x: AnyArray, axes: Iterable[int], matrix: AnyArray) -> AnyArray:
    """Apply `matrix` along `axes` of the array `x`, as `Linear` does."""
    axes = list(axes)
    product = np.tensordot(x, matrix, (axes, list(range(len(axes), 2 * len(axes)))))
    return np.moveaxis(product, range(-len(axes), 0), axes)


def make_linear(x: Node, axes: Iterable[int], matrix: ArrayLike) -> Node:
    """Apply `matrix` along `axes` of `x`. `axes` follow the matrix's order and need not ascend."""
    axes = [normalize_axis(axis, len(x.shape)) for axis in axes]
    matrix, axis_count = np.asarray(matrix, np.float32), len(axes)
    if matrix.shape[axis_count:] != tuple(x.shape[axis] for axis in axes):
        raise ModelError(f"a matrix of shape {matrix.shape} does not fit axes {axes} of {x.shape}")
    shape = replace_sizes(x.shape, zip(axes, matrix.shape, strict=False))
    nonzero_count, row_count = np.count_nonzero(matrix), math.prod(matrix.shape[:axis_count])
    if not nonzero_count:
        return make_zeros(shape)
    may_be_identity = shape == x.shape and nonzero_count == row_count
    if may_be_identity and (matrix.reshape(row_count, row_count).diagonal() == 1).all():
        return x
    order = sorted(range(axis_count), key=axes.__getitem__)
    matrix = np.ascontiguousarray(matrix.transpose(order + [axis_count + i for i in order]))
    return make_node(Linear(tuple(sorted(axes)), matrix), [x], shape)


def select_entries(values: AnyArray, axis: int, indices: Indices) -> AnyArray:
    """Select `indices` along `axis` of the array `values`. An index of -1 gives zeros."""
    result = values.take(indices, axis)
    result[(slice(None),) * axis + (indices < 0,)] = 0
    return result


def make_selection(x: Node, axis: int, indices: ArrayLike) -> Node:
    """Select `indices` along `axis` of `x`. An index of -1 gives zeros."""
    axis = normalize_axis(axis, len(x.shape))
    indices, size = np.asarray(indices, np.int64).reshape(-1), x.shape[axis]
    shape = check_size(replace_sizes(x.shape, [(axis, len(indices))]))
    if (is_invalid := (indices < -1) | (indices >= size)).any():
        raise ModelError(
            f"an index is out of range for axis {axis} of {x.shape}: {indices[is_invalid][0]}"
        )
    if isinstance(x.op, Const) and size:
        return make_literal(select_entries(x.op.value, axis, indices))
    nonzero_rows = np.flatnonzero(indices >= 0)
    if not len(nonzero_rows):
        return make_zeros(shape)
    if np.array_equal(indices, np.arange(size)):
        return x
    if len(indices) * size > LARGE_MATRIX_ELEMENTS:
        if not (factors := _factorize_indices(indices, size)):
            return make_sparse_sum(x, axis, nonzero_rows, indices[nonzero_rows], len(indices))
        width, rows, columns = factors
        grid = make_reshape(x, (*x.shape[:axis], size // width, width, *x.shape[axis + 1 :]))
        return make_reshape(
            make_selection(make_selection(grid, axis, rows), axis + 1, columns), shape
        )
    matrix = np.zeros((len(indices), size), np.float32)
    matrix[nonzero_rows, indices[nonzero_rows]] = 1
    return make_node(Linear((axis,), matrix), [x], shape)


def get_selection_indices(op: Op) -> Indices | None:
    """Return the indices that `op` selects (-1 for zeros), or None if it is not a selection."""
    if not isinstance(op, Linear) or len(op.axes) > 1:
        return None
    if op not in _selection_cache:
        indices, nonzero_count = None, np.count_nonzero(op.matrix)
        if nonzero_count <= len(op.matrix):
            is_one = op.matrix == 1
            row_has_one = is_one.any(1)
            if row_has_one.sum() == nonzero_count:
                indices = np.where(row_has_one, is_one.argmax(1), -1)
        _selection_cache[op] = indices
    return _selection_cache[op]


def _factorize_indices(indices: Indices, size: int) -> tuple[int, Indices, Indices] | None:
    """Reshape an axis of `size` to a grid in which `indices` are a product of rows and columns.

    Returns the grid's width, the row indices and the column indices, or None if no width fits.
    """
    divisors = [width for width in range(2, math.isqrt(size) + 1) if size % width == 0]
    widths = {*divisors, *(size // width for width in divisors)}
    for width in sorted(widths, key=lambda width: width + size // width):
        rows = indices // width
        run_length = math.gcd(len(indices), *(np.flatnonzero(np.diff(rows)) + 1).tolist())
        run_length = width if run_length % width == 0 else run_length
        grid, rows = indices.reshape(-1, run_length), rows[::run_length]
        columns = grid[rows >= 0] % width
        matrix_elements = len(rows) * (size // width) + run_length * width
        if matrix_elements <= LARGE_MATRIX_ELEMENTS and (columns == columns[0]).all():
            return width, rows, columns[0]
    return None
