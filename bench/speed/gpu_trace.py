"""A timeline of all GPU work in this process, from CUPTI through PyTorch's profiler."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile


@dataclass(frozen=True)
class Activity:
    name: str  # of a kernel, a copy or a memset
    seconds: float  # excludes any overlap with earlier activities


@dataclass(frozen=True)
class Trace:
    seconds: float  # wall time, with the profiler's overhead
    activities: list[Activity]

    @property
    def device_seconds(self) -> float:
        return sum(activity.seconds for activity in self.activities)


def record_trace(function: Callable[[], object]) -> Trace:
    """Run `function`, which must wait for the device before it returns."""
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        start = time.perf_counter()
        function()
        seconds = time.perf_counter() - start
    events = profiler.profiler.kineto_results.events()
    intervals = sorted(
        (event.end_ns(), event.start_ns(), event.name())
        for event in events
        if event.device_type() == DeviceType.CUDA
    )
    activities, previous_end = [], 0
    for end_ns, start_ns, name in intervals:
        activities.append(Activity(name, 1e-9 * (end_ns - max(start_ns, previous_end))))
        previous_end = end_ns
    return Trace(seconds, activities)
