"""Each kernel against the float64 graph evaluator, in every precision."""

from typing import get_args

import emulate
import numpy as np
import pytest
from gpus import (
    DEVICES,
    IS_EMULATED,
    PRECISIONS,
    assert_matches_reference,
    build_network,
    load_runtime,
    needs_gpu,
)

from ldps_engine import _runtime
from ldps_engine.compiler import ir
from ldps_engine.compiler.ir import build
from ldps_engine.compiler.ir.evaluate import evaluate_graph
from support.backend_parity import compute_relative_error
from support.native_network import NativeNetwork, list_isas, write_network_plan
from support.random_networks import build_random_network, draw_normal

pytestmark = needs_gpu

EXTRA_OPERAND_COUNTS = dict.fromkeys(
    ("add", "sub", "mul", "div", "max", "min", "gt", "ge", "eq"), 1
)
EXTRA_OPERAND_COUNTS |= {"pow": 1, "where": 2}


def assert_random_batch_matches(network, batch_size, precision="fp32", device=0, seed=0):
    rng = np.random.default_rng(seed)
    x, dy = (draw_normal(rng, batch_size, *node.shape) for node in (network.x, network.y))
    assert_matches_reference(network, x, dy, precision, device)


def draw_weights(*shape, fan_in):
    return draw_normal(np.random.default_rng(1), *shape) / np.float32(np.sqrt(fan_in))


