"""The studies' figures."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from ldps_export.darcy import Array

from ..common.estimates import Estimate
from ..common.settings import Setting

Curve = Sequence[tuple[float, Estimate]]
Panel = tuple[str, Mapping[str, Curve]]  # the x-axis label, and the curves by name

ERROR_LABEL = "Relative error of ln K"
MAX_PANELS_PER_ROW = 4


def plot_curves(panels: dict[str, Panel]) -> Figure:
    """Plot `panels`, which are keyed by title. Curves with the same name have the same colour."""
    column_count = min(len(panels), MAX_PANELS_PER_ROW)
    row_count = -(-len(panels) // column_count)
    figure = Figure((4.5 * column_count, 3.6 * row_count + 0.6), layout="constrained")
    names = list(dict.fromkeys(name for _, curves in panels.values() for name in curves))
    handles = {}
    for panel_number, (title, (x_label, curves)) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(row_count, column_count, panel_number)
        for name, curve in curves.items():
            points = [(x, estimate.value, estimate.standard_error) for x, estimate in curve]
            color = f"C{names.index(name)}"
            handles[name] = axes.errorbar(
                *np.transpose(points), color=color, marker="o", markersize=4
            )
        ticks = sorted({x for curve in curves.values() for x, _ in curve})
        axes.set(title=title, xlabel=x_label, ylabel=ERROR_LABEL, yscale="log")
        axes.set_xscale("log" if ticks[0] > 0 else "linear")
        if all(isinstance(tick, int) for tick in ticks):
            axes.set_xticks(ticks, map(str, ticks))
            axes.xaxis.set_minor_formatter(NullFormatter())
        axes.grid(alpha=0.3, which="both")
    figure.legend(handles.values(), handles, loc="outside upper center", ncols=3, frameon=False)
    return figure


def plot_errors_by_setting(errors: dict[Setting, dict[str, Estimate]]) -> Figure:
    """Plot `errors` against sensor count at fixed γ, and against γ at fixed sensor count."""
    panels: dict[str, Panel] = {}
    for title_format, x_label, x_index in ("γ = {:g}", "Sensors", 0), ("{} sensors", "γ", 1):
        fixed_index = 1 - x_index
        for fixed_value in sorted({setting[fixed_index] for setting in errors}):
            settings = sorted(setting for setting in errors if setting[fixed_index] == fixed_value)
            curves: dict[str, list[tuple[float, Estimate]]] = defaultdict(list)
            for setting in settings:
                for name, error in errors[setting].items():
                    curves[name].append((setting[x_index], error))
            if len(settings) > 1:
                panels[title_format.format(fixed_value)] = x_label, curves
    return plot_curves(panels)


def plot_error_distributions(errors: dict[str, list[float]]) -> Figure:
    figure = Figure((5, 3.5), layout="constrained")
    axes = figure.subplots()
    axes.boxplot(list(errors.values()), tick_labels=list(errors))
    axes.set(yscale="log", ylabel=ERROR_LABEL)
    return figure


def plot_fields(rows: dict[str, dict[str, Array]]) -> Figure:
    """Plot maps of ln K. Each of `rows` uses the colour scale of its first field."""
    column_count = max(map(len, rows.values()))
    figure = Figure((1.7 * column_count, 1.8 * len(rows)), layout="constrained")
    for row, (label, fields) in enumerate(rows.items()):
        reference = next(iter(fields.values()))
        for column, (name, field) in enumerate(fields.items()):
            axes = figure.add_subplot(len(rows), column_count, row * column_count + column + 1)
            axes.imshow(field, origin="lower", vmin=reference.min(), vmax=reference.max())
            axes.set_title(name, fontsize=9)
            axes.set(xticks=[], yticks=[], ylabel="" if column else label)
    return figure
