"""Reads a text file, a workbook or a data frame as a header and records of cells."""

import csv
import io
import math
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .._runtime import MAX_ROWS
from ..core.files import PathLike
from ..errors import InputError
from .header import (
    MAX_TITLE_LINES,
    POINT_COLUMNS,
    Candidate,
    Header,
    MissingHeaderError,
    find_header,
    find_header_without_points,
    find_position_header,
)
from .notation import is_number
from .workbook import SIGNATURES, format_row, load_workbook

if TYPE_CHECKING:
    from pandas import DataFrame

MAX_BYTES = 2**27
_MAX_LINES = 2**21  # including empty lines, of which a spreadsheet may save a million
_MAX_HEADER_LINES = 20
_CHUNK_CELLS = 2**18
_DELIMITERS = ",;\t| "
# Among all code pages, the few accents of a short table cannot identify the right one.
_ENCODINGS = ["utf_8", "cp1252", "utf_16", "utf_32"]
_ENCODING_ERROR = (
    "the file is not a workbook, nor text in UTF-8, Windows-1252 or UTF-16 with a byte-order mark"
)


class Record(NamedTuple):
    """A row of a file that is not blank."""

    line: int  # from 1; in a workbook, the row number
    cells: list[str]  # stripped


class TableSource(NamedTuple):
    """All content of a file."""

    header: Header
    titles: list[Record]  # above the header
    records: Iterator[Record]  # below it, with at least one cell for each heading
    unused_sheets: Sequence[str] = ()
    valueless_cells: Sequence[str] = ()  # of a workbook: errors and uncalculated formulas


def read_source(path: PathLike, has_values: bool = True) -> TableSource:
    """Open delimited text or a workbook, whatever the file's extension.

    Unless `has_values`, the header needs only a position.
    """
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read the well table: {error.strerror}") from error
    if len(data) > MAX_BYTES:
        raise InputError(f"the file is over the limit of {MAX_BYTES >> 20} MiB")
    if data.startswith(SIGNATURES):
        return _read_sheets(has_values, *load_workbook(data, MAX_BYTES))
    return _read_text(data, has_values)


def read_data_frame(frame: "DataFrame", has_values: bool = True) -> TableSource:
    """Open `frame` as a sheet whose first row is the header. A named index counts as columns."""
    if len(frame) > MAX_ROWS:
        raise InputError(f"the table has more rows than the limit of {MAX_ROWS:,}")
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    rows = frame.astype(object).where(frame.notna(), "").to_numpy().tolist()
    return _read_sheets(has_values, {"data frame": [list(frame.columns), *rows]})


