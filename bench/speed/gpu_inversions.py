"""End-to-end GPU inversions with default settings: parity, latency, throughput, host time."""

import argparse
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from ldps_engine import Engine, Model, Observations, Posterior

from ..common.cases import draw_wells
from ..common.settings import BASE_SETTING
from .gpu_trace import record_trace

REPEAT_COUNT = 5
MAX_REPEATED_SECONDS = 3
PARITY_SAMPLE_COUNT = 4


def simulate_wells(engine: Engine) -> Observations:
    """Return noisy readings of `engine`'s surrogate on one sample of its prior."""
    [head] = engine.forward(engine.sample_prior(1, seed=1, steps=50))
    wells, _ = draw_wells(engine.model.manifest.grid, head, BASE_SETTING, np.random.default_rng(0))
    return wells


@dataclass(frozen=True)
class Timing:
    label: str
    invert: Callable[[], Posterior]
    seconds: float


def time_model(name: str, precision: str, sample_counts: list[int]) -> Iterator[Timing]:
    """Print the parity with the CPU of the model `name`, and its times at `sample_counts`."""
    model = Model.load(name)
    cpu, gpu = Engine(model, "cpu"), Engine(model, "cuda", precision)
    wells = simulate_wells(cpu)
    expected, actual = (engine.invert(wells, PARITY_SAMPLE_COUNT) for engine in (cpu, gpu))
    difference = np.sqrt(
        np.mean((actual.samples - expected.samples) ** 2) / np.mean(expected.std**2)
    )
    print(f"{gpu}: samples differ from the CPU's by {difference:.1e} posterior standard deviations")
    for sample_count in sample_counts:
        label, invert = f"{name}, samples={sample_count}", partial(gpu.invert, wells, sample_count)
        durations: list[float] = []
        while len(durations) < 2 or (
            len(durations) <= REPEAT_COUNT and sum(durations) < MAX_REPEATED_SECONDS
        ):
            start = time.perf_counter()
            posterior = invert()
            durations.append(time.perf_counter() - start)
        seconds = statistics.median(durations[1:])
        print(
            f"{label}: {1e3 * seconds:.1f} ms (first call {1e3 * durations[0]:.1f}), "
            f"{sample_count / seconds:,.0f} a second, χ²/N {posterior.chi2:.2f}"
        )
        yield Timing(label, invert, seconds)


def report_trace(timing: Timing, verbose: bool) -> None:
    """Print the fraction of `timing` in which the device is idle."""
    trace = record_trace(timing.invert)
    print(f"{timing.label}: {max(0, 1 - trace.device_seconds / timing.seconds):.0%} on the host")
    if verbose:
        totals: Counter[str] = Counter()
        counts = Counter(activity.name for activity in trace.activities)
        for activity in trace.activities:
            totals[activity.name] += activity.seconds
        for kernel, total in totals.most_common(8):
            print(f"  {1e3 * total:9.2f} ms {counts[kernel]:7} × {kernel[:110]}")


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.speed.gpu_inversions", description=__doc__)
    parser.add_argument("--models", nargs="+", default=["darcy-gaussian", "darcy-binary"])
    parser.add_argument("--samples", nargs="+", type=int, default=[1, 32, 1024, 4096])
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--verbose", action="store_true", help="list the slowest kernels")
    options = parser.parse_args()
    timings = [
        timing
        for name in options.models
        for timing in time_model(name, options.precision, options.samples)
    ]
    for timing in timings:  # last, since the profiler can slow later CUDA calls
        report_trace(timing, options.verbose)


if __name__ == "__main__":
    main()
