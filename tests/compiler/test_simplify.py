"""The structure of imported and simplified graphs. `test_parity` checks their values."""

from collections import Counter

import numpy as np
import pytest

from ldps_engine.compiler import ir
from ldps_engine.compiler.driver import compile_network
from ldps_engine.compiler.importer import import_network
from ldps_engine.compiler.ir import build
from ldps_engine.compiler.passes.simplify import count_flops, simplify_network
from support.complete_networks import FNO
from support.operator_parity import export_case, import_case
from support.torch_cases import DYNAMO_ONLY, STEP_COUNT, Case

X = ir.Node(ir.Input("x"), (), (1, 4, 6, 5))


def count_operators(*outputs):
    """Count the nodes of `outputs` by operator or function, excluding leaves and reshapes."""
    nodes = [
        node
        for node in ir.sort_topologically(outputs)
        if node.inputs and not isinstance(node.op, ir.Reshape)
    ]
    return Counter(getattr(node.op, "function", type(node.op).__name__) for node in nodes)


def simplify_output(y):
    return simplify_network(ir.Network(X, y)).y


def make_channel_constant(seed, count=4):
    return build.make_constant(np.random.default_rng(seed).uniform(1, 2, (count, 1, 1)))


@pytest.mark.parametrize(
    ("name", "exporter", "expected"),
    [
        ("silu", "dynamo", {"silu": 1}),
        ("gelu-by-erf", "torchscript", {"mul": 1, "gelu": 1}),
        ("group-norm", "dynamo", {"Normalize": 1, "mul": 1, "add": 1}),
        ("group-norm", "torchscript", {"Normalize": 1, "mul": 1, "add": 1}),
        ("layer-norm-13", "torchscript", {"Normalize": 1, "mul": 1, "add": 1}),
        ("conv-padded", "torchscript", {"Conv": 1, "add": 1}),
        ("conv-circular", "torchscript", {"Linear": 2, "Conv": 1, "add": 1}),
        ("batch-norm", "torchscript", {"Conv": 1, "add": 2, "tanh": 1, "mul": 1}),
        ("roll", "dynamo", {"Linear": 2}),
        ("step-integer", "dynamo", {"mul": 1}),
    ],
)
def test_simplified_operator_counts(name, exporter, expected):
    assert count_operators(simplify_network(import_case(name, exporter)).y) == expected


def test_group_norm_is_applied_without_reshapes():
    (norm,) = (
        node
        for node in ir.sort_topologically([import_case("group-norm").y])
        if isinstance(node.op, ir.Normalize)
    )
    assert (norm.inputs[0].op.name, norm.op.axes, norm.op.groups) == ("x", (1, 2, 3), 2)


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
def test_time_embedding_becomes_one_table_per_block(exporter):
    y = simplify_network(import_case("unet", exporter)).y
    tables = [
        node.op.table.shape for node in ir.sort_topologically([y]) if isinstance(node.op, ir.Lookup)
    ]
    assert tables == [(STEP_COUNT, 1, width, 1, 1) for width in (6, 12, 6)]
    assert "sin" not in count_operators(y)


def test_transposes_cancel_across_a_dropped_batch_axis():
    inner = build.make_transpose(
        build.make_reshape(build.make_transpose(X, (0, 1, 3, 2)), (4, 5, 6)), (0, 2, 1)
    )
    assert simplify_output(build.make_reshape(inner, X.shape)) is X


def test_equal_subexpressions_merge():
    a, b = (
        build.apply_op("sin", build.apply_op("add", X, make_channel_constant(0))) for _ in range(2)
    )
    assert count_operators(simplify_output(build.apply_op("mul", a, b))) == {
        "add": 1,
        "sin": 1,
        "mul": 1,
    }


def test_weights_that_differ_in_one_entry_do_not_merge():
    first = np.ones((50, 5))
    second = first.copy()
    second[0, 1] = 2
    y = build.apply_op("mul", build.make_linear(X, [3], first), build.make_linear(X, [3], second))
    assert count_operators(simplify_output(y))["Linear"] == 2


