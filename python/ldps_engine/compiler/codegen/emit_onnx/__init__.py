"""Emits a `Network` as ONNX with a dynamic batch axis, for other runtimes.

The graphs use the operators that those runtimes run fastest, and none that TensorRT's parser
rejects. They take the step index `t` (shape (B,), float) only if they depend on it.
"""

from typing import Literal

import onnx

from ... import ir
from ...ir import Network, Node, build
from ...ir.operators.linear import get_selection_indices
from .rules import RULES
from .writer import GraphWriter


def _prepare_node(node: Node) -> Node:
    """Decompose `node` if it has no ONNX rule, and rewrite it as a Conv where that is possible.

    Runtimes optimise Conv far more than ConvTranspose, or a MatMul over an image's channels.
    """
    op = node.op
    if node.inputs and type(op) not in RULES:
        return op.decompose(node)
    if isinstance(op, ir.ConvTranspose) and op.conv.stride == (1, 1):
        return build.make_conv(node.inputs[0], build.flip_conv(op.conv), node.shape[2:])
    may_mix_channels = len(node.shape) == 4 and get_selection_indices(op) is None
    if may_mix_channels and isinstance(op, ir.Linear) and op.axes == (1,):
        return build.make_conv(node.inputs[0], ir.Conv(op.matrix[:, :, None, None]), node.shape[2:])
    return node


def _build_model(name: str, inputs: dict[str, Node], outputs: dict[str, Node]) -> onnx.ModelProto:
    """Emit a model called `name` that computes the named `outputs` from the named `inputs`."""
    # An input may be an interior node of the network; only its shape is used.
    leaves = {node: Node(ir.Input(key), (), node.shape) for key, node in inputs.items()}
    replacements = dict(leaves)
    for node in ir.sort_topologically(outputs.values()):
        if node not in replacements:
            replacements[node] = _prepare_node(
                Node(node.op, tuple(replacements[x] for x in node.inputs), node.shape)
            )
    results = {key: replacements[node] for key, node in outputs.items()}
    writer = GraphWriter(dict(zip(inputs, leaves.values(), strict=True)), results)
    for node in writer.nodes:
        if not isinstance(node.op, ir.Input | ir.Const):
            writer.tensors[node] = RULES[type(node.op)](writer, node.op, node)
    return writer.build_model(name)


def emit_model(network: Network, kind: Literal["forward", "vjp"]) -> onnx.ModelProto:
    """Emit the "forward" graph of `network` (x, [t] → y) or its "vjp" (x, [t], dy → y, dx)."""
    if kind == "forward":
        return _build_model(kind, {"x": network.x}, {"y": network.y})
    assert kind == "vjp" and network.dy and network.dx, "differentiate the network first"
    return _build_model(
        kind, {"x": network.x, "dy": network.dy}, {"y": network.y, "dx": network.dx}
    )


def emit_split_models(network: Network) -> tuple[onnx.ModelProto, onnx.ModelProto]:
    """Emit `network` as two graphs: x, [t] → y, saved_0, ... and dy, saved_0, ... → dx.

    Everything that does not depend on dy is in the first, so that the second is cheap to repeat.
    """
    assert network.dy and network.dx, "differentiate the network first"
    backward_nodes, saved_nodes = {network.dy}, dict[Node, None]()
    for node in ir.sort_topologically([network.dx]):
        if not backward_nodes.isdisjoint(node.inputs):
            backward_nodes.add(node)
            saved_nodes.update((x, None) for x in node.inputs if x not in backward_nodes)
    saved_variables = (node for node in saved_nodes if not isinstance(node.op, ir.Const))
    saved = {f"saved_{i}": node for i, node in enumerate(saved_variables)}
    return (
        _build_model("forward", {"x": network.x}, {"y": network.y, **saved}),
        _build_model("vjp", {"dy": network.dy, **saved}, {"dx": network.dx}),
    )
