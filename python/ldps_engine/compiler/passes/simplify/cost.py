"""The arithmetic cost of a graph."""

from collections.abc import Iterable

from ...ir import Node, sort_topologically


def count_flops(outputs: Iterable[Node]) -> int:
    """Count two operations per multiply-add in the graph of `outputs`, element-wise work aside."""
    return 2 * sum(node.op.count_multiply_adds(node) for node in sort_topologically(outputs))
