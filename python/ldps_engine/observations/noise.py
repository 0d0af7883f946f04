"""Each row's σ and bias, from a table's columns and the arguments that fill their blank cells."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _runtime
from ..errors import InputError, ResultWarning
from .table import Table
from .units import find_conversion, invert_units, normalize_units

INVALID_WEIGHT = "weight must be finite and not negative"
WEIGHT_CONFLICT = "sigma and weight conflict, as σ is not 1/weight: remove one"
_SIGMA_TOLERANCE = 0.01  # relative, between two statements of σ, as either may be rounded


class TableNoise(NamedTuple):
    """The noise arguments of `Observations`, and the units that the table states."""

    noise: float | None
    sigma: NDArray[np.float64] | None
    value_units: NDArray[np.object_]  # one per row; "" for the model's
    sigma_units: NDArray[np.object_]  # one per row; "" for those of the value
    warnings: list[ResultWarning]


def combine_noise(
    table: Table, is_head: NDArray[np.bool_], noise: float | None, sigma: NDArray[np.float64] | None
) -> TableNoise:
    """Merge the table's columns with `noise` and `sigma`, which fill only its blank cells."""
    value_units = _collect_value_units(table)
    if not table.numbers.keys() & {"sigma", "weight"}:
        return TableNoise(noise, sigma, value_units, np.full(len(is_head), "", object), [])
    column, units = _merge_columns(table, is_head, value_units)
    is_blank = np.isnan(column)
    is_relative = is_blank & is_head & (noise is not None)
    unused_options = []
    if noise is not None and not is_relative.any():
        unused_options.append("noise")
    if sigma is not None:
        is_filled = is_blank & ~is_relative
        if not is_filled.any() and not np.allclose(column, sigma, rtol=1e-9, atol=0):
            unused_options.append("sigma")
        column = np.where(is_filled, sigma, column)
    warnings = []
    if unused_options:
        names = " and ".join(unused_options)
        # Commands written for version 0.1 pass an option beside the other names for σ.
        if "weight" in table.numbers or table.header.headings["sigma"].rank == 0:
            raise InputError(
                f"{names} is given, but every row already has a noise level: give only one"
            )
        heading = table.header.cells[table.header.indices["sigma"]]
        message = f"the {names} option is not used: the column {heading!r} gives each row's σ"
        warnings.append(ResultWarning("unused_option", message))
    return TableNoise(
        None if "noise" in unused_options else noise, column, value_units, units, warnings
    )


def combine_bias(
    table: Table, is_head: NDArray[np.bool_], bias_sigma: NDArray[np.float64] | None
) -> tuple[NDArray[np.float64], NDArray[np.object_]]:
    """Return each row's bias σ and its units. `bias_sigma` fills the blank cells of head rows."""
    column = table.numbers.get("bias_sigma", np.full(len(is_head), np.nan))
    is_blank = np.isnan(column)
    units = np.where(is_blank, "", table.units.get("bias_sigma", "")).astype(object)
    if bias_sigma is None:
        return column, units
    if not (is_blank & is_head).any():
        raise InputError("bias_sigma is given, but no head row is without one: give only one")
    return np.where(is_blank & is_head, bias_sigma, column), units


def find_conflicts(sigma: NDArray[np.float64], other: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Return whether two statements of each row's σ disagree. NaN agrees with any value."""
    return np.abs(sigma - other) > _SIGMA_TOLERANCE * other


def _collect_value_units(table: Table) -> NDArray[np.object_]:
    """Return each row's units: those of its `units` cell, else those of the value's heading."""
    heading_units = table.units["value"]
    cell_units = np.array(
        [normalize_units(cell) for cell in table.texts.get("units", [""] * len(table.lines))],
        dtype=object,
    )
    if heading_units:
        is_conflict = (cell_units != "") & (cell_units != heading_units)
        _reject_rows(
            table, is_conflict, f"the units contradict the value's heading ({heading_units})"
        )
    return np.where(cell_units != "", cell_units, heading_units)


def _merge_columns(
    table: Table, is_head: NDArray[np.bool_], value_units: NDArray[np.object_]
) -> tuple[NDArray[np.float64], NDArray[np.object_]]:
    """Return σ and its units from the sigma and weight columns, which must agree."""
    blank = np.full(len(is_head), np.nan)
    weight = table.numbers.get("weight", blank)
    _reject_rows(table, (weight < 0) | np.isinf(weight), INVALID_WEIGHT)
    with np.errstate(over="ignore"):
        sigma_from_weight = 1 / weight
    sigma_units = table.units.get("sigma", "")
    weight_units = invert_units(table.units.get("weight", ""))
    sigma = table.numbers.get("sigma", blank).copy()
    if sigma_units in ("%", "percent") and np.any(value_units[~np.isnan(sigma)] != sigma_units):
        raise InputError(
            "sigma is in %, which could be of each value or of their rms: "
            "give it in the values' units, or use noise"
        )

    # Where the table states the value's units, σ is converted to them. Elsewhere it keeps its own.
    target_units = np.where(
        is_head & (value_units != ""), value_units, sigma_units or weight_units or ""
    )
    for values, units in ((sigma, sigma_units), (sigma_from_weight, weight_units)):
        for target in set(target_units) if units else ():
            rows = (target_units == target) & ~np.isnan(values)
            try:
                values[rows] *= find_conversion(units, target).scale if rows.any() else 1
            except InputError as error:
                _reject_rows(table, rows, f"cannot convert σ from '{units}' to '{target}': {error}")
    has_units = np.where(np.isnan(sigma), ~np.isnan(weight) & bool(weight_units), bool(sigma_units))
    if bool(sigma_units) != bool(weight_units):
        _reject_rows(
            table,
            ~np.isnan(sigma + weight) & (value_units == ""),
            "sigma and weight cannot be compared, as only one has units: remove one",
        )
    _reject_rows(table, find_conflicts(sigma, sigma_from_weight), WEIGHT_CONFLICT)
    return np.where(np.isnan(sigma), sigma_from_weight, sigma), np.where(
        has_units, target_units, ""
    )


def _reject_rows(table: Table, is_invalid: NDArray[np.bool_], problem: str) -> None:
    if is_invalid.any():
        names = table.texts.get("name", [""] * len(table.lines))
        _runtime.Labels(names, table.lines).reject_rows(is_invalid.tolist(), problem)
