"""A Dask cluster of two processes on the loopback address."""

import os
import shutil
import signal
import sys
from pathlib import Path

import gstools
import numpy as np
import pytest
import xarray
from distributed import Client, LocalCluster
from typer.testing import CliRunner

from examples.site import build
from ldps_engine import Engine, InputError, Observations, Posterior
from ldps_engine.cases import invert_cases, invert_on
from ldps_engine.cli import app
from ldps_engine.core.cluster import open_client
from ldps_engine.demo import MODEL, demo_case
from ldps_engine.model.grids import Grid
from ldps_export.runs import run_all
from ldps_export.simulators import ModflowSimulator, PythonSimulator
from ldps_export.simulators.run_store import PROBE_COUNT
from support.aquifers import SHAPE, needs_mf6, write_aquifer
from support.counting_simulator import (
    FIELDS,
    assert_expected_runs,
    load_counting_simulator,
    read_run_log,
)

SHORT_TRAINING = """
cases = 0  # in [report], the file's last table
[data]
fields = 500
validation = 10
test = 10
[surrogate]
runs = 100
training = { steps = 150 }
"""


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


def make_kill_callback(client, min_progress):
    """Return a callback that kills one worker at `min_progress`, and a list for its PID."""
    client.wait_for_workers(2)
    worker_pid, killed_pids = min(client.run(os.getpid).values()), []

    def progress(done):
        if done >= min_progress and not killed_pids:
            os.kill(worker_pid, signal.SIGKILL)
            killed_pids.append(worker_pid)

    return progress, killed_pids


def assert_posteriors_equal(distributed, local):
    assert distributed.settings | {"gradients": 0} == local.settings | {
        "gradients": 0
    }  # the gradient count may differ
    for name in ("samples", "predicted", "sigma"):
        assert getattr(distributed, name).tobytes() == getattr(local, name).tobytes()


def test_runs_survive_a_killed_worker(client, tmp_path):
    progress, killed_pids = make_kill_callback(client, min_progress=20)
    assert_expected_runs(
        run_all(
            load_counting_simulator(tmp_path, 0.03),
            FIELDS,
            tmp_path,
            cluster=client,
            progress=progress,
        )
    )
    assert killed_pids and os.getpid() not in {pid for _, pid in read_run_log(tmp_path)}
    count = len(read_run_log(tmp_path))
    assert_expected_runs(
        run_all(load_counting_simulator(tmp_path, 0.03), FIELDS, tmp_path, workers=1)
    )
    assert len(read_run_log(tmp_path)) == count + PROBE_COUNT


def test_workers_run_the_hashed_copy_of_an_unlisted_module(client, tmp_path):
    source = "def solve(y):\n    import limits\n    return y + limits.HEAD"
    (tmp_path / "flow.py").write_text(source)
    for head in 100, 200:
        (tmp_path / "limits.py").write_text(f"HEAD = {head}")
        simulator = PythonSimulator(tmp_path / "flow.py", "solve").load(Grid(3, 2, 1.0, 1.0))
        (tmp_path / "limits.py").unlink()
        runs = run_all(simulator, FIELDS[:6], tmp_path, cluster=client)
        np.testing.assert_array_equal(runs.states, FIELDS[:6] + head)


@needs_mf6
def test_modflow_needs_no_shared_files(client, tmp_path):
    simulator = ModflowSimulator(write_aquifer(tmp_path / "model").sim_path).load()
    shutil.rmtree(tmp_path / "model")
    fields = np.random.default_rng(0).normal(1, 0.5, (6, *SHAPE))
    local = run_all(simulator, fields, workers=2)
    distributed = run_all(simulator, fields, cluster=client.scheduler.address)
    assert local.ok.all() and distributed.states.tobytes() == local.states.tobytes()


def test_an_ensemble_survives_a_killed_worker_with_identical_results(client):
    engine, (_, wells) = Engine(MODEL, "cpu"), demo_case()
    options = {"samples": 50, "seed": 5, "first_sample": 7, "steps": 10}
    progress, killed_pids = make_kill_callback(client, min_progress=0.1)
    distributed = invert_on(client, engine, wells, progress=progress, **options)
    assert killed_pids
    assert_posteriors_equal(distributed, engine.invert(wells, **options))


