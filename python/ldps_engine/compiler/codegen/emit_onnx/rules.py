"""The ONNX rule of each operator. An operator without a rule is decomposed instead."""

import math
from collections.abc import Callable
from itertools import groupby

import numpy as np
import onnx

from ... import ir
from ...ir import Node, Shape
from ...ir.build import get_uniform_value
from ...passes.match import match_operands
from . import products
from .writer import GraphWriter, Tensor

_COMPARISONS = {"gt": "Greater", "ge": "GreaterOrEqual", "eq": "Equal"}


def _emit_dsilu(writer: GraphWriter, x: str) -> str:
    gate = writer.add_node("Sigmoid", x)  # `gate` and `silu` are reused from the forward pass
    silu, complement = writer.add_node("Mul", x, gate), writer.add_node("Sub", 1, gate)
    return writer.add_node("Add", gate, writer.add_node("Mul", silu, complement))


def _emit_dgelu(writer: GraphWriter, x: str) -> str:
    erf = writer.add_node("Erf", writer.add_node("Mul", x, math.sqrt(0.5)))
    cdf = writer.add_node("Add", writer.add_node("Mul", erf, 0.5), 0.5)
    exponent = writer.add_node("Mul", writer.add_node("Mul", x, x), -0.5)
    density = writer.add_node("Mul", writer.add_node("Exp", exponent), 1 / math.sqrt(2 * math.pi))
    return writer.add_node("Add", cdf, writer.add_node("Mul", x, density))


