"""A well table as typed columns, with a warning for all content that is not used."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, compress
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ..core.files import PathLike
from ..errors import InputError, ResultWarning
from .header import NUMERIC_COLUMNS, Header
from .kinds import parse_kind
from .notation import MISSING_MARKERS, Notation, is_number
from .optional_columns import OPTIONAL_KEYS, OptionalColumns, parse_optional_columns
from .records import Record, TableSource, read_data_frame, read_source
from .rows import Rows, classify_records
from .units import is_flow_or_concentration, is_length, normalize_units

if TYPE_CHECKING:
    from pandas import DataFrame

UNUSED_COLUMNS_PREFIX = "columns not used: "
MAX_LISTED = 20


@dataclass(frozen=True)
class Table:
    """The rows of a well table, except those of weight 0. Keys are those of `header`."""

    header: Header
    lines: list[int]
    numbers: dict[str, NDArray[np.float64]]  # NaN where a cell is blank
    texts: dict[str, list[str]]
    units: dict[str, str]  # normalized, of each measured column and of time
    optional: OptionalColumns
    is_included: NDArray[np.bool_]  # of each data row: false for weight 0
    has_layer_zero: bool  # in any row, excluded or not
    warnings: list[ResultWarning]

    def quote_optional_headings(self) -> dict[str, str]:
        """Return the quoted headings of the columns that give "time" and "cell"."""
        cells, indices = self.header.cells, self.header.indices
        return {
            attribute: ", ".join(_quote_text(cells[indices[key]]) for key in keys if key in indices)
            for attribute, keys in OPTIONAL_KEYS.items()
        }


@contextmanager
def prefix_table_errors(path: "PathLike | DataFrame") -> Iterator[None]:
    """Prefix `path` to any `InputError` of the block, unless it is a data frame."""
    try:
        yield
    except InputError as error:
        if hasattr(path, "columns"):
            raise
        raise InputError(f"{path}: {error}") from error


def read_table(
    path: "PathLike | DataFrame", decimal: str | None = None, has_values: bool = True
) -> Table:
    """Read a file or a data frame. `decimal` is its decimal mark, by default inferred.

    Unless `has_values`, the table lists positions, and any value column is not used.
    """
    if decimal not in (None, ".", ","):
        raise InputError(f"decimal must be '.' or ',', not {decimal!r}")
    if hasattr(path, "columns"):
        source = read_data_frame(path, has_values)
    else:
        source = read_source(path, has_values)
    header, rows = source.header, classify_records(source)
    indices = _select_columns(header, rows.data)
    if not has_values:
        indices.pop("value", None)
    columns = {key: [row.cells[index] for row in rows.data] for key, index in indices.items()}
    lines = [row.line for row in rows.data]
    numeric = [key for key in NUMERIC_COLUMNS if key in columns]
    cells = chain.from_iterable(columns[key] for key in numeric)
    notation = Notation.infer(cells, header.delimiter, decimal)
    has_layer_zero = not {"0", "0.0", "0,0"}.isdisjoint(columns.get("layer", ()))
    warnings = list(_report_unused_content(source, rows, set(indices.values())))

    included = np.ones(len(lines), bool)
    if "weight" in columns:  # the other cells of an excluded row need not be valid
        included = notation.parse_column("weight", columns["weight"], lines) != 0
        if not included.any():
            raise InputError("every row has weight 0, so there are no observations")
        if not included.all():
            labels = _list_rows(list(compress(rows.data, ~included)), header)
            warnings.append(ResultWarning("zero_weight", f"weight 0 excludes {labels}"))
        columns = {key: list(compress(column, included)) for key, column in columns.items()}
        lines = list(compress(lines, included))

    if hash_rows := tuple(i for i, line in enumerate(lines) if line in rows.hash_lines):
        hash_lines = {lines[i] for i in hash_rows}
        labels = _list_rows([row for row in rows.data if row.line in hash_lines], header)
        message = f"complete rows that start with '#' are read as data: {labels}"
        warnings.append(
            ResultWarning("hash_rows", f"{message}; delete the line to exclude one", hash_rows)
        )
    numbers = {key: notation.parse_column(key, columns.pop(key), lines) for key in numeric}
    optional = parse_optional_columns(columns, lines, header, rows, notation)
    warnings += optional.warnings
    return Table(
        header, lines, numbers, columns, rows.units, optional, included, has_layer_zero, warnings
    )


def _select_columns(header: Header, data: list[Record]) -> dict[str, int]:
    """Return each used column's index. `type` and `unit` can describe the well or its aquifer."""
    indices = dict(header.indices)

    def collect_words(index: int) -> set[str]:
        return {row.cells[index] for row in data} - {""}

    if (index := indices.pop("type", None)) is not None and any(
        map(parse_kind, collect_words(index))
    ):
        indices.setdefault("kind", index)
    if (index := indices.get("units")) is not None:
        is_plural = "units" in header.cells[index].casefold()
        if not is_plural and not _are_measurement_units(collect_words(index)):
            del indices["units"]
    if (index := indices.get("bias_sigma")) is not None:
        words = {word for word in collect_words(index) if word.casefold() not in MISSING_MARKERS}
        if words and not any(map(is_number, words)):
            del indices["bias_sigma"]
    return indices


