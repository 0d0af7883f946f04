"""The rewrite that moves attention's normalisation off its weight matrix."""

import numpy as np
import pytest

from ldps_engine.compiler import ir
from ldps_engine.compiler.autodiff.gradients import differentiate_network
from ldps_engine.compiler.driver import compile_network
from ldps_engine.compiler.ir import build
from ldps_engine.compiler.ir.evaluate import evaluate_graph
from ldps_engine.compiler.lowering.lower import lower_network
from support.native_network import NativeNetwork
from support.operator_parity import assert_adjoint_identity, generate_samples

SIZES = {"h": 3, "q": 40, "k": 40, "c": 16}


def build_attention(equation, axis, reuse_weights=False, gain=1):
    """Compile the einsum `equation` of values and weights, which are a softmax along `axis`."""
    x = ir.Node(ir.Input("x"), (), tuple(SIZES[label] for label in "hqc"))
    left, right = equation.split("->")[0].split(",")
    labels, value_labels = (left, right) if {"q", "k"} <= set(left) else (right, left)
    scores = build.make_einsum(
        f"hqc,hkc->{labels}", build.apply_op("mul", x, gain), build.apply_op("sin", x)
    )
    weights = build.make_node(ir.Softmax(labels.index(axis)), [scores], scores.shape)
    values = build.make_transpose(
        build.apply_op("cos", x), ["hkc".index(label) for label in value_labels]
    )
    y = build.make_einsum(equation, *((weights, values) if labels == left else (values, weights)))
    if reuse_weights:
        y = build.apply_op(
            "mul",
            y,
            build.make_reduction(build.apply_op("sqrt", weights), ir.Reduce("mean", (0, 1, 2))),
        )
    return compile_network(ir.Network(x, y))


def assert_matches_numpy(network):
    rng = np.random.default_rng(0)
    x, dy = (rng.standard_normal(node.shape, np.float32) for node in (network.x, network.dy))
    expected = evaluate_graph([network.y, network.dx], {network.x: x[None], network.dy: dy[None]})
    native = NativeNetwork(network)
    for result, [reference] in zip(
        (native.forward(x).copy(), native.vjp(dy)), expected, strict=True
    ):
        np.testing.assert_allclose(result, reference, rtol=0, atol=2e-5 * np.abs(reference).max())


@pytest.mark.parametrize("reuse_weights", [False, True])
@pytest.mark.parametrize("axis", "kqh")
@pytest.mark.parametrize(
    "equation", ["hqk,hkc->hqc", "chk,khq->qch", "qkh,kch->chq", "hqk,hkc->qc"]
)
def test_any_axis_order_matches_numpy(equation, axis, reuse_weights):
    assert_matches_numpy(build_attention(equation, axis, reuse_weights))


@pytest.mark.parametrize("reuse_weights", [False, True])
@pytest.mark.parametrize("axis", "kqh")
def test_attention_has_adjoint_derivatives(axis, reuse_weights):
    network = build_attention("hqk,hkc->hqc", axis, reuse_weights)
    (x, dx, _), (dy, *_), _ = generate_samples(network)
    assert_adjoint_identity(network, x, dx, dy)


def test_saturated_weights_pass_no_gradient():
    assert_matches_numpy(build_attention("hqk,hkc->hqc", "k", gain=1e6))


def test_weight_matrix_is_written_twice_in_forward_and_once_in_vjp():
    lowered, matrix_size = lower_network(build_attention("hqk,hkc->hqc", "k")), 3 * 40 * 40
    write_counts = [
        sum(view.buffer.size == matrix_size for kernel in program for view in kernel.written_views)
        for program in (lowered["forward"], lowered["vjp"])
    ]
    assert write_counts == [2, 1]


@pytest.mark.parametrize(("tokens", "width", "hidden"), [(256, 96, 384), (131, 190, 203)])
def test_wide_transformer_layers_match_numpy(tokens, width, hidden):
    """These weights are larger than those of the random graphs, so GEMM blocks them differently."""
    x = ir.Node(ir.Input("x"), (), (tokens, width))
    up_weight, down_weight = (
        np.random.default_rng(1).standard_normal((2, hidden, width), np.float32) / width**0.5
    )
    y = build.make_linear(
        build.apply_op("gelu", build.make_linear(x, [1], up_weight)), [1], down_weight.T
    )
    assert_matches_numpy(differentiate_network(ir.Network(x, build.apply_op("add", x, y))))
