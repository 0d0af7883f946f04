"""The engine against its PyTorch reference, and its guarantees on seeds, threads and errors."""

import dataclasses
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import msgspec
import numpy as np
import pytest
import torch
from torch import nn

from bench.speed.workloads import WORKLOADS
from ldps_engine import Engine, InputError, Model, ModelError, Observations, SamplingError
from ldps_engine.model.manifest import Field, Guidance, Output
from ldps_export import export_onnx
from reference import reference_samplers
from support.native_network import list_isas


@pytest.fixture(scope="module")
def engine(tiny_model):
    return Engine(tiny_model, threads=2)


@pytest.fixture(scope="module")
def wells():
    rng = np.random.default_rng(1)
    x, y, value = rng.random((3, 9))
    kind = ["head"] * 7 + ["log_k"] * 2
    return Observations(x=x, y=y, value=0.1 * value, sigma=rng.uniform(0.01, 0.03, 9), kind=kind)


def draw_noise(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(2))


def compute_relative_error(result, expected):
    return np.linalg.norm(result - np.asarray(expected)) / np.linalg.norm(expected)


def replace_graph(model, name, module, *inputs):
    """Return `model` with `module` as its graph `name`, and without check values."""
    arrays = {key: array for key, array in model.arrays.items() if not key.startswith("check")}
    return Model(model.manifest, model.graphs | {name: export_onnx(module, *inputs)}, arrays)


@pytest.mark.parametrize("name", ["shipped", "paper", "vit", "deeponet", "full-space"])
def test_misfit_gradient_matches_autograd(name):
    workload = WORKLOADS[name]()
    reference = reference_samplers.ReferenceModel(workload.networks, workload.model, workload.wells)
    # White noise of unit size, as a field, would overflow the trained surrogate's gradient.
    z = draw_noise(2, *workload.model.manifest.latent) * (0.1 if name == "full-space" else 1)
    expected = {t: reference.compute_misfit_gradient(z, t) for t in (None, 20, 500)}
    for isa in list_isas():
        engine = Engine(workload.model, precision="fp32", isa=isa)
        for t, expected_arrays in expected.items():
            for result, expected_array in zip(
                engine.misfit_gradient(z, t, workload.wells), expected_arrays, strict=True
            ):
                assert compute_relative_error(result, expected_array) < 1e-4, (isa, t)


@pytest.mark.parametrize("steps", [1, 2, 7, 19])
def test_paper_sampler_matches_the_reference(engine, tiny_networks, wells, steps):
    z = draw_noise(3, 2, 3, 4)
    post = engine.invert(wells, 3, sampler="ldps", steps=steps, initial_noise=z)
    heads = wells.is_head
    gamma = np.sqrt(np.mean(wells.sigma[heads] ** 2) / np.mean(wells.value[heads] ** 2))
    zeta = 0.04 + (0.5 - 0.04) * (9 / 192) / (9 / 192 + 38 * gamma**2)
    reference = reference_samplers.ReferenceModel(tiny_networks, engine.model, wells)
    rule = partial(
        reference_samplers.compute_normalized_correction,
        zeta=zeta,
        weights=torch.tensor(1 / wells.sigma).float(),
    )
    expected = reference_samplers.sample_ldps(reference, z, steps, rule)
    assert compute_relative_error(post.samples, expected[:, 0]) < 1e-4


def test_forward_and_prior_match_pytorch(engine, tiny_networks, wells):
    fields = draw_noise(5, 12, 16)
    assert (
        compute_relative_error(
            engine.forward(fields), tiny_networks["surrogate"](fields[:, None])[:, 0]
        )
        < 1e-5
    )
    unguided = engine.invert(wells, 4, 9, sampler="ldps", steps=30, guidance=Guidance(0, 0))
    np.testing.assert_array_equal(engine.sample_prior(4, 9, steps=30), unguided.samples)


def test_forward_accepts_nan_in_inactive_cells_only(engine, wells):
    mask = np.ones((1, 12, 16), bool)
    mask[0, 0, 0] = False
    masked = Engine(dataclasses.replace(engine.model, arrays=engine.model.arrays | {"mask": mask}))
    post = masked.invert(wells, 2, sampler="ldps", steps=2, check=False)
    finite_samples = post.get_finite_samples()
    np.testing.assert_array_equal(masked.forward(post.samples), engine.forward(finite_samples))
    assert np.isnan(post.samples[:, 0, 0]).all()
    finite_samples[:, 0, 0] = 3
    np.testing.assert_array_equal(masked.forward(finite_samples), engine.forward(finite_samples))
    finite_samples[1, 5, 5] = np.nan
    with pytest.raises(InputError, match=r"log_k\[1\]"):
        masked.forward(finite_samples)


