"""Time and memory of the flow solver's gradient on one core, beside SciPy's sparse LU."""

import argparse
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
from threadpoolctl import threadpool_limits

from ldps_engine import _runtime
from ldps_engine.flow_solver import FlowSolver
from ldps_export.darcy import Array

from ..common.engine_worker import read_peak_memory_mib
from ..common.tables import Cell, format_markdown_table
from .flow_scipy import SETTINGS, ScipyFlow
from .flow_workloads import FlowWorkload
from .report import format_with_target

TARGET_WORKLOAD, MAX_MILLISECONDS, MIN_SPEEDUP = FlowWorkload(128), 1.5, 10
WORKLOADS = (
    TARGET_WORKLOAD,
    FlowWorkload(32),
    FlowWorkload(64),
    FlowWorkload(317),
    FlowWorkload(60, 7),
    FlowWorkload(142, 5),
    FlowWorkload(128, is_unconfined=True),
    FlowWorkload(317, is_unconfined=True),
    FlowWorkload(142, 5, is_unconfined=True),
    FlowWorkload(128, step_count=100),
    FlowWorkload(317, step_count=100),
    FlowWorkload(142, 5, step_count=100),
    FlowWorkload(128, is_unconfined=True, step_count=100),
)
MAX_GRADIENT_ERROR = 1e-3
# Calls are repeated for this long; one that takes longer is timed once, with its page faults.
MIN_TIMING_SECONDS = 1.0
HEADER = (
    "Problem",
    "Cells",
    "Set-up, s",
    "Gradient, ms a sample",
    "Peak MiB",
    "SciPy, ms",
    "× SciPy",
    "Gradient difference",
)


def _measure_cpu_seconds(function: Callable[[], object], duration: float) -> float:
    """Return the median CPU time of calls of `function`, repeated for `duration` seconds."""
    seconds: list[float] = []
    while not seconds or sum(seconds) < duration:
        start = time.process_time()
        function()
        seconds.append(time.process_time() - start)
    return statistics.median(seconds)


def _compute_relative_error(actual: Array, expected: Array) -> float:
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def _measure_scipy(baseline: ScipyFlow, field: Array, cotangent: Array) -> tuple[float, Array]:
    """Return the seconds of the fastest accurate setting, and the gradient in fp64."""
    candidates, expected = [], None
    for settings in SETTINGS:
        call = partial(baseline.compute_gradient, field, cotangent, **settings)
        start = time.process_time()
        gradient = call()[1]
        seconds = time.process_time() - start
        expected = gradient if expected is None else expected
        if _compute_relative_error(gradient, expected) <= MAX_GRADIENT_ERROR:
            is_repeated = seconds < MIN_TIMING_SECONDS / 4
            candidates.append(_measure_cpu_seconds(call, 4 * seconds) if is_repeated else seconds)
    assert expected is not None
    return min(candidates), expected


def measure_workload(workload: FlowWorkload, isa: str) -> list[Cell]:
    """Return a row under HEADER. The peak memory is valid only in a new process."""
    problem, rng = workload.build_problem(), np.random.default_rng(0)
    fields = workload.draw_fields(16, rng)
    cotangent = rng.normal(size=problem.state_size)

    initial_mib, start = read_peak_memory_mib(), time.process_time()
    solver = FlowSolver(problem, threads=1, isa=isa)
    setup_seconds = time.process_time() - start
    fields = fields[: solver.lane_count]
    cotangents, gradient = np.tile(cotangent, (len(fields), 1)), np.empty(problem.theta_size)

    def compute_gradients() -> None:
        solution = solver.solve(fields)  # never from earlier heads
        if any(solution.status != "valid"):
            raise RuntimeError(f"{workload.name}: the samples' status is {solution.status}")
        gradient[:] = solution.vjp(cotangents)[0]

    milliseconds = 1e3 * _measure_cpu_seconds(compute_gradients, MIN_TIMING_SECONDS) / len(fields)
    is_target = workload == TARGET_WORKLOAD
    row: list[Cell] = [
        workload.name,
        f"{problem.theta_size:,}",
        setup_seconds,
        format_with_target(milliseconds, maximum=MAX_MILLISECONDS) if is_target else milliseconds,
        f"{read_peak_memory_mib() - initial_mib:,.0f}",
    ]
    if workload.is_unconfined or workload.step_count:
        return [*row, None, None, None]
    scipy_seconds, expected = _measure_scipy(ScipyFlow(problem), fields[0], cotangent)
    return [
        *row,
        1e3 * scipy_seconds,
        format_with_target(1e3 * scipy_seconds / milliseconds, MIN_SPEEDUP if is_target else 0),
        f"{_compute_relative_error(gradient, expected):.0e}",
    ]


def _limit_threads() -> None:
    """Limit the BLAS libraries that importing this module has loaded to one thread."""
    threadpool_limits(1)


def main() -> None:
    isas = _runtime.isas()
    parser = argparse.ArgumentParser("python -m bench.speed.flow", description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="only problems whose name has this")
    parser.add_argument("--isa", choices=isas, default="avx2" if "avx2" in isas else isas[0])
    options = parser.parse_args()
    workloads = [workload for workload in WORKLOADS if options.filter in workload.name]
    if not workloads:
        parser.error(f"no problem's name contains {options.filter!r}")

    print(f"One {options.isa} core, with a sample in each lane. Memory is that of all lanes.\n")
    print(format_markdown_table(HEADER, []), flush=True)
    for workload in workloads:
        with ProcessPoolExecutor(1, get_context("spawn"), _limit_threads) as executor:
            row = executor.submit(measure_workload, workload, options.isa).result()
        print(format_markdown_table(HEADER, [row]).splitlines()[-1], flush=True)


if __name__ == "__main__":
    main()
