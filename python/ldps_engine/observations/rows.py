"""Classifies each record below a header: data row, row of units, comment or repeated header."""

import re
from dataclasses import dataclass, field

from .._runtime import MAX_ROWS
from ..core.units import is_time_unit
from ..errors import InputError
from .dates import find_stated_order
from .header import MEASURED_COLUMNS, Header, fold_text, parse_heading
from .notation import MISSING_MARKERS, is_number
from .records import Record, TableSource
from .units import is_known_unit, is_length, normalize_units, remove_remark

_SUMMARIES = {"total", "totals", "sum", "mean", "average"}
_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?]|#+)")


@dataclass
class Rows:
    """Every record below the header is in `data` or `skipped`, or is the row of units."""

    units: dict[
        str, str
    ]  # of each measured column and of time, from its heading or the row of units
    data: list[Record] = field(default_factory=list)
    skipped: list[Record] = field(default_factory=list)
    hash_lines: set[int] = field(default_factory=set)  # of the data rows that start with "#"
    remarks: dict[str, str] = field(default_factory=dict)  # heading or unit cell -> units read
    date_format: str = ""  # below the date and time headings in the row of units


def classify_records(source: TableSource) -> Rows:
    """Consume `source.records`. Raises InputError for a record that fits no class."""
    header = source.header
    for title in source.titles:
        if header.is_complete(title.cells):
            raise InputError(f"line {title.line} is a data row above the header: move it below")
    rows = Rows({})
    for key, heading in header.headings.items():
        if key in MEASURED_COLUMNS:
            rows.units[key] = remove_remark(heading.units)
            if rows.units[key] != heading.units:
                rows.remarks[header.cells[header.indices[key]]] = rows.units[key]
        elif key == "time":
            rows.units[key] = heading.units.removeprefix("in ")
    width = len(header.cells)
    header_rows = [header.cells]  # concatenated files repeat these
    for record in source.records:
        cells = record.cells
        has_hash = cells[0].startswith("#") and not _SPREADSHEET_ERROR.fullmatch(cells[0])
        if has_hash:
            cells = _remove_hash(cells, header)
        if cells[:width] in header_rows or cells[0].startswith("```"):
            rows.skipped.append(record)
        elif not rows.data and len(header_rows) == 1 and _is_units_row(cells, header, has_hash):
            _merge_units(rows, Record(record.line, cells), header)
            header_rows.append(cells[:width])
        elif has_hash and not _is_hash_row(cells, header):
            rows.skipped.append(record)
        else:
            # Aligned columns cannot show which cell is blank.
            if any(cells[width:]) or (header.delimiter == " " and not cells[width - 1]):
                raise _describe_cell_count(record.line, cells, header)
            rows.data.append(Record(record.line, cells[:width]))
            if has_hash:
                rows.hash_lines.add(record.line)
            if len(rows.data) > MAX_ROWS:
                raise InputError(f"the table has more rows than the limit of {MAX_ROWS:,}")
    if not rows.data:
        raise InputError("there are no rows below the header")
    for line, cells in rows.data[-len(_SUMMARIES) :]:
        for name in (cells[0], cells[header.indices.get("name", 0)]):
            if fold_text(name.partition("(")[0]) in _SUMMARIES:
                raise InputError(f"line {line}: '{name}' is a summary, not a well: remove it")
    return rows


def _remove_hash(cells: list[str], header: Header) -> list[str]:
    """Return `cells` without the leading "#", which stays if it is part of a name."""
    if header.delimiter == " " and cells[0] == "#" and any(cells[len(header.cells) :]):
        cells = [f"# {cells[1]}", *cells[2:]]
    return cells if header.indices.get("name") == 0 else [cells[0].lstrip("# "), *cells[1:]]


def _is_hash_row(cells: list[str], header: Header) -> bool:
    """Whether a record that starts with "#" is data: complete, or a located well such as "#3"."""
    headings = (parse_heading(cells[index]) for index in header.point_indices)
    if all(headings):  # a second header with other units must not pass for a comment
        return True
    has_position = all(is_number(cells[index]) for index in header.point_indices[:-1])
    return header.is_complete(cells) or (has_position and bool(re.match(r"#\d", cells[0])))


def _is_units_row(cells: list[str], header: Header, has_hash: bool) -> bool:
    """Whether `cells` is a second header line, such as "m, m, ft NAVD88" or "-, -, -"."""
    if any(re.match(r"\W*(\d|inf)|#", cells[index].casefold()) for index in header.point_indices):
        return False
    labels = [cells[header.indices[key]] for key in MEASURED_COLUMNS if key in header.indices]
    layer = [cells[header.indices["layer"]]] if "layer" in header.indices else []
    if any(map(is_number, labels + layer)):
        return False
    units = [normalize_units(label) for label in labels]
    if has_hash:  # a comment, unless it has a unit below x and y or below the value
        *position_units, value_units = units[: len(header.point_indices)]
        has_units = is_length(value_units) or (
            position_units and all(map(is_length, position_units))
        )
        return bool(has_units) and not any(cells[len(header.cells) :])
    if any(is_length(remove_remark(text)) for text in units):
        return True
    time_labels = [cells[header.indices[key]] for key in ("date", "time") if key in header.indices]
    if any(is_time_unit(normalize_units(text)) or find_stated_order(text) for text in time_labels):
        return True
    if all(label != "-" and label.casefold() in MISSING_MARKERS for label in labels):
        return False
    # Text in another column identifies a well, unless a label is a known unit such as "mg/L".
    measured_indices = {header.indices.get(key) for key in MEASURED_COLUMNS}
    text_indices = {
        index
        for index, cell in enumerate(cells)
        if index not in measured_indices and cell.strip("()[]").casefold() not in MISSING_MARKERS
    }
    if header.indices.get("name") in text_indices:
        return False
    return not text_indices or any(map(is_known_unit, filter(None, units)))


def _merge_units(rows: Rows, record: Record, header: Header) -> None:
    """Add the row of units `record` to `rows.units`, which holds those of the headings."""
    time_indices = (header.indices[key] for key in ("date", "time") if key in header.indices)
    rows.date_format = " ".join(record.cells[index] for index in time_indices)
    for key, heading_units in rows.units.items():
        heading, cell = header.cells[header.indices[key]], record.cells[header.indices[key]]
        # The two are equal in a workbook whose header cells are merged.
        row_units = "" if cell == heading else normalize_units(cell)
        if (length := remove_remark(row_units)) != row_units and is_length(length):
            row_units = rows.remarks[cell] = length
        if key == "time" and heading_units and row_units:
            if heading_units != row_units:  # not a unit, and so an error if the time is used
                rows.units[key] = f"{heading_units} and {row_units}"
            continue
        if heading_units and row_units and heading_units != row_units:
            raise InputError(f"line {record.line}: the unit '{cell}' contradicts '{heading}'")
        rows.units[key] = heading_units or row_units


def _describe_cell_count(line: int, cells: list[str], header: Header) -> InputError:
    count = max(index for index, cell in enumerate(cells, start=1) if cell or index == 1)
    hint = "; with decimal commas, separate columns by ';'" * (header.delimiter == ",")
    return InputError(f"line {line} has {count} cells and the header has {len(header.cells)}{hint}")
