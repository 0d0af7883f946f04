"""Ordering of TensorRT, ONNX Runtime and engine work, on emulated streams that execute lazily."""

import ctypes
import sys

import pytest
from gpus import DEVICES, count_runtime_calls, load_emulator_library, needs_emulator

from ldps_engine import Engine
from support import library_mocks
from support.backend_parity import compute_relative_error

pytestmark = needs_emulator


@pytest.fixture(autouse=True)
def install_library_mocks(monkeypatch, tmp_path):
    flush_stream = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p)(
        ("ldps_emulator_catch_up", load_emulator_library())
    )
    monkeypatch.setitem(
        sys.modules, "tensorrt", library_mocks.TensorRT(flush_stream, alignment=256)
    )
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    library_mocks.install_cuda_provider(monkeypatch)


@pytest.mark.parametrize("sampler", ["rto", "ldps"])
@pytest.mark.parametrize("backend", ["tensorrt", "onnxruntime"])
def test_samplers_match_the_cpu(model, wells, backend, sampler):
    options = {"sampler": sampler, "steps": 6, "check": False}
    expected = Engine(model, "cpu").invert(wells, 3, 5, **options)
    engine = Engine(model, backend, device=DEVICES[-1])  # not the thread's current device
    assert engine.isa.startswith("emulated")
    assert (
        compute_relative_error(engine.invert(wells, 3, 5, **options).samples, expected.samples)
        < 1e-3
    )


def test_tensorrt_steps_neither_wait_nor_allocate(model, wells):
    engine = Engine(model, "tensorrt")

    def count_waits_and_allocations(steps):
        counts = count_runtime_calls(lambda: engine.invert(wells, 2, sampler="ldps", steps=steps))
        return counts["waits"], counts["allocations"]

    count_waits_and_allocations(2)
    assert count_waits_and_allocations(3) == count_waits_and_allocations(9)
