"""Rebuilds a node through its constructor, so that the constructor's simplifications apply."""

from collections.abc import Sequence

from ... import ir
from ...ir import Node, build


def rebuild_node(node: Node, inputs: Sequence[Node]) -> Node:
    """Apply the operator of `node` to new `inputs` of the same shapes."""
    op = node.op
    match op:
        case ir.Elementwise():
            return build.apply_op(op.function, *inputs)
        case ir.Reshape():
            return build.make_reshape(inputs[0], node.shape)
        case ir.Transpose():
            return build.make_transpose(inputs[0], op.perm)
    # As in `make_broadcast`, a broadcast Lookup stays a view.
    return build.make_node(op, inputs, node.shape, allow_lookup=not isinstance(op, ir.Broadcast))