def test_initial_noise_is_standard_normal(tiny_model):
    class ZeroDenoiser(nn.Module):  # ε = 0, so one step returns z / √a
        def forward(self, z, t):
            return z * 0 * t[:, None, None, None]

    model = Model.load(tiny_model)
    manifest = msgspec.structs.replace(model.manifest, latent=(1, 12, 16))
    graphs = {
        "denoiser": export_onnx(ZeroDenoiser(), torch.zeros(1, 1, 12, 16), torch.zeros(1)),
        "surrogate": model.graphs["surrogate"],
    }
    draws = Engine(Model(manifest, graphs, {"alpha_bar": np.ones(1)})).sample_prior(1000, 3)
    draws = draws.reshape(1000, -1)
    assert [np.mean(draws**k) for k in (1, 2, 3, 4)] == pytest.approx([0, 1, 0, 3], abs=0.07)
    assert np.abs(np.corrcoef(draws.T) - np.eye(192)).max() < 0.17
    assert np.abs(np.corrcoef(draws) - np.eye(1000)).max() < 0.42


@pytest.mark.parametrize("sampler", ["rto", "ldps"])
def test_sample_i_depends_on_the_seed_and_i_alone(sampler):
    workload = WORKLOADS["shipped"]()

    def draw_samples(threads, samples, first=0, seed=5):
        engine = Engine(workload.model, threads=threads)
        options = {"sampler": sampler, "steps": 12, "first_sample": first, "check": False}
        return engine.invert(workload.wells, samples, seed, **options).samples

    all_samples = draw_samples(1, 5)
    np.testing.assert_array_equal(draw_samples(2, 5), all_samples)
    np.testing.assert_array_equal(draw_samples(2, 1), all_samples[:1])
    np.testing.assert_array_equal(draw_samples(7, 2, first=3), all_samples[3:])
    assert compute_relative_error(all_samples[0], all_samples[1]) > 1e-3
    assert compute_relative_error(draw_samples(1, 1, seed=6), all_samples[:1]) > 1e-3


@pytest.mark.parametrize("sampler", ["ldps", "rto"])
def test_samples_in_one_batch_of_a_large_network_are_independent(tiny_model, wells, sampler):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        layers = nn.Linear(192, 3000), nn.Tanh(), nn.Linear(3000, 3000), nn.Linear(3000, 192)
    large_network = nn.Sequential(nn.Flatten(), *layers[:3], nn.Tanh(), layers[3])
    large_network.append(nn.Unflatten(1, (1, 12, 16))).eval()
    base_model = Model.load(tiny_model)
    graphs = base_model.graphs | {
        "surrogate": export_onnx(large_network, torch.zeros(2, 1, 12, 16))
    }
    engine = Engine(
        Model(base_model.manifest, graphs, {"alpha_bar": base_model.arrays["alpha_bar"]}), threads=2
    )

    def draw_samples(samples, first=0):
        options = {"sampler": sampler, "steps": 4, "first_sample": first, "check": False}
        return engine.invert(wells, samples, **options).samples

    np.testing.assert_array_equal(
        draw_samples(7), np.concatenate([draw_samples(1, i) for i in range(7)])
    )


def test_equivalent_noise_and_sigma_give_equal_samples(engine):
    x, y, value = np.random.default_rng(0).random((3, 6))
    sigma = 0.05 * np.sqrt(np.mean(value**2))
    relative, absolute = (
        engine.invert(
            Observations(x=x, y=y, value=value, **noise_arguments), 2, steps=20, check=False
        ).samples
        for noise_arguments in ({"noise": 0.05}, {"sigma": sigma})
    )
    np.testing.assert_array_equal(relative, absolute)


@pytest.mark.parametrize("sampler", ["rto", "ldps"])
@pytest.mark.parametrize(("gain", "datum"), [(1e-9, 0), (1e6, 0), (3.28, 100)])
def test_samples_are_invariant_to_the_units_and_datum_of_heads(
    engine, tiny_networks, sampler, gain, datum
):
    x, y, value = np.random.default_rng(0).random((3, 6))

    def invert(gain, datum):
        class ConvertedSurrogate(nn.Module):
            def __init__(self):
                super().__init__()
                self.inner = tiny_networks["surrogate"]

            def forward(self, field):
                return gain * self.inner(field) + datum

        model = replace_graph(
            engine.model, "surrogate", ConvertedSurrogate(), torch.zeros(1, 1, 12, 16)
        )
        outputs = (Output("head", natural_zero=False, spread=0.1 * gain),)
        model = dataclasses.replace(
            model, manifest=msgspec.structs.replace(model.manifest, outputs=outputs)
        )
        wells = Observations(x=x, y=y, value=0.1 * gain * value + datum, sigma=0.02 * gain)
        return Engine(model).invert(wells, 2, sampler=sampler, steps=40).samples

    assert compute_relative_error(invert(gain, datum), invert(1, 0)) < 2e-4


