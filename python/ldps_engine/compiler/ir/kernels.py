"""Kernels, and the interface through which operators lower themselves to kernels."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from .graph import Node, Op, sort_topologically
from .shapes import Shape
from .views import Dims, StridedView

# A tensor in memory, or an element-wise expression of `Load`s that is not computed yet.
LoweredValue = StridedView | Node


@dataclass(frozen=True, eq=False)
class Load(Op):
    """A leaf of an element-wise expression. `view=None` reads the main operation's result."""

    view: StridedView | None


def make_load(view: StridedView | None) -> Node:
    return Node(Load(view), (), ())


def list_loaded_views(expressions: Sequence[Node]) -> list[StridedView]:
    """List the distinct views that `expressions` read."""
    ops = (node.op for node in sort_topologically(expressions))
    return list(dict.fromkeys(op.view for op in ops if isinstance(op, Load) and op.view))


@dataclass(eq=False)
class Kernel:
    """A reduction, or a main operation followed by an element-wise epilogue.

    The main operation is a GEMM, a convolution, a sparse product or none. The epilogue's views are
    in the order in which the main operation produces its `size` results.
    """

    kind: str
    name: str
    size: int
    flops: int = 0
    attributes: dict[str, Any] = field(default_factory=dict)
    operands: dict[str, StridedView] = field(default_factory=dict)
    results: dict[str, StridedView] = field(default_factory=dict)  # of a reduction
    stores: dict[StridedView, Node] = field(default_factory=dict)  # the epilogue, by destination

    @property
    def read_views(self) -> list[StridedView]:
        return [*self.operands.values(), *list_loaded_views(list(self.stores.values()))]

    @property
    def written_views(self) -> list[StridedView]:
        return [*self.results.values(), *self.stores]


class KernelBuilder(Protocol):
    """The state of lowering. A `node` argument must already be lowered."""

    values: dict[Node, LoweredValue]

    def get_nodes(self, op_type: type[Op]) -> list[Node]:
        """Return all nodes of the network with an operator of `op_type`, lowered or not."""

    def get_expression(self, node: Node) -> Node:
        """Return `node` as an element-wise expression, without computing it."""

    def get_view(self, node: Node) -> StridedView:
        """Return a view of `node`, computing its expression first if necessary."""

    def get_axis_dims(self, node: Node) -> tuple[StridedView, list[Dims]]:
        """Return a view of `node` and the dims of each axis, copying it if they do not split."""

    def get_strided_view(self, node: Node) -> tuple[StridedView, list[int]]:
        """Return a view of `node` and one stride per axis, copying it if necessary."""

    def get_broadcast_view(self, node: Node, shape: Shape) -> StridedView:
        """Return a view of `node` broadcast to `shape`."""

    def ensure_layout(self, node: Node, order: Sequence[int]) -> StridedView:
        """Return a dense view of `node` with its axes in `order`. Later consumers reuse a copy."""

    def copy_node(self, node: Node, destination: StridedView) -> StridedView:
        """Copy `node` to `destination`, and return `destination`."""

    def add_kernel(self, kernel: Kernel, result: StridedView | None = None) -> None:
        """Append `kernel`, whose main operation fills the buffer of `result`."""


@dataclass(frozen=True, eq=False)
class KernelOp(Op):
    """An operator that lowers directly to views and kernels."""

    def lower(self, node: Node, builder: KernelBuilder) -> LoweredValue:
        """Add the kernels of `node`, if any, to `builder`, and return its result."""
        raise NotImplementedError(f"{type(self).__name__} does not implement lower")
