"""`read_fields`, which selects a reader by the file's suffix."""

from pathlib import Path
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from ..core.arguments import parse_choice
from ..core.files import PathLike
from ..errors import InputError
from .grdecl import read_grdecl
from .gslib import read_gslib
from .layout import GRDECL_SUFFIXES, FirstRow, Shape, VariableSelector
from .netcdf import read_netcdf
from .npy import read_numpy

_READERS = {
    **dict.fromkeys((".npy", ".npz"), read_numpy),
    **dict.fromkeys((".nc", ".nc4"), read_netcdf),
    **dict.fromkeys((".gslib", ".sgems", ".out", ".dat"), read_gslib),
    **dict.fromkeys(GRDECL_SUFFIXES, read_grdecl),
}


def read_fields(
    path: PathLike,
    shape: Shape | None = None,
    variable: VariableSelector = None,
    first_row: FirstRow | None = None,
) -> NDArray[np.floating]:
    """Read gridded fields from a NumPy, NetCDF, GSLIB or GRDECL file.

    Args:
        path: The file. Its suffix selects the format: `.npy` or `.npz`; `.nc` or `.nc4`; `.gslib`,
            `.sgems`, `.out` or `.dat`; `.grdecl` or `.inc`.
        shape: The expected (layers, ny, nx). Required for a text file that declares no shape.
        variable: The name of the array to read. A tuple lists the names to try, and applies only
            if the file has several arrays.
        first_row: The side at which the file's rows start, "south" or "north". By default it
            follows from the file's coordinates, and is the south if there are none.

    Returns:
        An array (n, layers, ny, nx) with row 0 in the south and layer 0 at the top. Values are not
        transformed or converted to other units, and missing values are NaN.

    Raises:
        InputError: The file is unreadable, damaged or too large, lacks `variable`, or contradicts
            `shape` or `first_row`.
    """
    file = Path(path)
    try:
        if first_row is not None:
            parse_choice("first_row", first_row, get_args(FirstRow))
        if file.suffix.lower() not in _READERS:
            raise InputError(f"the file's name must end in one of {' '.join(_READERS)}")
        stack = _READERS[file.suffix.lower()](file, shape, variable)
        if first_row and stack.first_row not in (None, first_row):
            raise InputError(
                f"first_row is {first_row!r}, but the coordinates start in the {stack.first_row}: "
                "remove `first_row`"
            )
        if stack.values.dtype.kind not in "biuf" or not stack.values.size:
            raise InputError("the file holds no real numbers")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    values = stack.values.astype(np.result_type(stack.values.dtype, np.float32), copy=False)
    return values[:, :, ::-1] if "north" in (first_row, stack.first_row) else values
