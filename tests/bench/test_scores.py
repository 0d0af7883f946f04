"""The scores, on synthetic summaries whose calibration is known."""

import numpy as np
import pytest
from scipy.stats import norm

from bench.common.columns import make_ensemble_columns
from bench.common.estimates import Estimate, Target, estimate_mean, estimate_ratio
from bench.common.scores import (
    EnsembleSummary,
    compute_calibration_error,
    compute_facies_fraction,
    compute_reliability_counts,
)
from bench.common.tables import Table

FACIES = 1.0, 3.0


def score_ensembles(member_count, std):
    """Score ten cases whose truth is N(center, 1), and whose members are N(center, std²)."""
    rng, summaries, limits = np.random.default_rng(0), [], []
    for _ in range(10):
        center = rng.normal(0, 3, (60, 50))
        truth = center + rng.standard_normal(center.shape)
        summaries.append(
            EnsembleSummary.from_samples(rng.normal(center, std, (member_count, 60, 50)), truth)
        )
        limits.append(np.linalg.norm(center - truth) / np.linalg.norm(truth))
    return make_ensemble_columns(summaries, limits, with_targets=True)


@pytest.mark.parametrize("member_count", [19, 32, 100])
def test_calibrated_scores_do_not_depend_on_member_count(member_count):
    row = score_ensembles(member_count, 1)
    assert row["Spread/error"].value == pytest.approx(1, abs=0.012)
    assert row["90% coverage"].value == pytest.approx(0.9, abs=0.005)
    assert row["÷ limit"].value == pytest.approx(np.sqrt(1 + 1 / member_count), abs=0.005)
    assert all(row[name].meets_target for name in ("Spread/error", "90% coverage", "÷ limit"))


@pytest.mark.parametrize("std", [0.7, 1.4])
def test_miscalibrated_ensemble_fails_its_targets(std):
    row = score_ensembles(100, std)
    assert row["Spread/error"].value == pytest.approx(std, rel=0.02)
    assert row["90% coverage"].value == pytest.approx(2 * norm.cdf(1.645 * std) - 1, abs=0.015)
    assert not row["Spread/error"].meets_target
    assert not row["90% coverage"].meets_target


def test_coverage_is_nan_below_19_members():
    coverage = score_ensembles(18, 1)["90% coverage"]
    assert np.isnan(coverage.value)
    assert not coverage.meets_target


@pytest.mark.parametrize(("sharpen", "expected_error"), [(lambda p: p, 0), (np.round, 0.25)])
def test_calibration_error_detects_overconfidence(sharpen, expected_error):
    rng = np.random.default_rng(0)
    probability = rng.random((100, 80))
    truth = np.take(FACIES, rng.random(probability.shape) < probability)
    samples = np.take(FACIES, rng.random((200, *probability.shape)) < sharpen(probability))
    counts = compute_reliability_counts(samples, truth, FACIES)
    assert counts[0].sum() == probability.size
    assert compute_calibration_error(counts[None]) == pytest.approx(expected_error, abs=0.02)


def test_facies_fraction_is_per_member():
    samples = np.array([[[0.91, 1.09, 2.95, 3.0]], [[0.85, 2.0, 3.05, 3.2]]])
    np.testing.assert_array_equal(compute_facies_fraction(samples, FACIES), [1, 0.25])


def test_standard_errors_resample_paired_cases():
    rng = np.random.default_rng(0)
    limits = rng.lognormal(0, 0.4, 400)
    errors = limits * rng.normal(1.2, 0.02, 400)
    assert estimate_mean(limits).standard_error == pytest.approx(limits.std() / 20, rel=0.1)
    assert estimate_ratio(errors, limits).standard_error == pytest.approx(0.02 / 20, rel=0.25)


def test_table_formats_standard_errors_targets_and_empty_cells():
    rows = [
        {"a": Estimate(1.23456, 0.021, Target(high=1.1))},
        {"a": 7, "b": Estimate(0.5, target=Target(0, 1))},
    ]
    assert Table("T", rows).to_markdown().splitlines()[2:] == [
        "| a | b |",
        "| --- | --- |",
        "| 1.235 ± 0.021 (≤ 1.1 ✗) |  |",
        "| 7 | 0.5 (0 to 1 ✓) |",
    ]
