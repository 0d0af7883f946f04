"""Correction of samples in a simulator that differs from the surrogate."""

import numpy as np
import pytest

from ldps_engine import Engine, InputError, SamplingError
from support.joint_problem import JointProblem
from support.posterior_checks import assert_exact_posterior, assert_moments, get_theta

SIGMA = 0.2
SURROGATE_ERROR = 0.6  # relative to each output's scale


class LinearSimulator:
    """Readings `operator` @ θ + `bias`. A run is dry if `is_dry(θ)`."""

    def __init__(
        self, problem, operator, bias=0.0, is_dry=lambda theta: np.zeros(len(theta), bool)
    ):
        self.layout, self.operator, self.bias = (
            problem.model.manifest.parameter_layout,
            operator,
            bias,
        )
        self.is_dry, self.batches = is_dry, []

    def run_batch(self, log_k, parameters):
        self.batches.append(theta := self.layout.join(log_k, parameters))
        return np.where(self.is_dry(theta)[:, None], np.nan, theta @ self.operator.T + self.bias)


def make_problem(**arrays):
    shape = JointProblem().model.manifest.state_shape
    return JointProblem(arrays={"surrogate_error": np.full(shape, SURROGATE_ERROR), **arrays})


@pytest.fixture(scope="module")
def problem():
    return make_problem()


@pytest.fixture(scope="module")
def engine(problem):
    return Engine(problem.model, "cpu", threads=2)


def make_biased_case(problem):
    """Return wells whose heads hold a bias that only the simulator knows, and their operator."""
    wells, operator = problem.make_case(SIGMA)
    bias = 0.5 * np.cos(np.arange(len(wells))) * wells.is_head
    return wells.replace(value=wells.value + bias), operator, bias


def test_an_exact_surrogate_gives_the_posterior_of_the_noise_alone(problem, engine):
    wells, operator = problem.make_case(SIGMA)
    assert engine.invert(wells, 1).sigma[0] > 3 * SIGMA
    posterior = engine.invert(wells, 2000, simulator=LinearSimulator(problem, operator))
    assert_exact_posterior(problem, posterior, operator, SIGMA**2 * np.eye(len(wells)))
    assert posterior.hydrographs is None and np.median(posterior.run_counts) == 2


def test_a_bias_of_the_surrogate_is_removed(problem, engine):
    wells, operator, bias = make_biased_case(problem)
    simulator = LinearSimulator(problem, operator, bias)
    posterior = engine.invert(wells, 2000, simulator=simulator)
    noise_covariance = SIGMA**2 * np.eye(len(wells))
    theta = get_theta(posterior)
    assert_moments(
        theta, *problem.compute_posterior(operator, wells.value - bias, noise_covariance)
    )
    np.testing.assert_allclose(posterior.predicted, theta @ operator.T + bias, atol=1e-4)
    assert posterior.run_counts.sum() == sum(map(len, simulator.batches))
    assert len(simulator.batches[0]) == 2000


@pytest.mark.parametrize("is_gaussian", [True, False])
def test_samples_fit_a_simulator_with_another_jacobian(is_gaussian):
    problem = make_problem(gaussian_families=np.array(is_gaussian))
    engine, (wells, operator) = Engine(problem.model, "cpu"), problem.make_case(0.03)
    errors = 0.02 * np.random.default_rng(3).normal(size=operator.shape) * wells.is_head[:, None]
    [truth] = problem.draw_theta(1, seed=1)
    wells = wells.replace(value=wells.value + errors @ truth)
    residuals = get_theta(engine.invert(wells, 40)) @ (operator + errors).T - wells.value
    assert np.median(np.mean((residuals / wells.sigma) ** 2, axis=1)) > 30
    posterior = engine.invert(wells, 40, simulator=LinearSimulator(problem, operator + errors))
    assert np.median(posterior.member_chi2) < 1.5 and posterior.run_counts.mean() <= 4.2


def test_dry_samples_are_replaced_independently_of_the_ensemble(problem, engine):
    wells, operator, bias = make_biased_case(problem)
    simulator = LinearSimulator(problem, operator, bias, is_dry=lambda theta: theta[:, 11] < 1)
    posterior = engine.invert(wells, 30, 4, simulator=simulator)
    assert not simulator.is_dry(get_theta(posterior)).any()
    assert 5 < posterior.settings["replaced_samples"] < 30
    for first in 0, 11, 27:
        part = engine.invert(wells, 3, 4, first_sample=first, simulator=simulator)
        np.testing.assert_array_equal(part.samples, posterior.samples[first : first + 3])
        np.testing.assert_array_equal(part.run_counts, posterior.run_counts[first : first + 3])


def test_a_function_gives_the_samples_of_the_batch_form(problem, engine):
    wells, operator, bias = make_biased_case(problem)
    simulator = LinearSimulator(problem, operator, bias, is_dry=lambda theta: theta[:, 11] < 1)

    def simulate(log_k, recharge, pumping):
        [readings] = simulator.run_batch(log_k[None], {"recharge": recharge, "pumping": pumping})
        return None if np.isnan(readings).any() else readings

    actual, expected = (engine.invert(wells, 6, simulator=f) for f in (simulate, simulator))
    np.testing.assert_allclose(actual.samples, expected.samples, atol=1e-5)


def test_samples_that_never_fit_use_a_bounded_number_of_runs_and_warn(problem, engine):
    wells, _ = problem.make_case(SIGMA)
    rng = np.random.default_rng(0)

    def simulate(log_k, **parameters):
        return wells.value + 30 * SIGMA * rng.normal(size=len(wells))

    posterior = engine.invert(wells, 3, simulator=simulate, max_runs=3)
    assert list(posterior.run_counts) == [6] * 3
    assert [warning.code for warning in posterior.warnings] == ["poor_fit"]


def test_a_simulator_of_another_site_is_rejected_after_one_round(problem, engine):
    wells, operator = problem.make_case(SIGMA)
    simulator = LinearSimulator(problem, operator, bias=1000 * SIGMA)
    with pytest.raises(InputError, match="the simulator does not match the model"):
        engine.invert(wells, 3, simulator=simulator)
    assert len(simulator.batches) == 1
    assert len(engine.invert(wells, 3, simulator=simulator, check=False).samples) == 3


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"simulator": "mf6"}, InputError, "must be a function, or have a method run_batch"),
        ({"simulator": lambda log_k: 0}, InputError, r"simulator must accept \(log_k, recharge"),
        ({"simulator": lambda log_k, **_: np.ones(3)}, InputError, r"\(14,\), .* shape \(3,\)"),
        ({"simulator": lambda log_k, **_: 1 / 0}, ZeroDivisionError, "zero"),
        ({"simulator": lambda log_k, **_: None}, SamplingError, "all 200 simulator runs were dry"),
        ({"simulator": lambda log_k, **_: None, "max_runs": 0}, InputError, "max_runs"),
        (
            {"simulator": lambda log_k, **_: None, "sampler": "mcmc"},
            InputError,
            "only the default sampler",
        ),
        (
            {"simulator": lambda log_k, **_: None, "physics": lambda log_k, **_: None},
            InputError,
            "not both",
        ),
        ({"max_runs": 2}, InputError, "only if a simulator is given"),
    ],
)
def test_invalid_simulators_report_their_cause(problem, engine, options, error, message):
    with pytest.raises(error, match=message):
        engine.invert(problem.make_case()[0], 50, **options)
