"""Learned priors: the annealing, its passes and its warm starts, against exact posteriors."""

import copy
import dataclasses
import itertools

import msgspec
import numpy as np
import pytest
import torch

from ldps_engine import Engine, Observations
from ldps_engine._runtime import checksum
from ldps_engine.model.manifest import Sampler
from ldps_engine.sensors import locate
from ldps_export import export_onnx
from ldps_export.networks.diffusion import ALPHA_BAR
from reference.reference_annealing import run_annealing
from reference.reference_initial_fit import LbfgsSolver, run_initial_fit
from reference.reference_samplers import ReferenceModel, draw_philox_normal
from support.linear_problem import LinearProblem, MixtureDenoiser

SEPARATION, MODE_STD = 0.95, 0.3
LATENT_SHAPE = (1, 4, 6)


def create_engine(problem, relaxation, steps=100, backend="cpu"):
    sampler = Sampler(steps=steps, relaxation=relaxation)
    manifest = msgspec.structs.replace(problem.model.manifest, sampler=sampler)
    return Engine(dataclasses.replace(problem.model, manifest=manifest), backend, threads=1)


@pytest.fixture(scope="module")
def weak_problem():
    """Two noisy readings, which leave both modes probable."""
    return LinearProblem(SEPARATION, MODE_STD, 2, 1.0)


@pytest.fixture(scope="module")
def precise_problem():
    """Six precise readings, which select a mode."""
    return LinearProblem(SEPARATION, MODE_STD, 6, 0.03)


class CurvedSurrogate(torch.nn.Module):
    def forward(self, log_k):
        return log_k + 0.3 * (3 * log_k.flip(-1)).sin()


@pytest.fixture(scope="module")
def curved_problem(precise_problem):
    """The prior and the wells of `precise_problem`, with a nonlinear surrogate."""
    problem = copy.copy(precise_problem)
    graph = export_onnx(CurvedSurrogate(), torch.zeros(1, *LATENT_SHAPE))
    problem.model = dataclasses.replace(
        problem.model, graphs=problem.model.graphs | {"surrogate": graph}
    )
    return problem


def make_curved_wells(problem, sigma):
    """Return the exact readings of the upper mode's mean in `curved_problem`."""
    truth, wells = torch.full((1, *LATENT_SHAPE), SEPARATION), problem.make_wells(problem.x)
    value = locate(wells, problem.model).read(CurvedSurrogate()(truth), truth)[0]
    return Observations(x=wells.x, y=wells.y, value=value, sigma=sigma, kind=problem.kind)


def make_upper_mode_readings(problem):
    return problem.operator @ problem.component_mean


def make_reference_prior(problem, z):
    """Return the draw b for the standard normal `z`, and `run_annealing`'s prior arguments."""
    mode_mean = problem.component_mean
    covariance = torch.tensor(problem.prior_covariance + np.outer(mode_mean, mode_mean))
    variance, eigenvectors = torch.linalg.eigh(covariance)
    denoiser = MixtureDenoiser(mode_mean, problem.prior_covariance).double()

    def denoise(noisy_x, t):
        a = ALPHA_BAR[t].item()
        return noisy_x - (1 / a - 1) ** 0.5 * denoiser(a**0.5 * noisy_x[None], torch.tensor([t]))[0]

    b = eigenvectors / variance.sqrt() @ eigenvectors.T @ z
    return b, {"denoise": denoise, "alpha_bar": ALPHA_BAR.double(), "covariance": covariance}


def count_sampler_gradients(engine, wells, sample_count, **options):
    """Return the mean gradient count of samples 1 to `sample_count` − 1, without the set-up."""
    first, total = (
        engine.invert(wells, count, **options).settings["gradients"] * count
        for count in (1, sample_count)
    )
    return (total - first) / (sample_count - 1)


