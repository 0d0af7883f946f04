"""The intermediate representation: graphs of operators, and the kernels that they lower to.

A graph describes one sample: its shapes are static, with a batch of 1. Each module of `operators/`
defines an operator's shape inference, evaluation, derivative and lowering. `build` exports the
node constructors.
"""

from .graph import (
    AnyArray,
    Array,
    Const,
    Input,
    Lookup,
    Network,
    Node,
    Op,
    rewrite_graph,
    sort_topologically,
)
from .operators.concat import Concat
from .operators.convolution import Conv, ConvTranspose
from .operators.einsum import Einsum
from .operators.elementwise import Elementwise, Function
from .operators.linear import Linear
from .operators.movement import Broadcast, Reshape, Transpose
from .operators.normalization import Normalize, Softmax
from .operators.reduction import Reduce
from .operators.sparse import SparseSum
from .shapes import Pair, Shape

__all__ = [
    "AnyArray",
    "Array",
    "Broadcast",
    "Concat",
    "Const",
    "Conv",
    "ConvTranspose",
    "Einsum",
    "Elementwise",
    "Function",
    "Input",
    "Linear",
    "Lookup",
    "Network",
    "Node",
    "Normalize",
    "Op",
    "Pair",
    "Reduce",
    "Reshape",
    "Shape",
    "Softmax",
    "SparseSum",
    "Transpose",
    "rewrite_graph",
    "sort_topologically",
]
