"""precision="bf16" on the CPU: bf16 products, and integer products in Winograd convolutions."""

import numpy as np
import pytest
import torch

from ldps_engine._runtime import has_bf16
from ldps_engine.compiler import ir
from ldps_engine.compiler.autodiff.gradients import differentiate_network
from ldps_engine.compiler.ir import build
from support.native_network import NativeNetwork, list_isas

pytestmark = pytest.mark.skipif(
    not has_bf16(list_isas()[0]), reason="this processor has no AVX-512 BF16"
)


def generate_operands(input_channels, output_channels, kernel=3, size=(13, 18)):
    rng = np.random.default_rng(0)
    shapes = (1, input_channels, *size), (output_channels, input_channels, kernel, kernel)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def compute_reference(x, weight):
    return torch.conv2d(torch.tensor(x).double(), torch.tensor(weight).double(), padding=1).numpy()


def run_bf16_conv(x, weight):
    input_node = ir.Node(ir.Input("x"), (), x.shape)
    size = [n + 3 - weight.shape[2] for n in x.shape[2:]]
    network = differentiate_network(
        ir.Network(input_node, build.make_conv(input_node, ir.Conv(weight, pad=(1, 1)), size))
    )
    return NativeNetwork(network, precision="bf16").forward(x)


def round_to_bf16(array):
    return torch.from_numpy(array).bfloat16().float().numpy()


def compute_relative_error(result, expected):
    return np.linalg.norm(result - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("input_channels", "output_channels", "kernel"), [(16, 5, 1), (33, 70, 3), (130, 97, 2)]
)
def test_a_direct_product_rounds_the_operands_and_nothing_else(
    input_channels, output_channels, kernel
):
    x, weight = generate_operands(input_channels, output_channels, kernel, (7, 9))
    assert (
        compute_relative_error(
            run_bf16_conv(x, weight), compute_reference(round_to_bf16(x), round_to_bf16(weight))
        )
        < 1e-6
    )


@pytest.mark.parametrize(
    ("input_channels", "output_channels"), [(24, 5), (33, 70), (64, 64), (127, 17), (128, 128)]
)
def test_integer_winograd_rounds_no_more_than_bf16(input_channels, output_channels):
    x, weight = generate_operands(input_channels, output_channels)
    expected = compute_reference(x, weight)
    assert (
        1e-5
        < compute_relative_error(run_bf16_conv(x, weight), expected)
        < compute_relative_error(
            compute_reference(round_to_bf16(x), round_to_bf16(weight)), expected
        )
    )


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_error_is_independent_of_channel_and_region_scales(scale):
    x, weight = generate_operands(40, 24, size=(12, 24))
    channel_scales = np.logspace(-4, 4, 40, dtype=np.float32)[:, None, None]
    x, weight = x * channel_scales * scale, weight / channel_scales
    x[..., :12] *= 1e-6
    weight[3] *= 1e-6
    result, expected = run_bf16_conv(x, weight), compute_reference(x, weight)
    for region in (np.s_[..., :8], np.s_[..., 12:], np.s_[:, 3]):
        assert compute_relative_error(result[region], expected[region]) < 3e-3


@pytest.mark.parametrize("input_channels", [24, 64, 128])
@pytest.mark.parametrize("signs", [[0, -1, -1, 1, 1, 0], [0, 1, -1, -1, 1, 0], [1, 0, -1, 0, 1, 0]])
def test_worst_case_patches_do_not_overflow(input_channels, signs):
    # `signs` follow the rows of the Winograd transform, and all channels add constructively.
    x, weight = generate_operands(input_channels, 8, size=(12, 12))
    x[:], weight[:] = 0, weight[:, :1]
    x[..., 3:9, 3:9] = np.outer(signs, signs)
    assert compute_relative_error(run_bf16_conv(x, weight), compute_reference(x, weight)) < 2e-2


@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf])
def test_integer_winograd_propagates_non_finite_values(value):
    x, weight = generate_operands(33, 8)
    x[0, 32, 5, 6] = value
    assert not np.isfinite(run_bf16_conv(x, weight)[..., 4:7, 5:8]).any()
