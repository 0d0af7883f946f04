"""Markov chains: the move, the diagnostics, and both samplers against quadrature."""

import dataclasses
import threading
from functools import partial

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.signal import lfilter

from ldps_engine import Engine, InputError, _runtime
from reference.reference_hmc import apply_move
from reference.reference_samplers import draw_philox_normal
from support.exponential_problem import (
    CELLS,
    COVARIANCE,
    PRIOR,
    READINGS,
    compute_distribution_error,
    make_model,
    make_wells,
    run_physics,
)
from support.gaussian_priors import build_graph


@pytest.fixture(scope="module")
def engine():
    return Engine(make_model(), threads=1)


@pytest.mark.parametrize("draw_count", [4, 9, 50, 501])
@pytest.mark.parametrize("correlation", [-0.7, 0, 0.6, 0.99])
def test_diagnostics_match_arviz(draw_count, correlation):
    rng = np.random.default_rng(draw_count)
    chains = lfilter([1], [1, -correlation], rng.standard_normal((4, draw_count)))
    chains[0] *= 2  # only the folded R-hat detects a difference of scale
    chains = chains.round(1).astype(np.float32)  # ties, as rejections produce
    r_hat, ess = _runtime.diagnose_chains(chains)
    assert r_hat == pytest.approx(array_stats.rhat(chains.astype(float)), rel=1e-5)
    assert ess == pytest.approx(array_stats.ess(chains.astype(float)), rel=1e-4)


def test_chains_that_never_move_have_not_converged():
    assert _runtime.diagnose_chains(np.ones((4, 10))) == (np.inf, 1)


def test_moves_match_the_reference(engine):
    native_wells = engine._to_native_wells(make_wells())
    map_point, jacobian, *_ = engine._runtime.best_fit(native_wells)
    to_latent = np.vstack([engine.model.arrays["latent_basis"][0], np.eye(9)])
    variance, eigenvectors = np.linalg.eigh(COVARIANCE)
    root = eigenvectors * variance**0.5 @ eigenvectors.T
    center = np.linalg.solve(root, map_point @ to_latent)
    _, singular_values, axes = np.linalg.svd(jacobian.reshape(-1, 17) @ to_latent @ root, False)
    scale = np.eye(9) + axes.T * (1 / np.hypot(1, singular_values) - 1) @ axes

    def compute_potential(u):
        readings, compute_vjp = run_physics((PRIOR.mean + root @ u).reshape(3, 3))
        residual = readings - READINGS
        return (u @ u + residual @ residual) / 2, u + root @ compute_vjp(residual).ravel()

    def draw_normal(sample_index, draw_index, count):
        return draw_philox_normal(7, sample_index, draw_index, count).double().numpy()

    starts = center + np.random.default_rng(0).standard_normal((12, 9)) @ scale
    results = engine._runtime.take_moves(native_wells, PRIOR.mean + starts @ root, 7, 0.7, 3, 2)
    accepted_count = 0
    for i, (u, result) in enumerate(zip(starts, results.reshape(-1, 9), strict=True)):
        for move_index in range(2):
            previous, draw = u, partial(draw_normal, i)
            u = apply_move(compute_potential, u, center, scale, 0.7, 3, move_index, draw)
            accepted_count += u is not previous
        assert result == pytest.approx(PRIOR.mean + root @ u, abs=2e-3)
    assert 12 <= accepted_count < 24


def test_the_default_corrects_the_bias_of_the_optimizer(engine):
    corrected = engine.invert(make_wells(), 600)
    optimized = engine.invert(make_wells(), 600, steps=20)
    assert corrected.settings["moves"] > 0 and "moves" not in optimized.settings
    assert "not_mixed" not in [warning.code for warning in corrected.warnings]
    assert compute_distribution_error(corrected.samples) < 0.075
    assert compute_distribution_error(optimized.samples) > 0.1


def test_a_corrected_sample_depends_on_its_seed_and_index_alone(engine):
    ensemble = engine.invert(make_wells(), 6, seed=3)
    part = Engine(engine.model, threads=3).invert(make_wells(), 2, seed=3, first_sample=4)
    assert part.settings["moves"] == ensemble.settings["moves"] > 0
    assert np.array_equal(part.samples, ensemble.samples[4:])


def test_precise_data_that_keep_the_jacobian_constant_get_no_moves(engine):
    settings = engine.invert(make_wells(sigma=0.01), 4).settings
    assert settings["moves"] == 0 and 0 < settings["nonlinearity"] < 0.1


