"""Resolves the times and positions of observations against the outputs that they measure."""

from datetime import datetime

import numpy as np
from numpy.typing import NDArray

from ..core.units import get_seconds_per_unit
from ..errors import InputError, ResultWarning
from ..model.manifest import Clock, Manifest, Output
from .columns import Floats
from .dataset import NO_CELL, NO_LAYER, Observations
from .dates import NO_DATE
from .table import UNUSED_COLUMNS_PREFIX
from .units import UNDECLARED

_SECONDS_PER_DAY = 86_400
TIME_TOLERANCE = 1e-9  # relative to an output's last time, for the rounding of its time steps
_SPAN_TOLERANCE = 1e-4  # relative to the end of a time span, for a table's rounding
_SERIAL_DATE_ORIGIN = np.datetime64("1899-12-30", "us")  # a spreadsheet's day 0


def resolve_times(
    wells: Observations, manifest: Manifest, output_indices: NDArray[np.int64]
) -> Observations:
    """Return `wells` with simulation times and no dates. Rows without a time axis have NaN."""
    has_axis = np.array([bool(output.times) for output in manifest.outputs])[output_indices]
    has_axis &= wells.is_head
    has_time, has_date = ~np.isnan(wells.time), ~np.isnat(wells.date)
    conventions, time = wells.conventions, np.where(has_axis, wells.time, np.nan)
    has_span = np.array([bool(output.time_span) for output in manifest.outputs])[output_indices]
    has_span &= wells.is_head
    for index in np.unique(output_indices[has_span]):
        rows = has_span & (output_indices == index)
        _check_time_span(wells, rows, manifest.outputs[index], manifest.clock)
    wells = _report_unused(
        wells, "time", has_time | has_date, has_axis | has_span, "whose output has no time axis"
    )
    wells = _report_repeated_readings(wells, (has_time | has_date) & wells.is_head & ~has_axis)
    if conventions is not None and has_axis.any():
        if "time" in conventions.errors:
            raise InputError(conventions.errors["time"])
        if conventions.time_units and (has_time & has_axis).any():
            time = _convert_time_units(time, conventions.time_units, manifest.clock)
        elif not has_date.any():
            wells = _check_serial_dates(wells, time, manifest)
    if (is_dated := has_date & has_axis).any():
        time = _convert_dates(wells, time, is_dated, manifest.clock)
        _reject_dates_outside(wells, np.where(is_dated, time, np.nan), manifest, output_indices)
    if has_date.any() or not np.array_equal(time, wells.time, equal_nan=True):
        wells = wells.replace(time=time, date=np.full(len(wells), NO_DATE))
    return wells


def resolve_positions(
    wells: Observations, manifest: Manifest, output_indices: NDArray[np.int64]
) -> Observations:
    """Return `wells` with a blank x, y, `cell` and `layer` wherever they do not apply."""
    is_spatial = np.array([output.is_spatial for output in manifest.outputs])[output_indices]
    is_spatial |= ~wells.is_head
    has_point, has_cell = ~(np.isnan(wells.x) & np.isnan(wells.y)), wells.cell != NO_CELL
    # On a regular grid, a column named "cell" beside x and y may have another meaning. On other
    # grids, the runtime checks that they agree.
    accepts_cell = is_spatial & (~has_point | (not manifest.grid.is_regular))
    if wells.conventions and "cell" in wells.conventions.errors and accepts_cell.any():
        raise InputError(wells.conventions.errors["cell"])
    uses_cell = accepts_cell & has_cell
    uses_point = is_spatial & (~uses_cell | manifest.grid.has_coordinates)
    wells = _report_unused(
        wells, "cell", has_cell, accepts_cell, "that have x and y, or whose output has no position"
    )
    has_unused_layer = ~is_spatial & (wells.layer != NO_LAYER)
    if (is_unused := has_point & ~uses_point).any():
        message = "x and y are not used in rows whose grid or output has no coordinates"
        wells = _add_warning(wells, message, is_unused)
    if not (is_unused | has_unused_layer | (has_cell & ~uses_cell)).any():
        return wells
    return wells.replace(
        x=np.where(uses_point, wells.x, np.nan),
        y=np.where(uses_point, wells.y, np.nan),
        cell=np.where(uses_cell, wells.cell, NO_CELL),
        layer=np.where(is_spatial, wells.layer, NO_LAYER),
    )


