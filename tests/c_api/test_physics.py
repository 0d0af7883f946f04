"""A Python physics callback that replaces the surrogate."""

import threading

import numpy as np
import pytest
import torch

from examples.embed.exact_physics import build_darcy_physics
from ldps_engine import Engine, InputError, Observations, SamplingError
from ldps_engine.demo import demo_case
from ldps_engine.sensors import locate
from ldps_export.darcy import DarcySolution


@pytest.fixture(scope="module")
def engine(tiny_model):
    return Engine(tiny_model, "cpu", threads=2)


@pytest.fixture(scope="module")
def wells():
    x, y, value = np.random.default_rng(1).random((3, 6))
    return Observations(x, y, 0.1 * value, sigma=0.03, kind=["head"] * 4 + ["log_k"] * 2)


@pytest.mark.parametrize("sampler", ["rto", "ldps"])
def test_the_surrogate_as_a_callback_gives_the_same_samples(engine, wells, tiny_networks, sampler):
    sensors, threads = locate(wells, engine.model), set()
    index, weight = torch.tensor(sensors.index).long(), torch.tensor(sensors.weight)

    def evaluate_surrogate(field):
        threads.add(threading.current_thread())
        x = torch.tensor(field).float().requires_grad_()
        y = (tiny_networks["surrogate"](x[None, None]).ravel()[index] * weight).sum(1)
        return y.detach(), lambda cotangent: torch.autograd.grad(
            y, x, torch.tensor(cotangent), True
        )[0]

    actual, expected = (
        engine.invert(wells, 3, sampler=sampler, steps=9, physics=callback)
        for callback in (evaluate_surrogate, None)
    )
    np.testing.assert_allclose(actual.samples, expected.samples, atol=1e-3)
    np.testing.assert_allclose(actual.predicted, expected.predicted, atol=1e-4)
    assert threads == {threading.current_thread()} and actual.settings["physics"] == "given"


def test_the_exact_darcy_solver_recovers_the_field():
    engine, (truth, wells) = Engine("darcy-gaussian", "cpu"), demo_case()
    wells = Observations(wells.x[:48], wells.y[:48], wells.value[:48], sigma=wells.sigma[:48])
    posterior = engine.invert(wells, 1, steps=30, physics=build_darcy_physics(wells, engine.model))
    solver_readings = locate(wells, engine.model).read(DarcySolution(posterior.samples[0]).head)
    np.testing.assert_allclose(posterior.predicted[0], solver_readings, rtol=1e-6)
    np.testing.assert_array_equal(posterior.sigma, wells.sigma)  # excludes the surrogate's error
    assert posterior.chi2 < 2 and np.linalg.norm(posterior.mean - truth) < 0.25 * np.linalg.norm(
        truth
    )


@pytest.mark.parametrize(
    ("physics", "error", "message"),
    [
        ("darcy", InputError, "must be a function"),
        (lambda field: np.ones(6), InputError, "predictions and a function"),
        (lambda field: (np.ones(4), print), InputError, r"predictions .* \(6,\), not .* \(4,\)"),
        (
            lambda field: (np.ones(6), lambda cotangent: field.T),
            InputError,
            r"gradient .* \(12, 16\)",
        ),
        (lambda field: (np.full(6, np.nan), print), SamplingError, "prediction .* in round 0"),
        (
            lambda field: (np.ones(6), lambda cotangent: field * np.inf),
            SamplingError,
            "gradient .* in round 1",
        ),
        (lambda field: (np.ones(6), lambda cotangent: 1 / 0), ZeroDivisionError, "zero"),
    ],
)
def test_a_failing_callback_reports_its_cause(engine, wells, physics, error, message):
    with pytest.raises(error, match=message):
        engine.invert(wells, 1, steps=3, physics=physics)
