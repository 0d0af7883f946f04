"""The options of `ldps invert` for a warm start and for the sampler "mcmc"."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest

from ldps_engine import Engine, Observations, Posterior
from support.command_line import capture_error, run_ldps

INVERT = "invert wells.csv -m m.ldps --sigma 0.2 --threads 1 --precision fp32"


@pytest.fixture(scope="module")
def engine(tiny_model):
    return Engine(tiny_model, "cpu", "fp32", threads=1)


@pytest.fixture(autouse=True)
def _create_input_files(engine, tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ldps_engine.cli.inversion.load_engine", lambda *_: engine)  # one prior fit
    Path("m.ldps").write_bytes(tiny_model.read_bytes())
    Path("wells.csv").write_text("x,y,head\n0.3,0.4,0.1\n0.7,0.6,0\n")


def test_a_time_loop_replaces_its_start(engine):
    run_ldps(f"{INVERT} --samples 3")
    previous = Posterior.load("post.nc")
    assert "warm start" in run_ldps(f"{INVERT} --samples 3 --seed 1 --start post.nc").output
    expected = engine.invert(Observations.read("wells.csv", sigma=0.2), 3, 1, start=previous)
    post = Posterior.load("post.nc")
    assert post.settings == expected.settings
    np.testing.assert_array_equal(post.latents, expected.latents)


def test_an_invalid_start_changes_no_file():
    run_ldps(f"{INVERT} --samples 2")
    post = Posterior.load("post.nc")
    dataclasses.replace(post, latents=None).save("old.nc")
    post.save("result.png")
    for options, cause in (
        ("--start missing.nc", "cannot read missing.nc"),
        ("--start wells.csv", "not a result"),
        ("--start old.nc", "no latents"),
        ("--start post.nc --sampler ldps", "start does not apply"),
        ("--start post.nc --first-sample 2", "cannot append to post.nc: start_sha256"),
        ("--start result.png --plot result.png --overwrite", "would overwrite result.png"),
    ):
        assert cause in capture_error(f"{INVERT} {options}")


def test_mcmc_reports_its_diagnostics_and_is_not_appended():
    command = f"{INVERT} --samples 4 --sampler mcmc --ess 100"
    assert "R-hat" in run_ldps(command).output and Posterior.load("post.nc").ess >= 100
    assert "mcmc does not draw an ensemble in parts" in capture_error(f"{command} --first-sample 4")
