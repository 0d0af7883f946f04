"""The rewrites that precede lowering: decomposition and rematerialisation."""

import functools

from ..ir import Elementwise, Node, Reduce, sort_topologically


def decompose_node(node: Node) -> Node:
    """Rewrite `node` in terms of operators that have kernels. A rule for `ir.rewrite_graph`."""
    return node.op.decompose(node)


def _is_rstd(node: Node) -> bool:
    return isinstance(node.op, Reduce) and node.op.kind == "rstd"


def rematerialize_affine_ops(y: Node, dx: Node, derivative: Node) -> Node:
    """Rewrite `derivative` to recompute scales and shifts of tensors that `dx` reads from `y`.

    Recomputing them is cheaper than the memory traffic of saving them.
    """
    forward_nodes = set(sort_topologically([y]))

    def list_derivative_nodes(output: Node) -> list[Node]:
        # An rstd reuses the forward result, so it does not read its input.
        nodes = sort_topologically([output])
        return [node for node in nodes if node not in forward_nodes and not _is_rstd(node)]

    def find_forward_inputs(nodes: list[Node]) -> set[Node]:
        return {x for node in nodes for x in node.inputs if x in forward_nodes}

    derivative_nodes = list_derivative_nodes(derivative)
    saved_nodes = find_forward_inputs(list_derivative_nodes(dx))

    @functools.cache
    def recompute_node(node: Node, depth: int = 3) -> Node | None:
        if not isinstance(node.op, Elementwise) or node.op.function not in ("add", "sub", "mul"):
            return None
        full_size_inputs = [x for x in node.inputs if x.shape == node.shape]
        if len(full_size_inputs) != 1:
            return None
        (source,) = full_size_inputs
        base = (
            source
            if source in saved_nodes
            else recompute_node(source, depth - 1)
            if depth
            else None
        )
        if base is None:
            return None
        return Node(node.op, tuple(base if x is source else x for x in node.inputs), node.shape)

    replacements = {x: recompute_node(x) or x for x in find_forward_inputs(derivative_nodes)}
    for node in derivative_nodes:
        if node.inputs:
            inputs = tuple(replacements.get(x, x) for x in node.inputs)
            replacements[node] = Node(node.op, inputs, node.shape)
    return replacements.get(derivative, derivative)
