"""Default networks for a prior, the linear decoder, and training data that is read from files."""

import re

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

from ldps_engine import InputError
from ldps_engine.results.metrics import compute_coverage
from ldps_export.config import load_config
from ldps_export.darcy import DarcySolution
from ldps_export.data import prior_fields, simulate_pairs
from ldps_export.evaluation import diagnostics
from ldps_export.training import stages, surrogate_stage
from ldps_export.training.assembly import assemble_model
from ldps_export.training.chunks import apply_in_chunks

GRID = 'name = "a"\ngrid = { nx = 24, ny = 14, dx = 1, dy = 1 }\n'
DARCY = 'simulator = { kind = "darcy" }\n'
VARIOGRAM = (
    DARCY + 'prior = { kind = "variogram", geometric_mean = 1e-4, sd_ln = 2, length = 8, %s }\n'
)
STACK = DARCY + 'prior = { kind = "stack", path = "stack.npy", transform = "ln" }\n'
LN_FIELD = 'field = { transform = "ln" }\n'
PAIRS = (
    LN_FIELD
    + 'pairs = { path = "a.npz", variable = "x", outputs = [{ name = "u", variable = "u" }] }\n'
)


@pytest.fixture
def load_text(tmp_path):
    def load_text(text):
        (tmp_path / "site.toml").write_text(text)
        return load_config(tmp_path / "site.toml")

    return load_text


def draw_smooth_fields(count, std_cells=2.0):
    noise = np.random.default_rng(0).normal(size=(count, 14, 24))
    fields = gaussian_filter(noise, std_cells, mode="wrap", axes=(1, 2))
    return fields / fields.std()


def compute_decoder_covariance(decoder, latent):
    size = np.prod(latent)
    columns = (decoder(torch.eye(size).reshape(size, *latent)) - decoder.mean).flatten(1)
    return (columns.T @ columns).numpy()


@pytest.mark.parametrize(
    ("transform", "preset"),
    [(lambda y: y, "Linear"), (np.exp, "Compact"), (np.tanh, "Compact"), (np.sign, "Facies")],
)
def test_the_default_autoencoder_depends_on_the_distribution_of_a_stack(
    load_text, tmp_path, transform, preset
):
    np.save(tmp_path / "stack.npy", transform(0.9 * draw_smooth_fields(100)))
    assert type(load_text(GRID + STACK).autoencoder.network).__name__.startswith(preset)


def test_a_rougher_prior_gets_a_larger_latent(load_text, tmp_path):
    wide_grid = GRID.replace("nx = 24, ny = 14", "nx = 96, ny = 64")
    long_variogram = VARIOGRAM.replace("length = 8", "length = 20")
    assert load_text(wide_grid + long_variogram % 'model = "exponential"').latent == (1, 64, 96)
    assert (
        np.prod(load_text(wide_grid + long_variogram % 'model = "gaussian"').latent) < 64 * 96 / 3
    )
    channels = []
    for std_cells in 0.5, 4:
        np.save(tmp_path / "stack.npy", np.tanh(draw_smooth_fields(100, std_cells)))
        channels.append(load_text(GRID + STACK).latent[0])
    assert channels[0] > channels[1]


def test_a_key_overrides_its_default_and_no_other(load_text):
    text = GRID + VARIOGRAM % 'model = "exponential"'
    default, overridden = (
        load_text(text),
        load_text(text + "surrogate = { network = { depth = 2 } }"),
    )
    assert overridden.surrogate.network.depth == 2
    assert overridden.surrogate.network.patch == default.surrogate.network.patch == 2
    learned = load_text(text + 'autoencoder = { network = { preset = "compact" } }')
    assert type(learned.denoiser.network).__name__ == "CompactDenoiser"


@pytest.mark.parametrize(("coupled", "tolerance"), [([14, 24], 0.015), ([7, 12], 0.025)])
def test_the_linear_decoder_has_the_variograms_covariance(load_text, workspace, coupled, tolerance):
    prior = VARIOGRAM % 'model = "exponential", anisotropy = 0.3, angle = 45'
    network = f'autoencoder = {{ network = {{ preset = "linear", coupled = {coupled} }} }}'
    config = load_text(GRID + prior + network)
    vae = stages.run_autoencoder_stage(config, workspace)
    y, x = (np.subtract.outer(indices, indices) for indices in np.indices((14, 24)).reshape(2, -1))
    expected = np.exp(-np.hypot(x + y, (x - y) / 0.3) / 2**0.5 / 8)
    actual = compute_decoder_covariance(vae.decoder, config.latent) / 2**2
    assert np.sqrt(np.mean((actual - expected) ** 2)) < tolerance
    fields = prior_fields(config, "test")
    torch.testing.assert_close(vae(fields), fields, atol=1e-3, rtol=0)


def test_a_small_stack_keeps_its_conditioning_and_is_extended_by_the_decoder(
    load_text, tmp_path, workspace
):
    stack = draw_smooth_fields(120, 1.0)
    stack[:, 5, 7] = 0.5
    np.save(tmp_path / "stack.npy", stack)
    config = load_text(GRID + STACK + "surrogate = { runs = 300 }")
    decoder = stages.run_autoencoder_stage(config, workspace).decoder
    # The sample covariance of its 96 training fields would have a rank of 95.
    assert np.linalg.matrix_rank(compute_decoder_covariance(decoder, config.latent)) > 250
    workspace.workers = 1
    fields = surrogate_stage.get_training_pairs(config, workspace).fields[:, 0]
    assert len(fields.unique(dim=0)) == 300
    np.testing.assert_allclose(fields[:, 5, 7], 0.5, atol=1e-5)
    assert fields[96:].std() == pytest.approx(stack.std(), rel=0.1)


