"""The time, date and cell columns of a table, which are errors only for a model that uses them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ..errors import InputError, ResultWarning
from .columns import Floats, is_index
from .dates import NO_DATE, Dates, find_stated_order, is_blank, parse_dates
from .header import Header
from .notation import Notation, is_number
from .rows import Rows

OPTIONAL_KEYS = {"time": ("date", "time"), "cell": ("cell",)}  # the header's keys of each attribute


@dataclass
class OptionalColumns:
    """The parsed columns, which are blank where they are absent or invalid."""

    time: Floats
    date: Dates
    cell: Floats
    errors: dict[str, str] = field(default_factory=dict)  # by the keys of `OPTIONAL_KEYS`
    warnings: list[ResultWarning] = field(default_factory=list)


def parse_optional_columns(
    columns: dict[str, list[str]], lines: list[int], header: Header, rows: Rows, notation: Notation
) -> OptionalColumns:
    """Parse the cells in `columns`, by the header's keys. `notation` is that of the values."""
    blank = np.full(len(lines), np.nan)
    result = OptionalColumns(blank, np.full(len(lines), NO_DATE), blank)
    for attribute, keys in OPTIONAL_KEYS.items():
        try:
            for key in header.conflicts.keys() & keys:
                raise InputError(header.conflicts[key])
            if attribute == "cell" and "cell" in columns:
                result.cell = _parse_cells(columns["cell"], lines, notation)
            elif not columns.keys().isdisjoint(keys):
                _parse_times(result, columns, lines, header, rows, notation)
        except InputError as error:
            result.errors[attribute] = str(error)
    return result


def _parse_cells(cells: Sequence[str], lines: list[int], notation: Notation) -> Floats:
    numbers = notation.parse_column("cell", cells, lines)
    if (is_invalid := ~np.isnan(numbers) & ~(is_index(numbers) & (numbers > 0))).any():
        row = int(np.argmax(is_invalid))
        raise InputError(
            f"line {lines[row]}: cell is {cells[row]!r}, not an integer counted from 1"
        )
    return numbers


def _parse_times(
    result: OptionalColumns,
    columns: dict[str, list[str]],
    lines: list[int],
    header: Header,
    rows: Rows,
    notation: Notation,
) -> None:
    """Set `result.time` and `result.date`. A time column may hold the times of day of the dates."""
    date_cells, time_cells = (
        ["" if is_blank(cell) else cell for cell in columns.get(key, [""] * len(lines))]
        for key in ("date", "time")
    )
    for line, cell in zip(lines, date_cells, strict=True):
        if cell and is_number(cell) and not re.fullmatch(r"\d{8}", cell):
            raise InputError(
                f"line {line}: the date {cell!r} is a number: format the column as dates, or head "
                "it 'time' if it holds simulation time"
            )
    time = result.time
    if all(map(is_number, set(time_cells) - {""})):
        if notation.mark is None:
            notation = Notation.infer(time_cells, header.delimiter, None)
        time = notation.parse_column("time", time_cells, lines)
    else:
        date_cells = [
            f"{date.removesuffix(' 00:00:00')} {clock}".strip()
            for date, clock in zip(date_cells, time_cells, strict=True)
        ]
    if any(date_cells):
        labels = [header.cells[header.indices[key]] for key in ("date", "time") if key in columns]
        order = find_stated_order(" ".join([*labels, rows.date_format]))
        result.date, result.warnings = parse_dates(date_cells, lambda i: f"line {lines[i]}", order)
    result.time = time
