"""The reader of NumPy's .npy and .npz files."""

import math
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from .layout import (
    FieldStack,
    Shape,
    VariableSelector,
    check_value_count,
    format_shape,
    select_variable,
)


def read_numpy(path: Path, shape: Shape | None, variable: VariableSelector) -> FieldStack:
    """Read an array ([n,] [layers,] ny, nx).

    The first of three axes counts layers if `shape` has several, and fields otherwise.
    """
    try:
        if path.suffix.lower() == ".npy":
            with path.open("rb") as file:
                array = _read_array(file)
        else:
            with zipfile.ZipFile(path) as archive:
                names = {name.removesuffix(".npy"): name for name in archive.namelist()}
                with archive.open(names[select_variable(list(names), variable)]) as member:
                    array = _read_array(member)
    except InputError:
        raise
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"the file is damaged, or not a numeric NumPy array ({error})") from error
    if not 2 <= array.ndim <= 4:
        raise InputError(f"the array's shape is {array.shape}, not ([n,] [layers,] ny, nx)")
    if array.ndim == 3 and shape and shape[0] > 1:
        values = array[None]
    else:
        missing_axes = {2: (0, 1), 3: (1,), 4: ()}[array.ndim]
        values = np.expand_dims(array, missing_axes)
    if shape and values.shape[1:] != shape:
        raise InputError(
            f"the array's shape is {array.shape}, which as ([n,] [layers,] ny, nx) is not "
            f"{format_shape(shape)}"
        )
    return FieldStack(values)


def _read_array(file: IO[bytes]) -> NDArray[Any]:
    """Read the only array in `file`. Its size is checked from the header, before any allocation."""
    npy = np.lib.format
    is_version_1 = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
    check_value_count(math.prod(read_header(file)[0]))
    file.seek(0)
    array = npy.read_array(file, allow_pickle=False)
    if file.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX:
        raise InputError("the file holds arrays one after another: combine them with numpy.stack")
    return array
