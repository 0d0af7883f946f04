"""Keeps the cyclic garbage collector from traversing imported modules, which never become garbage.

Without this, collections during imports and at exit take about a quarter of a short command's time.
"""

import atexit
import gc
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

FIRST_THRESHOLD = 500_000  # container objects; a command's imports create fewer, but for PyTorch


@contextmanager
def defer_garbage_collection() -> Iterator[None]:
    """Delay the first collection in the block, and skip those of the interpreter's shutdown."""
    thresholds = gc.get_threshold()

    def restore_thresholds(*_: object) -> None:
        gc.set_threshold(*thresholds)

    atexit.unregister(_skip_final_collections)
    atexit.register(_skip_final_collections)
    gc.set_threshold(FIRST_THRESHOLD)
    gc.callbacks.append(restore_thresholds)
    try:
        yield
    finally:
        gc.callbacks.remove(restore_thresholds)
        restore_thresholds()


def _skip_final_collections() -> None:
    # A frozen cycle is never finalized. A Python simulator's module is one, and may hold a file.
    file_types = {io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom}
    for file in [item for item in gc.get_objects() if type(item) in file_types]:
        with suppress(OSError, ValueError):  # it is closed or detached, or its pipe is
            file.flush()
    if "torch" not in sys.modules:  # its nanobind extensions report every uncollected type
        gc.freeze()
