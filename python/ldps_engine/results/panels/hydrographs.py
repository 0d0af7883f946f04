"""Hydrographs: the posterior band of each well or series over time, with its readings."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from numpy.typing import NDArray

from ...model.manifest import Clock, Output
from ...observations import Floats
from ...observations.coordinates import convert_to_dates
from ...observations.resolve import get_output_indices
from ..ensemble import Ensemble
from ..hydrographs import Hydrographs
from ..time_labels import has_dates
from .section import Section
from .style import (
    BLUE,
    INTERVAL_LEVELS,
    LIGHT_BLUE,
    add_panels,
    draw_outliers,
    format_label,
    get_panel_shape,
    set_number_ticks,
    shorten_text,
)

MAX_HYDROGRAPHS = 20


def plan_hydrographs(post: Ensemble) -> list[Section]:
    """Return the section for the hydrographs of `post`, if it has any."""
    if post.hydrographs is None:
        return []
    shape = get_panel_shape(min(len(post.hydrographs.values), MAX_HYDROGRAPHS), 4)
    draw = partial(_draw_hydrographs, post=post, hydrographs=post.hydrographs, shape=shape)
    return [Section(1.8 * shape[0] + 0.5, draw)]


def _draw_hydrographs(
    section: SubFigure, post: Ensemble, hydrographs: Hydrographs, shape: tuple[int, int]
) -> None:
    output_indices = np.maximum(get_output_indices(post.observations, post.manifest), 0)
    outputs = [post.manifest.outputs[index] for index in output_indices[hydrographs.first_rows]]
    selected = _select_series(post, hydrographs, outputs)
    entries: dict[str, Any] = {}
    for axes, series in zip(add_panels(section, len(selected), shape), selected, strict=True):
        rows = np.flatnonzero(hydrographs.row_series == series)
        _draw_hydrograph(axes, post, outputs[series], hydrographs.values[series], rows)
        handles, labels = axes.get_legend_handles_labels()
        entries |= zip(labels, handles, strict=True)
    title = None
    if len(selected) < len(outputs):
        title = f"{len(selected)} of {len(outputs):,} hydrographs: each output's worst fits"
    section.legend(entries.values(), entries, loc="outside upper center", ncols=4, title=title)


def _select_series(post: Ensemble, hydrographs: Hydrographs, outputs: list[Output]) -> list[int]:
    """Return up to `MAX_HYDROGRAPHS` series in order, taking each output's worst fits in turn."""
    has_series = hydrographs.row_series >= 0
    misfits = np.zeros(len(outputs))
    scores = np.abs(np.where(post.sigma > 0, post.normalised_residuals, post.residuals))
    np.maximum.at(misfits, hydrographs.row_series[has_series], scores[has_series])
    counts, ranks = Counter[str](), {}
    for series in np.argsort(-misfits, kind="stable").tolist():
        ranks[series] = counts[outputs[series].name]
        counts[outputs[series].name] += 1
    return sorted(sorted(ranks, key=ranks.__getitem__)[:MAX_HYDROGRAPHS])


def _draw_hydrograph(
    axes: Axes, post: Ensemble, output: Output, values: NDArray[np.floating], rows: NDArray[np.intp]
) -> None:
    """Draw the band of `values` (S, times) and the readings `rows` of one series."""
    wells = post.observations
    to_axis = format_time_axis(axes, post.manifest.clock, output.times[-1])
    first = find_first_time(output.times, wells.time)
    times = to_axis(np.array(output.times[first:]))
    low, median, high = np.quantile(values[:, first:], INTERVAL_LEVELS, axis=0)
    # The edge makes the band of a single time visible.
    axes.fill_between(times, low, high, color=LIGHT_BLUE, lw=1, label="90% of the posterior")
    axes.plot(times, median, color=BLUE, lw=1.2, label="posterior median")
    fitted, excluded = rows[~post.excluded[rows]], rows[post.excluded[rows]]
    errors = 2 * np.hypot(wells.sigma[fitted], wells.bias_sigma[fitted])
    size = float(np.clip(100 / len(rows), 1, 3))
    style: dict[str, Any] = {"fmt": "o", "color": "black", "ms": size, "elinewidth": size / 4}
    axes.errorbar(
        to_axis(wells.time[fitted]), wells.value[fitted], errors, label="reading ± 2 σ", **style
    )
    draw_outliers(axes, to_axis(wells.time[excluded]), wells.value[excluded])
    axes.set(
        title=_format_title(post, output, rows[0]), ylabel=format_label(output.name, output.units)
    )
    set_number_ticks(axes.yaxis, 5)


def find_first_time(times: Sequence[float], reading_times: Floats) -> int:
    """Return the index of the first of `times` to show.

    A first interval that has no reading and fills most of the axis, as a spin-up does, is omitted.
    """
    if len(times) < 3 or (reading_times < times[1]).any():
        return 0
    return int(times[1] - times[0] > times[-1] - times[1])


def _format_title(post: Ensemble, output: Output, row: int) -> str:
    wells = post.observations
    title = shorten_text(wells.name[row] or output.name, 20)
    if output.is_spatial and not wells.name[row]:
        position = f"({wells.x[row]:.7g}, {wells.y[row]:.7g})"
        title = f"cell {wells.cell[row]}" if wells.cell[row] else position
    return title + (f", layer {wells.layer[row] + 1}" if output.layers > 1 else "")


def format_time_axis(axes: Axes, clock: Clock, end: float) -> Callable[[Floats], Floats]:
    """Label the x axis with dates if `clock` defines them, and return the map from times to x."""
    if not has_dates(clock, end):
        axes.set_xlabel(format_label("time", clock.units))
        set_number_ticks(axes.xaxis, 4)
        return np.asarray
    locator = dates.AutoDateLocator(minticks=2, maxticks=6)
    # Times of day have wider labels than dates.
    locator.maxticks.update(dict.fromkeys((dates.HOURLY, dates.MINUTELY, dates.SECONDLY), 5))
    axes.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))
    return lambda times: dates.date2num(convert_to_dates(times, clock))
