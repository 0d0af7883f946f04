"""The result of `ldps verify`: the readings of surrogate and simulator, and their verdict."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ldps_engine.core.files import PathLike
from ldps_engine.core.text import format_count
from ldps_engine.formats.csv_table import write_table
from ldps_engine.observations import Observations

from ..runs import MIN_USABLE_FRACTION
from ..simulators.base import Array
from ..simulators.run_results import Runs
from .thresholds import Agreement, compute_agreement, compute_chi2_limit
from .whitening import compute_chi2

NOISELESS_RELATIVE_SIGMA = 1e-3  # relative noise of a row whose sigma_total is 0, as in the sampler
STORAGE_RELATIVE_ERROR = 4 * float(np.finfo(np.float32).eps)  # relative error of a stored reading
MAX_SUMMARY_ROWS = 20
MAX_SUMMARY_MEMBERS = 100  # unusable members that the summary lists


@dataclass(frozen=True, eq=False)
class Verification:
    """A comparison of the surrogate with the simulator at the wells, returned by `verify`.

    The arrays hold only the members whose runs were usable.

    Attributes:
        wells: The n observations that were inverted.
        sigma: (n,) measurement noise without any bias, or `model_error` where that noise is 0.
        surrogate: (members, n) readings that the surrogate predicted.
        simulator: (members, n) readings that the simulator computed.
        runs: The outcome of each simulator run.
        unusable: The members that failed or ran dry, numbered as in exported files.
        model_error: (n,) the networks' part of sigma_total, as a standard deviation.
        outliers: The rows that the inversion excluded. χ² excludes them too.
        is_corrected: Whether the members were corrected in a simulator. `surrogate` then holds
            that simulator's readings, and the summary calls them the result's.
        has_poor_fit: Whether the result has the warning `poor_fit`. It decides the test of the fit
            if no row has a σ, as after correction with noiseless data.
    """

    wells: Observations
    sigma: Array
    surrogate: Array
    simulator: Array
    runs: Runs
    unusable: list[int]
    model_error: Array
    outliers: tuple[int, ...] = ()
    is_corrected: bool = False
    has_poor_fit: bool = False

    @property
    def passed(self) -> bool:
        """Whether enough members ran, fit the wells, and agree with the surrogate."""
        return self._diagnose_failure() is None

    @cached_property
    def agreement(self) -> Agreement:
        """The differences between surrogate and simulator, against sigma_total."""
        noise = np.hypot(np.where(self.wells.sigma > 0, self.sigma, 0), self.wells.bias_sigma)
        magnitude = np.abs(self.simulator).max(axis=0)
        floor = np.where(
            self.sigma > 0,
            STORAGE_RELATIVE_ERROR * magnitude,
            NOISELESS_RELATIVE_SIGMA * magnitude.max(),
        )
        model_std = np.maximum(self.model_error, np.maximum(floor, np.finfo(np.float32).tiny))
        return compute_agreement(self.columns["rms_difference"], noise, model_std)

    @property
    def surrogate_chi2(self) -> Array:
        """(members,) whitened χ² per observation in the surrogate; NaN if no row has a σ."""
        return self._compute_chi2(self.surrogate)

    @property
    def simulator_chi2(self) -> Array:
        """(members,) whitened χ² per observation in the simulator; NaN if no row has a σ."""
        return self._compute_chi2(self.simulator)

    @cached_property
    def columns(self) -> dict[str, Array]:
        """The numeric columns of the table, by name. A residual is observed − ensemble mean."""
        value = self.wells.value
        return {
            "observed": value,
            "sigma": self.sigma,
            "surrogate_residual": value - self.surrogate.mean(axis=0),
            "simulator_residual": value - self.simulator.mean(axis=0),
            "rms_difference": np.sqrt(np.mean((self.surrogate - self.simulator) ** 2, axis=0)),
        }

    def summary(self) -> str:
        """Format the comparison as `ldps verify` prints it.

        Returns:
            The run counts, the residuals, the test statistics and the verdict, as text.
        """
        lines = [f"Simulator: {self.runs.summary()}"]
        if self.unusable:
            lines.append(
                f"Unusable members: {_join_truncated(self.unusable, str, MAX_SUMMARY_MEMBERS)}"
            )
        lines += self._format_table()
        if self.outliers:
            lines.append(f"Outliers, excluded from χ²: {self._format_row_labels(self.outliers)}")
        has_sigma = self._fitted_rows.any()
        if has_sigma:
            lines.append(
                f"Median χ²/N: {np.median(self.surrogate_chi2):.2f} in the {self._source}, "
                f"{np.median(self.simulator_chi2):.2f} in the simulator "
                f"(limit {self._chi2_limit:.2f})"
            )
        agreement = self.agreement
        lines.append(
            f"{self._source.capitalize()} − simulator: rms {agreement.rms:.2f} sigma_total "
            f"(limit {agreement.limit:.2f})"
        )
        if rows := agreement.failed_rows:
            lines.append(
                f"Over the limit for one row: {self._format_row_labels(rows)}; "
                f"the first differs by {agreement.row_rms[rows[0]]:.2f} sigma_total "
                f"(limit {agreement.row_limit[rows[0]]:.2f})"
            )
        success_message = (
            "The members fit the wells in the simulator."
            if has_sigma
            else f"The {self._source} agrees with the simulator. No row has a σ to test the fit by."
        )
        failure_message = self._diagnose_failure()
        return "\n".join(
            [*lines, success_message if failure_message is None else f"FAIL: {failure_message}"]
        )

    def save(self, path: PathLike) -> None:
        """Write the table as CSV, with one row per observation.

        Args:
            path: The file to write.

        Raises:
            InputError: If `path` cannot be written.
        """
        wells = self.wells
        text_columns = {"name": wells.name, "kind": wells.kind, "output": wells.output}
        numeric_columns = {"x": wells.x, "y": wells.y, "layer": np.maximum(wells.layer, 0)}
        if wells.cell.any():
            numeric_columns["cell"] = np.where(wells.cell > 0, wells.cell.astype(object), np.nan)
        if np.isfinite(wells.time).any():
            numeric_columns["time"] = wells.time
        write_table(path, {**text_columns, **numeric_columns, **self.columns})

    @property
    def _source(self) -> str:
        """The origin of the readings `surrogate`, in messages."""
        return "result" if self.is_corrected else "surrogate"

    @property
    def _fitted_rows(self) -> NDArray[np.bool_]:
        return (self.sigma > 0) & ~np.isin(np.arange(len(self.sigma)), self.outliers)

    @property
    def _chi2_limit(self) -> float:
        return compute_chi2_limit(max(1, int(self._fitted_rows.sum())))

    def _diagnose_failure(self) -> str | None:
        """Return the cause of a failure and its remedy, or None if every test passes."""
        if self.runs.ok.mean() < MIN_USABLE_FRACTION:
            return (
                "Too many members run dry or fail in the simulator for the rest to represent the "
                "ensemble: check the data against the prior, and the training report's runs."
            )
        remedy = (
            "check that the simulation is the one that was trained on, and that its closure "
            "criteria are well below σ. For a network, train with more surrogate.runs, or "
            "correct the samples with ldps invert --site."
        )
        if self.is_corrected:
            remedy = "check that the simulation is the one in which the members were corrected."
        simulator_chi2 = np.median(self.simulator_chi2)
        has_misfit = simulator_chi2 > self._chi2_limit  # false for NaN
        if simulator_chi2 > 1.5 * np.median(self.surrogate_chi2) and (
            has_misfit or not self.agreement.passed
        ):
            return (
                f"The members fit worse in the simulator than the {self._source} claims: {remedy}"
            )
        if not self.agreement.passed:
            return (
                f"The {self._source} and the simulator differ by more than sigma_total allows: "
                + remedy
            )
        if has_misfit or (self.has_poor_fit and not self._fitted_rows.any()):
            return (
                "The members miss the wells in both: check σ, the data and the prior, "
                "and the surrogate's error in the training report."
            )
        return None

    def _format_row_label(self, row: int) -> str:
        wells = self.wells
        words = dict.fromkeys([wells.format_row_label(row), wells.output[row]])
        time = "" if np.isnan(wells.time[row]) else f" at time {wells.time[row]:.7g}"
        return " ".join(words).strip() + time

    def _format_row_labels(self, rows: Sequence[int]) -> str:
        return _join_truncated(rows, self._format_row_label, MAX_SUMMARY_ROWS)

    def _compute_chi2(self, predicted: Array) -> Array:
        rows = self._fitted_rows
        if not rows.any():
            return np.full(len(predicted), np.nan)
        return compute_chi2(predicted - self.wells.value, self.wells, self.sigma, rows) / rows.sum()

    def _format_table(self) -> list[str]:
        """Return the lines of the residual table, for the rows of largest simulator misfit."""
        wells, columns = self.wells, self.columns
        misfit = np.abs(columns["simulator_residual"]) / np.where(self.sigma > 0, self.sigma, 1)
        rows = np.sort(np.argsort(-misfit, kind="stable")[:MAX_SUMMARY_ROWS]).tolist()
        labels = list(map(self._format_row_label, rows))
        width = max(map(len, labels))
        headings = "observed", "σ", self._source, "simulator", "rms diff."
        scope = ""
        if len(wells) > MAX_SUMMARY_ROWS:
            scope = f", at the worst {MAX_SUMMARY_ROWS} of {len(wells):,} rows"
        lines = [
            f"Residuals (observed − mean of {format_count(len(self.simulator), 'member')}){scope}:"
        ]
        lines.append(" " * (width + 2) + "".join(f"{heading:>11}" for heading in headings))
        format_specs = ">11.6g", ">11.3g", ">+11.3g", ">+11.3g", ">11.3g"
        for label, row in zip(labels, rows, strict=True):
            cells = map(format, (column[row] for column in columns.values()), format_specs)
            lines.append(f"  {label:<{width}}{''.join(cells)}")
        return lines


def _join_truncated(items: Sequence[int], format_item: Callable[[int], str], limit: int) -> str:
    """Join the first `limit` of `items` with commas, and add "..." if there are more."""
    return ", ".join(map(format_item, items[:limit])) + (", ..." if len(items) > limit else "")
