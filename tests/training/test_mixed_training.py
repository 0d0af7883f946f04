"""Training on a mixed prior, and from a shipped model's surrogate."""

from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from ldps_engine import Engine, InputError
from ldps_export.config import DataSection, TrainingSection, load_config
from ldps_export.data import prior_fields
from ldps_export.training.assembly import assemble_model
from ldps_export.training.chunks import apply_in_chunks
from ldps_export.training.stages import run_denoiser_stage
from ldps_export.training.surrogate_stage import run_surrogate_stage

MIXED_CONFIG_PATH = Path(__file__).parents[2] / "configs" / "darcy-mixed.toml"


def test_mixed_model_samples_each_family(tmp_path, tiny_toml, workspace):
    prior = (
        '"mixed", families = [{ kind = "gaussian" }, { kind = "binary", low = 400, high = 900 }]'
    )
    text = tiny_toml.replace('"gaussian"', prior).replace('"compact", widths', '"mixture", widths')
    (tmp_path / "mixed.toml").write_text(text)
    model = assemble_model(load_config(tmp_path / "mixed.toml"), workspace)
    assert model.arrays["gaussian_families"].tolist() == [True, False]
    assert model.manifest.family_names == ("gaussian", "binary")

    field_means = Engine(model).sample_prior(200, steps=100).mean(axis=(1, 2))
    is_binary = field_means > 3
    assert is_binary.mean() == pytest.approx(0.5, abs=0.12)
    assert field_means[is_binary].mean() == pytest.approx(np.log(600), abs=0.3)
    assert field_means[~is_binary].mean() == pytest.approx(0, abs=0.3)


def test_no_family_is_gaussian_with_linear_transform(tmp_path, tiny_toml, workspace):
    prior = '"mixed", families = [{ kind = "gaussian" }, { kind = "multiscale" }]'
    text = tiny_toml.replace('"gaussian"', prior).replace('"compact", widths', '"mixture", widths')
    (tmp_path / "linear.toml").write_text('field = { transform = "linear" }\n' + text)
    denoiser, _ = run_denoiser_stage(load_config(tmp_path / "linear.toml"), workspace)
    assert not denoiser.get_gaussian_family_mask().any()


def test_training_starts_from_shipped_surrogate_weights(workspace):
    config = load_config(MIXED_CONFIG_PATH)
    stage = replace(config.surrogate, runs=2, training=TrainingSection(1, 2, "adam", 1e-12))
    config = replace(config, surrogate=stage, data=DataSection(validation=2))
    fields = prior_fields(config, "test", 3)
    expected = Engine("darcy-binary").forward(fields[:, 0].numpy())
    actual = apply_in_chunks(run_surrogate_stage(config, workspace), fields)[:, 0].numpy()
    np.testing.assert_allclose(actual, expected, rtol=1e-3)


def test_start_model_with_different_architecture_is_rejected(tmp_path):
    (tmp_path / "wide.toml").write_text(
        MIXED_CONFIG_PATH.read_text().replace("width = 64", "width = 80")
    )
    with pytest.raises(InputError, match=r"`surrogate\.network` of darcy-binary: .*width = 64"):
        load_config(tmp_path / "wide.toml")
