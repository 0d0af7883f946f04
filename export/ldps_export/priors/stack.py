"""A prior that consists of realisations read from files."""

import re
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from ldps_engine.core.units import get_conversion_factor
from ldps_engine.errors import InputError
from ldps_engine.formats import MAX_VALUES, FirstRow, get_default_units, read_fields
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Field

from ..core.digests import compute_file_digest
from ..core.toml_file import list_files_at, prefix_errors
from .base import (
    Array,
    Axis,
    BasePrior,
    FieldSampler,
    Mask,
    Split,
    list_mirror_symmetries,
    mirror_field,
)

MIN_REALISATIONS = 50
LN_K_LIMIT = 60  # a larger |ln K| is a no-data marker or in another transform, in any units


class StackPrior(BasePrior, tag="stack", frozen=True):
    path: Path  # a file, or a directory of files
    transform: Literal["linear", "ln", "log10"]  # of the file's values
    units: str | None = None  # of the file's K, if not the model's (in GRDECL, mD)
    variable: str | None = None
    first_row: FirstRow | None = None
    mirror: tuple[Axis, ...] = ()  # axes along which a realisation may be reversed
    held_out: Annotated[float, Meta(gt=0, le=0.25)] = 0.1  # fraction for validation, and for test

    def count_fields(self, grid: Grid, split: Split) -> int:
        return len(self._get_rows(grid, split)) * len(self.get_symmetries(grid))

    def get_symmetries(self, grid: Grid) -> tuple[int, ...]:
        return list_mirror_symmetries(self.mirror)

    def is_on_cells(self) -> bool:
        return True

    def _create_sampler(self, grid: Grid, unknown: Field, split: Split, mask: Mask) -> FieldSampler:
        stack, rows, symmetries = (
            self._read_stack(grid),
            self._get_rows(grid, split),
            self.get_symmetries(grid),
        )
        with prefix_errors("`prior.units`"):
            units = self.units or get_default_units(self._list_files()[0].suffix, unknown.units)
            factor = get_conversion_factor(units, unknown.units)
        file_field = Field(self.transform)
        with prefix_errors("`prior.path`"):
            nearest = find_nearest_active_cells(stack, file_field, mask)

        def draw(_: np.random.Generator, index: int) -> Array:
            repetition, row = divmod(index, len(rows))
            field = unknown.from_k(factor * file_field.to_k(stack[rows[row]][nearest]))
            return mirror_field(field, symmetries[repetition % len(symmetries)])

        return draw

    def _get_rows(self, grid: Grid, split: Split) -> NDArray[np.int64]:
        count = len(self._read_stack(grid))
        if count < MIN_REALISATIONS:
            raise InputError(
                f"`prior.path` holds {count} realisations; expected at least {MIN_REALISATIONS}"
            )
        return split_rows(count, split, self.held_out)

    def _list_files(self) -> list[Path]:
        return sorted(list_files_at(Path(self.path)), key=_get_natural_sort_key)

    def _read_stack(self, grid: Grid) -> NDArray[np.floating]:
        files = self._list_files()
        digests = tuple(map(compute_file_digest, files))
        with prefix_errors("`prior.path`"):
            return _read_files(tuple(files), digests, grid.shape, self.variable, self.first_row)


def split_rows(count: int, split: Split, held_out: float = 0.1) -> NDArray[np.int64]:
    """Return the indices of `split` among `count` rows. They are shuffled: stacks may be sorted."""
    # RandomState's stream is frozen, so the splits are the same in every NumPy version.
    order, held_out_count = (
        np.random.RandomState(0).permutation(count),
        max(2, round(held_out * count)),
    )
    parts = {
        "validation": order[:held_out_count],
        "test": order[held_out_count : 2 * held_out_count],
        "train": order[2 * held_out_count :],
    }
    return parts[split]


@lru_cache(maxsize=1)
def _read_files(
    files: tuple[Path, ...],
    digests: object,  # part of the cache key, so that a modified file is read again
    shape: tuple[int, int, int],
    variable: str | None,
    first_row: FirstRow | None,
) -> NDArray[np.floating]:
    parts, values = [], 0
    for file in files:
        parts.append(read_fields(file, shape, variable, first_row))
        values += np.size(parts[-1])
        if values > MAX_VALUES:
            raise InputError(f"the files hold more values than the limit of {MAX_VALUES:,}")
    if not parts:
        raise InputError("the directory is empty")
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _get_natural_sort_key(path: Path) -> list[str]:
    """Return a key that orders numbers by value: real2 sorts before real10."""
    return [part.zfill(20) for part in re.split(r"(\d+)", path.name)]


def find_nearest_active_cells(
    stack: NDArray[np.floating], file_field: Field, mask: Mask
) -> tuple[NDArray[np.int32], ...]:
    """Return the index of the nearest active cell for every cell: inactive ones seldom hold a K.

    Raises `InputError` unless `stack` has plausible values of `file_field` in all cells of `mask`.
    """
    active = np.ones(stack.shape[1:], bool) if mask is None else mask
    low, high = file_field.from_k(np.exp([-LN_K_LIMIT, LN_K_LIMIT]))
    minimum, maximum = stack.min(axis=0), stack.max(axis=0)
    if (is_invalid := active & ~((minimum >= low) & (maximum <= high))).any():
        layer, row, column = np.argwhere(is_invalid)[0]
        values = stack[:, layer, row, column]
        first_invalid = np.flatnonzero(~((values >= low) & (values <= high)))[0]
        raise InputError(
            f"realisation {first_invalid} has {values[first_invalid]:g} in the active cell at "
            f"layer {layer}, row {row} from the south, column {column} (all from 0), "
            "which is not a valid "
            f"{file_field.label}: check `transform`, `first_row` and the inactive cells"
        )
    if (minimum == maximum)[active].all():
        raise InputError("the realisations are all the same")
    return find_nearest_active_indices(active)


def find_nearest_active_indices(active: NDArray[np.bool_]) -> tuple[NDArray[np.int32], ...]:
    """Return, for every cell, the index of the `active` cell that is nearest in the array."""
    from scipy.ndimage import distance_transform_edt

    layer_distance = sum(active.shape)  # so that any cell of the same layer is nearer
    sampling = layer_distance, 1, 1
    return tuple(
        distance_transform_edt(~active, sampling, return_distances=False, return_indices=True)
    )
