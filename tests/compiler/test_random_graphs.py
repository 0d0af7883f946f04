"""On seeded random graphs, every executor matches NumPy, and the derivatives are correct."""

import numpy as np
import pytest

from ldps_engine.compiler import ir
from ldps_engine.compiler.driver import compile_network
from ldps_engine.compiler.ir import build
from ldps_engine.compiler.ir.evaluate import evaluate_graph
from support.operator_parity import (
    EXECUTORS,
    assert_adjoint_identity,
    assert_close,
    execute_network,
    generate_samples,
)
from support.torch_cases import STEP_COUNT


class RandomGraphBuilder:
    """Each `add_` method builds a node of rank 4 from the node `x`."""

    # `build_network` lists the `add_` methods by name, so a rename changes the graph of each seed.

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.nodes = [
            ir.Node(ir.Input("x"), (), (1, *(self.draw_integer(5) + 1 for _ in range(3))))
        ]

    def draw_integer(self, maximum):
        """Draw an integer from 1 to `maximum`, inclusive."""
        return int(self.rng.integers(1, maximum + 1))

    def choose_option(self, options):
        return options[self.draw_integer(len(options)) - 1]

    def draw_normal(self, *shape):
        return self.rng.standard_normal(shape, np.float32)

    def draw_axes(self, count):
        return tuple(sorted(self.rng.permutation(4)[:count].tolist()))

    def choose_resized_node(self, shape):
        """Choose an existing node, and slice or pad it to `shape`."""
        x = self.choose_option(self.nodes)
        for axis, size in enumerate(shape):
            excess = x.shape[axis] - size
            indices = np.arange(size) + self.choose_option([0, excess, excess // 2])
            x = build.make_selection(
                x, axis, np.where((indices >= 0) & (indices < x.shape[axis]), indices, -1)
            )
        return x

    def add_function(self, x):
        return build.apply_op(
            self.choose_option(["neg", "sin", "tanh", "silu", "gelu", "softplus"]), x
        )

    def add_constant(self, x):
        shape = [self.choose_option([1, 1, size]) for size in x.shape]
        table = 1 + 0.2 * self.draw_normal(STEP_COUNT, *shape)
        value = self.choose_option(
            [build.make_constant(table[0]), build.make_constant(table[0]), build.make_lookup(table)]
        )
        return build.apply_op(self.choose_option(["add", "sub", "mul", "mul", "div"]), x, value)

    def add_pairwise_function(self, x):
        other = self.choose_resized_node(
            [self.choose_option([1, size, size, size]) for size in x.shape]
        )
        return build.apply_op(self.choose_option(["add", "add", "sub", "mul"]), x, other)

    def add_selection(self, x):
        axis = self.draw_integer(4) - 1
        size, zeros = x.shape[axis], [-1] * self.draw_integer(3)
        all_indices, start = list(range(size)), self.draw_integer(size) - 1
        scattered = self.rng.integers(-1, size, self.draw_integer(6))
        choices = [
            all_indices[start:],
            all_indices[::2],
            zeros + all_indices,
            all_indices + zeros,
            sorted(all_indices * 2),
        ]
        return build.make_selection(x, axis, self.choose_option([*choices, scattered]))

    def add_padded_sum(self, x):
        axis = self.draw_integer(4) - 1
        other = self.choose_resized_node(x.shape)
        all_indices = list(range(x.shape[axis]))
        zeros = [-1] * (x.shape[axis] + self.draw_integer(2) - 1)
        left = build.make_selection(x, axis, all_indices + zeros)
        right = build.make_selection(other, axis, zeros + all_indices)
        return build.apply_op("add", left, right)

    def add_linear(self, x):
        axes = self.draw_axes(self.draw_integer(2))
        matrix = self.draw_normal(
            *(self.draw_integer(5) for _ in axes), *(x.shape[axis] for axis in axes)
        )
        return build.make_linear(x, axes, matrix / 2)

    def add_transpose(self, x):
        return build.make_transpose(x, self.rng.permutation(4))

    def add_reshape(self, x):
        return build.make_reshape(x, self.rng.permutation(x.shape).tolist())

    def add_squeezed_slice(self, x):
        y = build.make_reshape(x, [size for size in x.shape if size > 1] or [1])
        y = build.make_selection(y, -1, range(y.shape[-1])[::-2])
        return build.expand_rank(y, 4)

    def add_broadcast(self, x):
        return build.make_broadcast(
            x, [size if size > 1 else self.draw_integer(2) for size in x.shape]
        )

    def add_concat(self, x):
        axis = self.draw_integer(4) - 1
        shape = build.replace_sizes(x.shape, [(axis, self.draw_integer(3))])
        others = [
            self.choose_resized_node(shape),
            self.choose_resized_node(shape),
            build.make_zeros(shape),
            x,
        ]
        return build.make_concat(
            [self.choose_option(others), x, self.choose_option(others)][: self.draw_integer(2) + 1],
            axis,
        )

    def add_contract(self, x):
        sizes = dict(zip("abcde", (*x.shape, self.draw_integer(4)), strict=True))
        right, result = self.choose_option([("abde", "abce"), ("ebcd", "aecd"), ("cade", "ebac")])
        shape = [sizes[label] for label in right]
        other = self.choose_option(
            [self.choose_resized_node(shape), build.make_constant(self.draw_normal(*shape) / 2)]
        )
        return build.make_einsum(f"abcd,{right}->{result}", x, other)

    def add_conv(self, x):
        groups = self.choose_option([k for k in (1, 2, x.shape[1]) if x.shape[1] % k == 0])
        stride, dilation, kernel, output_size = (
            (self.draw_integer(k), self.draw_integer(k)) for k in (3, 2, 3, 5)
        )
        pad = self.draw_integer(3) - 1, self.draw_integer(3) - 1
        group_channels, other_group_channels = x.shape[1] // groups, self.draw_integer(3)
        if self.draw_integer(3) == 1:
            op = ir.Conv(
                self.draw_normal(x.shape[1], other_group_channels, *kernel) / 3,
                stride,
                dilation,
                pad,
                groups,
            )
            return build.make_conv_transpose(x, op, output_size)
        op = ir.Conv(
            self.draw_normal(other_group_channels * groups, group_channels, *kernel) / 3,
            stride,
            dilation,
            pad,
            groups,
        )
        return build.make_conv(x, op, output_size)

    def add_statistic(self, x):
        axes = self.draw_axes(self.draw_integer(3))
        groups = self.choose_option([k for k in (1, 2) if x.shape[axes[0]] % k == 0])
        options = [
            build.make_reduction(x, ir.Reduce(self.choose_option(["sum", "mean"]), axes)),
            build.make_node(ir.Normalize(axes, groups, 0.5), [x], x.shape),
            build.make_node(ir.Softmax(axes[0]), [x], x.shape),
        ]
        return self.choose_option(options)

    def build_network(self):
        builders = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        while len(self.nodes) < 14:
            node = self.choose_option(builders)(
                self.choose_option([self.nodes[-1]] * 3 + self.nodes[-3:])
            )
            if np.prod(node.shape) < 2000 and build.get_static_value(node) is None:
                self.nodes.append(node)
        x, last = self.nodes[0], self.nodes[-1]
        # With x itself in the result, neither the value nor the gradient is all rounding error.
        return ir.Network(
            x, build.make_concat([build.make_reshape(y, (1, -1)) for y in (x, last)], 1)
        )


@pytest.mark.parametrize("executor", EXECUTORS[1:])
@pytest.mark.parametrize("seed", range(100))
def test_executors_agree(seed, executor):
    network = RandomGraphBuilder(seed).build_network()
    inputs = generate_samples(network)
    expected = execute_network(network, "unsimplified", *inputs)
    for actual, reference in zip(
        execute_network(network, executor, *inputs), expected, strict=True
    ):
        assert_close(actual, reference, 1e-4)


@pytest.mark.parametrize("seed", range(100))
def test_vjp_matches_central_differences(seed):
    network = RandomGraphBuilder(seed).build_network()
    x, dy, t = generate_samples(network)
    _, dx = execute_network(network, "unsimplified", x, dy, t)
    direction = 1e-4 * generate_samples(network, seed=1)[0].astype(np.float64)
    y_plus, y_minus = (
        evaluate_graph([network.y], {network.x: x + step}, t)[0] for step in (direction, -direction)
    )
    projected_difference = dy * (y_plus - y_minus) / 2
    assert abs(projected_difference.sum() - (dx * direction).sum()) < 1e-3 * np.linalg.norm(
        projected_difference
    )


@pytest.mark.parametrize("seed", range(100))
def test_jvp_is_the_adjoint_of_the_vjp(seed):
    network = compile_network(RandomGraphBuilder(seed).build_network())
    (x, dx, _), (dy, *_), _ = generate_samples(network)
    assert_adjoint_identity(network, x, dx, dy)
