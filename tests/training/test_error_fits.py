"""The fits of the surrogate's error and of the wet margin recover the models that made the data."""

import numpy as np
import pytest

from ldps_engine.model.grids import Grid
from ldps_export.training.error_correlation import fit_spatial_correlation
from ldps_export.training.error_scale import fit_error_scale
from ldps_export.training.wet_margin import fit_wet_margin


def draw_features(rng, count):
    """Return a constant, two variables in different units, and one that never varies."""
    return np.column_stack(
        [np.ones(count), rng.normal(5, 0.01, count), rng.normal(0, 100, count), np.full(count, 3)]
    )


def test_the_scale_is_calibrated_on_new_cases():
    rng = np.random.default_rng(0)
    features = draw_features(rng, 5200)
    sizes = np.exp(50 * (features[:, 1] - 5) + 0.3 * rng.normal(size=5200))
    regression = fit_error_scale(features[:200], sizes[:200])
    assert regression.weights[1] == pytest.approx(50, rel=0.1)
    ratios = sizes[200:] / np.clip(np.exp(features[200:] @ regression.weights), *regression.limits)
    assert np.mean(ratios**2) == pytest.approx(1, abs=0.12)
    assert np.log(ratios).std() < 0.32


@pytest.mark.parametrize("sizes", [[1.0, 1.0, 1.0], [0.0] * 30])
def test_few_cases_or_an_exact_surrogate_give_a_constant_scale(sizes):
    features = draw_features(np.random.default_rng(0), len(sizes))
    regression = fit_error_scale(features, np.array(sizes))
    np.testing.assert_allclose(np.exp(features @ regression.weights), max(sizes[0], 1e-3))


def test_the_correlation_is_recovered_within_and_between_layers():
    shape, rng = (3, 10, 14), np.random.default_rng(0)
    points = np.indices(shape).reshape(3, -1).T * [2.5, 1, 1]
    distance = np.linalg.norm(points[:, None] - points, axis=2)
    expected = 0.8 * np.exp(-distance / 4)
    factor = np.linalg.cholesky(expected + 0.2 * np.eye(len(points)))
    errors = np.float32(rng.normal(size=(600, len(points))) @ factor.T).reshape(-1, *shape)
    errors[:, :, :2] = 0  # inactive
    terms, layer_distance = fit_spatial_correlation(Grid(14, 10, 1, 7, layers=3), errors)
    assert layer_distance == pytest.approx(2.5, rel=0.2)
    lags = np.array([1, 2, 4, 8])
    actual = np.exp(-((lags[:, None] / terms[:, 0]) ** 2) / 2) @ terms[:, 1]
    np.testing.assert_allclose(actual, 0.8 * np.exp(-lags / 4), atol=0.05)


def test_one_cell_has_no_correlation():
    errors = np.zeros((5, 1, 2, 2), np.float32)
    errors[:, 0, 0, 0] = 1
    assert fit_spatial_correlation(Grid(2, 2, 1, 1), errors).terms.shape == (0, 2)


def test_the_wet_margin_finds_two_causes_among_random_failures():
    rng = np.random.default_rng(0)
    values = np.float32(1000 + rng.normal(size=(6000, 200)))
    values[:, 0] = 7
    anomalies = values - 1000
    is_wet = (anomalies[:, 5] + 0.5 * anomalies[:, 9] > -1.7) & (anomalies[:, 150] < 1.8)
    is_usable = is_wet & (rng.random(6000) > 0.02)
    indices, weights, offsets = fit_wet_margin(values[:2000].copy(), is_usable[:2000]).values()
    assert len(offsets) == 2
    is_accepted = ((values[:, indices] * weights).sum(axis=2) + offsets >= 0).all(axis=1)[2000:]
    assert is_accepted[~is_wet[2000:]].mean() < 0.05
    assert is_accepted[is_wet[2000:]].mean() > 0.97


@pytest.mark.parametrize("failure_probability", [0, 0.1, 0.4])
def test_unpredictable_failures_give_no_margin(failure_probability):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(500, 300)).astype(np.float32)
    assert fit_wet_margin(values, rng.random(500) >= failure_probability) == {}
