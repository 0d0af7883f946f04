"""The result of `rank_wells`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..core.files import PathLike, check_figure_path, check_replaceable
from ..core.text import format_count
from ..errors import ResultWarning
from ..formats.csv_table import write_table
from ..model.grids import Grid
from ..model.manifest import Manifest
from ..observations import Floats
from ..observations.positions import compute_cell_positions
from ..results.posterior import Posterior
from ..results.time_labels import format_time
from .candidates import Candidates, get_output_name
from .confirmation import Confirmation
from .rows import Rows
from .table import Ranking
from .target import ResolvedTarget

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_SUMMARY_ROWS = 10
_DISAGREEMENT_Z_SCORE = 3
_MIN_DISAGREEMENT = 0.1  # of the forecast's variance
_DECIMALS = 4  # of the fractions in a file


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DataWorth(Ranking):
    """Candidate wells in order of their worth for a forecast. A reduction is a fraction of 1.

    Attributes:
        forecast: A description of the forecast.
        reading_description: What a candidate reads, when, and with what noise.
        units: Its units; "1" if undeclared.
        std: Its present standard deviation; the rms over its values if it has several.
        columns: The table that `save` writes, by heading, with the best candidate first.
        selected: The rows of the best set, in order of their contributions.
        set_reductions: The reduction of the variance by the first 1, 2, ... wells of that set.
        set_confirmed: The reduction by the whole set in inversions of simulated data, and its
            standard error; None if nothing was confirmed.
        sample_count: The size of the screening ensemble.
        posterior: The posterior whose observations the candidates would join.
        position: The forecast's x and y, if it has any.
        is_every_cell: Whether the candidates are the active cells.
        warnings: Conditions that affect how to interpret the ranking, the posterior's included.
    """

    def __repr__(self) -> str:
        return f"<DataWorth of {len(self.reduction):,} candidates for {self.forecast}>"

    def summary(self) -> str:
        """Summarize the ranking as text.

        Returns:
            The best candidates, the best set and the warnings.
        """
        columns, units = self.columns, "" if self.units == "1" else f" {self.units}"
        lines = [
            f"Forecast: {self.forecast}, with a standard deviation of {self.std:.3g}{units}",
            f"A candidate reads {self.reading_description}",
            f"Reduction of its variance by {format_count(len(self.reduction), 'candidate')}, "
            f"over {self.sample_count:,} samples:",
        ]
        labels = [
            self._locate_label(row) for row in range(min(len(self.reduction), _MAX_SUMMARY_ROWS))
        ]
        width = max(map(len, labels))
        for row, label in enumerate(labels):
            line = f"{row + 1:4} {label:{width}}  "
            line += _format_percent(self.reduction[row], columns["screening_error"][row])
            if not np.isnan(confirmed := columns["confirmed_reduction"][row]):
                line += (
                    f", by inversion {_format_percent(confirmed, columns['confirmed_error'][row])}"
                )
            lines.append(line)
        if len(self.selected) > 1:
            lines.append(
                f"The best set of {len(self.selected)}, and the reduction as each is added:"
            )
            labels = list(map(self._locate_label, self.selected))
            width = max(map(len, labels))
            lines += [
                f"     {label:{width}}  {reduction:5.1%}"
                for label, reduction in zip(labels, self.set_reductions, strict=True)
            ]
            if self.set_confirmed:
                lines[-1] += f", by inversion {_format_percent(*self.set_confirmed)}"
        return "\n".join(lines + [f"Warning: {warning.message}" for warning in self.warnings])

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write `columns` as CSV, with one row for each candidate.

        Args:
            path: The file to create, or an earlier ranking to replace.
            overwrite: Whether to replace an existing file that is not a ranking.

        Raises:
            InputError: The file cannot be written or replaced.
        """
        check_replaceable(path, "data_worth", overwrite)
        fractions = (key for key in self.columns if key.endswith(("_reduction", "_error")))
        columns = self.columns | {key: self.columns[key].round(_DECIMALS) for key in fractions}
        for key in "cell", "selected":
            columns[key] = np.where(columns[key] > 0, columns[key].astype(object), np.nan)
        write_table(path, columns)

    def plot(self, path: PathLike | None = None, *, overwrite: bool = False) -> "Figure":
        """Draw the map of each candidate's worth, the best candidates and the best set.

        Args:
            path: An image file to write, such as .png, .pdf or .svg.
            overwrite: Whether to replace an existing file that is not a figure.

        Returns:
            The Matplotlib figure. Without `path` it is registered with pyplot, ready to show.

        Raises:
            InputError: `path` cannot be written or replaced.
        """
        from .figure import plot_ranking

        if path is not None:
            check_figure_path(path, overwrite)
        return plot_ranking(self, path)

    def _locate_label(self, row: int) -> str:
        """Return `format_label`, with the coordinates of a cell."""
        x, y = self.columns["x"][row], self.columns["y"][row]
        has_position = self.is_every_cell and not np.isnan(x)
        return self.format_label(row) + f" at ({x:.8g}, {y:.8g})" * has_position


