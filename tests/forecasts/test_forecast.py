"""Forecasts through a Python simulator whose results have a closed form."""

import dataclasses
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray
from numpy.testing import assert_allclose, assert_array_equal

from ldps_engine import InputError
from ldps_engine.observations.positions import read_positions
from ldps_engine.results.forecast import Forecast, Quantity
from ldps_export.forecast import run_forecast
from ldps_export.simulators.run_store import PROBE_COUNT
from support.command_line import capture_error, run_ldps
from support.linear_site import compute_states, count_runs, write_site
from support.site_posteriors import GRIDS, make_site_posterior


@pytest.fixture
def site(problem, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_site(tmp_path, problem.state_matrix)


def test_each_sample_runs_once_with_its_own_parameters(problem, post, site):
    forecast = run_forecast(post, site, prior_samples=20, workers=1)
    states = compute_states(post, problem.state_matrix)
    assert list(forecast.quantities) == ["head", "gauge", "outflow"] and not forecast.warnings
    assert_allclose(forecast["head"].posterior, states[:, :48].reshape(-1, 4, 3, 4), atol=1e-5)
    assert_allclose(forecast["GAUGE"].posterior, states[:, 48:53], atol=1e-5)
    assert forecast["outflow"].prior.shape == (20,) and count_runs(site) == 44
    assert forecast["gauge"].prior.std(axis=0).mean() > forecast["gauge"].posterior.std(0).mean()
    again = run_forecast(post, site, "outflow", prior_samples=20, workers=1)
    assert_array_equal(again["outflow"].prior, forecast["outflow"].prior)
    assert count_runs(site) == 44 + PROBE_COUNT


def test_wells_and_times_are_interpolated(problem, post, site):
    table = pd.DataFrame({"name": ["gauge", "", ""], "x": [200, 50, 50], "y": [50, 250, 250]})
    forecast = run_forecast(
        post, site, "gauge", wells=read_positions(table), times=[45, 20], prior_samples=0, workers=1
    )
    assert list(forecast.quantities) == ["gauge, head", "(50, 250)", "gauge"]
    heads = compute_states(post, problem.state_matrix)[:, :48].reshape(-1, 4, 3, 4)
    between_cells = heads[:, :, 0, 1:3].mean(axis=-1)
    expected = (between_cells[:, 1:3] + between_cells[:, 2:]) / 2
    assert forecast["gauge, head"].times == (20, 45)
    assert_allclose(forecast["gauge, head"].posterior, expected, atol=1e-5)


def test_a_scenario_replaces_the_script_and_its_files(problem, post, site):
    write_site(site.with_name("doubled"), 2 * problem.state_matrix)
    forecast = run_forecast(post, site, scenario="doubled", prior_samples=0, workers=1)
    expected = 2 * compute_states(post, problem.state_matrix)[:, -1]
    assert_allclose(forecast["outflow"].posterior, expected, atol=1e-5)
    assert count_runs(site) == 0 and "in the scenario doubled" in forecast.summary()


def test_dry_and_failed_runs_are_counted_and_omitted(problem, post, site):
    first_cells = post.samples[:, 0, 0]
    limits = np.sort(first_cells)[[2, -5]].tolist()
    write_site(site.parent, problem.state_matrix, *limits)
    forecast = run_forecast(post, site, prior_samples=0, workers=1)
    assert_array_equal(forecast.status == "failed", first_cells < limits[0])
    assert_array_equal(forecast.status == "dry", first_cells > limits[1])
    values, is_usable = forecast["outflow"].posterior, forecast.status == "usable"
    assert_array_equal(np.isfinite(values), is_usable)
    assert_allclose(forecast["outflow"].compute_interval().median, np.median(values[is_usable]))
    assert [item.code for item in forecast.warnings] == ["unusable_posterior_runs", "few_samples"]
    assert "18 of 24 runs usable, 4 dry, 2 failed" in forecast.summary()
    write_site(site.parent, problem.state_matrix, dry_limit=-99)
    with pytest.raises(InputError, match=r"no sample has a forecast: 0 of 24 .* 24 dry"):
        run_forecast(post, site, workers=1)


@pytest.mark.parametrize("sample_count", [19, 32, 100])
def test_an_interval_holds_a_further_sample_at_its_level(sample_count):
    values = np.random.default_rng(0).random((sample_count + 1, 20_000), np.float32)
    low, _, high = Quantity("", "1", (), True, values[1:], values[:0]).compute_interval(0.9)
    assert np.mean((low < values[0]) & (values[0] < high)) == pytest.approx(0.9, abs=0.008)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"names": "flux"}, "unknown output 'flux'; the site's outputs are head, gauge, outflow"),
        ({"times": [2]}, "the time 2 is outside those of 'gauge', 5 to 60"),
        ({"times": [np.nan]}, "times must be finite"),
        ({"times": ["2020-01-01"]}, "no start date"),
        ({"names": "outflow", "times": [10]}, "no quantity of the forecast has a time axis"),
        ({"level": 90}, "level must be between 0 and 1"),
        ({"prior_samples": -1}, "prior_samples"),
        ({"scenario": "absent"}, "the scenario absent is not a directory"),
    ],
)
def test_invalid_arguments_are_rejected_before_any_run(post, site, arguments, message):
    with pytest.raises(InputError, match=message):
        run_forecast(post, site, **arguments)
    assert count_runs(site) == 0


