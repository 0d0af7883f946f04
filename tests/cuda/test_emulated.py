"""Without a GPU: the CUDA backend on the emulator, and the package with no driver."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from ldps_engine import DeviceError, Engine, InputError
from ldps_engine.backends import cuda

pytestmark = pytest.mark.skipif(cuda.is_usable(), reason="there is a GPU")


@pytest.mark.skipif(sys.platform != "linux", reason="the emulator is for Linux")
def test_the_gpu_tests_pass_on_the_emulator():
    test_directory = Path(__file__).parent
    # pytest would discard the sanitizer's report if it captured file descriptors.
    arguments = (
        "pytest",
        "--capture=sys",
        "-q",
        "-p",
        "no:cacheprovider",
        test_directory,
        "--ignore",
        __file__,
    )
    # Options such as -n would start other processes, which have no emulator.
    result = subprocess.run(
        [sys.executable, test_directory / "emulate.py", *arguments, "-o", "addopts="],
        capture_output=True,
        text=True,
        env=os.environ | {"PYTEST_ADDOPTS": ""},
    )
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr[-6000:]
    assert "skipped" not in result.stdout.splitlines()[-1]


@pytest.mark.skipif(not shutil.which("nvcc"), reason="no nvcc")
def test_the_backend_is_built_if_nvcc_is_installed():
    assert find_spec("ldps_engine._cuda")


def test_auto_selects_the_cpu_and_cuda_is_rejected(tiny_model):
    assert Engine(tiny_model).backend == "cpu"
    for options in ({"backend": "cuda"}, {"device": 0}):
        with pytest.raises(DeviceError, match="cuda backend"):
            Engine(tiny_model, **options)


@pytest.mark.parametrize(
    "options", [{"backend": "cpu", "device": 0}, {"backend": "cuda", "isa": "avx2"}, {"device": -1}]
)
def test_options_of_another_backend_are_rejected(tiny_model, options):
    invalid_option = "isa" if "isa" in options else "device"
    with pytest.raises(InputError, match=invalid_option):
        Engine(tiny_model, **options)
