"""Merges the small products of a Fourier layer into one Einsum that reads each weight once."""

from string import ascii_lowercase
from typing import NamedTuple

import numpy as np

from ... import ir
from ...ir import Node, build
from ..match import match_operands


class _Term(NamedTuple):
    """One term of a sum: `sign` · `op`(`x`, `weight`)."""

    sign: int
    op: ir.Einsum
    x: Node
    weight: Node


def _collect_terms(node: Node, shared: set[Node], sign: int = 1, depth: int = 2) -> list[_Term]:
    """Split `node`, a signed sum of products with constant weights, into terms; else return []."""
    if node in shared:
        return []
    if isinstance(node.op, ir.Einsum) and isinstance(node.inputs[1].op, ir.Const):
        return [_Term(sign, node.op, *node.inputs)]
    pair = match_operands(node, "add") or match_operands(node, "sub")
    if not depth or not pair or pair[0].shape != pair[1].shape:
        return []
    left = _collect_terms(pair[0], shared, sign, depth - 1)
    right = _collect_terms(
        pair[1], shared, sign if match_operands(node, "add") else -sign, depth - 1
    )
    return left + right if left and right else []


def merge_batches(node: Node, shared: set[Node]) -> Node | None:
    """Merge a Concat of matching sums along a batch axis, such as a spectrum's corners."""
    assert isinstance(node.op, ir.Concat)
    axis, sums = node.op.axis, [_collect_terms(x, shared) for x in node.inputs]
    if not sums[0] or len({tuple((term.sign, term.op) for term in terms) for terms in sums}) > 1:
        return None
    total = None
    for terms in zip(*sums, strict=True):
        op = terms[0].op
        label = op.result[axis]
        if label not in op.left or label not in op.right:
            return None
        left, right = op.left.index(label), op.right.index(label)
        if len({build.replace_sizes(term.x.shape, [(left, 0)]) for term in terms}) > 1:
            return None
        x = build.make_concat((term.x for term in terms), left)
        weight = build.make_concat((term.weight for term in terms), right)
        product = build.make_node(op, [x, weight], node.shape)
        function: ir.Function = "add" if terms[0].sign > 0 else "sub"
        total = product if total is None else build.apply_op(function, total, product)
    return total


def _stack_nodes(nodes: list[Node]) -> Node:
    return build.make_concat((build.make_reshape(x, (*x.shape, 1)) for x in nodes), -1)


def merge_components(node: Node, shared: set[Node]) -> Node | None:
    """Merge stacked sums that reuse their weights, such as the two parts of a complex product.

    With y[r] = Σ T[r, k, j] x[j] w[k], the signs T are applied to a copy of x, which is small.
    """
    assert isinstance(node.op, ir.Concat)
    axis = node.op.axis
    shape = node.shape[:axis] + node.shape[axis + 1 :]
    parts = [x.inputs[0] for x in node.inputs if isinstance(x.op, ir.Reshape) and x not in shared]
    sums = [_collect_terms(x, shared) for x in parts if x.shape == shape]
    if len(sums) != node.shape[axis] or not all(sums):
        return None
    terms = [term for terms in sums for term in terms]
    if len({(term.op, term.x.shape) for term in terms}) > 1:
        return None
    inputs = list(dict.fromkeys(term.x for term in terms))
    weights = list(dict.fromkeys(term.weight for term in terms))
    op = terms[0].op
    unused_labels = [label for label in ascii_lowercase if label not in op.left + op.right]
    if len(sums) * len(weights) > len(terms) or len(unused_labels) < 2:
        return None

    signs = np.zeros((len(sums), len(weights), len(inputs)))
    for row, row_terms in zip(signs, sums, strict=True):
        for term in row_terms:
            row[weights.index(term.weight), inputs.index(term.x)] += term.sign
    x = build.make_linear(_stack_nodes(inputs), [-1], signs.reshape(-1, len(inputs)))
    x = build.make_reshape(x, (*x.shape[:-1], len(sums), len(weights)))
    r, k = unused_labels[:2]  # the labels of the formula
    result = op.result[:axis] + r + op.result[axis:]
    return build.make_einsum(f"{op.left}{r}{k},{op.right}{k}->{result}", x, _stack_nodes(weights))
