"""A forward model that logs each of its runs to a file."""

import numpy as np

from ldps_engine.model.grids import Grid
from ldps_export.simulators import PythonSimulator

SOURCE = """
import os, time

def solve(y):
    number = int(y[0, 0])
    with open({log!r}, "a") as log:
        log.write(f"{{number}} {{os.getpid()}}\\n")
    time.sleep({delay_seconds})
    if number % 10 == 3:
        raise ArithmeticError("diverged")
    return y * 2 - 1e30 * (number % 10 in (5, 6))
"""
FIELDS = np.arange(60.0)[:, None, None, None] + np.arange(6).reshape(2, 3) / 8
IS_FAILED, IS_DRY = np.arange(60) % 10 == 3, np.isin(np.arange(60) % 10, (5, 6))


def load_counting_simulator(directory, delay_seconds=0.0):
    (directory / "flow.py").write_text(
        SOURCE.format(log=str(directory / "log"), delay_seconds=delay_seconds)
    )
    return PythonSimulator(directory / "flow.py", "solve").load(Grid(3, 2, 1.0, 1.0))


def read_run_log(directory):
    """Return the (field index, process ID) of each run that has started."""
    log = directory / "log"
    lines = log.read_text().splitlines() if log.exists() else []
    return [tuple(map(int, line.split())) for line in lines]


def assert_expected_runs(runs):
    """Assert that `runs` are the correct results for all of `FIELDS`."""
    expected = np.where((IS_FAILED | IS_DRY)[:, None, None, None], np.nan, 2 * FIELDS)
    np.testing.assert_array_equal(runs.states, expected)
    np.testing.assert_array_equal([runs.failed, runs.dry], [IS_FAILED, IS_DRY])
    assert runs.summary().startswith("42 of 60 runs usable: 12 dry, 6 failed (the first: Arith")
