"""Algebraic simplification, before or after differentiation.

A rule takes a node whose inputs are already simplified, and returns an equivalent node or None. It
also takes `shared`, the nodes with several consumers: rewriting through one would compute it twice.
That set affects only cost, never correctness.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from ... import ir
from ...ir import Network, Node
from ...ir.operators.linear import get_selection_indices
from . import blocks, chains, einsums, scales, views
from .cost import count_flops
from .rebuild import rebuild_node

__all__ = ["count_flops", "merge_equal_nodes", "simplify_network"]

_RULES: dict[type[ir.Op], Sequence[Callable[[Node, set[Node]], Node | None]]] = {
    ir.Elementwise: (
        scales.normalize_operands,
        scales.merge_affine_ops,
        views.fuse_einsum_output_transpose,
        views.move_transpose_after_elementwise,
        blocks.rewrite_disjoint_sum,
    ),
    ir.Reshape: (
        views.move_unsqueeze_before_selection,
        views.move_transpose_after_unsqueeze,
        views.fuse_einsum_output_transpose,
    ),
    ir.Concat: (
        blocks.flatten_concat,
        views.move_view_after_concat,
        blocks.merge_slices,
        blocks.move_padding_after_concat,
        blocks.move_linear_after_concat,
        einsums.merge_batches,
        einsums.merge_components,
    ),
    ir.Linear: (
        views.move_view_after_linear,
        chains.sort_selections,
        chains.move_selection_before_linear,
        blocks.drop_unselected_parts,
        chains.fuse_expansion_into_linear,
        chains.compose_linears,
        scales.fuse_input_scale,
    ),
    ir.Einsum: (views.fuse_einsum_input_transpose, scales.fuse_input_scale),
    ir.Conv: (chains.fuse_padding_into_conv, scales.fuse_input_scale),
}
_MAX_PASSES = 12


class _NodePool:
    """Interns operators and nodes, which eliminates common subexpressions."""

    def __init__(self) -> None:
        self._ops: dict[ir.Op, ir.Op] = {}
        self._ops_by_key: defaultdict[Hashable, list[ir.Op]] = defaultdict(list)
        self._nodes: dict[Hashable, Node] = {}

    def _intern_op(self, op: ir.Op) -> ir.Op:
        if op not in self._ops:
            fields = vars(op)
            array_fields = [name for name, value in fields.items() if isinstance(value, np.ndarray)]
            # A few sampled entries distinguish most weights without reading them in full.
            key = tuple(
                (value.shape, value.flat[:: value.size // 16 + 1].tobytes())
                if name in array_fields
                else value
                for name, value in fields.items()
            )
            candidates = self._ops_by_key[type(op).__name__, key]
            for other in candidates:
                if all(np.array_equal(fields[name], getattr(other, name)) for name in array_fields):
                    self._ops[op] = other
                    break
            else:
                candidates.append(op)
                self._ops[op] = op
        return self._ops[op]

    def intern_node(self, node: Node) -> Node:
        if isinstance(node.op, ir.Input):
            return node
        op = self._intern_op(node.op)
        interned = node if op is node.op else Node(op, node.inputs, node.shape)
        return self._nodes.setdefault((op, node.inputs, node.shape), interned)


def _is_view(node: Node) -> bool:
    return (
        isinstance(node.op, ir.Reshape | ir.Transpose) or get_selection_indices(node.op) is not None
    )


def _run_pass(outputs: list[Node], pool: _NodePool) -> list[Node]:
    """Apply the rules once to each node of the graph of `outputs`, and return the new outputs."""
    nodes = ir.sort_topologically(outputs)
    use_counts = Counter([*outputs, *(source for node in nodes for source in node.inputs)])
    shared: set[Node] = set()
    simplified: dict[Node, Node] = {}

    def visit_node(node: Node) -> Node:  # recurses only into what a rule has just built
        if node not in simplified:
            inputs = tuple(map(visit_node, node.inputs))
            rewritten = (
                pool.intern_node(node) if inputs == node.inputs else rebuild_node(node, inputs)
            )
            if rewritten is node:
                results = (rule(node, shared) for rule in _RULES.get(type(node.op), ()))
                rewritten = next(filter(None, results), node)
            simplified[node] = node if rewritten is node else visit_node(rewritten)
        return simplified[node]

    for node in nodes:
        result = visit_node(node)
        if use_counts[node] > 1:
            shared.add(result)
            while _is_view(result):  # rules match through views, so a view's source is shared
                result = result.inputs[0]
                shared.add(result)
    return [simplified[node] for node in outputs]


def merge_equal_nodes(outputs: Sequence[Node]) -> list[Node]:
    """Eliminate the common subexpressions of `outputs`, keeping the nodes of the earliest."""
    return ir.rewrite_graph(outputs, _NodePool().intern_node)


def simplify_network(network: Network) -> Network:
    """Return a cheaper network that is equivalent to `network` and has the same input nodes."""
    outputs = [network.y] if network.dx is None else [network.y, network.dx]
    pool = _NodePool()
    for _ in range(_MAX_PASSES):
        previous, outputs = outputs, _run_pass(outputs, pool)
        if outputs == previous:
            outputs = chains.drop_unselected_rows(outputs)
        if outputs == previous:
            break
    return Network(network.x, outputs[0], network.dy, None if network.dx is None else outputs[1])