def convert_to_dates(time: Floats, clock: Clock) -> NDArray[np.datetime64]:
    """Return the date of each simulation time. `clock` must have units and a start date."""
    microseconds = np.rint(np.asarray(time) * get_seconds_per_unit(clock.units) * 1e6)
    dates: NDArray[np.datetime64] = _parse_start_date(clock) + microseconds.astype("m8[us]")
    return dates


def convert_from_dates(dates: NDArray[np.datetime64], clock: Clock) -> Floats:
    """Return the simulation time of each date: the inverse of `convert_to_dates`."""
    seconds = (dates - _parse_start_date(clock)) / np.timedelta64(1, "s")
    return seconds / get_seconds_per_unit(clock.units)


def _parse_start_date(clock: Clock) -> np.datetime64:
    try:
        start_date = datetime.fromisoformat(clock.start_date or "")
    except ValueError as error:
        raise InputError(f"the model's start date {clock.start_date!r} is not ISO 8601") from error
    return np.datetime64(start_date.replace(tzinfo=None), "us")


def _convert_time_units(time: Floats, units: str, clock: Clock) -> Floats:
    if clock.units == UNDECLARED:
        raise InputError(
            f"cannot convert time from '{units}': the model declares no units for it; "
            "if the numbers are in the model's units, remove the unit from the table"
        )
    source_seconds, target_seconds = map(get_seconds_per_unit, (units, clock.units))
    return time if source_seconds == target_seconds else time * source_seconds / target_seconds


def _convert_dates(
    wells: Observations, time: Floats, is_dated: NDArray[np.bool_], clock: Clock
) -> Floats:
    """Return `time` with the simulation time of each row that `is_dated` and has no time."""
    if clock.start_date is None or clock.units == UNDECLARED:
        missing = "start date" if clock.start_date is None else "time units"
        wells.reject_rows(
            is_dated,
            f"the time is a date, but the model has no {missing}",
            "give simulation times and no dates, or train with TIME_UNITS and START_DATE_TIME in "
            "the simulation's TDIS file, or with simulator.start_date in the site file",
        )
    date_times = convert_from_dates(wells.date, clock)
    seconds = np.abs(time - date_times) * get_seconds_per_unit(clock.units)
    wells.reject_rows(
        is_dated & (seconds > _SECONDS_PER_DAY),
        f"the time and the date differ by more than a day, as time 0 is {clock.start_date}",
        "remove one of the two columns",
    )
    return np.where(is_dated & np.isnan(time), date_times, time)


def _check_time_span(
    wells: Observations, rows: NDArray[np.bool_], output: Output, clock: Clock
) -> None:
    """Reject those of `rows` that state another time than the `time_span` of their `output`."""
    first, last = output.time_span or (-np.inf, np.inf)
    has_dates = clock.start_date is not None and clock.units != UNDECLARED
    span = " to ".join(f"{time:.10g}" for time in dict.fromkeys([first, last]))
    span += f" {clock.units}" * (clock.units != UNDECLARED)
    if has_dates:
        limits = convert_to_dates(np.unique([first, last]), clock).astype("M8[s]")
        span += f" ({' to '.join(np.datetime_as_string(limits, 'auto'))})"
    cause = f"the output '{output.name}' applies only at time {span}"
    remedy = (
        'train that output with periods = "all" in simulator.outputs; or, if the readings are of '
        "that time, remove their times and dates"
    )
    time, conventions = np.where(rows, wells.time, np.nan), wells.conventions
    if conventions and "time" in conventions.errors:
        raise InputError(f"{conventions.errors['time']}; and {cause}: {remedy}")
    if conventions and conventions.time_units and not np.isnan(time).all():
        time = _convert_time_units(time, conventions.time_units, clock)
    tolerance = _SPAN_TOLERANCE * abs(last)
    if (is_dated := rows & np.isnan(time) & ~np.isnat(wells.date)).any():
        if not has_dates:
            message = f"the time is a date, but the model has no start date, and {cause}"
            wells.reject_rows(is_dated, message, remedy)
        time = _convert_dates(wells, time, is_dated, clock)
        # A date with no time of day stands for the whole day.
        is_date_only = is_dated & (wells.date == wells.date.astype("M8[D]"))
        day = _SECONDS_PER_DAY / get_seconds_per_unit(clock.units)
        time = np.where(is_date_only, np.clip(first, time, time + day), time)
    is_outside = (time < first - tolerance) | (time > last + tolerance)
    wells.reject_rows(is_outside, f"the reading is of another time, since {cause}", remedy)


