"""Rules for tensors assembled from blocks.

Slice assignment, padding and sums of padded blocks all become one Concat of the blocks, followed by
the padding.
"""

import numpy as np

from ... import ir
from ...ir import Node, build
from ...ir.operators.linear import get_selection_indices
from ..match import Selections, apply_selections, match_operands, match_selections


def _get_concat_axis(node: Node) -> int:
    assert isinstance(node.op, ir.Concat)
    return node.op.axis


def _intersect_selections(part_selections: list[Selections], axis: int) -> Selections:
    """Return the selections that all of `part_selections` have on axes other than `axis`."""
    first, *others = part_selections
    return {
        other_axis: indices
        for other_axis, indices in first.items()
        if other_axis != axis
        and all(
            other_axis in selections and np.array_equal(selections[other_axis], indices)
            for selections in others
        )
    }


def _is_small_matrix(rows: int, columns: int) -> bool:
    return rows * columns <= build.LARGE_MATRIX_ELEMENTS


def flatten_concat(node: Node, shared: set[Node]) -> Node | None:
    """Inline the inputs that are a Concat along the same axis."""
    axis, parts = _get_concat_axis(node), list[Node]()
    for x in node.inputs:
        is_nested = isinstance(x.op, ir.Concat) and x.op.axis == axis and x not in shared
        parts += x.inputs if is_nested else [x]
    return build.make_concat(parts, axis) if len(parts) > len(node.inputs) else None


def merge_slices(node: Node, shared: set[Node]) -> Node | None:
    """Rewrite a Concat of slices of one tensor as one selection from it."""
    axis = _get_concat_axis(node)
    roots, part_selections = zip(*map(match_selections, node.inputs), strict=True)
    common, size = _intersect_selections(list(part_selections), axis), roots[0].shape[axis]
    if len(set(roots)) > 1 or any(
        selections.keys() - {axis} != common.keys() for selections in part_selections
    ):
        return None
    indices = np.concatenate(
        [selections.get(axis, np.arange(size)) for selections in part_selections]
    )
    return (
        apply_selections(roots[0], common | {axis: indices})
        if _is_small_matrix(len(indices), size)
        else None
    )


def move_padding_after_concat(node: Node, shared: set[Node]) -> Node | None:
    """Move zero parts, padding on the axis and the parts' common expansions after the Concat."""
    axis = _get_concat_axis(node)
    nonzero_parts = {x: match_selections(x) for x in node.inputs if build.get_uniform_value(x) != 0}
    if not nonzero_parts or not _is_small_matrix(node.shape[axis], node.shape[axis]):
        return None
    roots = [root for root, _ in nonzero_parts.values()]
    deferred = {
        other_axis: indices
        for other_axis, indices in _intersect_selections(
            [selections for _, selections in nonzero_parts.values()], axis
        ).items()
        if all(
            root.shape[other_axis] == roots[0].shape[other_axis] < len(indices) for root in roots
        )
    }
    parts, positions, start = [], [], 0
    for x in node.inputs:
        if x not in nonzero_parts:
            positions.append(np.full(x.shape[axis], -1))
            continue
        root, selections = nonzero_parts[x]
        remaining = {
            other_axis: indices
            for other_axis, indices in selections.items()
            if other_axis not in deferred
        }
        is_padded = x.shape[axis] > root.shape[axis] and (selections[axis] < 0).any()
        part_positions = remaining.pop(axis) if is_padded else np.arange(x.shape[axis])
        positions.append(np.where(part_positions < 0, -1, part_positions + start))
        parts.append((root, remaining))
        start += root.shape[axis] if is_padded else x.shape[axis]
    if not deferred and start == node.shape[axis]:
        return None
    blocks = build.make_concat(
        (apply_selections(root, remaining) for root, remaining in parts), axis
    )
    return apply_selections(blocks, deferred | {axis: np.concatenate(positions)})


def move_linear_after_concat(node: Node, shared: set[Node]) -> Node | None:
    """Apply once, after the Concat, a dense, non-shrinking Linear that produces every part."""
    first, op = node.inputs[0], node.inputs[0].op
    if (
        not isinstance(op, ir.Linear)
        or get_selection_indices(op) is not None
        or _get_concat_axis(node) in op.axes
    ):
        return None
    if any(x.op is not op or x in shared for x in node.inputs):
        return None
    if np.prod(first.shape) < np.prod(first.inputs[0].shape):
        return None
    joined = build.make_concat((x.inputs[0] for x in node.inputs), _get_concat_axis(node))
    return build.make_linear(joined, op.axes, op.matrix)


def rewrite_disjoint_sum(node: Node, shared: set[Node]) -> Node | None:
    """Rewrite a + b as a selection from their Concat, if their padding makes them disjoint."""
    if not (pair := match_operands(node, "add")) or pair[0].shape != pair[1].shape:
        return None
    (a, left), (b, right) = map(match_selections, pair)
    for axis in left.keys() & right.keys():
        size, in_left, in_right = node.shape[axis], left[axis] >= 0, right[axis] >= 0
        is_padded = max(a.shape[axis], b.shape[axis]) < size
        if is_padded and not (in_left & in_right).any() and _is_small_matrix(2 * size, 2 * size):
            positions = np.where(in_left, 0, size) + np.arange(size)
            return build.make_selection(build.make_concat(pair, axis), axis, positions)
    return None


def drop_unselected_parts(node: Node, shared: set[Node]) -> Node | None:
    """Remove the parts of a Concat that the selection `node` does not read."""
    root, selections = match_selections(node)
    if not isinstance(root.op, ir.Concat) or (axis := root.op.axis) not in selections:
        return None
    part_indices = np.repeat(np.arange(len(root.inputs)), [x.shape[axis] for x in root.inputs])
    indices = selections[axis]
    selected_parts = np.unique(part_indices[indices[indices >= 0]])
    if len(selected_parts) in (0, len(root.inputs)) or (len(selected_parts) > 1 and root in shared):
        return None
    positions = np.cumsum(np.isin(part_indices, selected_parts)) - 1
    blocks = build.make_concat((root.inputs[i] for i in selected_parts), axis)
    return apply_selections(
        blocks, selections | {axis: np.where(indices < 0, -1, positions[indices])}
    )
