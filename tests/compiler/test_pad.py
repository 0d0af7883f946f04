"""Pad with negative widths, which crop, in every mode."""

import itertools

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from torch.nn import functional as F

from ldps_engine.compiler.importer import import_network
from ldps_engine.compiler.ir.evaluate import evaluate_graph
from support.onnx_cases import X, build_node_model
from support.operator_parity import (
    EXECUTORS,
    assert_close,
    compute_torch_reference,
    execute_network,
    generate_samples,
)
from support.torch_cases import Case

TORCH_MODES = {
    "constant": "constant",
    "reflect": "reflect",
    "edge": "replicate",
    "wrap": "circular",
}
FILL = np.float32(-1.5)


def build_pad(shape, pads, axes, mode):
    return build_node_model(
        "Pad", X, pads, FILL if mode == "constant" else "", axes, shape=shape, mode=mode
    )


@pytest.mark.parametrize("mode", TORCH_MODES)
def test_all_widths_match_onnx(mode):
    compared_count = 0
    for size, before, after in itertools.product((1, 3, 5), range(-7, 8), range(-7, 8)):
        model = build_pad((1, size), [before, after], [1], mode)
        x = np.arange(1, size + 1, dtype=np.float32)[None]
        try:
            (expected,) = ReferenceEvaluator(model).run(None, {"x": x})
        except ValueError:  # ONNX leaves these widths undefined
            continue
        if expected.size:
            network = import_network(model.SerializeToString())
            (y,) = evaluate_graph([network.y], {network.x: x[None]})
            assert np.array_equal(y[0], expected), (size, before, after)
            compared_count += min(before, after) < 0
    assert compared_count >= 20


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize(
    ("mode", "rows", "columns"),
    [
        *((mode, (-2, 3), (1, -1)) for mode in TORCH_MODES),
        ("reflect", (-5, 4), (3, -3)),  # reflects entries that the crop removes
        ("edge", (-7, 2), (3, -6)),
    ],
)
def test_values_and_vjps_match_pytorch(mode, rows, columns, executor):
    fill = float(FILL) if mode == "constant" else None
    case = Case("pad", lambda x: F.pad(x, (*columns, *rows), TORCH_MODES[mode], fill))
    model = build_pad(case.shape, [rows[0], columns[0], rows[1], columns[1]], [2, 3], mode)
    network = import_network(model.SerializeToString())
    inputs = generate_samples(network)
    y, dx = execute_network(network, executor, *inputs)
    expected_y, expected_dx = compute_torch_reference(case, *inputs)
    assert np.array_equal(y, expected_y)
    assert_close(dx, expected_dx)


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize("pads", [[-4, 3], [3, -4]])
def test_a_crop_past_the_axis_leaves_only_the_fill(pads, executor):
    network = import_network(build_pad((1, 3), pads, [1], "constant").SerializeToString())
    y, dx = execute_network(network, executor, *generate_samples(network))
    assert np.array_equal(y, np.full((3, 1, 2), FILL))
    assert np.array_equal(dx, np.zeros((3, 1, 3)))
