"""Rules for constant scales and shifts: chains merge, and scales fold into weights."""

from dataclasses import replace

import numpy as np

from ... import ir
from ...ir import Node, build
from ...ir.build import apply_op, get_static_value
from ...ir.operators.linear import get_selection_indices
from ..match import match_operands
from .rebuild import rebuild_node

_MAX_SCALED_SHIFT = 16


def _remove_repetition(x: Node) -> Node:
    """Reduce the operand `x` to size 1 along the axes that broadcasting can restore."""
    if isinstance(x.op, ir.Broadcast):
        return x.inputs[0]
    if not isinstance(x.op, ir.Const):
        return x
    value = x.op.value
    for axis, size in enumerate(value.shape):
        if size > 1 and (value == (first := value.take([0], axis))).all():
            value = first
    return x if value is x.op.value else build.make_constant(value)


def normalize_operands(node: Node, shared: set[Node]) -> Node | None:
    """Remove repetition from the operands, and put a static one on the right of an add or a mul."""
    assert isinstance(node.op, ir.Elementwise)
    function, inputs = node.op.function, tuple(map(_remove_repetition, node.inputs))
    if inputs != node.inputs:
        return build.make_broadcast(apply_op(function, *inputs), node.shape)
    if function not in ("add", "sub", "mul", "div"):
        return None
    a, b = inputs
    if get_static_value(b) is None:
        should_swap = get_static_value(a) is not None and function in ("add", "mul")
        return apply_op(function, b, a) if should_swap else None
    if function == "sub":
        return apply_op("add", a, apply_op("neg", b))
    if function == "div" and _is_static_and_finite(reciprocal := apply_op("div", 1, b)):
        return apply_op("mul", a, reciprocal)
    return None


def _is_static_and_finite(x: Node) -> bool:
    return (value := get_static_value(x)) is not None and bool(np.isfinite(value).all())


def _match_static_operand(node: Node, function: ir.Function) -> tuple[Node, Node] | None:
    """Return (x, c) if `node` is `function`(x, c), where c is static and no larger than x."""
    if function == "mul" and (negated := match_operands(node, "neg")):
        return negated[0], build.expand_rank(build.make_constant(-1), len(node.shape))
    pair = match_operands(node, function)
    if pair and pair[0].shape == node.shape and _is_static_and_finite(pair[1]):
        return pair[0], pair[1]
    return None


def _is_subshape_pair(a: Node, b: Node) -> bool:
    """Whether broadcasting `a` with `b` gives the shape of one of them."""
    return build.broadcast_shapes(a.shape, b.shape) in (a.shape, b.shape)


def _scale_weights(node: Node, x: Node, scale: Node, scales_output: bool) -> Node | None:
    """Apply the product `node` to `x`, with the `scale` of its input or output in its weights."""
    op = node.op
    if not isinstance(scale.op, ir.Const):
        return None
    value = scale.op.value
    varying_axes = {axis for axis, size in enumerate(scale.shape) if size > 1}
    if isinstance(op, ir.Conv) and varying_axes <= {1}:
        if scales_output or not varying_axes:
            factors = value.reshape(-1, 1)
        else:
            factors = value.reshape(op.groups, -1).repeat(len(op.weight) // op.groups, 0)
        return build.make_conv(
            x, replace(op, weight=op.weight * factors[..., None, None]), node.shape[2:]
        )
    if (
        isinstance(op, ir.Linear)
        and varying_axes <= set(op.axes)
        and get_selection_indices(op) is None
    ):
        sizes, ones = tuple(scale.shape[axis] for axis in op.axes), (1,) * len(op.axes)
        factors = value.reshape(sizes + ones if scales_output else ones + sizes)
        return build.make_linear(x, op.axes, op.matrix * factors)
    if isinstance(op, ir.Einsum) and isinstance(node.inputs[1].op, ir.Const) and not varying_axes:
        return rebuild_node(node, [x, apply_op("mul", node.inputs[1], value.item())])
    return None


def merge_affine_ops(node: Node, shared: set[Node]) -> Node | None:
    """Merge consecutive scales or shifts, or fold a scale into the product before it."""
    if outer := _match_static_operand(node, "add"):
        x, shift = outer
        if (
            x not in shared
            and (inner := _match_static_operand(x, "add"))
            and _is_subshape_pair(inner[1], shift)
        ):
            return apply_op("add", inner[0], apply_op("add", inner[1], shift))
    if not (outer := _match_static_operand(node, "mul")) or outer[0] in shared:
        return None
    x, scale = outer
    if (inner := _match_static_operand(x, "mul")) and _is_subshape_pair(inner[1], scale):
        return apply_op("mul", inner[0], apply_op("mul", inner[1], scale))
    if (inner := _match_static_operand(x, "add")) and _is_subshape_pair(inner[1], scale):
        shift = apply_op("mul", inner[1], scale)
        # A large shift nearly cancels x, as in standardising: scaling first would lose digits.
        value = get_static_value(shift)
        if value is not None and np.abs(value).max() <= _MAX_SCALED_SHIFT:
            return apply_op("add", apply_op("mul", inner[0], scale), shift)
    return _scale_weights(x, x.inputs[0], scale, scales_output=True) if x.inputs else None


def fuse_input_scale(node: Node, shared: set[Node]) -> Node | None:
    """Fold a scale of the input of the product `node` into its weights."""
    x = node.inputs[0]
    scaled = None if x in shared else _match_static_operand(x, "mul")
    return _scale_weights(node, *scaled, scales_output=False) if scaled else None
