"""A grid as NetCDF variables: CF coordinates if it is structured, and UGRID-1.0 if it is not."""

from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..model.grids import Grid, Points
from ..model.mesh import Mesh
from .georeference import Georeference, get_georeference

Variable = tuple[tuple[str, ...], NDArray[Any], dict[str, Any]]  # dimensions, data, attributes

_NO_NODE = -1  # pads the rows of `mesh_face_nodes`


class NetcdfGrid(NamedTuple):
    """The variables that describe `grid`, and the `attributes` that refer other ones to them."""

    grid: Grid
    variables: dict[str, Variable]
    attributes: dict[str, str]

    @property
    def conventions(self) -> str:
        return "CF-1.11 UGRID-1.0" if "mesh" in self.variables else "CF-1.11"

    def make_field(
        self, data: NDArray[Any], long_name: str, batch_dims: tuple[str, ...] = (), **attrs: Any
    ) -> Variable:
        """Describe `data`, whose axes after `batch_dims` hold every layer of the grid, or one."""
        grid, batch_shape = self.grid, data.shape[: len(batch_dims)]
        sizes = {"cell": grid.nx} if grid.mesh else {"y": grid.ny, "x": grid.nx}
        dims, data = tuple(sizes), data.reshape(*batch_shape, -1, *sizes.values())
        if "layer" in self.variables and data.shape[len(batch_dims)] == grid.layers:
            dims = "layer", *dims
        else:
            data = data.squeeze(len(batch_dims))
        return make_variable((*batch_dims, *dims), data, long_name, **self.attributes, **attrs)


def make_variable(dims: tuple[str, ...], data: Any, long_name: str, **attrs: Any) -> Variable:
    """Describe a variable. A tuple as `data` holds strings, which get a variable length."""
    array = np.asarray(data, dtype=object if isinstance(data, tuple) else None)
    return dims, array, {"long_name": long_name, **attrs}


def get_units_attribute(*units: str) -> dict[str, str]:
    """Return the attribute for values in `units`; empty if they are mixed or dimensionless."""
    return {"units": units[0]} if len(set(units)) == 1 and units[0] != "1" else {}


def describe_grid(grid: Grid) -> NetcdfGrid:
    """Return the coordinate variables, in the units of the CRS, and the grid mapping `crs`."""
    try:
        georeference = get_georeference(grid)
    except InputError:  # the samples are still saved, and a GIS reports the missing CRS
        georeference = get_georeference(msgspec.structs.replace(grid, crs=None))
    variables, attributes = {}, {}
    if grid.layers > 1 or grid.mesh:
        variables["layer"] = make_variable(("layer",), np.arange(grid.layers), "layer")
    if grid.mesh:
        cells = np.arange(1, grid.nx + 1, dtype=np.int32)
        variables["cell"] = make_variable(("cell",), cells, "MODFLOW's cell or node number")
        if grid.mesh.levels:
            levels = np.array(grid.mesh.levels, np.int32)
            variables["level"] = make_variable(("cell",), levels, "number of cells above the cell")
        if grid.has_coordinates:
            variables |= _build_topology(grid.mesh, georeference)
            coordinates = variables["mesh"][2]["face_coordinates"]
            attributes = {"mesh": "mesh", "location": "face", "coordinates": coordinates}
    elif grid.rotation:
        variables |= _build_rotated_axes(grid, georeference)
        attributes = {"coordinates": "easting northing"}
    else:
        variables |= _build_map_axes(grid, georeference)
    if mapping := georeference.get_grid_mapping():
        variables["crs"] = make_variable((), np.int32(0), "coordinate reference system", **mapping)
        attributes["grid_mapping"] = "crs"
    return NetcdfGrid(grid, variables, attributes)


