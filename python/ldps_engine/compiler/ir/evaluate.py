"""The NumPy interpreter of graphs."""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from .graph import AnyArray, Const, Lookup, Node, sort_topologically


def evaluate_graph(
    outputs: Iterable[Node], feeds: Mapping[Node, AnyArray], t: ArrayLike = 0
) -> list[AnyArray]:
    """Compute `outputs` from the node values in `feeds`. Every array has a leading sample axis.

    `t` is the diffusion step: a scalar, or one value per sample.
    """
    outputs = list(outputs)
    values = dict(feeds)
    for node in sort_topologically(outputs):
        if node in values:
            continue
        if isinstance(node.op, Const):
            values[node] = node.op.value[None]
        elif isinstance(node.op, Lookup):
            values[node] = node.op.table[np.atleast_1d(t)]
        else:
            with np.errstate(all="ignore"):
                values[node] = node.op.evaluate([values[x] for x in node.inputs], node.shape)
    return [values[node] for node in outputs]
