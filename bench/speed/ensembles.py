"""Scaling and start-up of inversions: `python -m bench.speed.ensembles`. Needs two idle cores."""

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import xarray

from ldps_engine import Engine, Observations

from ..common.cases import make_case
from ..common.engine_process import EngineProcess
from ..common.settings import BASE_SETTING
from ..common.tables import format_markdown_table
from ..common.timing import measure_median_seconds, measure_seconds
from .report import format_with_target
from .workloads import build_paper_workload

GAUSSIAN_MODEL, BINARY_MODEL = "darcy-gaussian", "darcy-binary"
MEMBER_COUNT = 32
# The paper's sampler has no setup cost to amortise, so a small ensemble suffices.
LDPS_MEMBER_COUNT = 2
ROUND_COUNT = 3

Row = tuple[str, str]  # the description of a measurement, and its formatted value


def measure_facies_samplers() -> Iterator[Row]:
    """Time the paper's sampler against the default. `bench.inversions` has the Gaussian prior's."""
    engine, wells = Engine(BINARY_MODEL, "cpu", threads=2), _draw_wells(BINARY_MODEL)
    default_seconds, ldps_seconds = measure_median_seconds(
        ROUND_COUNT,
        partial(engine.invert, wells, MEMBER_COUNT),
        partial(engine.invert, wells, LDPS_MEMBER_COUNT, sampler="ldps", check=False),
    )
    ldps_ms = 1e3 * ldps_seconds / LDPS_MEMBER_COUNT
    yield f"{BINARY_MODEL}: the paper's sampler, ms a sample in an ensemble", f"{ldps_ms:.0f}"
    yield (
        f"{BINARY_MODEL}: the paper's sampler's time over the default's",
        format_with_target(ldps_ms / (1e3 * default_seconds / MEMBER_COUNT), minimum=3),
    )


def measure_thread_scaling() -> Iterator[Row]:
    for model_name in (GAUSSIAN_MODEL, BINARY_MODEL):
        engines = [Engine(model_name, "cpu", threads=count) for count in (1, 2)]
        wells = _draw_wells(model_name)
        serial_seconds, parallel_seconds = measure_median_seconds(
            ROUND_COUNT, *(partial(engine.invert, wells, MEMBER_COUNT) for engine in engines)
        )
        yield (
            f"{model_name}: two threads' speed over one's, {MEMBER_COUNT} members",
            format_with_target(serial_seconds / parallel_seconds, minimum=1.8),
        )


def measure_oversubscription() -> Iterator[Row]:
    """Compare two concurrent two-thread processes with one.

    The step counts are fixed, so that a run is long beside the scheduler's time slices.
    """
    wells = _draw_wells(GAUSSIAN_MODEL)
    with ExitStack() as stack:
        processes = [stack.enter_context(EngineProcess(GAUSSIAN_MODEL, 2)) for _ in range(2)]

        def invert_concurrently(process_count: int, sample_count: int, step_count: int) -> None:
            for process in processes[:process_count]:
                process.submit(wells, sample_count, 0, steps=step_count)
            for process in processes[:process_count]:
                process.get_result()

        for sample_count, step_count in ((MEMBER_COUNT, 50), (1, 1000)):
            exclusive_seconds, contended_seconds = measure_median_seconds(
                ROUND_COUNT,
                *(partial(invert_concurrently, n, sample_count, step_count) for n in (1, 2)),
            )
            yield (
                f"Two processes' time over one's, samples={sample_count} (ideally 2)",
                f"{contended_seconds / exclusive_seconds:.2f}",
            )


def measure_sample_scaling() -> Iterator[Row]:
    wells = _draw_wells(GAUSSIAN_MODEL)
    for sample_count in (100, 1000, 10_000):
        with EngineProcess(GAUSSIAN_MODEL, 2) as process:
            process.submit(wells, sample_count, 0)
            result = process.get_result()
        overhead_mib = result.peak_mib - result.samples.nbytes / 2**20
        yield (
            f"{sample_count:,} samples: ms a sample, MiB beyond the fields",
            f"{1e3 * result.seconds / sample_count:.2f}, {overhead_mib:.0f}",
        )


def measure_startup(directory: Path) -> Iterator[Row]:
    """Time everything except sampling. Temporary files go to `directory`."""
    table_path, result_path = directory / "startup.csv", directory / "startup.nc"

    def measure_command_overhead(model_name: str) -> float:
        result_path.unlink(missing_ok=True)
        command = [sys.executable, "-m", "ldps_engine", "invert", table_path, "-m", model_name]
        command += ["--noise", "0.01", "-o", result_path, "--steps", "10", "--no-check"]
        seconds = measure_seconds(subprocess.run, command, check=True, capture_output=True)
        return seconds - xarray.load_dataset(result_path).seconds

    for model_name in (GAUSSIAN_MODEL, BINARY_MODEL):
        _write_wells(_draw_wells(model_name), table_path)
        seconds = statistics.median(
            measure_command_overhead(model_name) for _ in range(ROUND_COUNT)
        )
        yield (
            f"`ldps invert`, {model_name}: seconds outside sampling",
            format_with_target(seconds, maximum=1),
        )
    (seconds,) = measure_median_seconds(3, partial(Engine, build_paper_workload().model, "cpu"))
    yield "Seconds to compile and load the paper-size model", format_with_target(seconds, maximum=5)


def _draw_wells(model_name: str) -> Observations:
    return make_case(model_name, "test", 0, *BASE_SETTING).wells


def _write_wells(wells: Observations, table_path: Path) -> None:
    rows = np.column_stack([wells.x, wells.y, wells.value])
    np.savetxt(table_path, rows, delimiter=",", header="x,y,value", comments="")


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        rows = [
            *measure_facies_samplers(),
            *measure_thread_scaling(),
            *measure_oversubscription(),
            *measure_sample_scaling(),
            *measure_startup(Path(directory)),
        ]
    print(format_markdown_table(["On two cores", "Measured"], rows))


if __name__ == "__main__":
    main()
