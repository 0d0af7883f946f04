"""The regular raster on which priors and networks work, and its maps to and from a grid's cells."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ldps_engine.model.grids import Grid

Indices = NDArray[np.int64]

PIXELS_PER_CELL = 4  # at most, in a layer; a small grid may have MIN_PIXEL_BUDGET
MIN_PIXEL_BUDGET = 1024
MAX_PIXELS = 2**19  # of all layers together
SPACING_QUANTILE = 0.1  # of the distances between neighbouring centres: the preferred pixel size


@dataclass(frozen=True, eq=False)
class Raster:
    """A regular grid that covers the cells of `cell_grid`. A regular `cell_grid` is its own raster.

    Stacked cells of one layer (`Mesh.levels`) get one raster layer a level. The indices below apply
    to each layer of `cell_grid`, and are into its flattened cells or its flattened pixels.

    Attributes:
        grid: The raster.
        cell_grid: The site's grid.
        cell_mask: The active cells of `cell_grid`.
        cell_pixels: The pixel that contains each cell's centre.
        pixel_cells: The cell that each pixel represents.
        taps: The 4 pixels around each cell's centre, (4, cells).
        tap_weights: Their bilinear weights.
    """

    grid: Grid
    cell_grid: Grid
    cell_mask: NDArray[np.bool_]
    cell_pixels: Indices
    pixel_cells: Indices
    taps: Indices
    tap_weights: NDArray[np.float64]

    @property
    def is_identity(self) -> bool:
        return self.cell_grid.is_regular

    @property
    def level_count(self) -> int:
        """The number of raster layers for each layer of `cell_grid`."""
        return self.grid.layers // self.cell_grid.layers

    @property
    def mask(self) -> NDArray[np.bool_]:
        """The pixels that represent an active cell."""
        return self.to_raster(self.cell_mask)

    def to_raster[Array: Any](self, values: Array) -> Array:
        """Return the raster (..., layers · levels, ny, nx) of `values` (..., layers, ny, nx)."""
        if self.is_identity:
            return values
        *batch_shape, layers, ny, nx = values.shape
        pixels = values.reshape(*batch_shape, layers, ny * nx)[..., self.pixel_cells]
        return pixels.reshape(*batch_shape, layers * self.level_count, *self.grid.shape[1:])

    def to_cells[Array: Any](self, values: Array) -> Array:
        """Return the value of each cell's pixel, which keeps facies and variances."""
        if self.is_identity:
            return values
        *batch_shape, raster_layers, _, _ = values.shape
        layers = raster_layers // self.level_count
        cells = values.reshape(*batch_shape, layers, len(self.pixel_cells))[..., self.cell_pixels]
        return cells.reshape(*batch_shape, layers, *self.cell_grid.shape[1:])


def build_raster(grid: Grid, mask: NDArray[np.bool_] | None = None) -> Raster:
    """Return the raster of `grid`, whose active cells are `mask`."""
    mask = np.ones(grid.shape, bool) if mask is None else mask
    if grid.is_regular:
        empty = np.empty(0, np.int64)
        return Raster(grid, grid, mask, empty, empty, empty, np.empty(0))
    x, y = (centers.ravel() for centers in grid.compute_cell_centers())
    levels = np.array(grid.mesh.levels) if grid.mesh and grid.mesh.levels else np.zeros(len(x), int)
    levels = np.unique(levels, return_inverse=True)[1]
    raster_grid = _choose_raster_grid(grid, x, y, levels)
    _, ny, nx = raster_grid.shape
    column, row = raster_grid.to_cells(x, y)

    def compute_pixel_indices(rows: NDArray[Any], columns: NDArray[Any]) -> Indices:
        rows, columns = rows.clip(0, ny - 1).astype(int), columns.clip(0, nx - 1).astype(int)
        return np.ravel_multi_index((levels, rows, columns), (levels.max() + 1, ny, nx))

    cell_pixels = compute_pixel_indices(row, column)
    pixel_cells = _find_pixel_cells(grid, raster_grid, np.column_stack([x, y]), levels)
    # A cell that is smaller than a pixel may be nearest to none, and networks would not see it.
    # A pixel prefers the cell that is active in most layers, then the one nearest to its centre.
    active_counts = mask.sum(axis=0).ravel()
    cells = np.lexsort((np.hypot(row % 1 - 0.5, column % 1 - 0.5), -active_counts))
    cells = cells[active_counts[cells] > 0]
    pixels, first_indices = np.unique(cell_pixels[cells], return_index=True)
    pixel_cells[pixels] = cells[first_indices]
    (low_row, row_fraction), (low_column, column_fraction) = (
        np.divmod(position - 0.5, 1) for position in (row, column)
    )
    corners = list(np.ndindex(2, 2))
    taps = [compute_pixel_indices(low_row + i, low_column + j) for i, j in corners]
    weights = [abs(1 - i - row_fraction) * abs(1 - j - column_fraction) for i, j in corners]
    return Raster(
        raster_grid, grid, mask, cell_pixels, pixel_cells, np.array(taps), np.array(weights)
    )


