"""Runs that commit 57b03b0 stored. The directory and file names below are the ones it wrote."""

from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace
from numpy.testing import assert_array_equal

from ldps_engine.model.grids import Grid
from ldps_export.config import load_config
from ldps_export.runs import run_all
from ldps_export.simulators import DarcySimulator, LoadedSimulator, PythonSimulator
from ldps_export.simulators.run_store import PROBE_COUNT

RELEASED_SITE = Path(__file__).parents[3] / "shared/released/site.toml"
GRID = Grid(3, 2, 1.0, 2.0, origin=(5.0, 6.0), units="m")
FIELDS = np.arange(24.0).reshape(4, 1, 2, 3) / 8
RUN_NAMES = (
    "00065b9007dcc1c710bfebe6.npy",
    "3ca31b5eb26194c3e388075d.npy",
    "62fcb32f5fad5e9c72b9e3b4.npy",
    "6c1aeb486089f5338e92589e.npy",
)
SINGLE_FILE_STORE = "runs-1f69da22b4ca2fc97c23e919"
LISTED_MODULE_STORE = "runs-d4eafd689b44a88bb0a7e268"
DARCY_STORE = "runs-468127d9110388d4fad50bcb"


@pytest.fixture
def simulated_fields(monkeypatch):
    fields, run = [], LoadedSimulator.run
    monkeypatch.setattr(LoadedSimulator, "run", lambda self, y: fields.append(y) or run(self, y))
    return fields


def write_store(directory, states):
    directory.mkdir()
    for name, state in zip(RUN_NAMES, states, strict=True):
        np.save(directory / name, state.astype(np.float32))


def load_with_module(directory):
    (directory / "flow.py").write_text("import limits\ndef solve(y): return y + limits.HEAD\n")
    (directory / "limits.py").write_text("HEAD = 100\n")
    return PythonSimulator(directory / "flow.py", "solve", (directory / "limits.py",)).load(GRID)


@pytest.mark.parametrize("crs", [None, "EPSG:32614"])
@pytest.mark.parametrize("store", [SINGLE_FILE_STORE, DARCY_STORE])
def test_released_runs_are_used_with_any_crs_and_version(
    tmp_path, monkeypatch, simulated_fields, store, crs
):
    monkeypatch.setattr("ldps_engine.__version__", "9.0")
    (tmp_path / "single.py").write_text("def solve(y): return y + 100\n")
    python_simulator = PythonSimulator(tmp_path / "single.py", "solve")
    simulator = (DarcySimulator() if store == DARCY_STORE else python_simulator).load(
        replace(GRID, crs=crs)
    )
    write_store(tmp_path / store, FIELDS + 100)
    assert_array_equal(run_all(simulator, FIELDS, tmp_path, workers=1).states, FIELDS + 100)
    assert len(simulated_fields) == (0 if store == DARCY_STORE else PROBE_COUNT)


def test_released_runs_of_a_listed_module_are_validated(tmp_path, simulated_fields):
    write_store(tmp_path / LISTED_MODULE_STORE, FIELDS + 100)
    for call_count in 1, 2:
        runs = run_all(load_with_module(tmp_path), FIELDS, tmp_path, workers=1)
        assert_array_equal(runs.states, FIELDS + 100)
        assert len(simulated_fields) == PROBE_COUNT * call_count


def test_released_runs_of_an_outdated_module_are_moved_to_a_stale_directory(tmp_path, caplog):
    write_store(tmp_path / LISTED_MODULE_STORE, FIELDS + 100.01)
    runs = run_all(load_with_module(tmp_path), FIELDS, tmp_path, workers=1)
    assert_array_equal(runs.states, FIELDS + 100)
    assert len(list(tmp_path.glob("stale-*/*.npy"))) == 4
    assert "does not reproduce its stored runs" in caplog.text


@pytest.mark.skipif(not RELEASED_SITE.exists(), reason="needs ../shared/released")
def test_the_released_site_keeps_its_store(tmp_path):
    simulator = load_config(RELEASED_SITE).site.source
    run_all(simulator, np.zeros((1, *simulator.grid.shape)), tmp_path, workers=1)
    assert [path.name for path in tmp_path.iterdir()] == ["runs-be0e3f0eb28fbb2609229cb1"]