def build_result(
    post: Posterior,
    target: ResolvedTarget,
    candidates: Candidates,
    order: NDArray[np.intp],
    reductions: Floats,
    standard_errors: Floats,
    confirmations: dict[int, Confirmation],
    selected: list[int],
    set_reductions: Floats,
    set_confirmation: Confirmation | None,
    *,
    std: float,
    warnings: tuple[ResultWarning, ...],
    **fields: Any,
) -> DataWorth:
    """Tabulate `candidates` in `order`. The other arguments index them in their own order."""
    first_rows, count = candidates.rows.select(candidates.bounds[:-1]), len(candidates)
    confirmed, set_columns = np.full((count, 2), np.nan), np.full(count, np.nan)
    for index, confirmation in confirmations.items():
        confirmed[index] = confirmation.mean, confirmation.standard_error
    set_order = np.zeros(count, int)
    set_order[selected], set_columns[selected] = np.arange(len(selected)) + 1, set_reductions
    columns = {
        "name": np.array(candidates.names, object),
        **_build_position_columns(first_rows, post.manifest.grid),
        "output": np.array([get_output_name(post.manifest, i) for i in first_rows.output], object),
        "readings": np.diff(candidates.bounds),
        "variance_reduction": reductions,
        # Not "standard_error", which a table of candidates takes as a reading's σ.
        "screening_error": standard_errors,
        "remaining_std": std * np.sqrt(1 - reductions),
        "confirmed_reduction": confirmed[:, 0],
        "confirmed_error": confirmed[:, 1],
        "selected": set_order,
        "set_reduction": set_columns,
    }
    columns = {"rank": np.arange(count) + 1} | {key: item[order] for key, item in columns.items()}
    return DataWorth(
        forecast=target.label,
        reading_description=_describe_readings(candidates.rows, post.manifest),
        units=target.units,
        std=std,
        columns=columns,
        selected=tuple(np.argsort(order)[selected].tolist()),
        set_reductions=set_reductions,
        set_confirmed=set_confirmation and (set_confirmation.mean, set_confirmation.standard_error),
        posterior=post,
        position=target.position,
        warnings=(*warnings, *_report_disagreement(columns)),
        **fields,
    )


def _describe_readings(rows: Rows, manifest: Manifest) -> str:
    """Return the output, the times and the errors of `rows`, which are often defaults."""

    def format_range(values: Floats) -> str:
        return " to ".join(dict.fromkeys(f"{value:.3g}" for value in (values.min(), values.max())))

    texts = []
    for index in np.unique(rows.output):
        selected, text = rows.select(rows.output == index), get_output_name(manifest, index)
        if len(times := np.unique(selected.time[~np.isnan(selected.time)])):
            first, last = (format_time(time, manifest.clock) for time in times[[0, -1]])
            text += f" at {len(times):,} times from {first} to" if len(times) > 1 else " at"
            text += f" {last}"
        text += f", with σ = {format_range(selected.sigma)}"
        if selected.bias_sigma.any():
            text += f" and a bias σ of {format_range(selected.bias_sigma)}"
        texts.append(text)
    return "; ".join(texts)


def _build_position_columns(rows: Rows, grid: Grid) -> dict[str, NDArray[Any]]:
    """Return x, y, cell and layer. A cell has its centre, and its level if it is stacked."""
    has_cell, layer = rows.cell > 0, np.maximum(rows.layer, 0)
    centers = compute_cell_positions(grid, rows.cell).T
    x, y = np.where(has_cell & grid.has_coordinates, centers, (rows.x, rows.y))
    if grid.mesh and grid.level_count > grid.layers:
        layer = np.where(has_cell, np.take(grid.mesh.levels, rows.cell - 1), layer)
    return {"x": x, "y": y, "cell": rows.cell, "layer": layer}


def _report_disagreement(columns: dict[str, NDArray[Any]]) -> Iterator[ResultWarning]:
    difference = np.abs(columns["confirmed_reduction"] - columns["variance_reduction"])
    noise = np.hypot(columns["confirmed_error"], columns["screening_error"])
    if (difference > np.maximum(_DISAGREEMENT_Z_SCORE * noise, _MIN_DISAGREEMENT)).any():
        yield ResultWarning(
            "nonlinear_worth",
            f"inversions differ from the linear screening by up to {np.nanmax(difference):.0%} of "
            "the variance, so the problem is nonlinear: confirm more candidates with --confirm",
        )


def _format_percent(value: float, standard_error: float) -> str:
    return f"{value:5.1%} ± {standard_error:.1%}"
