"""The ONNX rules for convolutions, Einsum and Linear."""

import math

import numpy as np

from ... import ir
from ...ir import Node, Shape, build
from ...ir.build import Indices
from ...ir.operators.linear import get_selection_indices
from ...passes.match import match_padding
from .writer import GraphWriter, Tensor, get_sample_shape


def _emit_slice(writer: GraphWriter, x: str, axis: int, start: int, end: int, step: int = 1) -> str:
    return writer.add_node(
        "Slice", x, *(writer.add_integers([value]) for value in (start, end, axis, step))
    )


def _emit_pad(writer: GraphWriter, x: str, rank: int, axis: int, before: int, after: int) -> str:
    pads = np.zeros((2, rank), np.int64)
    pads[:, axis] = before, after
    return writer.add_node("Pad", x, writer.add_integers(pads.ravel()))


def _emit_selection(writer: GraphWriter, x: str, shape: Shape, axis: int, indices: Indices) -> str:
    """Select `indices` along `axis` of `x`. `shape` and `axis` include the batch axis."""
    nonzero_rows = np.flatnonzero(indices >= 0)
    interior, size = indices[nonzero_rows[0] : nonzero_rows[-1] + 1], shape[axis]
    step = int(interior[1] - interior[0]) if len(interior) > 1 else 1
    if len(nonzero_rows) < len(interior):  # interior zeros: gather them from a prepended zero entry
        x = writer.add_node(
            "Gather",
            _emit_pad(writer, x, len(shape), axis, 1, 0),
            writer.add_integers(interior + 1),
            axis=axis,
        )
    elif step < 1 or (np.diff(interior) != step).any():
        x = writer.add_node("Gather", x, writer.add_integers(interior), axis=axis)
    elif not match_padding(interior, size):
        x = _emit_slice(writer, x, axis, interior[0], interior[-1] + 1, step)
    before, after = nonzero_rows[0], len(indices) - 1 - nonzero_rows[-1]
    return _emit_pad(writer, x, len(shape), axis, before, after) if before or after else x


def _compute_conv_attributes(
    op: ir.Conv, input_size: Shape, output_size: Shape
) -> tuple[dict[str, object], list[int]]:
    """Return the ONNX attributes of `op` except `pads`, and the padding after each spatial axis."""
    kernel = op.weight.shape[2:]
    last_read = [
        (output_size[axis] - 1) * op.stride[axis] + (kernel[axis] - 1) * op.dilation[axis]
        for axis in range(2)
    ]
    pad_after = [last_read[axis] + 1 - op.pad[axis] - input_size[axis] for axis in range(2)]
    attributes = {"strides": op.stride, "dilations": op.dilation, "group": op.groups}
    return {"kernel_shape": kernel, **attributes}, pad_after


def _emit_zeros(writer: GraphWriter, node: Node) -> Tensor:
    return Tensor(writer.read_batched_node(build.make_zeros(node.shape), node.shape), node.shape)


def emit_conv(writer: GraphWriter, op: ir.Conv, node: Node, *bias: str) -> Tensor:
    (source,) = node.inputs
    attributes, pad_after = _compute_conv_attributes(op, source.shape[2:], node.shape[2:])
    x, pad_before = writer.read_node(source, source.shape[1:]), list(op.pad)
    for axis, size in enumerate(source.shape[2:]):
        # ONNX has no negative padding, so crop the input instead.
        if pad_before[axis] < 0 or pad_after[axis] <= -op.stride[axis]:
            indices = np.arange(-pad_before[axis], size + pad_after[axis])
            if not (in_bounds := (indices >= 0) & (indices < size)).any():
                return _emit_zeros(writer, node)
            x = _emit_selection(writer, x, source.shape, 2 + axis, np.where(in_bounds, indices, -1))
            pad_before[axis] = pad_after[axis] = 0
    pads = [*pad_before, *(max(size, 0) for size in pad_after)]
    y = writer.add_node("Conv", x, writer.add_floats(op.weight), *bias, pads=pads, **attributes)
    return Tensor(y, node.shape[1:])


