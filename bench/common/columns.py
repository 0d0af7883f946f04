"""Groups of columns that several tables contain."""

from collections.abc import Sequence
from typing import Protocol

from ldps_engine.results.metrics import compute_spread_error_ratio

from .estimates import Target, estimate_mean, estimate_ratio, estimate_statistic
from .scores import EnsembleSummary
from .settings import Setting
from .tables import Row


class CalibrationScores(Protocol):
    """The scalar calibration statistics of an `EnsembleSummary`."""

    @property
    def squared_error(self) -> float: ...
    @property
    def expected_squared_error(self) -> float: ...
    @property
    def coverage(self) -> float: ...


def make_setting_columns(setting: Setting) -> Row:
    return {"Sensors": setting.sensor_count, "γ": setting.gamma}


def make_ensemble_columns(
    summaries: list[EnsembleSummary], limits: list[float] | None, *, with_targets: bool = False
) -> Row:
    """Return the error of the mean, its ratio to the cases' accuracy `limits`, and calibration."""
    errors = [summary.error for summary in summaries]
    target = Target(high=1.05) if with_targets else None
    return {
        "Mean's error": estimate_mean(errors),
        "÷ limit": estimate_ratio(errors, limits, target) if limits else None,
    } | make_calibration_columns(summaries, with_targets=with_targets)


def make_calibration_columns(
    scores: Sequence[CalibrationScores], *, with_targets: bool = False
) -> Row:
    """Return the spread-error ratio and the coverage of `scores`, which has one entry per case."""
    return {
        "Spread/error": estimate_statistic(
            compute_spread_error_ratio,
            [score.expected_squared_error for score in scores],
            [score.squared_error for score in scores],
            target=Target(0.9, 1.1) if with_targets else None,
        ),
        "90% coverage": estimate_mean(
            [score.coverage for score in scores], Target(0.87, 0.93) if with_targets else None
        ),
    }
