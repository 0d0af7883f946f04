"""Two-dimensional convolution and its adjoint."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ....errors import ModelError
from ..folding import make_constant, make_node
from ..graph import AnyArray, Array, Node
from ..jvp_rules import LinearMap
from ..kernels import Kernel, KernelBuilder, KernelOp, LoweredValue
from ..shapes import Pair, Shape
from ..views import (
    StridedView,
    allocate_view,
    compute_dense_strides,
    get_strides,
    make_constant_view,
)
from .elementwise import add_nodes, apply_op
from .linear import Indices, make_selection
from .movement import make_reshape, make_transpose

_CHANNELS_LAST = (0, 2, 3, 1)


@dataclass(frozen=True, eq=False)
class Conv(LinearMap, KernelOp):
    """Cross-correlation of (N, C, H, W) with `weight` (O, C / groups, kh, kw), without bias.

    `pad` is the zero padding before each spatial axis; the node's shape implies that after it.
    """

    weight: Array
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    pad: Pair = (0, 0)
    groups: int = 1

    def evaluate(self, inputs: Sequence[AnyArray], shape: Shape) -> AnyArray:
        return _compute_convolution(self, inputs[0], shape, adjoint=False)

    def build_vjp(self, node: Node, cotangent: Node, input_index: int) -> Node:
        return make_conv_transpose(cotangent, self, node.inputs[0].shape[2:])

    def count_multiply_adds(self, node: Node) -> int:
        return math.prod(node.shape) * self.weight[0].size

    def decompose(self, node: Node) -> Node:
        """Rewrite a depthwise convolution as an element-wise sum of shifted, scaled inputs."""
        (x,) = node.inputs
        output_channels, group_channels, *kernel_shape = self.weight.shape
        if self.groups == 1 or group_channels > 1 or output_channels != self.groups:
            return node
        tap_indices = []  # by spatial axis and tap, the indices into the padded input
        for axis, tap_count in enumerate(kernel_shape):
            starts = np.arange(node.shape[2 + axis]) * self.stride[axis]
            tap_indices.append([starts + tap * self.dilation[axis] for tap in range(tap_count)])
            indices = np.arange(tap_indices[axis][-1][-1] + 1) - self.pad[axis]
            in_bounds = (indices >= 0) & (indices < x.shape[2 + axis])
            x = make_selection(x, 2 + axis, np.where(in_bounds, indices, -1))
        terms = (
            apply_op(
                "mul",
                make_selection(make_selection(x, 2, rows), 3, columns),
                make_constant(self.weight[:, 0, i, j].reshape(1, -1, 1, 1)),
            )
            for i, rows in enumerate(tap_indices[0])
            for j, columns in enumerate(tap_indices[1])
        )
        return add_nodes(terms)

    def lower(self, node: Node, builder: KernelBuilder) -> LoweredValue:
        (x,) = node.inputs
        view = builder.get_view(x)
        strides = get_strides(view, x.shape)
        if strides is None or min(strides) < 0 or (x.shape[1] > 1 and strides[1] != 1):
            view = builder.ensure_layout(x, _CHANNELS_LAST)
            strides = compute_dense_strides(x.shape, _CHANNELS_LAST)
        dims = tuple((x.shape[axis], strides[axis]) for axis in _CHANNELS_LAST)
        kernel, result = _make_conv_kernel(self, replace(view, dims=dims), node.shape)
        builder.add_kernel(kernel, result)
        return result


@dataclass(frozen=True, eq=False)
class ConvTranspose(LinearMap):
    """The adjoint of `conv` as applied to an input of this node's shape."""

    conv: Conv

    def evaluate(self, inputs: Sequence[AnyArray], shape: Shape) -> AnyArray:
        return _compute_convolution(self.conv, inputs[0], shape, adjoint=True)

    def build_vjp(self, node: Node, cotangent: Node, input_index: int) -> Node:
        return make_conv(cotangent, self.conv, node.inputs[0].shape[2:])

    def count_multiply_adds(self, node: Node) -> int:
        return math.prod(node.inputs[0].shape) * self.conv.weight[0].size

    def decompose(self, node: Node) -> Node:
        """Compute all stride phases in one convolution, and interleave them by a pixel shuffle."""
        op, (x,) = self.conv, node.inputs
        image_count, channels, height, width = node.shape
        if op.stride == (1, 1):
            y = make_conv(x, flip_conv(op), (height, width))
            return y.op.decompose(y)
        (stride_y, stride_x), groups = op.stride, op.groups
        _, group_channels, kernel_height, kernel_width = op.weight.shape
        taps_y, pad_y = _compute_phase_taps(kernel_height, stride_y, op.dilation[0], op.pad[0])
        taps_x, pad_x = _compute_phase_taps(kernel_width, stride_x, op.dilation[1], op.pad[1])

        weight = op.weight.reshape(groups, -1, *op.weight.shape[1:])
        weight = np.pad(weight, [(0, 0)] * 3 + [(0, 1)] * 2)  # so that tap -1 is zero
        weight = weight[:, :, :, taps_y[:, None, :, None], taps_x[None, :, None, :]]
        weight = weight.transpose(0, 3, 4, 2, 1, 5, 6)
        weight = weight.reshape(channels * stride_y * stride_x, -1, *weight.shape[5:])

        rows, columns = -(-height // stride_y), -(-width // stride_x)
        y = make_conv(x, Conv(weight, pad=(pad_y, pad_x), groups=groups), (rows, columns))
        y = make_reshape(
            y, (image_count, groups, stride_y, stride_x, group_channels, rows, columns)
        )
        y = make_transpose(y, (0, 1, 4, 5, 2, 6, 3))
        y = make_reshape(y, (image_count, channels, rows * stride_y, columns * stride_x))
        return make_selection(make_selection(y, 2, np.arange(height)), 3, np.arange(width))


def make_conv(x: Node, op: Conv, output_size: Sequence[int]) -> Node:
    """Apply `op` to `x`. `output_size` is the result's (height, width)."""
    _validate_conv(x, op, op.weight.shape[1] * op.groups, output_size)
    return make_node(op, [x], (x.shape[0], len(op.weight), *output_size))


def make_conv_transpose(x: Node, op: Conv, output_size: Sequence[int]) -> Node:
    """Apply the adjoint of `op` to `x`. `output_size` is the result's (height, width)."""
    _validate_conv(x, op, len(op.weight), output_size)
    output_channels = op.weight.shape[1] * op.groups
    return make_node(ConvTranspose(op), [x], (x.shape[0], output_channels, *output_size))


def flip_conv(op: Conv) -> Conv:
    """Return the convolution that is the adjoint of `op`, whose stride must be 1."""
    output_channels, group_channels, height, width = op.weight.shape
    weight = op.weight.reshape(op.groups, -1, group_channels, height, width)
    weight = weight[..., ::-1, ::-1].swapaxes(1, 2)
    weight = weight.reshape(-1, output_channels // op.groups, height, width)
    pad = (height - 1) * op.dilation[0] - op.pad[0], (width - 1) * op.dilation[1] - op.pad[1]
    return replace(op, weight=weight, pad=pad)


def _validate_conv(x: Node, op: Conv, input_channels: int, output_size: Sequence[int]) -> None:
    has_valid_groups = op.groups >= 1 and len(op.weight) % op.groups == 0
    if len(x.shape) != 4 or x.shape[1] != input_channels or not has_valid_groups:
        raise ModelError(
            f"weights {op.weight.shape} in {op.groups} group(s) do not fit an input of shape "
            f"{x.shape}; expected (N, {input_channels}, H, W) and groups of equal size"
        )
    if min(output_size) < 1:
        raise ModelError(
            f"a kernel of shape {op.weight.shape[2:]} on an input of shape {x.shape} gives the "
            f"output size {tuple(output_size)}; expected sizes >= 1"
        )


def _iterate_taps(
    op: Conv, input_size: Shape, output_size: Shape
) -> Iterator[tuple[AnyArray, Any, Any]]:
    """Yield each tap's weights by group, and the slices of input and output that it connects."""
    weight = op.weight.reshape(op.groups, -1, *op.weight.shape[1:])
    for tap in np.ndindex(*op.weight.shape[2:]):
        input_slices, output_slices = [], []
        for axis, stride in enumerate(op.stride):
            offset = tap[axis] * op.dilation[axis] - op.pad[axis]
            start = max(0, -(offset // stride))
            end = min(output_size[axis], (input_size[axis] - 1 - offset) // stride + 1)
            if start < end:
                input_end = (end - 1) * stride + offset + 1
                input_slices.append(slice(start * stride + offset, input_end, stride))
                output_slices.append(slice(start, end))
        if len(input_slices) == 2:
            yield weight[..., tap[0], tap[1]], (..., *input_slices), (..., *output_slices)


def _compute_convolution(op: Conv, x: AnyArray, shape: Shape, adjoint: bool) -> AnyArray:
    """Apply `op`, or its adjoint, to the array `x`. Each sample's result has `shape`."""
    images = x.reshape(len(x) * shape[0], op.groups, -1, *x.shape[3:])
    result = np.zeros((len(images), op.groups, shape[1] // op.groups, *shape[2:]), x.dtype)
    sizes = (shape[2:], x.shape[3:]) if adjoint else (x.shape[3:], shape[2:])
    for weight, read_slices, write_slices in _iterate_taps(op, *sizes):
        if adjoint:
            weight, read_slices, write_slices = weight.swapaxes(1, 2), write_slices, read_slices
        window, target = images[read_slices], result[write_slices]
        target += (weight @ window.reshape(*window.shape[:3], -1)).reshape(target.shape)
    return result.reshape(len(x), *shape)


def _compute_phase_taps(
    tap_count: int, stride: int, dilation: int, pad: int
) -> tuple[Indices, int]:
    """Return (taps, phase_pad), the polyphase form of one axis of a transposed convolution.

    Output `stride` · i + p applies the tap taps[p, j] (-1 for none) to input i + j − phase_pad.
    """
    shift, phase = np.divmod(np.arange(tap_count) * dilation - pad, stride)
    taps = np.full((stride, shift.max() - shift.min() + 1), -1)
    taps[phase, shift.max() - shift] = np.arange(tap_count)
    return taps, int(shift.max())


def _make_conv_kernel(op: Conv, x: StridedView, shape: Shape) -> tuple[Kernel, StridedView]:
    """Return the kernel and the view of its result of `shape`. `x` has channels-last dims."""
    image_count, output_channels, height, width = shape
    groups, (_, group_channels, kernel_height, kernel_width) = op.groups, op.weight.shape
    weight = op.weight.reshape(groups, -1, *op.weight.shape[1:]).transpose(0, 3, 4, 2, 1)
    dims = tuple((size, math.prod(weight.shape[i + 1 :])) for i, size in enumerate(weight.shape))
    channel_text = f"{groups * group_channels}→{output_channels}"
    kernel = Kernel(
        kind="convolution",
        name=f"convolution {kernel_height}×{kernel_width} {channel_text} at {height}×{width}",
        size=math.prod(shape),
        flops=2 * math.prod(shape) * op.weight[0].size,
        attributes={"out": shape[2:], "stride": op.stride, "dilation": op.dilation, "pad": op.pad},
        operands={"x": x, "weight": replace(make_constant_view(weight), dims=dims)},
    )
    grouped_shape = (image_count, groups, output_channels // groups, height, width)
    return kernel, allocate_view(grouped_shape, (1, 0, 3, 4, 2))
