"""Stored runs are validated against changes to inputs that Python cannot see."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ldps_engine import InputError
from ldps_engine.model.grids import Grid
from ldps_export.runs import run_all
from ldps_export.simulators import PythonSimulator

FIELDS = np.arange(36.0).reshape(6, 1, 2, 3)
# Each expression gives the size of the file at PATH.
READERS = {
    "subprocess": "len(subprocess.check_output(['cat', PATH]))",
    "library": "ctypes.CDLL(None).lseek(ctypes.CDLL(None).open(PATH.encode(), 0), 0, os.SEEK_END)",
    "stat": "os.stat(PATH).st_size",
}


@pytest.fixture
def data_path(tmp_path):
    (tmp_path / "data.txt").write_text("x")
    return tmp_path / "data.txt"


def run_script(data_path, expression, fields=FIELDS):
    """Return the offsets (n, 1, 2, 3) that a simulator of y + `expression` adds to `fields`."""
    script_path = data_path.parent / "site" / "flow.py"
    script_path.parent.mkdir(exist_ok=True)
    script_path.write_text(
        f"import ctypes, os, subprocess\nPATH = {str(data_path)!r}\n"
        f"def solve(y): return y + {expression}"
    )
    simulator = PythonSimulator(script_path, "solve").load(Grid(3, 2, 1.0, 1.0))
    return run_all(simulator, fields, data_path.parent / "work", workers=1).states - fields


@pytest.mark.parametrize("reader", READERS)
def test_a_change_to_an_unlisted_file_discards_the_stored_runs(data_path, reader, caplog):
    for _ in range(2):
        assert_array_equal(run_script(data_path, READERS[reader]), 1)
    assert not caplog.text
    data_path.write_text("xx")
    assert_array_equal(run_script(data_path, READERS[reader]), 2)
    assert len(list(data_path.parent.glob("work/stale-*/*.npy"))) == len(FIELDS)


def test_new_runs_do_not_validate_older_ones(data_path):
    run_script(data_path, READERS["stat"], FIELDS[2:4])
    data_path.write_text("xx")
    run_script(data_path, READERS["stat"], FIELDS[[0, 5]])
    assert_array_equal(run_script(data_path, READERS["stat"]), 2)


def test_a_nondeterministic_simulator_keeps_its_runs_until_its_input_changes(
    data_path, monkeypatch
):
    monkeypatch.setattr(np, "shared_rng", np.random.default_rng(0), raising=False)
    expression = f"{READERS['stat']} + __import__('numpy').shared_rng.normal(0, 0.01, y.shape)"
    first_offsets = run_script(data_path, expression)
    assert_array_equal(run_script(data_path, expression), first_offsets)
    data_path.write_text("xx")
    np.testing.assert_allclose(run_script(data_path, expression), 2, atol=0.1)


def test_a_failed_repetition_is_an_error_and_keeps_the_stored_runs(data_path):
    run_script(data_path, READERS["stat"])
    data_path.unlink()
    with pytest.raises(InputError, match=r"now fails .*FileNotFoundError"):
        run_script(data_path, READERS["stat"])
    assert len(list(data_path.parent.glob("work/runs-*/*.npy"))) == len(FIELDS)


def test_truncated_probes_are_replaced_by_stored_runs(data_path):
    run_script(data_path, READERS["stat"])
    for size, path in zip((0, 99), data_path.parent.glob("work/runs-*/.probe-*"), strict=True):
        path.write_bytes(path.read_bytes()[:size])
    data_path.write_text("xx")
    assert_array_equal(run_script(data_path, READERS["stat"]), 2)
