"""Inversion with the flow solver as the forward model, whose posterior excludes dry fields."""

import numpy as np
import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from ldps_engine import Engine, InputError, Model, ModelError, SamplingError
from ldps_engine.cli import app
from support.flow_models import PUMPED_CELL, SIDE, PumpedAquifer

WET_RATE, DRYING_RATE = 5.0, 45.0
WELL_CELLS = np.array([1, 6, 13])
TIMES = (50.0, 150.0, 400.0)


def make_case(aquifer, sigma, seed=0):
    """Return wells that read a valid draw from the prior, away from the pumped cell."""
    solution = aquifer.solve(aquifer.prior.draw_fields(400, seed))
    heads = solution.states[solution.status == "valid"][0, WELL_CELLS]
    return aquifer.make_wells(WELL_CELLS, heads, sigma)


def compute_reference_moments(aquifer, wells):
    """Return the mean and the standard deviation of ln K by importance sampling."""
    fields = aquifer.prior.draw_fields(60_000, seed=9).reshape(-1, SIDE**2)
    solution = aquifer.solve(fields)
    chi2 = np.sum(((solution.states[:, WELL_CELLS] - wells.value) / wells.sigma) ** 2, axis=1)
    weights = np.exp(-chi2 / 2) * (solution.status == "valid")
    assert weights.sum() ** 2 / np.sum(weights**2) > 1000
    mean = np.average(fields, 0, weights)
    return mean, np.sqrt(np.average((fields - mean) ** 2, 0, weights))


@pytest.fixture(scope="module")
def drying_aquifer():
    return PumpedAquifer(DRYING_RATE)


@pytest.fixture(scope="module")
def drying_engine(drying_aquifer):
    return Engine(drying_aquifer.model, threads=1)


@pytest.fixture(scope="module")
def weak_case(drying_aquifer):
    wells = make_case(drying_aquifer, sigma=1.0)
    return wells, *compute_reference_moments(drying_aquifer, wells)


@pytest.mark.parametrize(
    ("sampler", "is_gaussian"), [("rto", True), ("rto", False), ("mcmc", True)]
)
def test_the_posterior_is_truncated_to_wet_fields(drying_aquifer, weak_case, sampler, is_gaussian):
    wells, mean, std = weak_case
    engine = Engine(PumpedAquifer(DRYING_RATE, is_gaussian=is_gaussian).model, threads=1)
    posterior = engine.invert(wells, 300, sampler=sampler)
    solution = drying_aquifer.solve(posterior.samples)
    assert set(solution.status) == {"valid"}
    np.testing.assert_allclose(posterior.predicted, solution.states[:, WELL_CELLS], atol=1e-4)
    np.testing.assert_array_equal(posterior.sigma, wells.sigma)
    assert np.abs((posterior.mean.ravel() - mean) / std).max() < 0.25
    np.testing.assert_allclose(posterior.std.ravel(), std, rtol=0.17)


def test_samples_are_found_where_the_best_fit_and_most_draws_are_dry():
    aquifer = PumpedAquifer(DRYING_RATE * 1.75)
    wells = aquifer.make_wells([0], [10.0], 1.0)  # a fixed head, which carries no information
    assert aquifer.solve(np.zeros((1, SIDE**2))).status == ["dry"]
    posterior = Engine(aquifer.model, threads=2).invert(wells, 20)
    assert set(aquifer.solve(posterior.samples).status) == {"valid"}
    assert posterior.settings["invalid_draws"] > 0.95 / 0.05 * 20


def test_an_aquifer_that_is_always_dry_is_an_error():
    aquifer = PumpedAquifer(1e4)
    with pytest.raises(SamplingError, match=r"0 of 1,0\d\d draws have a valid flow solution"):
        Engine(aquifer.model).invert(aquifer.make_wells([0], [10.0], 1.0), 64)


@pytest.mark.parametrize("is_gaussian", [True, False])
@pytest.mark.parametrize("sigma", [0.01, 0.3])
def test_a_sample_does_not_depend_on_its_batch_or_lane(is_gaussian, sigma):
    aquifer = PumpedAquifer(DRYING_RATE, is_gaussian=is_gaussian)
    wells = make_case(aquifer, sigma)
    ensemble = Engine(aquifer.model, threads=2).invert(wells, 19, 3)
    engine = Engine(aquifer.model, threads=1)
    for first, count in (0, 1), (7, 1), (10, 7):
        part = engine.invert(wells, count, 3, first_sample=first)
        np.testing.assert_array_equal(part.samples, ensemble.samples[first : first + count])
        np.testing.assert_array_equal(part.predicted, ensemble.predicted[first : first + count])


def test_a_warm_start_gives_valid_samples_that_fit(drying_aquifer, drying_engine):
    wells = make_case(drying_aquifer, 0.05)
    start = drying_engine.invert(wells.select_rows([0, 1]), 24)
    posterior = drying_engine.invert(wells, 24, start=start)
    assert set(drying_aquifer.solve(posterior.samples).status) == {"valid"}
    assert posterior.chi2 < 2


