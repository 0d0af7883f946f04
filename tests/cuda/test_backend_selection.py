"""backend="auto" on emulated GPUs that work, fail to load a kernel, or compute wrong results."""

import numpy as np
import pytest
from gpus import count_runtime_calls, get_counters, needs_emulator, needs_gpu

from ldps_engine import DeviceError, Engine, InputError


@pytest.fixture
def emulator_state():
    state = get_counters()
    yield state
    state.fail_at = state.skip_from = 0


def assert_cpu_fallback(engine, model, wells, caplog, reason):
    assert (engine.backend, engine.precision) == ("cpu", "fp32")
    assert reason in engine.fallback_reason
    assert engine.fallback_reason in caplog.text
    actual, expected = (
        tested_engine.invert(wells, 2, steps=4, check=False)
        for tested_engine in (engine, Engine(model, "cpu"))
    )
    np.testing.assert_array_equal(actual.samples, expected.samples)


@needs_gpu
def test_a_working_gpu_is_selected_silently(model, caplog):
    engine = Engine(model)
    assert (engine.backend, engine.fallback_reason, caplog.text) == ("cuda", None, "")


@needs_emulator
def test_a_kernel_that_does_not_load_selects_the_cpu(model, wells, emulator_state, caplog):
    emulator_state.fail_at = emulator_state.calls + 10
    assert_cpu_fallback(Engine(model), model, wells, caplog, "cudaFuncSetAttribute failed")


@needs_emulator
@pytest.mark.parametrize("stage", ["check values", "VJP", "sample"])
def test_wrong_results_select_the_cpu(model, wells, emulator_state, caplog, stage):
    load_kernel_count = count_runtime_calls(lambda: Engine(model, "cuda"))["kernels"]
    engine = Engine(model, "cuda")
    step_kernel_count = len(engine.profile(wells, 1))
    # The parity check starts with the denoiser's forward pass, and then runs its VJP.
    stream = engine._runtime.open(1)
    denoiser_kernel_count = count_runtime_calls(
        lambda: stream.forward("denoiser", np.zeros((1, 24)), 0)
    )["kernels"]
    executed_kernel_count = {
        "check values": 0,
        "VJP": load_kernel_count + denoiser_kernel_count,
        "sample": load_kernel_count + 2 * step_kernel_count,
    }[stage]
    emulator_state.skip_from = emulator_state.kernels + executed_kernel_count + 1
    assert_cpu_fallback(Engine(model), model, wells, caplog, stage)


@needs_emulator
def test_a_gpu_that_was_requested_does_not_fall_back(model, emulator_state):
    for options in ({"backend": "cuda"}, {"device": 0}):
        emulator_state.fail_at = emulator_state.calls + 12
        with pytest.raises(DeviceError):
            Engine(model, **options)


@needs_emulator
def test_a_precision_that_the_cpu_lacks_reports_both_causes(model, emulator_state):
    emulator_state.skip_from = 1
    with pytest.raises(InputError, match=r"has no fp16.*GPU was rejected.*check values"):
        Engine(model, precision="fp16")
