"""Shared tests that compare a backend built on an external library with the CPU backend."""

import gc
import os
import signal
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from bench.speed.workloads import WORKLOADS
from ldps_engine import Engine, Model, ModelError, Observations
from ldps_engine.demo import MODEL, demo_case
from ldps_engine.engine import GUIDANCE_RULES
from support import exponential_problem


def compute_relative_error(result, expected):
    """Return the L2 norm of `result - expected`, relative to that of `expected`."""
    return np.linalg.norm(result - expected) / np.linalg.norm(expected)


def draw_normal(*shape):
    """Return standard normal float32 values of `shape`, from a fixed seed."""
    return np.random.default_rng(2).standard_normal(shape, np.float32)


def make_mixed_wells(scale=1):
    """Return seven head and two log_k observations, with values multiplied by `scale`."""
    rng = np.random.default_rng(1)
    x, y, value = rng.random((3, 9))
    kind = ["head"] * 7 + ["log_k"] * 2
    sigma = rng.uniform(0.01, 0.03, 9)
    return Observations(x=x, y=y, value=0.1 * scale * value, sigma=sigma, kind=kind)


class Parity:
    """Subclasses define the fixture `load_engine`: a function (model, **options) -> Engine."""

    @pytest.fixture(scope="class")
    @classmethod
    def engine(cls, load_engine, tiny_model):
        return load_engine(tiny_model)

    @pytest.fixture(scope="class")
    @classmethod
    def cpu_engine(cls, tiny_model):
        return Engine(tiny_model, "cpu")

    @pytest.fixture(scope="class")
    @classmethod
    def shipped_case(cls, load_engine):
        """Return the tested and CPU engines for the demo model, and its observations."""
        return load_engine(MODEL), Engine(MODEL, "cpu"), demo_case()[1]

    @pytest.mark.parametrize("sample_count", [1, 5, 601])  # 601 ends in a partial batch
    def test_forward(self, engine, cpu_engine, sample_count):
        fields = draw_normal(sample_count, 12, 16)
        assert compute_relative_error(engine.forward(fields), cpu_engine.forward(fields)) < 1e-5

    def test_sample_prior(self, engine, cpu_engine):
        result, expected = (
            candidate.sample_prior(19, 4, steps=9, first_sample=2)
            for candidate in (engine, cpu_engine)
        )
        assert compute_relative_error(result, expected) < 1e-4

    @pytest.mark.parametrize("timestep", [None, 0, 640])
    def test_misfit_gradient(self, engine, cpu_engine, timestep):
        z = draw_normal(19, 2, 3, 4)
        results, expected = (
            candidate.misfit_gradient(z, timestep, make_mixed_wells())
            for candidate in (engine, cpu_engine)
        )
        assert max(map(compute_relative_error, results, expected)) < 1e-4

    @pytest.mark.parametrize("name", ["paper", "vit", "deeponet", "full-space"])
    def test_benchmark_models(self, load_engine, name):
        workload = WORKLOADS[name]()
        z = draw_normal(2, *workload.model.manifest.latent)
        engines = load_engine(workload.model), Engine(workload.model, "cpu")
        results, expected = (
            candidate.misfit_gradient(z, 300, workload.wells) for candidate in engines
        )
        assert max(map(compute_relative_error, results, expected)) < 1e-4

    @pytest.mark.parametrize("sampler", ["rto", "ldps"])
    def test_samplers_on_the_shipped_model(self, shipped_case, sampler):
        *engines, wells = shipped_case
        options = {"sampler": sampler, "steps": 4, "first_sample": 7, "check": False}
        result, expected = (candidate.invert(wells, 3, 5, **options) for candidate in engines)
        assert compute_relative_error(result.samples, expected.samples) < 2e-3
        assert compute_relative_error(result.predicted, expected.predicted) < 2e-3
        assert result.settings["backend"] == engines[0].backend != "cpu"

    def test_default_sampler_without_stored_statistics(self, engine, cpu_engine):
        result, expected = (
            candidate.invert(make_mixed_wells(), 3, steps=4).samples
            for candidate in (engine, cpu_engine)
        )
        assert compute_relative_error(result, expected) < 2e-3

    @pytest.mark.parametrize("rule", GUIDANCE_RULES)
    def test_guidance_rules(self, engine, cpu_engine, rule):
        options = {"sampler": f"ldps:{rule}", "steps": 4}
        result, expected = (
            candidate.invert(make_mixed_wells(), 3, **options).samples
            for candidate in (engine, cpu_engine)
        )
        assert compute_relative_error(result, expected) < 2e-3

    def test_markov_chains(self, load_engine):
        model = exponential_problem.make_model()
        engines = load_engine(model), Engine(model, "cpu")
        assert compute_relative_error(*map(exponential_problem.run_fixed_moves, engines)) < 1e-3
        posterior = engines[0].invert(
            exponential_problem.make_wells(), 300, sampler="mcmc", ess=200
        )
        assert exponential_problem.compute_distribution_error(posterior.samples) < 0.13

    def test_explicit_initial_noise(self, engine, cpu_engine):
        options = {"sampler": "ldps", "steps": 7, "initial_noise": draw_normal(19, 2, 3, 4)}
        result, expected = (
            candidate.invert(make_mixed_wells(), 19, **options)
            for candidate in (engine, cpu_engine)
        )
        assert compute_relative_error(result.samples, expected.samples) < 1e-4

    def test_repeated_vjps_use_the_forward_pass_of_the_same_stream(self, engine, cpu_engine):
        z, dy = draw_normal(2, 2, 3, 24)

        def compute_vjps(engine):
            streams = [engine._runtime.open(3) for _ in z]
            for stream, x, timestep in zip(streams, z, (200, 500), strict=True):
                stream.forward("denoiser", x, timestep)
                stream.forward("decoder", -x, 0)
            return np.array(
                [stream.vjp("denoiser", cotangent) for cotangent in dy for stream in streams]
            )

        assert compute_relative_error(compute_vjps(engine), compute_vjps(cpu_engine)) < 1e-5

    def test_threads_share_an_engine(self, engine):
        def draw_samples(seed):
            return engine.invert(make_mixed_wells(), 3, seed, sampler="ldps", steps=20).samples

        with ThreadPoolExecutor(4) as pool:
            concurrent = list(pool.map(draw_samples, range(8)))
        sequential = map(draw_samples, range(8))
        assert max(map(compute_relative_error, concurrent, sequential)) < 1e-5

    def test_profile_lists_each_graph(self, engine):
        names, seconds, flops = zip(*engine.profile(make_mixed_wells(), 2), strict=True)
        networks = ["denoiser", "decoder", "surrogate"]
        forward_names = [f"{network} forward" for network in networks]
        vjp_names = [f"{network} vjp" for network in reversed(networks)]
        assert list(names) == forward_names + vjp_names
        assert min(seconds) > 0 and sum(flops) == pytest.approx(sum(engine.flops.values()))

    def test_progress_increases_to_one_and_callback_can_cancel(self, engine):
        fractions = []
        engine.invert(make_mixed_wells(), 2, sampler="ldps", steps=50, progress=fractions.append)
        assert fractions == sorted(fractions) and fractions[0] < 0.1 and fractions[-1] == 1
        with pytest.raises(ZeroDivisionError):
            engine.invert(make_mixed_wells(), 2, sampler="ldps", progress=lambda _: 1 / 0)

    def test_sigint_stops_a_run_and_leaves_the_engine_usable(self, engine):
        expected = engine.sample_prior(2, steps=3)
        signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        start_time = time.monotonic()
        with pytest.raises(KeyboardInterrupt):
            engine.invert(make_mixed_wells(), 100_000, sampler="ldps")
        assert time.monotonic() - start_time < 20  # an uninterrupted run would take minutes
        assert compute_relative_error(engine.sample_prior(2, steps=3), expected) < 1e-6

    def test_wrong_check_values_are_rejected(self, load_engine, engine):
        model = engine.model
        arrays = model.arrays | {"check_state": model.arrays["check_state"] * 1.02}
        with pytest.raises(ModelError, match=f"surrogate does not reproduce .* {engine.backend}"):
            load_engine(Model(model.manifest, model.graphs, arrays))

    def test_deleted_engine_is_garbage_collected(self, load_engine, tiny_model):
        engine = load_engine(tiny_model)
        engine.sample_prior(1, steps=1)
        runtime = weakref.ref(engine._runtime)
        del engine
        gc.collect()  # does not detect reference cycles that pass through C++
        assert runtime() is None
