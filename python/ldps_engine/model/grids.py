"""The grid: one interface to regular, rectilinear and unstructured cells."""

import math
from typing import Any

import numpy as np
from msgspec import Struct, json
from numpy.typing import ArrayLike, NDArray

from .. import _runtime
from ..errors import InputError
from .constraints import Count, Positive
from .mesh import Mesh

Points = tuple[NDArray[np.float64], NDArray[np.float64]]  # (x, y), or (column, row)


def fill_inactive_cells(fields: NDArray[Any], mask: NDArray[np.bool_]) -> NDArray[Any]:
    """Return a copy of `fields` (n, ...) that has no NaN in the cells where `mask` is false.

    Each such NaN becomes the median of its field's active cells.
    """
    filled = fields.copy()
    is_active = mask.reshape(fields.shape[1:])
    for field in filled:
        if (is_missing := np.isnan(field) & ~is_active).any():
            field[is_missing] = np.median(field[is_active])
    return filled


class Grid(Struct, frozen=True):
    """The cells of a field, indexed [layer, y, x]. All layers have the same horizontal cells.

    A grid is regular by default, rectilinear if it has `column_widths` or `row_heights`, and
    unstructured if it has a `mesh`. An unstructured grid has one row, whose columns are its cells.

    Attributes:
        nx: The number of columns.
        ny: The number of rows.
        dx: The width of a column: the mean if they differ, and a typical size for a mesh.
        dy: The height of a row, likewise.
        layers: The number of layers. Layer 0 is the top.
        origin: The world coordinates of the outer corner of cell [0, 0]. A mesh ignores it.
        rotation: The angle in degrees, anticlockwise about `origin`. A mesh ignores it.
        units: The unit of length; "1" if undeclared.
        crs: The coordinate reference system as PROJ reads it, such as "EPSG:32614" or WKT.
        column_widths: The width of each column from the west, or empty if all are `dx`.
        row_heights: The height of each row from the south, or empty if all are `dy`.
        mesh: The cells of an unstructured grid.
    """

    nx: Count
    ny: Count
    dx: Positive
    dy: Positive
    layers: Count = 1
    origin: tuple[float, float] = (0.0, 0.0)
    rotation: float = 0.0
    units: str = "1"
    crs: str | None = None
    column_widths: tuple[Positive, ...] = ()
    row_heights: tuple[Positive, ...] = ()
    mesh: Mesh | None = None

    def __post_init__(self) -> None:
        for name, sizes, count, mean in (
            ("column_widths", self.column_widths, self.nx, self.dx),
            ("row_heights", self.row_heights, self.ny, self.dy),
        ):
            if sizes and (len(sizes) != count or not math.isclose(sum(sizes), count * mean)):
                raise ValueError(f"`{name}` must have {count} values whose mean is {mean:g}")
        if self.mesh and (self.ny, self.nx) != (1, len(self.mesh.center_x)):
            raise ValueError(f"a mesh needs ny = 1 and nx = {len(self.mesh.center_x)}, its cells")

    @property
    def shape(self) -> tuple[int, int, int]:
        """(layers, ny, nx), which is (layers, 1, cells) for an unstructured grid."""
        return (self.layers, self.ny, self.nx)

    @property
    def is_regular(self) -> bool:
        """Whether the cells are equal rectangles."""
        return not (self.mesh or self.column_widths or self.row_heights)

    @property
    def has_coordinates(self) -> bool:
        """Whether the cells have world coordinates. If not, wells are given by `cell`."""
        return self.mesh is None or bool(self.mesh.cell_vertices)

    @property
    def level_count(self) -> int:
        """The number of layers that a well can select: the levels, if cells are stacked."""
        if self.layers == 1 and self.mesh and self.mesh.levels:
            return max(self.mesh.levels) + 1
        return self.layers

    @property
    def extent(self) -> str:
        """A description of the domain, for messages."""
        if self.mesh:
            x, y = self.mesh.vertex_x, self.mesh.vertex_y
            if not x:
                return f"{self.nx:,} cells without coordinates"
            return (
                f"{self.nx:,} cells within x from {min(x):.10g} to {max(x):.10g} "
                f"and y from {min(y):.10g} to {max(y):.10g}"
            )
        (left, bottom), width, height = self.origin, self.nx * self.dx, self.ny * self.dy
        if self.rotation:
            corner = f"({left:.10g}, {bottom:.10g})"
            return (
                f"{width:.10g} × {height:.10g}, turned {self.rotation:g}° about its corner {corner}"
            )
        return (
            f"x from {left:.10g} to {left + width:.10g} "
            f"and y from {bottom:.10g} to {bottom + height:.10g}"
        )

    def get_public_shape(self, layers: int | None = None) -> tuple[int, ...]:
        """Return the shape in which users get an array of `layers` layers, by default the grid's.

        It is (ny, nx) for one layer, (layers, ny, nx) for several, and (layers, cells) on a mesh.
        """
        layers = layers or self.layers
        if self.mesh:
            return layers, self.nx
        return (self.ny, self.nx) if layers == 1 else (layers, self.ny, self.nx)

    def compute_edges(self) -> Points:
        """Return the distances from `origin` of a structured grid's column edges and row edges."""
        x_edges, y_edges = (
            np.cumsum([0, *sizes]) if sizes else size * np.arange(count + 1.0)
            for sizes, size, count in (
                (self.column_widths, self.dx, self.nx),
                (self.row_heights, self.dy, self.ny),
            )
        )
        return x_edges, y_edges

    def to_world(self, column: ArrayLike, row: ArrayLike) -> Points:
        """Return (x, y) of fractional cell coordinates, in which cell [0, 0] spans 0 to 1.

        The grid must be structured.
        """
        local_x = _interpolate_edges(column, self.column_widths, self.dx)
        local_y = _interpolate_edges(row, self.row_heights, self.dy)
        cos, sin = np.cos(np.radians(self.rotation)), np.sin(np.radians(self.rotation))
        x = cos * local_x - sin * local_y + self.origin[0]
        y = sin * local_x + cos * local_y + self.origin[1]
        return x, y

    def to_cells(self, x: ArrayLike, y: ArrayLike) -> Points:
        """Return the fractional (column, row) of world coordinates: the inverse of `to_world`.

        On a mesh, it is the centre (cell + ½, ½) of the point's cell, or NaN outside the grid.
        """
        if self.mesh:
            cells = self.locate_cells(x, y)
            return np.where(cells < 0, np.nan, cells + 0.5), np.where(cells < 0, np.nan, 0.5)
        x, y = np.broadcast_arrays(x, y)
        column, row = _runtime.transform_to_cells(self._encode_json(), x.ravel(), y.ravel())
        return column.reshape(x.shape), row.reshape(x.shape)

    def compute_cell_centers(self) -> Points:
        """Return x and y of the cell centres, each of shape (ny, nx)."""
        if self.mesh:
            return np.array([self.mesh.center_x]), np.array([self.mesh.center_y])
        row, column = np.indices((self.ny, self.nx))
        return self.to_world(column + 0.5, row + 0.5)

    def compute_cell_polygons(self) -> Points:
        """Return x and y of each cell's vertices, anticlockwise, each of shape (ny, nx, k).

        A cell with fewer than k vertices repeats its last. Raises `InputError` if the grid has no
        coordinates.
        """
        if not self.has_coordinates:
            raise InputError("the grid has no coordinates, so it has no maps")
        if self.mesh:
            indices = self.mesh.pad_cell_vertices()[None]
            return np.take(self.mesh.vertex_x, indices), np.take(self.mesh.vertex_y, indices)
        row, column = np.indices((self.ny, self.nx))[..., None]
        return self.to_world(column + np.array([0, 1, 1, 0]), row + np.array([0, 0, 1, 1]))

    def locate_cells(self, x: ArrayLike, y: ArrayLike, level: int = 0) -> NDArray[np.int64]:
        """Return row · nx + column of the cell that contains each point, or −1 outside the grid.

        `level` selects among the stacked cells of a mesh. Raises `InputError` if the grid has no
        coordinates.
        """
        x, y = np.broadcast_arrays(x, y)
        cells = _runtime.locate_cells(self._encode_json(), x.ravel(), y.ravel(), level)
        return cells.reshape(x.shape)

    def _encode_json(self) -> bytes:
        """Return the grid as the runtime reads it. Its fields may hold NumPy scalars."""
        return json.encode(self, enc_hook=lambda number: number.item())


def _interpolate_edges(
    position: ArrayLike, sizes: tuple[float, ...], mean_size: float
) -> NDArray[np.float64]:
    """Return the distance from the first edge of the fractional cell index `position`."""
    position = np.asarray(position, dtype=float)
    if not sizes:
        return position * mean_size
    cell = np.clip(np.nan_to_num(position), 0, len(sizes) - 1).astype(int)
    distance: NDArray[np.float64] = np.cumsum([0, *sizes])[cell]
    return distance + (position - cell) * np.take(sizes, cell)