def test_scales_and_shifts_fold_into_the_convolution():
    y = build.make_conv(
        build.apply_op("mul", X, make_channel_constant(0)),
        ir.Conv(np.ones((4, 2, 1, 1)), groups=2),
        (6, 5),
    )
    for seed, function in enumerate(["add", "mul", "sub", "div", "add"]):
        y = build.apply_op(function, y, make_channel_constant(seed))
    assert count_operators(simplify_output(build.apply_op("neg", y))) == {"Conv": 1, "add": 1}


def test_a_large_shift_stays_before_its_scale():
    y = simplify_output(build.apply_op("div", build.apply_op("sub", X, 1e6), 3))
    assert (y.op.function, y.inputs[0].op.function) == ("mul", "add")


def test_a_shared_convolution_is_not_repeated():
    y = build.make_conv(X, ir.Conv(np.ones((4, 4, 1, 1))), (6, 5))
    assert (
        count_operators(simplify_output(build.apply_op("add", build.apply_op("mul", y, 2), y)))[
            "Conv"
        ]
        == 1
    )


@pytest.mark.parametrize("variant", ["assign", "pad", "concat", "separate"])
def test_fourier_layers_are_truncated(variant):
    network = compile_network(import_case(f"fno-{variant}"))
    forward = set(ir.sort_topologically([network.y]))
    for nodes in (forward, set(ir.sort_topologically([network.dx])) - forward):
        op_counts = Counter(type(node.op) for node in nodes)
        assert (op_counts[ir.Einsum], op_counts[ir.Transpose]) == (2, 0)
        assert op_counts[ir.Concat] <= 1  # of the coordinates
        # Each layer has a forward and an inverse transform between 10 columns and 3 modes, and
        # between 13 rows and the 6 modes of both corners.
        matrices = [node.op.matrix for node in nodes if isinstance(node.op, ir.Linear)]
        transforms = sorted(matrix.shape[::2] for matrix in matrices if matrix.ndim == 4)
        assert transforms == sorted([(3, 10), (10, 3), (6, 13), (13, 6)] * 2)


def test_a_transform_with_two_consumers_is_truncated():
    nodes = ir.sort_topologically([simplify_network(import_case("unshared-corners")).y])
    transforms = [
        node.shape[2:4]
        for node in nodes
        if isinstance(node.op, ir.Linear) and len(node.op.axes) == 2
    ]
    assert transforms == [(9, 3), (4, 3)]


def test_paper_size_fno():
    fno = FNO(width=32, modes=16, layers=4, hidden=128)
    network = compile_network(
        import_network(export_case(Case("", fno, (1, 1, 128, 128)), *DYNAMO_ONLY))
    )
    nodes = ir.sort_topologically([network.y, network.dx])
    assert 1.3e9 < count_flops(nodes) < 1.4e9
    weights = {node.inputs[1] for node in nodes if isinstance(node.op, ir.Einsum)}
    assert sum(x.op.value.size for x in weights) == sum(
        p.numel() for p in fno.spectral.parameters()
    )


def test_flop_counts():
    conv = ir.Conv(np.ones((6, 2, 3, 3)), stride=(2, 2), groups=2)
    y = build.make_conv(X, conv, (2, 2))
    assert count_flops([y]) == 2 * 6 * 2 * 2 * 18
    assert count_flops([build.make_conv_transpose(y, conv, (6, 5))]) == 2 * count_flops([y])
    assert count_flops([build.make_einsum("abcd,abed->abce", X, X)]) == 2 * 4 * 6 * 6 * 5
    assert count_flops([build.make_linear(X, [3], np.tri(5))]) == 2 * 24 * 15
    assert count_flops([build.apply_op("exp", build.make_selection(X, 3, [0, 0, -1]))]) == 0
