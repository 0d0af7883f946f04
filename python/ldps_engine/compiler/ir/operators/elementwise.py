"""Element-wise functions. They lower to expressions, which fuse into kernel epilogues."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..folding import get_uniform_value, make_constant, make_node
from ..graph import AnyArray, Node
from ..kernels import KernelBuilder, KernelOp, LoweredValue, make_load
from ..shapes import Shape, broadcast_shapes
from .movement import expand_rank, make_broadcast

# Comparisons give 1 or 0, `where(c, a, b)` selects a where c is not 0, and `d<name>`
# is the derivative of an activation at its input.
Function = Literal[
    "add", "sub", "mul", "div", "max", "min", "gt", "ge", "eq", "where",
    "neg", "abs", "floor", "sqrt", "exp", "log", "sin", "cos", "erf", "tanh", "sigmoid", "softplus",
    "silu", "dsilu", "gelu", "dgelu", "expm1", "log1p", "sinh", "cosh", "pow",
]  # fmt: skip


_PIECEWISE_CONSTANT_FUNCTIONS = ("gt", "ge", "eq", "floor")


@dataclass(frozen=True, eq=False)
class Elementwise(KernelOp):
    """Applies `function`. The inputs have the result's rank; their axes of size 1 broadcast."""

    function: Function

    def evaluate(self, inputs: Sequence[AnyArray], shape: Shape) -> AnyArray:
        return NUMPY_FUNCTIONS[self.function](*inputs)

    def get_differentiable_inputs(self, node: Node) -> range:
        if self.function in _PIECEWISE_CONSTANT_FUNCTIONS:
            return range(0)
        return range(1 if self.function == "where" else 0, len(node.inputs))

    def build_vjp(self, node: Node, cotangent: Node, input_index: int) -> Node:
        return _VJP_RULES[self.function](cotangent, node, input_index, *node.inputs)

    def build_jvp(self, node: Node, tangents: Mapping[int, Node]) -> Node:
        """The Jacobian for each input is diagonal, so the VJP's rules apply."""
        if self.function == "sub" and len(tangents) == 2:  # saves a negation
            return apply_op("sub", tangents[0], tangents[1])
        return add_nodes(self.build_vjp(node, tangent, i) for i, tangent in tangents.items())

    def lower(self, node: Node, builder: KernelBuilder) -> LoweredValue:
        arguments = (
            builder.get_expression(x)
            if x.shape == node.shape
            else make_load(builder.get_broadcast_view(x, node.shape))
            for x in node.inputs
        )
        return Node(self, tuple(arguments), ())


def apply_op(function: Function, *operands: Node | float) -> Node:
    """Apply the element-wise `function` to `operands`, with NumPy's broadcasting."""
    inputs = [x if isinstance(x, Node) else make_constant(x) for x in operands]
    shape = broadcast_shapes(*(x.shape for x in inputs))
    if (result := _match_identity(function, inputs)) is not None:
        return make_broadcast(result, shape)
    return make_node(Elementwise(function), [expand_rank(x, len(shape)) for x in inputs], shape)


def add_nodes(terms: Iterable[Node]) -> Node:
    """Add one or more `terms`, with NumPy's broadcasting."""
    return functools.reduce(functools.partial(apply_op, "add"), terms)


def _match_identity(function: Function, inputs: list[Node]) -> Node | None:
    """Return the input that equals `function(*inputs)` by an identity such as x + 0, if any."""
    if function == "where":
        condition = get_uniform_value(inputs[0])
        return None if condition is None else inputs[1 if condition else 2]
    if function in ("add", "sub", "mul", "div"):
        neutral = 0 if function in ("add", "sub") else 1
        if get_uniform_value(inputs[1]) == neutral:
            return inputs[0]
        if function in ("add", "mul") and get_uniform_value(inputs[0]) == neutral:
            return inputs[1]
    return None


def _compute_erf(x: AnyArray) -> AnyArray:
    # Abramowitz and Stegun 7.1.26, with error < 1.5e-7. NumPy has no erf; SciPy imports slowly.
    t = 1 / (1 + 0.3275911 * np.abs(x, dtype=np.float64))
    series = np.polyval([1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592, 0], t)
    square = np.square(x, dtype=np.float64)
    # That bound is absolute, so small arguments use the Taylor series.
    taylor = x * np.polyval([1 / 216, -1 / 42, 1 / 10, -1 / 3, 1], square) * 2 / math.sqrt(math.pi)
    asymptotic = np.sign(x) * (1 - series * np.exp(-square))
    return np.where(np.abs(x) < 0.25, taylor, asymptotic).astype(x.dtype)


def _compute_sigmoid(x: AnyArray) -> AnyArray:
    return 1 / (1 + np.exp(-x))


def _compute_normal_cdf(x: AnyArray) -> AnyArray:
    return 0.5 + 0.5 * _compute_erf(x * math.sqrt(0.5))


