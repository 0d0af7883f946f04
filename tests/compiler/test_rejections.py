"""A graph that cannot be imported raises a ModelError that names the node and the cause."""

import contextlib

import numpy as np
import onnx
import pytest

from ldps_engine.compiler.importer import import_network
from ldps_engine.errors import ModelError
from support.onnx_cases import (
    GRAPHS,
    LOCAL_DOMAIN_HEADER,
    X,
    build_node_model,
    generate_floats,
    make_float32_array,
    parse_model,
)


def build_external_data_model():
    model = build_node_model("Add", X, generate_floats(5))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "weights.data")
    return model


def build_relu_model(signature):
    return parse_model("y = Relu (x)", signature=signature)


KERNEL = generate_floats(2, 4, 3, 3)

REJECTED_MODELS = [
    (build_node_model("Hardmax", X), r"node 'subject' \(Hardmax\): this operator is not supported"),
    (parse_model("y = local.Fancy (x)"), r"\(Fancy\).*domain 'local'"),
    (build_node_model("Relu", X, slope=2), r"'subject' \(Relu\): attribute 'slope'"),
    (build_node_model("Relu", X, X), r"\(Relu\): input 1 is not supported"),
    (build_node_model("Add", X), r"\(Add\): input 1 is missing"),
    (build_node_model("Add", X, "w"), r"\(Add\): 'w' is not defined"),
    (build_node_model("Add", X, generate_floats(3)), r"\(Add\).*do not broadcast"),
    (build_node_model("Concat", X, X), "attribute 'axis' is missing"),
    (build_node_model("Concat", X, generate_floats(1, 4, 6, 5), axis=1), "cannot join"),
    (build_node_model("Softmax", X, axis=4), "axis 4 is out of range"),
    (build_node_model("Softmax", X, axis="last"), r"\(Softmax\) is malformed"),
    (build_node_model("Reshape", X, [3, -1]), "cannot reshape"),
    (build_node_model("Transpose", X, perm=[0, 1, 1, 2]), "does not permute"),
    (build_node_model("Gather", X, [4], axis=1), "index is out of range"),
    (build_node_model("Split", X, [1, 2], axis=1, outputs=("y", "z")), "do not add up"),
    (build_node_model("Slice", X, [3], [3], [1]), "output is empty"),
    (build_node_model("MatMul", X, generate_floats(1, 2)), "cannot multiply"),
    (build_node_model("Einsum", X, equation="abc->a"), "does not fit"),
    (build_node_model("Conv", X, X), r"\(Conv\): input 1 must be a constant"),
    (build_node_model("Conv", X, generate_floats(2, 3, 3, 3)), "do not fit"),
    (build_node_model("Conv", X, generate_floats(2, 4, 9, 9)), r"gives the output size \(-1, -3\)"),
    (build_node_model("Conv", X, KERNEL, strides=[0, 1]), "strides"),
    (build_node_model("Conv", X, KERNEL, kernel_shape=[2, 2]), "kernel_shape"),
    (
        build_node_model("Conv", X, generate_floats(2, 4, 1, 1, 1), shape=(1, 4, 3, 3, 3)),
        "3-D convolutions",
    ),
    (
        build_node_model("MaxPool", X, kernel_shape=[2, 2], outputs=("values", "y")),
        "unsupported output",
    ),
    (build_node_model("Resize", X, "", make_float32_array(1, 1, 2, 2), mode="area"), "mode='area'"),
    (
        build_node_model("Pad", X, [0, 0, 0, -5, 0, 0, 0, 2], mode="wrap"),
        "none of 5 entries to wrap",
    ),
    (build_node_model("Pad", X, [0, 0, 0, -3, 0, 0, 0, -3]), r"cannot have shape \(-1,\)"),
    (
        build_node_model("Cast", make_float32_array(1e6), to=onnx.TensorProto.FLOAT8E4M3FN),
        "float32, not float8_e4m3fn",
    ),
    (build_node_model("Dropout", X, np.float32(0.5), True), r"eval\(\)"),
    (
        build_node_model("BatchNormalization", X, *[generate_floats(4)] * 4, training_mode=1),
        r"eval\(\)",
    ),
    (build_node_model("Cast", X, to=onnx.TensorProto.FLOAT16), "float32, not float16"),
    (build_node_model("Relu", X, opset=12), "opset 12"),
    (build_node_model("Relu", X, opset=999), "opset 999"),
    (build_node_model("Expand", X, [10**9, 1, 1, 1]), r"\(Expand\).*past the limit"),
    (build_node_model("ConstantOfShape", [10**6, 10**6]), "past the limit"),
    (build_node_model("Tile", X, [1, 1, 10**12, 1]), "past the limit"),
    (build_node_model("Pad", X, [0] * 7 + [10**12]), "past the limit"),
    (build_node_model("Resize", X, "", make_float32_array(1, 1, 1e9, 1)), "past the limit"),
    (build_node_model("Relu", X, shape=(1, 10**6, 10**6)), "past the limit"),
    (
        parse_model("y = local.F (x)", f"{LOCAL_DOMAIN_HEADER} F (a) => (b) {{ b = local.F (a) }}"),
        "nests past",
    ),
    (build_external_data_model(), "stored outside the graph"),
    (build_relu_model("(double[1, 3] x) => (float[] y)"), "'x' must be a float32"),
    (build_relu_model("(float[1, 3] x) => (float16[] y)"), "'y' must be a float32"),
    (build_relu_model("(float[8, 3] x) => (float[] y)"), "batch of 1"),
    (build_relu_model("(float[N, 3, H, W] x) => (float[] y)"), "only the batch axis"),
    (
        build_relu_model("(float[1, 3] x, float[1] t) => (float[] y)"),
        "one input and one output, not 2 and 1",
    ),
]


