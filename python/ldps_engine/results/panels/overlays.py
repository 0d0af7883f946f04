"""Wells and boundaries, drawn over a map."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection, PolyCollection
from matplotlib.colors import to_rgba
from matplotlib.patches import Patch
from numpy.typing import NDArray

from ...model.grids import Grid
from ...observations import Floats, Observations
from ...observations.positions import compute_cell_positions
from ..ensemble import Ensemble
from .cells import MapLayer, get_levels
from .point_labels import add_point_label
from .style import draw_outliers, get_marker_area, shorten_text

MAX_NAMED_WELLS = 30  # in one map; more would hide it
_BOUNDARY_PREFIX = "boundary_"
_MAX_BOUNDARY_FRACTION = 0.5  # of a layer's active cells; a package with more would hide the map
# These colours are absent from the colour map of K.
_PACKAGE_COLORS = {
    "wel": "#e31a1c",
    "chd": "#000000",
    "ghb": "#ff4fd8",
    "drn": "#ff8c00",
    "riv": "#00e5ff",
    "sfr": "#9fd8ff",
    "lak": "#2a4bff",
    "maw": "#8b0000",
}
_OTHER_COLORS = "#a65628", "#ffc0cb", "#777777", "#c9a0ff"


def draw_boundaries(axes: Axes, post: Ensemble, layer: MapLayer) -> list[Artist]:
    """Outline the cells of each package in `layer`, and return the entries of the legend."""
    active_count = len(layer.polygons) if post.mask is None else layer.select(post.mask).sum()
    other_colors, entries, notes = cycle(_OTHER_COLORS), list[Artist](), list[Artist]()
    for key in sorted(key for key in post.site_arrays if key.startswith(_BOUNDARY_PREFIX)):
        package = key.removeprefix(_BOUNDARY_PREFIX)
        color = _PACKAGE_COLORS.get(package) or next(other_colors)
        label, cells = shorten_text(package.upper()), layer.select(post.site_arrays[key]) > 0
        if cells.sum() > _MAX_BOUNDARY_FRACTION * active_count:
            notes.append(Patch(fc="none", lw=0, label=f"{label} (areal, not drawn)"))
        elif cells.any():
            style: dict[str, Any] = {"fc": to_rgba(color, 0.3), "ec": color, "label": label}
            outlines = PolyCollection(layer.polygons[cells], linewidths=0.9, **style)
            axes.add_collection(outlines, autolim=False)
            entries.append(Patch(**style))
    return entries + notes


def draw_wells(axes: Axes, post: Ensemble, layer: MapLayer, show_names: bool) -> list[Artist]:
    """Mark each position in `layer` that has a reading, and return the entries of the legend.

    With `show_names`, nothing is drawn if there are more than `MAX_NAMED_WELLS` positions.
    """
    wells, grid = post.observations, post.manifest.grid
    positions, well_layers = compute_positions(wells, grid), _get_map_layer_indices(wells, grid)
    is_shown = np.isfinite(positions[:, 0]) & np.isin(well_layers, (layer.index, -1))

    def list_positions(rows: NDArray[np.bool_]) -> Floats:
        return np.unique(positions[is_shown & rows], axis=0)

    position_count = len(list_positions(is_shown))
    if show_names and position_count > MAX_NAMED_WELLS:
        return []
    area, fitted = get_marker_area(position_count), ~post.excluded
    style: dict[str, Any] = {"c": "white", "edgecolors": "black", "linewidths": 0.5, "zorder": 3}
    for rows, marker, scale, label in (
        (fitted & ~wells.is_head, "^", 2, "measured K"),
        (fitted & wells.is_head, "o", 1, "observation well"),
    ):
        if len(points := list_positions(rows)):
            axes.scatter(
                points[:, 0], points[:, 1], scale * area, marker=marker, label=label, **style
            )
    draw_outliers(axes, *list_positions(post.excluded).T)
    if show_names:
        _draw_names(axes, wells, positions, np.flatnonzero(is_shown))
    return [points for points in axes.collections if isinstance(points, PathCollection)]


def compute_positions(wells: Observations, grid: Grid) -> Floats:
    """Return (x, y) of each row, (n, 2): its cell's centre if it has one, and NaN if neither."""
    centers, has_cell = compute_cell_positions(grid, wells.cell), wells.cell[:, None] > 0
    return np.where(has_cell, centers, np.column_stack([wells.x, wells.y]))


def _get_map_layer_indices(wells: Observations, grid: Grid) -> NDArray[np.int64]:
    """Return the index of the `MapLayer` of each row, or −1 if it belongs to all."""
    if grid.level_count == 1:
        return np.full(len(wells), -1)
    indices, levels = np.maximum(wells.layer, -1), get_levels(grid)
    return indices if levels is None else np.where(wells.cell > 0, levels[wells.cell - 1], indices)


def _draw_names(axes: Axes, wells: Observations, positions: Floats, rows: NDArray[np.intp]) -> None:
    """Label each distinct position of `rows` with the first name that it has."""
    names: dict[tuple[float, ...], str] = {}
    for row in rows:
        if wells.name[row]:
            names.setdefault(tuple(positions[row]), wells.name[row])
    for position, name in names.items():
        add_point_label(axes, shorten_text(name, 16), position)
