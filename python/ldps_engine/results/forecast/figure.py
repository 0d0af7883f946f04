"""The figure of a forecast: warnings, a panel for each series or scalar, and maps of fields."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure, SubFigure

from ...core.files import PathLike
from ...core.text import format_count
from ..panels.banner import plan_banner
from ..panels.cells import MapLayer, list_map_layers
from ..panels.hydrographs import find_first_time, format_time_axis
from ..panels.maps import add_colorbar, compute_map_height, label_map
from ..panels.section import Section
from ..panels.style import (
    BLUE,
    GREY,
    LIGHT_BLUE,
    add_panels,
    format_label,
    get_panel_shape,
    set_number_ticks,
    shorten_text,
)
from ..plotting import draw_sections
from ..time_labels import format_time
from .quantities import ForecastData, Interval, Quantity, compute_interval

MAX_PANELS, MAX_MAPPED_QUANTITIES = 24, 4
_LIGHT_GREY = "#e3e3e3"


def plot_forecast(forecast: ForecastData, path: PathLike | None) -> Figure:
    """Implement `Forecast.plot`."""
    grid, quantities = forecast.manifest.grid, forecast.quantities.values()
    sections = plan_banner(forecast.warnings)
    if points := [quantity for quantity in quantities if not quantity.is_spatial]:
        shape = get_panel_shape(min(len(points), MAX_PANELS), 4)
        height = (1.9 if len(points) > 2 else 3) * shape[0] + 0.5
        sections.append(Section(height, partial(_draw_points, forecast, points, shape)))
    for quantity in [item for item in quantities if item.is_spatial][:MAX_MAPPED_QUANTITIES]:
        intervals = _compute_last_intervals(forecast, quantity)
        if not grid.has_coordinates:
            sections.append(Section(2.6, partial(_draw_by_cell, forecast, quantity, intervals)))
            continue
        height = compute_map_height(grid, 1 + len(intervals)) + 1.5
        layer_count = intervals[0].median.size // (grid.ny * grid.nx)
        sections += [
            Section(height, partial(_draw_maps, forecast, quantity, intervals, layer))
            for layer in list_map_layers(grid, layer_count if grid.layers > 1 else None)
        ]
    usable_count = int(np.count_nonzero(forecast.status == "usable"))
    title = f"{shorten_text(forecast.manifest.name, 40)}: forecast from "
    title += format_count(usable_count, "posterior sample")
    if forecast.scenario:
        title += f", scenario {shorten_text(forecast.scenario, 40)}"
    return draw_sections(sections, title, path)


def _compute_last_intervals(forecast: ForecastData, quantity: Quantity) -> list[Interval]:
    """Return the interval of `quantity` at its last time, and the prior's if there is one."""
    ensembles = [quantity.posterior, quantity.prior][: 1 + forecast.has_prior]
    return [
        compute_interval(values[:, -1] if quantity.times else values, forecast.level)
        for values in ensembles
    ]


def _draw_points(
    forecast: ForecastData, quantities: list[Quantity], shape: tuple[int, int], section: SubFigure
) -> None:
    shown = quantities[:MAX_PANELS]
    entries: dict[str, Any] = {}
    for axes, quantity in zip(add_panels(section, len(shown), shape), shown, strict=True):
        title = shorten_text(quantity.name, 28)
        if len(quantity.times) > 1:
            _draw_series(axes, forecast, quantity)
        else:
            _draw_scalar(axes, forecast, quantity)
            if quantity.last_time is not None:
                axes.set_xlabel(format_time(quantity.last_time, forecast.manifest.clock))
        axes.set(title=title, ylabel="" if quantity.units == "1" else shorten_text(quantity.units))
        set_number_ticks(axes.yaxis, 5)
        handles, labels = axes.get_legend_handles_labels()
        entries |= zip(labels, handles, strict=True)
    note = f"the first {len(shown)} of {len(quantities):,}" if shown != quantities else None
    section.legend(entries.values(), entries, loc="outside upper center", ncols=5, title=note)