def emit_conv_transpose(
    writer: GraphWriter, op: ir.ConvTranspose, node: Node, *bias: str
) -> Tensor:
    (source,) = node.inputs
    attributes, pad_after = _compute_conv_attributes(op.conv, node.shape[2:], source.shape[2:])
    output_padding = [
        min(max(-size, 0), stride - 1)
        for size, stride in zip(pad_after, op.conv.stride, strict=True)
    ]
    trailing_zeros = [
        max(-size - padding_size, 0)
        for size, padding_size in zip(pad_after, output_padding, strict=True)
    ]
    if any(np.greater_equal(trailing_zeros, node.shape[2:])):
        return _emit_zeros(writer, node)
    pads = [*op.conv.pad, *(max(size, 0) for size in pad_after)]
    x, weight = writer.read_node(source, source.shape[1:]), writer.add_floats(op.conv.weight)
    y = writer.add_node(
        "ConvTranspose", x, weight, *bias, pads=pads, output_padding=output_padding, **attributes
    )
    if any(trailing_zeros):
        y = writer.add_node("Pad", y, writer.add_integers([0] * 6 + trailing_zeros))
    return Tensor(y, node.shape[1:])


def emit_einsum(writer: GraphWriter, op: ir.Einsum, node: Node) -> Tensor:
    (a, left), (b, right) = sorted(
        zip(node.inputs, (op.left, op.right), strict=True),
        key=lambda term: isinstance(term[0].op, ir.Const),
    )
    sizes = dict(zip(left + right, a.shape + b.shape, strict=True))
    batch = [label for label in left if label in right and label in op.result]
    summed = [label for label in left if label not in op.result]
    rows = [label for label in left if label not in right]
    columns = [label for label in right if label not in left]
    batch_size, m, k, n = (
        math.prod(map(sizes.__getitem__, labels)) for labels in (batch, rows, summed, columns)
    )
    batch_shape = (batch_size,) * (batch_size > 1)

    def emit_operand(x: Node, labels: str, order: list[str], sample_shape: Shape) -> str:
        return writer.reshape_tensor(
            writer.permute_tensor(writer.tensors[x], x.shape, map(labels.index, order)),
            sample_shape,
        )

    x = emit_operand(a, left, batch + rows + summed, (*batch_shape, m, k))
    if isinstance(b.op, ir.Const):
        weight = b.op.value.transpose([right.index(label) for label in batch + summed + columns])
        y = writer.add_floats(weight.reshape(*batch_shape, k, n))
        if batch_shape:
            # Merge the samples into the rows, so that each weight is read once for all of them.
            x = writer.add_node("Transpose", x, perm=[1, 0, 2, 3])
            x = writer.add_node("Reshape", x, writer.add_integers([batch_size, -1, k]))
            y = writer.add_node("MatMul", x, y)
            y = writer.add_node("Reshape", y, writer.add_integers([batch_size, -1, m, n]))
            y = writer.add_node("Transpose", y, perm=[1, 0, 2, 3])
        else:
            y = writer.add_node("MatMul", x, y)
    else:
        y = writer.add_node(
            "MatMul", x, emit_operand(b, right, batch + summed + columns, (*batch_shape, k, n))
        )
    order = batch + rows + columns
    product = Tensor(y, (*batch_shape, m, n))
    return writer.permute_tensor(
        product, tuple(sizes[label] for label in order), map(order.index, op.result)
    )


