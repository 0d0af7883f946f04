"""Model files of format 1 open with all of their content, and keep their digest."""

import hashlib
import io
import json
import zipfile
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pytest

from ldps_engine import Engine, Model, Observations, Posterior
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Field, Verdict
from ldps_engine.model.manifest_json import decode_manifest

RELEASED = Path(__file__).parents[3] / "shared" / "released"
MANIFEST = {
    "format": 1,
    "name": "old",
    "grid": {"nx": 16, "ny": 12, "dx": 2.0, "dy": 3.0, "origin": [5.0, 7.0], "units": "m"},
    "latent": [2, 3, 4],
    "unknown": {"transform": "log10", "units": "m/d"},
    "validation": {"surrogate_test_error": 0.25},
    "provenance": {"made_by": "ldps train", "verdict": "not fit for use: the surrogate is poor"},
}


def read_members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.fixture
def format_1_path(tiny_model, tmp_path):
    members = read_members(tiny_model) | {"manifest.json": json.dumps(MANIFEST).encode()}
    members = {
        name: data for name, data in members.items() if not name.startswith(("latent_", "SHA256"))
    }
    sums = (f"{hashlib.sha256(members[name]).hexdigest()}  {name}\n" for name in sorted(members))
    with zipfile.ZipFile(tmp_path / "old.ldps", "w") as archive:
        for name, data in (members | {"SHA256SUMS": "".join(sums)}).items():
            archive.writestr(name, data)
    return tmp_path / "old.ldps"


def assert_contains(actual, stored):
    for key, value in stored.items():
        if isinstance(value, dict):
            assert_contains(actual[key], value)
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            for actual_item, stored_item in zip(actual[key], value, strict=True):
                assert_contains(actual_item, stored_item)
        else:
            assert actual[key] == value, key


def assert_loads_completely(path):
    model, members = Model.load(path), read_members(path)
    assert model.digest == hashlib.sha256(members.pop("SHA256SUMS")).hexdigest()
    stored = json.loads(members.pop("manifest.json"))
    assert (stored.pop("format"), model.manifest.format) == (1, 2)
    assert model.manifest.verdict.text == stored["provenance"].pop("verdict")
    assert_contains(json.loads(msgspec.json.encode(model.manifest)), stored)
    for name, data in members.items():
        if name.endswith(".onnx"):
            assert model.graphs[Path(name).stem] == data
        else:
            np.testing.assert_array_equal(model.arrays[Path(name).stem], np.load(io.BytesIO(data)))
    return model


def test_a_format_1_model_without_a_fit_opens_and_inverts(format_1_path):
    model = assert_loads_completely(format_1_path)
    assert model.manifest.grid == Grid(16, 12, 2, 3, origin=(5, 7), units="m", crs=None)
    assert model.manifest.verdict == Verdict(True, MANIFEST["provenance"]["verdict"])
    engine = Engine(model, "cpu", threads=1)
    head = engine.forward(engine.sample_prior(1, steps=20))[0, 4, 6]
    post = engine.invert(Observations([5 + 13], [7 + 13.5], [head], sigma=0.01), 8)
    np.testing.assert_allclose(post.predicted, head, atol=0.05)
    assert "model_unfit" in [warning.code for warning in post.warnings]


def test_format_1_provenance_fills_the_typed_fields():
    config = {
        "prior": {"families": [{"kind": "gaussian"}, {"kind": "binary"}]},
        "surrogate": {"network": {"preset": "compact", "width": 64}},
    }
    provenance = {"simulator_k_units": "m/s", "config": config}
    manifest = decode_manifest(json.dumps(MANIFEST | {"provenance": provenance}))
    assert (manifest.simulator_k_units, manifest.provenance) == ("m/s", provenance)
    assert list(map(manifest.get_family_name, range(3))) == ["gaussian", "binary", "family 2"]
    assert manifest.surrogate_architecture == {"preset": "compact", "width": 64}
    assert msgspec.structs.replace(manifest, unknown=Field()).simulator_k_units == "1"

    format_2 = decode_manifest(json.dumps(MANIFEST | {"format": 2, "provenance": provenance}))
    assert (format_2.simulator_k_units, format_2.family_names) == ("m/d", ())


@pytest.mark.parametrize(
    "config", ["site.toml", None, {"prior": {"families": [1]}, "surrogate": []}]
)
def test_format_1_provenance_of_another_structure_is_ignored(config):
    manifest = decode_manifest(json.dumps(MANIFEST | {"provenance": {"config": config}}))
    assert (manifest.family_names, manifest.surrogate_architecture) == ((), {})


def test_a_copy_keeps_the_digest_and_a_modified_model_has_format_2(format_1_path, tmp_path):
    model = Model.load(format_1_path)
    model.save(tmp_path / "copy.ldps")
    assert Model.load(tmp_path / "copy.ldps").digest == model.digest

    renamed = replace(model, manifest=msgspec.structs.replace(model.manifest, name="new"))
    model.manifest.provenance["note"] = "modified in place"
    for modified in (renamed, model):
        modified.save(tmp_path / "new.ldps")
        assert json.loads(read_members(tmp_path / "new.ldps")["manifest.json"])["format"] == 2
        assert Model.load(tmp_path / "new.ldps").manifest == modified.manifest


@pytest.mark.skipif(not RELEASED.is_dir(), reason="../shared/released is absent")
def test_the_released_model_opens_and_has_the_digest_that_its_result_records():
    model = assert_loads_completely(RELEASED / "tiny.ldps")
    assert model.digest == Posterior.load(RELEASED / "post.nc").settings["model_sha256"]
