"""The cells of a grid as polygons in world coordinates."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import Collection, PolyCollection
from numpy.typing import NDArray

from ...model.grids import Grid
from ...model.manifest import Field
from .style import shorten_text

Conversion = Callable[[NDArray[Any]], NDArray[Any]]

MAX_MAP_LAYERS = 4  # more layers are shown at even intervals
INACTIVE_COLOR = "0.9"


@dataclass(frozen=True)
class MapLayer:
    """The cells that one map shows: a layer, or a level of a mesh whose cells are stacked."""

    grid: Grid
    index: int  # of the layer or the level

    @property
    def suffix(self) -> str:
        """The end of a title, which counts layers from 1; empty if the grid has only one."""
        return f", layer {self.index + 1}" if self.grid.level_count > 1 else ""

    def select(self, field: NDArray[Any], mask: NDArray[np.bool_] | None = None) -> NDArray[Any]:
        """Return this layer's values of `field` as a vector, with NaN where `mask` is false.

        A field of one layer applies to every layer, and is active where any layer is.
        """
        layers = field.reshape(-1, self.grid.ny * self.grid.nx)
        values: NDArray[Any] = layers[min(self.index, len(layers) - 1), self._cells]
        if mask is None:
            return values
        active = self.select(mask if len(mask) == len(layers) else mask.any(axis=0))
        return np.where(active, values, np.nan)

    @cached_property
    def polygons(self) -> Any:
        """The vertices (cells, k, 2) of the cells, in the order of `select`."""
        vertices = np.stack(self.grid.compute_cell_polygons(), axis=-1)
        return vertices.reshape(-1, *vertices.shape[2:])[self._cells]

    def draw(self, axes: Axes, values: NDArray[Any], **style: Any) -> Collection:
        """Colour the cells by `values`, a result of `select`. NaN leaves a cell blank."""
        grid, (xlim, ylim) = self.grid, compute_bounds(self.grid)
        axes.set(xlim=xlim, ylim=ylim, aspect="equal", facecolor=INACTIVE_COLOR)
        values = np.ma.masked_invalid(values)
        if grid.mesh is None:  # much faster than polygons
            corners = grid.to_world(*np.meshgrid(np.arange(grid.nx + 1), np.arange(grid.ny + 1)))
            return axes.pcolormesh(*corners, values.reshape(grid.ny, -1), rasterized=True, **style)
        cells = PolyCollection(
            self.polygons, array=values, lw=0, antialiased=False, rasterized=True, **style
        )
        axes.add_collection(cells, autolim=False)
        return cells

    @cached_property
    def _cells(self) -> NDArray[np.bool_] | slice:
        levels = get_levels(self.grid)
        return slice(None) if levels is None else levels == self.index


def get_levels(grid: Grid) -> NDArray[np.int64] | None:
    """Return the level of each cell if the cells of `grid` are stacked, and otherwise None."""
    return np.array(grid.mesh.levels) if grid.mesh and grid.level_count > grid.layers else None


def list_map_layers(grid: Grid, layer_count: int | None = None) -> list[MapLayer]:
    """Return up to `MAX_MAP_LAYERS` of the first `layer_count` layers, by default of all."""
    last = (layer_count or grid.level_count) - 1
    indices = np.unique(np.linspace(0, last, MAX_MAP_LAYERS).round().astype(int))
    return [MapLayer(grid, index) for index in indices.tolist()]


def compute_bounds(grid: Grid) -> list[tuple[float, float]]:
    """Return the ranges of x and of y that the cells of `grid` cover."""
    points: Any
    if grid.mesh:
        points = grid.mesh.vertex_x, grid.mesh.vertex_y
    else:
        points = grid.to_world([0, grid.nx, 0, grid.nx], [0, 0, grid.ny, grid.ny])
    return [(float(np.min(values)), float(np.max(values))) for values in points]


def compute_aspect(grid: Grid) -> float:
    """Return the height of a map of `grid` divided by its width."""
    width, height = np.ptp(compute_bounds(grid), axis=1)
    return float(height / width)


def get_display_scale(unknown: Field, *fields: NDArray[Any]) -> tuple[str, Conversion]:
    """Return the label of log10 K, and the function that converts a field to it.

    A linear field stays linear if any of `fields` has a value of 0 or less.
    """
    units = shorten_text(unknown.units)
    label = Field("log10", units).label
    if unknown.transform != "linear":
        divisor = math.log(10) if unknown.transform == "ln" else 1.0
        return label, lambda values: values / divisor
    if any((field <= 0).any() for field in fields):
        return Field("linear", units).label, lambda values: values
    return label, lambda values: np.log10(np.where(values > 0, values, np.nan))
