"""Latents, `start` and the diagnostics of "mcmc", in Python, in result files and on a cluster."""

import dataclasses

import numpy as np
import pytest
import torch
import xarray
from distributed import Client
from msgspec.structs import replace

from ldps_engine import Engine, InputError, Observations, Posterior
from ldps_engine.cases import invert_cases, invert_on
from ldps_engine.results.joining import join_posteriors
from support.model_factories import make_posterior

OLD_WELLS = Observations([0.3], [0.4], [0.1], sigma=0.2)
WELLS = Observations([0.3, 0.7], [0.4, 0.6], [0.1, 0.0], sigma=0.2)


@pytest.fixture(scope="module")
def engine(tiny_model):
    return Engine(tiny_model, "cpu", "fp32", threads=1)


@pytest.fixture(scope="module")
def previous(engine):
    return engine.invert(OLD_WELLS, 5, seed=1)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with Client(processes=False, protocol="tcp", n_workers=1, **options) as client:
        yield client


def assert_same_ensemble(actual, expected):
    assert actual.settings | {"gradients": 0} == expected.settings | {"gradients": 0}
    for name in ("samples", "latents", "predicted", "members"):
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name), name)


@pytest.mark.parametrize("sampler", ["rto", "mcmc", "ldps"])
def test_latents_decode_to_the_samples(engine, tiny_networks, sampler):
    options = {"rto": {}, "mcmc": {"ess": 100}, "ldps": {"steps": 5}}[sampler]
    post = engine.invert(WELLS, 3, sampler=sampler, **options)
    fields = tiny_networks["decoder"](torch.from_numpy(post.latents))[:, 0]
    np.testing.assert_allclose(post.samples, fields, atol=1e-5)
    assert (post.r_hat is None) == (post.ess is None) == (sampler != "mcmc")


def test_a_posterior_its_file_and_its_latents_give_one_warm_start(engine, previous, tmp_path):
    previous.save(tmp_path / "post.nc")
    expected = engine.invert(WELLS, 3, start=previous)
    float64_latents = np.asfortranarray(previous.latents, np.float64)
    for start in (Posterior.load(tmp_path / "post.nc"), float64_latents):
        assert_same_ensemble(engine.invert(WELLS, 3, start=start), expected)
    assert "warm start" in expected.summary() and "warm start" not in previous.summary()


def test_warm_started_parts_equal_one_run(engine, previous):
    parts = [
        engine.invert(WELLS, count, first_sample=first, start=previous)
        for first, count in ((3, 4), (0, 4))
    ]
    assert_same_ensemble(join_posteriors(parts), engine.invert(WELLS, 7, start=previous))
    for start in (None, previous.latents[:4]):
        with pytest.raises(InputError, match="start_sha256 is"):
            join_posteriors([parts[0], engine.invert(WELLS, 1, start=start)])


def test_a_warm_start_on_a_cluster_equals_a_local_one(engine, previous, client):
    options = {"samples": 18, "first_sample": 2, "start": previous}  # two tasks
    expected = engine.invert(WELLS, **options)
    assert_same_ensemble(invert_on(client, engine, WELLS, **options), expected)
    assert_same_ensemble(dict(invert_cases(engine, [OLD_WELLS, WELLS], **options))[1], expected)


def test_an_invalid_start_is_rejected(engine, previous):
    manifest = replace(engine.model.manifest, name="other")
    other_engine = Engine(dataclasses.replace(engine.model, manifest=manifest), "cpu", threads=1)
    with pytest.raises(InputError, match=r"another model: tiny \(digest \w+\), not other"):
        other_engine.invert(WELLS, start=previous)
    for options, message in (
        ({"start": dataclasses.replace(previous, latents=None)}, "start has no latents"),
        ({"start": previous.samples}, r"start .* \(n, 2, 3, 4\), not \(5, 12, 16\)"),
        ({"start": previous.latents[:0]}, "start has 0 values"),
        ({"start": previous.latents * np.nan}, r"start\[0\] holds a NaN"),
        ({"start": "post.nc"}, "start must be an array"),
        ({"start": previous, "sampler": "ldps"}, "start does not apply"),
    ):
        with pytest.raises(InputError, match=message):
            engine.invert(WELLS, **options)
        with pytest.raises(InputError, match=message):
            invert_cases(engine, [WELLS], **options)


def test_latents_stay_aligned_with_selected_samples(previous, tmp_path):
    previous.save(tmp_path / "all.nc")
    selection = xarray.load_dataset(tmp_path / "all.nc", decode_cf=False).isel(sample=[1, 4])
    selection.to_netcdf(tmp_path / "selection.nc", engine="h5netcdf")
    latents = Posterior.load(tmp_path / "selection.nc").latents
    np.testing.assert_array_equal(latents, previous.latents[[1, 4]])
    with pytest.raises(InputError, match="latents has 5 rows, and samples has 2"):
        dataclasses.replace(previous, samples=previous.samples[:2])


def test_adaptive_parts_may_differ_in_cost():
    def make_part(first, count, **settings):
        return make_posterior(members=count, settings={"first_sample": first, **settings})

    first_part = make_part(0, 1, stopping="adaptive", steps=3, gradients=10.0)
    joined = join_posteriors(
        [first_part, make_part(1, 3, stopping="adaptive", steps=7, gradients=2.0)]
    )
    assert (joined.settings["steps"], joined.settings["gradients"]) == (7, 4)
    assert "Cost: 4.0 gradients a sample" in joined.summary()
    with pytest.raises(InputError, match="stopping is adaptive"):
        join_posteriors([first_part, make_part(1, 3, steps=3, gradients=2.0)])


def test_the_diagnostics_of_mcmc_are_stored_and_shown(engine, tmp_path):
    post = engine.invert(WELLS, 18, sampler="mcmc", ess=100)
    assert post.ess >= 100 and 0.9 < post.r_hat < 1.2 and post.settings["target_ess"] == 100
    post.save(tmp_path / "post.nc")
    loaded = Posterior.load(tmp_path / "post.nc")
    assert (loaded.r_hat, loaded.ess) == (post.r_hat, post.ess)
    assert f"R-hat = {post.r_hat:.3f}" in loaded.summary()
    with pytest.raises(InputError, match="ess"):
        engine.invert(WELLS, ess=100)


def test_a_cluster_does_not_split_markov_chains(engine, client):
    options = {"samples": 18, "sampler": "mcmc", "ess": 100}
    assert_same_ensemble(
        invert_on(client, engine, WELLS, **options), engine.invert(WELLS, **options)
    )