def decode_text(data: bytes) -> str:
    """Return `data` as text, from one of the encodings that spreadsheets write."""
    from charset_normalizer import from_bytes

    # A table is not natural language, so the library's language score is unused. Of the encodings
    # that decode all bytes, UTF-8 and UTF-16 outrank Windows-1252, which decodes almost any.
    matches = from_bytes(
        data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    if not matches:
        raise InputError(_ENCODING_ERROR)
    return str(max(matches, key=lambda match: match.multi_byte_usage))


def _read_text(data: bytes, has_values: bool) -> TableSource:
    text = decode_text(data)
    if "\0" in text.partition("\n")[0]:  # below it, fixed-width exports pad cells with NUL
        raise InputError(_ENCODING_ERROR)
    text = text.replace("\ufeff", "").replace("\0", " ")
    if not text.strip():
        raise InputError("the file is empty: it has no header and no rows")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if (line_count := text.count("\n")) > _MAX_LINES:
        raise InputError(f"the file has {line_count:,} lines, over the limit of {MAX_ROWS:,} rows")
    lines = text.split("\n")
    title_range = range(min(len(lines), MAX_TITLE_LINES + 1))
    find = find_header if has_values else find_position_header
    try:
        header = find(_split_candidates(lines, index) for index in title_range)
    except MissingHeaderError:
        candidates = (_split_candidates(lines, index) for index in title_range)
        if (header_without_points := find_header_without_points(candidates)) is None:
            raise
        header = header_without_points
    titles = [
        Record(line, _split_line(title, header.delimiter))
        for line, title in enumerate(lines[: header.line - 1], start=1)
        if title.strip(_DELIMITERS) and not re.fullmatch(r'"?sep=."?\s*', title)
    ]
    return TableSource(header, titles, _parse_records(lines, header))


def _split_candidates(lines: list[str], index: int) -> list[Candidate]:
    """Split the record that starts at `lines[index]` with each delimiter."""
    window = [line[: 2**16] + "\n" for line in lines[index : index + _MAX_HEADER_LINES]]
    window[0] = window[0].lstrip("# ")
    candidates = []
    for delimiter in _DELIMITERS:
        if delimiter == " ":  # "head (m)" is one heading
            cells = re.findall(r'"[^"]*"|[^\s(\[]+(?:\s*[(\[][^)\]]{0,200}[)\]])*|\S+', window[0])
            cells = [cell.strip('"') for cell in cells]
            candidates.append(Candidate(index + 1, index + 1, " ", cells))
            continue
        reader = csv.reader(window, delimiter=delimiter, skipinitialspace=True)
        try:
            cells = next(reader, [])
        except csv.Error:  # a title with an open quote
            continue
        # A cell that contains data rows also results from an open quote in a title.
        if not any(re.search(rf"\n.*\d\s*[{delimiter}]", cell) for cell in cells):
            candidates.append(Candidate(index + 1, index + reader.line_num, delimiter, cells))
    return candidates


def _split_line(line: str, delimiter: str) -> list[str]:
    """Split `line` at every `delimiter`, ignoring quotes."""
    return [cell.strip(' \t"') for cell in line.split(delimiter.strip(" ") or None)]


def _parse_records(lines: list[str], header: Header) -> Iterator[Record]:
    """Yield the records of `lines` below `header`, except blank ones."""
    import pandas as pd

    delimiter, body = header.delimiter, lines[header.last_line :]
    while body and not body[-1].strip(_DELIMITERS):
        body.pop()
    if not body:
        return
    if delimiter == " ":  # aligned columns
        body = [" ".join(filter(None, line.replace("\t", " ").split(" "))) for line in body]
    widths = [line.count(delimiter) + 1 for line in body]
    width = max(len(header.cells), *widths) + 1
    if width * len(body) > MAX_BYTES:  # pandas pads each record to `width`
        line = header.last_line + 1 + widths.index(max(widths))
        raise InputError(f"line {line} has {max(widths):,} cells, too many for {len(body):,} lines")
    # pandas takes its column count from the first record, and rejects any longer one.
    chunks = pd.read_csv(
        io.StringIO("\n".join([delimiter.join("c" * width), *body, ""])),
        sep=delimiter,
        header=None,
        dtype=object,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
        names=range(width),
        chunksize=_CHUNK_CELLS // width + 1,
    )
    line = header.last_line
    try:
        for chunk in chunks:
            for cells in chunk.to_numpy().tolist():
                text = "".join(cells)
                last_line = line + text.count("\n")
                if last_line > line:
                    _validate_quotes(cells, lines[line - 1 : last_line], line, header)
                if line > header.last_line and text.strip():
                    yield Record(line, list(map(str.strip, cells)))
                line = last_line + 1
    except pd.errors.ParserError as error:
        unbalanced_lines = (
            number for number, text in enumerate(lines, 1) if number >= line and text.count('"') % 2
        )
        raise InputError(f"line {next(unbalanced_lines, line)}: a quote is left open") from error


def _validate_quotes(cells: list[str], lines: list[str], line: int, header: Header) -> None:
    """A cell may contain line breaks, but a stray quote must not turn rows into one cell."""
    row_count = sum(header.is_complete(_split_line(text, header.delimiter)) for text in lines)
    parts = (_split_line(part, header.delimiter) for cell in cells for part in cell.split("\n")[1:])
    if row_count > 1 or any(sum(map(is_number, part)) >= len(POINT_COLUMNS) for part in parts):
        raise InputError(f"line {line}: a quote is left open, and takes in the rows below")


def _read_sheets(
    has_values: bool, sheets: dict[str, list[list[Any]]], valueless_cells: Sequence[str] = ()
) -> TableSource:
    def list_candidates(name: str) -> Iterator[list[Candidate]]:
        top_rows = enumerate(sheets[name][: MAX_TITLE_LINES + 1], start=1)
        return ([Candidate(number, number, "", format_row(row))] for number, row in top_rows)

    headers: dict[str, Header] = {}
    errors = []
    find = find_header if has_values else find_position_header
    for name in sheets:
        try:
            headers[name] = find(list_candidates(name))
        except MissingHeaderError as error:
            errors.append(f"sheet '{name}': {error}")
    headers = headers or {
        name: header
        for name in sheets
        if (header := find_header_without_points(list_candidates(name)))
    }
    if not headers:
        raise InputError("; ".join(errors[:3]) or "the workbook is empty")
    if len(headers) > 1:
        names = ", ".join(f"'{name}'" for name in headers)
        raise InputError(f"the sheets {names} each hold a well table: save one, or merge them")
    [(name, header)] = headers.items()
    rows = sheets.pop(name)

    def format_records(start: int, stop: int) -> Iterator[Record]:
        records = (Record(i + 1, format_row(rows[i])) for i in range(start, stop))
        return (record for record in records if any(record.cells))

    titles = list(format_records(0, header.line - 1))
    records = format_records(header.line, len(rows))
    return TableSource(header, titles, records, list(sheets), valueless_cells)
