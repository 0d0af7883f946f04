"""Layouts, fusion and CPU kernels, compared with the NumPy definitions of the operators."""

import itertools

import numpy as np
import pytest

from ldps_engine.compiler import ir
from ldps_engine.compiler.autodiff.gradients import differentiate_network
from ldps_engine.compiler.ir import build
from ldps_engine.compiler.ir.evaluate import evaluate_graph
from support.native_network import NativeNetwork, list_isas
from support.operator_parity import assert_adjoint_identity
from support.random_networks import build_random_network, draw_normal


def assert_matches_numpy_at_any_thread_count(network, rng):
    x, dy = draw_normal(rng, *network.x.shape), draw_normal(rng, *network.y.shape)
    feeds = {network.x: x[None].astype(float), network.dy: dy[None].astype(float)}
    expected = evaluate_graph([network.y, network.dx], feeds)
    for isa in list_isas():
        results = []
        for threads in (1, 3):
            native = NativeNetwork(network, isa, threads)
            y = native.forward(x)
            native.vjp(draw_normal(rng, *dy.shape))  # a VJP must not modify saved tensors
            results.append((y, native.vjp(dy)))
        for single_threaded, multithreaded, reference in zip(*results, expected, strict=True):
            np.testing.assert_array_equal(single_threaded, multithreaded)
            assert (
                np.linalg.norm(single_threaded - reference[0])
                <= 2e-5 * np.linalg.norm(reference) + 1e-5
            ), isa


@pytest.mark.parametrize("seed", range(100))
def test_random_graph_has_adjoint_derivatives(seed):
    rng = np.random.default_rng(seed)
    network = build_random_network(rng)
    x, dx = draw_normal(rng, 2, *network.x.shape)
    assert_adjoint_identity(network, x, dx, draw_normal(rng, *network.y.shape))


@pytest.mark.parametrize("seed", range(300))
def test_random_graph_matches_numpy_at_any_thread_count(seed):
    rng = np.random.default_rng(seed)
    assert_matches_numpy_at_any_thread_count(build_random_network(rng), rng)


@pytest.mark.parametrize(
    ("input_channels", "output_channels", "height", "width", "pad"),
    [
        pytest.param(24, 40, 5, 3, 1, id="winograd-2x2-partial-tiles"),
        pytest.param(9, 70, 10, 12, 1, id="winograd-2x2-several-passes"),
        pytest.param(16, 16, 8, 7, 0, id="winograd-2x2-no-padding"),
        pytest.param(72, 64, 15, 18, 1, id="winograd-4x4-merged-tasks"),
        pytest.param(20, 24, 2, 1, 1, id="unused-taps"),
        pytest.param(20, 24, 1, 1, 1, id="one-used-tap"),
        *(pytest.param(37, count, 7, 9, 1, id=f"dot-products-{count}") for count in (1, 2, 3, 4)),
    ],
)
def test_convolution_matches_numpy(input_channels, output_channels, height, width, pad):
    rng = np.random.default_rng(0)
    x = ir.Node(ir.Input("x"), (), (1, input_channels, height, width))
    weight = draw_normal(rng, output_channels, input_channels, 3, 3)
    output_size = height + 2 * pad - 2, width + 2 * pad - 2
    y = build.make_conv(x, ir.Conv(weight, (1, 1), (1, 1), (pad, pad), 1), output_size)
    assert_matches_numpy_at_any_thread_count(differentiate_network(ir.Network(x, y)), rng)


@pytest.mark.parametrize("shape", [(1, 16, 16), (3, 300, 5), (2, 21, 270)])
def test_transposed_operand_matches_numpy(shape):
    rng = np.random.default_rng(0)
    x = ir.Node(ir.Input("x"), (), shape)
    transposed = build.make_transpose(x, (0, 2, 1))
    y = build.apply_op("mul", build.make_reshape(x, transposed.shape), transposed)
    assert_matches_numpy_at_any_thread_count(differentiate_network(ir.Network(x, y)), rng)


def build_expression(specification, operands, is_commuted):
    """Build nested `(function, *arguments)` tuples, in which "_" takes the next of `operands`."""
    if specification == "_":
        return next(operands)
    function, *arguments = specification
    inputs = [build_expression(x, operands, is_commuted) for x in arguments]
    if is_commuted and function in ("add", "mul"):
        inputs.reverse()
    return build.apply_op(function, *inputs)


