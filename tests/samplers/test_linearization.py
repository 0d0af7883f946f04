"""The set-up's compressed Jacobian against the exact one, and the growth of its cost."""

import dataclasses

import numpy as np
import pytest

from ldps_engine import Engine, Model, Observations
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Manifest
from ldps_engine.pack import build_linear_schedule
from ldps_engine.sensors import locate
from support.gaussian_priors import GaussianPrior
from support.linear_problem import make_gaussian_fit_arrays

SIDE = 16
SIZE = SIDE**2
SMOOTH_PRIOR = GaussianPrior(SIDE, length=0.5, exponent=2)  # has few components
ROUGH_PRIOR = GaussianPrior(SIDE, length=2)


class DirectProblem:
    """Wells read the latent itself, so the Jacobian is the interpolation matrix over σ."""

    def __init__(self, prior, backend="cpu"):
        self.prior = prior
        self.covariance = np.kron(prior.correlation, prior.correlation) + 1e-9 * np.eye(SIZE)
        fit = make_gaussian_fit_arrays(np.zeros(SIZE), self.covariance, SIZE - 1)
        self.model = Model(
            Manifest(name="direct", grid=Grid(SIDE, SIDE, 1, 1), latent=(1, SIDE, SIDE)),
            {"denoiser": prior.build_denoiser(), "surrogate": prior.build_surrogate()},
            {"alpha_bar": build_linear_schedule(), **fit},
        )
        self.engine = Engine(self.model, backend)

    def make_wells(self, row_count, sigma, seed=0):
        """Return noisy wells, and their exact Jacobian."""
        rng = np.random.default_rng(seed)
        x, y = SIDE * rng.random((2, row_count))
        sensors = locate(Observations(x=x, y=y, value=x, sigma=sigma), self.model)
        value = sensors.read(self.prior.draw_fields(1, seed))[0]
        wells = Observations(x=x, y=y, value=rng.normal(value, sigma), sigma=sigma)
        return wells, sensors.read(np.eye(SIZE).reshape(SIZE, 1, SIDE, SIDE)).T / sigma


@pytest.mark.parametrize(
    ("prior", "row_count", "sigma", "backend"),
    [
        pytest.param(ROUGH_PRIOR, 30, 1e-3, "cpu", id="rows"),
        pytest.param(SMOOTH_PRIOR, 500, 0.01, "cpu", id="columns"),
        pytest.param(ROUGH_PRIOR, 500, 0.5, "cpu", id="sketch"),
        pytest.param(ROUGH_PRIOR, 500, 1e-3, "cpu", id="sketch-of-full-rank"),
        pytest.param(ROUGH_PRIOR, 500, 0.5, "onnxruntime", id="sketch-without-jvp"),
    ],
)
def test_the_jacobian_omits_only_weak_directions(prior, row_count, sigma, backend):
    if backend != "cpu":
        pytest.importorskip(backend)
    problem = DirectProblem(prior, backend)
    wells, exact_jacobian = problem.make_wells(row_count, sigma)
    engine = problem.engine
    _, jacobian, row_basis = engine._runtime.best_fit(engine._to_native_wells(wells))
    row_basis = row_basis.reshape(-1, row_count)
    to_latent = np.vstack([problem.model.arrays["latent_basis"], np.eye(SIZE)])
    approximation = row_basis.T @ jacobian.reshape(len(row_basis), -1) @ to_latent
    assert row_basis @ row_basis.T == pytest.approx(np.eye(len(row_basis)), abs=0.02)

    # The error in units of the posterior's standard deviation, in its worst direction.
    hessian = np.linalg.inv(problem.covariance) + exact_jacobian.T @ exact_jacobian
    posterior_root = np.linalg.inv(np.linalg.cholesky(hessian)).T
    assert np.linalg.norm((approximation - exact_jacobian) @ posterior_root, 2) < 0.75


@pytest.mark.parametrize("prior", [SMOOTH_PRIOR, ROUGH_PRIOR], ids=["columns", "sketch"])
def test_the_cost_follows_the_information_and_not_the_row_count(prior):
    problem = DirectProblem(prior)

    def count_gradients(row_count, sigma):
        wells, _ = problem.make_wells(row_count, sigma)
        return problem.engine.invert(wells, 1).settings["gradients"]

    baseline_count = count_gradients(400, 1)
    assert count_gradients(10_000, 5) < 1.5 * baseline_count
    assert count_gradients(400, 0.002) > 1.5 * baseline_count


def test_outliers_are_found_among_many_rows():
    problem = DirectProblem(ROUGH_PRIOR)
    wells, _ = problem.make_wells(5000, 0.1)
    value = wells.value.copy()
    value[[3, 4000]] += 1
    posterior = problem.engine.invert(Observations(x=wells.x, y=wells.y, value=value, sigma=0.1), 1)
    assert [(warning.code, warning.rows) for warning in posterior.warnings] == [
        ("outlier", (3, 4000))
    ]


def test_annealing_starts_without_the_basis_where_that_is_large():
    problem = DirectProblem(ROUGH_PRIOR)
    arrays = problem.model.arrays | {"gaussian_families": np.array(False)}
    engine = Engine(dataclasses.replace(problem.model, arrays=arrays))
    wells, jacobian = problem.make_wells(70_000, 0.05)  # B has over 2²⁴ values
    posterior = engine.invert(wells, 2, steps=4)
    hessian = np.linalg.inv(problem.covariance) + jacobian.T @ jacobian
    mean = np.linalg.solve(hessian, jacobian.T @ wells.value / 0.05)
    whitened = (posterior.samples.reshape(2, SIZE) - mean) @ np.linalg.cholesky(hessian)
    assert np.sqrt(np.mean(whitened**2)) == pytest.approx(1, abs=0.1)