NUMPY_FUNCTIONS: dict[Function, Callable[..., AnyArray]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
    "gt": lambda a, b: (a > b).astype(a.dtype),
    "ge": lambda a, b: (a >= b).astype(a.dtype),
    "eq": lambda a, b: (a == b).astype(a.dtype),
    "where": np.where,
    "neg": np.negative,
    "abs": np.abs,
    "floor": np.floor,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "expm1": np.expm1,
    "log1p": np.log1p,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "pow": np.power,
    "sin": np.sin,
    "cos": np.cos,
    "erf": _compute_erf,
    "tanh": np.tanh,
    "sigmoid": _compute_sigmoid,
    "softplus": lambda x: np.logaddexp(x, 0),
    "silu": lambda x: x * _compute_sigmoid(x),
    "dsilu": lambda x: _compute_sigmoid(x) * (1 + x * _compute_sigmoid(-x)),
    "gelu": lambda x: x * _compute_normal_cdf(x),
    "dgelu": lambda x: _compute_normal_cdf(x) + x * np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi),
}


def _mask_cotangent(dy: Node, condition: Node, keep_if: bool) -> Node:
    """Return `dy` where the truth value of `condition` equals `keep_if`, and 0 elsewhere."""
    return apply_op("where", condition, dy, 0) if keep_if else apply_op("where", condition, 0, dy)


def _differentiate_pow(dy: Node, y: Node, input_index: int, base: Node, exponent: Node) -> Node:
    """As in PyTorch, the derivative is 0 where its formula gives 0 · ∞ at a base of 0."""
    if input_index == 0:
        slope = apply_op("mul", exponent, apply_op("pow", base, apply_op("sub", exponent, 1)))
        return _mask_cotangent(apply_op("mul", dy, slope), exponent, True)
    return _mask_cotangent(
        apply_op("mul", apply_op("mul", dy, y), apply_op("log", base)), base, True
    )


# A rule takes the cotangent dy, the result y, the input index i and the inputs. At a tie, max and
# min pass the cotangent to their first input. A JVP passes the tangent of input i as dy.
_VJP_RULES: dict[Function, Callable[..., Node]] = {
    "add": lambda dy, y, i, a, b: dy,
    "sub": lambda dy, y, i, a, b: apply_op("neg", dy) if i else dy,
    "mul": lambda dy, y, i, a, b: apply_op("mul", dy, a if i else b),
    "div": lambda dy, y, i, a, b: apply_op(
        "div", apply_op("neg", apply_op("mul", dy, y)) if i else dy, b
    ),
    "max": lambda dy, y, i, a, b: _mask_cotangent(dy, apply_op("gt", b, a), i == 1),
    "min": lambda dy, y, i, a, b: _mask_cotangent(dy, apply_op("gt", a, b), i == 1),
    "where": lambda dy, y, i, c, a, b: _mask_cotangent(dy, c, i == 1),
    "neg": lambda dy, y, i, x: apply_op("neg", dy),
    "abs": lambda dy, y, i, x: apply_op(
        "mul", dy, apply_op("sub", apply_op("gt", x, 0), apply_op("gt", 0, x))
    ),
    "sqrt": lambda dy, y, i, x: apply_op("div", apply_op("mul", dy, 0.5), y),
    "exp": lambda dy, y, i, x: apply_op("mul", dy, y),
    "log": lambda dy, y, i, x: apply_op("div", dy, x),
    "expm1": lambda dy, y, i, x: apply_op(
        "mul", dy, apply_op("exp", x)
    ),  # y + 1 would cancel for x < 0
    "log1p": lambda dy, y, i, x: apply_op("div", dy, apply_op("add", x, 1)),
    "sinh": lambda dy, y, i, x: apply_op("mul", dy, apply_op("cosh", x)),
    "cosh": lambda dy, y, i, x: apply_op("mul", dy, apply_op("sinh", x)),
    "pow": _differentiate_pow,
    "sin": lambda dy, y, i, x: apply_op("mul", dy, apply_op("cos", x)),
    "cos": lambda dy, y, i, x: apply_op("neg", apply_op("mul", dy, apply_op("sin", x))),
    "erf": lambda dy, y, i, x: apply_op(
        "mul",
        apply_op("mul", dy, apply_op("exp", apply_op("neg", apply_op("mul", x, x)))),
        2 / math.sqrt(math.pi),
    ),
    "tanh": lambda dy, y, i, x: apply_op("mul", dy, apply_op("sub", 1, apply_op("mul", y, y))),
    "sigmoid": lambda dy, y, i, x: apply_op("mul", dy, apply_op("mul", y, apply_op("sub", 1, y))),
    "softplus": lambda dy, y, i, x: apply_op("mul", dy, apply_op("sigmoid", x)),
    "silu": lambda dy, y, i, x: apply_op("mul", dy, apply_op("dsilu", x)),
    "gelu": lambda dy, y, i, x: apply_op("mul", dy, apply_op("dgelu", x)),
}
