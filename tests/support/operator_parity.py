"""Exports a case, runs it on an executor, and compares it and its derivatives with a reference."""

import io
import os
import warnings

import joblib
import numpy as np
import onnx
import onnxruntime
import torch
from torch import nn

from ldps_engine.compiler import ir
from ldps_engine.compiler.autodiff.gradients import differentiate_network
from ldps_engine.compiler.autodiff.tangents import add_jvp
from ldps_engine.compiler.codegen.emit_onnx import emit_model, emit_split_models
from ldps_engine.compiler.driver import compile_network
from ldps_engine.compiler.importer import import_network
from ldps_engine.compiler.ir.evaluate import evaluate_graph
from support.native_network import NativeNetwork, list_isas
from support.torch_cases import CASES_BY_NAME, STEP_COUNT

EXECUTORS = ["unsimplified", "numpy", "onnx", "onnx-split", *list_isas()]


class FunctionModule(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, t=None):
        return self.function(x) if t is None else self.function(x, t)


def export_case(case, exporter):
    batch_size = 2 if case.dynamic_batch else 1
    x, t = torch.ones(batch_size, *case.shape[1:]), torch.ones(batch_size)
    inputs = (x, t) if case.takes_step else (x,)
    names, module = ["x", "t"][: len(inputs)], FunctionModule(case.function).eval()
    dynamic_axes = {name: {0: "batch"} for name in names} if case.dynamic_batch else None
    options = {"opset_version": case.opset, "input_names": names, "verbose": False}
    with warnings.catch_warnings(action="ignore"):
        if exporter == "dynamo":
            program = torch.onnx.export(module, inputs, dynamic_shapes=dynamic_axes, **options)
            return program.model_proto.SerializeToString()
        file = io.BytesIO()
        torch.onnx.export(module, inputs, file, dynamo=False, dynamic_axes=dynamic_axes, **options)
        return file.getvalue()


@joblib.Memory(os.environ.get("LDPS_TEST_EXPORT_CACHE"), verbose=0).cache  # see suite_speed.py
def export_cached_case(name, exporter):
    return export_case(CASES_BY_NAME[name], exporter)


def import_case(name, exporter="dynamo"):
    return import_network(
        export_cached_case(name, exporter), STEP_COUNT if CASES_BY_NAME[name].takes_step else None
    )


def run_onnx(model, feeds):
    """Run `model` and return its outputs by name. `feeds` that it does not take are ignored."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    results = session.run(None, {value.name: feeds[value.name] for value in session.get_inputs()})
    return dict(zip((value.name for value in session.get_outputs()), results, strict=True))


def _run_model_sequence(models, x, dy, t):
    values = {"x": x, "dy": dy, "t": t.astype(np.float32)}
    for model in models:
        onnx.checker.check_model(model, full_check=True)
        for value in model.graph.input:
            sample_shape = [dim.dim_value for dim in value.type.tensor_type.shape.dim[1:]]
            values[value.name] = values[value.name].reshape(len(x), *sample_shape)
        values |= run_onnx(model, values)
    return values["y"].reshape(dy.shape), values["dx"].reshape(x.shape)


def _has_timestep_input(network):
    return any(isinstance(node.op, ir.Lookup) for node in ir.sort_topologically([network.y]))


def execute_network(network, executor, x, dy, t):
    """Return y and dx of the forward `network` on `executor`. Arrays have a leading sample axis."""
    network = (
        differentiate_network(network) if executor == "unsimplified" else compile_network(network)
    )
    if executor in ("unsimplified", "numpy"):
        y, dx = evaluate_graph([network.y, network.dx], {network.x: x, network.dy: dy}, t)
        return np.broadcast_to(y, dy.shape), np.broadcast_to(dx, x.shape)
    if executor == "onnx":
        return _run_model_sequence([emit_model(network, "vjp")], x, dy, t)
    if executor == "onnx-split":  # at a batch of 1
        sample_inputs = zip(x[:, None], dy[:, None], t[:, None], strict=True)
        results = [
            _run_model_sequence(emit_split_models(network), *sample) for sample in sample_inputs
        ]
        return tuple(np.concatenate(part) for part in zip(*results, strict=True))
    native = NativeNetwork(network, isa=executor, threads=1)
    sample_inputs = zip(x, dy, t * _has_timestep_input(network), strict=True)
    results = [
        (native.forward(sample, t=int(step)).copy(), native.vjp(cotangent).copy())
        for sample, cotangent, step in sample_inputs
    ]
    return tuple(np.stack(part) for part in zip(*results, strict=True))


def execute_derivatives(network, x, dx, dy, step=7):
    """Return J `dx` and Jᵀ `dy` of the differentiated `network` at one sample `x`, on the CPU.

    Asserts that repeating and interleaving the two programs does not change their results.
    """
    native = NativeNetwork(add_jvp(network))
    native.forward(x, step * _has_timestep_input(network))
    jvp, vjp = native.jvp(dx), native.vjp(dy)
    native.jvp(x)
    np.testing.assert_array_equal(native.jvp(dx), jvp)
    np.testing.assert_array_equal(native.vjp(dy), vjp)
    return jvp, vjp


def assert_adjoint_identity(network, x, dx, dy):
    """Assert that ⟨J `dx`, `dy`⟩ = ⟨`dx`, Jᵀ `dy`⟩ at `x`, for the differentiated `network`."""
    jvp, vjp = execute_derivatives(network, x, dx, dy)
    left, right = jvp.astype(float) * dy, vjp.astype(float) * dx
    scale = np.linalg.norm(left) + np.linalg.norm(right)
    assert abs(left.sum() - right.sum()) <= 1e-4 * scale + 1e-5


def generate_samples(network, seed=0):
    """Generate three random inputs and cotangents, and steps including the first and last."""
    rng = np.random.default_rng(seed)
    x, dy = (rng.standard_normal((3, *node.shape), np.float32) for node in (network.x, network.y))
    return x, dy, np.array([0, 7, STEP_COUNT - 1])


def assert_close(actual, expected, tolerance=2e-5):
    """Compare with a `tolerance` relative to the largest entry, because sums can cancel."""
    assert actual.shape == expected.shape
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def compute_torch_reference(case, x, dy, t):
    """Return y and dx of `case` from PyTorch's autograd."""
    results = []
    for sample, cotangent, step in zip(x, dy, t, strict=True):
        sample = torch.tensor(sample, requires_grad=True)
        step_tensor = torch.tensor([float(step)]) if case.takes_step else None
        y = FunctionModule(case.function).eval()(sample, step_tensor)
        assert y.shape == cotangent.shape
        (dx,) = torch.autograd.grad((y * torch.tensor(cotangent)).sum() + 0 * sample.sum(), sample)
        results.append((y.detach().numpy(), dx.numpy()))
    return tuple(np.stack(part) for part in zip(*results, strict=True))