def test_forward_rejects_a_dry_field_and_the_prior_has_none(drying_aquifer, drying_engine):
    fields = drying_engine.sample_prior(12, steps=20)
    expected = drying_aquifer.solve(fields).states.reshape(fields.shape)
    np.testing.assert_allclose(drying_engine.forward(fields), expected, rtol=1e-6)
    fields[9] = -1
    with pytest.raises(SamplingError, match="field 9 has no valid flow solution: a cell runs dry"):
        drying_engine.forward(fields)
    fields[2] = 1e4
    with pytest.raises(SamplingError, match="field 2 has no valid flow solution: the solve failed"):
        drying_engine.forward(fields)


def test_the_misfit_gradient_matches_finite_differences():
    aquifer = PumpedAquifer(WET_RATE)
    engine, wells = Engine(aquifer.model), make_case(aquifer, 0.1)
    z, direction = aquifer.prior.draw_fields(2, seed=4)

    def compute_misfit(step):
        heads = aquifer.solve([z + step * direction]).states[0, WELL_CELLS]
        return np.sum((heads - wells.value) ** 2)

    _, gradient = engine.misfit_gradient(z[None], None, wells)
    expected = (compute_misfit(1e-3) - compute_misfit(-1e-3)) / 2e-3
    assert np.sum(gradient * direction) == pytest.approx(expected, rel=2e-3)


def test_transient_readings_and_hydrographs_are_the_solvers():
    aquifer = PumpedAquifer(WET_RATE, TIMES)
    [truth] = aquifer.solve(aquifer.prior.draw_fields(1)).states.reshape(1, len(TIMES), -1)
    times = [50, 275, 400]
    value = np.interp(times, TIMES, truth[:, PUMPED_CELL])
    wells = aquifer.make_wells([PUMPED_CELL] * 3, value, 0.01, time=times)
    engine = Engine(aquifer.model)
    posterior = engine.invert(wells, 5)
    states = aquifer.solve(posterior.samples).states.reshape(5, len(TIMES), -1)
    expected = [np.interp(times, TIMES, series) for series in states[:, :, PUMPED_CELL]]
    np.testing.assert_allclose(posterior.predicted, expected, atol=1e-4)
    np.testing.assert_allclose(posterior.hydrographs.values[0], states[..., PUMPED_CELL], atol=1e-4)
    np.testing.assert_allclose(
        engine.forward(posterior.samples).reshape(states.shape), states, 1e-6
    )


def test_check_values_come_from_the_solver_unless_they_are_dry(drying_aquifer):
    model, z = drying_aquifer.model, np.zeros((2, 1, SIDE, SIDE))
    fields = z + np.array([1, -1]).reshape(2, 1, 1, 1)
    solution = drying_aquifer.solve(fields)
    assert list(solution.status) == ["valid", "dry"]
    arrays = {"check_z": z, "check_t": np.zeros(2, int), "check_epsilon": z, "check_log_k": fields}

    def load_with_errors(errors):
        states = (solution.states + np.array(errors)[:, None]).reshape(z.shape)
        all_arrays = model.arrays | arrays | {"check_state": states}
        return Engine(Model(model.manifest, model.graphs, all_arrays, flow=model.flow))

    load_with_errors([0, 1])
    with pytest.raises(ModelError, match="the flow solver does not reproduce"):
        load_with_errors([0.1, 0])


@pytest.mark.parametrize(
    "options",
    [
        {"backend": "cuda"},
        {"backend": "onnxruntime"},
        {"backend": "tensorrt"},
        {"device": 0},
        {"precision": "bf16"},
    ],
)
def test_options_that_need_a_network_name_the_setting(drying_aquifer, options):
    with pytest.raises(InputError, match='kind = "network"'):
        Engine(drying_aquifer.model, **options)


def test_inconsistent_flow_problems_are_rejected(drying_aquifer):
    model = drying_aquifer.model
    manifest, graphs, arrays = model.manifest, model.graphs, model.arrays
    with pytest.raises(ModelError, match="not both"):
        Model(manifest, graphs | {"surrogate": graphs["denoiser"]}, arrays, flow=model.flow)
    with pytest.raises(ModelError, match="surrogate_error describes a surrogate"):
        Model(manifest, graphs, arrays | {"surrogate_error": np.ones((1, 4, 4))}, flow=model.flow)
    output = replace(manifest.outputs[0], times=TIMES, modes=2)
    with pytest.raises(ModelError, match="one for each of its 3 times"):
        Model(replace(manifest, outputs=(output,)), graphs, arrays, flow=model.flow)
    with pytest.raises(ModelError, match="maps 16 values to 48, and the manifest needs 16 to 16"):
        Engine(Model(manifest, graphs, arrays, flow=PumpedAquifer(1, TIMES).model.flow))
    with pytest.raises(ModelError, match="flow problem"):
        Engine(Model(manifest, graphs, arrays, flow=model.flow[:-9]))


def test_the_commands_describe_profile_and_compile_the_model(drying_aquifer, tmp_path):
    def run_ldps(*arguments):
        return CliRunner().invoke(app, list(map(str, arguments)))

    for _ in range(2):  # a model file may replace another
        drying_aquifer.model.save(path := tmp_path / "pumped.ldps")
    assert Model.load(path).flow == drying_aquifer.model.flow
    assert "solved exactly" in run_ldps("info", path).stdout
    assert "flow adjoint" in run_ldps("profile", path, "--steps", 1).stdout
    result = run_ldps("compile", path, "--target", "onnx", "-o", tmp_path / "graphs")
    assert result.exit_code != 0 and 'kind = "network"' in " ".join(result.stderr.split())