@pytest.mark.parametrize("seed", range(120))
def test_random_graph(seed):
    network = build_random_network(np.random.default_rng(seed // 3))
    assert_random_batch_matches(
        network, 1 + seed // 3 % 3, PRECISIONS[seed % 3], DEVICES[seed % len(DEVICES)], seed
    )


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("output_channels", [1, 30, 64, 124])
def test_large_tiles(precision, output_channels):
    """Covers partial tiles and tiles that span two samples, for each tile width."""
    conv = ir.Conv(draw_weights(output_channels, 12, 3, 3, fan_in=108), pad=(1, 1))
    network = build_network(
        (1, 12, 11, 7), lambda x: build.apply_op("silu", build.make_conv(x, conv, (11, 7)))
    )
    assert_random_batch_matches(network, 3 if IS_EMULATED else 400, precision, DEVICES[-1])


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("inner_size", [32, 9])
def test_weights_as_the_left_operand(precision, device, inner_size):
    matrix = draw_weights(50, 21, fan_in=21)
    network = build_network(
        (1, 4, 21, inner_size), lambda x: build.apply_op("tanh", build.make_linear(x, [2], matrix))
    )
    assert_random_batch_matches(network, 3 if IS_EMULATED else 500, precision, device)


def assert_matches_on_a_full_gpu(network, precision="fp32"):
    """Run `network` at a batch size that selects the throughput kernels."""
    assert_random_batch_matches(network, 3 if IS_EMULATED else 400, precision, DEVICES[-1])


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("output_channels", [12, 32, 56])
def test_throughput_tiles_with_items_along_rows(precision, output_channels):
    """The second convolution reads 16-bit vectors, and its epilogue has a bias and a residual."""
    size = (8, 10)

    def convolve(x, channels):
        weights = draw_weights(channels, x.shape[1], 3, 3, fan_in=9 * x.shape[1])
        bias = build.make_constant(draw_weights(1, channels, 1, 1, fan_in=1))
        return build.apply_op("add", build.make_conv(x, ir.Conv(weights, pad=(1, 1)), size), bias)

    def function(x):
        y = convolve(build.apply_op("silu", convolve(x, 16)), output_channels)
        return build.apply_op("mul", build.apply_op("tanh", y), convolve(x, output_channels))

    assert_matches_on_a_full_gpu(build_network((1, 4, *size), function), precision)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(("row_count", "inner_size"), [(6, 32), (22, 12), (100, 32)])
def test_throughput_tiles_with_row_vectors(precision, row_count, inner_size):
    matrix = draw_weights(row_count, 100, fan_in=100)
    addend = build.make_constant(draw_weights(1, 5, row_count, inner_size, fan_in=1))
    network = build_network(
        (1, 5, 100, inner_size),
        lambda x: build.apply_op(
            "tanh", build.apply_op("add", build.make_linear(x, [2], matrix), addend)
        ),
    )
    assert_matches_on_a_full_gpu(network, precision)


@pytest.mark.parametrize("shape", [(5, 12, 48), (3, 25, 28), (7, 9, 35)])
@pytest.mark.parametrize("seed", range(8))
def test_a_random_throughput_epilogue(shape, seed):
    """Covers each location of each operand, with more operands than the interpreter's registers."""
    rng = np.random.default_rng(seed)

    def function(x):
        values = [x]

        def draw_operand():
            if rng.random() < 0.5:
                return values[rng.integers(len(values))]
            return build.make_constant(
                draw_normal(rng, *(size if rng.random() < 0.7 else 1 for size in shape))
            )

        for name in rng.choice(["add", "sub", "mul", "max", "where", "tanh"], 12).tolist():
            operands = [draw_operand() for _ in range(EXTRA_OPERAND_COUNTS.get(name, 0))]
            # The condition of `where` is not an input-dependent value, which has no derivative.
            first_index = int(name == "where")
            if name == "where":
                operands[0] = build.make_constant((rng.random(shape) < 0.5).astype(np.float32))
            operands.insert(rng.integers(first_index, len(operands) + 1), values[-1])
            values.append(build.apply_op(name, *operands))
        return values[-1]

    assert_matches_on_a_full_gpu(build_network(shape, function))


@pytest.mark.parametrize(
    ("shape", "axes", "groups"),
    [((1, 3, 50, 50), (2, 3), 1), ((1, 2, 27, 29), (2, 3), 1), ((1, 6, 24, 30), (1, 2, 3), 2)],
)
def test_normalization_with_a_throughput_epilogue(shape, axes, groups):
    def normalize(x):
        return build.apply_op("silu", ir.Node(ir.Normalize(axes, groups, 1e-5), (x,), shape))

    assert_matches_on_a_full_gpu(build_network(shape, normalize))


@pytest.mark.parametrize("precision", PRECISIONS)
def test_long_sums_are_split_across_blocks(precision):
    matrix = build.make_constant(draw_weights(2500, 40, fan_in=2500))
    assert_random_batch_matches(
        build_network((3, 2500), lambda x: build.make_einsum("mk,kn->mn", x, matrix)), 2, precision
    )
    assert_random_batch_matches(
        build_network((3, 700), lambda x: build.make_einsum("mk,nk->mn", x, x)), 2, precision
    )


@pytest.mark.parametrize(
    ("shape", "axes", "groups"),
    [
        ((1, 8, 72, 70), (1, 2, 3), 2),
        ((1, 6, 41, 43), (1, 2, 3), 1),
        ((1, 3, 70, 70), (2, 3), 1),
        ((1, 16, 8, 8), (1, 2, 3), 8),
        ((1, 300, 3, 5), (1,), 1),
    ],
)
@pytest.mark.parametrize("channels_last", [False, True])
def test_normalization(shape, axes, groups, channels_last):
    def normalize(x):
        x = build.make_transpose(x, (0, 3, 1, 2)) if channels_last else x
        return build.apply_op("silu", ir.Node(ir.Normalize(axes, groups, 1e-5), (x,), shape))

    network = build_network((1, *shape[2:], shape[1]) if channels_last else shape, normalize)
    assert_random_batch_matches(network, 2)
    # A large mean must not cause cancellation in the variance.
    x = draw_normal(np.random.default_rng(0), *network.x.shape) + 1000
    expected = evaluate_graph([network.y], {network.x: x[None].astype(float)})[0]
    assert (
        compute_relative_error(
            load_runtime(network).forward("denoiser", x, 0).ravel(), expected.ravel()
        )
        < 1e-3
    )


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("side", [6, 48])
def test_a_residual_block_with_16_bit_buffers(precision, device, side):
    """Buffers that only a convolution reads are 16-bit, as are the normalisation VJP's."""
    shape, conv = (1, 16, side, side), ir.Conv(draw_weights(16, 16, 3, 3, fan_in=144), pad=(1, 1))

    def apply_residual_block(x):
        y = x = build.make_conv(x, conv, shape[2:])
        for _ in range(2):
            y = ir.Node(ir.Normalize((1, 2, 3), 2, 1e-5), (y,), shape)
            y = build.make_conv(build.apply_op("silu", y), conv, shape[2:])
        return build.apply_op("add", x, y)

    assert_random_batch_matches(
        build_network(shape, apply_residual_block), 2 if IS_EMULATED else 70, precision, device
    )


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_reduction_epilogue_does_not_overwrite_its_input(precision):
    """In 16 bits, the concatenation's last part overlaps the scratch range of x * x."""

    def function(x):
        scaled = build.apply_op(
            "mul", x, build.make_reduction(build.apply_op("mul", x, x), ir.Reduce("mean", (0, 1)))
        )
        other_operands = [
            build.apply_op(name, build.make_selection(x, 0, np.arange(48)))
            for name in ("neg", "abs")
        ]
        matrix = build.make_constant(draw_weights(64, 32, fan_in=64))
        return build.make_einsum(
            "mk,kn->mn", build.make_concat([*other_operands, scaled], 0), matrix
        )

    assert_random_batch_matches(build_network((64, 64), function), 1, precision)


def test_fp32_gemm_has_float32_accuracy():
    """All terms are positive, so the tensor cores' truncation errors would accumulate."""
    rng = np.random.default_rng(0)
    x, matrix = rng.random((40, 4096), np.float32), rng.random((4096, 24), np.float32)
    network = build_network(
        x.shape, lambda x: build.make_einsum("mk,kn->mn", x, build.make_constant(matrix))
    )
    result = load_runtime(network).forward("denoiser", x, 0).reshape(40, 24)
    assert compute_relative_error(result, x.astype(float) @ matrix) < 4e-7


@pytest.mark.parametrize("term_count", [3, 70])
def test_an_epilogue_with_many_loads(term_count):
    def apply_chain(x):
        for seed in range(term_count):
            x = build.apply_op(
                "tanh",
                build.apply_op(
                    "add", x, build.make_constant(draw_normal(np.random.default_rng(seed), 52))
                ),
            )
        return x

    assert_random_batch_matches(build_network((3, 52), apply_chain), 2, device=DEVICES[-1])


def test_softmax_of_long_negative_rows():
    network = build_network(
        (2, 20_001), lambda x: ir.Node(ir.Softmax(1), (build.apply_op("sub", x, 200.0),), x.shape)
    )
    assert_random_batch_matches(network, 2)


@pytest.mark.parametrize(
    ("weight_scale", "cotangent_scale"), [(1e-9, 1), (1e9, 1), (1, 1e-12), (1, 1e12)]
)
def test_fp16_is_accurate_for_weights_and_cotangents_of_any_magnitude(
    weight_scale, cotangent_scale
):
    matrix = draw_weights(40, 24, fan_in=40) * np.float32(weight_scale)
    stream = load_runtime(
        build_network(
            (5, 40), lambda x: build.make_einsum("mk,kn->mn", x, build.make_constant(matrix))
        ),
        "fp16",
    ).open(1)
    rng = np.random.default_rng(0)
    x, dy = draw_normal(rng, 5, 40), draw_normal(rng, 5, 24) * cotangent_scale
    assert (
        1e-5
        < compute_relative_error(stream.forward("denoiser", x, 0).reshape(5, -1), x @ matrix)
        < 1e-3
    )
    assert (
        1e-5
        < compute_relative_error(stream.vjp("denoiser", dy).reshape(5, -1), dy @ matrix.T)
        < 1e-2
    )


@pytest.mark.parametrize("function", get_args(ir.Function))
def test_functions_match_the_cpu_over_their_full_range(function):
    magnitudes = np.geomspace(1e-6, 3000, 500)
    values = np.r_[-magnitudes, 0, magnitudes, np.nan].astype(np.float32)
    x, dy = (ir.Node(ir.Input(name), (), values.shape) for name in ("x", "dy"))
    other_operands = [
        build.make_constant(np.roll(values, 300)),
        build.make_constant(values[::-1].copy()),
    ]
    network = ir.Network(
        x,
        build.apply_op(function, x, *other_operands[: EXTRA_OPERAND_COUNTS.get(function, 0)]),
        dy,
        dy,
    )
    result = load_runtime(network).open(1).forward("denoiser", values, 0)[0]
    np.testing.assert_allclose(result, NativeNetwork(network).forward(values), rtol=2e-6, atol=1e-6)


@pytest.fixture(scope="module")
def run_vector_operations():
    emulate.build_target("random_vector_work")
    return emulate.load_extension("random_vector_work", "random_vector_work").run


# The last two cases exceed a VectorScript's capacity: in operations, and in runs.
@pytest.mark.parametrize(
    ("batch_size", "vector_size", "operation_count", "is_aligned"),
    [
        (1, 21, 60, False),
        (4, 2051, 60, False),
        (5, 64, 60, False),
        (2, 24, 600, True),
        (3, 24, 600, False),
        (35, 131, 40, False),  # its products are tiled on the emulator's small GPU
    ],
)
def test_vector_operations_match_the_cpu(
    run_vector_operations, batch_size, vector_size, operation_count, is_aligned
):
    network = build_network((1,), lambda x: build.apply_op("tanh", x))
    cpu = _runtime.Runtime(write_network_plan(network), 1, list_isas()[0], _runtime.Precision.fp32)
    for seed in range(3):
        options = seed, batch_size, vector_size, operation_count, is_aligned
        np.testing.assert_allclose(
            run_vector_operations(load_runtime(network, device=DEVICES[-1]), *options),
            run_vector_operations(cpu, *options),
            atol=1e-4,
        )
