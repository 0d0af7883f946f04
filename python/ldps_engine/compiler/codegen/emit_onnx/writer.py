"""Collects ONNX nodes, and tracks the batch axis, which the IR does not have."""

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper

from ... import ir
from ...ir import Node, Shape

OPSET = 20  # the first version with Gelu


class Tensor(NamedTuple):
    """An ONNX value of shape (batch, *sample_shape), where only the size need match its node's."""

    name: str
    sample_shape: Shape


def get_sample_shape(shape: Shape) -> Shape:
    """Return `shape` without a leading axis of size 1, which the batch axis replaces."""
    return shape[1:] if shape[:1] == (1,) else shape


def _make_value_info(name: str, sample_shape: Shape) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *sample_shape])


class GraphWriter:
    """Builds the ONNX graph from the named `inputs` to the named `outputs`."""

    def __init__(self, inputs: dict[str, Node], outputs: dict[str, Node]) -> None:
        self._inputs, self._outputs = inputs, outputs
        self.nodes = ir.sort_topologically(outputs.values())
        self.use_counts = Counter(
            [*outputs.values(), *(x for node in self.nodes for x in node.inputs)]
        )
        self.rstd_inputs = {
            node.inputs[0]
            for node in self.nodes
            if isinstance(node.op, ir.Reduce) and node.op.kind == "rstd"
        }
        self.tensors = {
            node: Tensor(name, get_sample_shape(node.shape)) for name, node in inputs.items()
        }
        self._onnx_nodes: dict[Hashable, onnx.NodeProto] = {}
        self._constants: dict[Hashable, onnx.TensorProto] = {}

    def add_node(self, op_type: str, *inputs: str | float, **attributes: Any) -> str:
        """Add an ONNX node unless an identical one exists, and return the name of its output."""
        names = [x if isinstance(x, str) else self.add_floats(x) for x in inputs]
        key = (op_type, *names, repr(attributes))
        if key not in self._onnx_nodes:
            name = f"{op_type}_{len(self._onnx_nodes)}"
            self._onnx_nodes[key] = helper.make_node(op_type, names, [name], name, **attributes)
        return self._onnx_nodes[key].output[0]

    def _add_constant(self, value: np.ndarray) -> str:
        key = (value.dtype, value.shape, value.tobytes())
        if key not in self._constants:
            name = f"constant_{len(self._constants)}"
            self._constants[key] = onnx.numpy_helper.from_array(value, name)
        return self._constants[key].name

    def add_floats(self, value: ArrayLike) -> str:
        return self._add_constant(np.asarray(value, np.float32))

    def add_integers(self, values: Iterable[int]) -> str:
        return self._add_constant(np.array(list(values), np.int64))

    def reshape_tensor(self, tensor: Tensor, sample_shape: Shape) -> str:
        is_unchanged = tensor.sample_shape == sample_shape
        return (
            tensor.name
            if is_unchanged
            else self.add_node("Reshape", tensor.name, self.add_integers([-1, *sample_shape]))
        )

    def read_node(self, node: Node, sample_shape: Shape) -> str:
        """Return the value of `node` as (batch, *sample_shape); a constant has a batch of 1."""
        if isinstance(node.op, ir.Const):
            return self.add_floats(node.op.value.reshape(-1, *sample_shape))
        return self.reshape_tensor(self.tensors[node], sample_shape)

    def read_batched_node(self, node: Node, sample_shape: Shape) -> str:
        """Like `read_node`, but expand a constant to the batch size."""
        if not isinstance(node.op, ir.Const):
            return self.read_node(node, sample_shape)
        batch = self.add_node(
            "Gather", self.add_node("Shape", next(iter(self._inputs))), self.add_integers([0])
        )
        shape = self.add_node("Concat", batch, self.add_integers([1] * len(sample_shape)), axis=0)
        return self.add_node("Expand", self.read_node(node, sample_shape), shape)

    def permute_tensor(self, tensor: Tensor, shape: Shape, perm: Iterable[int]) -> Tensor:
        """Transpose `tensor`, read as (batch, *shape), by `perm`, and drop its axes of size 1."""
        axes = [axis for axis, size in enumerate(shape) if size > 1]
        order = [axis for axis in perm if shape[axis] > 1]
        if order == axes:
            return tensor
        x = self.reshape_tensor(tensor, tuple(shape[axis] for axis in axes))
        y = self.add_node("Transpose", x, perm=[0, *(axes.index(axis) + 1 for axis in order)])
        return Tensor(y, tuple(shape[axis] for axis in order))

    def build_model(self, title: str) -> onnx.ModelProto:
        """Build the model called `title`, without the nodes that no output depends on."""
        output_nodes = [
            helper.make_node(
                "Identity", [self.read_batched_node(node, get_sample_shape(node.shape))], [name]
            )
            for name, node in self._outputs.items()
        ]
        live_names, nodes = set(self._outputs), []
        for onnx_node in reversed([*self._onnx_nodes.values(), *output_nodes]):
            if onnx_node.output[0] in live_names:
                live_names.update(onnx_node.input)
                nodes.append(onnx_node)
        inputs = [
            _make_value_info(name, get_sample_shape(node.shape))
            for name, node in self._inputs.items()
        ]
        if "t" in live_names:
            inputs.insert(1, _make_value_info("t", ()))
        outputs = [
            _make_value_info(name, get_sample_shape(node.shape))
            for name, node in self._outputs.items()
        ]
        constants = [tensor for tensor in self._constants.values() if tensor.name in live_names]
        graph = helper.make_graph(nodes[::-1], title, inputs, outputs, constants)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9, producer_name="ldps")
