"""Replaces the formulas that cancel or overflow in float32 by stable ones.

PyTorch exports `log1p` as Log(Add(x, 1)), and `expm1`, `logsigmoid`, `logaddexp` and `erfc` by
their definitions too. They are matched on ONNX nodes, since constants and functions of the step
are folded before `patterns.py` sees them.
"""

from collections.abc import Sequence

import numpy as np

from ..ir import Node, build
from ..ir.build import apply_op, get_uniform_value
from ..passes import match
from .shapes import build_log_sum_exp, clamp_to_finite

_RECORDED_TYPES = ("Add", "Exp", "Sigmoid", "Erf", "ReduceSum")
# erfc(x) = t exp(−x² + Σ cₖ tᵏ) with t = 1 / (1 + x / 2): a minimax fit, to 1.2e-7 for all x ≥ 0.
# (Press et al., Numerical Recipes, 2nd edition, section 6.2.)
_ERFC_COEFFICIENTS = (
    -1.26551223, 1.00002368, 0.37409196, 0.09678418, -0.18628806,
    0.27886807, -1.13520398, 1.48851587, -0.82215223, 0.17087277,
)  # fmt: skip


def _build_erfc(x: Node) -> Node:
    tail_x = apply_op("max", x, 0.5)  # keeps the unused branch finite, and with it the gradient
    t = apply_op("div", 2, apply_op("add", tail_x, 2))
    series = build.make_constant(_ERFC_COEFFICIENTS[-1])
    for coefficient in reversed(_ERFC_COEFFICIENTS[:-1]):
        series = apply_op("add", apply_op("mul", series, t), coefficient)
    tail = apply_op(
        "mul", t, apply_op("exp", apply_op("sub", series, apply_op("mul", tail_x, tail_x)))
    )
    return apply_op("where", apply_op("gt", x, 0.5), tail, apply_op("sub", 1, apply_op("erf", x)))


def _build_log_add_exp(a: Node, b: Node) -> Node:
    high, low = apply_op("max", a, b), apply_op("min", b, a)  # at a tie, the gradient reaches both
    return apply_op("add", high, apply_op("softplus", apply_op("sub", low, clamp_to_finite(high))))


class Stabilizer:
    """Visits each floating-point ONNX node in order, and records the producer of each value."""

    def __init__(self) -> None:
        self._producers: dict[Node, tuple[str, Sequence[Node]]] = {}

    def rewrite_node(self, op_type: str, inputs: Sequence[Node], result: Node) -> Node:
        """Return the `result` of an `op_type` node on `inputs`, or a stable equivalent."""
        stable = None
        if op_type == "Log":
            stable = self._rewrite_log(inputs[0])
        elif op_type == "Sub":
            stable = self._rewrite_difference(*inputs)
        elif op_type == "Add":
            stable = self._rewrite_sum(*inputs) or self._rewrite_sum(*reversed(inputs))
        if stable:
            return build.make_broadcast(stable, result.shape)
        if op_type in _RECORDED_TYPES and result not in inputs:
            self._producers[result] = op_type, inputs
        return result

    def _get_inputs(self, node: Node, op_type: str) -> Sequence[Node]:
        """Return the inputs of the ONNX node that produced `node` if it has `op_type`, else ()."""
        producer_type, inputs = self._producers.get(node, ("", ()))
        return inputs if producer_type == op_type else ()

    def _get_exponent(self, node: Node) -> Node | None:
        """Return x if `node` is exp(x), which includes an imported Pow of a constant base."""
        return next(iter(self._get_inputs(node, "Exp") or match.match_operands(node, "exp")), None)

    def _rewrite_log(self, x: Node) -> Node | None:
        if logits := self._get_inputs(x, "Sigmoid"):
            return apply_op("neg", apply_op("softplus", apply_op("neg", logits[0])))
        if summed := self._get_inputs(x, "ReduceSum"):
            exponent = self._get_exponent(summed[0])
            if exponent and len(exponent.shape) == len(x.shape):
                axes = np.flatnonzero(np.not_equal(exponent.shape, x.shape))
                return build_log_sum_exp(exponent, tuple(axes.tolist()))
        if not (terms := self._get_inputs(x, "Add")):
            return None
        a, b = map(self._get_exponent, terms)
        if a and b:
            return _build_log_add_exp(a, b)
        for term, exponent, other in ((terms[0], a, terms[1]), (terms[1], b, terms[0])):
            if get_uniform_value(other) == 1:
                return apply_op("softplus", exponent) if exponent else apply_op("log1p", term)
        return None

    def _rewrite_sum(self, a: Node, b: Node) -> Node | None:
        exponent = self._get_exponent(a)
        return apply_op("expm1", exponent) if exponent and get_uniform_value(b) == -1 else None

    def _rewrite_difference(self, a: Node, b: Node) -> Node | None:
        if (exponent := self._get_exponent(a)) and get_uniform_value(b) == 1:
            return apply_op("expm1", exponent)
        if (exponent := self._get_exponent(b)) and get_uniform_value(a) == 1:
            return apply_op("neg", apply_op("expm1", exponent))
        if (arguments := self._get_inputs(b, "Erf")) and get_uniform_value(a) == 1:
            return _build_erfc(arguments[0])
        return None
