"""Recognises the operators that exporters decompose: SiLU, GELU, group norm and layer norm."""

import math

from .. import ir
from ..ir import Node, build
from ..ir.build import apply_op, get_uniform_value
from ..passes.match import match_operands


def _collect_factors(
    node: Node, leaf: Node | None = None, depth: int = 3
) -> tuple[float, list[Node]]:
    """Split a product of up to `depth` levels into a scalar and other factors, keeping `leaf`."""
    if (value := get_uniform_value(node)) is not None:
        return value, []
    if depth and node is not leaf:
        if pair := match_operands(node, "mul"):
            (a, left), (b, right) = (_collect_factors(x, leaf, depth - 1) for x in pair)
            return a * b, left + right
        if (pair := match_operands(node, "div")) and (divisor := get_uniform_value(pair[1])):
            return 1 / divisor, [pair[0]]
    return 1, [node]


def _match_scalar_sum(node: Node) -> tuple[Node, float] | None:
    """Return (x, c) if `node` is x + c for a scalar constant c."""
    pair = match_operands(node, "add")
    for x, scalar in (pair, pair[::-1]) if pair else ():
        if (value := get_uniform_value(scalar)) is not None:
            return x, value
    return None


def _match_silu(node: Node) -> Node | None:
    pair = match_operands(node, "mul")
    for x, gate in (pair, pair[::-1]) if pair else ():
        if match_operands(gate, "sigmoid") == (x,):
            return apply_op("silu", x)
    return None


def _match_gelu(node: Node) -> Node | None:
    """Match x (1 + erf(x / √2)) / 2, with the factors in any order."""
    for gate in _collect_factors(node)[1] if match_operands(node, "mul") else ():
        total = _match_scalar_sum(gate)
        if not total or total[1] != 1 or not (erf := match_operands(total[0], "erf")):
            continue
        slope, inner = _collect_factors(erf[0], depth=1)
        if len(inner) == 1 and math.isclose(slope, math.sqrt(0.5), rel_tol=1e-6):
            (x,) = inner
            scale, factors = _collect_factors(node, x)
            if factors in ([x, gate], [gate, x]):
                return apply_op("mul", apply_op("gelu", x), 2 * scale)
    return None


def _match_group_norm(node: Node) -> Node | None:
    """Match an instance norm of shape (N, groups, -1) between two reshapes."""
    if not isinstance(node.op, ir.Reshape):
        return None
    (norm,) = node.inputs
    op = norm.op
    if not isinstance(op, ir.Normalize) or op.axes != (2,) or op.groups > 1 or len(norm.shape) != 3:
        return None
    (flat,), (batch_size, groups, _) = norm.inputs, norm.shape
    for shape in (*(x.shape for x in flat.inputs if isinstance(flat.op, ir.Reshape)), node.shape):
        has_channel_axis = len(shape) == 4 or len(shape) == len(node.shape) > 1
        if has_channel_axis and shape[0] == batch_size and shape[1] % groups == 0:
            group_norm = ir.Normalize(tuple(range(1, len(shape))), groups, op.eps)
            y = build.make_node(group_norm, [build.make_reshape(flat, shape)], shape)
            return build.make_reshape(y, node.shape)
    return None


def _match_mean(node: Node) -> tuple[Node, ir.Shape] | None:
    op = node.op
    return (node.inputs[0], op.axes) if isinstance(op, ir.Reduce) and op.kind == "mean" else None


def _match_layer_norm(node: Node) -> Node | None:
    """Match d / sqrt(mean(d²) + eps), where d = x − mean(x)."""
    if not (pair := match_operands(node, "div")) or not (root := match_operands(pair[1], "sqrt")):
        return None
    centered, total = pair[0], _match_scalar_sum(root[0])
    variance, difference = total and _match_mean(total[0]), match_operands(centered, "sub")
    if not (total and variance and difference) or match_operands(variance[0], "mul") != (
        centered,
        centered,
    ):
        return None
    x, axes = difference[0], variance[1]
    if _match_mean(difference[1]) != (x, axes) or x.shape != node.shape:
        return None
    return build.make_node(ir.Normalize(axes, 1, total[1]), [x], x.shape)


def fuse_patterns(y: Node) -> Node:
    """Replace each recognised pattern in the graph of `y` by its single operator."""

    def fuse_node(node: Node) -> Node:
        fused = (
            _match_silu(node)
            or _match_gelu(node)
            or _match_group_norm(node)
            or _match_layer_norm(node)
        )
        return fused if fused and fused.shape == node.shape else node

    return ir.rewrite_graph([y], fuse_node)[0]
