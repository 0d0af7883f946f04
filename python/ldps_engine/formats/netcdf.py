"""The reader of NetCDF grids, whose dimensions and coordinates may be in any order."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..errors import InputError
from .layout import (
    FieldStack,
    FirstRow,
    Shape,
    VariableSelector,
    check_value_count,
    infer_first_row,
    resolve_shape,
    select_variable,
)

if TYPE_CHECKING:
    import xarray

_AXIS_NAMES = {
    "X": ("x", "easting", "column", "col", "nx", "ncol", "lon", "longitude", "x_proj", "xc"),
    "Y": ("y", "northing", "row", "ny", "nrow", "lat", "latitude", "y_proj", "yc"),
    "Z": ("layer", "layers", "lay", "nlay", "z", "nz", "depth", "elevation"),
}


def read_netcdf(path: Path, shape: Shape | None, variable: VariableSelector) -> FieldStack:
    """Read the array `variable`, whose dimensions are identified by name or `axis` attribute."""
    import xarray

    path.open("rb").close()  # xarray reports a missing file as a missing backend
    try:
        with xarray.open_dataset(path, decode_times=False, decode_coords="all") as dataset:
            coordinate_names = [
                name
                for name in dataset.data_vars
                if name != variable and _is_coordinate_of(dataset[name], "XY")
            ]
            arrays = dataset.set_coords(coordinate_names).data_vars
            names = [str(name) for name, array in arrays.items() if array.ndim >= 2]
            array = arrays[select_variable(names, variable)]
            check_value_count(array.size)
            array.load()
    except InputError:
        raise
    except (ValueError, OSError, IndexError, TypeError) as error:
        raise InputError("the file is damaged, or not NetCDF") from error
    x, y, z = (_find_dimension(array, axis) for axis in "XYZ")
    array = array.squeeze(
        [dim for dim in array.dims if dim not in (x, y, z) and array[dim].size == 1]
    )
    other_dims = [dim for dim in array.dims if dim not in (x, y, z)]
    if not x or not y or len(other_dims) > 1:
        raise InputError(
            f"{array.name} has the dimensions {', '.join(map(str, array.dims))}: name them x, y "
            "and, if there is one, layer; one more may count the realisations"
        )
    if unsorted := [dim for dim in (x, y, z) if dim and _is_unsorted(array, dim)]:
        array = array.sortby(unsorted)
    if _get_direction(array, x) < 0:
        array = array.isel({x: slice(None, None, -1)})
    array = array.transpose(*other_dims, *filter(None, (z, y, x)))
    values = array.values.reshape(-1, array.sizes[z] if z else 1, *array.shape[-2:])
    resolve_shape(values.shape[1:], shape)
    if z and _get_direction(array, z) == (1 if _is_positive_up(array[z]) else -1):
        values = values[:, ::-1]
    return FieldStack(values, _read_first_row(array, x, y))


def _read_first_row(array: "xarray.DataArray", x: str, y: str) -> FirstRow | None:
    """Infer the first row's side from 2-D map coordinates, as FloPy writes, or else from `y`."""
    map_coords = [
        coord for coord in array.coords.values() if coord.dims == (y, x) and min(coord.shape) > 1
    ]
    east, north = (
        [coord.values for coord in map_coords if _is_coordinate_of(coord, axis)] for axis in "XY"
    )
    if east and north and np.isfinite(points := np.stack([east[0], north[0]], axis=-1)).all():
        return infer_first_row(points)
    # A row number, unlike a y coordinate, does not determine the direction.
    sides: dict[int, FirstRow] = {} if "row" in y.lower() else {1: "south", -1: "north"}
    return sides.get(_get_direction(array, y))


def _is_coordinate_of(array: "xarray.DataArray", axes: str) -> bool:
    """Whether `array` is a coordinate along one of `axes`, a string of "X", "Y" and "Z"."""
    name, declared_axis = str(array.name).lower(), array.attrs.get("axis")
    return any(name in _AXIS_NAMES[axis] or declared_axis == axis for axis in axes)


def _find_dimension(array: "xarray.DataArray", axis: str) -> str | None:
    return next((str(dim) for dim in array.dims if _is_coordinate_of(array[dim], axis)), None)


def _get_direction(array: "xarray.DataArray", dim: str) -> int:
    """Return 1 if the coordinate `dim` increases, −1 if it decreases, and 0 if there is none."""
    if dim not in array.coords or array.sizes[dim] < 2 or array[dim].dtype.kind not in "iuf":
        return 0
    return 1 if array[dim].values[-1] > array[dim].values[0] else -1


def _is_unsorted(array: "xarray.DataArray", dim: str) -> bool:
    """Whether `dim` is not monotonic, as after files are joined in name order: 1, 10, 2."""
    direction = _get_direction(array, dim)
    return bool(direction and (direction * np.diff(array[dim].values.astype(float)) < 0).any())


def _is_positive_up(coordinate: "xarray.DataArray") -> bool:
    is_layer_number = coordinate.attrs.get("units") == "layer"  # MODFLOW 6's z
    default = (
        "up"
        if str(coordinate.name).lower() in ("z", "elevation") and not is_layer_number
        else "down"
    )
    return str(coordinate.attrs.get("positive", default)).lower() == "up"