def test_mcmc_matches_quadrature(engine):
    posterior = engine.invert(make_wells(), 3000, sampler="mcmc", ess=3000)
    assert posterior.ess >= 3000 and posterior.r_hat < 1.01 and not posterior.warnings
    assert compute_distribution_error(posterior.samples) < 0.04
    assert np.array_equal(posterior.latents.ravel(), posterior.samples.ravel())


@pytest.mark.parametrize("sample_count", [1, 13])
def test_mcmc_is_reproducible_for_any_thread_count(engine, sample_count):
    first, second, reseeded = (
        instance.invert(make_wells(), sample_count, seed, sampler="mcmc")
        for instance, seed in ((engine, 0), (Engine(engine.model, threads=3), 0), (engine, 1))
    )
    assert np.array_equal(first.samples, second.samples) and first.ess == second.ess >= 400
    assert len(np.unique([first.samples, reseeded.samples], axis=0)) == 2
    assert len(np.unique(first.samples, axis=0)) == sample_count


def test_a_proposal_that_is_not_finite_is_rejected_on_the_calling_thread(engine):
    threads, values = set(), []

    def physics(field):
        threads.add(threading.get_ident())
        values.append(field[2, 2])
        return run_physics(field, max_value=1.5)

    posterior = Engine(engine.model, threads=2).invert(
        make_wells(), 400, sampler="mcmc", ess=100, physics=physics
    )
    assert 1 < posterior.samples[:, 2, 2].max() <= 1.5 < max(values)
    assert threads == {threading.get_ident()}


@pytest.mark.parametrize("options", [{}, {"sampler": "mcmc", "ess": 100}])
def test_the_work_limit_ends_in_a_warning(engine, options):
    # A precise sum of exponentials confines the posterior to a thin, curved manifold.
    surrogate = build_graph(
        "(float[1,1,3,3] x) => (float[1,1,3,3] y)",
        "s = Mul(x, rate) e = Exp(s) y = MatMul(e, ones)",
        rate=5,
        ones=np.ones((3, 3)),
    )
    model = dataclasses.replace(engine.model, graphs=engine.model.graphs | {"surrogate": surrogate})
    wells = make_wells(sigma=[1, 1e-3])
    posterior = Engine(model, threads=1).invert(wells, 1, check=False, **options)
    [warning] = [warning for warning in posterior.warnings if warning.code == "not_mixed"]
    assert ("100,000 gradients" if options else "4,000 gradients") in warning.message
    assert posterior.settings["gradients"] < 200_000


@pytest.mark.parametrize("sampler", ["rto", "mcmc"])
def test_progress_is_monotonic_and_cancels(engine, sampler):
    fractions = []
    engine.invert(make_wells(), 4, sampler=sampler, progress=fractions.append)
    assert fractions == sorted(fractions) and fractions[-1] == 1

    def cancel_in_the_chains(fraction):
        if next(call_indices) == len(fractions) // 2:
            raise KeyboardInterrupt

    call_indices = iter(range(len(fractions)))
    with pytest.raises(KeyboardInterrupt):
        engine.invert(make_wells(), 4, sampler=sampler, progress=cancel_in_the_chains)


def test_mcmc_samples_a_mixture_whose_probable_families_are_gaussian():
    engine = Engine(make_model((-0.5, 0.5, -30), (True, True, False)), threads=1)
    wells = make_wells(value=[0, 0], kind="log_k")
    posterior = engine.invert(wells, 4000, sampler="mcmc")
    gain = np.linalg.solve(COVARIANCE[np.ix_(CELLS, CELLS)] + np.eye(2), COVARIANCE[CELLS])
    variance = np.diag(COVARIANCE - COVARIANCE[:, CELLS] @ gain) + (0.5 - 0.5 * gain.sum(0)) ** 2
    assert posterior.mean == pytest.approx(0, abs=0.06)
    assert posterior.std.ravel() ** 2 == pytest.approx(variance, rel=0.1)

    with pytest.raises(InputError, match=r"needs a prior with a density.*family 2"):
        engine.invert(make_wells(value=[-30, -30], kind="log_k"), sampler="mcmc")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ess": 99}, "ess must be an integer from 100 to 1,000,000, not 99"),
        ({"sampler": "rto", "ess": 400}, "ess applies only to .*mcmc.*sampler is 'rto'"),
        ({"sampler": "mcmc:dps"}, "only the sampler ldps takes a guidance rule"),
        ({"first_sample": 5}, "first_sample is 5"),
        ({"initial_noise": np.zeros((1, 1, 3, 3))}, "initial_noise does not apply"),
        ({"start": np.zeros((1, 1, 3, 3))}, "start does not apply"),
    ],
)
def test_invalid_options_are_rejected(engine, options, message):
    with pytest.raises(InputError, match=message):
        engine.invert(make_wells(), 1, **{"sampler": "mcmc"} | options)
