"""Nearest-neighbour Resize selects the same pixels as PyTorch and ONNX Runtime.

ONNX's reference evaluator is not a valid oracle here: it divides by the float32 scale in float64.
"""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from ldps_engine.compiler.importer import import_network
from ldps_engine.compiler.ir.evaluate import evaluate_graph
from support.onnx_cases import X, build_node_model, make_float32_array
from support.operator_parity import (
    EXECUTORS,
    assert_close,
    compute_torch_reference,
    execute_network,
    export_case,
    generate_samples,
    run_onnx,
)
from support.torch_cases import Case

FACTORS = [1 / 7, 1 / 6, 0.1, 0.29, 0.3, 1 / 3, 0.6, 2 / 3, 0.7, 2**-0.5, 0.9]
FACTORS += [1.1, 1.2, 1.3, 4 / 3, 2**0.5, 5 / 3, 1.7, 2, 2.01, 2.2, 7 / 3, 3, 3.3]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
TRANSFORMATIONS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
]
TORCH_ATTRIBUTES = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


def build_resize(shape, factor=None, size=None, roi="", **attributes):
    """Return a Resize of the last axis of `shape`, and an input whose values are its indices."""
    target = (
        [make_float32_array(*[1] * (len(shape) - 1), factor)]
        if factor
        else ["", [*shape[:-1], size]]
    )
    x = np.broadcast_to(np.arange(shape[-1], dtype=np.float32), shape).copy()
    return build_node_model("Resize", X, roi, *target, shape=shape, **attributes), x


def run_imported(model, x):
    network = import_network(model.SerializeToString())
    return evaluate_graph([network.y], {network.x: x[None]})[0][0]


def test_scale_of_one_third_selects_every_third_pixel():
    assert run_imported(*build_resize((1, 1, 12), 1 / 3, **TORCH_ATTRIBUTES)).tolist() == [
        [[0, 3, 6, 9]]
    ]


# PyTorch has one kernel for small images and another for all else.
@pytest.mark.parametrize("leading_shape", [(1, 1), (1, 2, 3), (1, 1, 100), (1, 1, 2, 2)], ids=str)
def test_indices_match_pytorch(leading_shape):
    rng = np.random.default_rng(0)
    unscaled_axis_count = len(leading_shape) - 2
    for length in [*range(1, 31), 39, 42, 100]:
        for factor in (factor for factor in FACTORS if length * factor >= 1):
            model, x = build_resize((*leading_shape, length), factor, **TORCH_ATTRIBUTES)
            expected = F.interpolate(
                torch.tensor(x), scale_factor=(*[1] * unscaled_axis_count, factor)
            )
            assert np.array_equal(run_imported(model, x), expected), (length, factor)
        for size in [2, 16, 33, 44, 46, *rng.integers(1, 130, 5).tolist()]:
            model, x = build_resize((*leading_shape, length), size=size, **TORCH_ATTRIBUTES)
            expected = F.interpolate(torch.tensor(x), size=(*leading_shape[2:], size))
            assert np.array_equal(run_imported(model, x), expected), (length, size)


@pytest.mark.parametrize(
    ("transformation", "rounding"),
    [(t, r) for t in TRANSFORMATIONS for r in ROUNDINGS if (t, r) != ("asymmetric", "floor")],
)
def test_indices_match_onnx_runtime(transformation, rounding):
    rng = np.random.default_rng(0)
    options = {"coordinate_transformation_mode": transformation, "nearest_mode": rounding}
    for _ in range(150):
        length, size = rng.integers(1, 60, 2).tolist()
        factor = rng.choice(FACTORS) if rng.random() < 0.5 else None
        if transformation == "tf_crop_and_resize":
            start, end = rng.choice([-0.2, 0, 0.1, 1 / 3]), rng.choice([0.6, 2 / 3, 1, 1.3])
            options |= {
                "roi": make_float32_array(0, 0, 0, start, 1, 1, 1, end),
                "extrapolation_value": -1.0,
            }
            factor, size = None, size + (size == length)  # ONNX Runtime ignores roi at a scale of 1
        if factor and length * factor < 1:
            continue
        model, x = build_resize((1, 1, 1, length), factor, size, **options)
        expected = run_onnx(model, {"x": x})["y"]
        assert np.array_equal(run_imported(model, x), expected), (length, factor, size)


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
def test_exported_values_and_vjps_match_pytorch(exporter):
    def resize_all(x):
        scaled = [F.interpolate(x, scale_factor=factor) for factor in (1 / 3, 0.6, 1.2, 7 / 3)]
        sized = [F.interpolate(x, size=size) for size in ((2, 9), (46, 44))]
        return torch.cat([y.flatten(1) for y in scaled + sized], 1)

    case = Case("nearest", resize_all, (1, 1, 14, 26))
    network = import_network(export_case(case, exporter))
    inputs = generate_samples(network)
    expected_y, expected_dx = compute_torch_reference(case, *inputs)
    for executor in EXECUTORS:
        y, dx = execute_network(network, executor, *inputs)
        assert np.array_equal(y, expected_y), executor
        assert_close(dx, expected_dx)
