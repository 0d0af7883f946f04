"""Forecasts of OBS names and scenarios, against MODFLOW runs that FloPy writes and reads."""

from dataclasses import replace

import flopy
import numpy as np
import pytest
from msgspec import structs
from numpy.testing import assert_allclose

from ldps_engine import InputError, Observations, Posterior
from ldps_engine.model.manifest import Clock, Manifest
from ldps_export.config import load_config
from ldps_export.forecast import run_forecast
from ldps_export.site_simulator import SiteFile, SiteMatcher
from support.aquifers import K, needs_mf6, simulate_heads, write_aquifer

pytestmark = needs_mf6

SITE_TOML = """
name = "aquifer"
prior = { kind = "variogram", model = "exponential", length = 200, mean = "model", sd_ln = 0.3 }
parameters.recharge.sd_ln = 0
parameters.pumping = { package = "wel", variable = "q", sd_ln = 0.2, per = "period" }
simulator = { kind = "modflow6", folder = "model", outputs = [{ name = "head", periods = [1] }] }
"""
LOG_K = np.log(K[:, ::-1]) + np.random.default_rng(1).normal(0, 0.3, K.shape)


def write_simulation(directory, rates, k=K):
    """Write the aquifer with a pumped period for each of `rates`, and with two OBS names."""
    simulation = write_aquifer(directory, k)
    model = simulation.get_model()
    simulation.tdis.nper = 1 + len(rates)
    simulation.tdis.perioddata = [(1, 1, 1)] + [(14, 2, 1)] * len(rates)
    model.wel.stress_period_data = {i: [(1, 1, 5, rate)] for i, rate in enumerate(rates, 1)}
    flopy.mf6.ModflowUtlobs(model, continuous={"heads.csv": [("deep", "HEAD", (1, 2, 4))]})
    model.wel.obs.initialize(filename="wel.obs", continuous={"q.csv": [("q", "WEL", (1, 1, 5))]})
    simulation.write_simulation(silent=True)
    return simulation


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    directory = tmp_path_factory.mktemp("site")
    write_simulation(directory / "model", [-40.0])
    (directory / "site.toml").write_text(SITE_TOML)
    return directory / "site.toml"


@pytest.fixture(scope="module")
def post(site):
    """Two equal samples, in which the pumping is 1.5 times the input's."""
    source = load_config(site).site.source
    manifest = Manifest(
        name="aquifer",
        grid=source.grid,
        latent=(1, 1, 1),
        unknown=source.unknown,
        parameters=source.parameters,
        outputs=source.outputs,
    )
    wells = Observations(value=[20.0], sigma=1, cell=9, layer=0, time=1)
    samples, parameters = np.float32([LOG_K, LOG_K]), {"pumping": np.full((2, 2), 1.5)}
    arguments = samples, np.ones((2, 1)), wells, wells.sigma, manifest, {}, 1, source.mask
    return Posterior(*arguments, parameters=parameters)


def test_obs_names_and_later_times_match_modflow(site, post, tmp_path):
    forecast = run_forecast(post, site, prior_samples=1, workers=1)
    expected = simulate_heads(write_simulation(tmp_path, [-60.0], np.exp(LOG_K[:, ::-1])))
    assert forecast["head"].times[-3:] == (1, 8, 15) and forecast.has_prior
    heads = np.array([expected[time] for time in (1, 8, 15)])
    assert_allclose(forecast["head"].posterior[0, -3:], heads, atol=1e-4)
    assert_allclose(forecast["deep"].posterior[0, -3:], heads[:, 1, 2, 4], atol=1e-4)
    [omitted] = (item for item in forecast.warnings if item.code == "omitted_observation")
    assert (
        "cannot forecast 'q'" in omitted.message
        and "no value in stress period 1" in omitted.message
    )


