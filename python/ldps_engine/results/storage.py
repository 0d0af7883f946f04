"""Saving and loading of result files.

xarray is given an open Python file, not a path. HDF5 then takes no file lock, which network file
systems often do not support.
"""

import os
from typing import TYPE_CHECKING

from ..core.files import PathLike, write_atomically
from ..errors import InputError, ModelError
from .dataset import parse_dataset
from .ensemble import Ensemble

if TYPE_CHECKING:
    import xarray

_METADATA_BYTES = 2**18
_STRING_OVERHEAD_BYTES = 64
_MAX_CHARACTER_BYTES = 4  # in UTF-8


def save_dataset(dataset: "xarray.Dataset", path: PathLike) -> None:
    """Write `dataset` to the NetCDF-4 file `path` atomically."""
    from xarray.backends import H5NetCDFStore

    with write_atomically(path) as temporary_path, temporary_path.open("w+b") as file:
        _check_free_space(file.fileno(), _estimate_file_size(dataset))
        # `to_netcdf` and the default lock would import Dask, if installed, which takes 0.6 s.
        # h5py serializes its calls, and no other thread has this file.
        with H5NetCDFStore.open(file, mode="w", lock=False) as store:
            dataset.dump_to_store(store)


def load_ensemble[EnsembleType: Ensemble](cls: type[EnsembleType], path: PathLike) -> EnsembleType:
    """Construct a `cls` from the result file `path`. Raises `InputError` if that fails."""
    import xarray

    try:
        file = open(path, "rb")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    try:
        with (
            file,
            xarray.open_dataset(
                file, engine="h5netcdf", decode_cf=False, phony_dims="access"
            ) as dataset,
        ):
            return parse_dataset(cls, dataset)
    except ModelError as error:
        raise InputError(f"{path}: {error}") from error
    except (OSError, LookupError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged, or not a result of ldps invert ({error})") from error


def _estimate_file_size(dataset: "xarray.Dataset") -> int:
    """Return an upper bound on the bytes that `dataset` occupies in a file."""
    strings, size = [str(value) for value in dataset.attrs.values()], _METADATA_BYTES
    for variable in dataset.variables.values():
        if variable.dtype.kind in "biuf":
            size += variable.nbytes
        else:
            strings += variable.values.tolist()
    return size + sum(_STRING_OVERHEAD_BYTES + _MAX_CHARACTER_BYTES * len(text) for text in strings)


def _check_free_space(descriptor: int, size: int) -> None:
    """Raise `OSError` unless the empty file `descriptor` can grow to `size` bytes.

    A full disk must be detected in advance, because HDF5 crashes after a failed write.
    """
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(descriptor, 0, size)
    else:
        for offset in range(0, size, _METADATA_BYTES):
            os.pwrite(descriptor, bytes(_METADATA_BYTES), offset)
    os.ftruncate(descriptor, 0)