@pytest.mark.parametrize(
    ("steps", "model_relaxation", "expected_relaxation", "is_warm"),
    [(1, 0, 0, False), (12, 0, 0, False), (25, 0.1, 0.2, False), (9, 0.3, 0.6, True)],
)
def test_the_annealing_matches_the_reference(
    precise_problem, steps, model_relaxation, expected_relaxation, is_warm
):
    problem, seed, sample_index = precise_problem, 2**40 + 3, 0 if is_warm else 2**33
    value = make_upper_mode_readings(problem)
    start = (problem.component_mean + 0.01 * np.cos(np.arange(24))).astype(np.float32)
    posterior = create_engine(problem, model_relaxation).invert(
        problem.make_wells(value),
        1,
        seed,
        steps=steps,
        first_sample=sample_index,
        start=start.reshape(1, *LATENT_SHAPE) if is_warm else None,
    )

    def draw_normal(draw_index, count=24):
        signs = draw_philox_normal(checksum(start.tobytes()), sample_index, 0, count).sign()
        normal = draw_philox_normal(seed, sample_index, draw_index, count).double()
        return normal * signs if is_warm else normal

    b, prior = make_reference_prior(problem, draw_normal(0))
    covariance = prior["covariance"]
    jacobian = torch.tensor(problem.operator / problem.sigma[:, None])
    perturbed_data = torch.tensor(value / problem.sigma) + draw_normal(1, len(value))

    def optimize(proximal_center, precision):  # G is linear, so one step reaches the optimum
        return torch.linalg.solve(
            precision + jacobian.T @ jacobian,
            precision @ proximal_center + jacobian.T @ perturbed_data,
        )

    expected = run_annealing(
        torch.tensor(start).double() if is_warm else optimize(covariance @ b, covariance.inverse()),
        b,
        **prior,
        optimize=optimize,
        jacobian=jacobian,
        steps=steps,
        k=1 - expected_relaxation,
        noises=map(draw_normal, itertools.count(2)),
        is_continuation=is_warm,
    )
    assert posterior.samples.ravel() == pytest.approx(expected.numpy(), abs=2e-3)


def test_the_annealing_of_a_nonlinear_problem_matches_the_reference(curved_problem):
    problem, sigma, steps = curved_problem, 0.3, 10
    engine, wells = create_engine(problem, 0.1, steps), make_curved_wells(problem, sigma)
    map_point, jacobian, row_basis = engine._runtime.best_fit(engine._to_native_wells(wells))
    to_latent = np.vstack([problem.model.arrays["latent_basis"], np.eye(24)])
    map_point, jacobian, row_basis = (
        torch.tensor(array).double()
        for array in (
            map_point @ to_latent,
            jacobian.reshape(-1, len(to_latent)) @ to_latent,
            row_basis.reshape(-1, len(wells)),
        )
    )
    model = ReferenceModel({"surrogate": CurvedSurrogate()}, problem.model, wells)
    z, xi = draw_philox_normal(0, 0, 0, 24).double(), draw_philox_normal(0, 0, 1, 6).double()
    b, prior = make_reference_prior(problem, z)

    def compute_residual(x):
        return model.compute_residual(x.reshape(model.latent_shape))[0] / sigma

    setup = prior["covariance"], map_point, jacobian, row_basis
    x, _ = run_initial_fit(compute_residual, *setup, z=z, xi=xi, steps=0, is_fixed=True)
    solver = LbfgsSolver(
        lambda x: (compute_residual(x) - xi).square().sum() / 2,
        x,
        jacobian,
        trust_radius=prior["covariance"].trace().sqrt() / 2,
    )

    def optimize(proximal_center, precision):
        solver.iterate(proximal_center, precision)
        return solver.x

    expected = run_annealing(
        x,
        b,
        **prior,
        optimize=optimize,
        jacobian=jacobian,
        steps=steps,
        k=0.9,
        noises=(draw_philox_normal(0, 0, index, 24).double() for index in itertools.count(2)),
        is_continuation=False,
    )
    samples = engine.invert(wells, 1, steps=steps).samples
    assert samples.ravel() == pytest.approx(expected.numpy(), abs=2e-3)


