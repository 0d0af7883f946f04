"""Values and derivatives, compared with PyTorch, ONNX Runtime and ONNX's reference evaluator."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx.reference import ReferenceEvaluator

from ldps_engine import InputError
from ldps_engine.compiler import ir
from ldps_engine.compiler.autodiff.tangents import add_jvp
from ldps_engine.compiler.codegen.emit_onnx import emit_model
from ldps_engine.compiler.driver import compile_network
from ldps_engine.compiler.importer import import_network
from ldps_engine.compiler.importer.call import RULES
from ldps_engine.compiler.ir.jvp_rules import LinearMap, SymmetricJacobian
from ldps_engine.compiler.ir.kernels import KernelOp, Load
from ldps_engine.compiler.ir.operators.elementwise import NUMPY_FUNCTIONS
from support.native_network import NativeNetwork, write_network_plan
from support.onnx_cases import GRAPHS
from support.operator_parity import (
    EXECUTORS,
    FunctionModule,
    assert_close,
    compute_torch_reference,
    execute_derivatives,
    execute_network,
    export_cached_case,
    generate_samples,
    import_case,
    run_onnx,
)
from support.torch_cases import CASES, CASES_BY_NAME

EXPORTS = [(case.name, exporter) for case in CASES for exporter in case.exporters]


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize(("name", "exporter"), EXPORTS)
def test_value_and_vjp_match_pytorch(name, exporter, executor):
    network = import_case(name, exporter)
    inputs = generate_samples(network)
    y, dx = execute_network(network, executor, *inputs)
    expected_y, expected_dx = compute_torch_reference(CASES_BY_NAME[name], *inputs)
    assert_close(y, expected_y)
    assert_close(dx, expected_dx)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_jvp_matches_pytorch(case):
    network = compile_network(import_case(case.name, case.exporters[0]))
    (x, dx, _), (dy, *_), _ = generate_samples(network)
    jvp, _ = execute_derivatives(network, x, dx, dy, step=7)
    module = FunctionModule(case.function).eval()
    step = torch.tensor([7.0]) if case.takes_step else None
    # The fused attention kernels have no forward derivative.
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        _, expected = torch.func.jvp(
            lambda x: module(x, step), (torch.tensor(x),), (torch.tensor(dx),)
        )
    assert_close(jvp, expected.detach().numpy())


def parse_plan(network):
    """Return the JSON of `network` in a plan, and the size of the plan's constants in bytes."""
    _, header, constants = write_network_plan(network).split(b"\n", 2)
    return json.loads(header)["networks"]["denoiser"], len(constants)


@pytest.mark.parametrize("name", ["relu", "elu", "attention", "decoder", "unet", "fno-assign"])
def test_jvp_reuses_the_saved_values_and_the_weights(name):
    network = compile_network(import_case(name, CASES_BY_NAME[name].exporters[0]))
    (original, original_size), (extended, size) = map(parse_plan, (network, add_jvp(network)))
    assert extended["jvp"]
    for key in ("forward", "vjp", "saved"):
        assert extended[key] == original[key]
    assert size <= 1.05 * original_size  # a constant input of a Concat has a tangent of zeros


def test_a_missing_jvp_is_reported():
    network = compile_network(import_case("conv"))
    with pytest.raises(InputError, match="the denoiser has no JVP"):
        NativeNetwork(network).jvp(np.zeros(network.x.shape))


def run_reference(model, x):
    if model.opset_import[0].version > 24:  # newer than ONNX Runtime supports
        return ReferenceEvaluator(model).run(None, {"x": x})[0]
    return run_onnx(model, {"x": x})["y"]


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize("name", GRAPHS)
def test_onnx_case_matches_reference(name, executor):
    model = GRAPHS[name]
    network = import_network(model.SerializeToString())
    x, dy, t = generate_samples(network)
    y, dx = execute_network(network, executor, x, dy, t)
    assert_close(y, np.stack([run_reference(model, sample) for sample in x]))

    # These runtimes have no VJP, so check dy · J v by central differences.
    direction = 1e-3 * generate_samples(network, seed=1)[0][0]
    projected_difference = (
        dy[0]
        * (run_reference(model, x[0] + direction) - run_reference(model, x[0] - direction))
        / 2
    )
    assert abs(projected_difference.sum() - (dx[0] * direction).sum()) < 0.01 * np.linalg.norm(
        projected_difference
    )


def test_cases_cover_every_onnx_rule():
    models = [
        *GRAPHS.values(),
        *(onnx.load_from_string(export_cached_case(*export_args)) for export_args in EXPORTS),
    ]
    covered = {node.op_type for model in models for node in model.graph.node}
    assert sorted(RULES.keys() - covered) == []


def list_operator_types(base):
    """List the subclasses of `base` that the compiler defines."""
    subclasses = [cls for cls in base.__subclasses__() if cls.__module__.startswith(ir.__name__)]
    return [cls for subclass in subclasses for cls in (subclass, *list_operator_types(subclass))]


def test_cases_cover_every_operator_and_function():
    networks = [compile_network(import_case(*export_args)) for export_args in EXPORTS]
    ops = [
        node.op for network in networks for node in ir.sort_topologically([network.y, network.dx])
    ]
    assert {op.function for op in ops if isinstance(op, ir.Elementwise)} == NUMPY_FUNCTIONS.keys()
    assert NUMPY_FUNCTIONS.keys() == set(ir.Function.__args__)
    base_classes = {KernelOp, LinearMap, SymmetricJacobian}
    assert set(map(type, ops)) == set(list_operator_types(ir.Op)) - {*base_classes, Load}


def test_nothing_is_emitted_that_tensorrt_rejects():
    rejected = {"DFT", "ScatterND", "ScatterElements", "Col2Im", "MaxPool", "Einsum", "SequenceAt"}
    for case in CASES:
        nodes = emit_model(
            compile_network(import_case(case.name, case.exporters[0])), "vjp"
        ).graph.node
        assert not rejected & {node.op_type for node in nodes}, case.name
        assert all(len(node.output) == 1 for node in nodes), case.name


def test_manual_lists_every_rule():
    manual = (Path(__file__).parents[2] / "docs/reference/operators.md").read_text()
    assert sorted(RULES.keys() - set(re.findall(r"\w+", manual))) == []
