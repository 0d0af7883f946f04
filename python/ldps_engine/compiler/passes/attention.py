"""Moves work off attention's weight matrix, which is far larger than its other tensors.

With P = softmax(S) = E / ΣE and O = P V, it makes two rewrites, as FlashAttention does. A product
with P reads E instead, and 1 / ΣE scales its result or its other operand. The VJP's Σ P · (dO Vᵀ)
becomes Σ dO · O, so that dS is the epilogue of the product dO Vᵀ.
"""

import math

from ..ir import Einsum, Node, Reduce, Softmax, build
from .decompose import decompose_node
from .match import match_operands


def _broadcast_to_labels(x: Node, labels: str, target_labels: str) -> Node | None:
    """Reshape `x`, which has `labels`, to broadcast against `target_labels`, if possible."""
    sizes = {label: size for label, size in zip(labels, x.shape, strict=True) if size > 1}
    if not sizes.keys() <= set(target_labels):
        return None
    order = sorted(range(len(labels)), key=lambda axis: target_labels.find(labels[axis]))
    return build.make_reshape(
        build.make_transpose(x, order), [sizes.get(label, 1) for label in target_labels]
    )


class AttentionRewriter:
    """A rule for one `ir.rewrite_graph` of a network's y and derivatives. It decomposes Softmax."""

    def __init__(self) -> None:
        self._weights: set[Node] = set()
        # Maps (P, P's labels, V, V's labels) to (O, O's labels).
        self._products: dict[tuple[Node, str, Node, str], tuple[Node, str]] = {}

    def __call__(self, node: Node) -> Node:
        if isinstance(node.op, Softmax):
            self._weights.add(weights := decompose_node(node))
            return weights
        if isinstance(node.op, Einsum):
            for ordering in _list_operand_orders(node):
                if ordering[0] in self._weights:
                    result = _move_normalization(node, *ordering) or node
                    self._products[ordering] = result, node.op.result
                    return result
        return self._rewrite_score_cotangent(node) or node

    def _rewrite_score_cotangent(self, node: Node) -> Node | None:
        """Rewrite `node` if it is dS = P · (dP − Σ dP · P), with dP = dO Vᵀ."""
        weights, centered = match_operands(node, "mul") or (node, node)
        if weights not in self._weights or not (pair := match_operands(centered, "sub")):
            return None
        weight_cotangent, total = pair
        if not isinstance(weight_cotangent.op, Einsum) or not isinstance(total.op, Reduce):
            return None
        summands = set(match_operands(total.inputs[0], "mul"))
        if (total.op.kind, total.op.groups, summands) != ("sum", 1, {weight_cotangent, weights}):
            return None
        (exponentials, scale), labels = weights.inputs, weight_cotangent.op.result
        if total.shape != scale.shape or weight_cotangent.shape != weights.shape:
            return None
        # Where one weight is 1, dS is 0, but its two terms would round differently.
        scale = build.apply_op("mul", scale, build.apply_op("gt", 1, scale))
        for values, value_labels, dy, dy_labels in _list_operand_orders(weight_cotangent):
            y, y_labels = self._products.get((weights, labels, values, value_labels), (None, ""))
            if not y or set(y_labels) != set(dy_labels):
                continue
            if not (aligned_scale := _broadcast_to_labels(scale, labels, dy_labels)):
                continue
            dy = build.apply_op("mul", dy, aligned_scale)
            y = build.make_transpose(y, map(y_labels.index, dy_labels))
            axes = tuple(axis for axis, size in enumerate(aligned_scale.shape) if size == 1)
            negated = build.make_reduction(
                build.apply_op("mul", build.apply_op("neg", dy), y), Reduce("sum", axes)
            )
            shift = _broadcast_to_labels(negated, dy_labels, labels)
            weight_cotangent = build.make_einsum(
                f"{dy_labels},{value_labels}->{labels}", dy, values
            )
            # The shift comes first, so that it is ready before the product's kernel runs.
            return shift and build.apply_op(
                "mul", exponentials, build.apply_op("add", shift, weight_cotangent)
            )
        return None


def _list_operand_orders(product: Node) -> list[tuple[Node, str, Node, str]]:
    """List the operands of `product` with their labels, in both orders."""
    assert isinstance(product.op, Einsum)
    (x, y), op = product.inputs, product.op
    return [(x, op.left, y, op.right), (y, op.right, x, op.left)]


def _move_normalization(
    node: Node, weights: Node, labels: str, other: Node, other_labels: str
) -> Node | None:
    """Rewrite the product `node` of `weights` and `other`, so that 1 / ΣE scales fewer values."""
    assert isinstance(node.op, Einsum)
    (exponentials, scale), size = weights.inputs, math.prod(weights.shape)
    equation = f"{labels},{other_labels}->{node.op.result}"
    if math.prod(node.shape) < size and (
        result_scale := _broadcast_to_labels(scale, labels, node.op.result)
    ):
        return build.apply_op("mul", build.make_einsum(equation, exponentials, other), result_scale)
    if math.prod(other.shape) < size and (
        operand_scale := _broadcast_to_labels(scale, labels, other_labels)
    ):
        return build.make_einsum(
            equation, exponentials, build.apply_op("mul", other, operand_scale)
        )
    return None
