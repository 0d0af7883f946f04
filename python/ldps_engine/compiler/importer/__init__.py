"""Imports an ONNX graph as a `Network`. Each rule module adds its operators to `call.RULES`."""

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from ...errors import ModelError
from .. import ir
from ..ir import Network, Node, Shape, build
from . import elementwise, indexing, layers, products, resample, shapes  # noqa: F401
from .call import FLOAT
from .graph import Interpreter, Scope
from .patterns import fuse_patterns


def _check_float32(value: onnx.ValueInfoProto) -> None:
    if (element_type := value.type.tensor_type.elem_type) != onnx.TensorProto.FLOAT:
        raise ModelError(f"'{value.name}' must be a float32 tensor, not ONNX type {element_type}")


def _resolve_input_shape(value: onnx.ValueInfoProto, required_shape: Shape | None) -> Shape:
    """Return the shape of one sample of `value`, whose fixed axes must match `required_shape`."""
    _check_float32(value)
    tensor = value.type.tensor_type
    declared = [dim.dim_value if dim.dim_value > 0 else None for dim in tensor.shape.dim]
    description = f"input '{value.name}' has shape {tuple(size or '?' for size in declared)}"
    if declared and declared[0] not in (None, 1):
        raise ModelError(f"{description}: export it with a dynamic batch or a batch of 1")
    if required_shape is None:
        if not declared or None in declared[1:]:
            raise ModelError(f"{description}: export it with only the batch axis dynamic")
        return build.check_size(size or 1 for size in declared)
    if tensor.HasField("shape") and (
        len(declared) != len(required_shape)
        or any(
            size not in (None, required_size)
            for size, required_size in zip(declared, required_shape, strict=True)
        )
    ):
        raise ModelError(f"{description}, but {tuple(required_shape)} is needed")
    return build.check_size(required_shape)


def import_network(
    onnx_bytes: bytes, steps: int | None = None, shape: Shape | None = None
) -> Network:
    """Import the graph in `onnx_bytes` at a batch size of 1.

    Its input is x or, if the number of diffusion `steps` is given, x and the step index t. `shape`
    is the shape of x, batch axis included; it is required if other axes are dynamic.
    """
    try:
        model = onnx.ModelProto.FromString(onnx_bytes)
    except DecodeError:
        raise ModelError("not an ONNX model, or a damaged one") from None
    graph = model.graph
    initializer_names = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in initializer_names]
    if len(inputs) != (1 if steps is None else 2) or len(graph.output) != 1:
        expected = "one input" if steps is None else "two inputs (z, t)"
        actual = f"{len(inputs)} and {len(graph.output)}"
        raise ModelError(f"the graph must have {expected} and one output, not {actual}")
    _check_float32(graph.output[0])

    x = Node(ir.Input("x"), (), _resolve_input_shape(inputs[0], shape))
    scope: Scope = {inputs[0].name: (x, FLOAT)}
    if steps is not None:
        _resolve_input_shape(inputs[1], (1,))
        build.check_size((steps,), build.MAX_TABLE_ELEMENTS, "table of steps")
        scope[inputs[1].name] = build.make_lookup(np.arange(steps)[:, None]), FLOAT
    ((y, _),) = Interpreter(model).import_graph(graph, scope)
    if 0 in y.shape:
        raise ModelError(f"the output is empty: its shape is {y.shape}")
    return Network(x, fuse_patterns(build.cast_to_float32(y)))
