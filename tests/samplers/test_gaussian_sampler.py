"""Gaussian priors: their detection, Laplace draws, early stopping and warm starts."""

import dataclasses

import numpy as np
import pytest
import torch

from ldps_engine import Engine, Model, Observations
from ldps_engine._runtime import has_bf16, isas
from ldps_engine.demo import demo_case
from ldps_engine.sensors import locate
from ldps_export import export_onnx
from reference.reference_initial_fit import run_initial_fit
from reference.reference_samplers import ReferenceModel, draw_philox_normal
from support.linear_problem import LinearProblem, MixtureDenoiser, make_gaussian_fit_arrays

SEED, FIRST_SAMPLE = 2**40 + 3, 2**33


class TinyProblem:
    """The tiny networks under a Gaussian prior. Nonlinearity grows as `sigma` falls."""

    def __init__(self, model_path, networks):
        rng = np.random.default_rng(0)
        basis = np.linalg.qr(rng.standard_normal((24, 5)))[0]
        self.mean = rng.normal(0, 0.1, 24)
        self.covariance = 0.7 * np.eye(24) + basis * [4, 3, 2, 1, 0.5] @ basis.T
        model = Model.load(model_path)
        arrays = make_gaussian_fit_arrays(self.mean, self.covariance, 5)
        arrays["gaussian_families"] = np.array(True)
        self.model = dataclasses.replace(model, arrays=model.arrays | arrays)
        self.networks, self.engine = networks, Engine(self.model)
        self.x, self.y = rng.random((2, 9))
        truth = rng.multivariate_normal(self.mean, self.covariance).reshape(1, 2, 3, 4)
        self.field = networks["decoder"](torch.tensor(truth).float())

    def make_wells(self, sigma):
        locations = {"x": self.x, "y": self.y, "kind": ["head"] * 7 + ["log_k"] * 2}
        sensors = locate(Observations(**locations, value=self.x, sigma=sigma), self.model)
        value = sensors.read(self.networks["surrogate"](self.field), self.field)[0]
        return Observations(**locations, value=value, sigma=sigma)


@pytest.fixture(scope="module")
def tiny_problem(tiny_model, tiny_networks):
    return TinyProblem(tiny_model, tiny_networks)


@pytest.mark.parametrize(
    ("sigma", "steps", "expected_start"),
    [
        (0.5, None, "accepted"),
        (0.05, None, "laplace"),
        (0.15, 1, "laplace"),
        (0.15, 6, "laplace"),
        (0.005, 4, "tempered"),
        (0.005, 12, "tempered"),
    ],
)
def test_samples_match_the_reference(tiny_problem, sigma, steps, expected_start):
    engine, wells = tiny_problem.engine, tiny_problem.make_wells(sigma)
    posterior = engine.invert(wells, 3, SEED, steps=steps, first_sample=FIRST_SAMPLE)
    map_point, jacobian, row_basis = engine._runtime.best_fit(engine._to_native_wells(wells))
    to_latent = np.vstack([tiny_problem.model.arrays["latent_basis"], np.eye(24)])
    mean, *setup = (
        torch.tensor(array).float()
        for array in (
            tiny_problem.mean,
            tiny_problem.covariance,
            map_point @ to_latent,
            jacobian.reshape(-1, 29) @ to_latent,
            row_basis.reshape(-1, 9),
        )
    )
    reference = ReferenceModel(tiny_problem.networks, tiny_problem.model, wells)

    def compute_residual(x):
        return reference.compute_residual((mean + x).reshape(reference.latent_shape))[0] / sigma

    starts = []
    for index, latent in enumerate(posterior.latents, FIRST_SAMPLE):
        expected, start = run_initial_fit(
            compute_residual,
            *setup,
            z=draw_philox_normal(SEED, index, 0, 24),
            xi=draw_philox_normal(SEED, index, 1, 9),
            steps=steps or tiny_problem.model.manifest.sampler.steps,
            is_fixed=steps is not None,
        )
        assert latent.ravel() == pytest.approx((mean + expected).numpy(), abs=3e-3)
        starts.append(start)
    assert expected_start in starts

    # The MAP estimate is within one posterior standard deviation of the optimum.
    covariance, map_point = setup[:2]
    exact_jacobian = torch.func.jacrev(compute_residual)(map_point)
    gradient = exact_jacobian.T @ compute_residual(map_point) + covariance.inverse() @ map_point
    hessian = exact_jacobian.T @ exact_jacobian + covariance.inverse()
    assert gradient @ hessian.inverse() @ gradient < 1.5


