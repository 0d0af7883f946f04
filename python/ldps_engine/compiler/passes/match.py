"""Pattern matching on nodes, for the passes that rewrite them."""

from collections.abc import Mapping

import numpy as np

from .. import ir
from ..ir import Node, build
from ..ir.operators.linear import Indices, get_selection_indices

Selections = dict[int, Indices]  # the selected indices by axis; -1 gives zeros


def match_operands(node: Node, function: ir.Function) -> tuple[Node, ...]:
    """Return the inputs of `node` if it applies the element-wise `function`, else ()."""
    return (
        node.inputs if isinstance(node.op, ir.Elementwise) and node.op.function == function else ()
    )


def match_selections(node: Node) -> tuple[Node, Selections]:
    """Return the source of the chain of selections that ends in `node`, and their composition."""
    selections: Selections = {}
    while isinstance(node.op, ir.Linear) and (inner := get_selection_indices(node.op)) is not None:
        (axis,) = node.op.axes
        outer = selections.get(axis)
        selections[axis] = inner if outer is None else np.where(outer < 0, -1, inner[outer])
        (node,) = node.inputs
    return node, selections


def sort_selection_axes(x: Node, selections: Mapping[int, Indices]) -> list[int]:
    """Order the axes of `selections` so that those that shrink `x` precede those that grow it."""
    return sorted(selections, key=lambda axis: (len(selections[axis]) / x.shape[axis], axis))


def apply_selections(x: Node, selections: Mapping[int, Indices]) -> Node:
    for axis in sort_selection_axes(x, selections):
        x = build.make_selection(x, axis, selections[axis])
    return x


def match_padding(indices: Indices, size: int) -> tuple[int, int] | None:
    """Return the zero counts before and after, if `indices` only pad an axis of `size`."""
    before = int((indices >= 0).argmax())
    selects_all = np.array_equal(indices[before : before + size], np.arange(size))
    trailing = indices[before + size :]
    return (before, len(trailing)) if selects_all and (trailing < 0).all() else None