def _build_map_axes(grid: Grid, georeference: Georeference) -> dict[str, Variable]:
    """Return `x` and `y` of a structured grid that is not rotated."""

    def compute_coordinates(columns: NDArray[Any], rows: NDArray[Any]) -> Points:
        return georeference.to_map(columns, 0)[0], georeference.to_map(0, rows)[1]

    centres = compute_coordinates(np.arange(grid.nx) + 0.5, np.arange(grid.ny) + 0.5)
    edges = compute_coordinates(np.arange(grid.nx + 1), np.arange(grid.ny + 1))
    variables = {}
    for index, axis in ((1, "y"), (0, "x")):
        attrs = georeference.get_axis_attributes(axis)
        if "units" in attrs:  # else GDAL takes an `axis` of X for a longitude
            attrs["axis"] = axis.upper()
        variables[axis] = make_variable(
            (axis,), centres[index], f"{axis} of the cell centre", **attrs
        )
        if not grid.is_regular:
            _add_bounds(variables, axis, "bound", _pair_edges(edges[index]))
    return variables


def _build_rotated_axes(grid: Grid, georeference: Georeference) -> dict[str, Variable]:
    """Return the map coordinates of the cells, and `x` and `y` along the grid's own axes."""
    variables = {}
    centres = georeference.convert_points(*grid.compute_cell_centers())
    for axis, name, data in zip("xy", ("easting", "northing"), centres, strict=True):
        attrs = georeference.get_axis_attributes(axis)
        variables[name] = make_variable(("y", "x"), data, f"{name} of the centre", **attrs)
    if not grid.is_regular:
        corners = georeference.convert_points(*grid.compute_cell_polygons())
        for name, data in zip(("easting", "northing"), corners, strict=True):
            _add_bounds(variables, name, "corner", data)
    # With an `axis` attribute, GDAL would take these distances for map coordinates.
    for axis, edges in zip("yx", reversed(grid.compute_edges()), strict=True):
        bounds, long_name = _pair_edges(edges), f"{axis} along the rotated grid, from its origin"
        variables[axis] = make_variable((axis,), bounds.mean(axis=1), long_name, units=grid.units)
        if not grid.is_regular:
            _add_bounds(variables, axis, "bound", bounds)
    return variables


def _pair_edges(edges: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.stack([edges[:-1], edges[1:]], axis=1)


def _add_bounds(variables: dict[str, Variable], name: str, dim: str, data: NDArray[Any]) -> None:
    """Add `data` as the CF bounds of the coordinate `name`, with the last dimension `dim`."""
    dims, _, attrs = variables[name]
    attrs["bounds"] = f"{name}_bounds"
    variables[attrs["bounds"]] = (*dims, dim), data, {}


def _build_topology(mesh: Mesh, georeference: Georeference) -> dict[str, Variable]:
    variables = {
        "mesh": make_variable(
            (),
            np.int32(0),
            "topology of the cells of a layer",
            cf_role="mesh_topology",
            topology_dimension=np.int32(2),
            node_coordinates="mesh_node_x mesh_node_y",
            face_coordinates="mesh_face_x mesh_face_y",
            face_node_connectivity="mesh_face_nodes",
            face_dimension="cell",
        ),
        "mesh_face_nodes": make_variable(
            ("cell", "corner"),
            mesh.pad_cell_vertices(_NO_NODE).astype(np.int32),
            "vertices of the cell, anticlockwise",
            cf_role="face_node_connectivity",
            start_index=np.int32(0),
            _FillValue=np.int32(_NO_NODE),
        ),
    }
    for location, dim, subject, points in (
        ("node", "vertex", "vertex", (mesh.vertex_x, mesh.vertex_y)),
        ("face", "cell", "cell centre", (mesh.center_x, mesh.center_y)),
    ):
        for axis, data in zip("xy", georeference.convert_points(*points), strict=True):
            variables[f"mesh_{location}_{axis}"] = make_variable(
                (dim,), data, f"{axis} of the {subject}", **georeference.get_axis_attributes(axis)
            )
    return variables