def _are_measurement_units(cells: set[str]) -> bool:
    """Whether the `cells` of a `unit` column are units, and not geological symbols such as "Km"."""
    units = {cell: normalize_units(cell) for cell in cells}
    has_length = any(
        is_length(units[cell]) and (len(cell) > 2 or cell.islower() or cell.casefold() == "ft")
        for cell in cells
    )
    # Any other cell must be a length too, or a compound unit such as "mg/L" or "°C".
    return all(
        is_length(text) or re.search("[/°%]| per ", cell + text) for cell, text in units.items()
    ) and (has_length or any(map(is_flow_or_concentration, units.values())))


def _report_unused_content(
    source: TableSource, rows: Rows, used: set[int]
) -> Iterator[ResultWarning]:
    columns = [
        _quote_text(heading) if heading else f"column {index + 1} (no heading)"
        for index, heading in enumerate(source.header.cells)
        if index not in used and (heading or any(row.cells[index] for row in rows.data))
    ]
    if columns:
        yield ResultWarning("unused_columns", UNUSED_COLUMNS_PREFIX + ", ".join(columns))
    if rows.remarks:
        readings = [
            f"{_quote_text(text)} is read in {units or 'the default units'}"
            for text, units in rows.remarks.items()
        ]
        message = f"words that are not a known unit are ignored: {', '.join(readings)}"
        yield ResultWarning("unit_remarks", message)
    if skipped := source.titles + rows.skipped:
        separator = source.header.delimiter or ","
        texts = [
            f"line {line} ({_quote_text(separator.join(filter(None, cells)))})"
            for line, cells in skipped[:MAX_LISTED]
        ]
        listed = join_labels(texts, len(skipped))
        yield ResultWarning("skipped_lines", f"titles and comments not used: {listed}")
    if source.unused_sheets:
        names = ", ".join(map(_quote_text, source.unused_sheets))
        yield ResultWarning("unused_sheets", f"sheets not used, as they hold no table: {names}")
    if cells := source.valueless_cells:
        listed = join_labels(cells[:MAX_LISTED], len(cells))
        message = f"cells with an error or an uncalculated formula are read as blank: {listed}"
        yield ResultWarning("valueless_cells", message)


def _list_rows(records: Sequence[Record], header: Header) -> str:
    index = header.indices.get("name")
    labels = [
        f"{_quote_text(cells[index])} (line {line})"
        if index is not None and cells[index]
        else f"line {line}"
        for line, cells in records[:MAX_LISTED]
    ]
    return join_labels(labels, len(records))


def join_labels(labels: Sequence[str], total_count: int) -> str:
    """Return `labels` as a list that states how many of `total_count` it omits."""
    remainder = total_count - len(labels)
    return ", ".join(labels) + (f" and {remainder:,} more" if remainder else "")


def _quote_text(text: str) -> str:
    """Return `text` shortened and quoted, with control characters escaped."""
    return repr(text[:60] + "…" * (len(text) > 60))
