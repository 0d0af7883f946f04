"""The prior beside the posterior of each parameter that has no map."""

from functools import partial
from statistics import NormalDist

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import SubFigure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator
from numpy.typing import NDArray

from ...model.manifest import Parameter
from ..ensemble import Ensemble
from .section import Section
from .style import BLUE, GREY, INTERVAL_LEVELS, add_panels, get_panel_shape, shorten_text

_PRIOR_COLOR = "0.87"
_PRIOR_RANGE = 3.5  # standard deviations on each side of the prior's mean


def plan_parameters(post: Ensemble) -> list[Section]:
    """Return the section for the parameters that are not per cell, if there are any."""
    parameters = [parameter for parameter in post.manifest.parameters if parameter.per != "cell"]
    if not parameters:
        return []
    row_count, column_count = get_panel_shape(len(parameters), 3)
    shape = row_count, max(column_count, 2)
    draw = partial(_draw_parameters, post=post, parameters=parameters, shape=shape)
    return [Section(2.1 * row_count + 0.4, draw)]


def _draw_parameters(
    section: SubFigure, post: Ensemble, parameters: list[Parameter], shape: tuple[int, int]
) -> None:
    for axes, parameter in zip(
        add_panels(section, len(parameters), shape), parameters, strict=True
    ):
        samples = np.asarray(post.parameters[parameter.name], dtype=float)
        (_draw_intervals if parameter.shape else _draw_densities)(axes, parameter, samples)
    entries: list[Artist] = []
    if not all(parameter.shape for parameter in parameters):
        entries += Patch(fc=_PRIOR_COLOR, ec=GREY, label="prior"), Patch(fc=BLUE, label="posterior")
    if any(parameter.shape for parameter in parameters):
        label = "posterior median and 90%"
        entries.append(Patch(fc=_PRIOR_COLOR, label="90% of the prior"))
        entries.append(Line2D([], [], color=BLUE, marker="o", ms=4, label=label))
    section.legend(handles=entries, loc="outside upper center", ncols=4)


def _draw_densities(axes: Axes, parameter: Parameter, samples: NDArray[np.float64]) -> None:
    """Draw the prior's density and a histogram of `samples`, each scaled to a peak of 1."""
    scores = np.linspace(-_PRIOR_RANGE, _PRIOR_RANGE, 141)
    values = parameter.geometric_mean * np.exp(parameter.sd_ln * scores)
    axes.fill_between(values, np.exp(-(scores**2) / 2), fc=_PRIOR_COLOR, ec=GREY, label="prior")
    # The minimum width keeps a posterior visible that is far narrower than the prior.
    logarithms, min_half_width = np.log(samples), 0.02 * parameter.sd_ln
    bounds = logarithms.min() - min_half_width, logarithms.max() + min_half_width
    counts, edges = np.histogram(logarithms, int(np.clip(len(samples) ** 0.5, 1, 30)), bounds)
    axes.stairs(counts / counts.max(), np.exp(edges), fill=True, color=BLUE, label="posterior")
    low, median, high = map(_format_value, np.quantile(samples, INTERVAL_LEVELS))
    interval = f"median {median}, 90% in {low} to {high}"
    axes.set(xscale="log", xlabel=_get_value_label(parameter), yticks=[], ylim=(0, 1.05))
    axes.set_title(f"{shorten_text(parameter.name)}\n{interval}")
    axes.spines["left"].set_visible(False)
    axes.spines["bottom"].set_bounds(np.min([values[0], *samples]), np.max([values[-1], *samples]))
    _format_log_axis(axes.xaxis)


def _draw_intervals(axes: Axes, parameter: Parameter, samples: NDArray[np.float64]) -> None:
    """Draw the 90% interval of each column of `samples`, over that of the prior."""
    prior = NormalDist(np.log(parameter.geometric_mean), parameter.sd_ln)
    low, median, high = np.exp([prior.inv_cdf(level) for level in INTERVAL_LEVELS])
    axes.axhspan(low, high, color=_PRIOR_COLOR, lw=0, label="prior")
    axes.axhline(median, color=GREY, lw=0.8)
    low, median, high = np.quantile(samples, INTERVAL_LEVELS, axis=0)
    indices, size = np.arange(parameter.size), np.clip(100 / parameter.size, 1, 4)
    axes.vlines(indices, low, high, BLUE, linewidth=size / 3, label="posterior")
    axes.plot(indices, median, "o", color=BLUE, ms=size)
    labels = parameter.labels or range(1, parameter.size + 1)
    ticks = indices[:: -(-parameter.size // (7 if max(labels) < 1000 else 4))]
    axes.set_xticks(ticks, [str(labels[index]) for index in ticks])
    axes.set(xlim=(-0.75, parameter.size - 0.25), xlabel=parameter.per, yscale="log")
    axes.set(title=shorten_text(parameter.name), ylabel=_get_value_label(parameter))
    _format_log_axis(axes.yaxis)


def _format_log_axis(axis: Axis) -> None:
    """Give a logarithmic `axis` a few round ticks, as plain numbers."""
    low, high = axis.get_view_interval()
    if high / low < 4:
        axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    else:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 60 else (1,), numticks=5))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter("{x:g}")


def _format_value(value: float) -> str:
    """Return `value` to 3 significant digits, with no exponent from 0.0001 to a million."""
    return f"{float(f'{value:.3g}'):g}"


def _get_value_label(parameter: Parameter) -> str:
    return "multiplier" if parameter.package else "value"
