"""The node constructors and their helper functions, in one namespace.

Constructors infer and validate shapes, fold constants and remove identity operations.
"""

from .folding import (
    cast_to_float32,
    get_static_value,
    get_uniform_value,
    make_constant,
    make_literal,
    make_lookup,
    make_node,
    make_zeros,
)
from .operators.concat import make_concat
from .operators.convolution import flip_conv, make_conv, make_conv_transpose
from .operators.einsum import make_einsum
from .operators.elementwise import apply_op
from .operators.linear import Indices, make_linear, make_selection
from .operators.movement import expand_rank, make_broadcast, make_reshape, make_transpose
from .operators.reduction import make_reduction
from .shapes import (
    LARGE_MATRIX_ELEMENTS,
    MAX_ELEMENTS,
    MAX_MATRIX_ELEMENTS,
    MAX_TABLE_ELEMENTS,
    broadcast_shapes,
    check_size,
    invert_permutation,
    normalize_axis,
    replace_sizes,
)

__all__ = [
    "LARGE_MATRIX_ELEMENTS",
    "MAX_ELEMENTS",
    "MAX_MATRIX_ELEMENTS",
    "MAX_TABLE_ELEMENTS",
    "Indices",
    "apply_op",
    "broadcast_shapes",
    "cast_to_float32",
    "check_size",
    "expand_rank",
    "flip_conv",
    "get_static_value",
    "get_uniform_value",
    "invert_permutation",
    "make_broadcast",
    "make_concat",
    "make_constant",
    "make_conv",
    "make_conv_transpose",
    "make_einsum",
    "make_linear",
    "make_literal",
    "make_lookup",
    "make_node",
    "make_reduction",
    "make_reshape",
    "make_selection",
    "make_transpose",
    "make_zeros",
    "normalize_axis",
    "replace_sizes",
]