@pytest.mark.parametrize(
    ("model", "message"), REJECTED_MODELS, ids=[message for _, message in REJECTED_MODELS]
)
def test_invalid_model_is_rejected(model, message):
    with pytest.raises(ModelError, match=message):
        import_network(model.SerializeToString())


def test_shape_argument_sets_dynamic_axes_and_must_match_fixed_axes():
    data = build_relu_model("(float[N, 3, H, W] x) => (float[] y)").SerializeToString()
    assert import_network(data, shape=(1, 3, 4, 5)).y.shape == (1, 3, 4, 5)
    with pytest.raises(ModelError, match=r"\(1, 2, 4, 5\) is needed"):
        import_network(data, shape=(1, 2, 4, 5))


def test_a_table_must_cover_the_steps():
    body = """
        table = Constant <value_floats = [1.0, 2.0, 3.0]> ()
        i = Cast <to = 7> (t)
        scale = Gather (table, i)
        y = Mul (x, scale)"""
    data = parse_model(
        body, signature="(float[1, 3] x, float[1] t) => (float[] y)"
    ).SerializeToString()
    assert import_network(data, steps=3).y.shape == (1, 3)
    with pytest.raises(ModelError, match=r"\(Gather\): an index is out of range"):
        import_network(data, steps=4)


@pytest.mark.parametrize("data", [b"", b"not a model", GRAPHS["if"].SerializeToString()[:-20]])
def test_non_onnx_bytes_are_rejected(data):
    with pytest.raises(ModelError):
        import_network(data)


def test_corrupted_bytes_raise_only_model_error():
    rng = np.random.default_rng(0)
    for model in GRAPHS.values():
        data = model.SerializeToString()
        for index in rng.integers(len(data), size=40):
            corrupted = bytearray(data)
            corrupted[index] = rng.choice([0, 1, 2, 3, 7, 127, 255])
            with contextlib.suppress(ModelError):
                import_network(bytes(corrupted))
