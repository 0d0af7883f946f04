"""Wall-clock timing."""

import statistics
import time
from collections.abc import Callable


def measure_seconds(function: Callable[..., object], *args: object, **kwargs: object) -> float:
    """Return the duration of one call of `function(*args, **kwargs)`."""
    start = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - start


def measure_median_seconds(round_count: int, *functions: Callable[[], object]) -> list[float]:
    """Return the median duration of each of `functions`, interleaved over `round_count` rounds."""
    rounds = [[measure_seconds(function) for function in functions] for _ in range(round_count)]
    return [statistics.median(durations) for durations in zip(*rounds, strict=True)]
