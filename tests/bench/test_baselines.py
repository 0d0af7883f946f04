"""The baselines on `darcy-gaussian` with tiny budgets, against the true solver and closed forms."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from msgspec import structs
from scipy.optimize import least_squares

from bench.baselines import Estimator, full_space, inverse_fno, prepare, sizes
from bench.baselines.components import compute_principal_components
from bench.baselines.context import BaselineContext
from bench.baselines.readings import ReadingBatch
from bench.common.cases import make_case
from bench.common.limit import compute_true_map
from ldps_engine import Engine, InputError, Model, SamplingError
from ldps_engine.results.metrics import compute_relative_error
from ldps_export.config import TrainingSection
from ldps_export.data import apply_symmetry
from ldps_export.networks.diffusion import ALPHA_BAR
from ldps_export.networks.presets import CompactSurrogate, PaperSurrogate

TINY_SIZES = sizes.BaselineSizes(
    sizes.KleMapSize(max_mode_count=64, tuning_case_count=1),
    sizes.InverseFnoSize(
        CompactSurrogate(2, 24, 24, 4, 2), 4, TrainingSection(80, 8, learning_rate=0.01)
    ),
    sizes.CldmSize(TrainingSection(2, 4), TrainingSection(4, 4), statistics_case_count=512),
    sizes.FullSpaceSize(
        8, (8,), TrainingSection(2, 4, learning_rate=1e-5), tuning_case_count=1, step_count=100
    ),
)


def make_small_context(directory, baseline_sizes, **tables):
    """Return the shipped model's context, with a small data set and one tuning setting."""
    model = Model.load("darcy-gaussian")
    config = model.manifest.provenance["config"] | {
        "data": {"fields": 600, "validation": 16},
        "calibration": {"settings": [[128, 0.05]]},
    }
    manifest = structs.replace(model.manifest, provenance={"config": config | tables})
    replace(model, manifest=manifest).save(directory / "small.ldps")
    return BaselineContext(directory / "small.ldps", baseline_sizes, directory / "work")


@pytest.fixture(scope="module")
def context(tmp_path_factory):
    return make_small_context(tmp_path_factory.mktemp("baselines"), TINY_SIZES)


def prepare_estimator(name, context):
    return prepare(name, context.model_source, context.sizes, context.workspace.directory)


def make_validation_case(index=5, sensor_count=128, gamma=0.05):
    return make_case("darcy-gaussian", "validation", index, sensor_count, gamma)


def test_principal_components_match_covariance_eigenvectors():
    rows = np.random.default_rng(0).standard_normal((400, 60)) * 0.8 ** np.arange(60) + 3
    values, vectors = np.linalg.eigh(np.cov(rows.T))
    components = compute_principal_components(torch.tensor(rows).float(), 5)
    np.testing.assert_allclose(components.variance, values[:-6:-1], rtol=1e-3)
    np.testing.assert_allclose(
        abs(components.basis.numpy() @ vectors[:, :-6:-1]), np.eye(5), atol=1e-3
    )
    assert components.tail == pytest.approx(values[:-5].mean(), rel=0.01)


def test_kle_map_matches_the_true_map(context, monkeypatch):
    monkeypatch.setattr("bench.baselines.kle_map.PRIOR_WEIGHTS", (1e4, 1.0, 1e-4))
    estimator, noisy_case = prepare_estimator("kle-map", context), make_validation_case()
    true_map = compute_true_map(noisy_case)
    assert compute_relative_error(
        estimator(noisy_case.wells)[0], true_map
    ) < 0.3 * compute_relative_error(true_map, noisy_case.truth)
    noiseless_case = make_validation_case(0, 16, 0.0)  # without continuation the error is 2.7
    assert compute_relative_error(estimator(noiseless_case.wells)[0], noiseless_case.truth) < 0.2


def test_kle_map_backtracks_after_overflow(context, monkeypatch):
    estimator, noisy_case, call_counter = (
        prepare_estimator("kle-map", context),
        make_validation_case(),
        itertools.count(),
    )
    expected, original_gradient = estimator(noisy_case.wells)[0], Engine.misfit_gradient

    def overflow_on_third_call(*arguments):
        if next(call_counter) == 2:
            raise SamplingError("the misfit is not finite")
        return original_gradient(*arguments)

    monkeypatch.setattr(Engine, "misfit_gradient", overflow_on_third_call)
    assert compute_relative_error(estimator(noisy_case.wells)[0], expected) < 0.05
    assert next(call_counter) > 3


def test_kriging_coefficients_match_least_squares(context):
    kriging, wells = (
        inverse_fno.load_inverse_fno(context)[0].kriging,
        make_validation_case(gamma=0.01).wells,
    )
    batch = ReadingBatch.from_wells(wells, context.grid, context.settings)
    modes, mean, nugget = (
        tensor[batch.cells[0]].double().numpy()
        for tensor in (kriging.head_modes, kriging.head_mean, kriging.nugget)
    )
    sigma = np.sqrt(wells.sigma**2 + nugget * wells.value**2)

    def compute_residuals(c):
        return np.r_[(np.exp(mean + modes @ c) - wells.value) / sigma, c]

    expected = least_squares(compute_residuals, np.zeros(modes.shape[1])).x
    np.testing.assert_allclose(kriging.estimate_coefficients(batch)[0], expected, atol=0.05)


