"""Fusion of element-wise expressions into the kernel that produces their last operand."""

import math

from ..ir import Node, rewrite_graph
from ..ir.kernels import Kernel, Load, list_loaded_views, make_load
from ..ir.views import (
    Buffer,
    StridedView,
    allocate_view,
    get_memory_order,
    make_dense_view,
    permute_view,
)


class Program:
    """A list of kernels in execution order."""

    def __init__(self) -> None:
        self.kernels: list[Kernel] = []
        self._last_writer: dict[Buffer, int] = {}  # an index into `kernels`

    def add_kernel(self, kernel: Kernel, result: Buffer | None = None) -> None:
        """Append `kernel`, whose main operation, if any, fills `result`."""
        if result:
            kernel.stores[make_dense_view(result)] = make_load(None)
        self._last_writer |= {view.buffer: len(self.kernels) for view in kernel.written_views}
        self.kernels.append(kernel)

    def add_expression(
        self, expression: Node, size: int, destination: StridedView | None = None
    ) -> StridedView:
        """Compute the `size` elements of `expression` into `destination`, and return that view.

        The default `destination` is a new buffer in the memory order of an operand.
        """
        views = list_loaded_views([expression])
        producer_index = max(self._last_writer.get(view.buffer, -1) for view in views)
        for view in views:
            if self._last_writer.get(view.buffer) == producer_index and view.covers_buffer:
                kernel = self.kernels[producer_index]
                can_fuse = kernel.size == size == view.buffer.size and kernel.kind != "reduction"
                if can_fuse and (
                    result := self._fuse_expression(producer_index, expression, destination, view)
                ):
                    return result

        self.kernels.append(Kernel("map", "map", size))
        kernel_index, preferred = len(self.kernels) - 1, max(views, key=_rank_operand)
        for layout in (destination or preferred, preferred, make_dense_view(Buffer(size))):
            if result := self._fuse_expression(kernel_index, expression, destination, layout):
                return result
        raise AssertionError("every view can be traversed in row-major order")

    def _fuse_expression(
        self,
        kernel_index: int,
        expression: Node,
        destination: StridedView | None,
        layout: StridedView,
    ) -> StridedView | None:
        """Add `expression` to a kernel's epilogue, traversed in the memory order of `layout`.

        Returns the destination, or None if a view cannot be traversed in that order.
        """
        kernel = self.kernels[kernel_index]
        sizes = [size for size, _ in layout.dims]
        order = get_memory_order([(dim,) for dim in layout.dims])
        destination = destination or allocate_view(sizes, order)
        store_view = permute_view(destination, sizes, order)
        leaves: dict[StridedView, Node] = {}
        for view in list_loaded_views([expression]):
            permuted = permute_view(view, sizes, order)
            if permuted is None:
                return None
            if self._last_writer.get(view.buffer) != kernel_index:
                leaves[view] = make_load(permuted)
            elif permuted in kernel.stores:
                leaves[view] = kernel.stores[permuted]
            else:  # this kernel produces the element, but in a different tile
                return None
        if store_view is None:
            return None

        def replace_leaf(node: Node) -> Node:
            return leaves[node.op.view] if isinstance(node.op, Load) and node.op.view else node

        (kernel.stores[store_view],) = rewrite_graph([expression], replace_leaf)
        previous_writer = self._last_writer.get(destination.buffer, -1)
        self._last_writer[destination.buffer] = max(kernel_index, previous_writer)
        return destination


def _rank_operand(view: StridedView) -> tuple[int, bool]:
    """Prefer large operands. Constants lose ties, because they can be packed in any order."""
    distinct_element_count = math.prod(size for size, stride in view.dims if stride)
    return distinct_element_count, view.buffer.space != "constant"


def traverse_in_store_order(kernel: Kernel) -> None:
    """Reorder an element-wise `kernel` whose only store is a transpose, to transpose its loads.

    A backend can transpose a load in blocks, but it scatters a store element by element.
    """
    if kernel.kind != "map" or len(kernel.stores) != 1:
        return
    ((store_view, expression),) = kernel.stores.items()
    if not store_view.dims or store_view.dims[-1][1] == 1:
        return
    sizes = [size for size, _ in store_view.dims]
    order = get_memory_order([(dim,) for dim in store_view.dims])
    permuted = {
        view: permuted_view
        for view in (store_view, *kernel.read_views)
        if (permuted_view := permute_view(view, sizes, order))
    }
    if not all(view in permuted for view in kernel.read_views):
        return

    def replace_leaf(node: Node) -> Node:
        op = node.op
        return make_load(permuted[op.view]) if isinstance(op, Load) and op.view else node

    kernel.stores = {permuted[store_view]: rewrite_graph([expression], replace_leaf)[0]}


def remove_dead_stores(kernels: list[Kernel], live_buffers: set[Buffer]) -> list[Kernel]:
    """Remove the stores and kernels that do not contribute to `live_buffers`.

    Adds the buffers that the remaining kernels read to `live_buffers`.
    """
    live_kernels = []
    for kernel in reversed(kernels):
        kernel.stores = {
            view: value for view, value in kernel.stores.items() if view.buffer in live_buffers
        }
        if any(view.buffer in live_buffers for view in kernel.written_views):
            live_buffers.update(view.buffer for view in kernel.read_views)
            live_kernels.append(kernel)
    return live_kernels[::-1]
