"""`train` and `train_stage`, end to end, on the tiny Darcy configuration."""

import numpy as np
import pytest
import torch

from ldps_engine import Engine, InputError, Model
from ldps_engine.model.manifest import Guidance
from ldps_export import train, train_stage
from ldps_export.config import load_config
from ldps_export.darcy import DarcySolution
from ldps_export.data import prior_fields
from ldps_export.training import stages


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory, tiny_toml):
    directory = tmp_path_factory.mktemp("trained")
    (directory / "tiny.toml").write_text(tiny_toml)
    train(directory / "tiny.toml", directory / "tiny.ldps")
    return directory


@pytest.fixture(scope="module")
def engine(model_directory):
    return Engine(model_directory / "tiny.ldps")


def test_recorded_errors_match_errors_against_solver(engine, config):
    def compute_errors(split):
        fields = prior_fields(config, split)[:, 0].numpy()
        heads = np.array([DarcySolution(field, config.grid).head for field in fields])
        return (engine.forward(fields) - heads) / np.std(heads, (1, 2), mean=0, keepdims=True)

    recorded_errors = engine.model.manifest.validation
    test_error = np.std(compute_errors("test"), (1, 2), mean=0).mean()
    assert recorded_errors["surrogate_test_error"] == pytest.approx(test_error, rel=1e-3)
    assert test_error < 0.1
    assert recorded_errors["decoder_test_error"] < 0.05
    error_map = engine.model.arrays["surrogate_error"][0]
    np.testing.assert_allclose(
        error_map, np.std(compute_errors("validation"), 0, mean=0), rtol=1e-2
    )
    assert np.std(engine.model.arrays["typical_state"], mean=0) == pytest.approx(1, rel=1e-4)


def test_prior_samples_match_prior_statistics(engine):
    fields = engine.sample_prior(200, seed=0, steps=100)
    assert abs(fields.mean()) < 0.25
    assert fields.std() == pytest.approx(1, abs=0.2)
    neighbour_correlation = np.mean(fields[..., 1:] * fields[..., :-1]) / np.mean(fields**2)
    assert neighbour_correlation == pytest.approx(np.exp(-(0.05**2) / (2 * 0.23**2)), abs=0.015)


def test_latent_has_unit_variance(engine):
    arrays = engine.model.arrays
    rank, size = arrays["latent_basis"].shape
    total_variance = arrays["latent_variance"].sum() + (size - rank) * arrays["latent_tail"]
    assert total_variance / size == pytest.approx(1, abs=0.1)


def test_calibration_avoids_extreme_step_sizes(engine):
    guidance = engine.model.manifest.guidance
    assert guidance != Guidance()
    assert guidance.zeta_min < 3
    assert guidance.zeta_max > 0.01


def test_second_call_uses_cache_and_writes_same_model(model_directory, engine, monkeypatch):
    monkeypatch.delattr(stages, "fit_network")
    monkeypatch.delattr(Engine, "invert")
    (model_directory / "tiny.ldps").unlink()
    train(model_directory / "tiny.toml", model_directory / "tiny.ldps")
    assert Model.load(model_directory / "tiny.ldps").digest == engine.model.digest


def test_train_stage_gives_same_weights_as_train(model_directory, tmp_path):
    torch.manual_seed(123)
    train_stage(model_directory / "tiny.toml", tmp_path / "alone.ldps", "surrogate")
    [stage_file] = (tmp_path / "alone.work").glob("surrogate-*.pt")
    pipeline_file = model_directory / "tiny.work" / stage_file.name
    torch.testing.assert_close(torch.load(stage_file), torch.load(pipeline_file), rtol=0, atol=0)


def test_facies_autoencoder_reconstructs_binary_fields(write_tiny_config, workspace):
    path = write_tiny_config('"gaussian"', '"binary"')
    # Sharp edges need more steps and more fields than smooth fields do.
    text = path.read_text().replace("steps = 60,", "steps = 300,")
    text = text.replace("fields = 64", "fields = 1000")
    compact = 'network = { preset = "compact", patch = 4, width = 8, blocks = 0 }'
    facies = 'mixed = 0.2\nnetwork = { preset = "facies", patch = 4, width = 16 }'
    path.write_text(text.replace(compact, facies))
    config = load_config(path)
    fields = prior_fields(config, "test")
    error = (stages.run_autoencoder_stage(config, workspace)(fields) - fields).abs()
    assert (error < 0.1).float().mean() > 0.7


def test_invalid_arguments_are_rejected_before_training(write_tiny_config, tmp_path):
    path = write_tiny_config()
    with pytest.raises(InputError, match="does not exist"):
        train(path, tmp_path / "absent" / "tiny.ldps")
    with pytest.raises(InputError, match="would overwrite"):
        train(path, path)
    with pytest.raises(InputError, match="surrogate"):
        train_stage(path, tmp_path / "tiny.ldps", "fno")
    assert list(tmp_path.iterdir()) == [path]
