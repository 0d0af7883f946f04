"""Relative errors of values and gradients where a naive formula cancels or overflows.

The reference is PyTorch's autograd in float64.
"""

import functools

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from ldps_engine.compiler.importer import import_network
from support.native_network import list_isas
from support.onnx_cases import X, build_node_model, make_float32_array
from support.operator_parity import EXECUTORS, execute_network, export_case
from support.torch_cases import STEP_COUNT, Case

POINT_COUNT = 200


def sample_both_signs(lowest, highest, smallest=1e-30):
    sides = (np.geomspace(smallest, abs(end), POINT_COUNT // 2) for end in (lowest, highest))
    return np.concatenate([-next(sides), next(sides)])


def sample_linearly(lowest, highest):
    return np.linspace(lowest, highest, POINT_COUNT)


def sample_from_zero(highest):
    return np.r_[0, np.geomspace(1e-12, highest, POINT_COUNT - 1)]


# name: (function, arguments)
FUNCTIONS = {
    "log1p": (torch.log1p, sample_both_signs(-0.999, 1e30)),
    "log1p-near-1": (torch.log1p, sample_linearly(-0.9, 1.5)),
    "expm1": (torch.expm1, sample_both_signs(-5, 88)),
    "expm1-near-1": (torch.expm1, sample_linearly(-2, 2)),
    "negated-expm1": (lambda x: -torch.expm1(-x), sample_both_signs(-5, 5)),
    "sinh": (torch.sinh, sample_both_signs(-89.2, 89.2)),
    "sinh-near-1": (torch.sinh, sample_linearly(-3, 3)),
    "cosh": (torch.cosh, sample_both_signs(-89.2, 89.2)),
    "tanh": (torch.tanh, sample_both_signs(-1, 1)),
    "erf": (torch.erf, sample_both_signs(-3, 3)),
    "erfc": (torch.erfc, sample_linearly(-3, 8)),
    "elu": (F.elu, sample_both_signs(-60, 60)),
    "selu": (F.selu, sample_both_signs(-60, 60)),
    "celu": (lambda x: F.celu(x, 2.0), sample_both_signs(-60, 60)),
    "logsigmoid": (F.logsigmoid, sample_linearly(-200, 2)),
    "logaddexp": (lambda x: torch.logaddexp(x, 2 * x.abs()), sample_both_signs(-1e4, 1e4, 1e-3)),
    "logaddexp-tie": (lambda x: torch.logaddexp(x, x.floor()), np.arange(POINT_COUNT) - 100.0),
    "logaddexp2": (lambda x: torch.logaddexp2(x, x - 1), sample_linearly(1, 500)),
    "power-1.5": (lambda x: x**1.5, sample_from_zero(1e12)),
    "power-5/3": (lambda x: x ** (5 / 3), sample_from_zero(1e12)),
    "power-minus-2": (lambda x: x**-2, sample_both_signs(-1e12, 1e12, 1e-12)),
}


def compute_reference(function, x, dy):
    x = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    y = function(x)
    return y.detach().numpy(), torch.autograd.grad(y, x, torch.tensor(dy).double())[0].numpy()


def assert_matches_reference(network, executor, function, x, rtol=1e-5):
    dy = np.full(network.y.shape, 0.75, np.float32)
    y, dx = execute_network(network, executor, x[None], dy[None], np.zeros(1, int))
    expected_y, expected_dx = compute_reference(function, x, dy)
    np.testing.assert_allclose(y[0], expected_y, rtol)
    np.testing.assert_allclose(dx[0], expected_dx, rtol)


def apply_by_row(x):
    return torch.stack(
        [function(x[:, row]) for row, (function, _) in enumerate(FUNCTIONS.values())], 1
    )


@functools.cache
def run_exported(executor):
    """Return y and dx of one graph with a row per function, since each export takes seconds."""
    x = np.array([[[arguments for _, arguments in FUNCTIONS.values()]]], np.float32)
    return execute_network(import_exported(), executor, x, np.ones_like(x), np.zeros(1, int))


@functools.cache
def import_exported():
    case = Case("functions", apply_by_row, (1, len(FUNCTIONS), POINT_COUNT))
    return import_network(export_case(case, "dynamo"))


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize(("row", "name"), list(enumerate(FUNCTIONS)), ids=list(FUNCTIONS))
def test_exported_function_has_a_small_relative_error(row, name, executor):
    function, arguments = FUNCTIONS[name]
    expected = compute_reference(function, arguments.astype(np.float32), np.ones(POINT_COUNT))
    for actual, reference in zip(run_exported(executor), expected, strict=True):
        np.testing.assert_allclose(actual[0, 0, row], reference, rtol=2e-5)


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize(
    ("op_type", "function"), [("Log1p", torch.log1p), ("Expm1", torch.expm1), ("Sinh", torch.sinh)]
)
def test_onnx_operator_keeps_small_arguments(op_type, function, executor):
    x = sample_both_signs(-0.9, 3).astype(np.float32)[None]
    network = import_network(
        build_node_model(op_type, X, shape=x.shape, opset=29).SerializeToString()
    )
    assert_matches_reference(network, executor, function, x, rtol=2e-6)


def test_tabulated_functions_of_the_step_keep_small_arguments():
    def scale_by_step(x, t):
        return x * torch.stack([-torch.expm1(-1e-9 * t), torch.log1p(1e-9 * t)], 1)

    network = import_network(
        export_case(Case("step", scale_by_step, (1, 2), takes_step=True), "dynamo"), STEP_COUNT
    )
    x, t = np.ones((STEP_COUNT, 1, 2), np.float32), np.arange(STEP_COUNT)
    for executor in EXECUTORS:
        for result in execute_network(network, executor, x, x, t):
            np.testing.assert_allclose(result, 1e-9 * t[:, None, None] * x, rtol=1e-6)


@pytest.mark.parametrize("executor", EXECUTORS)
def test_log_softmax_keeps_digits_at_large_logits(executor):
    x = make_float32_array([1e4, 1e4 + 1, 1e4 + 3], [0, -18, -20], [2, 2, -1])[None]
    network = import_network(build_node_model("LogSoftmax", X, shape=x.shape).SerializeToString())
    assert_matches_reference(network, executor, lambda x: x.log_softmax(-1), x)


@pytest.mark.parametrize("executor", EXECUTORS)
def test_norm_of_a_zero_vector_has_a_zero_gradient(executor):
    x = make_float32_array([0, 0], [3, -4])[None]
    network = import_network(
        build_node_model("ReduceL2", X, [2], shape=x.shape).SerializeToString()
    )
    assert_matches_reference(network, executor, lambda x: x.norm(dim=2, keepdim=True), x)


@pytest.mark.parametrize("executor", EXECUTORS)
def test_pow_of_negative_and_zero_bases(executor):
    x = make_float32_array(-2, -2, -1.5, 0, 0, 0, -1, 3)[None]
    exponents = make_float32_array(2, 3, -3, 0, 1, 2.5, 7, -0.3)
    network = import_network(
        build_node_model("Pow", X, exponents, shape=x.shape).SerializeToString()
    )
    assert_matches_reference(network, executor, lambda x: x ** torch.tensor(exponents).double(), x)


@pytest.mark.parametrize("executor", EXECUTORS)
def test_fully_masked_query_gives_zeros_and_finite_gradients(executor):
    mask = np.array([[1, 0, 1], [0, 0, 0], [0, 1, 1]], bool)
    x = np.random.default_rng(0).uniform(0.5, 1.5, (1, 1, 3, 4)).astype(np.float32)
    model = build_node_model("Attention", X, X, X, mask, shape=x.shape, opset=23)

    def attend(x):
        return F.scaled_dot_product_attention(x, x, x, torch.tensor(mask))

    assert_matches_reference(import_network(model.SerializeToString()), executor, attend, x, 1e-4)


@pytest.mark.parametrize("isa", list_isas())
@pytest.mark.parametrize(("op_type", "function"), [("Sin", np.sin), ("Cos", np.cos)])
def test_sine_and_cosine_are_nan_outside_their_accurate_range(op_type, function, isa):
    x = make_float32_array(1e5, -1e5, 1e7, -1e8, 1e20)[None, None]
    network = import_network(build_node_model(op_type, X, shape=x.shape[1:]).SerializeToString())
    y, _ = execute_network(network, isa, x, np.ones_like(x), np.zeros(1, int))
    np.testing.assert_allclose(y[..., :2], function(x[..., :2]), atol=1e-5)
    assert np.isnan(y[..., 2:]).all()
