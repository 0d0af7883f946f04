"""Constants, shapes, rearrangements and reductions."""

import math
from collections.abc import Callable
from typing import Literal

import numpy as np

from ...errors import ModelError
from .. import ir
from ..ir import Node, Shape, build
from ..ir.build import apply_op, make_reshape
from .call import FLOAT, INT64, RULES, Call, Rule, register_rule

RULES["Identity"] = lambda call: call[0]
RULES["Concat"] = lambda call: build.make_concat(call.get_inputs(), call.get_axis())


@register_rule("Constant")
def _import_constant(call: Call) -> Node:
    dtypes = {
        "value": None,
        "value_float": FLOAT,
        "value_floats": FLOAT,
        "value_int": INT64,
        "value_ints": INT64,
    }
    for name, dtype in dtypes.items():
        if (value := call.get_attribute(name, None)) is not None:
            value = np.asarray(value, dtype)
            call.dtype = value.dtype
            return build.make_literal(value)
    raise ModelError("only dense numeric constants are supported")


@register_rule("ConstantOfShape")
def _import_constant_of_shape(call: Call) -> Node:
    value = call.get_attribute("value", np.zeros(1, FLOAT))
    call.dtype = value.dtype
    return build.make_broadcast(build.make_literal(value.reshape(())), call.get_integers(0))


@register_rule("Range")
def _import_range(call: Call) -> Node:
    call.ignore_attributes("stash_type")
    start, limit, delta = (call.get_constant(i).item() for i in range(3))
    (count,) = build.check_size([max(math.ceil((limit - start) / delta), 0)])
    return build.make_literal(start + delta * np.arange(count))


@register_rule("Shape")
def _import_shape(call: Call) -> Node:
    call.dtype = INT64
    start, end = call.get_attribute("start", 0), call.get_attribute("end", None)
    return build.make_literal(np.array(call[0].shape[start:end], INT64))


@register_rule("Size")
def _import_size(call: Call) -> Node:
    call.dtype = INT64
    return build.make_literal(math.prod(call[0].shape))


@register_rule("Reshape")
def _import_reshape(call: Call) -> Node:
    zero_copies_size = not call.get_attribute("allowzero", 0)
    shape = [
        call[0].shape[axis] if zero_copies_size and not size else size
        for axis, size in enumerate(call.get_integers(1))
    ]
    return make_reshape(call[0], shape)


@register_rule("Flatten")
def _import_flatten(call: Call) -> Node:
    x, axis = call[0], call.get_attribute("axis", 1)
    return make_reshape(
        x, (math.prod(x.shape[: axis if axis == len(x.shape) else call.get_axis(1)]), -1)
    )


def remove_axes(x: Node, axes: Shape) -> Node:
    return make_reshape(x, (size for axis, size in enumerate(x.shape) if axis not in axes))


@register_rule("Squeeze")
def _import_squeeze(call: Call) -> Node:
    unit_axes = [axis for axis, size in enumerate(call[0].shape) if size == 1]
    return remove_axes(call[0], call.normalize_axes(call.get_integers(1, unit_axes)))


