"""The ensemble metrics have their nominal values for a calibrated ensemble of any size."""

import numpy as np
import pytest

from ldps_engine.results import metrics


def draw_calibrated_ensemble(sample_count):
    values = np.random.default_rng(0).normal(size=(sample_count + 1, 20_000))
    return values[1:], values[0]


@pytest.mark.parametrize("sample_count", [19, 32, 100])
@pytest.mark.parametrize("level", [0.5, 0.9])
def test_coverage_equals_the_level_and_agrees_with_quantiles(sample_count, level):
    samples, truth = draw_calibrated_ensemble(sample_count)
    coverage = metrics.compute_coverage(samples, truth, level)
    low, high = np.quantile(samples, [(1 - level) / 2, (1 + level) / 2], axis=0, method="weibull")
    assert coverage == pytest.approx(level, abs=0.01)
    assert coverage == pytest.approx(np.mean((low <= truth) & (truth <= high)), abs=0.01)


def test_coverage_of_a_small_ensemble_is_that_of_its_range():
    samples, truth = draw_calibrated_ensemble(8)
    is_inside = (samples.min(axis=0) <= truth) & (truth <= samples.max(axis=0))
    assert metrics.compute_coverage(samples, truth, 0.9) == pytest.approx(is_inside.mean())
    assert metrics.has_enough_samples(19, 0.9) and not metrics.has_enough_samples(18, 0.9)


def test_spread_error_ratio_is_one_for_a_small_calibrated_ensemble():
    samples, truth = draw_calibrated_ensemble(4)
    expected = metrics.compute_expected_squared_error(samples.std(axis=0, ddof=1), len(samples))
    actual = np.mean((samples.mean(axis=0) - truth) ** 2)
    assert metrics.compute_spread_error_ratio([expected], [actual]) == pytest.approx(1, abs=0.02)
