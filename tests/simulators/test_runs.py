import dataclasses
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from ldps_engine import InputError, LdpsError
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Output
from ldps_export.runs import MAX_INITIAL_FAILURES, run_all
from ldps_export.simulators import DarcySimulator, LoadedFunctionSimulator
from ldps_export.simulators.run_store import PROBE_COUNT
from support.counting_simulator import (
    FIELDS,
    assert_expected_runs,
    load_counting_simulator,
    read_run_log,
)


def wrap_function(function):
    return LoadedFunctionSimulator(
        grid=Grid(3, 2, 1, 1), outputs=(Output("u"),), identity="", function=function
    )


def test_failed_and_dry_runs_are_counted_and_cached(tmp_path):
    simulator, progress_counts = load_counting_simulator(tmp_path), []
    assert_expected_runs(
        run_all(simulator, FIELDS, tmp_path, workers=1, progress=progress_counts.append)
    )
    assert progress_counts == list(range(1, 61))
    assert_expected_runs(run_all(simulator, FIELDS, tmp_path, workers=1))
    assert len(read_run_log(tmp_path)) == 60 + PROBE_COUNT
    run_all(
        load_counting_simulator(tmp_path, delay_seconds=1e-6), FIELDS[:2], tmp_path, workers=1
    )  # another simulator
    assert len(read_run_log(tmp_path)) == 62 + PROBE_COUNT


def test_another_retry_key_repeats_only_the_failed_runs(tmp_path):
    failed_count = run_all(
        load_counting_simulator(tmp_path), FIELDS, tmp_path, workers=1
    ).failed.sum()
    retrying_simulator = dataclasses.replace(
        load_counting_simulator(tmp_path), retry_key="more time"
    )
    assert_expected_runs(run_all(retrying_simulator, FIELDS, tmp_path, workers=1))
    assert len(read_run_log(tmp_path)) - PROBE_COUNT == 60 + failed_count > 60


def test_a_kill_loses_only_the_runs_in_progress(tmp_path):
    script = (
        "import pathlib, sys; from ldps_export.runs import run_all;"
        "from support.counting_simulator import FIELDS, load_counting_simulator;"
        "directory = pathlib.Path(sys.argv[1]);"
        "run_all(load_counting_simulator(directory, 0.05), FIELDS, directory, workers=2)"
    )
    command = [sys.executable, "-c", script, tmp_path]
    with subprocess.Popen(
        command, cwd=Path(__file__).parents[1], start_new_session=True
    ) as process:
        while len(read_run_log(tmp_path)) < 25 and process.poll() is None:
            time.sleep(0.01)
        os.killpg(process.pid, signal.SIGKILL)
    started_count, [store_directory] = len(read_run_log(tmp_path)), tmp_path.glob("runs-*")
    stored_count = len(list(store_directory.glob("[!.]*")))
    assert 25 <= started_count < 60 and stored_count >= started_count - 4
    assert_expected_runs(
        run_all(load_counting_simulator(tmp_path, 0.05), FIELDS, tmp_path, workers=2)
    )
    resumed_runs = read_run_log(tmp_path)[started_count:]
    assert len(resumed_runs) == 60 - stored_count + PROBE_COUNT
    assert os.getpid() not in {pid for _, pid in resumed_runs}


def test_a_run_whose_file_is_truncated_is_repeated(tmp_path):
    simulator = load_counting_simulator(tmp_path)
    run_all(simulator, FIELDS, tmp_path, workers=1)
    for size, path in zip((0, 40, 140), tmp_path.glob("runs-*/*.npy"), strict=False):
        os.truncate(path, size)
    assert_expected_runs(run_all(simulator, FIELDS, tmp_path, workers=1))
    assert len(read_run_log(tmp_path)) == 63 + PROBE_COUNT


def test_a_broken_setup_stops_early_and_is_not_cached(tmp_path):
    calls = []
    with pytest.raises(
        InputError, match=f"none of the first {MAX_INITIAL_FAILURES} .*ZeroDivisionError"
    ):
        run_all(wrap_function(lambda y: calls.append(y) or 1 // 0), FIELDS, tmp_path, workers=1)
    assert len(calls) == MAX_INITIAL_FAILURES
    assert run_all(wrap_function(lambda y: y), FIELDS, tmp_path, workers=1).ok.all()


def test_results_do_not_depend_on_the_number_of_workers():
    simulator = DarcySimulator().load(Grid(40, 24, 0.1, 0.2))
    fields = np.random.default_rng(0).normal(size=(6, 1, 24, 40))
    serial, parallel = (run_all(simulator, fields, workers=count).states for count in (1, 2))
    assert np.isfinite(serial).all() and serial.tobytes() == parallel.tobytes()


def test_a_simulator_that_crashes_its_process_is_an_error():
    with pytest.raises(LdpsError, match="crashed"):
        run_all(wrap_function(lambda y: os._exit(1)), FIELDS, workers=2)