def test_readings_of_a_linear_field_do_not_depend_on_its_units(engine, tiny_networks):
    class ScaledNetwork(nn.Module):
        def __init__(self, name, input_scale, output_scale):
            super().__init__()
            self.inner = tiny_networks[name]
            self.input_scale, self.output_scale = input_scale, output_scale

        def forward(self, x):
            return self.output_scale * self.inner(self.input_scale * x)

    def compute_sigma(gain):
        base_model = engine.model
        z, k = (torch.from_numpy(base_model.arrays[name]) for name in ("check_z", "check_log_k"))
        graphs = {
            "decoder": export_onnx(ScaledNetwork("decoder", 1.0, gain), z),
            "surrogate": export_onnx(ScaledNetwork("surrogate", 1 / gain, 1.0), gain * k),
        }
        arrays = {"check_log_k": gain * k.numpy(), "decoder_error": np.float32(1e-6 * gain)}
        manifest = msgspec.structs.replace(base_model.manifest, unknown=Field("linear"))
        model = Model(manifest, base_model.graphs | graphs, base_model.arrays | arrays)
        wells = Observations([0.3], [0.4], [0.1 * gain], sigma=0, kind="log_k")
        return Engine(model).invert(wells, 1, sampler="ldps", steps=2).sigma / gain

    np.testing.assert_allclose(compute_sigma(1e-5), compute_sigma(2.0), rtol=1e-5)


def test_threads_share_an_engine_without_the_gil(engine, wells):
    expected = engine.invert(wells, 3, steps=50).samples
    with ThreadPoolExecutor(4) as pool:
        for post in pool.map(lambda _: engine.invert(wells, 3, steps=50), range(8)):
            np.testing.assert_array_equal(post.samples, expected)


def test_progress_rises_to_one(engine, wells):
    fractions = []
    engine.invert(wells, 40, sampler="ldps", progress=fractions.append)
    assert fractions == sorted(fractions) and fractions[0] < 0.1 and fractions[-1] == 1


def test_ctrl_c_stops_a_long_run(engine, wells):
    # The timer's thread can only fire if the run has released the GIL.
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    start = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        engine.invert(wells, 100_000, sampler="ldps")
    assert time.monotonic() - start < 20  # an uninterrupted run would take many minutes


def test_a_nan_names_its_sample_and_step(engine, wells):
    class NanDenoiser(nn.Module):
        def forward(self, z, t):
            return z + 1e-3 * (t[:, None, None, None] - 500).log()

    model = replace_graph(
        engine.model, "denoiser", NanDenoiser(), torch.zeros(1, 2, 3, 4), torch.zeros(1)
    )
    with pytest.raises(SamplingError, match=r"sample 7 .* at step 6 of 10"):
        Engine(model).invert(wells, 1, sampler="ldps", steps=10, first_sample=7, check=False)


def test_a_constant_misfit_gives_prior_samples(engine, wells):
    class ConstantSurrogate(nn.Module):
        def forward(self, field):
            return field.clamp(50, 60)

    constant_engine = Engine(
        replace_graph(engine.model, "surrogate", ConstantSurrogate(), torch.zeros(1, 1, 12, 16))
    )
    heads = Observations(x=wells.x, y=wells.y, value=wells.value, sigma=0.1)
    post = constant_engine.invert(heads, 2, sampler="ldps", steps=10, check=False)
    np.testing.assert_array_equal(post.samples, constant_engine.sample_prior(2, steps=10))


def test_wrong_check_values_are_rejected(engine):
    arrays = engine.model.arrays | {"check_state": engine.model.arrays["check_state"] * 1.02}
    with pytest.raises(ModelError, match="surrogate does not reproduce"):
        Engine(dataclasses.replace(engine.model, arrays=arrays))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"samples": 0}, "samples"),
        ({"samples": 10**12}, "samples"),
        ({"samples": 2.5}, "samples"),
        ({"seed": -1}, "seed"),
        ({"steps": 0}, "steps"),
        ({"sampler": "ldps", "steps": 1001}, "steps"),
        ({"sampler": "gibbs"}, "sampler"),
        ({"first_sample": -1}, "first_sample"),
        ({"samples": 2, "initial_noise": np.zeros((3, 2, 3, 4))}, "3 rows for 2"),
        ({"samples": 1, "initial_noise": np.full((1, 2, 3, 4), np.nan)}, "NaN"),
        ({"samples": 1, "initial_noise": np.zeros((1, 24))}, "shape"),
    ],
)
def test_the_error_names_an_invalid_argument(engine, wells, options, cause):
    with pytest.raises(InputError, match=cause):
        engine.invert(wells, **options)
