"""An operator defined in a single class runs on every executor."""

from dataclasses import dataclass

import numpy as np
import pytest

from ldps_engine.compiler import ir
from ldps_engine.compiler.driver import compile_network
from ldps_engine.compiler.ir import build
from ldps_engine.compiler.ir.jvp_rules import SymmetricJacobian
from support.operator_parity import (
    EXECUTORS,
    assert_close,
    execute_derivatives,
    execute_network,
    generate_samples,
)


@dataclass(frozen=True, eq=False)
class ScaledSquare(SymmetricJacobian):
    scale: float

    def evaluate(self, inputs, shape):
        return self.scale * inputs[0] ** 2

    def build_vjp(self, node, cotangent, input_index):
        return build.apply_op(
            "mul", cotangent, build.apply_op("mul", node.inputs[0], 2 * self.scale)
        )

    def decompose(self, node):
        (x,) = node.inputs
        return build.apply_op("mul", build.apply_op("mul", x, x), self.scale)


def build_network():
    input_node = ir.Node(ir.Input("x"), (), (1, 3, 5))
    output_node = build.make_node(ScaledSquare(1.5), [input_node], input_node.shape)
    return ir.Network(input_node, output_node)


@pytest.mark.parametrize("executor", EXECUTORS)
def test_value_and_vjp_match_the_formulas(executor):
    network = build_network()
    x, dy, t = generate_samples(network)
    y, dx = execute_network(network, executor, x, dy, t)
    assert_close(y, 1.5 * np.square(x))
    assert_close(dx, 3 * x * dy)


def test_jvp_matches_the_formula():
    network = compile_network(build_network())
    (x, dx, dy), _, _ = generate_samples(network)
    jvp, _ = execute_derivatives(network, x, dx, dy)
    assert_close(jvp, 3 * x * dx)