SUM, DIFFERENCE, PRODUCT = ((function, "_", "_") for function in ("add", "sub", "mul"))
NORMALIZED = "add", ("mul", ("mul", DIFFERENCE, "_"), "_"), "_"


# With their VJPs, these cover the patterns of csrc/backends/cpu/loop_patterns.h.
@pytest.mark.parametrize("is_commuted", [False, True])
@pytest.mark.parametrize(
    "specification",
    [
        *((function, SUM) for function in ("silu", "gelu", "tanh")),
        *((function, ("add", SUM, "_")) for function in ("silu", "gelu", "sin")),
        ("add", SUM, SUM),
        ("mul", SUM, "_"),
        ("mul", PRODUCT, "_"),
        ("mul", ("tanh", SUM), "_"),
        ("exp", DIFFERENCE),
        ("mul", ("exp", ("sub", ("mul", SUM, "_"), "_")), "_"),
        ("add", ("mul", ("dsilu", "_"), "_"), "_"),
        ("mul", ("sub", "_", PRODUCT), "_"),
        ("add", ("mul", ("mul", ("sub", "_", PRODUCT), "_"), "_"), PRODUCT),
        NORMALIZED,
        ("silu", NORMALIZED),
        ("mul", ("mul", ("dsilu", ("add", PRODUCT, "_")), "_"), "_"),
        ("mul", ("sub", DIFFERENCE, PRODUCT), "_"),
        ("add", ("mul", ("sub", DIFFERENCE, PRODUCT), "_"), "_"),
    ],
    ids=str,
)
def test_fused_loop_matches_numpy(specification, is_commuted):
    rng = np.random.default_rng(0)
    x = ir.Node(ir.Input("x"), (), (531,))  # one tile and a partial vector
    constants = [build.make_constant(rng.uniform(-1, 1, x.shape)) for _ in range(3)]
    operands = itertools.cycle([x, constants[0], constants[1], x, constants[2]])
    y = build_expression(specification, operands, is_commuted)
    if "dsilu" in str(specification):  # it has no derivative
        dy = ir.Node(ir.Input("dy"), (), x.shape)
        network = ir.Network(x, y, dy, dy)
    else:
        network = differentiate_network(ir.Network(x, y))
    assert_matches_numpy_at_any_thread_count(network, rng)


def test_normalization_is_accurate_at_a_large_mean():
    x = ir.Node(ir.Input("x"), (), (1, 16, 24, 24))
    channels_last = build.make_conv(
        x, ir.Conv(np.eye(16, dtype=np.float32)[..., None, None]), (24, 24)
    )
    values = draw_normal(np.random.default_rng(0), *x.shape) + 1000
    for source in (x, channels_last):  # channels first, then channels last
        network = differentiate_network(
            ir.Network(x, ir.Node(ir.Normalize((1, 2, 3), 4, 0), (source,), x.shape))
        )
        assert NativeNetwork(network).forward(values).std() == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("isa", list_isas())
@pytest.mark.parametrize(
    "function",
    [
        "exp",
        "log",
        "sqrt",
        "sin",
        "cos",
        "erf",
        "tanh",
        "sigmoid",
        "softplus",
        "silu",
        "dsilu",
        "gelu",
        "dgelu",
        "floor",
        "expm1",
        "log1p",
        "sinh",
        "cosh",
    ],
)
def test_function_is_accurate_over_its_full_range(isa, function):
    magnitudes = np.geomspace(1e-6, 3000, 2000)
    values = np.r_[-magnitudes, 0, magnitudes, np.nan].astype(np.float32)
    x = ir.Node(ir.Input("x"), (), values.shape)
    y, dy = build.apply_op(function, x), ir.Node(ir.Input("dy"), (), values.shape)
    with np.errstate(over="ignore"):
        expected = evaluate_graph([y], {x: values[None].astype(float)})[0][0].astype(np.float32)
    result = NativeNetwork(ir.Network(x, y, dy, dy), isa).forward(values)
    np.testing.assert_allclose(result, expected, rtol=2e-6, atol=1e-6)


@pytest.mark.parametrize("isa", list_isas())
def test_fused_loop_rounds_each_product(isa):
    values = 1000 * draw_normal(np.random.default_rng(0), 64)
    x, dy = (ir.Node(ir.Input(name), (), values.shape) for name in ("x", "dy"))
    rounded_square = build.make_constant(values * values)
    y = build.apply_op("mul", build.apply_op("sub", rounded_square, build.apply_op("mul", x, x)), x)
    assert not NativeNetwork(ir.Network(x, y, dy, dy), isa).forward(values).any()
