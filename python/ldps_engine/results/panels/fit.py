"""The fit to the observations: predicted against observed for each output, and the residuals."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from ...observations.resolve import get_output_indices
from ..ensemble import Ensemble
from .point_labels import add_point_label
from .section import Section
from .style import (
    GROUP_COLORS,
    INTERVAL_LEVELS,
    add_panels,
    draw_outliers,
    format_label,
    get_marker_area,
    get_panel_shape,
    hide_spines,
    set_legend_marker_area,
    set_number_ticks,
    shorten_text,
)

_ROW_HEIGHT = 2.7  # inches
_MAX_GROUPS_BESIDE_RESIDUALS = 2
_MAX_INTERVAL_ROWS = 60  # of one output; more intervals would hide the points


class _Group(NamedTuple):
    """The observations that share a scale: those of one output, or those of the field."""

    name: str
    label: str  # with the units
    rows: NDArray[np.bool_]
    style: dict[str, Any]


def plan_fit(post: Ensemble) -> list[Section]:
    """Return the sections for the fit of every observed output and for the residuals."""
    groups = _list_groups(post)

    def draw_together(section: SubFigure) -> None:
        widths = [1] * len(groups) + [3.8 - len(groups)]
        *panels, residual_panel = section.subplots(1, len(widths), width_ratios=widths)
        for axes, group in zip(panels, groups, strict=True):
            _draw_fit(axes, post, group)
        _draw_residuals(residual_panel, post, groups)

    if len(groups) <= _MAX_GROUPS_BESIDE_RESIDUALS:
        return [Section(_ROW_HEIGHT, draw_together)]
    shape = get_panel_shape(len(groups), 4)
    return [
        Section(_ROW_HEIGHT * shape[0], partial(_draw_fits, post=post, groups=groups, shape=shape)),
        Section(_ROW_HEIGHT, lambda section: _draw_residuals(section.subplots(), post, groups)),
    ]


def _list_groups(post: Ensemble) -> list[_Group]:
    wells, manifest = post.observations, post.manifest
    head_outputs = np.where(wells.is_head, np.maximum(get_output_indices(wells, manifest), 0), -1)
    candidates = [
        (output.name, format_label(output.name, output.units), "o", head_outputs == index)
        for index, output in enumerate(manifest.outputs)
    ]
    candidates.append(("K", shorten_text(manifest.unknown.label), "^", ~wells.is_head))
    observed = [candidate for candidate in candidates if candidate[-1].any()]
    has_colors = len(observed) <= len(GROUP_COLORS)
    return [
        _Group(
            shorten_text(name, 20),
            label,
            rows,
            {"marker": marker, "color": GROUP_COLORS[index * has_colors], "linewidths": 0},
        )
        for index, (name, label, marker, rows) in enumerate(observed)
    ]


def _draw_fits(
    section: SubFigure, post: Ensemble, groups: list[_Group], shape: tuple[int, int]
) -> None:
    for axes, group in zip(add_panels(section, len(groups), shape), groups, strict=True):
        _draw_fit(axes, post, group)


def _draw_fit(axes: Axes, post: Ensemble, group: _Group) -> None:
    """Plot the predicted against the observed values of `group`."""
    observed = post.observations.value
    predicted = observed - post.residuals
    fitted, excluded = group.rows & ~post.excluded, group.rows & post.excluded
    start = observed[fitted][0] if fitted.any() else predicted[group.rows][0]
    axes.axline((start, start), slope=1, color="0.6", linewidth=0.8, zorder=1)
    has_intervals = 0 < fitted.sum() <= _MAX_INTERVAL_ROWS
    if has_intervals:
        low, _, high = np.quantile(post.predicted[:, fitted], INTERVAL_LEVELS, axis=0)
        axes.vlines(observed[fitted], low, high, group.style["color"], linewidth=0.8, alpha=0.6)
    axes.scatter(
        observed[fitted], predicted[fitted], get_marker_area(int(fitted.sum())), **group.style
    )
    low, high = min(axes.dataLim.min), max(axes.dataLim.max)
    axes.update_datalim([(low, low), (high, high)])  # both axes have the same range
    axes.autoscale_view()
    draw_outliers(axes, observed[excluded], predicted[excluded])
    axes.set(title=f"Fit of {group.name}", xlabel=f"observed {group.label}")
    axes.set_ylabel("predicted: mean and 90%" if has_intervals else "mean predicted")
    set_number_ticks(axes.xaxis, 4)
    set_number_ticks(axes.yaxis, 4)
    hide_spines(axes)


def _draw_residuals(axes: Axes, post: Ensemble, groups: list[_Group]) -> None:
    wells, is_normalised = post.observations, bool((post.sigma > 0).all())
    scores = post.normalised_residuals if is_normalised else post.residuals
    chi2 = "" if np.isnan(post.chi2) else f": χ²/N = {post.chi2:.2f} over the members"
    axes.set(title=f"Residuals of the mean{chi2}", xlabel="observation")
    axes.set_ylabel("(observed − predicted) / σ" if is_normalised else "observed − predicted")
    axes.axhline(0, color="0.6", linewidth=0.8, zorder=1)
    entries: list[Any] = []
    if is_normalised:
        entries.append(axes.axhspan(-2, 2, color="0.92", zorder=0, label="±2 σ"))
    for group in groups:
        rows = np.flatnonzero(group.rows & ~post.excluded)
        area = get_marker_area(len(wells))
        points = axes.scatter(rows, scores[rows], area, label=group.name, **group.style)
        if len(groups) <= len(GROUP_COLORS):
            entries.append(points)
    limit = 1.3 * np.abs(scores[~post.excluded]).max(initial=2.4 * is_normalised) or 1
    axes.update_datalim([(0, 0), (len(wells) - 1, 0)])
    axes.autoscale_view()
    axes.set_ylim(-limit, limit)
    entries += draw_outliers(axes, np.flatnonzero(post.excluded), scores[post.excluded])
    for row in post.find_largest_residuals():
        label = shorten_text(wells.format_row_label(row))
        if abs(scores[row]) > limit:
            label += f" ({scores[row]:+.3g})"
        add_point_label(axes, label, (row, np.clip(scores[row], -limit, limit)))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    set_number_ticks(axes.yaxis, 6)
    if entries:
        legend = axes.legend(handles=entries, loc="upper left", bbox_to_anchor=(1, 1))
        set_legend_marker_area(legend)
    hide_spines(axes)
