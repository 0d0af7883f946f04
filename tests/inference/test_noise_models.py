"""Correlated noise, against closed-form posteriors with dense NumPy covariances."""

import importlib.util

import numpy as np
import pytest

from ldps_engine import Engine, InputError, Observations
from support.joint_problem import JointProblem
from support.posterior_checks import assert_exact_posterior, assert_moments, get_theta

PROBLEM = JointProblem()
ROW_COUNT = 14  # of `make_case`
WELL_INDEX = np.array([*np.repeat([0, 1, 2, 3], 3), 4, 5])
needs_onnxruntime = pytest.mark.skipif(
    not importlib.util.find_spec("onnxruntime"), reason="ONNX Runtime is not installed"
)


@pytest.fixture(scope="module")
def engine():
    return Engine(PROBLEM.model, "cpu", threads=1)


def build_bias_covariance(bias_sigma, well_index=WELL_INDEX):
    bias_sigma = np.broadcast_to(bias_sigma, well_index.shape)
    return np.outer(bias_sigma, bias_sigma) * (well_index[:, None] == well_index)


def build_measurement_covariance(seed=0):
    """Return a covariance that correlates all rows, with unequal variances."""
    rows = np.arange(ROW_COUNT)
    sigma = np.random.default_rng(seed).uniform(0.1, 0.4, ROW_COUNT)
    return np.outer(sigma, sigma) * (-0.8) ** abs(rows[:, None] - rows)


def make_wells(problem, value, sigma=0.2, **columns):
    """Return the rows of `problem.make_case` with these columns."""
    template = problem.make_case()[0]
    default_columns = {
        name: getattr(template, name) for name in ("x", "y", "name", "kind", "output", "time")
    }
    return Observations(value=value, sigma=sigma, **default_columns | columns)


def draw_case(noise_covariance, seed=0, problem=PROBLEM, **columns):
    """Return observations whose errors have `noise_covariance`, and their operator."""
    operator = problem.make_case()[1]
    noise = np.random.default_rng(seed).multivariate_normal(np.zeros(ROW_COUNT), noise_covariance)
    value = operator @ problem.draw_theta(1, seed + 100)[0] + noise
    return make_wells(problem, value, **columns), operator


@pytest.mark.parametrize("backend", ["cpu", pytest.param("onnxruntime", marks=needs_onnxruntime)])
@pytest.mark.parametrize("has_covariance", [False, True])
def test_a_bias_gives_the_closed_form_posterior(backend, has_covariance):
    bias_sigma = np.array([1, 1, 1, 0.5, 1, 2, 0, 0, 0, 30, 30, 30, 0.3, 0.4])
    measurement = build_measurement_covariance() if has_covariance else 0.04 * np.eye(ROW_COUNT)
    covariance = measurement + build_bias_covariance(bias_sigma)
    columns = {"sigma": None, "covariance": measurement} if has_covariance else {}
    wells, operator = draw_case(covariance, bias_sigma=bias_sigma, **columns)
    posterior = Engine(PROBLEM.model, backend, threads=1).invert(wells, 500)
    assert not posterior.warnings
    assert_exact_posterior(PROBLEM, posterior, operator, covariance)


@pytest.mark.parametrize("options", [{}, {"sampler": "mcmc", "ess": 1500}], ids=["rto", "mcmc"])
def test_a_covariance_gives_the_closed_form_posterior(engine, options):
    covariance = build_measurement_covariance(1)
    wells, operator = draw_case(covariance, sigma=None, covariance=covariance)
    assert_exact_posterior(PROBLEM, engine.invert(wells, 400, **options), operator, covariance)


