"""Reshape, Transpose and Broadcast, which lower to views."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ....errors import ModelError
from ..folding import make_node
from ..graph import AnyArray, Node
from ..jvp_rules import LinearMap
from ..kernels import KernelBuilder, KernelOp, LoweredValue
from ..shapes import (
    Shape,
    broadcast_shapes,
    check_size,
    invert_permutation,
    normalize_axis,
    replace_sizes,
)


@dataclass(frozen=True, eq=False)
class Reshape(LinearMap, KernelOp):
    """A row-major reshape to the node's shape."""

    def evaluate(self, inputs: Sequence[AnyArray], shape: Shape) -> AnyArray:
        (x,) = inputs
        return x.reshape(len(x), *shape)

    def build_vjp(self, node: Node, cotangent: Node, input_index: int) -> Node:
        return make_reshape(cotangent, node.inputs[0].shape)

    def lower(self, node: Node, builder: KernelBuilder) -> LoweredValue:
        return builder.values[node.inputs[0]]


def make_reshape(x: Node, shape: Iterable[int]) -> Node:
    """Reshape `x` to `shape`, in which one size may be -1."""
    shape, element_count = tuple(shape), math.prod(x.shape)
    if shape.count(-1) == 1 and 0 not in shape:
        shape = replace_sizes(shape, [(shape.index(-1), element_count // -math.prod(shape))])
    if math.prod(shape) != element_count:
        raise ModelError(f"cannot reshape {x.shape} to {shape}; expected {element_count} elements")
    if shape != x.shape and isinstance(x.op, Reshape):
        x = x.inputs[0]
    return x if shape == x.shape else make_node(Reshape(), [x], shape)


def expand_rank(x: Node, rank: int) -> Node:
    """Prepend axes of size 1 to `x` until it has `rank` axes."""
    return make_reshape(x, (1,) * (rank - len(x.shape)) + x.shape)


@dataclass(frozen=True, eq=False)
class Transpose(LinearMap, KernelOp):
    """Axis i of the result is axis `perm[i]` of the input."""

    perm: Shape

    def evaluate(self, inputs: Sequence[AnyArray], shape: Shape) -> AnyArray:
        return inputs[0].transpose(0, *(axis + 1 for axis in self.perm))

    def build_vjp(self, node: Node, cotangent: Node, input_index: int) -> Node:
        return make_transpose(cotangent, invert_permutation(self.perm))

    def lower(self, node: Node, builder: KernelBuilder) -> LoweredValue:
        view, axis_dims = builder.get_axis_dims(node.inputs[0])
        return view.with_dims(dim for axis in self.perm for dim in axis_dims[axis])


def make_transpose(x: Node, perm: Iterable[int]) -> Node:
    perm = tuple(normalize_axis(axis, len(x.shape)) for axis in perm)
    if sorted(perm) != list(range(len(x.shape))):
        raise ModelError(f"perm={perm} does not permute the axes of shape {x.shape}")
    if isinstance(x.op, Transpose):
        perm, x = tuple(map(x.op.perm.__getitem__, perm)), x.inputs[0]
    if all(axis == i or x.shape[axis] == x.shape[i] == 1 for i, axis in enumerate(perm)):
        return x
    return make_node(Transpose(perm), [x], (x.shape[axis] for axis in perm))


@dataclass(frozen=True, eq=False)
class Broadcast(LinearMap, KernelOp):
    """Repeats axes of size 1 to the node's shape, at the same rank."""

    def evaluate(self, inputs: Sequence[AnyArray], shape: Shape) -> AnyArray:
        (x,) = inputs
        return np.broadcast_to(x, (len(x), *shape))

    def build_vjp(self, node: Node, cotangent: Node, input_index: int) -> Node:
        return cotangent  # the caller sums over the broadcast axes

    def lower(self, node: Node, builder: KernelBuilder) -> LoweredValue:
        return builder.get_broadcast_view(node.inputs[0], node.shape)


def make_broadcast(x: Node, shape: Iterable[int]) -> Node:
    shape = check_size(shape)
    if broadcast_shapes(x.shape, shape) != shape:
        raise ModelError(f"cannot broadcast {x.shape} to {shape}")
    x = expand_rank(x, len(shape))
    # A view of a Lookup is free, whereas a broadcast table would store every repetition.
    return x if x.shape == shape else make_node(Broadcast(), [x], shape, allow_lookup=False)
