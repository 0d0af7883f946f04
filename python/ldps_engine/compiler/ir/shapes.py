"""Shape arithmetic and size limits."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from ...errors import ModelError

Shape = tuple[int, ...]
Pair = tuple[int, int]

MAX_ELEMENTS = 2**27  # of any tensor, for one sample
MAX_MATRIX_ELEMENTS = 2**24  # of a matrix that the compiler generates
LARGE_MATRIX_ELEMENTS = 2**20  # the compiler avoids generating a larger matrix where it can
MAX_TABLE_ELEMENTS = 2**22  # of a Lookup; a larger value is computed at each step


def check_size(
    shape: Iterable[int], limit: int = MAX_ELEMENTS, description: str = "tensor"
) -> Shape:
    """Return `shape` as a tuple; raise if a size is negative or the product exceeds `limit`."""
    shape = tuple(int(size) for size in shape)
    if min(shape, default=0) < 0:
        raise ModelError(f"a {description} cannot have shape {shape}; expected sizes >= 0")
    if math.prod(max(size, 1) for size in shape) > limit:
        raise ModelError(f"a {description} of shape {shape} is past the limit of {limit:,} entries")
    return shape


def normalize_axis(axis: int, rank: int) -> int:
    """Convert `axis`, which may count from the end, to an index in [0, `rank`)."""
    if not -rank <= axis < rank:
        raise ModelError(f"axis {axis} is out of range for {rank} dimensions")
    return int(axis) % rank


def replace_sizes(shape: Shape, sizes: Iterable[tuple[int, int]]) -> Shape:
    """Return `shape` with the (axis, size) pairs of `sizes` applied."""
    size_by_axis = dict(sizes)
    return tuple(size_by_axis.get(axis, size) for axis, size in enumerate(shape))


def invert_permutation(perm: Sequence[int]) -> Shape:
    return tuple(perm.index(axis) for axis in range(len(perm)))


def broadcast_shapes(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ModelError(f"shapes {', '.join(map(str, shapes))} do not broadcast") from None
