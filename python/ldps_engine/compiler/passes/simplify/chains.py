"""Rules for chains of Linears: shrink first, expand last, and compose where that is cheaper.

They turn a Fourier transform between slices and zero padding into a truncated transform.
"""

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np

from ... import ir
from ...ir import Node, build
from ...ir.operators.linear import apply_matrix, get_selection_indices, select_entries
from ..match import (
    Selections,
    apply_selections,
    match_padding,
    match_selections,
    sort_selection_axes,
)

_WRITE_COST = 8  # of one element of a result, in multiply-adds


def _match_dense_linear(node: Node) -> ir.Linear | None:
    op = node.op
    return op if isinstance(op, ir.Linear) and get_selection_indices(op) is None else None


def _list_chain_axes(node: Node, root: Node) -> list[int]:
    """List the axes of the Linears from `root` to `node`, in the order of application."""
    axes: list[int] = []
    while node is not root:
        assert isinstance(node.op, ir.Linear)
        axes[:0], node = node.op.axes, node.inputs[0]
    return axes


def _has_small_matrices(root: Node, selections: Selections) -> bool:
    return all(
        len(selections[axis]) * root.shape[axis] <= build.LARGE_MATRIX_ELEMENTS
        for axis in selections
    )


def sort_selections(node: Node, shared: set[Node]) -> Node | None:
    """Normalise a chain of selections to one per axis, in a fixed order."""
    root, selections = match_selections(node)
    is_sorted = _list_chain_axes(node, root) == sort_selection_axes(root, selections)
    if is_sorted or not _has_small_matrices(root, selections):
        return None
    return apply_selections(root, selections)


def _slice_linear(node: Node, op: ir.Linear, selections: Selections) -> Node:
    """Apply `selections` to `node`, the dense Linear `op`, computing only the selected entries."""
    matrix = op.matrix
    for matrix_axis, axis in enumerate(op.axes):
        if axis in selections:
            matrix = select_entries(matrix, matrix_axis, selections[axis])
    input_selections = {
        axis: indices for axis, indices in selections.items() if axis not in op.axes
    }
    return build.make_linear(apply_selections(node.inputs[0], input_selections), op.axes, matrix)


def move_selection_before_linear(node: Node, shared: set[Node]) -> Node | None:
    """Fold the shrinking selections that follow a dense Linear into its matrix or its input."""
    root, selections = match_selections(node)
    if root in shared or not (op := _match_dense_linear(root)):
        return None
    folded = {
        axis: indices
        for axis, indices in selections.items()
        if len(indices) < root.shape[axis] + (axis in op.axes)
    }
    remaining = {axis: indices for axis, indices in selections.items() if axis not in folded}
    return apply_selections(_slice_linear(root, op, folded), remaining) if folded else None


def fuse_expansion_into_linear(node: Node, shared: set[Node]) -> Node | None:
    """Fold padding and repetition on a dense Linear's axes into it; defer those on other axes."""
    if not (op := _match_dense_linear(node)):
        return None
    root, selections = match_selections(node.inputs[0])
    expansions = {
        axis: indices
        for axis, indices in selections.items()
        if len(indices) > root.shape[axis] - (axis in op.axes)
    }
    if not expansions:
        return None
    matrix = op.matrix
    for matrix_axis, axis in enumerate(op.axes, len(op.axes)):
        if axis in expansions:
            matrix = apply_matrix(
                matrix, [matrix_axis], np.arange(root.shape[axis])[:, None] == expansions[axis]
            )
    x = apply_selections(
        root, {axis: indices for axis, indices in selections.items() if axis not in expansions}
    )
    deferred = {axis: indices for axis, indices in expansions.items() if axis not in op.axes}
    return apply_selections(build.make_linear(x, op.axes, matrix), deferred)


def _estimate_cost(*nodes: Node) -> int:
    return sum(
        node.op.count_multiply_adds(node) + _WRITE_COST * math.prod(node.shape) for node in nodes
    )


def compose_linears(node: Node, shared: set[Node]) -> Node | None:
    """Compose or swap two consecutive dense Linears, if that is cheaper."""
    (middle,) = node.inputs
    outer, inner = _match_dense_linear(node), _match_dense_linear(middle)
    if not outer or not inner or middle in shared:
        return None
    (x,) = middle.inputs
    if not set(outer.axes) & set(inner.axes):
        first = build.make_linear(x, outer.axes, outer.matrix)
        second = build.make_linear(first, inner.axes, inner.matrix)
        return second if _estimate_cost(first, second) < _estimate_cost(middle, node) else None
    axes = max(inner.axes, outer.axes, key=len)
    if not {*inner.axes, *outer.axes} <= set(axes):
        return None
    if math.prod(node.shape[axis] * x.shape[axis] for axis in axes) > build.LARGE_MATRIX_ELEMENTS:
        return None
    if axes == inner.axes:
        matrix = apply_matrix(inner.matrix, map(axes.index, outer.axes), outer.matrix)
    else:
        columns = (len(axes) + axes.index(axis) for axis in inner.axes)
        matrix = apply_matrix(outer.matrix, columns, inner.adjoint_matrix)
    composed = build.make_linear(x, axes, matrix)
    return composed if _estimate_cost(composed) <= _estimate_cost(middle, node) else None


def fuse_padding_into_conv(node: Node, shared: set[Node]) -> Node | None:
    """Fold zero padding of a convolution's input into its `pad` attribute."""
    assert isinstance(node.op, ir.Conv)
    root, selections = match_selections(node.inputs[0])
    pad, remaining = list(node.op.pad), dict(selections)
    for axis in selections.keys() & {2, 3}:
        if widths := match_padding(selections[axis], root.shape[axis]):
            pad[axis - 2] += widths[0]
            del remaining[axis]
    if len(remaining) == len(selections):
        return None
    return build.make_conv(
        apply_selections(root, remaining), replace(node.op, pad=(pad[0], pad[1])), node.shape[2:]
    )


def drop_unselected_rows(outputs: list[Node]) -> list[Node]:
    """Restrict each dense Linear with several consumers to the entries that they select."""
    nodes = ir.sort_topologically(outputs)
    consumer_selections: defaultdict[Node, list[Selections]] = defaultdict(list)
    consumers = (node for node in nodes if get_selection_indices(node.op) is None)
    for node in [*outputs, *(x for consumer in consumers for x in consumer.inputs)]:
        root, selections = match_selections(node)
        consumer_selections[root].append(selections)

    replacements: dict[Node, Node] = {}
    for node in nodes:
        inputs = tuple(replacements[x] for x in node.inputs)
        replacements[node] = updated = (
            node if inputs == node.inputs else Node(node.op, inputs, node.shape)
        )
        if len(consumer_selections[node]) < 2 or not (op := _match_dense_linear(node)):
            continue
        used_indices, scatter_indices = {}, {}
        for axis in set.intersection(*map(set, consumer_selections[node])):
            used = np.setdiff1d(
                np.concatenate([selections[axis] for selections in consumer_selections[node]]), -1
            )
            if 0 < len(used) < node.shape[axis]:
                used_indices[axis], scatter_indices[axis] = used, np.full(node.shape[axis], -1)
                scatter_indices[axis][used] = np.arange(len(used))
        if used_indices and _has_small_matrices(node, used_indices):
            replacements[node] = apply_selections(
                _slice_linear(updated, op, used_indices), scatter_indices
            )
    return [replacements[node] for node in outputs]
