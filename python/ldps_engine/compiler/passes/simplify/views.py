"""Rules that move transposes and reshapes, so that they cancel and other rules can match.

Transposes and squeezes move towards the outputs, and unsqueezes towards the inputs.
"""

import math
from dataclasses import replace

from ... import ir
from ...ir import Node, Shape, build
from ...ir.operators.linear import get_selection_indices
from .rebuild import rebuild_node


def _map_axis(shape: Shape, axis: int, new_shape: Shape) -> int | None:
    """Return the index of `axis` after a reshape from `shape` to `new_shape`, if it is intact."""
    outer_size = math.prod(shape[:axis])
    candidates = (new_axis for new_axis, size in enumerate(new_shape) if size == shape[axis])
    return next(
        (new_axis for new_axis in candidates if math.prod(new_shape[:new_axis]) == outer_size), None
    )


def _is_squeeze(longer: Shape, shorter: Shape) -> bool:
    has_same_sizes = [size for size in longer if size > 1] == [size for size in shorter if size > 1]
    return has_same_sizes and len(longer) > len(shorter)


def _reshape_linear_input(node: Node, shape: Shape) -> Node | None:
    """Apply the Linear `node` to its input reshaped to `shape`, if its axes stay intact."""
    assert isinstance(node.op, ir.Linear)
    (x,) = node.inputs
    axes = {
        new_axis
        for axis in node.op.axes
        if (new_axis := _map_axis(x.shape, axis, shape)) is not None
    }
    if len(axes) < len(node.op.axes):
        return None
    return build.make_linear(build.make_reshape(x, shape), sorted(axes), node.op.matrix)


def move_view_after_linear(node: Node, multi_consumer_nodes: set[Node]) -> Node | None:
    assert isinstance(node.op, ir.Linear)
    (view,) = node.inputs
    if isinstance(view.op, ir.Transpose):
        axes = [view.op.perm[axis] for axis in node.op.axes]
        return build.make_transpose(
            build.make_linear(view.inputs[0], axes, node.op.matrix), view.op.perm
        )
    if isinstance(view.op, ir.Reshape) and _is_squeeze(view.inputs[0].shape, view.shape):
        moved = _reshape_linear_input(node, view.inputs[0].shape)
        return moved and build.make_reshape(moved, node.shape)
    return None


def move_unsqueeze_before_selection(node: Node, multi_consumer_nodes: set[Node]) -> Node | None:
    (x,) = node.inputs
    if (
        x in multi_consumer_nodes
        or get_selection_indices(x.op) is None
        or not _is_squeeze(node.shape, x.shape)
    ):
        return None
    assert isinstance(x.op, ir.Linear)
    axis = x.op.axes[0]
    mapped_axis = _map_axis(x.shape, axis, node.shape)
    if mapped_axis is None:
        return None
    source = x.inputs[0]
    unsqueezed = build.make_reshape(
        source, build.replace_sizes(node.shape, [(mapped_axis, source.shape[axis])])
    )
    return build.make_linear(unsqueezed, [mapped_axis], x.op.matrix)


def move_transpose_after_unsqueeze(node: Node, multi_consumer_nodes: set[Node]) -> Node | None:
    """Rewrite unsqueeze(transpose(x)) as transpose(unsqueeze(x)).

    Exporters drop the batch axis around some transposes, which hides them from other rules.
    """
    (x,) = node.inputs
    added_axis_count = len(node.shape) - len(x.shape)
    if not isinstance(x.op, ir.Transpose) or node.shape != (1,) * added_axis_count + x.shape:
        return None
    perm = (*range(added_axis_count), *(added_axis_count + axis for axis in x.op.perm))
    return build.make_transpose(build.expand_rank(x.inputs[0], len(perm)), perm)


def _get_common_perm(node: Node) -> Shape | None:
    """Return the permutation with which all non-static inputs of `node` are transposed, if any."""
    ops = [x.op for x in node.inputs if build.get_static_value(x) is None]
    perms = {op.perm if isinstance(op, ir.Transpose) else None for op in ops}
    return perms.pop() if len(perms) == 1 else None


def move_transpose_after_elementwise(node: Node, multi_consumer_nodes: set[Node]) -> Node | None:
    perm = _get_common_perm(node)
    if perm is None or any(x in multi_consumer_nodes and x.inputs for x in node.inputs):
        return None
    assert isinstance(node.op, ir.Elementwise)
    inputs = (build.make_transpose(x, build.invert_permutation(perm)) for x in node.inputs)
    return build.make_transpose(build.apply_op(node.op.function, *inputs), perm)


def move_view_after_concat(node: Node, multi_consumer_nodes: set[Node]) -> Node | None:
    assert isinstance(node.op, ir.Concat)
    axis = node.op.axis
    if perm := _get_common_perm(node):
        parts = (build.make_transpose(x, build.invert_permutation(perm)) for x in node.inputs)
        return build.make_transpose(build.make_concat(parts, perm[axis]), perm)
    if not all(isinstance(x.op, ir.Reshape) for x in node.inputs):
        return None
    sources = [x.inputs[0] for x in node.inputs]
    mapped_axis, *conflicting_axes = {
        _map_axis(x.shape, axis, x.inputs[0].shape) for x in node.inputs
    }
    if (
        conflicting_axes
        or mapped_axis is None
        or len({build.replace_sizes(x.shape, [(mapped_axis, 0)]) for x in sources}) > 1
    ):
        return None
    return build.make_reshape(build.make_concat(sources, mapped_axis), node.shape)


def fuse_einsum_input_transpose(node: Node, multi_consumer_nodes: set[Node]) -> Node | None:
    """Replace a transpose of an input of the Einsum `node` by a permutation of its labels."""
    assert isinstance(node.op, ir.Einsum)
    labels, inputs = [node.op.left, node.op.right], list(node.inputs)
    for i, x in enumerate(inputs):
        if isinstance(x.op, ir.Transpose):
            labels[i] = "".join(labels[i][axis] for axis in build.invert_permutation(x.op.perm))
            inputs[i] = x.inputs[0]
            return build.make_einsum(f"{labels[0]},{labels[1]}->{node.op.result}", *inputs)
    return None


def fuse_einsum_output_transpose(node: Node, multi_consumer_nodes: set[Node]) -> Node | None:
    """Fold a transpose between an Einsum and `node`, which it cannot move past, into the labels."""
    for view in node.inputs:
        if not isinstance(view.op, ir.Transpose):
            continue
        (x,) = view.inputs
        if isinstance(x.op, ir.Einsum) and x not in multi_consumer_nodes:
            result = "".join(x.op.result[axis] for axis in view.op.perm)
            einsum = build.make_node(replace(x.op, result=result), x.inputs, view.shape)
            return rebuild_node(node, [einsum if y is view else y for y in node.inputs])
    return None
