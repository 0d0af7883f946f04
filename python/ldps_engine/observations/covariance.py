"""The covariance matrix of the measurement errors, from an array or a file."""

import io
import os
import re

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.files import PathLike
from ..errors import InputError
from .columns import Floats, parse_floats
from .notation import Notation
from .records import decode_text

MAX_COVARIANCE_BYTES = 2**29  # holds the runtime's largest matrix as text with 17 digits


def parse_covariance(covariance: ArrayLike, is_included: NDArray[np.bool_]) -> Floats:
    """Return the matrix of the rows that are `is_included`, from one of those or of all rows."""
    matrix = parse_floats("covariance", covariance)
    row_count = int(is_included.sum())
    if matrix.shape == (len(is_included),) * 2:
        matrix = matrix[np.ix_(is_included, is_included)]
    if matrix.shape != (row_count, row_count):
        raise InputError(
            f"covariance has shape {matrix.shape}, not ({row_count}, {row_count}): "
            "give one row and one column per observation"
        )
    return matrix


def read_covariance(path: PathLike, decimal: str | None = None) -> Floats:
    """Read a matrix from a .npy file, or from text with one row a line and no headings."""
    try:
        if os.path.getsize(path) > MAX_COVARIANCE_BYTES:
            raise InputError(f"the file is over the limit of {MAX_COVARIANCE_BYTES >> 20} MiB")
        with open(path, "rb") as file:
            if file.peek().startswith(np.lib.format.MAGIC_PREFIX):
                # A memory map checks the header's shape against the file's size.
                return parse_floats("covariance", np.load(path, mmap_mode="r"))
            return _parse_matrix(decode_text(file.read()), decimal)
    except OSError as error:
        raise InputError(f"{path}: cannot read the covariance: {error.strerror}") from error
    except (ValueError, EOFError) as error:
        raise InputError(f"{path}: cannot read the covariance: {error}") from error


def _parse_matrix(text: str, decimal: str | None) -> Floats:
    records = [
        (number, line.strip())
        for number, line in enumerate(io.StringIO(text.lstrip("\ufeff"), newline=None), start=1)
        if line.strip(",; \t\n") and not line.lstrip().startswith("#")
    ]
    if not records:
        raise InputError("the file has no rows")

    def split_line(line: str, delimiter: str) -> list[str]:
        return [cell.strip(' \t"') for cell in line.rstrip(delimiter).split(delimiter or None)]

    # The delimiter is the one that makes the matrix square. "" stands for any white space.
    first_line, size = re.sub(r",\s+", ",", records[0][1]), len(records)
    delimiter = next((d for d in (";", "", ",") if len(split_line(first_line, d)) == size), ";")
    # A matrix has no grouped thousands, so a comma inside a cell is a decimal mark.
    has_comma = delimiter != "," and any("," in line for _, line in records)
    notation = Notation(decimal or ("," if has_comma else "."), has_grouping=False)
    matrix = []
    for number, line in records:
        if len(cells := split_line(line, delimiter)) != size:
            raise InputError(
                f"line {number} does not have {size} numbers, one for each line: "
                "give a square matrix with no headings"
            )
        matrix.append(notation.parse_column("a cell", cells, [number] * size))
    return np.array(matrix)
