"""Skip markers, emulator counters and parity checks for tests on real or emulated GPUs."""

import ctypes
import sys

import numpy as np
import pytest

from ldps_engine import _runtime
from ldps_engine.backends import cuda
from ldps_engine.compiler import ir
from ldps_engine.compiler.autodiff.gradients import differentiate_network
from ldps_engine.compiler.ir.evaluate import evaluate_graph
from support.native_network import write_network_plan

IS_EMULATED = cuda.is_usable() and cuda.get_device_name().startswith("emulated")
# The emulator's second GPU has one multiprocessor, so small cases use the large tiles on it.
DEVICES = (0, 1) if IS_EMULATED else (0,)
PRECISIONS = ("fp32", "bf16", "fp16")
# Relative errors, forward and in a derivative. In fp16, tangents and cotangents are bf16.
TOLERANCES = {"fp32": (2e-5, 2e-5), "bf16": (3e-2, 5e-2), "fp16": (4e-3, 2e-2)}

needs_gpu = pytest.mark.skipif(not cuda.is_usable(), reason="no GPU: test_emulated.py runs these")
needs_emulator = pytest.mark.skipif(not IS_EMULATED, reason="test_emulated.py runs these")


class Counters(ctypes.Structure):
    """Mirrors `struct Counters` in emulator/runtime.cpp."""

    _count_names = "calls kernels launches graph_launches graphs waits allocations bytes_held"
    _fields_ = tuple(
        (name, ctypes.c_long) for name in (*_count_names.split(), "fail_at", "skip_from")
    )


def load_emulator_library():
    return ctypes.CDLL(sys.modules["ldps_engine._cuda"].__file__)


def get_counters():
    return Counters.in_dll(load_emulator_library(), "ldps_emulator")


def count_runtime_calls(function):
    """Call `function`, and return the increase of each emulator counter by name."""
    before = Counters.from_buffer_copy(get_counters())
    function()
    return {
        name: getattr(get_counters(), name) - getattr(before, name) for name, _ in before._fields_
    }


def build_network(shape, function):
    """Return the network y = `function`(x), with its VJP, for an input of `shape`."""
    x = ir.Node(ir.Input("x"), (), shape)
    return differentiate_network(ir.Network(x, function(x)))


def load_runtime(network, precision="fp32", device=0):
    backend = cuda.create_gpu_backend(device, getattr(_runtime.Precision, precision))
    return _runtime.Runtime(write_network_plan(network), backend)


def assert_matches_reference(network, x, dy, precision, device=0, t=0):
    """Compare each program of `network` on the GPU with the float64 graph evaluator.

    A JVP takes the samples of `x`, in reverse order, as its tangents.
    """
    inputs = {"forward": x, "vjp": dy, "jvp": x[::-1]}
    feeds = {node: inputs[name].astype(float) for name, (node, _) in network.programs.items()}
    outputs = [node for _, node in network.programs.values()]
    expected = evaluate_graph(outputs, feeds, np.full(len(x), t))
    stream = load_runtime(network, precision, device).open(len(x))
    results = {"forward": stream.forward("denoiser", x, t), "vjp": stream.vjp("denoiser", dy)}
    # The VJP must preserve the saved activations, which a JVP or a second VJP reads.
    if "jvp" in network.programs:
        results["jvp"] = stream.jvp("denoiser", inputs["jvp"])
    else:  # this call replays a CUDA graph
        np.testing.assert_array_equal(stream.vjp("denoiser", dy), results["vjp"])
    for (name, result), expected_array in zip(results.items(), expected, strict=True):
        tolerance = TOLERANCES[precision][name != "forward"]
        expected_array = np.broadcast_to(
            expected_array.reshape(len(expected_array), -1), result.shape
        )
        error = np.linalg.norm(result - expected_array)
        assert error <= tolerance * (np.linalg.norm(expected_array) + 0.5), (precision, name)
