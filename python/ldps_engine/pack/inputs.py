"""The mask, the latents and the CRS that a user passes to `pack`."""

import io
import math
import os
import zipfile
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.arguments import parse_real_array
from ..core.files import PathLike
from ..errors import InputError
from ..model.crs import normalize_crs
from .denoiser import Float64Array

MIN_LATENT_COUNT = 16


def load_mask(source: ArrayLike | PathLike, shape: tuple[int, int, int]) -> NDArray[np.bool_]:
    """Return the active cells of a grid of `shape`: those that are positive in `source`."""
    values = _read_mask(source, shape) if isinstance(source, str | os.PathLike) else source
    array = parse_real_array("mask", values, np.float64)
    if array.shape != shape and (1, *array.shape) != shape:
        raise InputError(f"mask has shape {array.shape}; expected (layers, ny, nx) = {shape}")
    # −1 is active in MODFLOW's IBOUND and inactive in its IDOMAIN.
    is_invalid = ~np.isfinite(array) | (array < 0) | (array != np.round(array))
    if is_invalid.any():
        raise InputError(
            f"mask holds {array[is_invalid][0]:g}; expected 0 for an inactive cell, and 1 or "
            "another positive integer for an active one"
        )
    if not array.any():
        raise InputError("mask has no active cell: it is 0 everywhere")
    return array.reshape(shape) > 0


def load_latents(source: ArrayLike | PathLike, shape: tuple[int, int, int]) -> Float64Array:
    """Return flat latents (n, D) from an array or a NumPy file. `shape` is (C, h, w)."""
    values = _read_latents(source) if isinstance(source, str | os.PathLike) else source
    array = parse_real_array("latents", values, np.float64)
    if shape not in (array.shape[1:], (1, *array.shape[1:])) and (
        array.shape[1:] != (math.prod(shape),)
    ):
        expected = ", ".join(map(str, ("n", *shape)))
        raise InputError(f"latents have shape {array.shape}; expected ({expected})")
    if len(array) < MIN_LATENT_COUNT:
        raise InputError(f"latents has {len(array)} rows; expected at least {MIN_LATENT_COUNT}")
    rows = array.reshape(len(array), -1)
    if not (is_finite := np.isfinite(rows).all(axis=1)).all():
        raise InputError(f"latents[{is_finite.argmin()}] holds NaN or infinity")
    if (rows == rows[0]).all():
        raise InputError("latents are all equal; expected samples of the prior")
    return rows


def validate_crs(text: str, units: str) -> str:
    """Return the normalized CRS `text`, which must suit a grid measured in `units`."""
    from pyproj import CRS

    crs = normalize_crs(text)
    if CRS(crs).is_geographic and units not in ("1", "deg", "degree", "degrees"):
        raise InputError(f"crs={text!r} is in degrees, but units={units!r}: use a projected CRS")
    return crs


def _read_mask(path: PathLike, shape: tuple[int, int, int]) -> ArrayLike:
    from ..formats.reading import read_fields

    layers, ny, nx = shape
    if Path(path).suffix.lower() not in (".txt", ".csv"):
        fields = read_fields(path, shape, ("mask", "active", "idomain", "ACTNUM"))
        if len(fields) != 1:
            raise InputError(f"{path} holds {len(fields)} fields; expected one mask")
        return fields[0]
    expected = f"{layers * ny} rows of {nx} numbers, with no header"
    try:
        text = Path(path).read_text(encoding="utf-8-sig").translate(str.maketrans(',;"', "   "))
        rows = (
            np.loadtxt(io.StringIO(text), ndmin=2, comments=None)
            if text.strip()
            else np.empty((0, 0))
        )
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read the mask {path} as {expected}: {error}") from error
    if rows.shape != (layers * ny, nx):
        raise InputError(f"the mask {path} has shape {rows.shape}; expected {expected}")
    return rows.reshape(shape)


def _read_latents(path: PathLike) -> ArrayLike:
    try:
        with open(path, "rb") as file:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return loaded
            names = ["latents"] if "latents" in loaded else loaded.files
            if len(names) == 1:
                return loaded[names[0]]
    except OSError as error:
        raise InputError(f"cannot read the latents {path}: {error.strerror or error}") from error
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"the latents {path} are not a numeric .npy or .npz file") from error
    raise InputError(f"{path} holds the arrays {names}; expected one, or one named 'latents'")
