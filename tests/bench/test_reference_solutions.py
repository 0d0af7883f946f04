"""The cases, and the true-solver references against slower, simpler computations."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize
from small_cases import make_small_case, make_small_config

from bench.accuracy import esmda, gaussian_map, mcmc
from bench.accuracy.references import References
from bench.common import limit
from bench.common.cases import draw_case, load_shipped_config, make_case
from bench.common.esmda import EsmdaSettings
from bench.common.problem import KleProblem
from bench.common.settings import Setting
from ldps_export.darcy import DarcySolution
from ldps_export.data import prior_fields
from ldps_export.priors import BinaryPrior


def test_case_has_the_held_out_field_and_the_requested_noise():
    case = make_case("darcy-gaussian", "test", 7, 2000, 0.05)
    held_out_fields = prior_fields(load_shipped_config("darcy-gaussian"), "test")
    np.testing.assert_array_equal(case.truth, held_out_fields[7, 0])
    row, column = (np.floor(128 * axis).astype(int) for axis in (case.wells.y, case.wells.x))
    heads = DarcySolution(case.truth).head[row, column]
    assert np.linalg.norm(case.wells.value - heads) / np.linalg.norm(heads) == pytest.approx(
        0.05, rel=0.05
    )
    assert case.compute_chi2(case.truth) == pytest.approx(1, abs=0.1)


def test_wells_depend_only_on_split_index_and_setting():
    def draw_cells(split="test", index=0, gamma=0.01):
        return tuple(draw_case(make_small_config(), split, index, Setting(8, gamma)).cells)

    assert draw_cells() == draw_cells()
    assert (
        len({draw_cells(), draw_cells("validation"), draw_cells(index=1), draw_cells(gamma=0.02)})
        == 4
    )


def test_kle_basis_reproduces_truth_and_heads():
    case = make_small_case(40, 0.0)
    problem = KleProblem.from_case(case)
    theta = problem.project_field(case.truth)
    np.testing.assert_allclose(problem.compute_field(theta), case.truth, atol=5e-4)
    np.testing.assert_allclose(problem.predict_heads(theta), case.wells.value, rtol=5e-4)


@pytest.mark.parametrize("setting", [(128, 0.01), (16, 0.05)])
def test_true_map_is_stationary_and_independent_of_the_start(setting):
    case = make_case("darcy-gaussian", "validation", 1, *setting)
    problem, field = KleProblem.from_case(case), limit.compute_true_map(case)
    theta_from_zero = limit.find_map(problem, problem.coarsen_grid(), np.zeros(len(problem.modes)))
    np.testing.assert_allclose(problem.compute_field(theta_from_zero), field, atol=2e-3)

    def compute_potential(theta):  # without the adjoint
        return (
            len(case.wells) * case.compute_chi2(problem.compute_field(theta)) + theta @ theta
        ) / 2

    theta = problem.project_field(field)
    step = 1e-3 * (problem.project_field(case.truth) - theta)
    assert abs(compute_potential(theta + step) - compute_potential(theta - step)) / 2e-3 < 0.1


def test_unconverged_map_raises(monkeypatch):
    monkeypatch.setattr(limit, "GRADIENT_TOLERANCE", 0)
    with pytest.raises(RuntimeError, match="did not converge"):
        limit.compute_true_map(make_small_case(16, 0.05))


@pytest.fixture(scope="module")
def binary_config():
    return make_small_config(BinaryPrior(), nx=16, ny=8)


def build_dense_covariance(config):
    cells = np.eye(config.grid.nx * config.grid.ny)
    apply_covariance = gaussian_map.build_covariance_operator(config.prior, config.grid)
    return apply_covariance(cells.reshape(-1, config.grid.ny, config.grid.nx)).reshape(cells.shape)


def test_covariance_operator_matches_binary_prior_samples(binary_config):
    draw_field, rng = (
        binary_config.prior.create_layer_sampler(binary_config.grid),
        np.random.default_rng(0),
    )
    sample_covariance = np.cov([draw_field(rng).ravel() for _ in range(5000)], rowvar=False)
    # The variance is 0.3.
    assert (
        np.sqrt(np.mean((build_dense_covariance(binary_config) - sample_covariance) ** 2)) < 0.006
    )


def test_gaussian_map_matches_dense_optimizer(binary_config):
    case = make_small_case(20, 0.02, binary_config)
    cholesky_factor = np.linalg.cholesky(build_dense_covariance(binary_config))

    def compute_field(whitened):
        return np.log(48) / 2 + (cholesky_factor @ whitened).reshape(case.truth.shape)

    optimum = minimize(
        lambda w: 20 * case.compute_chi2(compute_field(w)) + w @ w,
        np.zeros(len(cholesky_factor)),
        method="L-BFGS-B",
        tol=1e-7,
    )
    np.testing.assert_allclose(
        gaussian_map.compute_gaussian_map(case), compute_field(optimum.x), atol=0.005
    )


def compute_moments(problem):
    """Return the posterior mean and std of a two-mode `problem`, by compute_moments."""
    map_theta = minimize(problem.compute_potential, np.zeros(2)).x
    points = np.stack(np.meshgrid(*[np.linspace(-6, 6, 21)] * 2), axis=-1).reshape(-1, 2)
    points = map_theta + points @ problem.compute_laplace_factor(map_theta).T
    weights = np.exp([-problem.compute_potential(point) for point in points])
    mean = np.average(points, axis=0, weights=weights)
    return mean, np.sqrt(np.average((points - mean) ** 2, axis=0, weights=weights))


@pytest.fixture(scope="module")
def two_mode_problem():
    problem = KleProblem.from_case(make_small_case(6, 0.3, make_small_config(nx=16, ny=8)))
    return replace(problem, modes=problem.modes[:2])


def test_mcmc_is_exact_with_an_inaccurate_coarse_model(two_mode_problem):
    inaccurate = replace(two_mode_problem, modes=0.5 * two_mode_problem.modes).coarsen_grid(4)
    mean, std = compute_moments(two_mode_problem)
    assert np.max(compute_moments(inaccurate)[1] / std) > 1.4

    chains = mcmc.sample_chains(two_mode_problem, inaccurate, 400, np.random.default_rng(0))
    np.testing.assert_allclose((chains.mean(axis=(0, 1)) - mean) / std, 0, atol=0.12)
    np.testing.assert_allclose(chains.std(axis=(0, 1)), std, rtol=0.08)


def test_diagnostics_detect_a_shifted_chain(two_mode_problem):
    chains = np.random.default_rng(0).standard_normal((4, 200, 2))
    diagnostics = mcmc.compute_diagnostics(two_mode_problem, chains)
    assert diagnostics["r_hat"] < 1.02
    assert diagnostics["std_error"] == pytest.approx(1600**-0.5, rel=0.25)
    chains[0, :, 1] += 2
    diagnostics = mcmc.compute_diagnostics(two_mode_problem, chains)
    assert diagnostics["r_hat"] > 1.2
    assert diagnostics["ess"] < 50


def test_esmda_matches_a_nearly_gaussian_posterior(two_mode_problem):
    mean, std = compute_moments(two_mode_problem)
    problem = replace(two_mode_problem)
    members = esmda.sample_coefficients(
        problem, EsmdaSettings(400, 4, 2.0), np.random.default_rng(0)
    )
    assert problem.solve_count == 1600
    np.testing.assert_allclose((members.mean(axis=0) - mean) / std, 0, atol=0.3)
    np.testing.assert_allclose(members.std(axis=0), std, rtol=0.15)


def test_references_are_cached_per_case_and_settings(tmp_path, monkeypatch):
    case, settings = make_small_case(8, 0.1), EsmdaSettings(20, 1, 1.0)
    summary = References(tmp_path).get_esmda_summary(case, settings)

    def raise_cache_miss(*_):
        raise AssertionError("cache miss")

    monkeypatch.setattr(esmda, "sample_coefficients", raise_cache_miss)
    cached_summary = References(tmp_path).get_esmda_summary(case, settings)
    np.testing.assert_array_equal(cached_summary.std, summary.std)
    assert (cached_summary.coverage, cached_summary.diagnostics) == (
        summary.coverage,
        summary.diagnostics,
    )
    for arguments in (
        (case, settings._replace(member_count=21)),
        (make_small_case(8, 0.2), settings),
    ):
        with pytest.raises(AssertionError, match="cache miss"):
            References(tmp_path).get_esmda_summary(*arguments)
