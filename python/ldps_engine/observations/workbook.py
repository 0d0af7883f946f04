"""The cells of a spreadsheet file, through python-calamine."""

import io
import re
import zipfile
import zlib
from functools import reduce
from typing import Any, NamedTuple

from ..errors import InputError
from .notation import NumericCell

SIGNATURES = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"  # .xlsx and .xls
_MAX_CELLS = 2**25  # of the rectangle from A1 to a sheet's last value

_FILLED_CELL = re.compile(rb'<c r="([A-Z]{1,3})(\d{1,9})"[^<>]*(?<!/)>')
# An error such as #REF!, or a formula that no spreadsheet program has calculated.
_VALUELESS_CELL = re.compile(
    rb'<c r="(\w+)"(?:[^<>]* t="e"|'
    rb'(?![^<>]* t="str")[^<>]*><f[^<>]*>[^<]*</f>(?:<v ?/>|<v></v>)?</c>)'
)


class Workbook(NamedTuple):
    """The sheets that are not empty."""

    sheets: dict[str, list[list[Any]]]  # the rows of each, from row 1
    valueless_cells: list[str]  # references, such as "B3", of the cells that read as blank


def load_workbook(data: bytes, max_bytes: int) -> Workbook:
    """Parse `data`, which may expand to `max_bytes`. A merged cell applies to all its rows."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum

    sheets = {}
    try:
        valueless_cells = _scan_archive(data, max_bytes) if data.startswith(SIGNATURES[0]) else []
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        for metadata in workbook.sheets_metadata:
            if metadata.typ != SheetTypeEnum.WorkSheet:
                continue
            sheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=True)
            if rows := sheet.to_python(skip_empty_area=False):
                sheets[metadata.name] = rows
            for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():
                for row in rows[top + 1 : bottom + 1]:
                    row[column : column + 1] = rows[top][column : column + 1]
    except (CalamineError, zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
        raise InputError(f"cannot read the workbook: {error}") from error
    return Workbook(sheets, valueless_cells)


def format_row(row: list[Any]) -> list[str]:
    """Return the cells as text, in which the number 12 is "12", and no digit is lost."""
    return [
        NumericCell(repr(cell).removesuffix(".0"))
        if type(cell) in (int, float)
        else str(cell).strip()
        for cell in row
    ]


def _scan_archive(data: bytes, max_bytes: int) -> list[str]:
    """Enforce the size limits, and return the valueless cells: calamine does neither."""
    archive = zipfile.ZipFile(io.BytesIO(data))
    if sum(member.file_size for member in archive.infolist()) > max_bytes:
        raise InputError(f"uncompressed, the workbook is over the limit of {max_bytes >> 20} MiB")
    valueless_cells = []
    for name in archive.namelist():
        if not re.fullmatch(r"xl/worksheets/[^/]+\.xml", name):
            continue
        xml = archive.read(name)
        valueless_cells += [reference.decode() for reference in _VALUELESS_CELL.findall(xml)]
        cells = _FILLED_CELL.findall(xml)
        column = max({column for column, _ in cells}, key=_parse_column, default=b"A")
        row = max((int(row) for _, row in cells), default=1)
        if _parse_column(column) * row > _MAX_CELLS:
            raise InputError(
                f"a sheet has values as far as column {column.decode()} and row {row}, over the "
                f"limit of {_MAX_CELLS:,} cells: delete those outside the table"
            )
    return valueless_cells


def _parse_column(letters: bytes) -> int:
    """Return 1 for "A" and 27 for "AA"."""
    return reduce(lambda number, letter: 26 * number + letter - ord("A") + 1, letters, 0)
