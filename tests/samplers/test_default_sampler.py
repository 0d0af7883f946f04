"""The default sampler against exact posteriors, on the shipped models, and on bad data."""

import dataclasses

import numpy as np
import pytest
import torch

from bench.common.cases import make_case
from ldps_engine import Engine, InputError, Observations, SamplingError
from ldps_engine._runtime import has_bf16, isas
from ldps_engine.demo import demo_case
from ldps_engine.sensors import locate
from ldps_export import export_onnx
from ldps_export.darcy import DarcySolution
from reference import reference_samplers
from support.linear_problem import LinearProblem, MixtureDenoiser


def test_the_reference_generator_is_philox():
    # Random123's known answer for a zero counter and key starts 6627e8d5, e169c58d.
    radius = np.sqrt(-2 * np.log(0x6627E8D5 / 2**32))
    expected = radius * np.cos(2 * np.pi * 0xE169C58D / 2**32)
    assert reference_samplers.draw_philox_normal(0, 0, 0, 1)[0] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("well_count", "sigma", "has_stored_fit"),
    [(5, 0.2, True), (12, 1e-4, True), (400, 0.5, True), (5, 0.2, False)],
)
@pytest.mark.parametrize("steps", [None, 30])
def test_a_linear_gaussian_posterior_is_sampled_exactly(well_count, sigma, has_stored_fit, steps):
    problem, rng = LinearProblem(0, 1, well_count, sigma, has_stored_fit), np.random.default_rng(2)
    value = problem.operator @ rng.multivariate_normal(np.zeros(24), problem.prior_covariance)
    value += problem.sigma * rng.standard_normal(well_count)
    _, (mean, _), covariance = problem.compute_posterior(value)
    samples = Engine(problem.model).invert(problem.make_wells(value), 1500, steps=steps).samples
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), (samples.reshape(-1, 24) - mean).T)
    assert np.abs(whitened.mean(1)).max() < (0.1 if has_stored_fit else 0.25)
    assert np.linalg.eigvalsh(np.cov(whitened)) == pytest.approx(
        1, abs=0.3 if has_stored_fit else 0.7
    )


def test_a_nan_is_an_error_that_names_its_step():
    class NanDenoiser(MixtureDenoiser):
        def forward(self, z, t):
            return super().forward(z, t) + 1e-6 * (t[:, None, None, None] - 50).log()

    problem = LinearProblem(0.95, 0.3, 3, 1.0)
    graph = export_onnx(
        NanDenoiser(problem.component_mean, problem.prior_covariance),
        torch.zeros(1, 1, 4, 6),
        torch.zeros(1),
    )
    model = dataclasses.replace(problem.model, graphs=problem.model.graphs | {"denoiser": graph})
    with pytest.raises(SamplingError, match=r"sample 0 .* at step 2\d of 30"):
        Engine(model).invert(problem.make_wells(np.zeros(3)), 1, steps=30)


@pytest.fixture(scope="module")
def shipped_engine():
    return Engine("darcy-gaussian")


def test_the_shipped_ensemble_is_accurate_and_calibrated(shipped_engine):
    truth, wells = demo_case()
    posterior = shipped_engine.invert(wells)
    error = np.sqrt(np.mean((posterior.mean - truth) ** 2))
    assert error < 0.1 * truth.std() and 0.5 < np.sqrt(np.mean(posterior.std**2)) / error < 2
    assert posterior.member_chi2.max() < 1.7 and posterior.settings["gradients"] < 6


@pytest.mark.parametrize(("well_count", "gamma"), [(4, 0.01), (16, 0.001)])
def test_few_precise_wells_are_fitted_with_a_calibrated_std(shipped_engine, well_count, gamma):
    cases = [make_case("darcy-gaussian", "validation", 20 + i, well_count, gamma) for i in range(8)]
    posteriors = [shipped_engine.invert(case.wells, 5, case.index) for case in cases]
    chi2 = np.array([posterior.member_chi2 for posterior in posteriors])
    assert np.median(chi2) < 1.5 and chi2.max() < 20
    squared_errors = [
        (posterior.mean - case.truth) ** 2
        for posterior, case in zip(posteriors, cases, strict=True)
    ]
    assert (
        0.7
        < np.sqrt(
            1.2 * np.mean([posterior.std**2 for posterior in posteriors]) / np.mean(squared_errors)
        )
        < 1.4
    )


