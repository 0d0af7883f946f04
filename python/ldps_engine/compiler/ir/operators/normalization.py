"""Normalize and Softmax, which decompose into reductions and element-wise functions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..graph import AnyArray, Node
from ..jvp_rules import SymmetricJacobian
from ..shapes import Shape
from .elementwise import apply_op
from .reduction import Reduce, make_reduction


@dataclass(frozen=True, eq=False)
class Normalize(SymmetricJacobian):
    """(x − mean) · rstd, with the attributes of `Reduce`: group, instance and layer norm."""

    axes: Shape
    groups: int
    eps: float

    @property
    def mean_op(self) -> Reduce:
        return Reduce("mean", self.axes, self.groups)

    @property
    def rstd_op(self) -> Reduce:
        return Reduce("rstd", self.axes, self.groups, self.eps)

    def evaluate(self, inputs: Sequence[AnyArray], shape: Shape) -> AnyArray:
        mean, rstd = self.mean_op.evaluate(inputs, shape), self.rstd_op.evaluate(inputs, shape)
        return (inputs[0] - mean) * rstd

    def build_vjp(self, node: Node, cotangent: Node, input_index: int) -> Node:
        """dx = rstd · (dy − mean(dy) − y · mean(dy · y))."""
        mean_op, rstd = self.mean_op, make_reduction(node.inputs[0], self.rstd_op)
        centered = apply_op("sub", cotangent, make_reduction(cotangent, mean_op))
        projection = apply_op(
            "mul", node, make_reduction(apply_op("mul", cotangent, node), mean_op)
        )
        return apply_op("mul", rstd, apply_op("sub", centered, projection))

    def decompose(self, node: Node) -> Node:
        (x,) = node.inputs
        return apply_op(
            "mul",
            apply_op("sub", x, make_reduction(x, self.mean_op)),
            make_reduction(x, self.rstd_op),
        )


@dataclass(frozen=True, eq=False)
class Softmax(SymmetricJacobian):
    axis: int

    def evaluate(self, inputs: Sequence[AnyArray], shape: Shape) -> AnyArray:
        (x,) = inputs
        exponentials = np.exp(x - x.max(self.axis + 1, keepdims=True))
        return exponentials / exponentials.sum(self.axis + 1, keepdims=True)

    def build_vjp(self, node: Node, cotangent: Node, input_index: int) -> Node:
        """dx = y · (dy − Σ dy · y)."""
        weighted_sum = make_reduction(apply_op("mul", cotangent, node), Reduce("sum", (self.axis,)))
        return apply_op("mul", node, apply_op("sub", cotangent, weighted_sum))

    def decompose(self, node: Node) -> Node:
        (x,) = node.inputs
        exponentials = apply_op(
            "exp", apply_op("sub", x, make_reduction(x, Reduce("max", (self.axis,))))
        )
        total = make_reduction(exponentials, Reduce("sum", (self.axis,)))
        return apply_op("mul", exponentials, apply_op("div", 1.0, total))