@pytest.fixture(scope="module")
def sample_two_modes(weak_problem):
    """Return a function from a reading to the mean of each of 1,500 sampled fields."""
    engine, field_means = Engine(weak_problem.model), {}

    def get_field_means(reading):
        if reading not in field_means:
            wells = weak_problem.make_wells(np.full(2, reading))
            field_means[reading] = engine.invert(wells, 1500).samples.mean(axis=(1, 2))
        return field_means[reading]

    return get_field_means


@pytest.mark.parametrize("reading", [-0.5, 0.0, 0.3])
def test_rto_samples_the_diffusion_prior_and_not_its_gaussian_fit(
    weak_problem, sample_two_modes, reading
):
    upper_probability, _, covariance = weak_problem.compute_posterior(np.full(2, reading))
    field_means = sample_two_modes(reading)
    assert np.mean(np.abs(field_means) < 0.4) < 0.02  # the Gaussian fit puts 40% there
    assert field_means[field_means > 0].std() == pytest.approx(np.sqrt(covariance.mean()), rel=0.15)
    assert np.mean(field_means > 0) == pytest.approx(upper_probability, abs=0.07)
    # Weak data shift the modes' probabilities by at least half of the exact shift.
    shift, exact_shift = np.mean(field_means > 0) - 0.5, upper_probability - 0.5
    assert shift == pytest.approx(0.75 * exact_shift, abs=0.25 * abs(exact_shift) + 0.03)


@pytest.mark.xfail(strict=True, reason="the data act through a Gaussian step: 0.33 for 0.28")
def test_a_modes_probability_is_exact_to_two_standard_errors(weak_problem, sample_two_modes):
    upper_probability, _, _ = weak_problem.compute_posterior(np.full(2, -0.5))
    assert np.mean(sample_two_modes(-0.5) > 0) == pytest.approx(upper_probability, abs=0.024)


@pytest.mark.parametrize(
    ("model_steps", "steps", "expected_steps"),
    [(270, None, 48), (600, None, 100), (20, None, 20), (270, 70, 70)],
)
def test_an_easy_sample_takes_the_short_pass(precise_problem, model_steps, steps, expected_steps):
    engine = create_engine(precise_problem, 0.3, model_steps)
    wells = precise_problem.make_wells(make_upper_mode_readings(precise_problem))
    gradient_count = count_sampler_gradients(engine, wells, 4, steps=steps)
    assert gradient_count == pytest.approx(expected_steps + 1.5)  # the start, and the prediction


@pytest.mark.parametrize("is_seed_constant", [True, False])
def test_a_chain_of_warm_starts_keeps_the_exact_posterior(precise_problem, is_seed_constant):
    engine = create_engine(precise_problem, 0.3)
    value = make_upper_mode_readings(precise_problem)
    wells = precise_problem.make_wells(value)
    _, (mean, _), covariance = precise_problem.compute_posterior(value)
    posterior = engine.invert(wells, 200)
    for link in range(1, 9):
        posterior = engine.invert(wells, 200, 0 if is_seed_constant else link, start=posterior)
    assert posterior.settings["gradients"] < 20
    variance, eigenvectors = np.linalg.eigh(covariance)
    whitened = (posterior.samples.reshape(-1, 24) - mean) @ eigenvectors / np.sqrt(variance)
    assert np.abs(whitened.mean(axis=0)).max() < 0.3
    assert whitened.std(axis=0) == pytest.approx(1, abs=0.2)


