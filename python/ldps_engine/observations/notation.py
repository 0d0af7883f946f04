"""Numbers written with a decimal point or a decimal comma, and perhaps grouped in thousands."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError

MISSING_MARKERS = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none"}

_OPPOSITE_MARK = {".": ",", ",": "."}
_GROUP_SEPARATORS = " '’\u00a0\u202f\u2009"  # these group thousands under either mark


class NumericCell(str):
    """A number that a workbook stores in binary, to which no decimal mark applies."""

    __slots__ = ()


def _compile_pattern(mark: str) -> re.Pattern[str]:
    """Return the pattern of a number whose decimal mark is `mark`."""
    separators = _OPPOSITE_MARK[mark] + _GROUP_SEPARATORS
    integer = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{separators}]\d{{3}})+(?![eEdD]))"
    return re.compile(rf"[+−-]?(?:{integer}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eEdD][+−-]?\d+)?")


_NUMBER_PATTERNS = {mark: _compile_pattern(mark) for mark in _OPPOSITE_MARK}
_TO_FLOAT_SYNTAX = {
    mark: str.maketrans(f"{mark}dD−", ".ee-", _OPPOSITE_MARK[mark] + _GROUP_SEPARATORS)
    for mark in _OPPOSITE_MARK
}
# Plain numbers with a decimal point that cannot be read as a group of thousands.
_UNAMBIGUOUS = re.compile(r"-?(?![1-9]\d{0,2}\.\d{3}$)\d+\.\d+")
# Numbers that `float` reads correctly if the decimal mark is a point.
_PLAIN_NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?")


def is_number(cell: str) -> bool:
    """Whether `cell` is a number under at least one decimal mark."""
    return any(pattern.fullmatch(cell) for pattern in _NUMBER_PATTERNS.values())


def _parse_candidates(cell: str) -> dict[str, float]:
    """Return the cell's value under each decimal mark that makes it a number."""
    if _UNAMBIGUOUS.fullmatch(cell):
        return {".": float(cell)}
    return {
        mark: float(cell.translate(_TO_FLOAT_SYNTAX[mark]))
        for mark, pattern in _NUMBER_PATTERNS.items()
        if pattern.fullmatch(cell)
    }


@dataclass(frozen=True)
class Notation:
    """How one table writes numbers. It matters only for cells like 1.234, which read two ways."""

    mark: str | None  # the decimal mark, where known
    has_grouping: bool  # the other mark is known to group thousands
    is_explicit: bool = False  # the user specified `mark`

    @classmethod
    def infer(cls, cells: Iterable[str], delimiter: str, decimal: str | None) -> "Notation":
        """Infer the mark from the `cells` that read only one way, unless `decimal` gives it."""
        if decimal:
            return cls(decimal, has_grouping=True, is_explicit=True)
        # Cells that differ only in their non-zero digits are the same evidence.
        text = "\0".join(cell for cell in cells if not isinstance(cell, NumericCell))
        distinct_cells = set(text.translate(str.maketrans("23456789", "1" * 8)).split("\0"))
        candidates = {cell: _parse_candidates(cell) for cell in distinct_cells}
        unambiguous_marks = {
            cell: next(iter(marks)) for cell, marks in candidates.items() if len(marks) == 1
        }
        marks_in_use = set(unambiguous_marks.values())
        if not marks_in_use and delimiter == ",":
            marks_in_use = {"."}
        elif not marks_in_use and any(re.fullmatch(r"[+-]?\d{4,}", cell) for cell in candidates):
            # This table does not group its thousands, so any mark in it is a decimal one.
            marks_in_use = {
                mark for mark in _OPPOSITE_MARK if any(mark in cell for cell in candidates)
            }
        has_grouping = any(_OPPOSITE_MARK[mark] in cell for cell, mark in unambiguous_marks.items())
        return cls(marks_in_use.pop() if len(marks_in_use) == 1 else None, has_grouping)

    def parse_column(
        self, heading: str, cells: Sequence[str], lines: Sequence[int]
    ) -> NDArray[np.float64]:
        """Return the values of `cells`, with NaN where one is blank. `lines` are for messages."""
        if self.mark == "." and all(map(_PLAIN_NUMBER.fullmatch, cells)):
            return np.fromiter(map(float, cells), np.float64, len(cells))
        values = np.empty(len(cells))
        parsed: dict[str, float] = {}
        for index, cell in enumerate(cells):
            if isinstance(cell, NumericCell):
                values[index] = float(cell)
                continue
            if cell not in parsed:
                try:
                    parsed[cell] = self._parse_cell(cell)
                except InputError as error:
                    raise InputError(f"line {lines[index]}: {heading} {error}") from None
            values[index] = parsed[cell]
        return values

    def _parse_cell(self, cell: str) -> float:
        candidates = _parse_candidates(cell)
        if not candidates and cell.casefold() in MISSING_MARKERS:
            return math.nan
        if not candidates or (self.is_explicit and self.mark not in candidates):
            note = f" with the decimal mark '{self.mark}'" if candidates else ""
            raise InputError(f"is {cell[:40]!r}, which is not a number{note}")
        values = set(candidates.values())
        if len(values) == 1:
            return values.pop()
        # One 1.234 among decimal commas is as likely to be a typing error as to mean 1234.
        if self.mark is not None and (self.has_grouping or self.mark in cell):
            return candidates[self.mark]
        low, high = sorted(values, key=abs)
        raise InputError(
            f"is '{cell}', which could be {low:g} or {high:g}: "
            "state the decimal mark with --decimal (decimal= in Python)"
        )
