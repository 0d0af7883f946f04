"""The forward model, the prior and the score of Aristoff and Bangerth's benchmark."""

from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from bench.accuracy import __main__ as cli
from bench.accuracy.aristoff_solver import PoissonSolver
from bench.accuracy.commands import aristoff
from ldps_engine import InputError

DATA_DIRECTORY = Path(__file__).parents[3] / "shared" / "data" / "aristoff_bangerth"


@pytest.fixture(scope="module")
def solver():
    return PoissonSolver()


@pytest.mark.skipif(not DATA_DIRECTORY.exists(), reason="needs ../shared/data/aristoff_bangerth")
@pytest.mark.parametrize("index", [8, 9])
def test_the_solver_reproduces_the_published_test_vectors(solver, index):
    theta = np.loadtxt(DATA_DIRECTORY / f"input.{index}.txt").reshape(8, 8)
    expected = np.loadtxt(DATA_DIRECTORY / f"output.{index}.z.txt")
    assert solver(np.log(theta))[0] == pytest.approx(expected, abs=1e-10)


def test_a_uniform_coefficient_gives_the_analytic_head_at_the_centre(solver):
    readings, _ = solver(np.full((8, 8), np.log(2)))
    assert readings[84] == pytest.approx(0.0736714 * 10 / 2, rel=2e-3)


def test_the_vjp_matches_finite_differences(solver):
    rng = np.random.default_rng(0)
    (log_theta, direction), cotangent = rng.standard_normal((2, 8, 8)), rng.standard_normal(169)
    upper, lower = (solver(log_theta + step * direction)[0] for step in (1e-5, -1e-5))
    derivative = np.sum(solver(log_theta)[1](cotangent) * direction)
    assert derivative == pytest.approx(cotangent @ (upper - lower) / 2e-5, rel=1e-6)


def test_a_singular_system_gives_nan(solver):
    readings, compute_vjp = solver(np.full((8, 8), -1000.0))
    assert np.isnan(readings).all() and np.isnan(compute_vjp(np.ones(169))).all()


def test_the_packed_model_has_the_published_prior():
    arrays = aristoff.pack_model().arrays
    assert arrays["latent_mean"] == pytest.approx(4, abs=1e-3)
    assert arrays["latent_variance"] == pytest.approx(4, rel=1e-3)


def test_the_score_compares_means_of_theta():
    log_theta = np.log([np.ones((8, 8)), np.full((8, 8), 3)])
    reference_means = np.repeat([2, 2 * np.e], [48, 16])
    assert aristoff.compute_score(log_theta, reference_means) == pytest.approx(0.5)


def test_a_directory_without_the_data_is_rejected(tmp_path):
    error = CliRunner().invoke(cli.app, ["aristoff", str(tmp_path)]).exception
    assert isinstance(error, InputError) and "z_hat.txt" in str(error)
