"""Base classes for operators whose JVP follows from their structure."""

from collections.abc import Mapping

from .graph import Node, Op


class LinearMap(Op):
    """An operator that is linear in its one input, and so is its own JVP."""

    def build_jvp(self, node: Node, tangents: Mapping[int, Node]) -> Node:
        return Node(self, (tangents[0],), node.shape)


class SymmetricJacobian(Op):
    """An operator with one input and a symmetric Jacobian, whose JVP is therefore its VJP."""

    def build_jvp(self, node: Node, tangents: Mapping[int, Node]) -> Node:
        return self.build_vjp(node, tangents[0], 0)
