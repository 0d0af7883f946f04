"""The structure of the emitted ONNX graphs. `test_parity` checks their values."""

from collections import Counter

import pytest

from ldps_engine.compiler.codegen.emit_onnx import emit_model, emit_split_models
from ldps_engine.compiler.driver import compile_network
from support.operator_parity import import_case


def count_op_types(model):
    counts = Counter(node.op_type for node in model.graph.node)
    return {
        op_type: count
        for op_type, count in counts.items()
        if op_type not in ("Identity", "Reshape")
    }


def get_names(values):
    return [value.name for value in values]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("conv", {"Conv": 1}),
        ("conv-padded", {"Conv": 1}),
        ("transposed", {"ConvTranspose": 1}),
        ("einsum-channels", {"Conv": 1}),
        ("nearest", {"Resize": 1}),
        ("bilinear", {"Resize": 1}),
        ("bilinear-corners", {"Resize": 1, "Shape": 1, "Slice": 1, "Concat": 1}),
        ("average-pool", {"AveragePool": 1}),
        ("gelu", {"Gelu": 1}),
        ("layer-norm", {"LayerNormalization": 1}),
        ("group-norm", {"InstanceNormalization": 1, "Mul": 1, "Add": 1}),
        ("gemm", {"MatMul": 1, "Add": 1}),
    ],
)
def test_forward_graph_is_idiomatic(name, expected):
    assert count_op_types(emit_model(compile_network(import_case(name)), "forward")) == expected


def test_vjp_uses_the_fast_operators():
    assert count_op_types(emit_model(compile_network(import_case("conv")), "vjp")) == {"Conv": 2}
    upsampling = count_op_types(emit_model(compile_network(import_case("nearest")), "vjp"))
    assert upsampling == {"Resize": 1, "AveragePool": 1, "Mul": 1}


def test_signatures():
    network = compile_network(import_case("unet"))
    assert get_names(emit_model(network, "forward").graph.input) == ["x", "t"]
    vjp_graph = emit_model(network, "vjp").graph
    assert get_names(vjp_graph.input) == ["x", "t", "dy"]
    assert get_names(vjp_graph.output) == ["y", "dx"]
    assert get_names(emit_model(compile_network(import_case("decoder")), "vjp").graph.input) == [
        "x",
        "dy",
    ]


def test_split_vjp_repeats_nothing_of_the_forward_pass():
    forward, vjp = emit_split_models(compile_network(import_case("unet")))
    assert get_names(vjp.graph.input) == ["dy", *get_names(forward.graph.output)[1:]]
    forward_only_types = count_op_types(forward).keys() - count_op_types(vjp).keys()
    assert {"Sigmoid", "Sqrt", "Softmax"} <= forward_only_types
