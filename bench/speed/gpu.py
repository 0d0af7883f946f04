"""The GPU timings and profiles that bench/gpu_check.sh runs."""

import argparse
import gc
import json
import re
import sys
import traceback
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from ldps_engine import Engine
from ldps_engine.compiler.ir import Array
from ldps_engine.results.metrics import compute_relative_error

from ..common.tables import format_markdown_table
from ..common.timing import measure_median_seconds, measure_seconds
from .gpu_implementations import FAMILIES
from .gpu_trace import record_trace
from .implementation import MIN_ENGINE_STEP_COUNT, TIMESTEP, Implementation
from .pytorch_step import compute_reference_gradient
from .workloads import WORKLOADS, Workload

VECTOR_OPERATIONS_LABEL = "vector operations"  # in the rows of `Engine.profile`
NETWORK_KERNEL_PATTERN = r"^(void )?ldps::cuda::(gemm|map|reduce|sparse)"
MEASUREMENT_SECONDS = 0.2  # target duration of one timed run
GRADIENT_TOLERANCE = 0.15  # relative to PyTorch on the CPU in fp32
TABLE_HEADER = (
    "Case",
    "Implementation",
    "ms a step",
    "Speed over the best PyTorch",
    "Gradient's error",
)


def run_benchmark(options: argparse.Namespace) -> int:
    """Print one line of JSON per implementation and batch size. Return the number of failures."""
    failure_count = 0
    for workload_name in options.workloads:
        workload = WORKLOADS[workload_name]()
        expected_gradient = compute_reference_gradient(workload, workload.draw_latents(1), 1)
        for batch_size in options.batches:
            for label, create in FAMILIES[options.family](workload, options.device).items():
                record = {"case": f"{workload_name}, batch {batch_size}", "implementation": label}
                try:
                    latents = workload.draw_latents(batch_size)
                    record |= _measure_implementation(create(latents), expected_gradient)
                except Exception as error:  # continue with the other implementations
                    traceback.print_exc()
                    record["failure"] = type(error).__name__
                    failure_count += 1
                print(json.dumps(record), flush=True)
                gc.collect()
                torch.cuda.empty_cache()
    return failure_count


def print_table(options: argparse.Namespace) -> int:
    """Convert the output of `run_benchmark` on standard input to a Markdown table."""
    records_by_case = defaultdict(list)
    for record in (json.loads(line) for line in sys.stdin if line.startswith('{"case"')):
        records_by_case[record["case"]].append(record)
    rows = []
    for case, records in records_by_case.items():
        pytorch_seconds = [
            record["step_seconds"]
            for record in records
            if "step_seconds" in record and "PyTorch" in record["implementation"]
        ]
        for record in records:
            cells = [record.get("failure", ""), "", ""]
            if seconds := record.get("step_seconds"):
                speedup = f"{min(pytorch_seconds) / seconds:.2f}" if pytorch_seconds else ""
                cells = [f"{1e3 * seconds:.3f}", speedup, f"{record['gradient_error']:.1e}"]
            rows.append([case, record["implementation"], *cells])
    print(format_markdown_table(TABLE_HEADER, rows))
    return 0


def profile_kernels(options: argparse.Namespace) -> int:
    """Print the duration of each kernel in one guided step that a CUDA graph replays."""
    for workload, engine in _iter_engines(options.workloads, options.precision):
        launches = [
            (name, flop_count)
            for name, _, flop_count in engine.profile(workload.wells, 1)
            if name != VECTOR_OPERATIONS_LABEL
        ]
        for batch_size in options.batches:
            invert = partial(
                engine.invert, workload.wells, batch_size, sampler="ldps", steps=6, check=False
            )
            invert()
            kernels = [
                activity
                for activity in record_trace(invert).activities
                if re.search(NETWORK_KERNEL_PATTERN, activity.name)
            ]
            step_kernels = kernels[4 * len(launches) : 5 * len(launches)]  # the fifth step
            total_microseconds = 1e6 * sum(kernel.seconds for kernel in step_kernels)
            print(f"{engine}, batch {batch_size}: {total_microseconds:.0f} µs in networks")
            print("      µs   TFLOP/s")
            for (name, flop_count), kernel in zip(launches, step_kernels, strict=True):
                tflop_rate = batch_size * flop_count / max(kernel.seconds, 1e-9) / 1e12
                function_name = re.sub(r"void |ldps::|cuda::|\(ldps::cuda.*", "", kernel.name)
                print(f"{1e6 * kernel.seconds:8.1f}  {tflop_rate:8.2f}  {function_name}  {name}")
    return 0


def run_single_step(options: argparse.Namespace) -> int:
    """Compute one gradient per batch size, as the target of an external profiler."""
    for workload, engine in _iter_engines(options.workloads, "fp16"):
        for batch_size in options.batches:
            engine.misfit_gradient(workload.draw_latents(batch_size), TIMESTEP, workload.wells)
    return 0


def _measure_implementation(
    implementation: Implementation, expected_gradient: Array
) -> dict[str, Any]:
    """Verify the first sample's gradient against `expected_gradient`, then time a step."""
    error = compute_relative_error(implementation.compute_gradient()[:1], expected_gradient)
    if not error < GRADIENT_TOLERANCE:
        raise ArithmeticError(
            f"the gradient error is {error:.2g}; expected less than {GRADIENT_TOLERANCE}"
        )
    implementation.run_steps(5)  # records the CUDA graphs
    estimated_seconds = measure_seconds(implementation.run_steps, 5) / 5
    step_count = int(np.clip(MEASUREMENT_SECONDS / estimated_seconds, MIN_ENGINE_STEP_COUNT, 1000))
    (seconds,) = measure_median_seconds(3, partial(implementation.run_steps, step_count))
    return {"step_seconds": seconds / step_count, "gradient_error": error}


def _iter_engines(workload_names: list[str], precision: str) -> Iterator[tuple[Workload, Engine]]:
    for name in workload_names:
        workload = WORKLOADS[name]()
        yield workload, Engine(workload.model, "cuda", precision)


def main() -> int:
    commands = {
        "benchmark": run_benchmark,
        "table": print_table,
        "profile": profile_kernels,
        "step": run_single_step,
    }
    parser = argparse.ArgumentParser("python -m bench.speed.gpu", description=__doc__)
    parser.add_argument("command", choices=commands)
    parser.add_argument("--family", choices=FAMILIES, default="native", help="what to benchmark")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=["shipped", "paper"])
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 32, 256])
    parser.add_argument("--precision", default="fp16", help="for the profile command")
    parser.add_argument("--device", default="cuda", help="for PyTorch; cpu tests without a GPU")
    options = parser.parse_args()
    return commands[options.command](options)


if __name__ == "__main__":
    sys.exit(main())