def test_a_site_needs_the_same_parameters_but_no_prior(post, site):
    text = site.read_text()
    site.write_text(text.replace("prior =", "# prior ="))
    forecast = run_forecast(post, site, workers=1)
    assert [item.code for item in forecast.warnings] == ["no_prior"] and not forecast.has_prior
    site.write_text(text.replace("sd_ln = 0.25", "sd_ln = 0"))
    with pytest.raises(InputError, match="parameters are none, but the result's are recharge"):
        run_forecast(post, site)


def test_the_command_writes_a_file_and_imports_no_pytorch(problem, post, site):
    post.save("post.nc")
    script = (
        "import sys; from ldps_engine.cli import app; "
        "app('forecast post.nc --site site.toml --workers 1 --level 0.8'.split(), "
        "standalone_mode=False); assert not {'torch', 'gstools'} & set(sys.modules)"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.returncode == 0 and "Median (80% interval)" in process.stdout, process.stderr
    with xarray.open_dataset("forecast.nc") as dataset:
        assert dataset.head_prior.dims == ("prior_sample", "time", "y", "x")
        assert dataset.gauge.time_1.values.tolist() == [5, 20, 40, 50, 60]
        expected = compute_states(post, problem.state_matrix)[:, -1]
        quantiles = np.quantile(expected, [0.1, 0.5, 0.9], method="weibull")
        assert_allclose(dataset.outflow_quantiles, quantiles, atol=1e-5)
    command = "forecast post.nc --site site.toml --workers 1"
    run_ldps(command)  # replaces its own kind of file
    assert "would overwrite" in capture_error(f"{command} -o post.nc --overwrite")
    assert "would overwrite" in capture_error(f"{command} -o flow.py --overwrite")
    post.save("other.nc")
    assert "is not a result of ldps forecast" in capture_error(f"{command} -o other.nc")


@pytest.mark.parametrize("grid_name", ["disu", "no_coordinates"])
def test_files_and_figures_take_any_grid_and_name(grid_name, tmp_path):
    source = make_site_posterior(GRIDS[grid_name])
    fields, series = source.samples, source.predicted[:, :2].astype(np.float32)
    quantities = [
        Quantity("x", "m", (), True, fields, 2 * fields),
        Quantity("$gauge/1$", "m3/d", (2.0, 4.0), False, series, 2 * series),
        Quantity("_gauge_1_", "1", (), False, series[:, 0], series[:, 1]),
    ]
    status = np.full(6, "usable")
    by_name = {quantity.name: quantity for quantity in quantities}
    forecast = Forecast(by_name, status, status, source.members, 0.5, source.manifest)
    forecast = dataclasses.replace(forecast, last_reading_time=3.0)
    forecast.save(tmp_path / "forecast.nc")
    with xarray.open_dataset(tmp_path / "forecast.nc", decode_timedelta=False) as dataset:
        for quantity in quantities:
            stored = next(iter(dataset.filter_by_attrs(forecast=quantity.name).values()))
            assert_array_equal(stored.values.ravel(), quantity.posterior.ravel())
    titles = [axes.get_title() for axes in forecast.plot(tmp_path / "forecast.svg").axes]
    assert titles[:2] == ["$gauge/1$", "_gauge_1_"]
    assert titles.count("Posterior median") == (0 if grid_name == "no_coordinates" else 2)
