"""Writes ONNX graphs, one node at a time."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

OPSET = 20


class GraphBuilder:
    """A graph under construction. A value is a name, and its first axis is the batch."""

    def __init__(self, name: str) -> None:
        self._model = helper.make_model_gen_version(
            helper.make_graph([], name, [], []), opset_imports=[helper.make_opsetid("", OPSET)]
        )
        self._graph = self._model.graph

    def add_input(self, name: str, shape: tuple[int, ...]) -> str:
        """Add a float32 input of `shape` for each sample."""
        self._graph.input.append(_describe_value(name, shape))
        return name

    def add_node(self, operator: str, *inputs: ArrayLike, **attributes: Any) -> str:
        """Add a node. An input that is not a name is a constant, in int64 or float32."""
        names = [x if isinstance(x, str) else self._add_constant(x) for x in inputs]
        output = f"{operator.lower()}_{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def add_reshape(self, value: str, *shape: int) -> str:
        return self.add_node("Reshape", value, [-1, *shape])

    def add_slice(self, value: str, start: int, size: int) -> str:
        """Select `size` entries from `start` along the last axis."""
        return self.add_node("Slice", value, [start], [start + size], [-1])

    def add_concat(self, values: list[str]) -> str:
        """Concatenate `values` along the last axis."""
        return values[0] if len(values) == 1 else self.add_node("Concat", *values, axis=-1)

    def add_layer_product(self, equation: str, value: str, weights: ArrayLike) -> str:
        """Add an Einsum. The first axis of `weights` is the layer "l", and is broadcast if 1."""
        weights = np.asarray(weights)
        if len(weights) == 1:
            equation, weights = equation.replace(",l", ","), weights[0]
        return self.add_node("Einsum", value, weights, equation=equation)

    def serialize(self, output: str, shape: tuple[int, ...]) -> bytes:
        """Return the ONNX model whose result is `output`, reshaped to `shape` for each sample."""
        self._graph.output.append(_describe_value(self.add_reshape(output, *shape), shape))
        serialized: bytes = self._model.SerializeToString()
        return serialized

    def _add_constant(self, values: ArrayLike) -> str:
        array, name = np.asarray(values), f"constant_{len(self._graph.initializer)}"
        array = array.astype(np.int64 if array.dtype.kind in "iu" else np.float32, copy=False)
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name


def _describe_value(name: str, shape: tuple[int, ...]) -> Any:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *shape])
