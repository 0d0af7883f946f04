"""Seeded random graphs that exercise every kind of kernel.

Each `add_` function builds a node from the last node `x` and the list of all nodes so far.
"""

import numpy as np

from ldps_engine.compiler import ir
from ldps_engine.compiler.autodiff.gradients import differentiate_network
from ldps_engine.compiler.ir import build

CHANNEL_COUNTS = [1, 2, 3, 4, 8, 12, 16, 17, 32, 40, 70]


def draw_normal(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def add_convolution(rng, x, _):
    channels = x.shape[1]
    groups = rng.choice([1, 1, 1, channels, np.gcd(channels, 4)]).item()
    output_channels = channels if groups > 1 else rng.choice(CHANNEL_COUNTS).item()
    kernel, stride, dilation = (3, 3), (1, 1), (1, 1)
    if rng.random() < 0.5:
        kernel, stride, dilation = (
            tuple(rng.integers(1, limit, 2).tolist()) for limit in (5, 3, 3)
        )
    spans = [(taps - 1) * spacing + 1 for taps, spacing in zip(kernel, dilation, strict=True)]
    pad = tuple(rng.integers(span // 2 + 1).item() for span in spans)
    output_size = [
        max(1, (size + 2 * padding - span) // step + 1)
        for size, padding, span, step in zip(x.shape[2:], pad, spans, stride, strict=True)
    ]
    weight = draw_normal(rng, output_channels, channels // groups, *kernel)
    weight /= np.sqrt(weight[0].size)
    return build.make_conv(x, ir.Conv(weight, stride, dilation, pad, groups), output_size)


def add_activation(rng, x, _):
    return build.apply_op(
        rng.choice(["silu", "gelu", "tanh", "sigmoid", "softplus", "sin"]).item(), x
    )


def add_constant_operand(rng, x, _):
    shape = [size if rng.random() < 0.5 else 1 for size in x.shape]
    return build.apply_op(
        rng.choice(["add", "mul", "sub"]).item(), x, build.make_constant(draw_normal(rng, *shape))
    )


def add_skip_connection(rng, x, nodes):
    candidates = [node for node in nodes if node.shape == x.shape]
    return build.apply_op(
        rng.choice(["add", "mul"]).item(), x, candidates[rng.integers(len(candidates))]
    )


def add_concat(rng, x, nodes):
    axis = rng.integers(1, 4).item()
    candidates = [
        node
        for node in nodes
        if np.array_equal(np.delete(node.shape, axis), np.delete(x.shape, axis))
    ]
    return build.make_concat([x, candidates[rng.integers(len(candidates))]], axis)


def add_transpose(rng, x, _):
    return build.make_transpose(x, [0, *(1 + rng.permutation(3)).tolist()])


def add_reshape(rng, x, _):
    return build.make_reshape(x, [1, *rng.permutation(x.shape[1:]).tolist()])


def add_pixel_shuffle(rng, x, _):
    _, channels, height, width = x.shape
    if channels % 4:
        return x
    y = build.make_transpose(
        build.make_reshape(x, (1, channels // 4, 2, 2, height, width)), (0, 1, 4, 2, 5, 3)
    )
    return build.make_reshape(y, (1, channels // 4, 2 * height, 2 * width))


def add_selection(rng, x, _):
    axis = rng.integers(1, 4).item()
    indices = np.arange(x.shape[axis])
    options = (
        indices[::-1],
        indices[len(indices) // 3 :: 2],
        indices.repeat(2),
        np.r_[-1, indices, 0, -1],
    )
    return build.make_selection(x, axis, options[rng.integers(4)])


def add_linear(rng, x, _):
    axes = sorted(rng.choice([1, 2, 3], rng.integers(1, 3), replace=False).tolist())
    sizes = [x.shape[axis] for axis in axes]
    matrix = draw_normal(rng, *rng.integers(1, 20, len(axes)), *sizes) / np.sqrt(np.prod(sizes))
    return build.make_linear(x, axes, matrix)


def add_channel_mixing(rng, x, _):
    weight = draw_normal(rng, x.shape[1], rng.choice(CHANNEL_COUNTS), *x.shape[2:]) / np.sqrt(
        x.shape[1]
    )
    return build.make_einsum("bihw,iohw->bohw", x, build.make_constant(weight))


def add_attention(rng, x, _):
    scores = build.apply_op("mul", build.make_einsum("bchw,bcgw->bchg", x, x), 0.3 / x.shape[3])
    return build.make_einsum("bchg,bcgw->bchw", ir.Node(ir.Softmax(3), (scores,), scores.shape), x)


def add_normalization(rng, x, _):
    axes, groups = [((1, 2, 3), np.gcd(x.shape[1], 4).item()), ((2, 3), 1), ((1,), 1), ((3,), 1)][
        rng.integers(4)
    ]
    return ir.Node(ir.Normalize(axes, groups, 0.1), (x,), x.shape)


def add_broadcast_mean(rng, x, _):
    axes = tuple(sorted(rng.choice([1, 2, 3], rng.integers(1, 4), replace=False).tolist()))
    return build.apply_op(
        "add", build.apply_op("tanh", build.make_reduction(x, ir.Reduce("mean", axes))), x
    )


LAYER_BUILDERS = [add_convolution] * 4 + [
    add_activation,
    add_constant_operand,
    add_skip_connection,
] * 2
LAYER_BUILDERS += [
    add_concat,
    add_transpose,
    add_reshape,
    add_pixel_shuffle,
    add_selection,
    add_linear,
    add_channel_mixing,
    add_attention,
    add_normalization,
    add_broadcast_mean,
]


def build_random_network(rng):
    nodes = [
        ir.Node(
            ir.Input("x"), (), (1, *map(int, (rng.choice(CHANNEL_COUNTS), *rng.integers(3, 30, 2))))
        )
    ]
    for _ in range(rng.integers(1, 10)):
        node = LAYER_BUILDERS[rng.integers(len(LAYER_BUILDERS))](rng, nodes[-1], nodes)
        if np.prod(node.shape) <= 60_000:
            nodes.append(node)
    return differentiate_network(ir.Network(nodes[0], nodes[-1]))
