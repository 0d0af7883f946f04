"""Colours, sizes and text formats that the panels share."""

import math
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure, SubFigure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.legend import Legend
from matplotlib.ticker import Formatter, MaxNLocator
from numpy.typing import NDArray

FIGURE_WIDTH = 12.0  # inches
BLUE, LIGHT_BLUE, RED, GREY = "#1f5fa8", "#c3d7ee", "#c8452d", "#8c8c8c"
GROUP_COLORS = BLUE, "#d95f02", "#1b9e77", "#e7298a", "#7570b3", "#66a61e", "#e6ab02", "#666666"
INTERVAL_LEVELS = 0.05, 0.5, 0.95  # the median, between the ends of the 90% interval


def use_style() -> AbstractContextManager[None]:
    """Return a context for creating artists, in which a "$" in a name or a unit is not TeX."""
    return matplotlib.rc_context(
        {
            "text.parse_math": False,
            "text.usetex": False,
            "axes.formatter.use_mathtext": False,
            "axes.formatter.useoffset": False,
            "axes.titlesize": 10,
            "axes.labelsize": 9,
            "xtick.labelsize": 8,
            "ytick.labelsize": 8,
            "legend.fontsize": 9,
            "legend.frameon": False,
        }
    )


def freeze_layout(figure: Figure) -> None:
    """Run the constrained layout of `figure` once, so that saving it moves nothing.

    Maps fill their cells meanwhile: the layout would take the space around a map of fixed aspect
    for room for its title, and then shrink that space. No axis may have a number of ticks that
    depends on its length, since new tick labels would need other margins.
    """
    aspects = {axes: axes.get_aspect() for axes in figure.axes}
    for axes in aspects:
        axes.set_aspect("auto")
    ConstrainedLayoutEngine(w_pad=0.06, h_pad=0.05).execute(figure)
    figure.set_layout_engine("none")
    for axes, aspect in aspects.items():
        axes.set_aspect(aspect)
        axes.apply_aspect()


def shorten_text(text: str, max_length: int = 24) -> str:
    """Return `text` with an ellipsis in place of its middle if it exceeds `max_length`."""
    if len(text) <= max_length:
        return text
    suffix_length = (max_length - 1) // 2
    return f"{text[: max_length - 1 - suffix_length]}…{text[-suffix_length:]}"


def format_label(name: str, units: str) -> str:
    return shorten_text(name, 20) + ("" if units == "1" else f" ({shorten_text(units, 12)})")


def get_marker_area(point_count: int) -> float:
    """Return a marker's area in square points, which decreases with `point_count`."""
    return float(np.clip(1600 / max(point_count, 1), 1, 28))


def set_number_ticks(axis: Axis, max_intervals: int) -> None:
    """Give `axis` round ticks with no common factor, whose text could overlap a label."""
    axis.set_major_locator(MaxNLocator(max_intervals, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(partial(_format_tick, axis))


def _format_tick(axis: Axis, value: float, _: int | None) -> str:
    low, high = axis.get_view_interval()
    is_zero = abs(value) < 1e-9 * abs(high - low)  # within the locator's rounding
    return "0" if is_zero else Formatter.fix_minus(f"{value:.7g}")


def hide_spines(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)


def get_panel_shape(panel_count: int, max_columns: int) -> tuple[int, int]:
    """Return the (rows, columns) of the fewest rows that hold `panel_count` panels evenly."""
    row_count = math.ceil(panel_count / max_columns)
    return row_count, math.ceil(panel_count / row_count)


def add_panels(section: SubFigure, panel_count: int, shape: tuple[int, int]) -> list[Axes]:
    """Add `panel_count` charts to `section`, row by row, on a grid of `shape`."""
    cells = section.add_gridspec(*shape)
    panels = [section.add_subplot(cells[index]) for index in range(panel_count)]
    for axes in panels:
        hide_spines(axes)
    return panels


def draw_outliers(axes: Axes, x: NDArray[Any], y: NDArray[Any]) -> list[PathCollection]:
    """Mark excluded observations at `x` and `y`, clamped to the current limits of `axes`.

    Returns the entries of the legend.
    """
    if not len(x):
        return []
    xlim, ylim = axes.get_xlim(), axes.get_ylim()
    x, y = np.clip(x, *xlim), np.clip(y, *ylim)
    style: dict[str, Any] = {"marker": "X", "edgecolors": "white", "linewidths": 0.6, "zorder": 4}
    marks = axes.scatter(x, y, 80, RED, label="not fitted", clip_on=False, **style)
    axes.set(xlim=xlim, ylim=ylim)
    return [marks]


def set_legend_marker_area(legend: Legend) -> None:
    """Make the markers of `legend` legible, however small those of a dense plot are."""
    for handle in legend.legend_handles:
        if isinstance(handle, PathCollection):
            handle.set_sizes([36])
