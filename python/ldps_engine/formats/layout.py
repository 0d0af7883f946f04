"""Conventions that all readers use: size limits, variable selection, and the order of cells."""

from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError

FirstRow = Literal["south", "north"]
Shape = tuple[int, int, int]  # layers, ny, nx
# An array's name, or the candidate names to try if a file has several arrays.
VariableSelector = str | tuple[str, ...] | None

MAX_VALUES = 2**28
MISSING_VALUES = -999.0, -9999.0, -9966699.0  # the missing-value markers of GSLIB and SGeMS
GRDECL_SUFFIXES = ".grdecl", ".inc"
_MAX_LISTED_NAMES = 8


class FieldStack(NamedTuple):
    """The fields of a file, with their rows in the file's order."""

    values: NDArray[Any]  # (n, layers, ny, nx), with the top layer first
    first_row: FirstRow | None = None  # None unless the file's coordinates determine it


def check_value_count(count: float) -> None:
    """Raise `InputError` if `count` exceeds `MAX_VALUES`."""
    if count > MAX_VALUES:
        raise InputError(f"the file holds {count:,.0f} values, over the limit of {MAX_VALUES:,}")


def select_variable(names: list[str], variable: VariableSelector) -> str:
    """Return the entry of `names` that `variable` selects, preferring a match in the same case."""
    if not isinstance(variable, str) and len(names) == 1:
        return names[0]
    candidates = (variable,) if isinstance(variable, str) else variable or ()
    for candidate in candidates:
        if matches := [name for name in names if name.casefold() == candidate.casefold()]:
            return candidate if candidate in matches else matches[0]
    if not names:
        raise InputError("the file holds no array")
    expected = " or ".join(f"'{candidate}'" for candidate in candidates)
    problem = f"the file has no {expected}" if candidates else "specify which `variable` to read"
    ellipsis = ", …" if len(names) > _MAX_LISTED_NAMES else ""
    raise InputError(f"{problem}: there are {', '.join(names[:_MAX_LISTED_NAMES])}{ellipsis}")


def infer_first_row(points: NDArray[Any]) -> FirstRow:
    """Infer the first row's side from the map coordinates `points` (rows, columns, 2).

    It is the north if the row index grows in a direction clockwise of the column index's.
    """
    orientation = np.linalg.det([points[0, -1] - points[0, 0], points[-1, 0] - points[0, 0]])
    return "south" if orientation > 0 else "north"


def format_shape(shape: tuple[int, ...]) -> str:
    """Describe `shape` (layers, ny, nx) for a message, with nx first."""
    return " × ".join(map(str, shape[::-1])) + " cells (nx × ny × layers)"


def resolve_shape(declared: Shape | None, expected: Shape | None) -> Shape:
    """Return the file's `declared` shape or the caller's `expected` one, which must not differ."""
    if declared and expected and declared != expected:
        raise InputError(f"the file has {format_shape(declared)}, not {format_shape(expected)}")
    if not (shape := declared or expected):
        raise InputError("the file does not declare its shape: give nx, ny and nz as `cells`")
    return shape


def get_default_units(suffix: str, field_units: str) -> str:
    """Return the default units of K in a file with `suffix`, for a field in `field_units`.

    Eclipse accepts only millidarcies.
    """
    return "mD" if suffix.lower() in GRDECL_SUFFIXES and field_units != "1" else field_units