@pytest.mark.parametrize(
    ("name", "well_index"),
    [
        (None, WELL_INDEX),
        # One name at two positions, two names at one position, and one name for two outputs.
        ([*"AAAAAABCCBBBDD"], np.array([0, 0, 0, 0, 0, 0, 1, 2, 2, 3, 3, 3, 4, 5])),
    ],
    ids=["by_position", "by_name"],
)
@pytest.mark.parametrize("has_covariance", [False, True])
def test_error_modes_and_biases_are_shared_by_their_own_groups(name, well_index, has_covariance):
    times, modes = (0, 10, 30, 60), np.array([[0.9, 0.8, 0.7, 0.6], [-0.4, 0.1, 0.5, 0.7]])
    error = np.zeros(PROBLEM.model.manifest.state_shape)
    error_by_time = np.array([0.3, 0.4, 0.6, 0.5])  # the head's spread is 1
    error[:48] = np.repeat(error_by_time, 12)
    problem = JointProblem(arrays={"surrogate_error": error, "error_modes_0": modes})
    row_times = [0, 17.5, 60] * 3
    row_error = np.interp(row_times, times, error_by_time)
    loadings = np.array([np.interp(row_times, times, mode) for mode in modes])
    correlation = loadings.T @ loadings * build_bias_covariance(1, WELL_INDEX[:9])
    np.fill_diagonal(correlation, 1)
    measurement = build_measurement_covariance() if has_covariance else 0.01 * np.eye(ROW_COUNT)
    covariance = measurement + build_bias_covariance(0.5, well_index)
    covariance[:9, :9] += np.outer(row_error, row_error) * correlation
    columns = {"sigma": None, "covariance": measurement} if has_covariance else {"sigma": 0.1}
    wells, operator = draw_case(covariance, problem=problem, bias_sigma=0.5, name=name, **columns)
    posterior = Engine(problem.model, "cpu", threads=1).invert(wells, 400)
    assert_exact_posterior(problem, posterior, operator, covariance)


@pytest.mark.parametrize("has_covariance", [False, True])
def test_rows_with_zero_sigma_are_fitted_beside_correlated_rows(engine, has_covariance):
    """The `log_k` row is exact. The readings of well A are exact apart from their bias."""
    is_noisy = np.array([False] * 3 + [True] * 10 + [False])
    measurement = build_measurement_covariance() if has_covariance else 0.04 * np.eye(ROW_COUNT)
    measurement *= np.outer(is_noisy, is_noisy)
    bias_sigma = np.array([1.0] * 6 + [0] * 8)
    columns = {"sigma": np.sqrt(np.diag(measurement)), "bias_sigma": bias_sigma}
    columns |= {"covariance": measurement} if has_covariance else {}
    covariance = measurement + build_bias_covariance(bias_sigma)
    wells, operator = draw_case(covariance, **columns)
    posterior = engine.invert(wells, 400)
    covariance += np.diag(~is_noisy * 1e-3**2)  # 0.1% of a signal of 1
    assert_moments(
        get_theta(posterior), *PROBLEM.compute_posterior(operator, wells.value, covariance)
    )
    assert posterior.sigma[[0, -1]].tolist() == [1, 0]
    residual = (posterior.predicted - wells.value)[:, :-1]
    chi2 = (residual * np.linalg.solve(covariance[:-1, :-1], residual.T).T).mean(axis=1)
    np.testing.assert_allclose(posterior.member_chi2, chi2, rtol=1e-4)


@pytest.mark.parametrize("sampler", ["rto", "ldps", "ldps:dps"])
def test_independent_errors_give_the_same_samples_in_every_notation(engine, sampler):
    expected = engine.invert(PROBLEM.make_case(0.625)[0], 3, sampler=sampler, steps=10)
    value = expected.observations.value
    for columns in (
        {"sigma": 0.625, "bias_sigma": 0},
        {"sigma": None, "covariance": 0.625**2 * np.eye(ROW_COUNT)},
        {"sigma": 0.375, "bias_sigma": 0.5, "name": [*"ABCDEFGHIJKLMN"]},
    ):
        wells = make_wells(PROBLEM, value, **columns)
        posterior = engine.invert(wells, 3, sampler=sampler, steps=10)
        np.testing.assert_array_equal(posterior.samples, expected.samples)
        np.testing.assert_array_equal(posterior.member_chi2, expected.member_chi2)


