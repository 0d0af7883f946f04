"""Complete models on a GPU, against the CPU backend."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gpus import DEVICES, IS_EMULATED, PRECISIONS, needs_gpu

from bench.speed.workloads import WORKLOADS
from ldps_engine import DeviceError, Engine, ModelError
from ldps_engine.engine import GUIDANCE_RULES
from support import exponential_problem
from support.backend_parity import compute_relative_error

pytestmark = needs_gpu

TOLERANCES = {"fp32": 2e-4, "bf16": 0.15, "fp16": 0.04}
WORKLOAD_NAMES = "shipped", "paper", "vit", "deeponet", "full-space", "paper-vit", "paper-deeponet"


def replace_arrays(model, **arrays):
    return dataclasses.replace(model, arrays=model.arrays | arrays)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", ["shipped"] if IS_EMULATED else WORKLOAD_NAMES)
def test_misfit_gradient_matches_the_cpu(name, precision):
    workload = WORKLOADS[name]()
    cpu, gpu = Engine(workload.model, "cpu"), Engine(workload.model, "cuda", precision)
    for batch_size in (2,) if IS_EMULATED else (1, 33):
        z = np.random.default_rng(0).standard_normal((batch_size, *workload.model.manifest.latent))
        results = (engine.misfit_gradient(z, 100, workload.wells) for engine in (gpu, cpu))
        for result, expected in zip(*results, strict=True):
            assert compute_relative_error(result, expected) < TOLERANCES[precision]


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("sampler", ["rto", "ldps"])
def test_samplers_match_the_cpu(model, wells, sampler, precision):
    # With this seed no step is near its limit of acceptance, where rounding would decide it.
    options = {"sampler": sampler, "steps": 12, "first_sample": 2**33, "check": False}
    expected = Engine(model, "cpu").invert(wells, 3, 6, **options)
    engine = Engine(model, "cuda", precision, device=DEVICES[-1])
    posterior = engine.invert(wells, 3, 6, **options)
    assert compute_relative_error(posterior.samples, expected.samples) < TOLERANCES[precision]
    assert (posterior.settings["backend"], posterior.settings["precision"]) == ("cuda", precision)
    np.testing.assert_array_equal(engine.invert(wells, 3, 6, **options).samples, posterior.samples)


def test_metropolis_moves_match_the_cpu():
    model = exponential_problem.make_model()
    engines = Engine(model, "cuda", "fp32"), Engine(model, "cpu")
    assert compute_relative_error(*map(exponential_problem.run_fixed_moves, engines)) < 1e-3


@pytest.mark.parametrize("rule", GUIDANCE_RULES)
def test_guidance_rules_match_the_cpu(model, wells, rule):
    options = {"sampler": f"ldps:{rule}", "steps": 3, "check": False}
    engines = Engine(model, "cuda", "fp32"), Engine(model, "cpu")
    assert (
        compute_relative_error(*(engine.invert(wells, 2, **options).samples for engine in engines))
        < 2e-3
    )


def test_samples_in_one_batch_draw_families_independently(model, wells):
    family_arrays = {
        name: np.stack([array, array]) for name, array in model.arrays.items() if "latent_" in name
    }
    family_arrays["latent_mean"][1] += 0.05
    mixture_model = replace_arrays(model, **family_arrays)
    gpu, cpu = (
        engine.invert(wells, 6, steps=6, check=False)
        for engine in (Engine(mixture_model, "cuda", "fp32"), Engine(mixture_model, "cpu"))
    )
    assert 0.2 < gpu.settings["family_0"] < 0.8
    assert compute_relative_error(gpu.samples, cpu.samples) < 2e-3


def test_prior_samples_and_surrogate_match_the_cpu(model):
    cpu, gpu = Engine(model, "cpu"), Engine(model, "cuda", "fp32")
    fields = cpu.sample_prior(2, steps=8)
    assert compute_relative_error(gpu.sample_prior(2, steps=8), fields) < 1e-4
    assert compute_relative_error(gpu.forward(fields), cpu.forward(fields)) < 1e-5


def test_concurrent_inversions_on_one_engine(model, wells):
    engine = Engine(model, "cuda")

    def draw_samples(sample_count):
        return engine.invert(wells, sample_count, sampler="ldps", steps=4, check=False).samples

    with ThreadPoolExecutor(3) as pool:
        for samples in pool.map(draw_samples, [1, 2, 2, 3, 1, 3]):
            assert compute_relative_error(samples, draw_samples(3)[: len(samples)]) < 1e-4


def test_an_interrupt_stops_the_run_and_leaves_the_engine_usable(model, wells):
    engine = Engine(model, "cuda")
    expected = engine.invert(wells, 1, sampler="ldps", steps=3).samples

    def raise_interrupt(fraction):
        if fraction > 0:
            assert fraction < 0.9
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        engine.invert(wells, 1 if IS_EMULATED else 20_000, sampler="ldps", progress=raise_interrupt)
    np.testing.assert_array_equal(
        engine.invert(wells, 1, sampler="ldps", steps=3).samples, expected
    )


def test_profile_reports_positive_times_and_the_cpu_flop_count(model, wells):
    rows = Engine(model, "cuda").profile(wells, 2)
    assert all(seconds > 0 for _, seconds, _ in rows)
    flops = sum(flops for *_, flops in Engine(model, "cpu").profile(wells, 1))
    assert sum(flops for *_, flops in rows) == flops


@pytest.mark.parametrize(
    ("surrogate_error", "precision"), [(None, "fp32"), (1e-5, "fp32"), (0.02, "fp16")]
)
def test_auto_selects_fp16_only_well_below_the_surrogate_error(model, surrogate_error, precision):
    if surrogate_error:
        model = replace_arrays(
            model, surrogate_error=np.full((1, 12, 16), surrogate_error, np.float32)
        )
    engine = Engine(model)
    assert (engine.backend, engine.precision) == ("cuda", precision)


@pytest.mark.parametrize("precision", ["auto", *PRECISIONS])
def test_wrong_check_values_are_rejected(model, precision):
    wrong_epsilon = model.arrays["check_epsilon"] * 1.1
    model = replace_arrays(
        model, check_epsilon=wrong_epsilon, surrogate_error=np.ones((1, 12, 16), np.float32)
    )
    with pytest.raises(ModelError, match=r"denoiser does not reproduce .* on cuda"):
        Engine(model, "cuda", precision)


def test_the_error_names_a_missing_device(model):
    with pytest.raises(DeviceError, match="no GPU 99"):
        Engine(model, device=99)