def test_a_longer_scenario_keeps_the_inferred_periods_and_draws_the_others(site, post, tmp_path):
    write_simulation(tmp_path / "scenario", [-80.0, -80.0])
    forecast = run_forecast(
        post, site, "DEEP", scenario=tmp_path / "scenario", times=[15, 29], prior_samples=0
    )
    expected = simulate_heads(write_simulation(tmp_path, [-120.0], np.exp(LOG_K[:, ::-1])))
    heads = forecast["deep"].posterior
    assert_allclose(heads[:, 0], expected[15][1, 2, 4], atol=1e-4)
    assert abs(heads[0, 1] - heads[1, 1]) > 1e-3


def test_a_scenario_that_changes_k_and_an_unknown_name_are_rejected(site, post, tmp_path):
    write_simulation(tmp_path, [-40.0], np.where(K[1, 1, 1] == K, 1e-3, K))
    with pytest.raises(InputError, match=r"its K differs .* in 1 cell"):
        run_forecast(post, site, scenario=tmp_path)
    with pytest.raises(InputError, match=r"'deap', but the OBS files define .*deep.* are head"):
        run_forecast(post, site, "deap")


def test_an_output_of_one_time_is_forecast_at_another(site, post, tmp_path):
    single_time_site = site.with_name("single.toml")
    single_time_site.write_text(SITE_TOML.replace("periods = [1]", "period = 1"))
    forecast = run_forecast(post, single_time_site, "head", times=[8], prior_samples=0, workers=1)
    expected = simulate_heads(write_simulation(tmp_path, [-60.0], np.exp(LOG_K[:, ::-1])))
    assert_allclose(forecast["head"].posterior[0, 0], expected[8], atol=1e-4)


def test_a_forecast_states_its_time_and_any_later_periods(site, post):
    single_time_site = site.with_name("single.toml")
    single_time_site.write_text(SITE_TOML.replace("periods = [1]", "period = 1"))
    forecast = run_forecast(post, single_time_site, "head", prior_samples=0, workers=1)
    summary = forecast.summary()
    assert "head (m) at time 1 d" in summary
    assert "ends at time 15 d, but no quantity is later than time 1 d" in summary
    assert forecast.to_xarray()["head"].attrs["simulation_time"] == 1


def test_a_scenario_may_set_the_input_of_a_parameter_to_zero(site, post, tmp_path):
    write_simulation(tmp_path / "off", [0.0])
    forecast = run_forecast(post, site, "deep", scenario=tmp_path / "off", prior_samples=1)
    expected = simulate_heads(write_simulation(tmp_path, [0.0], np.exp(LOG_K[:, ::-1])))
    assert_allclose(forecast["deep"].posterior[:, -1], expected[15][1, 2, 4], atol=1e-4)
    name_file = tmp_path / "off" / "site.nam"
    lines = name_file.read_text().splitlines(keepends=True)
    name_file.write_text("".join(line for line in lines if "WEL6" not in line))
    with pytest.raises(InputError, match=r"no package 'wel'.*set its values to 0"):
        run_forecast(post, site, "deep", scenario=tmp_path / "off")


def test_an_output_of_another_time_than_the_models_is_rejected(site, post):
    final_site = site.with_name("final.toml")
    final_site.write_text(SITE_TOML.replace(", periods = [1]", ""))
    matcher = SiteMatcher(post.manifest, post.mask, "model")
    simulator = SiteFile.read(final_site, matcher).load_simulator()

    def check_time_span(time_span, clock=simulator.clock):
        outputs = (structs.replace(simulator.outputs[0], time_span=time_span),)
        manifest = structs.replace(post.manifest, outputs=outputs, clock=clock)
        replace(matcher, manifest=manifest).check_outputs(simulator)

    check_time_span((15, 15))
    check_time_span(None, Clock())  # format 1
    with pytest.raises(InputError, match="is of time 15 d, but the model's is of time 8 d"):
        check_time_span((8, 8))
    with pytest.raises(InputError, match="the model's is of the initial steady state"):
        check_time_span(None)