def test_a_sample_does_not_depend_on_the_starts_of_its_batch(tiny_problem):
    pytest.importorskip("onnxruntime")  # it runs all samples in one batch
    engine, wells = Engine(tiny_problem.model, "onnxruntime"), tiny_problem.make_wells(0.05)
    batched = engine.invert(wells, 12, steps=5).latents
    separate = [engine.invert(wells, 1, steps=5, first_sample=i).latents[0] for i in range(12)]
    assert batched == pytest.approx(np.array(separate), abs=1e-3)


def count_gradients(posterior):
    return posterior.settings["gradients"] * len(posterior.samples)


@pytest.mark.parametrize(("steps", "expected_count"), [(None, 0.5), (7, 8)])
def test_a_linear_problem_takes_one_forward_pass_a_sample_unless_steps_are_given(
    steps, expected_count
):
    problem = LinearProblem(0, 1, 8, 0.1)
    engine, wells = Engine(problem.model), problem.make_wells(problem.operator @ np.ones(24))
    few, many = (count_gradients(engine.invert(wells, count, steps=steps)) for count in (1, 11))
    assert (many - few) / 10 == pytest.approx(expected_count, abs=0.01)


@pytest.mark.parametrize(("separation", "is_gaussian"), [(0, True), (3, False)])
def test_one_bimodal_direction_makes_a_prior_non_gaussian(separation, is_gaussian):
    problem, component_mean = LinearProblem(0, 1, 3, 1), np.zeros(24)
    component_mean[7] = separation
    covariance = np.diag(np.linspace(0.5, 3, 24))
    denoiser = MixtureDenoiser(component_mean, covariance)
    graph = export_onnx(denoiser, torch.zeros(1, 1, 4, 6), torch.zeros(1))
    fit = make_gaussian_fit_arrays(np.zeros(24), covariance + np.diag(component_mean**2), 23)
    model = Model(
        problem.model.manifest,
        problem.model.graphs | {"denoiser": graph},
        problem.model.arrays | fit,
    )
    posterior = Engine(model).invert(problem.make_wells(np.zeros(3)), 20)
    assert (posterior.settings["gradients"] < 5) == is_gaussian


@pytest.fixture(scope="module")
def shipped_engine():
    return Engine("darcy-gaussian")


@pytest.mark.skipif(not has_bf16(isas()[0]), reason="this processor has no AVX-512 BF16")
def test_bf16_rounding_does_not_hide_a_gaussian_prior(shipped_engine):
    posterior = Engine(shipped_engine.model, "cpu", "bf16").invert(demo_case()[1], 16)
    assert posterior.settings["gradients"] < 20


def select_wells(wells, count):
    return Observations(
        x=wells.x[:count], y=wells.y[:count], value=wells.value[:count], sigma=wells.sigma[:count]
    )


@pytest.mark.parametrize("start_seed", [0, 1])
def test_a_warm_start_gives_the_cold_ensemble_with_fewer_gradients(shipped_engine, start_seed):
    wells = demo_case()[1]
    previous = shipped_engine.invert(select_wells(wells, len(wells) - 8), 16, start_seed)
    wells = select_wells(wells, len(wells))
    cold, warm = (shipped_engine.invert(wells, 16, start=start) for start in (None, previous))
    assert np.std(warm.samples - cold.samples) < 0.25 * cold.std.mean()
    assert count_gradients(warm) < 0.6 * count_gradients(cold)


@pytest.mark.parametrize("value", [-20, 1e4])
def test_an_implausible_start_gives_the_cold_ensemble(shipped_engine, value):
    wells = demo_case()[1]
    start = np.full((1, *shipped_engine.model.manifest.latent), value)
    cold, warm = (shipped_engine.invert(wells, 4, start=latents) for latents in (None, start))
    assert np.std(warm.samples - cold.samples) < 0.25 * cold.std.mean()


def test_a_warm_start_continues_only_samples_with_the_same_random_numbers(shipped_engine):
    wells = select_wells(demo_case()[1], 6)
    cold = shipped_engine.invert(wells, 8)
    same, other = (
        shipped_engine.invert(wells, 8, start=shipped_engine.invert(wells, 8, seed))
        for seed in (0, 1)
    )
    assert count_gradients(same) < 0.5 * count_gradients(cold)
    for warm in same, other:
        assert np.std(warm.samples - cold.samples) < 0.25 * cold.std.mean()
