"""The pixels on which a GIS shows the cells of a grid."""

import logging
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..model.grids import Grid
from .georeference import GeoTransform, get_georeference

MAX_PIXELS = 2**24  # of a rasterised grid, summed over the levels of its stacked cells

_NO_CELL = -1

_logger = logging.getLogger(__name__)


class Raster(NamedTuple):
    """A raster of `grid`, whose first row is the north.

    Attributes:
        grid: The grid.
        transform: GDAL's geotransform.
        cells: The index within a layer of the cell under each pixel, or −1, as (levels, height,
            width). There is one level unless the cells of a mesh are stacked.
    """

    grid: Grid
    transform: GeoTransform
    cells: NDArray[np.integer]

    def sample_layer(self, values: NDArray[Any], level: int) -> NDArray[np.float32]:
        """Return the image of `level` for the `values` of a layer, with NaN outside its cells."""
        padded = np.append(values, np.nan).astype(np.float32)  # `_NO_CELL` indexes the NaN
        return padded[self.cells[level]]


def build_raster(grid: Grid) -> Raster:
    """Return a pixel for each cell of a regular `grid`, or else square, north-up pixels.

    Those are small enough for every cell to contain a pixel's centre, up to about `MAX_PIXELS`.
    """
    georeference = get_georeference(grid)
    if grid.is_regular:
        cells = np.arange(grid.ny * grid.nx).reshape(1, grid.ny, grid.nx)[:, ::-1]
        return Raster(grid, georeference.get_transform(north_first=True), cells)
    from rasterio import Affine
    from rasterio.features import rasterize

    x, y = georeference.convert_points(*grid.compute_cell_polygons())
    polygons = np.stack([x, y], axis=-1).reshape(grid.ny * grid.nx, -1, 2)
    levels = np.array(grid.mesh.levels if grid.mesh and grid.mesh.levels else [0] * len(polygons))
    level_count, width, height = levels.max() + 1, np.ptp(x), np.ptp(y)
    min_size = math.sqrt(level_count * width * height / MAX_PIXELS)
    size = max(_compute_pixel_size(polygons), min_size, max(width, height) / MAX_PIXELS)
    transform = float(x.min()), size, 0.0, float(y.max()), 0.0, -size
    shape = level_count, math.ceil(height / size), math.ceil(width / size)
    cells = np.full(shape, _NO_CELL, np.int32)
    for level in np.unique(levels):
        shapes = (
            ({"type": "Polygon", "coordinates": [[*ring, ring[0]]]}, cell)
            for cell in np.flatnonzero(levels == level).tolist()
            if (ring := polygons[cell].tolist())
        )
        rasterize(shapes, out=cells[level], transform=Affine.from_gdal(*transform))
    has_pixel = np.zeros(len(polygons) + 1, bool)
    has_pixel[cells] = True
    if missing_count := np.count_nonzero(~has_pixel[:_NO_CELL]):
        _logger.warning(
            "Warning: %s of %s cells are too small for the map's pixels of %.3g, and are not in "
            "it; the format vtk holds every cell",
            f"{missing_count:,}",
            f"{len(polygons):,}",
            size,
        )
    return Raster(grid, transform, cells)


def _compute_pixel_size(polygons: NDArray[np.float64]) -> float:
    """Return the least area / perimeter of `polygons` (n, vertices, 2).

    A convex polygon contains a disc of that radius, and so the centre of a pixel of that size.
    """
    start = polygons - polygons[:, :1]
    end = np.roll(start, -1, axis=1)
    areas = np.abs((start[..., 0] * end[..., 1] - start[..., 1] * end[..., 0]).sum(axis=1)) / 2
    return float((areas / np.linalg.norm(end - start, axis=-1).sum(axis=1)).min())