def test_warm_starts_keep_the_variance_of_latents_of_equal_variance():
    problem = LinearProblem(0.0, 1.0, 6, 0.03)
    value = make_upper_mode_readings(problem)
    arrays = problem.model.arrays | {"gaussian_families": np.array(False)}  # forces annealing
    problem.model = dataclasses.replace(problem.model, arrays=arrays)
    engine, wells = create_engine(problem, 0.3), problem.make_wells(value)
    posterior = engine.invert(wells, 300)
    for _ in range(4):
        posterior = engine.invert(wells, 300, start=posterior)
    assert posterior.settings["gradients"] < 20
    covariance = problem.compute_posterior(value)[2]
    assert np.sum(posterior.std**2) == pytest.approx(np.trace(covariance), rel=0.08)


def test_a_start_that_contradicts_the_data_gives_the_cold_result(precise_problem):
    engine = create_engine(precise_problem, 0.3)
    value = make_upper_mode_readings(precise_problem)
    lower_mode = engine.invert(precise_problem.make_wells(-value), 8)
    wells = precise_problem.make_wells(value)
    assert engine.invert(wells, 8, start=lower_mode).samples == pytest.approx(
        engine.invert(wells, 8).samples, abs=0.02
    )


def test_samples_beyond_the_rows_of_a_start_are_drawn_cold(precise_problem):
    engine = create_engine(precise_problem, 0.3)
    wells = precise_problem.make_wells(make_upper_mode_readings(precise_problem))
    cold = engine.invert(wells, 5)
    warm = engine.invert(wells, 5, start=cold.latents[:2])
    differences = np.abs(warm.samples - cold.samples).max(axis=(1, 2))
    assert (differences < 0.02).tolist() == [False, False, True, True, True]


def test_a_start_that_weak_data_could_not_move_gives_the_cold_result(weak_problem):
    engine, wells = Engine(weak_problem.model), weak_problem.make_wells(np.full(2, -0.5))
    upper_mode = np.full((8, *LATENT_SHAPE), SEPARATION, np.float32)
    assert engine.invert(wells, 8, start=upper_mode).samples == pytest.approx(
        engine.invert(wells, 8).samples, abs=0.02
    )


def test_a_pass_that_few_samples_need_runs_in_a_smaller_batch(precise_problem):
    pytest.importorskip("onnxruntime")
    wells = precise_problem.make_wells(make_upper_mode_readings(precise_problem))
    start = np.full((64, *LATENT_SHAPE), SEPARATION, np.float32)
    start[3::9] *= -1  # these 7 rows take the short pass of 48 steps, and the others 16 steps
    engine = create_engine(precise_problem, 0.3)
    # Its batches hold 8 samples per thread.
    batched = Engine(engine.model, "onnxruntime", threads=8).invert(wells, 64, start=start)
    sequential = engine.invert(wells, 64, start=start)
    assert batched.samples == pytest.approx(sequential.samples, abs=0.02)
    assert batched.latents.ravel() == pytest.approx(batched.samples.ravel())
    assert batched.settings["gradients"] < 1.5 * sequential.settings["gradients"]


def test_the_pass_of_a_sample_does_not_depend_on_its_batch(precise_problem):
    pytest.importorskip("onnxruntime")  # it runs all samples in one batch
    wells = precise_problem.make_wells(make_upper_mode_readings(precise_problem))
    start = np.full((4, *LATENT_SHAPE), SEPARATION, np.float32)
    start[1::2] *= -1  # these rows take the short pass, and the others continue
    batched, sequential = (
        create_engine(precise_problem, 0.3, backend=backend).invert(wells, 4, start=start).samples
        for backend in ("onnxruntime", "cpu")
    )
    assert batched == pytest.approx(sequential, abs=0.02)


@pytest.mark.parametrize(("sigma", "expected_steps"), [(0.3, 48), (3e-4, 270)])
def test_only_a_strongly_nonlinear_sample_takes_the_full_pass(
    curved_problem, sigma, expected_steps
):
    engine, wells = (
        create_engine(curved_problem, 0.3, 270),
        make_curved_wells(curved_problem, sigma),
    )
    gradient_count = count_sampler_gradients(engine, wells, 9, check=False)
    assert gradient_count == pytest.approx(expected_steps, rel=0.1)
