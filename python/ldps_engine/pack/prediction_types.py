"""Converts a denoiser of any prediction type into the ε-prediction that a model file stores."""

from typing import Literal, get_args

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .denoiser import Float64Array, compute_noise_levels

PredictionType = Literal["epsilon", "v", "sample", "edm"]
PREDICTION_TYPES: tuple[PredictionType, ...] = get_args(PredictionType)


def convert_to_epsilon(graph: bytes, prediction_type: str, alpha_bar: Float64Array) -> bytes:
    """Wrap `graph`, a valid denoiser, so that it maps (z, t) to ε, where z = √ᾱ x + √(1−ᾱ) ε.

    Type "v" returns √ᾱ ε − √(1−ᾱ) x, and "sample" returns x. Type "edm" returns x too, and takes
    (x + σ ε, σ) with σ = √((1−ᾱ) / ᾱ).
    """
    if prediction_type == "epsilon":
        return graph
    model = onnx.ModelProto.FromString(graph)
    body = model.graph
    prefix = "to_epsilon/"
    while prefix.encode() in graph:
        prefix = "_" + prefix
    initializer_names = {tensor.name for tensor in body.initializer}
    z, t = (value for value in body.input if value.name not in initializer_names)
    nodes: list[onnx.NodeProto] = []

    def add_node(operator: str, inputs: list[str], output: str, to: int | None = None) -> str:
        nodes.append(helper.make_node(operator, inputs, [output], to=to))
        return output

    def add_table_lookup(name: str, table: Float64Array, output: str = "") -> str:
        body.initializer.append(numpy_helper.from_array(table.astype(np.float32), prefix + name))
        return add_node("Gather", [prefix + name, step], output or f"{prefix}{name}_at_step")

    signal = np.sqrt(alpha_bar).reshape(-1, 1, 1, 1)
    # At ᾱ = 1 a predicted x says nothing of ε, and the sampler multiplies ε by 0.
    noise = np.sqrt(np.maximum(1 - alpha_bar, 1e-12)).reshape(-1, 1, 1, 1)
    inner_z_name, inner_t_name = z.name, t.name
    if prediction_type == "edm":
        z.name, t.name = prefix + "z", prefix + "t"
    step = add_node("Cast", [t.name], prefix + "step", to=onnx.TensorProto.INT64)
    if prediction_type == "edm":
        add_node("Div", [z.name, add_table_lookup("signal", signal)], inner_z_name)
        add_table_lookup("sigma", np.maximum(compute_noise_levels(alpha_bar), 1e-6), inner_t_name)
    nodes.extend(body.node)

    # ε = z_weight · z + output_weight · output
    factors = (noise, signal) if prediction_type == "v" else (1 / noise, -signal / noise)
    (output,) = body.output
    terms = [
        add_node("Mul", [value, add_table_lookup(f"{name}_weight", factor)], f"{prefix}{name}_term")
        for name, value, factor in zip(("z", "output"), (z.name, output.name), factors, strict=True)
    ]
    output.name = add_node("Add", terms, prefix + "epsilon")
    body.CopyFrom(
        helper.make_graph(
            nodes,
            body.name,
            body.input,
            body.output,
            body.initializer,
            sparse_initializer=body.sparse_initializer,
        )
    )
    return model.SerializeToString()
