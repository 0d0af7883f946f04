"""The reader of GSLIB grids: a title, a count of variables, their names, then the cells.

Each cell is one line. x runs fastest, then y, then z from the bottom up, then the realisation.
"""

import math
import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from .layout import (
    MISSING_VALUES,
    FieldStack,
    Shape,
    VariableSelector,
    format_shape,
    resolve_shape,
    select_variable,
)
from .text import parse_numbers, read_text

_MAX_NAME_LENGTH = 100
_MAX_MAGNITUDE = 1e20  # a larger value marks a missing one
_SHAPE_PATTERN = re.compile(r"(?:^|\()\s*(\d+)[ \tx]+(\d+)[ \tx]+(\d+)(?![\w/:.-])")
_REALISATION_PATTERN = re.compile(r"(.*real)\w*?\d+", re.IGNORECASE)


def read_gslib(path: Path, shape: Shape | None, variable: VariableSelector) -> FieldStack:
    """Read the column `variable`, or all columns if their names show them to be realisations."""
    header = re.match(r"(.*)\n\s*(\d{1,6})(?!\S)(.*)\n", text := read_text(path))
    if not header or not int(header[2]):
        raise InputError("the second line is not a count of variables, as in a GSLIB file")
    column_count = int(header[2])
    *names, body = text[header.end() :].split("\n", column_count)
    names = [name.strip()[:_MAX_NAME_LENGTH] for name in names]
    # SGeMS puts the grid's size in the title, and newer GSLIB programs after the count.
    sizes = _SHAPE_PATTERN.search(header[3]) or _SHAPE_PATTERN.search(header[1])
    declared_shape = (int(sizes[3]), int(sizes[2]), int(sizes[1])) if sizes else None
    values = parse_numbers(body)
    if len(names) < column_count or values.size % column_count:
        raise InputError(
            f"the file's {values.size:,} values do not fill lines of {column_count} variables"
        )
    columns = values.reshape(-1, column_count).T
    if coordinate_columns := _find_coordinate_columns(names):
        columns, declared_shape = _sort_by_coordinates(columns, coordinate_columns)
        names = [name for i, name in enumerate(names) if i not in coordinate_columns]
    shape = resolve_shape(declared_shape if declared_shape and all(declared_shape) else None, shape)
    columns[(np.abs(columns) > _MAX_MAGNITUDE) | np.isin(columns, MISSING_VALUES)] = np.nan
    stems = {match and match[1] for match in map(_REALISATION_PATTERN.fullmatch, names)}
    if variable or len(stems) > 1 or None in stems:  # else a column for each realisation
        columns = columns[names.index(select_variable(names, variable))]
    if not columns.size or columns.size % math.prod(shape):
        raise InputError(
            f"the file's {columns.size:,} values are not whole fields of {format_shape(shape)}"
        )
    return FieldStack(columns.reshape(-1, *shape)[:, ::-1], "south" if coordinate_columns else None)


def _find_coordinate_columns(names: list[str]) -> list[int]:
    """Return the indices of x, y and any z in `names`. With no other column, z is the value."""
    folded_names = [name.casefold() for name in names]
    indices = [folded_names.index(axis) for axis in "xyz"[: len(names) - 1] if axis in folded_names]
    return indices if len(names) > 2 and {"x", "y"} <= set(folded_names) else []


def _sort_by_coordinates(
    columns: NDArray[np.float64], coordinate_columns: list[int]
) -> tuple[NDArray[np.float64], Shape]:
    """Return the value columns, with each field's lines in GSLIB's order, and the grid's shape."""
    coordinates, indices = zip(
        *(np.unique(columns[i], return_inverse=True) for i in coordinate_columns), strict=True
    )
    sizes = [len(values) for values in reversed(coordinates)]
    if (cell_count := math.prod(sizes)) and columns.shape[1] % cell_count == 0:
        cells = np.ravel_multi_index(indices[::-1], sizes).reshape(-1, cell_count)
        if (np.sort(cells) == np.arange(cell_count)).all():
            values = np.delete(columns, coordinate_columns, axis=0).reshape(-1, *cells.shape)
            values = np.take_along_axis(values, cells.argsort()[None], axis=-1)
            return values.reshape(len(values), -1), (math.prod(sizes[:-2]), sizes[-2], sizes[-1])
    raise InputError(
        "the columns x and y are not the cells of a complete, unrotated grid: "
        "without those columns the lines are read in GSLIB's order"
    )