def _emit_series(
    writer: GraphWriter, x: str, coefficients: list[float], radius: float, fallback: str
) -> str:
    """Emit c₀ x + c₁ x² + ... where |x| < `radius`, and `fallback` elsewhere."""
    series = writer.add_node("Mul", x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        series = writer.add_node("Mul", x, writer.add_node("Add", series, coefficient))
    return writer.add_node(
        "Where", writer.add_node("Less", writer.add_node("Abs", x), radius), series, fallback
    )


def _emit_expm1(writer: GraphWriter, x: str) -> str:
    coefficients = [1 / math.factorial(k) for k in range(1, 8)]
    return _emit_series(
        writer, x, coefficients, 0.25, writer.add_node("Sub", writer.add_node("Exp", x), 1)
    )


def _emit_log1p(writer: GraphWriter, x: str) -> str:
    coefficients = [(-1) ** (k + 1) / k for k in range(1, 9)]
    return _emit_series(
        writer, x, coefficients, 0.125, writer.add_node("Log", writer.add_node("Add", x, 1))
    )


# For every other function, the ONNX operator is its capitalised name.
_COMPOSITES: dict[str, Callable[[GraphWriter, str], str]] = {
    "silu": lambda writer, x: writer.add_node("Mul", x, writer.add_node("Sigmoid", x)),
    "dsilu": _emit_dsilu,
    "dgelu": _emit_dgelu,
    "expm1": _emit_expm1,  # ONNX has these two only from opset 29
    "log1p": _emit_log1p,
}


def _get_start_axis(node: Node) -> int:
    """Return 1 if the batch axis can replace the first axis of `node` and its inputs, else 0."""
    return int(all(x.shape[:1] == (1,) for x in (node, *node.inputs)))


def _emit_comparison(writer: GraphWriter, node: Node, start_axis: int) -> str | None:
    if not isinstance(node.op, ir.Elementwise) or node.op.function not in _COMPARISONS:
        return None
    return writer.add_node(
        _COMPARISONS[node.op.function],
        *(writer.read_node(x, x.shape[start_axis:]) for x in node.inputs),
    )


def _emit_fused_bias(writer: GraphWriter, node: Node) -> Tensor | None:
    """Emit `node` as a convolution with a bias, or an affine layer norm, if it is one."""
    if not (pair := match_operands(node, "add")) or not isinstance(shift := pair[1].op, ir.Const):
        return None
    x = pair[0]
    if writer.use_counts[x] > 1 or x.shape != node.shape:
        return None
    if isinstance(x.op, ir.Conv | ir.ConvTranspose) and pair[1].shape == (1, x.shape[1], 1, 1):
        y = RULES[type(x.op)](writer, x.op, x, writer.add_floats(shift.value.reshape(-1)))
        return y if y.name.startswith("Conv") else None  # else zero padding follows the Conv
    if (factors := match_operands(x, "mul")) and isinstance(scale := factors[1].op, ir.Const):
        norm, width = factors[0], node.shape[-1]
        feature_shape = (1,) * (len(node.shape) - 1) + (width,)
        is_per_feature = pair[1].shape == factors[1].shape == feature_shape
        if is_per_feature and norm.shape == node.shape and writer.use_counts[norm] == 1:
            return _emit_layer_norm(writer, norm, scale.value.reshape(-1), shift.value.reshape(-1))
    return None


def _emit_elementwise(writer: GraphWriter, op: ir.Elementwise, node: Node) -> Tensor:
    if fused := _emit_fused_bias(writer, node):
        return fused
    start_axis, function = _get_start_axis(node), op.function
    inputs = [
        x.op.value.item()
        if isinstance(x.op, ir.Const) and x.op.value.size == 1
        else writer.read_node(x, x.shape[start_axis:])
        for x in node.inputs
    ]
    if condition := _emit_comparison(writer, node, start_axis):
        y = writer.add_node("Cast", condition, to=onnx.TensorProto.FLOAT)
    elif function == "where":
        predicate = _emit_comparison(writer, node.inputs[0], start_axis) or writer.add_node(
            "Not", writer.add_node("Equal", inputs[0], 0)
        )
        y = writer.add_node("Where", predicate, *inputs[1:])
    elif (
        function == "max"
        and get_uniform_value(node.inputs[0]) == 0
        and node.inputs[1].shape == node.shape
    ):
        y = writer.add_node("Relu", inputs[1])
    elif function in _COMPOSITES:
        y = _COMPOSITES[function](writer, str(inputs[0]))
    else:
        y = writer.add_node(function.capitalize(), *inputs)
    return Tensor(y, node.shape[start_axis:])


def _emit_broadcast(writer: GraphWriter, op: ir.Broadcast, node: Node) -> Tensor:
    start_axis, (x,) = _get_start_axis(node), node.inputs
    sample_shape = node.shape[start_axis:]
    y = writer.add_node(
        "Expand",
        writer.read_node(x, x.shape[start_axis:]),
        writer.add_integers([1, *sample_shape]),
    )
    return Tensor(y, sample_shape)


def _emit_concat(writer: GraphWriter, op: ir.Concat, node: Node) -> Tensor:
    start_axis = _get_start_axis(node)
    parts = [writer.read_batched_node(x, x.shape[start_axis:]) for x in node.inputs]
    y = writer.add_node("Concat", *parts, axis=op.axis + 1 - start_axis)
    return Tensor(y, node.shape[start_axis:])


def _merge_reduction_axes(op: ir.Reduce | ir.Normalize, shape: Shape) -> tuple[Shape, list[int]]:
    """Merge adjacent reduced or unreduced axes of `shape`; return it and its reduced ONNX axes."""
    dims = [(size, axis in op.axes) for axis, size in enumerate(shape)]
    first_axis = op.axes[0]
    dims[first_axis : first_axis + 1] = [(op.groups, False), (shape[first_axis] // op.groups, True)]
    runs = [
        (math.prod(size for size, _ in run), is_reduced)
        for is_reduced, run in groupby(dims, lambda dim: dim[1])
    ]
    reduced_axes = [axis for axis, (_, is_reduced) in enumerate(runs, 1) if is_reduced]
    return tuple(size for size, _ in runs), reduced_axes


def _emit_moments(writer: GraphWriter, x: str, axes: list[int], eps: float) -> tuple[str, str]:
    """Emit x − mean and rstd over `axes`."""
    axes_name = writer.add_integers(axes)
    centered = writer.add_node("Sub", x, writer.add_node("ReduceMean", x, axes_name))
    variance = writer.add_node("ReduceMean", writer.add_node("Mul", centered, centered), axes_name)
    std = writer.add_node("Sqrt", writer.add_node("Add", variance, eps))
    return centered, writer.add_node("Reciprocal", std)


def _emit_reduce(writer: GraphWriter, op: ir.Reduce, node: Node) -> Tensor:
    (source,) = node.inputs
    sample_shape, axes = _merge_reduction_axes(op, source.shape)
    x = writer.read_node(source, sample_shape)
    if op.kind == "rstd":
        y = _emit_moments(writer, x, axes, op.eps)[1]
    else:
        y = writer.add_node(f"Reduce{op.kind.capitalize()}", x, writer.add_integers(axes))
    sample_shape = tuple(1 if axis in axes else size for axis, size in enumerate(sample_shape, 1))
    if op.groups > 1:
        sample_shape = (sample_shape[0], source.shape[op.axes[0]] // op.groups, *sample_shape[2:])
        y = writer.add_node("Expand", y, writer.add_integers([1, *sample_shape]))
    return Tensor(y, sample_shape)


def _emit_layer_norm(writer: GraphWriter, node: Node, *affine: ir.Array) -> Tensor | None:
    op = node.op
    if not isinstance(op, ir.Normalize) or (op.axes, op.groups) != ((len(node.shape) - 1,), 1):
        return None
    sample_shape, _ = _merge_reduction_axes(op, node.shape)
    x = writer.read_node(node.inputs[0], sample_shape)
    y = writer.add_node("LayerNormalization", x, *map(writer.add_floats, affine), epsilon=op.eps)
    return Tensor(y, sample_shape)


def _emit_normalize(writer: GraphWriter, op: ir.Normalize, node: Node) -> Tensor:
    (source,), (sample_shape, axes) = node.inputs, _merge_reduction_axes(op, node.shape)
    x = writer.read_node(source, sample_shape)
    # If a VJP needs rstd, a built-in norm would compute the statistics a second time.
    if len(sample_shape) > 2 or source in writer.rstd_inputs:
        return Tensor(writer.add_node("Mul", *_emit_moments(writer, x, axes, op.eps)), sample_shape)
    affine = (
        writer.add_floats(np.ones(sample_shape[0])),
        writer.add_floats(np.zeros(sample_shape[0])),
    )
    layer_norm = _emit_layer_norm(writer, node, np.ones(sample_shape[1], np.float32))
    return layer_norm or Tensor(
        writer.add_node("InstanceNormalization", x, *affine, epsilon=op.eps), sample_shape
    )


def _emit_softmax(writer: GraphWriter, op: ir.Softmax, node: Node) -> Tensor:
    start_axis = _get_start_axis(node) if op.axis else 0
    sample_shape = node.shape[start_axis:]
    y = writer.add_node(
        "Softmax", writer.read_node(node.inputs[0], sample_shape), axis=op.axis + 1 - start_axis
    )
    return Tensor(y, sample_shape)


def _emit_lookup(writer: GraphWriter, op: ir.Lookup, node: Node) -> Tensor:
    sample_shape = node.shape[_get_start_axis(node) :]
    step = writer.add_node("Cast", "t", to=onnx.TensorProto.INT64)
    y = writer.add_node("Gather", writer.add_floats(op.table.reshape(-1, *sample_shape)), step)
    return Tensor(y, sample_shape)


def _emit_sparse_sum(writer: GraphWriter, op: ir.SparseSum, node: Node) -> Tensor:
    """Gather an equal number of entries for each row and sum them: TensorRT has no scatter-add."""
    shape, size = node.inputs[0].shape, node.shape[op.axis]
    outer_size, inner_size = math.prod(shape[: op.axis]), math.prod(shape[op.axis + 1 :])
    slots = np.arange(len(op.rows)) - np.searchsorted(op.rows, op.rows)
    table = np.full((size, slots.max() + 1), shape[op.axis])  # the index of an appended zero
    table[op.rows, slots] = op.columns
    x = writer.read_node(node.inputs[0], (outer_size, shape[op.axis], inner_size))
    x = writer.add_node("Pad", x, writer.add_integers([0, 0, 0, 0, 0, 0, 1, 0]))
    y = writer.add_node("Gather", x, writer.add_integers(table.ravel()), axis=2)
    y = writer.add_node(
        "Reshape", y, writer.add_integers([-1, outer_size, *table.shape, inner_size])
    )
    y = writer.add_node("ReduceSum", y, writer.add_integers([3]), keepdims=0)
    return Tensor(y, (outer_size, size, inner_size))


RULES: dict[type[ir.Op], Callable[..., Tensor]] = {
    ir.Elementwise: _emit_elementwise,
    ir.Reshape: lambda writer, op, node: writer.tensors[node.inputs[0]],  # consumers reshape it
    ir.Transpose: lambda writer, op, node: writer.permute_tensor(
        writer.tensors[node.inputs[0]], node.inputs[0].shape, op.perm
    ),
    ir.Broadcast: _emit_broadcast,
    ir.Concat: _emit_concat,
    ir.Linear: products.emit_linear,
    ir.SparseSum: _emit_sparse_sum,
    ir.Einsum: products.emit_einsum,
    ir.Conv: products.emit_conv,
    ir.ConvTranspose: products.emit_conv_transpose,
    ir.Reduce: _emit_reduce,
    ir.Normalize: _emit_normalize,
    ir.Softmax: _emit_softmax,
    ir.Lookup: _emit_lookup,
}