def _reject_dates_outside(
    wells: Observations, time: Floats, manifest: Manifest, output_indices: NDArray[np.int64]
) -> None:
    """Reject each `time` outside its output's times. The runtime's message would have no dates."""
    for index, output in enumerate(manifest.outputs):
        if not output.times:
            continue
        first, last = output.times[0], output.times[-1]
        tolerance = TIME_TOLERANCE * abs(last)
        is_outside = (time < first - tolerance) | (time > last + tolerance)
        if (is_outside := is_outside & (output_indices == index)).any():
            limits = convert_to_dates(np.array([first, last]), manifest.clock)
            dates = np.array([wells.date[is_outside][0], *limits], "M8[s]")
            date, first_date, last_date = np.datetime_as_string(dates, "auto")
            wells.reject_rows(
                is_outside,
                f"the date {date} is outside the times of the output '{output.name}', "
                f"{first_date} to {last_date}",
            )


def _check_serial_dates(wells: Observations, time: Floats, manifest: Manifest) -> Observations:
    """Report a column `time` whose numbers are all spreadsheet serials of the simulation's dates.

    They are an error if they exceed the simulation's times, and otherwise a warning.
    """
    clock, has_time = manifest.clock, ~np.isnan(time)
    if clock.start_date is None or clock.units == UNDECLARED or not has_time.any():
        return wells
    end = max(output.times[-1] for output in manifest.outputs if output.times)
    limits = convert_to_dates(np.array([0, end]), clock)
    first, last = (limits - _SERIAL_DATE_ORIGIN) / np.timedelta64(1, "D")
    if time[has_time].min() < np.floor(first) or time[has_time].max() > last:
        return wells
    wells.reject_rows(
        time > end * (1 + TIME_TOLERANCE),
        f"the time is after the simulation's end at {end:.10g} {clock.units}, and looks like a "
        "spreadsheet's serial number of a date",
        "format the column as dates, and save the table again",
    )
    message = (
        "time is read as simulation time, but could be a spreadsheet's serial numbers of dates: "
        f"format the column as dates, or head it 'time ({clock.units})'"
    )
    return wells.replace(warnings=(*wells.warnings, ResultWarning("serial_dates", message)))


def _report_repeated_readings(wells: Observations, is_unused: NDArray[np.bool_]) -> Observations:
    """Add a warning if rows whose time `is_unused` read one position at several times."""
    if not len(rows := np.flatnonzero(is_unused)):
        return wells
    outputs = np.unique(wells.output, return_inverse=True)[1]
    columns = outputs, wells.layer, wells.cell, wells.x, wells.y, wells.time, wells.date.view("i8")
    readings = np.unique(np.nan_to_num(np.column_stack(columns)[rows], nan=np.inf), axis=0)
    if len(np.unique(readings[:, :-2], axis=0)) == len(readings):
        return wells
    message = (
        "a position has readings at several times, but its output has no time axis, so all are "
        'fitted to one value: for a transient simulation, train that output with periods = "all"'
    )
    return wells.replace(warnings=(*wells.warnings, ResultWarning("no_time_axis", message)))


def _report_unused(
    wells: Observations,
    attribute: str,
    is_filled: NDArray[np.bool_],
    is_used: NDArray[np.bool_],
    row_description: str,
) -> Observations:
    """Add a warning if the column `attribute` is unused, in all rows or in some that fill it."""
    headings = wells.conventions.headings.get(attribute) if wells.conventions else None
    if is_used.any():
        message = f"{attribute} is not used in rows {row_description}"
        return _add_warning(wells, message, is_filled & ~is_used)
    if not (headings or is_filled.any()):
        return wells
    code, headings = "unused_columns", headings or repr(attribute)
    messages = [warning.message for warning in wells.warnings if warning.code == code]
    message = f"{messages[0]}, {headings}" if messages else UNUSED_COLUMNS_PREFIX + headings
    obsolete_codes = (code, "time_zone") if attribute == "time" else (code,)
    others = (warning for warning in wells.warnings if warning.code not in obsolete_codes)
    return wells.replace(warnings=(ResultWarning(code, message), *others))


def _add_warning(wells: Observations, message: str, is_unused: NDArray[np.bool_]) -> Observations:
    if not (rows := tuple(np.flatnonzero(is_unused).tolist())):
        return wells
    return wells.replace(warnings=(*wells.warnings, ResultWarning("unused_values", message, rows)))
