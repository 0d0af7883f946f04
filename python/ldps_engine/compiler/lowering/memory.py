"""Memory planning: assigns every buffer an offset at compile time."""

from itertools import chain

from ..ir.kernels import Kernel
from ..ir.views import Buffer

CACHE_LINE_FLOATS = 16


def _get_padded_size(buffer: Buffer) -> int:
    # The extra cache line maps buffers with power-of-two sizes to different cache sets.
    return (-(-buffer.size // CACHE_LINE_FLOATS) + 1) * CACHE_LINE_FLOATS


def allocate_saved(forward: list[Kernel], *derivatives: list[Kernel]) -> int:
    """Move the buffers that `forward` writes and `derivatives` read to the "saved" space.

    Returns the size of that space, in floats.
    """
    read_buffers = {view.buffer for kernel in chain(*derivatives) for view in kernel.read_views}
    total_size = 0
    for kernel in forward:
        for buffer in (view.buffer for view in kernel.written_views):
            if buffer.space == "scratch" and buffer in read_buffers:
                buffer.space, buffer.offset = "saved", total_size
                total_size += _get_padded_size(buffer)
    return total_size


def allocate_scratch(kernels: list[Kernel]) -> int:
    """Assign offsets to the scratch buffers of `kernels`, and return the peak size in floats.

    Allocation is first-fit, so that the same few addresses stay in cache.
    """
    buffers_by_kernel = [
        [
            view.buffer
            for view in kernel.read_views + kernel.written_views
            if view.buffer.space == "scratch"
        ]
        for kernel in kernels
    ]
    last_use = {buffer: i for i, buffers in enumerate(buffers_by_kernel) for buffer in buffers}
    live_buffers: list[Buffer] = []
    peak_size = 0
    for kernel_index, buffers in enumerate(buffers_by_kernel):
        for buffer in buffers:
            if buffer in live_buffers:
                continue
            buffer.offset = 0
            for other in sorted(live_buffers, key=lambda live: live.offset):
                if buffer.offset + _get_padded_size(buffer) <= other.offset:
                    break
                buffer.offset = other.offset + _get_padded_size(other)
            live_buffers.append(buffer)
            peak_size = max(peak_size, buffer.offset + _get_padded_size(buffer))
        live_buffers = [buffer for buffer in live_buffers if last_use[buffer] > kernel_index]
    return peak_size
