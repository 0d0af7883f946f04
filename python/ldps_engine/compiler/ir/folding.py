"""Constant nodes and constant folding.

A node whose inputs are all `Const` folds into a `Const`; with a `Lookup` among them, into a
`Lookup`. Constants keep their dtype when folded, so that the importer can do shape arithmetic with
them. They become float32 as inputs of an unfolded node.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from .graph import AnyArray, Const, Lookup, Node, Op
from .shapes import MAX_TABLE_ELEMENTS, check_size


def make_literal(value: ArrayLike) -> Node:
    """Make a constant that keeps the dtype of `value`."""
    value = np.asarray(value, order="C")
    return Node(Const(value), (), value.shape)


def make_constant(value: ArrayLike) -> Node:
    """Make a float32 constant."""
    return make_literal(np.asarray(value, np.float32))


def make_zeros(shape: Iterable[int]) -> Node:
    return make_literal(np.zeros(check_size(shape), np.float32))


def make_lookup(table: ArrayLike) -> Node:
    table = np.asarray(table, np.float32, order="C")
    return Node(Lookup(table), (), table.shape[1:])


def get_static_value(node: Node) -> AnyArray | None:
    """Return the value of a `Const` or `Lookup` node with a leading step axis, else None."""
    if isinstance(node.op, Const):
        return node.op.value[None]
    return node.op.table if isinstance(node.op, Lookup) else None


def get_uniform_value(node: Node) -> float | None:
    """Return the value of `node` if it is a constant whose entries are all equal, else None."""
    if not isinstance(node.op, Const) or not node.op.value.size:
        return None
    flat = node.op.value.reshape(-1)
    return float(flat[0]) if flat[0] == flat[-1] and (flat == flat[0]).all() else None


def cast_to_float32(node: Node) -> Node:
    op = node.op
    return (
        make_constant(op.value) if isinstance(op, Const) and op.value.dtype != np.float32 else node
    )


def make_node(
    op: Op, inputs: Sequence[Node], shape: Iterable[int], *, allow_lookup: bool = True
) -> Node:
    """Make a node of `shape` that applies `op` to `inputs`, and fold it if they are static.

    With `allow_lookup=False`, the node is folded only if all `inputs` are `Const`.
    """
    shape = check_size(shape)
    values = [value for source in inputs if (value := get_static_value(source)) is not None]
    if len(values) == len(inputs):
        with np.errstate(all="ignore"):
            if all(isinstance(source.op, Const) for source in inputs):
                return make_literal(op.evaluate(values, shape)[0])
            step_count = max(map(len, values))
            if allow_lookup and step_count * math.prod(shape) <= MAX_TABLE_ELEMENTS:
                values = [value.astype(np.float32, copy=False) for value in values]
                return make_lookup(op.evaluate(values, shape))
    if 0 in shape:
        return make_zeros(shape)
    return Node(op, tuple(map(cast_to_float32, inputs)), shape)