def test_a_facies_surrogates_error_is_measured_on_spliced_fields(load_text, tmp_path, workspace):
    np.save(tmp_path / "stack.npy", np.sign(draw_smooth_fields(100)))
    short_training = "".join(
        f"{stage}.training.steps = 2\n" for stage in ("autoencoder", "denoiser", "surrogate")
    )
    config = load_text(
        GRID + STACK + short_training + "surrogate.runs = 20\ndenoiser.network.widths = [4]"
    )
    workspace.workers = 1
    stored = assemble_model(config, workspace).arrays["surrogate_error"][0]
    errors = []
    for fraction in 0, 1:
        fields = prior_fields(config, "validation", spliced=fraction)
        heads = np.array([DarcySolution(field[0], config.grid).head for field in fields.numpy()])
        residuals = (
            apply_in_chunks(surrogate_stage.run_surrogate_stage(config, workspace), fields)[
                :, 0
            ].numpy()
            - heads
        )
        errors.append(np.std(residuals / np.std(heads, (1, 2), mean=0, keepdims=True), 0, mean=0))
    assert [np.allclose(stored, error, rtol=1e-3) for error in errors] == [False, True]


@pytest.mark.parametrize(
    ("size", "extra_keys", "message"),
    [
        ("nx = 513, ny = 512", "", "`grid` has 262,656 cells"),
        ("nx = 2049, ny = 4", "", "`grid.nx` is 2,049"),
        ("nx = 32, ny = 32", "data.fields = 1048577", "`data.fields` is 1,048,577"),
        ("nx = 32, ny = 32", "surrogate.runs = 524289", "`surrogate.runs` is 524,289"),
        (
            "nx = 91, ny = 91",
            "autoencoder.network = { modes = [91, 91], coupled = [91, 91] }",
            "8,281 modes",
        ),
        (
            "nx = 92, ny = 92",
            'autoencoder.network = { preset = "compact", patch = 2, channels = 4 }',
            "latent of 8,464 values",
        ),
    ],
)
def test_a_site_that_exceeds_a_limit_is_rejected(load_text, size, extra_keys, message):
    grid = GRID.replace("nx = 24, ny = 14", size)
    with pytest.raises(InputError, match=re.escape(message)):
        load_text(grid + VARIOGRAM % 'model = "exponential"' + extra_keys)


def test_splits_of_pairs_are_disjoint_and_exclude_invalid_states(load_text, tmp_path, workspace):
    x = draw_smooth_fields(100)
    u = 3 * x
    u[0, 1, 1], u[1, 2, 2], u[2, 3, 3], u[3, 0, 0] = -1e30, 1e30, np.nan, -9999
    np.savez(tmp_path / "a.npz", x=x, u=u)
    config = load_text(GRID + PAIRS)
    splits = [simulate_pairs(config, workspace, split) for split in ("train", "validation", "test")]
    fields = torch.cat([pairs.fields for pairs in splits])
    assert len(fields.unique(dim=0)) == len(fields) == 96
    assert [pairs.run_count for pairs in splits] == [80, 10, 10]
    torch.testing.assert_close(torch.cat([pairs.states for pairs in splits]), 3 * fields)
    assert len(
        torch.cat([prior_fields(config, "train"), splits[2].fields]).unique(dim=0)
    ) == 80 + len(splits[2].fields)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda x: {"x": x, "u": x[:-1]}, "`pairs.outputs[0]` has 59 states for 60 fields"),
        (lambda x: {"x": x, "u": x.mT}, "`pairs.outputs[0]`"),
        (lambda x: {"x": x, "v": x}, "`pairs.outputs[0]`"),
        (lambda x: {"x": x[:9], "u": x[:9]}, "`pairs.path` has 9 fields"),
        (lambda x: {"x": x, "u": x * np.nan}, "`grid.active`"),
        (lambda x: {"x": np.where(x > 3, np.nan, x), "u": x}, "`pairs.path`: realisation"),
        (lambda x: {"x": np.exp(3 * x), "u": x}, "check `transform`"),
        (lambda x: {"x": 0 * x, "u": x}, "all the same"),
    ],
)
def test_invalid_pairs_are_rejected_with_their_key(load_text, tmp_path, transform, message):
    np.savez(tmp_path / "a.npz", **transform(draw_smooth_fields(60)))
    with pytest.raises(InputError, match=re.escape(message)):
        load_text(GRID + PAIRS)


def test_keys_without_a_default_are_required(load_text):
    for text, key in (
        (STACK.replace(DARCY, ""), "simulator"),
        (PAIRS[len(LN_FIELD) :], "field.transform"),
    ):
        with pytest.raises(InputError, match=f"`{key}` is missing"):
            load_text(GRID + text)


def test_an_exact_sampler_has_the_stated_coverage_with_few_samples():
    truth, *samples = np.random.default_rng(0).normal(size=(21, 20_000))
    assert compute_coverage(np.array(samples), truth, 0.9) == pytest.approx(0.9, abs=0.01)
    assert compute_coverage(0.5 * np.array(samples), truth, 0.9) < 0.7


def test_coverage_of_facies_distinguishes_a_calibrated_ensemble_from_a_collapsed_one():
    rng = np.random.default_rng(0)
    fields = (rng.random((21, 20_000)) < rng.random(20_000)).astype(float)

    def compute_facies_coverage(members):
        return compute_coverage(
            *(diagnostics.break_facies_ties(x, (0, 1), rng) for x in (members, fields[0])), 0.9
        )

    assert compute_facies_coverage(fields[1:]) == pytest.approx(0.9, abs=0.01)
    assert compute_facies_coverage(fields[[1] * 20]) < 0.7
