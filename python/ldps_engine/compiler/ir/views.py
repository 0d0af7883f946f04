"""Buffers and strided views. Reshaping, transposing and slicing change only a view."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from .graph import Array
from .shapes import Shape

Dims = tuple[tuple[int, int], ...]  # (size, stride), outermost first
MemorySpace = Literal["constant", "step", "input", "output", "saved", "scratch"]


@dataclass(eq=False)
class Buffer:
    size: int
    space: MemorySpace = "scratch"
    data: Array | None = None  # shape (size,) in "constant", and (steps, size) in "step"
    offset: int = 0  # within `space`; set by memory planning


@dataclass(frozen=True)
class StridedView:
    """A tensor whose i-th element, in row-major order, is at the i-th address that `dims` yield.

    `dims` need not match the tensor's axes: after a pixel shuffle, one axis spans two dims.
    """

    buffer: Buffer
    dims: Dims
    offset: int = 0

    def with_dims(self, dims: Iterable[tuple[int, int]]) -> "StridedView":
        return replace(self, dims=merge_dims(dims))

    @property
    def covers_buffer(self) -> bool:
        """Whether the view addresses each element of its buffer exactly once, in any order."""
        by_stride = sorted(self.dims, key=lambda dim: -dim[1])
        return self.offset == 0 and merge_dims(by_stride) == merge_dims([(self.buffer.size, 1)])


def merge_dims(dims: Iterable[tuple[int, int]]) -> Dims:
    """Return the fewest dims that yield the same addresses as `dims`."""
    merged: list[tuple[int, int]] = []
    for size, stride in dims:
        if merged and merged[-1][1] == size * stride:
            merged[-1] = (merged[-1][0] * size, stride)
        elif size > 1:
            merged.append((size, stride))
    return tuple(merged)


def split_dims(dims: Dims, shape: Sequence[int]) -> list[Dims] | None:
    """Group `dims` by the axes of `shape`. Return None if an axis divides a dim unevenly."""
    remaining_dims = list(reversed(dims))
    axis_dims = []
    for remaining_size in shape:
        group = []
        while remaining_size > 1:
            size, stride = remaining_dims.pop()
            if remaining_size % size == 0:
                group.append((size, stride))
                remaining_size //= size
            elif size % remaining_size == 0:
                group.append((remaining_size, stride * (size // remaining_size)))
                remaining_dims.append((size // remaining_size, stride))
                remaining_size = 1
            else:
                return None
        axis_dims.append(tuple(group))
    return axis_dims


def permute_view(
    view: StridedView, shape: Sequence[int], order: Sequence[int]
) -> StridedView | None:
    """Transpose `view`, read as a tensor of `shape`, to `order`; None if its dims do not split."""
    axis_dims = split_dims(view.dims, shape)
    if axis_dims is None:
        return None
    return view.with_dims(dim for axis in order for dim in axis_dims[axis])


def get_strides(view: StridedView, shape: Shape) -> list[int] | None:
    """Return one stride per axis of `shape` (0 at size 1), or None if `view` has no such form."""
    axis_dims = split_dims(view.dims, shape)
    if axis_dims is None or any(len(dims) > 1 for dims in axis_dims):
        return None
    return [dims[0][1] if dims else 0 for dims in axis_dims]


def compute_dense_strides(shape: Sequence[int], order: Sequence[int]) -> list[int]:
    """Compute the strides that store the axes of `shape` densely in `order`, outermost first."""
    strides, stride = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = stride
        stride *= shape[axis]
    return strides


def get_memory_order(axis_dims: Sequence[Dims]) -> list[int]:
    """Sort the axes from outermost to innermost. A broadcast axis follows the axis before it."""
    keys: list[float] = []
    for dims in axis_dims:
        strides = [abs(stride) for _, stride in dims if stride]
        keys.append(min(strides) if strides else keys[-1] if keys and dims else math.inf)
    return sorted(range(len(axis_dims)), key=lambda axis: -keys[axis])


def make_dense_view(buffer: Buffer) -> StridedView:
    return StridedView(buffer, merge_dims([(buffer.size, 1)]))


def allocate_view(shape: Sequence[int], order: Sequence[int]) -> StridedView:
    """Return a view of a new scratch buffer that stores the axes of `shape` in `order`."""
    dims = zip(shape, compute_dense_strides(shape, order), strict=True)
    return StridedView(Buffer(math.prod(shape)), merge_dims(dims))


def make_constant_view(array: Array) -> StridedView:
    flat = np.ascontiguousarray(array, np.float32).ravel()
    return make_dense_view(Buffer(flat.size, "constant", flat))


def pack_constant(view: StridedView) -> StridedView:
    """Copy a constant `view` into its read order, keeping zero strides. Others are unchanged."""
    data = view.buffer.data
    if view.buffer.space != "constant" or data is None:
        return view
    sizes = [size if stride else 1 for size, stride in view.dims]
    dense_strides = compute_dense_strides(sizes, range(len(sizes)))
    dims = tuple(
        (size, dense_stride if stride else 0)
        for (size, stride), dense_stride in zip(view.dims, dense_strides, strict=True)
    )
    if dims == view.dims:
        return view
    byte_strides = [data.itemsize * stride for _, stride in view.dims]
    values = np.lib.stride_tricks.as_strided(data[view.offset :], sizes, byte_strides)
    return StridedView(make_constant_view(values).buffer, dims)
