"""The training report's figure: fields of the layer with the most active cells, and test errors."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator

from ldps_engine.core.text import format_count
from ldps_engine.engine import Engine
from ldps_engine.model.manifest import Output
from ldps_engine.results.panels.cells import (
    MapLayer,
    compute_aspect,
    get_display_scale,
)
from ldps_engine.results.panels.style import (
    BLUE,
    FIGURE_WIDTH,
    GROUP_COLORS,
    add_panels,
    format_label,
    get_panel_shape,
    hide_spines,
    set_number_ticks,
    shorten_text,
    use_style,
)

from ..config.site import Site
from .diagnostics import COVERAGE_LEVELS, Cases, FloatArray, InversionScore

EXAMPLE_COUNT = 6
NATIVE_EXAMPLE_COUNT = 4
MAX_CASES = 64  # on which the surrogate's error is shown
_ASPECT_RANGE = 0.25, 2  # of a map's panel


def plot_report(
    engine: Engine,
    site: Site,
    training_fields: FloatArray,
    prior_samples: FloatArray,
    cases: Cases,
    reconstruction: FloatArray,
    scores: list[InversionScore],
) -> Figure:
    """Plot `training_fields` and `prior_samples` above the errors on the test `cases`.

    `reconstruction` is the autoencoder's output for the first of `cases`.
    """
    comparisons = _compare_outputs(engine, site, cases)
    series = [comparison for comparison in comparisons if not comparison[0].is_spatial]
    series_shape = get_panel_shape(max(len(series), 1), 4)[0], 4
    row_height = 1.7 * _get_aspect(site) + 0.5
    heights = [2 * row_height, max(row_height + 0.8, 3)] + [2.6 * series_shape[0]] * bool(series)
    maps = _FieldMaps(site, training_fields, prior_samples, reconstruction)
    with use_style():
        figure = Figure((FIGURE_WIDTH, sum(heights) + 0.4), layout="constrained")
        top, middle, *bottom = figure.subfigures(
            len(heights), squeeze=False, height_ratios=heights
        )[:, 0]
        panels = top.subplots(2, EXAMPLE_COUNT)
        cells = maps.draw_rows(panels, {"training fields": training_fields, "draws": prior_samples})
        top.colorbar(cells, ax=panels, shrink=0.8, label=maps.label)

        spatial = [comparison for comparison in comparisons if comparison[0].is_spatial]
        truth_axes, reconstruction_axes, *other_panels = middle.subplots(1, 3 + bool(spatial))
        for axes, field, title in (
            (truth_axes, np.asarray(cases.fields[0]), "A test field"),
            (reconstruction_axes, reconstruction, "Its reconstruction"),
        ):
            maps.draw(axes, field)
            axes.set_title(title)
        if spatial:
            _draw_error_map(middle, other_panels[0], site, maps.layer, *spatial[0])
        _draw_coverage(other_panels[-1], scores)
        for section in bottom:
            for axes, comparison in zip(
                add_panels(section, len(series), series_shape), series, strict=True
            ):
                _draw_predictions(axes, *comparison)
    return figure


def plot_native_report(
    site: Site, examples: dict[str, FloatArray], scores: list[InversionScore]
) -> Figure:
    """Plot a row of each set of fields in `examples`, beside the coverage of `scores`.

    The layout is fixed, since a constrained one would take longer than all the checks.
    """
    maps = _FieldMaps(site, *examples.values())
    panel_height = max(len(examples) * (1.6 * _get_aspect(site) + 0.4), 2.8)
    height = panel_height + 1.5
    bottom, top = 0.55 / height, 1 - 0.95 / height
    with use_style():
        figure = Figure((FIGURE_WIDTH, height))
        figure.set_layout_engine("none")
        margins = {"left": 0.04, "right": 0.6, "bottom": bottom, "top": top, "wspace": 0.06}
        panels = figure.subplots(
            len(examples), NATIVE_EXAMPLE_COUNT, squeeze=False, gridspec_kw=margins
        )
        cells = maps.draw_rows(panels, examples)
        colorbar_axes = figure.add_axes((0.615, bottom, 0.012, top - bottom))
        figure.colorbar(cells, colorbar_axes, label=maps.label, ticks=MaxNLocator(5))
        _draw_coverage(figure.add_axes((0.76, bottom, 0.225, top - bottom)), scores)
    return figure


class _FieldMaps:
    """Draws fields on the colour scale of `fields`. `others` may only make that scale linear."""

    def __init__(self, site: Site, fields: FloatArray, *others: FloatArray) -> None:
        layers = (MapLayer(site.grid, index) for index in range(site.grid.level_count))
        self.layer = max(layers, key=lambda layer: layer.select(site.active).sum())
        label, self._convert = get_display_scale(site.unknown, fields, *others)
        self._site, self.label = site, label + self.layer.suffix
        self._scale = Normalize(*np.nanquantile(list(map(self._select, fields)), [0.005, 0.995]))

    def draw(self, axes: Axes, field: FloatArray) -> Any:
        values = self._select(field)
        return _draw_cells(axes, self._site, self.layer, values, self._scale, "viridis")

    def draw_rows(self, panels: Any, fields_by_title: dict[str, FloatArray]) -> Any:
        """Fill each row of `panels` with one set of fields, and return the last map."""
        for row, (title, fields) in zip(panels, fields_by_title.items(), strict=True):
            for axes, field in zip(row, fields, strict=False):
                cells = self.draw(axes, field)
            row[0].set_ylabel(title)
        return cells

    def _select(self, field: FloatArray) -> FloatArray:
        return self.layer.select(self._convert(np.asarray(field)), self._site.active)


def _compare_outputs(
    engine: Engine, site: Site, cases: Cases
) -> list[tuple[Output, FloatArray, FloatArray]]:
    """Return each output with its simulated and predicted values (n, times, layers, ny, nx)."""
    fields, states = np.asarray(cases.fields[:MAX_CASES]), np.asarray(cases.states[:MAX_CASES])
    parameters = {name: np.asarray(rows[:MAX_CASES]) for name, rows in cases.parameters.items()}
    predicted = engine.forward(
        fields.reshape(-1, *site.grid.get_public_shape()), parameters=parameters
    )
    blocks = map(site.state_layout.split, (states, predicted.reshape(states.shape)))
    return list(zip(site.outputs, *blocks, strict=True))


def _get_aspect(site: Site) -> float:
    aspect = compute_aspect(site.grid) if site.grid.has_coordinates else 0.7
    return float(np.clip(aspect, *_ASPECT_RANGE))


def _draw_cells(
    axes: Axes, site: Site, layer: MapLayer, values: FloatArray, norm: Normalize, cmap: str
) -> Any:
    """Draw a map of `values`, or on a grid without coordinates plot them by cell number."""
    axes.set(xticks=[], yticks=[], box_aspect=_get_aspect(site))
    if site.grid.has_coordinates:
        cells = layer.draw(axes, values, norm=norm, cmap=cmap)
        axes.set_aspect("auto")
        return cells
    axes.set(xlabel="cell", facecolor="0.8")
    axes.set(ylim=norm.inverse([-0.3, 1.3]))
    return axes.scatter(np.arange(len(values)), values, 8, values, norm=norm, cmap=cmap, lw=0)


def _draw_error_map(
    section: SubFigure,
    axes: Axes,
    site: Site,
    layer: MapLayer,
    output: Output,
    simulated: FloatArray,
    predicted: FloatArray,
) -> None:
    """Draw the rms error of `output` over the cases and its times."""
    rms = np.sqrt(np.mean((predicted - simulated) ** 2, axis=(0, 1)))
    rms = layer.select(rms if output.layers == site.grid.layers else rms[0], site.active)
    cells = _draw_cells(axes, site, layer, rms, Normalize(0, np.nanmax(rms) or 1), "magma")
    label = format_label(output.name, output.units)
    section.colorbar(cells, ax=axes, shrink=0.8, label=label, ticks=MaxNLocator(5))
    axes.set_title("The surrogate's rms error")


def _draw_predictions(
    axes: Axes, output: Output, simulated: FloatArray, predicted: FloatArray
) -> None:
    """Plot the surrogate's values of `output` against the simulator's."""
    center = float(simulated.mean())
    axes.axline((center, center), slope=1, color="0.6", linewidth=0.8, zorder=1)
    area = np.clip(600 / simulated.size, 2, 12)
    axes.scatter(simulated.ravel(), predicted.ravel(), area, BLUE, lw=0, rasterized=True)
    axes.set(title=format_label(output.name, output.units), xlabel="simulator", ylabel="surrogate")
    set_number_ticks(axes.xaxis, 4)
    set_number_ticks(axes.yaxis, 4)


def _draw_coverage(axes: Axes, scores: list[InversionScore]) -> None:
    axes.set_title(f"Coverage in {format_count(len(scores), 'case')}")
    axes.set(xlim=(45, 95), ylim=(20, 101), xlabel="interval (%)", ylabel="true values in it (%)")
    axes.axline((50, 50), slope=1, color="0.3", linewidth=0.8, linestyle="--")
    hide_spines(axes)
    if not scores:
        return
    levels = 100 * np.array(COVERAGE_LEVELS)
    coverages = 100 * np.array([score.coverage for score in scores])
    axes.plot(levels, coverages.T, color=BLUE, alpha=0.2, linewidth=0.8)
    axes.plot(levels, coverages.mean(axis=0), "o-", color=BLUE, label="K", zorder=3)
    for name, color in zip(scores[0].parameter_coverage, GROUP_COLORS[1:], strict=False):
        coverage = 100 * np.mean([score.parameter_coverage[name] for score in scores], axis=0)
        axes.plot(levels, coverage, ".-", color=color, linewidth=1, label=shorten_text(name, 16))
    if scores[0].parameter_coverage:
        axes.set_ylim(bottom=0)
        axes.legend(loc="lower right", fontsize=8, labelspacing=0.2)
