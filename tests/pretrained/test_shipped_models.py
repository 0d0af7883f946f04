"""The shipped models: how they were made, and what they recover."""

from functools import cache
from pathlib import Path

import msgspec
import numpy as np
import pytest

from bench.common.cases import make_case
from ldps_engine import Engine, InputError, Observations, Posterior
from ldps_engine.cli.model_info import describe_model
from ldps_engine.model.archive import SHIPPED_DIRECTORY, list_shipped_models
from ldps_engine.results.metrics import compute_relative_error
from ldps_export.config import Config, load_config
from ldps_export.verify import verify

ROOT = Path(__file__).parents[2]
FAMILIES = "darcy-gaussian", "darcy-multiscale", "darcy-binary"

load_engine = cache(Engine)  # loading verifies the model's check values


def test_four_models_ship_within_the_size_limit():
    assert set(list_shipped_models()) == {*FAMILIES, "darcy-mixed"}
    assert sum(path.stat().st_size for path in SHIPPED_DIRECTORY.iterdir()) < 28e6


@pytest.mark.parametrize("name", list_shipped_models())
def test_a_model_was_made_by_its_committed_configuration(name):
    model = load_engine(name).model
    tables = model.manifest.provenance["config"]
    surrogate_table = {"kind": "network"} | tables["surrogate"]  # the record may predate that key
    recorded_config = msgspec.convert(tables | {"surrogate": surrogate_table}, Config)
    assert recorded_config == load_config(ROOT / f"configs/{name}.toml")
    assert "check_state" in model.arrays


@pytest.mark.parametrize(("family", "name"), list(enumerate(FAMILIES)))
def test_the_mixed_model_finds_the_family_and_the_field(family, name):
    case = make_case(name, "validation", 0, 128, 0.01)
    post = load_engine("darcy-mixed").invert(case.wells, 4)
    assert post.settings[f"family_{family}"] > 0.9
    assert compute_relative_error(post.mean, case.truth) < 0.13
    assert case.compute_chi2(post.samples[0]) < 1.8


def test_the_mixed_models_families_are_named_also_in_a_stored_result(tmp_path):
    engine = load_engine("darcy-mixed")
    assert describe_model(engine.model)["Prior"].endswith("gaussian, multiscale, binary")
    wells = make_case("darcy-binary", "validation", 0, 16, 0.01).wells
    engine.invert(wells, 1, steps=2).save(tmp_path / "post.nc")
    assert (
        "gaussian 0%, multiscale 0%, binary 100%" in Posterior.load(tmp_path / "post.nc").summary()
    )


def test_the_multiscale_model_recovers_a_field():
    case = make_case("darcy-multiscale", "validation", 0, 128, 0.01)
    post = load_engine("darcy-multiscale").invert(case.wells, 8)
    assert compute_relative_error(post.mean, case.truth) < 0.13
    assert 0.5 < np.sqrt(np.mean(post.std**2) / np.mean((post.mean - case.truth) ** 2)) < 2
    assert case.compute_chi2(post.samples[0]) < 1.8


@pytest.mark.parametrize("factor", [0.01, 100])
def test_the_mixed_model_rejects_heads_in_other_units(factor):
    wells = make_case("darcy-gaussian", "validation", 0, 32, 0.01).wells
    scaled_wells = Observations(x=wells.x, y=wells.y, value=factor * wells.value, noise=0.01)
    with pytest.raises(InputError, match="cannot explain"):
        load_engine("darcy-mixed").invert(scaled_wells, 1)


def test_noiseless_data_get_the_error_of_their_own_field():
    """The first case has a smooth field, and the second the highest contrast of 160."""
    scales = []
    for index in 400, 420:
        case = make_case("darcy-gaussian", "validation", index, 256, 0)
        post = load_engine("darcy-gaussian").invert(case.wells, 4)
        assert not post.warnings
        verification = verify(post, ROOT / "configs/darcy-gaussian.toml", workers=1)
        assert verification.passed
        assert 0.5 < verification.agreement.rms < 1.5
        assert 0.5 < np.median(verification.surrogate_chi2) / post.chi2 < 2
        scales.append(post.settings["error_scale_0"])
    assert scales[1] > 3 * scales[0]


@pytest.mark.parametrize("name", list_shipped_models())
def test_the_surrogates_error_is_negligible_at_ordinary_noise(name):
    engine = load_engine(name)
    assert "error_scale_weights" in engine.model.arrays
    post = engine.invert(make_case(name, "validation", 0, 128, 0.01).wells, 1, steps=2)
    assert "error_scale_0" not in post.settings