@register_rule("Unsqueeze")
def _import_unsqueeze(call: Call) -> Node:
    shape, axes = list(call[0].shape), call.get_integers(1)
    for axis in sorted(build.normalize_axis(axis, len(shape) + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return make_reshape(call[0], shape)


@register_rule("Transpose")
def _import_transpose(call: Call) -> Node:
    return build.make_transpose(
        call[0], call.get_attribute("perm", range(len(call[0].shape))[::-1])
    )


@register_rule("Expand")
def _import_expand(call: Call) -> Node:
    return build.make_broadcast(
        call[0], build.broadcast_shapes(call[0].shape, build.check_size(call.get_integers(1)))
    )


@register_rule("Tile")
def _import_tile(call: Call) -> Node:
    x = call[0]
    for axis, (size, count) in enumerate(zip(call[0].shape, call.get_integers(1), strict=True)):
        shape = build.check_size(build.replace_sizes(x.shape, [(axis, size * count)]))
        x = (
            build.make_broadcast(x, shape)
            if size == 1
            else build.make_selection(x, axis, [*range(size)] * count)
        )
    return x


def _read_block_layout(call: Call) -> tuple[int, Shape]:
    """Return the block size, and the axis order from split channels to (n, c, h, dy, w, dx)."""
    channels_first = call.get_choice("mode", "DCR", "CRD") == "CRD"
    perm = (0, 1, 4, 2, 5, 3) if channels_first else (0, 3, 4, 1, 5, 2)
    return call.get_attribute("blocksize"), perm


@register_rule("DepthToSpace")
def _import_depth_to_space(call: Call) -> Node:
    (batch_size, depth, height, width), (block_size, perm) = call[0].shape, _read_block_layout(call)
    blocked_shape = (batch_size, depth // block_size**2, height, block_size, width, block_size)
    x = make_reshape(call[0], (blocked_shape[axis] for axis in build.invert_permutation(perm)))
    return make_reshape(
        build.make_transpose(x, perm), (batch_size, -1, height * block_size, width * block_size)
    )


@register_rule("SpaceToDepth")
def _import_space_to_depth(call: Call) -> Node:
    (batch_size, depth, height, width), (block_size, perm) = call[0].shape, _read_block_layout(call)
    x = make_reshape(
        call[0],
        (batch_size, depth, height // block_size, block_size, width // block_size, block_size),
    )
    return make_reshape(
        build.make_transpose(x, build.invert_permutation(perm)),
        (batch_size, -1, height // block_size, width // block_size),
    )


@register_rule("Trilu")
def _import_trilu(call: Call) -> Node:
    rows, columns = call[0].shape[-2:]
    diagonal_offset = np.arange(columns) - np.arange(rows)[:, None] - call.get_constant(1, 0).item()
    mask = diagonal_offset >= 0 if call.get_attribute("upper", 1) else diagonal_offset <= 0
    return apply_op("where", build.make_constant(mask), call[0], 0)


@register_rule("CumSum")
def _import_cumsum(call: Call) -> Node:
    (axis,) = call.normalize_axes(call.get_integers(1))
    shape = build.check_size(
        [call[0].shape[axis]] * 2, build.MAX_MATRIX_ELEMENTS, "summation matrix"
    )
    matrix = np.tri(shape[0], k=-call.get_choice("exclusive", 0, 1), dtype=FLOAT)
    return build.make_linear(
        call[0], [axis], matrix.T if call.get_attribute("reverse", 0) else matrix
    )


def reduce_axes(kind: Literal["sum", "mean", "max"], x: Node, axes: Shape) -> Node:
    return build.make_reduction(x, ir.Reduce(kind, tuple(sorted(axes))))


def clamp_to_finite(x: Node) -> Node:
    largest = float(np.finfo(FLOAT).max)
    return apply_op("min", apply_op("max", x, -largest), largest)


def _split_log_sum_exp(x: Node, axes: Shape) -> tuple[Node, Node]:
    """Return the maximum of `x` over `axes`, and ln Σ exp(x − maximum)."""
    maximum = clamp_to_finite(reduce_axes("max", x, axes))  # ∞ − ∞ would be NaN
    shifted = apply_op("sub", x, maximum)
    # The maximum's term is 1, which would absorb the others in rounding, so log1p adds it.
    # `shifted` replaces it in the sum: its value is 0, and its derivative is that of exp at 0.
    is_maximum = apply_op("eq", shifted, 0)
    other_terms = reduce_axes(
        "sum", apply_op("where", is_maximum, shifted, apply_op("exp", shifted)), axes
    )
    tie_count = apply_op("sub", reduce_axes("sum", is_maximum, axes), 1)
    return maximum, apply_op("log1p", apply_op("add", other_terms, tie_count))


def build_log_sum_exp(x: Node, axes: Shape) -> Node:
    return apply_op("add", *_split_log_sum_exp(x, axes))


def build_log_softmax(x: Node, axes: Shape) -> Node:
    maximum, normalizer = _split_log_sum_exp(x, axes)
    return apply_op(
        "sub", apply_op("sub", x, maximum), normalizer
    )  # summing them first loses digits


def build_sum_of_squares(x: Node, axes: Shape) -> Node:
    return reduce_axes("sum", apply_op("mul", x, x), axes)


def build_l2_norm(x: Node, axes: Shape) -> Node:
    # The constant wins a tie in max, so the gradient at a zero vector is 0, as in PyTorch.
    return apply_op("sqrt", apply_op("max", 0, build_sum_of_squares(x, axes)))


def _fold_product(x: Node, axes: Shape) -> Node:
    if not isinstance(x.op, ir.Const):
        raise ModelError("input 0 must be a constant")
    return build.make_literal(x.op.value.prod(axes, keepdims=True))


def _make_reduction_rule(build_result: Callable[[Node, Shape], Node]) -> Rule:
    def import_reduction(call: Call) -> Node:
        # Before opset 18, `axes` is an attribute instead of an input.
        axes = call.normalize_axes(call.get_integers(1, call.get_attribute("axes", [])))
        if not call.get_attribute("noop_with_empty_axes", 0):
            axes = axes or tuple(range(len(call[0].shape)))
        y = build_result(call[0], axes)
        return y if call.get_attribute("keepdims", 1) else remove_axes(y, axes)

    return import_reduction


RULES.update(
    {
        "ReduceSum": _make_reduction_rule(lambda x, axes: reduce_axes("sum", x, axes)),
        "ReduceMean": _make_reduction_rule(lambda x, axes: reduce_axes("mean", x, axes)),
        "ReduceMax": _make_reduction_rule(lambda x, axes: reduce_axes("max", x, axes)),
        "ReduceMin": _make_reduction_rule(
            lambda x, axes: apply_op("neg", reduce_axes("max", apply_op("neg", x), axes))
        ),
        "ReduceL1": _make_reduction_rule(
            lambda x, axes: reduce_axes("sum", apply_op("abs", x), axes)
        ),
        "ReduceL2": _make_reduction_rule(build_l2_norm),
        "ReduceSumSquare": _make_reduction_rule(build_sum_of_squares),
        "ReduceLogSum": _make_reduction_rule(
            lambda x, axes: apply_op("log", reduce_axes("sum", x, axes))
        ),
        "ReduceLogSumExp": _make_reduction_rule(build_log_sum_exp),
        "ReduceProd": _make_reduction_rule(_fold_product),
        "GlobalAveragePool": lambda call: reduce_axes(
            "mean", call[0], tuple(range(2, len(call[0].shape)))
        ),
        "GlobalMaxPool": lambda call: reduce_axes(
            "max", call[0], tuple(range(2, len(call[0].shape)))
        ),
    }
)
