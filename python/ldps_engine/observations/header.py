"""The header of a well table: the meaning and the units of each column."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from ..core.units import is_time_unit
from ..errors import InputError
from .notation import is_number
from .units import is_flow_or_concentration, is_length, normalize_units

MAX_TITLE_LINES = 100
POINT_COLUMNS = ("x", "y", "value")
MEASURED_COLUMNS = (*POINT_COLUMNS, "sigma", "weight", "bias_sigma")  # these can have units
NUMERIC_COLUMNS = (*MEASURED_COLUMNS, "layer")

# A table without x and y needs one of these, to identify what its values measure.
_IDENTIFYING_COLUMNS = {"cell", "output", "name", "time", "date"}
# Headings that may occur twice. The first is used.
_REPEATABLE_COLUMNS = ("name", "type", "units")
_OPTIONAL_COLUMNS = ("time", "date", "cell")  # a model may have no use for them

_EVENT_PATTERN = "(obs|observation|sample|sampling|measurement|reading)"
_DATE_PATTERN = "date|date(and|&|/)?time|timestamp"
_SUBJECT_PATTERN = "(head|value|obs|observation|measurement)?"
_SIGMA_PATTERN = (
    "sigma|σ|sd|std|(st|std|stand|standard)(dev|deviation|err|error)|stdv|uncertainty|error|err"
)
# Each column's headings, as patterns in order of precedence.
_HEADING_PATTERNS = {
    "x": ("x|easting", "x(coord|coordinate)"),
    "y": ("y|northing", "y(coord|coordinate)"),
    "value": ("value|head", "obsval"),
    "sigma": ("sigma|σ", f"{_SUBJECT_PATTERN}1?({_SIGMA_PATTERN}){_SUBJECT_PATTERN}"),
    "weight": ("(pest|obs)?weights?",),
    "bias_sigma": (f"bias({_SIGMA_PATTERN})|({_SIGMA_PATTERN})bias",),
    "layer": ("layer",),
    "cell": ("cell", "(cell|node)(id|no|number)|node|i?cell2d"),
    "time": ("time", f"({_EVENT_PATTERN}|sim|simulation|model)time|totim|timeofday"),
    "date": (
        _DATE_PATTERN,
        f"{_EVENT_PATTERN}({_DATE_PATTERN})|date(measured|observed|sampled|of{_EVENT_PATTERN})",
    ),
    "name": ("name", "wellname", "well", "wellid", "obsnme"),
    "kind": ("kind",),
    "type": ("type", "(obs|observation|data|measurement)type"),
    "output": ("output",),
    "units": ("units?",),
}
# With spaces as delimiters, these mark a title such as "Head at x and y".
_PROSE_WORDS = {"and", "at", "in", "of", "for", "by", "are", "is", "with"}


class Heading(NamedTuple):
    """A recognized heading."""

    key: str  # of `_HEADING_PATTERNS`
    rank: int  # the lowest takes precedence among a table's headings with the same key
    units: str  # normalized; "" if none is stated


class Candidate(NamedTuple):
    """One way to split a record near the top of a file into headings."""

    line: int
    last_line: int  # a quoted heading may contain line breaks
    delimiter: str  # "" in a workbook
    cells: Sequence[str]


@dataclass(frozen=True)
class Header:
    """A record that names the value, and x and y or another column that identifies a row."""

    line: int
    last_line: int
    delimiter: str
    cells: list[str]
    indices: dict[str, int]  # of each key's column
    headings: dict[str, Heading]
    conflicts: dict[str, str]  # the error for each optional column that has two headings

    @property
    def point_indices(self) -> list[int]:
        """The column indices of those of x, y and value that the table has, or else of cell."""
        indices = [self.indices[key] for key in POINT_COLUMNS if key in self.indices]
        return indices or [self.indices["cell"]]

    def is_complete(self, cells: Sequence[str]) -> bool:
        """Whether the record `cells` has a numeric value and position, after any leading "#"."""
        alternatives = [self.point_indices]
        if "cell" in self.indices:
            keys = "cell", "value"
            alternatives.append([self.indices[key] for key in keys if key in self.indices])
        return any(
            max(indices) < len(cells) and all(is_number(cells[i].lstrip("# ")) for i in indices)
            for indices in alternatives
        )


class MissingHeaderError(InputError):
    """No record names all required columns."""


def find_header(records: Iterable[Sequence[Candidate]]) -> Header:
    """Return the last record above the data that names x, y and value, since a title may too.

    Each item of `records` lists the ways to split one record.
    """
    most_matched_keys: set[str] = set()
    best_candidate = None
    for candidates in records:
        for candidate in candidates:
            matched_keys = _collect_keys(candidate).intersection(POINT_COLUMNS)
            if len(matched_keys) < len(POINT_COLUMNS):
                most_matched_keys = max(most_matched_keys, matched_keys, key=len)
            elif not _is_prose(candidate):
                best_candidate = candidate
                break
        else:
            cells = (cell for candidate in candidates for cell in candidate.cells)
            if best_candidate and any(re.search(r"\d", cell) for cell in cells):  # a data row
                break
    if best_candidate is None:
        missing = " or ".join(key for key in POINT_COLUMNS if key not in most_matched_keys)
        raise MissingHeaderError(
            f"no {missing} column: the header must name x, y and value (or head), "
            "or have cell or output in place of x and y"
        )
    return _build_header(best_candidate)


def find_header_without_points(records: Iterable[Sequence[Candidate]]) -> Header | None:
    """Return the first record with the most headings that names a value and neither x nor y."""
    best_candidate, most_keys = None, 0
    for candidate in chain.from_iterable(records):
        keys = _collect_keys(candidate)
        is_header = keys & set(POINT_COLUMNS) == {"value"} and keys & _IDENTIFYING_COLUMNS
        if is_header and len(keys) > most_keys and not _is_prose(candidate):
            best_candidate, most_keys = candidate, len(keys)
    return best_candidate and _build_header(best_candidate)


def find_position_header(records: Iterable[Sequence[Candidate]]) -> Header:
    """Return the first record with the most headings that names x and y, or cell."""
    best_candidate, most_keys = None, 0
    for candidate in chain.from_iterable(records):
        keys = _collect_keys(candidate)
        is_header = {"x", "y"} <= keys or ("cell" in keys and keys.isdisjoint(POINT_COLUMNS[:2]))
        if is_header and len(keys) > most_keys and not _is_prose(candidate):
            best_candidate, most_keys = candidate, len(keys)
    if best_candidate is None:
        raise MissingHeaderError("no position column: the header must name x and y, or cell")
    return _build_header(best_candidate)


def fold_text(text: str) -> str:
    """Return `text` without letter case, spaces and the punctuation that separates words."""
    return re.sub(r"[\s_#'\".:-]", "", unicodedata.normalize("NFKC", text).casefold())


@lru_cache(maxsize=4096)
def parse_heading(cell: str) -> Heading | None:
    """Return the meaning of a heading such as "Head (ft)" or "sigma_cm", if it has one."""
    if not any(map(str.isalpha, cell.lstrip()[:20].replace("e", ""))):  # a number, such as 1e5
        return None
    text = " ".join(unicodedata.normalize("NFKC", cell[:200]).split())
    brackets = re.search(r"[(\[].*[)\]]", text)
    bracketed_text = brackets[0] if brackets else ""
    name = text.replace(bracketed_text, " ") if bracketed_text else text
    if match := _match_name(name):
        return Heading(*match, normalize_units(bracketed_text))
    # Without brackets only these suffixes are units: "head_2019" is another column.
    for separator in re.finditer(r"[\s_,/.-]+", name):
        match = _match_name(name[: separator.start()])
        units = normalize_units(f"{name[separator.end() :]} {bracketed_text}")
        if match and _is_unit_suffix(match[0], units):
            return Heading(match[0], match[1] + len(_HEADING_PATTERNS[match[0]]), units)
    return None


def _is_unit_suffix(key: str, units: str) -> bool:
    """Whether the normalized `units`, written without brackets, can be those of column `key`."""
    if key == "time":
        return is_time_unit(units.removeprefix("in "))
    if key == "value" and is_flow_or_concentration(units):
        return True
    return key in MEASURED_COLUMNS and (is_length(units) or units in ("%", "percent"))


def _collect_keys(candidate: Candidate) -> set[str]:
    return {heading.key for heading in map(parse_heading, candidate.cells) if heading}


def _is_prose(candidate: Candidate) -> bool:
    words = map(fold_text, candidate.cells)
    return candidate.delimiter == " " and not _PROSE_WORDS.isdisjoint(words)


def _match_name(name: str) -> tuple[str, int] | None:
    """Return the key and the rank of the pattern that matches `name`, if any."""
    folded = fold_text(name)
    for key, patterns in _HEADING_PATTERNS.items():
        for rank, pattern in enumerate(patterns):
            if re.fullmatch(pattern, folded):
                return key, rank
    return None


def _build_header(candidate: Candidate) -> Header:
    cells = [cell.strip() for cell in candidate.cells]
    parsed = [(heading, i) for i, cell in enumerate(cells) if (heading := parse_heading(cell))]
    indices: dict[str, int] = {}
    headings: dict[str, Heading] = {}
    conflicts: dict[str, str] = {}
    for heading, index in sorted(parsed, key=lambda pair: pair[0].rank):
        key = heading.key
        if key not in indices:
            indices[key], headings[key] = index, heading
        elif heading.rank == headings[key].rank and key not in _REPEATABLE_COLUMNS:
            headings_text = f"'{cells[indices[key]]}' and '{cells[index]}'"
            conflicts[key] = (
                f"the columns {headings_text} could both be {key}: remove or rename one"
            )
            if key not in _OPTIONAL_COLUMNS:
                raise InputError(conflicts[key])
    line, last_line, delimiter, _ = candidate
    return Header(line, last_line, delimiter, cells, indices, headings, conflicts)
