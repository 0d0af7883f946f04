"""`ldps invert --site`, with a simulator that differs from the model by a known matrix."""

from pathlib import Path

import numpy as np
import pytest
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal

from ldps_engine import InputError, Posterior
from ldps_export.correction import invert_with_site
from ldps_export.forecast import run_forecast
from ldps_export.simulators.run_store import PROBE_COUNT
from ldps_export.verify import verify
from support.command_line import capture_error, run_ldps
from support.linear_site import compute_states, count_runs, write_site


@pytest.fixture
def state_matrix(problem):
    return 1.03 * problem.state_matrix


@pytest.fixture
def site(state_matrix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_site(tmp_path, state_matrix)


def test_the_result_holds_the_simulators_readings_and_series(problem, engine, site, state_matrix):
    wells, operator = problem.make_case(sigma=0.01)
    post = invert_with_site(engine, wells, site, 8, workers=1)
    theta = np.column_stack([post.samples.reshape(8, -1), np.log(post.parameters["recharge"])])
    assert_allclose(
        post.predicted, np.where(wells.is_head, 1.03, 1) * (theta @ operator.T), atol=1e-4
    )
    states = compute_states(post, state_matrix)
    well_a, _, _, gauge = post.hydrographs.values
    assert_allclose(well_a, states[:, 1:48:12], atol=1e-4)
    assert_allclose(gauge, states[:, 48:53], atol=1e-4)
    assert post.run_counts.sum() == count_runs(site) > 8 and post.chi2 < 3


def test_a_repetition_and_a_forecast_reuse_the_stored_runs(problem, engine, site):
    wells = problem.make_case(sigma=0.01)[0]
    first = invert_with_site(engine, wells, site, 4, workers=1)
    run_count = count_runs(site)
    assert_array_equal(invert_with_site(engine, wells, site, 4, workers=1).samples, first.samples)
    run_forecast(first, site, prior_samples=0, workers=1)
    assert count_runs(site) == run_count + 2 * PROBE_COUNT


def test_a_cluster_gives_the_same_samples(problem, engine, site):
    wells = problem.make_case(sigma=0.01)[0]
    with Client(
        processes=False, n_workers=1, threads_per_worker=1, dashboard_address=None
    ) as client:
        post = invert_with_site(engine, wells, site, 2, cache_directory="remote", cluster=client)
    assert_array_equal(post.samples, invert_with_site(engine, wells, site, 2, workers=1).samples)


def test_a_site_may_have_more_outputs_than_the_model_but_not_other_ones(problem, engine, site):
    wells, text, script = problem.make_case()[0], site.read_text(), site.with_name("flow.py")
    expected = invert_with_site(engine, wells, site, 2, workers=1)
    script.write_text(script.read_text().replace('return {"', 'return {"extra": 1.0, "'))
    site.write_text(text.replace("outputs = [", 'outputs = [{ name = "extra", shape = [] },'))
    assert_array_equal(
        invert_with_site(engine, wells, site, 2, workers=1).samples, expected.samples
    )
    verification = verify(expected, site, workers=1)
    assert verification.passed and "surrogate" not in verification.summary().lower()
    assert_allclose(verification.simulator, expected.predicted, atol=1e-4)
    site.write_text(text.replace("30, 60]", "31, 60]"))
    with pytest.raises(InputError, match="the times of the output 'head' differ from the model's"):
        invert_with_site(engine, wells, site)


def test_verify_fails_corrected_samples_that_miss_noiseless_data(problem, engine, site):
    wells = problem.make_case()[0]
    wells = wells.replace(sigma=np.zeros(len(wells)))
    post = invert_with_site(engine, wells, site, 2, workers=1, max_runs=1, check=False)
    verification = verify(post, site, workers=1)
    assert np.isnan(verification.simulator_chi2).all()
    assert not verification.passed and "miss the wells" in verification.summary()


def test_the_command_stores_and_appends_run_counts(problem, site):
    problem.model.save("model.ldps")
    Path("wells.csv").write_text("x,y,output,time,value\n50,50,head,10,0.5\n250,150,head,20,-1\n")
    command = "invert wells.csv -m model.ldps --sigma 0.01 --samples 3"
    run_ldps(f"{command} --site site.toml --workers 1")
    result = run_ldps(f"{command} --site site.toml --workers 1 --first-sample 3")
    post = Posterior.load("post.nc")
    assert len(post.run_counts) == 6 and post.run_counts.sum() == count_runs(site) - PROBE_COUNT
    assert f"Correction: {post.run_counts.sum()} simulator runs" in result.stdout
    assert "Fit in the simulator" in result.stdout
    assert "max_runs is 4 in the existing" in capture_error(f"{command} --first-sample 6")
    assert "--max-runs needs --site" in capture_error(f"{command} --max-runs 2")
    assert "would overwrite" in capture_error(f"{command} --site site.toml -o flow.py --overwrite")
