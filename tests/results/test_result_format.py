"""What a result file stores besides the ensemble, and the files of the released version."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray
from msgspec.structs import replace

from ldps_engine import Engine, InputError, Posterior, ResultWarning
from support.model_factories import SITE_GRID, make_posterior

RELEASED = Path(__file__).parents[3] / "shared/released"
MASK = np.arange(70).reshape(SITE_GRID.shape) % 9 != 4
WARNINGS = ResultWarning("outlier", 'Süd "1" is $9$ σ out', (4, 1)), ResultWarning("other", "b")

needs_released = pytest.mark.skipif(not RELEASED.exists(), reason=f"{RELEASED} is absent")


def convert_to_format_1(path, verdict="fit to use"):
    with h5py.File(path, "r+") as file:
        manifest = json.loads(file.attrs["manifest"])
        del file.attrs["format"], file.attrs["warnings"], manifest["verdict"]
        file.attrs["manifest"] = json.dumps(
            manifest | {"format": 1, "provenance": {"verdict": verdict}}
        )
        file["log_k"][:] = np.nan_to_num(file["log_k"][:], nan=7)


def test_warnings_are_stored_as_typed_data_and_drawn(tmp_path):
    make_posterior(warnings=WARNINGS).save(tmp_path / "post.nc")
    post = Posterior.load(tmp_path / "post.nc")
    assert post.warnings == WARNINGS and "warnings" not in post.settings
    attributes = xarray.load_dataset(tmp_path / "post.nc").attrs
    assert attributes["format"] == 2 and json.loads(attributes["warnings"])[0]["rows"] == [4, 1]
    post.plot(path=tmp_path / "post.svg")
    drawing = (tmp_path / "post.svg").read_text()
    assert all(f"Warning: {warning.message}" in drawing for warning in WARNINGS)


def test_a_later_format_requires_an_upgrade(tmp_path):
    make_posterior().save(tmp_path / "post.nc")
    with h5py.File(tmp_path / "post.nc", "r+") as file:
        file.attrs["format"] = 3
    with pytest.raises(InputError, match=r"format 3 .* upgrade"):
        Posterior.load(tmp_path / "post.nc")


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("is_format_1", [False, True])
def test_inactive_cells_are_nan(tmp_path, is_format_1):
    original = make_posterior(SITE_GRID).samples
    make_posterior(SITE_GRID, mask=MASK).save(tmp_path / "post.nc")
    if is_format_1:
        convert_to_format_1(tmp_path / "post.nc")
    post, data = Posterior.load(tmp_path / "post.nc"), xarray.load_dataset(tmp_path / "post.nc")
    fields = [*post.samples, *post.k, post.mean, post.std, post.quantile(0.1), data.log_k_std]
    assert all(np.array_equal(np.isnan(field), ~MASK) for field in fields)
    assert "nan" not in post.summary()
    medians = np.median(original[:, MASK], axis=1)[:, None, None, None]
    np.testing.assert_array_equal(post.get_finite_samples(2), np.where(MASK, original, medians)[:2])


def test_a_format_1_result_of_an_unfit_model_shows_its_verdict(tmp_path):
    make_posterior(sigma=1).save(tmp_path / "post.nc")
    convert_to_format_1(tmp_path / "post.nc", "not fit to use: 2 checks failed")
    post = Posterior.load(tmp_path / "post.nc")
    assert [warning.code for warning in post.warnings] == ["model_unfit"]
    assert "not fit to use: 2 checks failed" in post.summary()


def test_a_format_1_result_that_misses_its_data_gets_a_warning(tmp_path):
    post = make_posterior(members=3, sigma=1)
    post.predicted[:] = post.observations.value + np.array([[6], [0], [-6]])
    post.save(tmp_path / "post.nc")
    convert_to_format_1(tmp_path / "post.nc")
    [warning] = Posterior.load(tmp_path / "post.nc").warnings
    assert warning.code == "poor_fit" and "2 of 3" in warning.message


@needs_released
def test_the_released_result_loads_without_loss(tmp_path):
    post = Posterior.load(RELEASED / "post.nc")
    post.save(tmp_path / "post.nc")
    old, new = (xarray.load_dataset(path / "post.nc") for path in (RELEASED, tmp_path))
    for name in old.variables:
        np.testing.assert_array_equal(new[name], old[name], err_msg=str(name))
    assert all(
        new.attrs[key] == old.attrs[key] for key in old.attrs.keys() - {"manifest", "source"}
    )
    assert post.manifest.verdict.text == "fit to use" and post.warnings == ()
    assert post.latents is None and post.r_hat is None and "latents" not in new


@needs_released
def test_the_released_model_reproduces_its_result():
    stored, engine = Posterior.load(RELEASED / "post.nc"), Engine(RELEASED / "tiny.ldps", threads=1)
    provenance = stored.manifest.provenance
    assert (
        replace(engine.model.manifest, provenance=provenance, surrogate_architecture={})
        == stored.manifest
    )
    post = engine.invert(stored.observations, samples=8)
    assert np.abs(post.mean - stored.mean).mean() < 0.5 * stored.std.mean()
