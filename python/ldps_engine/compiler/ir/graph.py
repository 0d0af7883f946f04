"""Nodes, the operator interface, leaf operators and graph traversal."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .shapes import Shape

Array = NDArray[np.float32]
AnyArray = NDArray[Any]


@dataclass(frozen=True, eq=False)
class Op:
    """The base class of operators. An instance holds attributes, which include any weights.

    An operator with inputs implements `evaluate`, `build_vjp`, `build_jvp` and either `decompose`
    or, as a `KernelOp`, `lower`. `LinearMap` and `SymmetricJacobian` supply common JVP rules. In
    each method, `node` is a node whose operator is `self`.
    """

    def evaluate(self, inputs: Sequence[AnyArray], shape: Shape) -> AnyArray:
        """Compute the result of shape `shape` from `inputs` in NumPy: the reference definition.

        Every array has an extra leading axis for samples or steps. That axis has size 1 if the
        value is the same for all of them.
        """
        raise NotImplementedError(f"{type(self).__name__} does not implement evaluate")

    def get_differentiable_inputs(self, node: "Node") -> range:
        """Return the indices of the inputs of `node` that have a tangent and a cotangent."""
        return range(len(node.inputs))

    def build_vjp(self, node: "Node", cotangent: "Node", input_index: int) -> "Node":
        """Build the contribution of `node`'s `cotangent` to that of input `input_index`.

        The caller sums the result over the axes along which that input was broadcast.
        """
        raise NotImplementedError(f"{type(self).__name__} does not implement build_vjp")

    def build_jvp(self, node: "Node", tangents: Mapping[int, "Node"]) -> "Node":
        """Build the tangent of `node` from the nonzero `tangents` of its inputs, by input index.

        The caller broadcasts the result to the shape of `node`. The rule should read only those
        forward values that `build_vjp` reads, so that the forward program saves no more.
        """
        raise NotImplementedError(f"{type(self).__name__} does not implement build_jvp")

    def decompose(self, node: "Node") -> "Node":
        """Rewrite `node` in terms of operators that have kernels. By default it is unchanged."""
        return node

    def count_multiply_adds(self, node: "Node") -> int:
        """Count the multiply-adds of `node`'s matrix products. Element-wise work is excluded."""
        return 0


@dataclass(frozen=True, eq=False)
class Input(Op):
    name: str


@dataclass(frozen=True, eq=False)
class Const(Op):
    value: Array


@dataclass(frozen=True, eq=False)
class Lookup(Op):
    """Row `t` of `table` (steps, *shape): a precomputed function of the diffusion step alone."""

    table: Array


@dataclass(frozen=True, eq=False)
class Node:
    """An application of `op` with one float32 result. Nodes compare by identity."""

    op: Op
    inputs: tuple["Node", ...]
    shape: Shape


@dataclass(frozen=True)
class Network:
    """y = f(x) and, once differentiated, dx = Jᵀ dy and optionally y_tangent = J x_tangent.

    `dx` and `y_tangent` may read any node that `y` reads.
    """

    x: Node
    y: Node
    dy: Node | None = None
    dx: Node | None = None
    x_tangent: Node | None = None
    y_tangent: Node | None = None

    @property
    def programs(self) -> dict[str, tuple[Node, Node]]:
        """The input and the output of each program that the network has, by its name in a plan."""
        candidates = {
            "forward": (self.x, self.y),
            "vjp": (self.dy, self.dx),
            "jvp": (self.x_tangent, self.y_tangent),
        }
        return {name: (x, y) for name, (x, y) in candidates.items() if x and y}


def sort_topologically(outputs: Iterable[Node]) -> list[Node]:
    """List `outputs` and all their dependencies, with each node after its inputs."""
    visited: dict[Node, None] = {}
    # An explicit stack, because graphs can be deeper than Python's recursion limit.
    stack = [(node, False) for node in reversed(list(outputs))]
    while stack:
        node, inputs_visited = stack.pop()
        if inputs_visited:
            visited[node] = None
        elif node not in visited:
            stack.append((node, True))
            stack.extend((source, False) for source in reversed(node.inputs))
    return list(visited)


def rewrite_graph(outputs: Iterable[Node], rule: Callable[[Node], Node]) -> list[Node]:
    """Replace each node of the graph of `outputs` by `rule(node)`, after replacing its inputs."""
    outputs = list(outputs)
    replacements: dict[Node, Node] = {}
    for node in sort_topologically(outputs):
        inputs = tuple(replacements[source] for source in node.inputs)
        updated = node if inputs == node.inputs else Node(node.op, inputs, node.shape)
        replacements[node] = rule(updated)
    return [replacements[node] for node in outputs]
