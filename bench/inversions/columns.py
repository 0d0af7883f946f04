"""Table columns from `CaseScores`. A ratio of two methods is paired by case."""

from collections.abc import Sequence

import numpy as np

from ..common.columns import make_calibration_columns
from ..common.estimates import Estimate, Target, estimate_mean, estimate_ratio, estimate_statistic
from ..common.scores import compute_calibration_error
from ..common.tables import Row
from .measurement import CaseScores, collect_values

Scores = Sequence[CaseScores]


def estimate_paired_ratio(
    name: str, numerators: Scores, denominators: Scores, target: Target | None = None
) -> Estimate:
    """Estimate the ratio of two methods' means of the score `name`."""
    return estimate_ratio(
        collect_values(numerators, name), collect_values(denominators, name), target
    )


def make_cost_columns(scores: Scores) -> Row:
    has_gradients = scores[0].gradient_count is not None
    return {
        "Samples": scores[0].sample_count,
        "ms": estimate_mean(1e3 * collect_values(scores, "seconds")),
        "Gradients a sample": (
            estimate_mean(collect_values(scores, "gradient_count")) if has_gradients else None
        ),
    }


def make_accuracy_columns(
    scores: Scores, chi2_target: Target | None = None, gap_target: Target | None = None
) -> Row:
    """Return the error and the χ², and the calibration and the facies' gap where they apply."""
    row: Row = {"Error": estimate_mean(collect_values(scores, "error"))}
    if scores[0].coverage is not None:
        row |= make_calibration_columns(scores)
    chi2 = collect_values(scores, "chi2")
    row["Median χ²/N"] = estimate_statistic(np.median, chi2, target=chi2_target)
    if counts := [score.reliability_counts for score in scores if score.reliability_counts]:
        row["Facies gap"] = estimate_statistic(compute_calibration_error, counts, target=gap_target)
    return row
