"""A CSV table that a spreadsheet opens without evaluating any cell."""

import csv
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.files import PathLike, write_atomically


def write_table(path: PathLike, columns: Mapping[str, Sequence[Any] | NDArray[Any]]) -> None:
    """Write `columns` of text or numbers, by heading, atomically. NaN is a blank cell."""
    cells = (
        map(_format_cell, column.tolist() if isinstance(column, np.ndarray) else column)
        for column in columns.values()
    )
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows(zip(*cells, strict=True))


def _format_cell(cell: str | float) -> str | float:
    """Prefix text with an apostrophe if a spreadsheet would evaluate it as a formula."""
    if isinstance(cell, str):
        return f"'{cell}" if cell.startswith(("=", "+", "-", "@")) else cell
    return "" if math.isnan(cell) else cell