def _match_resampling(node: Node) -> str | None:
    """Return the built-in mode with which `node` resamples an image's rows or columns, if any."""
    op = node.op
    if not isinstance(op, ir.Linear) or op.axes not in ((2,), (3,)) or len(node.shape) != 4:
        return None
    output_size, input_size = op.matrix.shape
    pixels = np.arange(output_size)
    if input_size % output_size == 0 and input_size > output_size:
        pooled = pixels[:, None] == np.arange(input_size) // (input_size // output_size)
        return "pool" if np.array_equal(op.matrix, pooled * op.matrix[0, 0]) else None
    has_integer_scale = output_size % input_size == 0
    sources = {
        "nearest": np.where(has_integer_scale, pixels * input_size // output_size, -1),
        "half_pixel": ((pixels + 0.5) * input_size / output_size - 0.5).clip(0, input_size - 1),
        "align_corners": np.linspace(0, input_size - 1, output_size),
    }
    for mode, coordinates in sources.items():
        linear_weights = np.maximum(1 - np.abs(coordinates[:, None] - np.arange(input_size)), 0)
        if output_size > input_size and np.allclose(op.matrix, linear_weights, rtol=0, atol=1e-7):
            return mode
    return None


def _emit_resampling(writer: GraphWriter, op: ir.Linear, node: Node, mode: str) -> Tensor:
    ops, (x,) = [op], node.inputs
    can_merge = _match_resampling(x) == mode and writer.use_counts[x] == 1
    if can_merge and isinstance(x.op, ir.Linear) and x.op.axes != op.axes:  # both axes at once
        ops, (x,) = [op, x.op], x.inputs
    image = writer.read_node(x, x.shape[1:])
    if mode == "pool":
        kernel = [
            input_size // output_size
            for input_size, output_size in zip(x.shape[2:], node.shape[2:], strict=True)
        ]
        y = writer.add_node("AveragePool", image, kernel_shape=kernel, strides=kernel)
        gain = math.prod(float(axis_op.matrix[0].sum()) for axis_op in ops)
        return Tensor(y if gain == 1 else writer.add_node("Mul", y, gain), node.shape[1:])
    if mode == "nearest":
        attributes = {
            "mode": mode,
            "coordinate_transformation_mode": "asymmetric",
            "nearest_mode": "floor",
        }
    else:
        attributes = {"mode": "linear", "coordinate_transformation_mode": mode}
    scales = np.divide(node.shape, x.shape)
    if (scales % 1 == 0).all():
        return Tensor(
            writer.add_node("Resize", image, "", writer.add_floats(scales), **attributes),
            node.shape[1:],
        )
    leading_sizes = _emit_slice(writer, writer.add_node("Shape", image), 0, 0, 2)
    sizes = writer.add_node("Concat", leading_sizes, writer.add_integers(node.shape[2:]), axis=0)
    return Tensor(writer.add_node("Resize", image, "", "", sizes, **attributes), node.shape[1:])


def emit_linear(writer: GraphWriter, op: ir.Linear, node: Node) -> Tensor:
    (x,) = node.inputs
    first_axis, last_axis = op.axes[0], op.axes[-1]
    if mode := _match_resampling(node):
        return _emit_resampling(writer, op, node, mode)
    if (indices := get_selection_indices(op)) is not None:
        sample_shape = get_sample_shape(x.shape) if first_axis else x.shape
        axis = first_axis + len(sample_shape) + 1 - len(x.shape)
        y = _emit_selection(
            writer, writer.read_node(x, sample_shape), (1, *sample_shape), axis, indices
        )
        return Tensor(y, build.replace_sizes(sample_shape, [(axis - 1, len(indices))]))
    outer_size, inner_size = math.prod(x.shape[:first_axis]), math.prod(x.shape[last_axis + 1 :])
    if last_axis - first_axis + 1 == len(op.axes) and inner_size > 1:
        # Multiplying from the left needs no transpose.
        matrix = op.matrix.reshape(-1, math.prod(x.shape[first_axis : last_axis + 1]))
        y = writer.add_node(
            "MatMul",
            writer.add_floats(matrix),
            writer.read_node(x, (outer_size, matrix.shape[1], inner_size)),
        )
        return Tensor(y, (outer_size, len(matrix), inner_size))
    return emit_einsum(writer, *op.convert_to_einsum(node))