def _choose_raster_grid(
    grid: Grid, x: NDArray[np.float64], y: NDArray[np.float64], levels: Indices
) -> Grid:
    """Return a raster that resolves the small cells, as far as the pixel budget allows."""
    layers, level_size = grid.layers * (int(levels.max()) + 1), int(np.bincount(levels).max())
    if grid.mesh is None:
        origin, rotation = grid.origin, grid.rotation
        sides = np.array([grid.nx * grid.dx, grid.ny * grid.dy])
        spacings = np.array([np.diff(edges).min() for edges in grid.compute_edges()])
    else:
        from scipy.spatial import KDTree

        points = np.column_stack([x, y])[levels == np.bincount(levels).argmax()]
        distances = KDTree(points).query(points, 2)[0][:, 1]
        distances = distances[np.isfinite(distances) & (distances > 0)]
        spacing = float(np.quantile(distances, SPACING_QUANTILE)) if len(distances) else grid.dx
        # The orientation with the smallest bounding box, since meshes are often rotated.
        boxes = [_measure_bounding_box(x, y, angle, spacing) for angle in range(90)]
        rotation = min(range(90), key=lambda angle: boxes[angle][1].prod())
        (origin, sides), spacings = boxes[rotation], np.full(2, spacing)
    budget = min(max(PIXELS_PER_CELL * level_size, MIN_PIXEL_BUDGET), MAX_PIXELS // layers)
    counts = np.maximum(np.round(sides / spacings), 1)
    while counts.prod() > max(budget, 1):  # coarsen the finer axis
        axis = np.where(counts > 1, sides / counts, np.inf).argmin()
        counts[axis] = math.floor(0.98 * counts[axis])
    (nx, ny), (dx, dy) = counts.astype(int).tolist(), (sides / counts).tolist()
    return Grid(nx, ny, dx, dy, layers, origin, float(rotation), grid.units)


def _measure_bounding_box(
    x: NDArray[np.float64], y: NDArray[np.float64], angle: float, spacing: float
) -> tuple[tuple[float, float], NDArray[np.float64]]:
    """Return the corner and sides of a box at `angle` degrees, `spacing` wider than the points."""
    direction = np.exp(1j * math.radians(angle))
    points = (x + 1j * y) / direction
    corner = complex(points.real.min() - spacing / 2, points.imag.min() - spacing / 2) * direction
    sides = np.array([np.ptp(points.real), np.ptp(points.imag)]) + spacing
    return (float(corner.real), float(corner.imag)), sides


def _find_pixel_cells(
    grid: Grid, raster_grid: Grid, centers: NDArray[np.float64], levels: Indices
) -> Indices:
    """Return the cell that contains each pixel's centre, or on a mesh the nearest of its level."""
    x, y = (values.ravel() for values in raster_grid.compute_cell_centers())
    if grid.mesh is None:
        return grid.locate_cells(x, y)
    from scipy.spatial import KDTree

    level_cells = (np.flatnonzero(levels == level) for level in range(levels.max() + 1))
    pixels = np.column_stack([x, y])
    return np.concatenate([cells[KDTree(centers[cells]).query(pixels)[1]] for cells in level_cells])
