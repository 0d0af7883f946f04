"""A thread pool with a progress bar."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from rich.console import Console
from rich.progress import track


def map_in_threads[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    worker_count: int,
    label: str = "Working",
) -> list[Result]:
    """Apply `function` to `items`, in order. Threads suffice: the engine releases the GIL."""
    pool, console = ThreadPoolExecutor(worker_count), Console(stderr=True)
    try:
        futures = [pool.submit(function, item) for item in items]
        tracked_futures = track(
            futures, label, console=console, transient=True, disable=not console.is_terminal
        )
        return [future.result() for future in tracked_futures]
    finally:
        pool.shutdown(cancel_futures=True)