def _draw_bands(axes: Axes, x: Any, intervals: list[Interval], level: float, **style: Any) -> None:
    """Draw the posterior's interval and median along `x`, over those of the prior if given."""
    colors = ("posterior", LIGHT_BLUE, BLUE), ("prior", _LIGHT_GREY, GREY)
    for (low, median, high), (name, fill, line), order in zip(
        intervals, colors, (2, 1), strict=False
    ):
        label = f"{100 * level:g}% of the {name}"
        axes.fill_between(x, low, high, color=fill, lw=0, label=label, zorder=order, **style)
        dashes = "-" if name == "posterior" else "--"
        axes.plot(x, median, dashes, color=line, lw=1.1, label=f"{name} median", zorder=order + 2)


def _draw_series(axes: Axes, forecast: ForecastData, quantity: Quantity) -> None:
    to_axis = format_time_axis(axes, forecast.manifest.clock, quantity.times[-1])
    first = find_first_time(quantity.times, np.empty(0))
    times = np.array(quantity.times[first:])
    ensembles = [quantity.posterior, quantity.prior][: 1 + forecast.has_prior]
    intervals = [compute_interval(values[:, first:], forecast.level) for values in ensembles]
    _draw_bands(axes, to_axis(times), intervals, forecast.level)
    if (time := forecast.last_reading_time) is not None and times[0] <= time <= times[-1]:
        [x] = to_axis(np.array([time]))
        axes.axvline(x, color="black", lw=0.8, ls=":", label="last reading", zorder=5)


def _draw_scalar(axes: Axes, forecast: ForecastData, quantity: Quantity) -> None:
    """Draw the intervals as boxes, with a dot for each sample."""
    intervals = _compute_last_intervals(forecast, quantity)
    styles = (
        ("posterior", quantity.posterior, LIGHT_BLUE, BLUE),
        ("prior", quantity.prior, _LIGHT_GREY, GREY),
    )
    for x, ((low, median, high), (name, values, fill, line)) in enumerate(
        zip(intervals, styles, strict=False)
    ):
        edges, label = [x - 0.35, x + 0.35], f"{100 * forecast.level:g}% of the {name}"
        axes.fill_between(edges, float(low), float(high), color=fill, lw=0, label=label)
        axes.plot(edges, [median, median], color=line, lw=1.5, label=f"{name} median")
        offsets = np.linspace(-0.25, 0.25, len(values))
        axes.scatter(x + offsets, values.ravel(), 5, line, alpha=0.6, lw=0, rasterized=True)
    axes.set_xticks(range(len(intervals)), ["posterior", "prior"][: len(intervals)])


def _format_heading(forecast: ForecastData, quantity: Quantity) -> str:
    clock, name = forecast.manifest.clock, shorten_text(quantity.name, 28)
    time = quantity.last_time
    return name if time is None else f"{name} at {format_time(time, clock)}"


def _draw_by_cell(
    forecast: ForecastData, quantity: Quantity, intervals: list[Interval], section: SubFigure
) -> None:
    """Plot the intervals against the cell number, for a grid that has no coordinates."""
    [axes] = add_panels(section, 1, (1, 1))
    flat = [Interval(*map(np.ravel, interval)) for interval in intervals]
    _draw_bands(axes, np.arange(flat[0].low.size) + 1, flat, forecast.level, rasterized=True)
    label = format_label(quantity.name, quantity.units)
    axes.set(title=_format_heading(forecast, quantity), xlabel="cell", ylabel=label)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def _draw_maps(
    forecast: ForecastData,
    quantity: Quantity,
    intervals: list[Interval],
    layer: MapLayer,
    section: SubFigure,
) -> None:
    """Draw the posterior median, and the widths of `intervals`."""
    grid, label = forecast.manifest.grid, format_label(quantity.name, quantity.units)
    median_panel, *panels = section.subplots(1, 1 + len(intervals), sharex=True, sharey=True)
    section.suptitle(_format_heading(forecast, quantity) + layer.suffix, fontsize=11)
    cells = layer.draw(median_panel, layer.select(intervals[0].median), cmap="viridis")
    label_map(median_panel, "Posterior median", grid)
    median_panel.set_ylabel(format_label("y", grid.units))
    add_colorbar(section, cells, [median_panel], label)
    for axes, interval, name in zip(panels, intervals, ("posterior", "prior"), strict=False):
        width = layer.select(interval.high - interval.low)
        scale = Normalize(0, np.nanmax(width, initial=0) or 1)
        cells = layer.draw(axes, width, cmap="magma", norm=scale)
        label_map(axes, f"Width of the {name}'s {100 * forecast.level:g}% interval", grid)
        add_colorbar(section, cells, [axes], label)