@pytest.mark.parametrize("sampler", ["ldps", "ldps:dps", "ldps:japs"])
def test_the_papers_sampler_treats_a_bias_as_the_equal_covariance(engine, sampler):
    covariance = 0.04 * np.eye(ROW_COUNT) + build_bias_covariance(2)
    biased = draw_case(covariance, bias_sigma=2)[0]
    dense = draw_case(covariance, sigma=None, covariance=covariance)[0]
    independent = draw_case(covariance, sigma=np.sqrt(np.diag(covariance)))[0]
    biased, dense, independent = (
        get_theta(engine.invert(wells, 2, sampler=sampler, steps=10))
        for wells in (biased, dense, independent)
    )
    assert np.abs(biased - dense).max() < 0.01 * np.abs(biased - independent).max()


@pytest.mark.parametrize("smallest_eigenvalue", [-1e-3, 0])
def test_a_covariance_that_is_not_positive_definite_is_rejected(engine, smallest_eigenvalue):
    """The bias would make the sum positive definite."""
    values, vectors = np.linalg.eigh(build_measurement_covariance())
    covariance = vectors * np.r_[smallest_eigenvalue, values[1:]] @ vectors.T
    with pytest.raises(InputError, match="covariance is not positive definite"):
        wells = draw_case(np.eye(ROW_COUNT), sigma=None, covariance=covariance, bias_sigma=1)[0]
        engine.invert(wells, 1)


def test_a_logger_with_a_large_bias_is_accurate_in_single_precision(engine):
    """50,000 readings with a bias of 1,000 σ: whitening scales their mean by 4e-6."""
    row_count, sigma, bias_sigma, rng = 50_000, 0.01, 10, np.random.default_rng(0)
    knots, time = PROBLEM.model.manifest.outputs[0].times, np.linspace(0, 60, row_count)
    interpolation = np.column_stack([np.interp(time, knots, unit) for unit in np.eye(4)])
    operator = interpolation @ PROBLEM.build_operator([5] * 4, ["head"] * 4, knots)
    value = operator @ PROBLEM.draw_theta(1)[0] + 12 + sigma * rng.normal(size=row_count)
    x, y = np.full((2, row_count), 150)
    wells = Observations(x, y, value, sigma=sigma, output="head", time=time, bias_sigma=bias_sigma)
    posterior = engine.invert(wells, 100)
    assert not posterior.warnings

    # The bias is one more unknown.
    augmented = np.column_stack([operator, np.ones(row_count)]) / sigma
    prior_precision = np.diag(np.r_[np.zeros(operator.shape[1]), bias_sigma**-2.0])
    prior_precision[:-1, :-1] = np.linalg.inv(PROBLEM.prior_covariance)
    covariance = np.linalg.inv(prior_precision + augmented.T @ augmented)
    mean = covariance @ augmented.T @ (value - operator @ PROBLEM.prior_mean) / sigma
    assert_moments(get_theta(posterior), PROBLEM.prior_mean + mean[:-1], covariance[:-1, :-1])
    assert posterior.chi2 == pytest.approx(1, abs=0.02)


def test_a_group_that_is_too_costly_to_factorise_is_rejected_quickly():
    """One name joins 6,000 positions, each of which has an error mode of its own."""
    error = np.full(PROBLEM.model.manifest.state_shape, 0.1)
    problem = JointProblem(arrays={"surrogate_error": error, "error_modes_0": np.full((1, 4), 0.5)})
    x = np.repeat(np.linspace(10, 390, 6000), 2)
    wells = Observations(
        x,
        x / 2,
        x * 0,
        sigma=1,
        name=["A"] * len(x),
        output="head",
        time=[0, 60] * 6000,
        bias_sigma=1,
    )
    with pytest.raises(InputError, match="12,000 readings has 6,001 shared error terms"):
        Engine(problem.model, "cpu", threads=1).invert(wells, 1)
