"""The reader of Eclipse's GRDECL keyword files.

I runs fastest, then J, then K from the top down.
"""

import math
import re
from pathlib import Path

import numpy as np

from ..errors import InputError
from .layout import (
    FieldStack,
    FirstRow,
    Shape,
    VariableSelector,
    check_value_count,
    format_shape,
    infer_first_row,
    resolve_shape,
    select_variable,
)
from .text import parse_numbers, read_text

_KEYWORD = re.compile(r"^[ \t]*([A-Za-z][\w+-]*)(?=\s|$)", re.MULTILINE)
_NEXT_KEYWORD = re.compile(r"\s*\n[A-Z]\w{0,7}[ \t]*\n(?!\s*/)")
_KEYWORDS_WITHOUT_DATA = {
    "ECHO",
    "NOECHO",
    "GRID",
    "EDIT",
    "PROPS",
    "RUNSPEC",
    "ENDBOX",
    "END",
    "INIT",
}
_KEYWORDS_WITHOUT_DATA |= {"METRIC", "FIELD", "LAB", "NEWTRAN", "OLDTRAN", "NONNC", "REGIONS"}
_EDIT_KEYWORDS = {
    "ADD",
    "COPY",
    "EQUALS",
    "MULTIPLY",
    "MAXVALUE",
    "MINVALUE",
    "OPERATE",
    "OPERATER",
}
_EDIT_KEYWORDS |= {"ADDREG", "COPYREG", "EQUALREG", "MULTIREG"}
# Each of these is followed by several records, of which the last is empty.
_LIST_KEYWORDS = _EDIT_KEYWORDS | {"FAULTS", "MULTFLT", "NNC"}

Records = dict[str, list[str]]  # the text of each record, by keyword


def read_grdecl(path: Path, shape: Shape | None, variable: VariableSelector) -> FieldStack:
    """Read one field for each occurrence of the keyword `variable`, which defaults to PERMX."""
    records = _parse_records(re.sub(r"--.*", "", read_text(path)))
    names = [name for name in records if name not in {*_LIST_KEYWORDS, "SPECGRID", "DIMENS"}]
    keyword = select_variable(names, variable or ("PERMX" if "PERMX" in names else None))
    _reject_edits(records, keyword)
    shape = resolve_shape(_read_shape(records), shape)
    check_value_count(len(records[keyword]) * math.prod(shape))
    fields = np.empty((len(records[keyword]), *shape))
    for field, text in zip(fields, records[keyword], strict=True):
        values = parse_numbers(text, allow_repeats=True)
        if values.size != field.size:
            raise InputError(f"{keyword} has {values.size:,} values for {format_shape(shape)}")
        field[:] = values.reshape(shape)
    return FieldStack(fields, _read_first_row(records, shape))


def _parse_records(text: str) -> Records:
    """Split `text`, which has no comments, into slash-terminated records."""
    records: Records = {}
    start = 0
    while match := _KEYWORD.search(text, start):
        name, start = match[1].upper(), match.end()
        if name == "TITLE":  # one line, and no slash
            start = text.find("\n", text.find("\n", start) + 1) + 1 or len(text)
            continue
        if name in _KEYWORDS_WITHOUT_DATA or _NEXT_KEYWORD.match(text, start):
            continue
        while True:
            end = text.find("/", start)
            if end < 0:
                raise InputError(f"{name} does not end in a slash: the file may be truncated")
            record, start = text[start:end], text.find("\n", end) + 1 or len(text)
            records.setdefault(name, []).append(record)
            if name not in _LIST_KEYWORDS or not record.strip():
                break
    return records


def _reject_edits(records: Records, keyword: str) -> None:
    """Raise `InputError` if `records` modify the array `keyword`, since no edit is applied."""
    if "BOX" in records and len(records[keyword]) > 1:
        raise InputError(f"a BOX may change {keyword}: export the final array instead")
    for name in sorted(_EDIT_KEYWORDS & records.keys()):
        for record in records[name]:
            tokens = record.upper().replace("'", " ").split()
            if keyword in (tokens[1:2] if name.startswith("COPY") else tokens[:1]):
                raise InputError(f"{name} changes {keyword}: export the final array instead")


def _read_shape(records: Records) -> Shape | None:
    for text in records.get("SPECGRID", records.get("DIMENS", [])):
        sizes = parse_numbers(re.sub("[A-Za-z']", " ", text), allow_repeats=True)[:3]
        if len(sizes) < 3 or not (sizes >= 1).all():
            raise InputError("SPECGRID or DIMENS does not start with nx, ny and nz")
        return int(sizes[2]), int(sizes[1]), int(sizes[0])
    return None


def _read_first_row(records: Records, shape: Shape) -> FirstRow | None:
    """Infer the first row's side from COORD and MAPAXES; None if there is no COORD."""
    if "COORD" not in records:
        return None
    pillars, map_axes = (
        parse_numbers(records["COORD"][0], allow_repeats=True),
        np.array([0, 1, 0, 0, 1, 0]),
    )
    if "MAPAXES" in records:
        map_axes = parse_numbers(records["MAPAXES"][0], allow_repeats=True)
    if pillars.size != 6 * (shape[1] + 1) * (shape[2] + 1) or map_axes.size != 6:
        raise InputError(f"COORD or MAPAXES does not describe {format_shape(shape)}")
    pillar_tops = pillars.reshape(shape[1] + 1, shape[2] + 1, 6)[..., :2]
    y_axis_point, origin, x_axis_point = map_axes.reshape(3, 2)
    return infer_first_row(pillar_tops @ [x_axis_point - origin, y_axis_point - origin])
