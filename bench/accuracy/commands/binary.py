"""The default sampler on two facies: accuracy, sharpness, data fit and calibration."""

from typing import NamedTuple

import numpy as np

from ldps_engine import Engine
from ldps_engine.results.metrics import compute_relative_error
from ldps_export.darcy import Array

from ...common.cases import Case
from ...common.estimates import Estimate, Target, estimate_mean, estimate_ratio, estimate_statistic
from ...common.inversion import invert_with_fallback
from ...common.scores import (
    PROBABILITY_BINS,
    compute_calibration_error,
    compute_facies_fraction,
    compute_reliability_counts,
)
from ...common.settings import BASE_SETTING
from ...common.tables import Row, Table
from ..suite import Suite


class _CaseScores(NamedTuple):
    error: float
    facies_fractions: Array  # (members,)
    chi2: Array  # (members,)
    reliability_counts: Array  # (3, bins)


def run_benchmark(suite: Suite, engine: Engine, case_count: int, member_count: int) -> list[Table]:
    def score_case(case: Case) -> _CaseScores:
        posterior = invert_with_fallback(engine, case.wells, member_count, case.index)
        facies = case.config.prior.get_bounds()
        return _CaseScores(
            compute_relative_error(posterior.mean, case.truth),
            compute_facies_fraction(posterior.samples, facies),
            np.array([case.compute_chi2(member) for member in posterior.samples]),
            compute_reliability_counts(posterior.samples, case.truth, facies),
        )

    scores = suite.map_setting(score_case, BASE_SETTING, case_count)
    errors, facies_fractions, chi2, reliability_counts = zip(*scores, strict=True)
    baseline = suite.map_setting(suite.references.get_gaussian_map_errors, BASE_SETTING, case_count)
    unclipped_errors = [map_errors.unclipped for map_errors in baseline]
    clipped_errors = [map_errors.clipped for map_errors in baseline]
    estimates = {
        "Mean's error": estimate_mean(errors),
        "Gaussian-prior MAP's error": estimate_mean(unclipped_errors),
        "Mean's error ÷ the MAP's": estimate_ratio(errors, unclipped_errors, Target(high=0.75)),
        "Mean's error ÷ the MAP's, clipped to the facies values": estimate_ratio(
            errors, clipped_errors
        ),
        "Cells near a facies value, mean": estimate_mean(facies_fractions),
        "Cells near a facies value, worst member": Estimate(
            np.min(facies_fractions), target=Target(low=0.9)
        ),
        "Median χ²/N in the true solver": estimate_statistic(
            np.median, chi2, target=Target(high=2)
        ),
        "Facies probabilities' mean gap": estimate_statistic(
            compute_calibration_error, reliability_counts, target=Target(high=0.05)
        ),
    }
    return [
        Table(
            f"{BASE_SETTING}, {member_count} members, {case_count} cases",
            [{"Measure": name, "Value": estimate} for name, estimate in estimates.items()],
        ),
        Table(
            "Reliability of the upper facies' probability",
            _make_reliability_rows(np.array(reliability_counts)),
        ),
    ]


def _make_reliability_rows(reliability_counts: Array) -> list[Row]:
    """Return one row per non-empty bin of `reliability_counts` (cases, 3, bins)."""
    rows: list[Row] = []
    for (low, high), bin_counts in zip(PROBABILITY_BINS, reliability_counts.T, strict=True):
        cell_counts, expected_counts, actual_counts = bin_counts
        if (has_cells := cell_counts > 0).any():
            rows.append(
                {
                    "Probability": f"{low:.1f} to {high:.1f}",
                    "Fraction of cells": cell_counts.sum() / reliability_counts[:, 0].sum(),
                    "Predicted": expected_counts.sum() / cell_counts.sum(),
                    "Actual": estimate_ratio(actual_counts[has_cells], cell_counts[has_cells]),
                }
            )
    return rows
