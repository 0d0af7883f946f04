"""The engine in a subprocess: this checkout's, and a mock of another version's."""

import numpy as np
import pytest

from bench.common.cases import make_case
from bench.common.engine_process import EngineProcess
from bench.inversions.revision import build_revision
from ldps_engine import Engine, InputError, Observations

MOCK_PACKAGE = """
import sys, time
from types import SimpleNamespace as Posterior

InputError = SamplingError = ValueError
Observations = dict

class Engine:
    def __init__(self, model, backend, threads):
        self.settings = {"model": model, "threads": threads}

    def invert(self, wells, samples, seed, sampler):
        if sampler == "exit":
            sys.exit(3)
        time.sleep(60 if sampler == "slow" else 0)
        return Posterior(samples=[seed] * samples, settings=self.settings)
"""
WELLS = Observations(x=[0.5], y=[0.5], value=[0.1], noise=0.01)


@pytest.fixture
def mock_process(tmp_path):
    (tmp_path / "ldps_engine.py").write_text(MOCK_PACKAGE)
    with EngineProcess("mock", 5, tmp_path) as process:
        yield process


def test_subprocess_reproduces_the_engines_samples():
    wells = make_case("darcy-gaussian", "validation", 0, 32, 0.01).wells
    with EngineProcess("darcy-gaussian", 1) as process:
        process.submit(wells, 2, 7)
        result = process.get_result()
    expected = Engine("darcy-gaussian", "cpu", threads=1).invert(wells, 2, 7)
    np.testing.assert_array_equal(result.samples, expected.samples)


def test_package_directory_replaces_the_installed_engine(mock_process):
    mock_process.submit(WELLS, 2, 7)
    result = mock_process.get_result()
    assert (result.samples, result.settings) == ([7, 7], {"model": "mock", "threads": 5})


def test_slow_inversion_times_out(mock_process):
    mock_process.submit(WELLS, 1, 0, sampler="slow")
    with pytest.raises(TimeoutError, match=r"timeout=0\.01"):
        mock_process.get_result(0.01)


def test_exit_of_the_subprocess_is_reported(mock_process):
    mock_process.submit(WELLS, 1, 0, sampler="exit")
    with pytest.raises(RuntimeError, match="status 3"):
        mock_process.get_result()


def test_unknown_revision_is_rejected(tmp_path):
    with pytest.raises(InputError, match="no-such-revision"):
        build_revision("no-such-revision", tmp_path)