@pytest.mark.skipif(not has_bf16(isas()[0]), reason="this processor has no AVX-512 BF16")
def test_bf16_gives_nearly_the_same_ensemble(shipped_engine):
    _, wells = demo_case()
    expected, posterior = (
        engine.invert(wells, 16)
        for engine in (shipped_engine, Engine(shipped_engine.model, "cpu", "bf16"))
    )
    assert np.std(posterior.samples - expected.samples) < 0.5 * expected.std.mean()
    assert posterior.member_chi2.max() < 1.7


def test_noiseless_data_are_fitted_to_the_surrogates_error_and_no_closer(shipped_engine):
    truth, wells = demo_case()
    state = shipped_engine.forward(truth[None])
    value = locate(wells, shipped_engine.model).read(state)[0]
    posterior = shipped_engine.invert(Observations(x=wells.x, y=wells.y, value=value, noise=0), 4)
    assert np.all(posterior.sigma > 0) and 0.02 < posterior.chi2 < 2
    assert np.linalg.norm(posterior.mean - truth) < 0.02 * np.linalg.norm(truth)


@pytest.mark.parametrize("sampler", ["rto", "ldps"])
@pytest.mark.parametrize(
    "corrupt",
    [lambda v: v[::-1], lambda v: v * 100, lambda v: v / 100, lambda v: v + 1, lambda v: v - 0.02],
)
def test_data_that_the_prior_cannot_explain_are_rejected(shipped_engine, corrupt, sampler):
    _, wells = demo_case()
    corrupted_wells = Observations(
        x=wells.x, y=wells.y, value=corrupt(wells.value), noise=0.01, name=wells.name
    )
    with pytest.raises(InputError, match=r"cannot explain.*worst wells: W\d+ reads"):
        shipped_engine.invert(corrupted_wells, 1, sampler=sampler, steps=3)
    assert (
        shipped_engine.invert(
            corrupted_wells, 1, sampler=sampler, steps=3, check=False
        ).samples.shape[0]
        == 1
    )


def test_one_wrong_well_is_named_as_an_outlier(shipped_engine):
    _, wells = demo_case()
    value = wells.value.copy()
    value[41] += 50 * wells.sigma[41]
    corrupted_wells = Observations(x=wells.x, y=wells.y, value=value, noise=0.01, name=wells.name)
    [warning] = shipped_engine.invert(corrupted_wells, 1).warnings
    assert (warning.code, warning.rows) == ("outlier", (41,)) and "W042" in warning.message


def test_sigma_near_the_boundary_includes_the_local_surrogate_error(shipped_engine):
    x, y, z_scores = np.linspace(0.1, 0.9, 30), np.full(30, 1.5 / 128), []
    for index in range(8):
        case = make_case("darcy-gaussian", "validation", index, 4, 0)
        sensors = locate(Observations(x=x, y=y, value=x, noise=0), shipped_engine.model)
        true_heads = sensors.read(DarcySolution(case.truth, case.config.grid).head)
        posterior = shipped_engine.invert(
            Observations(x=x, y=y, value=true_heads, noise=0), 1, steps=1
        )
        z_scores.append(
            (sensors.read(shipped_engine.forward(case.truth[None]))[0] - true_heads)
            / posterior.sigma
        )
    assert 0.3 < np.std(z_scores, mean=0) < 2


def test_sigma_of_exact_core_samples_includes_the_decoder_error():
    engine, case = Engine("darcy-binary"), make_case("darcy-binary", "validation", 0, 100, 0)
    value, locations = case.truth.ravel()[case.cells], case.wells
    cores = Observations(
        x=locations.x, y=locations.y, value=value, sigma=1e-4, kind=["log_k"] * 100
    )
    posterior = engine.invert(cores, 2)
    assert posterior.sigma == pytest.approx(float(engine.model.arrays["decoder_error"]), rel=1e-3)
    assert np.abs(posterior.predicted - value).max() < 0.2