@pytest.mark.parametrize("uses_cluster", [False, True])
def test_a_rejected_case_does_not_stop_a_batch(client, tiny_model, uses_cluster):
    engine = Engine(tiny_model, "cpu")
    cases = [Observations([0.3, x], [0.4, 0.6], [0.1, 0.2], sigma=0.1) for x in (0.5, 9.0, 0.7)]
    options = {"samples": 21, "seed": 2, "sampler": "ldps", "steps": 10}
    results = dict(invert_cases(engine, cases, cluster=client if uses_cluster else None, **options))
    assert isinstance(results[1], InputError) and "outside" in str(results[1])
    for i in (0, 2):
        assert_posteriors_equal(results[i], engine.invert(cases[i], **options))


def test_the_commands_give_the_same_files_on_a_cluster(client, tiny_model, tmp_path, monkeypatch):
    def run_ldps(command):
        return CliRunner().invoke(
            app, f"{command} -m {tiny_model} --sigma 0.1 --samples 17".split()
        )

    monkeypatch.chdir(tmp_path)
    for name, x in (("a", 0.5), ("b", 0.6), ("far", 9)):
        (tmp_path / f"{name}.csv").write_text(f"x,y,head\n{x},0.5,0.1\n")
    cluster = f"--cluster {client.scheduler.address}"
    assert run_ldps("invert b.csv -o local.nc").exit_code == 0
    assert run_ldps(f"invert b.csv -o cluster.nc {cluster}").exit_code == 0
    batch = run_ldps(f"batch a.csv far.csv b.csv -o out {cluster}")
    assert batch.exit_code == 1 and "far.csv: " in batch.stderr and "1 of 3" in batch.stderr
    assert sorted(os.listdir("out")) == ["a.nc", "b.nc"]
    for path in ("cluster.nc", "out/b.nc"):
        xarray.testing.assert_equal(xarray.load_dataset(path), xarray.load_dataset("local.nc"))
    assert "would both be written" in run_ldps("batch a.csv out/../a.csv -o out").stderr


@needs_mf6
def test_the_tutorial_runs_on_a_cluster(client, tmp_path, monkeypatch):
    def run_ldps(command, expected_status=0):
        result = CliRunner().invoke(app, [*command.split(), "--cluster", client.scheduler.address])
        assert result.exit_code == expected_status, result.output
        return result.stdout

    monkeypatch.chdir(shutil.copytree(Path(build.__file__).parent, tmp_path / "site"))
    variogram = gstools.Exponential(dim=2, var=0.7**2, len_scale=[500, 250], angles=np.radians(20))
    truth_generator = gstools.SRF(variogram, mean=np.log(10), seed=1)
    # The bound on the error below is for this truth.
    monkeypatch.setattr(
        build, "draw_log_k", lambda x, y, _: truth_generator((x, y)).reshape(x.shape)
    )
    build.main()
    Path("site.toml").write_text(Path("site.toml").read_text() + SHORT_TRAINING)
    run_ldps("train site.toml -o valley.ldps")
    run_ldps("invert wells.csv -m valley.ldps -o post.nc")
    # `SHORT_TRAINING` leaves the surrogate too inaccurate to pass verification.
    report = run_ldps("verify post.nc --site site.toml --members 8", expected_status=1)
    assert "8 of 8 runs usable" in report and "FAIL" in report
    post, truth = Posterior.load("post.nc"), np.load("truth.npy")
    errors = [
        np.linalg.norm((estimate - truth)[post.mask[0]]) for estimate in (post.mean, np.log(10))
    ]
    assert errors[0] < 0.75 * errors[1]


def test_without_dask_or_an_address_a_cluster_is_rejected(monkeypatch):
    with pytest.raises(InputError, match="address or a Client"), open_client(" "):
        pass
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r"\[cluster\]"), open_client("tcp://127.0.0.1:1"):
        pass