def test_inverse_fno_improves_on_kriging_and_is_cached(context, monkeypatch):
    kriging, cases = (
        inverse_fno.load_inverse_fno(context)[0].kriging,
        [make_validation_case(i, 256, 0.01) for i in range(8)],
    )
    monkeypatch.setattr(BaselineContext, "fit_weights", None)
    estimator, errors = prepare_estimator("inverse-fno", context), []
    for case in cases:
        linear = kriging([ReadingBatch.from_wells(case.wells, context.grid, context.settings)])[0][
            0
        ].numpy()
        errors.append(
            [compute_relative_error(y[0], case.truth) for y in (estimator(case.wells), linear)]
        )
    fno_error, kriging_error = np.mean(errors, axis=0)
    assert fno_error < 0.95 * kriging_error < 0.4
    with pytest.raises(InputError, match=r"not trained for 100 wells with noise=0\.05"):
        estimator(make_validation_case(sensor_count=100).wells)


@pytest.mark.parametrize("symmetry", [1, 5, 6])
def test_averaged_correction_is_equivariant(context, symmetry):
    network = inverse_fno.load_inverse_fno(context)[0]
    features = torch.randn(
        1, *network.kriging.feature_shape, generator=torch.Generator().manual_seed(0)
    )
    transformed = network(0, apply_symmetry(features, symmetry), range(8))
    torch.testing.assert_close(
        transformed, apply_symmetry(network(0, features, range(8)), symmetry)
    )


def test_cldm_is_calibrated_and_narrows_with_more_wells(context):
    estimator, stds = prepare_estimator("cldm", context), []
    for case in (
        make_validation_case(sensor_count=16, gamma=0.1),
        make_validation_case(sensor_count=512, gamma=0.01),
    ):
        samples = estimator(case.wells, 8, seed=1)
        stds.append(np.sqrt(samples.var(0, ddof=1).mean()))
        assert 0.4 < stds[-1] / np.sqrt(np.mean((samples.mean(0) - case.truth) ** 2)) < 2.5
    assert stds[1] < 0.7 * stds[0] < 0.5
    np.testing.assert_array_equal(estimator(case.wells, 8, seed=1), samples)


def test_full_space_denoiser_matches_the_closed_form(context):
    modes = context.config.prior.karhunen_loeve(context.grid, 61).reshape(61, -1)
    alpha_bar, truth = float(ALPHA_BAR[300]), make_validation_case().truth.ravel()
    z = alpha_bar**0.5 * truth + (1 - alpha_bar) ** 0.5 * np.random.default_rng(0).standard_normal(
        len(truth)
    )
    theta = np.linalg.solve(
        alpha_bar * modes @ modes.T + (1 - alpha_bar) * np.eye(61), alpha_bar**0.5 * modes @ z
    )
    expected = (z - alpha_bar**0.5 * theta @ modes) / (1 - alpha_bar) ** 0.5
    noisy_field = torch.tensor(z).float().reshape(1, *context.grid.shape)
    predicted = full_space.load_patch_denoiser(context)[0](
        noisy_field, torch.tensor([300.0])
    ).detach()
    assert compute_relative_error(predicted.numpy().ravel(), expected) < 0.01


def test_full_space_dps_recovers_the_field(context):
    case = make_validation_case()
    samples = prepare_estimator("full-space", context)(case.wells, 2)
    assert compute_relative_error(samples.mean(0), case.truth) < 0.5


@pytest.mark.exhaustive
def test_paper_architectures_run_at_reduced_width(tmp_path):
    short_training = TrainingSection(2, 4, "adam", 1e-5)
    baseline_sizes = structs.replace(
        TINY_SIZES,
        inverse_fno=sizes.InverseFnoSize(PaperSurrogate(2, 2, 1, 2), 1, short_training),
        cldm=sizes.CldmSize(short_training, short_training, statistics_case_count=64),
        full_space=sizes.FullSpaceSize(
            1, (2, 2), short_training, tuning_case_count=1, step_count=20
        ),
    )
    vae = {"preset": "paper", "widths": [2, 2, 2, 2], "blocks": 0}
    context = make_small_context(
        tmp_path,
        baseline_sizes,
        autoencoder={"network": vae, "training": {"steps": 2}},
        denoiser={"network": {"preset": "paper", "widths": [4]}},
    )
    case = make_validation_case()
    for name in "cldm", "full-space":
        samples = prepare_estimator(name, context)(case.wells, 2)
        assert samples.shape == (2, 128, 128)
        assert samples.std(0).mean() > 0


def test_estimator_clips_to_facies_and_rejects_nan():
    def make_estimator(*values):
        return Estimator(lambda *_: np.array(values), "cldm-0", facies=(1.0, 2.0))

    assert make_estimator(0.5, 1.5, 3.0)(None).tolist() == [1.0, 1.5, 2.0]
    with pytest.raises(SamplingError, match="cldm-0 is not finite"):
        make_estimator(np.nan)(None)
