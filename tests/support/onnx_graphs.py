"""Three small ONNX graphs whose results are easy to compute by hand."""

import numpy as np
import onnx
from onnx import numpy_helper, parser


def parse_graph(signature, body, **weights):
    """Return the ONNX model of `signature` and `body` in ONNX's text syntax, with `weights`."""
    text = f'<ir_version: 10, opset_import: ["" : 18]> g {signature} {{ {body} }}'
    model = parser.parse_model(text)
    for name, value in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return model


def make_denoiser():
    """ε = z · t / 1000."""
    return parse_graph(
        "(float[B,4,3,5] z, float[B] t) => (float[B,4,3,5] e)",
        "u = Unsqueeze(t, axes)  v = Mul(u, scale)  e = Mul(z, v)",
        axes=[1, 2, 3],
        scale=np.float32(1e-3),
    )


def make_decoder(channels=4):
    return parse_graph(
        f"(float[B,{channels},3,5] z) => (float[B,{channels // 4},6,10] y)",
        "y = DepthToSpace<blocksize=2>(z)",
    )


def make_surrogate(channels=1, activation="Tanh"):
    """Channel m is (m + 1) tanh(ln K)."""
    return parse_graph(
        f"(float[1,1,6,10] y) => (float[1,{channels},6,10] u)",
        f"[squash] a = {activation}(y)  u = Conv(a, w)",
        w=np.arange(1, channels + 1, dtype=np.float32).reshape(-1, 1, 1, 1),
    )


def save_graphs(directory, **replacements):
    """Save the denoiser, the decoder and the surrogate, and return their paths.

    The surrogate's weights are in an external file.
    """
    graphs = {
        "denoiser": make_denoiser(),
        "decoder": make_decoder(),
        "surrogate": make_surrogate(),
    } | replacements
    for role, model in graphs.items():
        external_data = {"location": f"{role}.onnx.data", "size_threshold": 0}
        onnx.save(
            model,
            directory / f"{role}.onnx",
            None,
            save_as_external_data=role == "surrogate",
            **external_data,
        )
    return [directory / f"{role}.onnx" for role in graphs]
