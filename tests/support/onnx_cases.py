"""ONNX graphs that PyTorch's exporters do not produce."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper, parser

X = "x"


def generate_floats(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def make_float32_array(*values):
    return np.array(values, np.float32)


def build_node_model(op_type, *inputs, shape=(1, 4, 7, 5), opset=21, outputs=("y",), **attributes):
    """Build a model of one node, named "subject". `inputs` are names or constant values."""
    names = [x if isinstance(x, str) else f"c{i}" for i, x in enumerate(inputs)]
    constants = [
        numpy_helper.from_array(np.asarray(x), name)
        for name, x in zip(names, inputs, strict=True)
        if not isinstance(x, str)
    ]
    graph = helper.make_graph(
        [helper.make_node(op_type, names, outputs, "subject", **attributes)],
        op_type,
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        constants,
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def parse_model(body, functions="", signature="(float[N, 4, 7, 5] x) => (float[] y)", opset=21):
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>'
    return parser.parse_model(f"{header} g {signature} {{ {body} }} {functions}")


def build_resize_model(sizes=None, scales="", roi="", **attributes):
    return build_node_model(
        "Resize", X, roi, scales, *([] if sizes is None else [sizes]), **attributes
    )


def build_transformed_resize(transformation, **options):
    return build_resize_model(coordinate_transformation_mode=transformation, **options)


LOCAL_DOMAIN_HEADER = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'
LOCAL_FUNCTIONS = f"""
    {LOCAL_DOMAIN_HEADER} Leak <slope: float = 0.3> (a, top) => (b) {{
        c = LeakyRelu <alpha: float = @slope> (a)
        b = Clip (c, , top)
    }}
    {LOCAL_DOMAIN_HEADER} Twice <rate> (a) => (b) {{
        c = local.Leak <slope: float = @rate> (a)
        top = Constant <value_float = 0.5> ()
        b = local.Leak (c, top)
    }}"""
IF_BODY = """
    n = Size (x)
    s = Shape <start = 1> (x)
    m = ReduceProd <keepdims = 0> (s)
    same = Equal (n, m)
    y = If (same) <then_branch = a () => (float[] u) { u = Sin (x) },
                   else_branch = b () => (float[] v) { v = Cos (x) }>"""
INTEGER_ARITHMETIC_BODY = """
    a = Constant <value_ints = [-7, 7, -8, 9, 1]> ()
    b = Constant <value_int = 2> ()
    q = Div (a, b)
    r = Mod <fmod = 1> (a, b)
    m = Mod (a, b)
    p = Pow (a, b)
    c = Sum (x, x, x)
    u = Mul (q, r)
    v = Add (u, m)
    w = Add (v, p)
    k = CastLike (w, x)
    y = Mul (c, k)"""
ATTENTION_OPTIONS = {"shape": (1, 5, 12), "opset": 23, "q_num_heads": 4, "kv_num_heads": 2}
POINTS = np.array([[0, 1, 2], [0, 3, -1], [0, 0, 2]])
RESIZED_SHAPE, SCALES = [1, 4, 10, 4], make_float32_array(1, 1, 1.7, 0.7)

GRAPHS = {
    "functions": parse_model("y = local.Twice <rate = 0.6> (x)", LOCAL_FUNCTIONS),
    "if": parse_model(IF_BODY),
    "integers": parse_model(INTEGER_ARITHMETIC_BODY),
    "mean": build_node_model("Mean", X, generate_floats(5), generate_floats(7, 1)),
    "swish": build_node_model("Swish", X, alpha=1.7, opset=24),
    "log1p": parse_model("a = Abs (x)  y = Log1p (a)", opset=29),
    "expm1": build_node_model("Expm1", X, opset=29),
    "softsign": build_node_model("Softsign", X),
    "dropout": build_node_model("Dropout", X, np.float32(0.5), False),
    "flatten": build_node_model("Flatten", X, axis=-1),
    "squeeze": build_node_model("Squeeze", X, shape=(1, 3, 1, 2)),
    "transpose": build_node_model("Transpose", X),
    "slice-back": build_node_model("Slice", X, [-2, 99], [-99, 0], [2, -1], [-2, -1]),
    "split-uneven": build_node_model("Split", X, axis=2, num_outputs=3, outputs=("a", "b", "y")),
    "gather-grid": build_node_model("Gather", X, [[0, -1], [2, 2]], axis=2),
    "gather-nd": build_node_model("GatherND", X, POINTS),
    "scatter-nd": build_node_model("ScatterND", X, POINTS, generate_floats(3, 5)),
    "scatter-add": build_node_model(
        "ScatterND", generate_floats(3, 7, 5), [[[2], [0], [2], [1]]], X, reduction="add"
    ),
    "scatter-elements": build_node_model(
        "ScatterElements", X, [[[[4, 0], [1, 3]]]], generate_floats(1, 1, 2, 2), axis=3
    ),
    "pad-axes": build_node_model("Pad", X, [2, 1, 0, 3], "", [-1, 1], mode="wrap"),
    "cumsum-back": build_node_model("CumSum", X, np.int64(-1), exclusive=1, reverse=1),
    "depth-to-space": build_node_model("DepthToSpace", X, blocksize=2, shape=(1, 12, 2, 3)),
    "space-to-depth": build_node_model("SpaceToDepth", X, blocksize=2, shape=(1, 3, 4, 6)),
    "sum-of-squares": build_node_model("ReduceSumSquare", X, [1, -1]),
    "log-sum": parse_model("a = Exp (x)  y = ReduceLogSum (a)"),
    "global-max": build_node_model("GlobalMaxPool", X),
    "global-average": build_node_model("GlobalAveragePool", X),
    "lp-norm-1": build_node_model("LpNormalization", X, axis=1, p=1),
    "lp-norm-2": build_node_model("LpNormalization", X),
    "group-norm": build_node_model(
        "GroupNormalization", X, generate_floats(4), generate_floats(4) + 1, num_groups=2
    ),
    "gemm": build_node_model(
        "Gemm",
        generate_floats(5, 3),
        X,
        generate_floats(3, 1),
        shape=(1, 5),
        transA=1,
        transB=1,
        alpha=0.5,
        beta=2.0,
    ),
    "conv-same-lower": build_node_model(
        "Conv", X, generate_floats(3, 4, 2, 4), auto_pad="SAME_LOWER", strides=[1, 2]
    ),
    "conv-valid": build_node_model("Conv", X, generate_floats(3, 4, 2, 4), auto_pad="VALID"),
    "transposed-same": build_node_model(
        "ConvTranspose", X, generate_floats(4, 3, 3, 4), auto_pad="SAME_UPPER", strides=[2, 2]
    ),
    "transposed-shape": build_node_model(
        "ConvTranspose", X, generate_floats(4, 3, 3, 4), output_shape=[14, 10], strides=[2, 2]
    ),
    "pool-same": build_node_model(
        "AveragePool", X, kernel_shape=[2, 3], strides=[2, 1], auto_pad="SAME_UPPER"
    ),
    "pool-dilated": build_node_model(
        "AveragePool", X, kernel_shape=[2, 2], dilations=[3, 2], pads=[1, 0, 0, 1]
    ),
    "pool-3d": build_node_model("MaxPool", X, kernel_shape=[2, 3, 2], shape=(1, 2, 3, 4, 5)),
    "resize-round-down": build_resize_model(scales=make_float32_array(1, 1, 0.5, 2)),
    "resize-round-up": build_resize_model(
        scales=make_float32_array(1, 1, 0.5, 2), nearest_mode="round_prefer_ceil"
    ),
    "resize-ceil": build_transformed_resize("asymmetric", sizes=RESIZED_SHAPE, nearest_mode="ceil"),
    "resize-symmetric": build_transformed_resize(
        "half_pixel_symmetric", scales=SCALES, mode="linear"
    ),
    "resize-corners": build_transformed_resize("align_corners", scales=SCALES, mode="cubic"),
    "resize-crop": build_transformed_resize(
        "tf_crop_and_resize",
        sizes=RESIZED_SHAPE,
        mode="linear",
        extrapolation_value=3.0,
        roi=make_float32_array(0, 0, 0.2, -0.3, 1, 1, 1.4, 0.8),
    ),
    "resize-outside": build_resize_model(
        RESIZED_SHAPE, mode="cubic", exclude_outside=1, cubic_coeff_a=-0.5
    ),
    "resize-antialias": build_resize_model(
        [1, 4, 3, 2], mode="linear", antialias=1, exclude_outside=1
    ),
    "resize-aspect": build_resize_model(
        [9, 9], axes=[2, 3], mode="linear", keep_aspect_ratio_policy="not_larger"
    ),
    "dft-17": build_node_model("DFT", X, np.int64(9), shape=(1, 7, 5, 1), opset=17),
    "dft-cut": build_node_model("DFT", X, np.int64(4), shape=(1, 7, 5, 2), inverse=1),
    "attention-heads": build_node_model(
        "Attention",
        X,
        generate_floats(1, 7, 6),
        generate_floats(1, 7, 4),
        generate_floats(5, 7),
        softcap=2.0,
        **ATTENTION_OPTIONS,
    ),
}
