"""Convolution, pooling, normalisation and softmax."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from ...errors import ModelError
from .. import ir
from ..ir import AnyArray, Node, Pair, Shape, build
from ..ir.build import Indices, apply_op, make_reshape
from .call import Call, register_rule
from .shapes import build_l2_norm, build_log_softmax, reduce_axes


@dataclass
class Window:
    """The geometry of a sliding window along one axis. `before` and `after` are its padding."""

    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def split_padding(self, total: int, mode: str) -> None:
        total = max(total, 0)
        self.before = total // 2 if mode == "SAME_UPPER" else total - total // 2
        self.after = total - self.before

    def get_output_size(self, size: int, ceil_mode: bool = False) -> int:
        slack = size + self.before + self.after - self.span
        if not ceil_mode:
            return slack // self.stride + 1
        # The last window must start before the trailing padding.
        return min(-(-slack // self.stride), (size + self.before - 1) // self.stride) + 1


def _read_windows(call: Call, kernel: Sequence[int]) -> tuple[list[Window], str]:
    """Return one window per spatial axis for the `kernel` shape, and the `auto_pad` mode."""
    rank = len(call[0].shape) - 2
    pads = call.get_attribute("pads", [0] * 2 * rank)
    parameters = [
        kernel,
        call.get_attribute("strides", [1] * rank),
        call.get_attribute("dilations", [1] * rank),
    ]
    if len(kernel) != rank or min(map(min, parameters)) < 1 or min(pads) < 0:
        raise ModelError(
            f"kernel_shape, strides and dilations {parameters} or pads {pads} do not fit "
            f"{call[0].shape}; expected {rank} positive values each, and pads >= 0"
        )
    build.check_size([max(*pads, *map(max, parameters))], 2**16, "window")
    windows = [Window(*row) for row in zip(*parameters, pads[:rank], pads[rank:], strict=True)]
    return windows, call.get_choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def _read_padded_windows(call: Call, kernel: Sequence[int]) -> list[Window]:
    """Return one window per spatial axis for the `kernel` shape, with `auto_pad` applied."""
    windows, mode = _read_windows(call, kernel)
    if mode.startswith("SAME"):
        for window, size in zip(windows, call[0].shape[2:], strict=True):
            window.split_padding(
                (size - 1) // window.stride * window.stride + window.span - size, mode
            )
    return windows


def _reshape_per_channel(value: Node, x: Node) -> Node:
    return make_reshape(value, (1, x.shape[1]) + (1,) * (len(x.shape) - 2))


def _read_kernel_shape(call: Call) -> Shape:
    kernel = call.get_constant(1).shape[2:]
    if len(kernel) not in (1, 2):
        raise ModelError(f"{len(kernel)}-D convolutions are not supported; expected 1-D or 2-D")
    call.get_choice("kernel_shape", list(kernel))
    return kernel


def _build_convolution(
    call: Call, windows: list[Window], sizes: list[int], transposed: bool
) -> Node:
    """Build a convolution with spatial output `sizes`. A 1-D one runs as 2-D on a single row."""
    x, weight, unit_axes = call[0], call.get_constant(1), (1,) * (2 - len(windows))
    row_window, column_window = [Window(), *windows][-2:]

    def get_pair(name: str) -> Pair:
        return getattr(row_window, name), getattr(column_window, name)

    weight = weight.reshape(*weight.shape[:2], *get_pair("kernel")).astype(np.float32, copy=False)
    op = ir.Conv(
        weight,
        get_pair("stride"),
        get_pair("dilation"),
        get_pair("before"),
        call.get_attribute("group", 1),
    )
    image = make_reshape(x, (*x.shape[:2], *unit_axes, *x.shape[2:]))
    y = (build.make_conv_transpose if transposed else build.make_conv)(
        image, op, (*unit_axes, *sizes)
    )
    if call.has_input(2):
        y = apply_op("add", y, _reshape_per_channel(call[2], y))
    return make_reshape(y, (*y.shape[:2], *sizes))


@register_rule("Conv")
def _import_conv(call: Call) -> Node:
    windows = _read_padded_windows(call, _read_kernel_shape(call))
    sizes = [
        window.get_output_size(size)
        for window, size in zip(windows, call[0].shape[2:], strict=True)
    ]
    return _build_convolution(call, windows, sizes, transposed=False)


@register_rule("ConvTranspose")
def _import_conv_transpose(call: Call) -> Node:
    windows, mode = _read_windows(call, _read_kernel_shape(call))
    output_paddings = call.get_attribute("output_padding", [0] * len(windows))
    output_shape = call.get_attribute("output_shape", None)
    sizes = []
    for axis, (window, size, output_padding) in enumerate(
        zip(windows, call[0].shape[2:], output_paddings, strict=True)
    ):
        unpadded_size = (size - 1) * window.stride + window.span + output_padding
        if output_shape:
            sizes.append(output_shape[axis - len(windows)])
            window.split_padding(unpadded_size - sizes[-1], mode)
            continue
        if mode.startswith("SAME"):
            window.split_padding(unpadded_size - size * window.stride, mode)
        sizes.append(unpadded_size - window.before - window.after)
    return _build_convolution(call, windows, sizes, transposed=True)


def _iterate_pooled_axes(call: Call) -> Iterator[tuple[int, Window, Indices, AnyArray]]:
    """Yield (axis, window, tap indices, in-bounds mask) for each spatial axis, in reverse order."""
    ceil_mode = call.get_attribute("ceil_mode", 0)
    windows = _read_padded_windows(call, call.get_attribute("kernel_shape"))
    for axis, window in reversed(list(enumerate(windows, 2))):
        size = call[0].shape[axis]
        output_size = window.get_output_size(size, ceil_mode)
        build.check_size(
            (output_size, max(size, window.kernel)), build.MAX_MATRIX_ELEMENTS, "pooling matrix"
        )
        tap_indices = (
            np.arange(output_size)[:, None] * window.stride
            + np.arange(window.kernel) * window.dilation
            - window.before
        )
        in_bounds = (tap_indices >= 0) & (tap_indices < size)
        if not output_size or not in_bounds.any(1).all():
            raise ModelError(
                f"a pooling window on axis {axis} covers no element of {call[0].shape}"
            )
        yield axis, window, tap_indices, in_bounds


@register_rule("MaxPool")
def _import_max_pool(call: Call) -> Node:
    # Columns are reduced before rows and the first operand wins ties, so the gradient goes to the
    # first maximum in row-major order, as in PyTorch.
    call.ignore_attributes("storage_order")  # applies to the indices output, which is unsupported
    x = call[0]
    for axis, _, tap_indices, in_bounds in _iterate_pooled_axes(call):
        first_valid_tap = np.take_along_axis(tap_indices, in_bounds.argmax(1)[:, None], 1)
        taps = [
            build.make_selection(x, axis, tap)
            for tap in np.where(in_bounds, tap_indices, first_valid_tap).T
        ]
        x = reduce(lambda a, b: apply_op("max", a, b), taps)
    return x


@register_rule("AveragePool")
def _import_average_pool(call: Call) -> Node:
    x, include_padding = call[0], call.get_attribute("count_include_pad", 0)
    for axis, window, tap_indices, in_bounds in _iterate_pooled_axes(call):
        matrix = np.zeros((len(tap_indices), x.shape[axis]))
        matrix[in_bounds.nonzero()[0], tap_indices[in_bounds]] = 1
        is_counted = tap_indices < x.shape[axis] + window.after if include_padding else in_bounds
        if include_padding and window.dilation > 1 and not is_counted.all():
            # ONNX's node tests count the entries past the padding, and ONNX Runtime does not.
            raise ModelError(
                "count_include_pad=1 is ambiguous where ceil_mode=1 extends a dilated window "
                "past the padding"
            )
        x = build.make_linear(x, [axis], matrix / is_counted.sum(1, keepdims=True))
    return x


def _build_normalization(call: Call, axes: Shape, groups: int = 1) -> Node:
    call.ignore_attributes("stash_type")
    if not axes or groups < 1 or call[0].shape[axes[0]] % groups:
        raise ModelError(
            f"cannot normalise {call[0].shape} in {groups} group(s); expected equal groups"
        )
    return build.make_node(
        ir.Normalize(axes, groups, call.get_attribute("epsilon", 1e-5)), [call[0]], call[0].shape
    )


def _build_affine(x: Node, scale: Node, shift: Node) -> Node:
    return apply_op(
        "add", apply_op("mul", x, _reshape_per_channel(scale, x)), _reshape_per_channel(shift, x)
    )


def _get_trailing_axes(call: Call, axis: int) -> Shape:
    return tuple(range(axis, len(call[0].shape)))


@register_rule("InstanceNormalization")
def _import_instance_norm(call: Call) -> Node:
    return _build_affine(_build_normalization(call, _get_trailing_axes(call, 2)), call[1], call[2])


@register_rule("GroupNormalization")
def _import_group_norm(call: Call) -> Node:
    y = _build_normalization(call, _get_trailing_axes(call, 1), call.get_attribute("num_groups"))
    # Before opset 21 the scale and the shift have one entry per group.
    parameter_indices = np.arange(y.shape[1]) * call[1].shape[0] // y.shape[1]
    return _build_affine(
        y,
        build.make_selection(call[1], 0, parameter_indices),
        build.make_selection(call[2], 0, parameter_indices),
    )


@register_rule("LayerNormalization")
def _import_layer_norm(call: Call) -> Node:
    y = apply_op(
        "mul", _build_normalization(call, _get_trailing_axes(call, call.get_axis(-1))), call[1]
    )
    return apply_op("add", y, call[2]) if call.has_input(2) else y


@register_rule("RMSNormalization")
def _import_rms_norm(call: Call) -> Node:
    call.ignore_attributes("stash_type")
    mean_square = reduce_axes(
        "mean", apply_op("mul", call[0], call[0]), _get_trailing_axes(call, call.get_axis(-1))
    )
    rms = apply_op("sqrt", apply_op("add", mean_square, call.get_attribute("epsilon", 1e-5)))
    return apply_op("mul", apply_op("mul", call[0], apply_op("div", 1, rms)), call[1])


@register_rule("BatchNormalization")
def _import_batch_norm(call: Call) -> Node:
    call.ignore_attributes("momentum")
    if call.get_attribute("training_mode", 0) or call.output_count > 1:
        raise ModelError("the network is in training mode: call eval() before exporting it")
    scale = apply_op(
        "div",
        call[1],
        apply_op("sqrt", apply_op("add", call[4], call.get_attribute("epsilon", 1e-5))),
    )
    return _build_affine(call[0], scale, apply_op("sub", call[2], apply_op("mul", call[3], scale)))


@register_rule("LpNormalization")
def _import_lp_norm(call: Call) -> Node:
    x, axes = call[0], (call.get_axis(-1),)
    norm = (
        reduce_axes("sum", apply_op("abs", x), axes)
        if call.get_choice("p", 2, 1) == 1
        else build_l2_norm(x, axes)
    )
    return apply_op("div", x, apply_op("max", norm, 1e-30))  # a zero vector stays zero


def build_softmax(x: Node, axis: int) -> Node:
    return build.make_node(ir.Softmax(axis), [x], x.shape)


register_rule("Softmax")(lambda call: build_softmax(call[0], call.get_axis(-1)))
register_rule("LogSoftmax")(lambda call: build_log_softmax(call[0], (call.get_axis(-1),)))
