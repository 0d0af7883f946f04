"""The interface of a prior, and the functions that the priors share."""

from collections.abc import Callable, Iterable
from typing import Literal

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from ldps_engine.errors import InputError
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Field

Array = NDArray[np.float64]
Mask = NDArray[np.bool_] | None
Split = Literal["train", "validation", "test"]
Axis = Literal["x", "y"]
FieldSampler = Callable[[np.random.Generator, int], Array]  # (rng, index) -> (layers, ny, nx)

FLIP_X, FLIP_Y, TRANSPOSE = 1, 2, 4  # the bits of a symmetry
LN_K = Field()


class BasePrior(Struct, frozen=True, forbid_unknown_fields=True, tag_field="kind"):
    def create_sampler(
        self, grid: Grid, unknown: Field = LN_K, split: Split = "train", mask: Mask = None
    ) -> FieldSampler:
        """Return a function that draws the fields of `split` on `grid`.

        They have the transform and units of `unknown`, and are finite outside `mask` too.
        Raises `InputError`, naming the key, if the prior does not suit `grid`.
        """
        return self._create_sampler(grid, unknown, split, mask)

    def count_fields(self, grid: Grid, split: Split) -> int | None:
        """Return the number of distinct fields in `split`, or None if it is unlimited."""
        return None

    def get_symmetries(self, grid: Grid) -> tuple[int, ...]:
        """Return the flips and transposes under which the prior is invariant, as bit masks."""
        return list_grid_symmetries(grid)

    def is_on_cells(self) -> bool:
        """Return whether its fields belong to the site's cells, and not to any regular grid."""
        return False

    def get_facies(self, unknown: Field = LN_K) -> tuple[float, ...]:
        """Return the values that a field takes, in increasing order, or () if it is continuous."""
        return ()

    def _create_sampler(self, grid: Grid, unknown: Field, split: Split, mask: Mask) -> FieldSampler:
        raise NotImplementedError


def list_grid_symmetries(grid: Grid) -> tuple[int, ...]:
    """Return the four flips, and their transposes too if `grid` is square."""
    return tuple(range(8 if (grid.nx, grid.dx) == (grid.ny, grid.dy) else 4))


def list_mirror_symmetries(axes: Iterable[Axis]) -> tuple[int, ...]:
    allowed = sum({"x": FLIP_X, "y": FLIP_Y}[axis] for axis in set(axes))
    return tuple(code for code in range(4) if not code & ~allowed)


def mirror_field(field: Array, symmetry: int) -> Array:
    rows, columns = (-1 if symmetry & bit else 1 for bit in (FLIP_Y, FLIP_X))
    return field[..., ::rows, ::columns].copy()


def convert_from_ln_k(ln_k: Array, unknown: Field) -> Array:
    return ln_k if unknown.transform == "ln" else unknown.from_k(np.exp(ln_k))


def check_length(length: float, grid: Grid, max_sides: int = 1, key: str = "length") -> None:
    """Require one cell ≤ `length` ≤ `max_sides` × the longer side of `grid`.

    Outside this range the fields are white noise or constant, and may take hours to draw.
    """
    cell_size, side = min(grid.dx, grid.dy), max(grid.nx * grid.dx, grid.ny * grid.dy)
    if not cell_size <= length <= max_sides * side:
        raise InputError(
            f"`prior.{key}` is {length:g}; expected a length in the grid's units, between one cell "
            f"({cell_size:g}) and {f'{max_sides} times ' * (max_sides > 1)}"
            f"the domain's longer side ({side:g})"
        )
