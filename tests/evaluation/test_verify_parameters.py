"""`ldps verify` with parameters, time axes, outputs with no position, and correlated noise."""

import csv
import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ldps_engine import InputError, Observations, Posterior
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Manifest, Output, Parameter
from ldps_export.verify import load_site_simulator, verify

SITE_TOML = """
grid = { nx = 4, ny = 3, dx = 1, dy = 1 }

[parameters.rate]
geometric_mean = 10
sd_ln = 0.5

[simulator]
kind = "python"
file = "flow.py"
function = "solve"
outputs = [
  { name = "head", times = [1, 3] },
  { name = "gauge", shape = [], times = [1, 3] },
  { name = "outflow", shape = [] },
]
"""
FLOW_SCRIPT = """
def solve(log_k, rate=1.0, **others):
    return {"head": [log_k + rate, log_k + 3 * rate], "gauge": [0, 2 * rate], "outflow": -rate}
"""
OUTPUTS = (
    Output("head", times=(1, 3), modes=1),
    Output("gauge", times=(1, 3), is_spatial=False, modes=1),
    Output("outflow", is_spatial=False),
)
NAN = np.nan
COLUMNS = {
    "output": ["head", "head", "head", "head", "gauge", "outflow"],
    "name": ["", "", "B", "B", "B", ""],
    "cell": [2, 2, NAN, NAN, NAN, NAN],
    "x": [NAN, NAN, 2.5, 2.5, NAN, NAN],
    "y": [NAN, NAN, 0.5, 0.5, NAN, NAN],
    "time": [1, 2.5, 1, 3, 2, NAN],
}
WELL_INDICES = np.array([0, 0, 1, 1, 2, 3])


@pytest.fixture
def site_path(tmp_path):
    (tmp_path / "flow.py").write_text(FLOW_SCRIPT)
    (tmp_path / "site.toml").write_text(SITE_TOML)
    return tmp_path / "site.toml"


def make_posterior(**noise):
    """Return a posterior whose predictions are the closed form of `FLOW_SCRIPT`."""
    rng = np.random.default_rng(0)
    log_k, rate = rng.normal(0, 0.02, (3, 3, 4)).astype(np.float32), np.array([9.98, 10, 10.03])
    predicted = rate[:, None] * [1, 2.5, 1, 3, 1, -1]
    predicted[:, :4] += log_k[:, [2, 2, 0, 0], [1, 1, 2, 2]]
    value = predicted.mean(axis=0) + rng.normal(0, 0.05, 6)
    wells = Observations(value=value, **COLUMNS, **(noise or {"sigma": 0.1}))
    parameters = (Parameter("rate", 0.5, 10),)
    grid = Grid(4, 3, 1, 1)
    manifest = Manifest(
        name="", grid=grid, latent=(1, 1, 1), outputs=OUTPUTS, parameters=parameters
    )
    sigma = np.sqrt(wells.sigma**2 + wells.bias_sigma**2 + 0.01**2)
    return Posterior(log_k, predicted, wells, sigma, manifest, {}, 1, parameters={"rate": rate})


def test_members_run_with_their_own_parameters(site_path):
    post = make_posterior()
    verification = verify(post, site_path, members=2, workers=1)
    assert_allclose(verification.simulator, post.predicted[:2], atol=1e-5)
    assert verification.passed and "B head at time 3" in verification.summary()
    verification.save(table := site_path.with_name("table.csv"))
    rows = list(csv.DictReader(table.read_text().splitlines()))
    assert [(row["x"], row["cell"], row["time"]) for row in rows[1::2]] == [
        ("", "2", "2.5"),
        ("2.5", "", "3.0"),
        ("", "", ""),
    ]


@pytest.mark.parametrize("has_covariance", [False, True])
def test_chi2_is_the_mahalanobis_distance(site_path, has_covariance):
    bias = np.array([0.3, 0.3, 0.2, 0.2, 0.5, 0])
    lags = np.abs(np.arange(6)[:, None] - np.arange(6))
    covariance = 0.01 * (0.6 * has_covariance) ** lags
    noise = {"covariance": covariance} if has_covariance else {"sigma": 0.1}
    post = make_posterior(bias_sigma=bias, **noise)
    verification = verify(post, site_path, workers=1)
    total = covariance + np.outer(bias, bias) * (WELL_INDICES[:, None] == WELL_INDICES)
    residuals = post.predicted - post.observations.value
    expected_chi2 = np.einsum("si,ij,sj->s", residuals, np.linalg.inv(total), residuals) / 6
    assert_allclose(verification.simulator_chi2, expected_chi2, rtol=1e-3)
    assert_allclose(verification.model_error, 0.01)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("parameters.rate", "parameters.pumping", "are pumping, but the result's are rate"),
        ("sd_ln = 0.5", "sd_ln = 0", "are none, but the result's are rate"),
        ('"head", times = [1, 3]', '"head", times = [1, 4]', "times of the output 'head' differ"),
        ('"head", times = [1, 3]', '"head"', r"the result's are head \(1 layer, 2 times"),
    ],
)
def test_mismatched_parameters_or_times_are_rejected(site_path, old, new, message):
    site_path.write_text(SITE_TOML.replace(old, new))
    with pytest.raises(InputError, match=message):
        verify(make_posterior(), site_path, workers=1)


def test_darcy_simulator_loads_only_without_parameters(site_path):
    post = make_posterior()
    site_path.write_text(text := 'simulator = { kind = "darcy" }\n')
    assert load_site_simulator(site_path, post).grid == post.manifest.grid
    site_path.write_text(text + "parameters.rate = { sd_ln = 1 }")
    with pytest.raises(InputError, match="`parameters` need a simulator of the kind"):
        load_site_simulator(site_path, post)


def test_result_without_parameters_is_rejected_by_a_site_that_has_one(site_path):
    post = make_posterior()
    manifest = Manifest(name="", grid=post.manifest.grid, latent=(1, 1, 1), outputs=OUTPUTS)
    with pytest.raises(InputError, match="are rate, but the result's are none"):
        verify(dataclasses.replace(post, manifest=manifest, parameters={}), site_path, workers=1)
