"""The figure of a ranking: maps of each candidate's worth, and bars for the best candidates."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure, SubFigure

from ..core.files import PathLike
from ..results.panels.banner import plan_banner
from ..results.panels.cells import MapLayer, compute_aspect, list_map_layers
from ..results.panels.maps import add_colorbar, compute_map_height, label_map
from ..results.panels.overlays import draw_boundaries, draw_wells
from ..results.panels.point_labels import add_point_label
from ..results.panels.section import Section
from ..results.panels.style import (
    BLUE,
    LIGHT_BLUE,
    RED,
    add_panels,
    format_label,
    get_marker_area,
    set_legend_marker_area,
    shorten_text,
)
from ..results.plotting import draw_sections
from .table import Ranking

_MAX_BARS = 10
_LABEL = "reduction of the variance (%)"
_COLOR_MAP = "viridis"


def plot_ranking(ranking: Ranking, path: PathLike | None) -> Figure:
    """Implement `DataWorth.plot`."""
    grid, sections = ranking.posterior.manifest.grid, plan_banner(ranking.warnings)
    draw_bars = partial(_draw_bars, ranking)
    if not grid.has_coordinates:
        sections.append(Section(3.5, partial(draw_bars, is_stacked=False)))
    elif len(layers := _list_layers(ranking)) == 1 and compute_aspect(grid) > 0.6:

        def draw_side_by_side(section: SubFigure) -> None:
            left, right = section.subfigures(1, 2, squeeze=False, width_ratios=[3, 2])[0]
            _draw_maps(ranking, layers, left)
            draw_bars(right, is_stacked=True)

        sections.append(Section(compute_map_height(grid, 2) + 2, draw_side_by_side))
    else:
        height = compute_map_height(grid, len(layers)) + 1.9
        sections.append(Section(height, partial(_draw_maps, ranking, layers)))
        sections.append(Section(3.5, partial(draw_bars, is_stacked=False)))
    return draw_sections(
        sections, f"Worth of a new well for {shorten_text(ranking.forecast, 90)}", path
    )


def _list_layers(ranking: Ranking) -> list[MapLayer]:
    """Return the layers of the best candidates, as many as a figure has maps."""
    grid, layers = ranking.posterior.manifest.grid, ranking.columns["layer"]
    indices = dict.fromkeys([*layers[list(ranking.selected)].tolist(), *layers.tolist()])
    return [MapLayer(grid, index) for index in sorted(list(indices)[: len(list_map_layers(grid))])]


def _draw_maps(ranking: Ranking, layers: list[MapLayer], section: SubFigure) -> None:
    post, columns = ranking.posterior, ranking.columns
    grid, percent = post.manifest.grid, 100 * ranking.reduction
    style: dict[str, Any] = {"cmap": _COLOR_MAP, "norm": Normalize(0, percent.max() or 1)}
    panels = section.subplots(1, len(layers), sharex=True, sharey=True, squeeze=False)[0].tolist()
    entries: dict[object, Artist] = {}
    for axes, layer in zip(panels, layers, strict=True):
        rows = np.flatnonzero(columns["layer"] == layer.index)
        if ranking.is_every_cell:
            field = np.full(grid.ny * grid.nx, np.nan)
            field[columns["cell"][rows] - 1] = percent[rows]
            cells = layer.draw(axes, layer.select(field.reshape(grid.ny, -1)[::-1]), **style)
            artists = draw_wells(axes, post, layer, show_names=False)
        else:
            layer.draw(
                axes, layer.select(np.zeros(grid.shape), post.mask), cmap="Greys", vmin=0, vmax=1
            )
            artists = draw_wells(axes, post, layer, show_names=False)
            artists += draw_boundaries(axes, post, layer)
            x, y, area = columns["x"][rows], columns["y"][rows], 2.5 * get_marker_area(len(rows))
            cells = axes.scatter(
                x, y, area, percent[rows], marker="D", label="candidate", zorder=3, **style
            )
            artists.append(cells)
        artists += _mark_points(axes, ranking, layer)
        entries |= {artist.get_label(): artist for artist in artists}
        label_map(axes, f"Each candidate alone{layer.suffix}", grid)
    panels[0].set_ylabel(format_label("y", grid.units))
    add_colorbar(section, cells, panels, _LABEL)
    legend = section.legend(handles=list(entries.values()), loc="outside upper center", ncols=4)
    set_legend_marker_area(legend)


def _mark_points(axes: Axes, ranking: Ranking, layer: MapLayer) -> list[Artist]:
    """Mark the forecast's position and the selected wells, and return the legend's entries."""
    columns, artists = ranking.columns, list[Artist]()
    if ranking.position:
        style: dict[str, Any] = {"marker": "*", "edgecolors": "white", "linewidths": 0.7}
        artists.append(
            axes.scatter(*ranking.position, 170, "black", label="forecast", zorder=4, **style)
        )
    numbers = {
        row: n for n, row in enumerate(ranking.selected, 1) if columns["layer"][row] == layer.index
    }
    if numbers:
        x, y = (columns[key][list(numbers)] for key in "xy")
        style = {"facecolors": "none", "edgecolors": RED, "linewidths": 2, "clip_on": False}
        artists.append(
            axes.scatter(
                x, y, 130 if ranking.is_every_cell else 260, label="selected", zorder=4, **style
            )
        )
        for row, number in numbers.items():
            text = f"{number} {shorten_text(columns['name'][row], 16)}".strip()
            add_point_label(axes, text, (columns["x"][row], columns["y"][row]))
    return artists


def _draw_bars(ranking: Ranking, section: SubFigure, is_stacked: bool) -> None:
    count, columns = 1 + (len(ranking.selected) > 1), ranking.columns
    panels = add_panels(section, count, (count, 1) if is_stacked else (1, count))
    rows = range(min(len(ranking.reduction), _MAX_BARS))
    labels = [shorten_text(ranking.format_label(row)) for row in rows]
    confirmed = np.array([columns[key][rows] for key in ("confirmed_reduction", "confirmed_error")])
    _draw_reductions(panels[0], labels, ranking.reduction[rows], confirmed)
    panels[0].set_title("The best candidates, each alone")
    if count > 1:
        labels = [
            f"{number}: {shorten_text(ranking.format_label(row))}"
            for number, row in enumerate(ranking.selected, 1)
        ]
        confirmed = np.full((2, len(labels)), np.nan)
        confirmed[:, -1] = ranking.set_confirmed or np.nan
        _draw_reductions(panels[1], labels, ranking.set_reductions, confirmed)
        panels[1].set_title(f"The best set of {len(labels)}, as each well is added")
    section.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)


def _draw_reductions(axes: Axes, labels: list[str], reductions: Any, confirmed: Any) -> None:
    """Draw `reductions` as bars, and the finite columns (mean, error) of `confirmed` as points."""
    positions = np.arange(len(labels))
    axes.barh(positions, 100 * reductions, 0.7, color=LIGHT_BLUE, label="linear screening")
    if (is_confirmed := ~np.isnan(confirmed[0])).any():
        mean, error = 100 * confirmed[:, is_confirmed]
        label = "inversions ± 2 standard errors"
        axes.errorbar(
            mean, positions[is_confirmed], None, 2 * error, "o", color=BLUE, ms=4, label=label
        )
    axes.set_yticks(positions, labels)
    axes.set(xlabel=_LABEL, ylim=(max(len(labels), 4) - 0.4, -0.6))
    axes.locator_params("x", nbins=5)
