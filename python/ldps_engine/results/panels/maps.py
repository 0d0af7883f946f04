"""Maps of K, and of the parameters that have one value per cell."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import SubFigure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from ...model.grids import Grid
from ...model.manifest import Parameter
from ...observations import Floats
from ..ensemble import Ensemble
from .cells import (
    MapLayer,
    compute_aspect,
    compute_bounds,
    get_display_scale,
    list_map_layers,
)
from .overlays import draw_boundaries, draw_wells
from .section import Section
from .style import (
    BLUE,
    FIGURE_WIDTH,
    LIGHT_BLUE,
    RED,
    add_panels,
    format_label,
    set_legend_marker_area,
    shorten_text,
)

_MAX_MAP_HEIGHT = 5.5  # inches
_MIN_ASPECT = 0.15  # a flatter map is stretched, so that its ticks and names have room


@dataclass(frozen=True, eq=False)
class CellStatistics:
    """The maps of one quantity, in the units of `label`. Each has the size of one sample."""

    label: str
    mean: NDArray[Any]
    std: NDArray[Any]
    sample: NDArray[Any]
    truth: NDArray[Any] | None = None
    note: str = ""  # follows the mean's title
    parameter_name: str = ""  # empty for K

    @classmethod
    def from_samples(cls, label: str, samples: NDArray[Any], **fields: Any) -> "CellStatistics":
        std = samples.std(axis=0, ddof=min(1, len(samples) - 1), dtype=float)
        return cls(label, samples.mean(axis=0, dtype=float), std, samples[0], **fields)


def plan_field_maps(post: Ensemble, truth: Floats | None) -> list[Section]:
    """Return a row of maps of K for each layer that is shown. `truth` is a field, or None."""
    return _plan_maps(post, _compute_field_statistics(post, truth))


def plan_parameter_maps(post: Ensemble, parameter: Parameter) -> list[Section]:
    """Return a row of maps of `parameter`, which has one value per cell, for each layer shown."""
    name = shorten_text(parameter.name, 20)
    label = f"log10 {name}" + " multiplier" * bool(parameter.package)
    samples = np.log10(post.parameters[parameter.name])
    prior_mean, prior_std = np.log10(parameter.geometric_mean), parameter.sd_ln / np.log(10)
    note = f"prior {prior_mean:.2g} ± {prior_std:.2g}"
    return _plan_maps(
        post, CellStatistics.from_samples(label, samples, note=note, parameter_name=name)
    )


def _compute_field_statistics(post: Ensemble, truth: Floats | None) -> CellStatistics:
    """Return the statistics of log10 K, or of K if a linear field has values of 0 or less."""
    unknown, note = post.manifest.unknown, ""
    label, convert = get_display_scale(unknown, post.samples)
    if unknown.transform == "linear":
        statistics = CellStatistics.from_samples(label, convert(post.samples))
    else:  # a change of base is linear, so the ensemble needs no copy
        mean, std, sample = map(convert, (post.mean, post.std, post.samples[0]))
        statistics = CellStatistics(label, mean, std, sample)
    if truth is None:
        return statistics
    truth = convert(truth).reshape(statistics.mean.shape)
    is_valid = np.isfinite(statistics.mean - truth)
    if is_valid.any() and post.manifest.grid.level_count == 1:
        error, norm = (np.sqrt(np.mean(v[is_valid] ** 2)) for v in (statistics.mean - truth, truth))
        is_relative = unknown.units == "1" and norm > 0  # a relative error depends on the units
        note = f"error {error / norm:.1%}" if is_relative else f"rms error {error:.2g}"
    return replace(statistics, truth=truth, note=note)


def compute_map_height(grid: Grid, map_count: int) -> float:
    """Return the height in inches of `map_count` maps that stand side by side."""
    width = (FIGURE_WIDTH - 1) / map_count - 0.25
    return min(max(compute_aspect(grid), _MIN_ASPECT) * width, _MAX_MAP_HEIGHT)


def add_colorbar(section: SubFigure, cells: Any, panels: list[Axes], label: str) -> None:
    """Add the colour bar of the mappable `cells` below the maps `panels`."""
    aspect = 22 * len(panels)
    bar = section.colorbar(cells, ax=panels, location="bottom", aspect=aspect, shrink=0.85)
    bar.set_label(label)
    bar.locator = MaxNLocator(4 * len(panels), steps=[1, 2, 5, 10])


def _plan_maps(post: Ensemble, statistics: CellStatistics) -> list[Section]:
    grid = post.manifest.grid
    if not grid.has_coordinates:
        return [Section(2.6, partial(_draw_by_cell, statistics=statistics))]
    map_height = compute_map_height(grid, 3 + (statistics.truth is not None))
    has_all_layers = statistics.mean.size == np.prod(grid.shape)
    return [
        # The height includes the titles, the colour bars and the legend.
        Section(
            map_height + 1.8, partial(_draw_maps, post=post, statistics=statistics, layer=layer)
        )
        for layer in list_map_layers(grid, None if has_all_layers else 1)
    ]


def _draw_maps(
    section: SubFigure, post: Ensemble, statistics: CellStatistics, layer: MapLayer
) -> None:
    grid = post.manifest.grid
    has_all_layers = statistics.mean.size == np.prod(grid.shape)
    suffix = layer.suffix if has_all_layers else ""
    select_active = partial(layer.select, mask=post.mask)

    note = f" ({statistics.note})" if statistics.note else ""
    heading = f"{statistics.parameter_name}\n" if statistics.parameter_name else ""
    fields = {
        f"Truth{suffix}": statistics.truth,
        f"{heading}Posterior mean{suffix}{note}": statistics.mean,
        f"One sample{suffix}": statistics.sample,
    }
    maps = {title: select_active(field) for title, field in fields.items() if field is not None}
    *panels, std_panel = section.subplots(1, len(maps) + 1, sharex=True, sharey=True)
    scale = Normalize()
    scale.autoscale(np.ma.masked_invalid(list(maps.values())))
    for axes, (title, values) in zip(panels, maps.items(), strict=True):
        cells = layer.draw(axes, values, cmap="viridis", norm=scale)
        label_map(axes, title, grid)
    add_colorbar(section, cells, panels, statistics.label)
    panels[0].set_ylabel(format_label("y", grid.units))

    std = select_active(statistics.std)
    std_scale = Normalize(0, np.nanmax(std, initial=0) or 1)
    cells = layer.draw(std_panel, std, cmap="magma", norm=std_scale)
    label_map(std_panel, f"Standard deviation{suffix}", grid)
    has_spread = len(post.samples) > 1
    add_colorbar(
        section, cells, [std_panel], statistics.label if has_spread else "one sample has no spread"
    )

    entries = draw_wells(std_panel, post, layer, show_names=False)
    if not statistics.parameter_name:
        entries += draw_boundaries(panels[-2], post, layer)
        draw_wells(panels[-2], post, layer, show_names=True)
    if entries:
        columns = min(len(entries), 6)
        set_legend_marker_area(
            section.legend(handles=entries, loc="outside upper center", ncols=columns)
        )


def label_map(axes: Axes, title: str, grid: Grid) -> None:
    """Set the title and the ticks, whose number depends on the room that the map has."""
    aspect = compute_aspect(grid)
    shown_aspect = float(np.clip(aspect, _MIN_ASPECT, 1 / _MIN_ASPECT))
    axes.set(title=title, xlabel=format_label("x", grid.units), aspect=shown_aspect / aspect)
    axes.ticklabel_format(style="plain")
    has_long_ticks = np.abs(compute_bounds(grid)[0]).max() >= 1e4
    x_intervals = 4 if aspect <= 2 and not has_long_ticks else 3 if aspect <= 2 else 1
    for axis, intervals in (axes.xaxis, x_intervals), (axes.yaxis, 4 if aspect > 0.4 else 2):
        axis.set_major_locator(MaxNLocator(intervals, steps=[1, 2, 5, 10], min_n_ticks=1))


def _draw_by_cell(section: SubFigure, statistics: CellStatistics) -> None:
    """Plot the statistics against the cell number, for a grid that has no coordinates."""
    [axes] = add_panels(section, 1, (1, 1))
    mean, std = statistics.mean.ravel(), statistics.std.ravel()
    edges = np.arange(len(mean) + 1) + 0.5
    style: dict[str, Any] = {"fill": True, "color": LIGHT_BLUE, "lw": 0, "rasterized": True}
    axes.stairs(mean + 2 * std, edges, baseline=mean - 2 * std, label="± 2 sd", **style)
    axes.stairs(mean, edges, baseline=None, color=BLUE, label="posterior mean")
    if statistics.truth is not None:
        axes.plot(edges[1:] - 0.5, statistics.truth.ravel(), ".", c=RED, ms=3, label="truth")
    note = f" ({statistics.note})" if statistics.note else ""
    title = f"Posterior by cell{note}: the grid has no coordinates"
    axes.set(title=title, xlabel="cell", ylabel=statistics.label, xlim=edges[[0, -1]])
    axes.use_sticky_edges = False
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.locator_params("y", nbins=5)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
