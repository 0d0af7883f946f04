"""Positions with no measured value: candidate wells, and points at which to forecast."""

import dataclasses
from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.files import PathLike
from ..errors import InputError
from ..model.grids import Grid
from ..model.manifest import Clock, Manifest
from .columns import Floats
from .coordinates import TIME_TOLERANCE, convert_from_dates
from .dataset import Observations
from .dates import parse_time_argument
from .resolve import get_output_indices, resolve_observations
from .table import prefix_table_errors, read_table
from .table_arguments import check_first_layer

if TYPE_CHECKING:
    from pandas import DataFrame


def read_positions(
    path: "PathLike | DataFrame", *, decimal: str | None = None, first_layer: int | None = None
) -> Observations:
    """Read a well table that needs only x and y, or cell.

    Args:
        path: The file to read, or a data frame with the same headings.
        decimal: The decimal mark, "." or ",". Default: inferred from the numbers.
        first_layer: The table's number for the top layer, 0 or 1. Default: inferred.

    Returns:
        The rows. Every `value` is 1, and `sigma` is NaN where the table has none.

    Raises:
        InputError: The file is unreadable, has no position, or a cell is invalid or ambiguous.
    """
    check_first_layer(first_layer)
    with prefix_table_errors(path):
        table = read_table(path, decimal, has_values=False)
        blank = np.full(len(table.lines), np.nan)
        numbers = {"value": np.ones(len(blank)), "sigma": blank} | table.numbers
        is_blank = np.isnan(numbers["sigma"]) & np.isnan(numbers.get("weight", blank))
        numbers["sigma"] = np.where(is_blank, 1, numbers["sigma"])  # every row must have one
        table = dataclasses.replace(table, numbers=numbers, units={"value": ""} | table.units)
        wells = Observations.from_table(table, first_layer=first_layer)
    return wells.replace(sigma=np.where(is_blank, np.nan, wells.sigma))


def compute_cell_positions(grid: Grid, cells: NDArray[np.int64]) -> Floats:
    """Return the centres (n, 2) of `cells`, which count from 1 as in MODFLOW."""
    # Cells count from the north, and the rows of a field from the south.
    centers = np.stack(grid.compute_cell_centers(), axis=-1)[::-1].reshape(-1, 2)
    return centers[cells - 1]


def get_default_output(manifest: Manifest) -> str:
    """Return the name of the first spatial output, or "" if there is none."""
    return next((output.name for output in manifest.outputs if output.is_spatial), "")


def resolve_position_rows(
    wells: Observations, manifest: Manifest, default_output: str, schedules: Sequence[ArrayLike]
) -> Observations:
    """`resolve_observations`, for rows that may lack an output and a time.

    A row that has a position and no output reads `default_output`. If no row has a time, each is
    repeated at the times in `schedules`, which has an entry for each of the manifest's outputs.
    """
    has_position = ~np.isnan(wells.x) | (wells.cell > 0)
    rows = zip(wells.output, wells.is_head & has_position, strict=True)
    wells = wells.replace(output=tuple(name or default_output * bool(used) for name, used in rows))
    has_times = not (np.isnan(wells.time) & np.isnat(wells.date)).all()
    wells = resolve_observations(wells, manifest)
    if has_times:
        return wells
    indices = np.maximum(get_output_indices(wells, manifest), 0)
    times = [
        np.asarray(schedules[index] if is_head and np.size(schedules[index]) else [np.nan], float)
        for index, is_head in zip(indices, wells.is_head, strict=True)
    ]
    repeated = wells.select_rows(np.arange(len(wells)).repeat(list(map(len, times))))
    return repeated.replace(time=np.concatenate(times))


def group_rows(wells: Observations, *other_keys: Iterable[Hashable]) -> NDArray[np.intp]:
    """Number the wells of the resolved rows `wells`, in the order of their first rows.

    A well is the rows of one name, or the unnamed rows of one position and layer. Rows that differ
    in any of `other_keys` are separate. Raises `InputError` if a name has two positions.
    """
    columns = (np.nan_to_num(column, nan=np.inf).tolist() for column in (wells.x, wells.y))
    positions = list(zip(*columns, wells.cell.tolist(), strict=True))
    first_positions: dict[str, object] = {}
    wells.reject_rows(
        [
            bool(name) and first_positions.setdefault(name, position) != position
            for name, position in zip(wells.name, positions, strict=True)
        ],
        "an earlier row has the same name and another position",
    )
    numbers: dict[Hashable, int] = {}
    rows = zip(wells.name, positions, wells.layer.tolist(), *other_keys, strict=True)
    keys = ((name or (position, layer), *others) for name, position, layer, *others in rows)
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def check_time_range(times: Iterable[float], output_times: Sequence[float], name: str) -> None:
    """Raise `InputError` if any of `times` is outside `output_times`, those of `name`."""
    first, last = output_times[0], output_times[-1]
    tolerance = TIME_TOLERANCE * abs(last)
    for time in times:
        if not first - tolerance <= time <= last + tolerance:
            raise InputError(
                f"the time {time:.10g} is outside those of '{name}', {first:.10g} to {last:.10g}"
            )


def parse_times(times: Any, clock: Clock) -> Floats:
    """Return the distinct simulation times of `times`, which are numbers or dates, in order."""
    if not (count := np.size(times)):
        return np.empty(0)
    numbers, dates, _ = parse_time_argument(np.ravel(times), count, lambda row: f"time {row + 1}")
    if not np.isnat(dates).all():
        if clock.start_date is None or clock.units == "1":
            raise InputError("a time is a date, but the simulation has no start date or time units")
        numbers = convert_from_dates(dates, clock)
    if not np.isfinite(numbers).all():
        raise InputError(f"times must be finite numbers or dates, not {times!r}")
    return np.unique(numbers)
