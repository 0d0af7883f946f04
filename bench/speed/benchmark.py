"""Times one configuration, in a separate process because libraries select their ISA on import.

python -m bench.speed.benchmark CONFIG_JSON RESULT_PATH time|warm
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from ldps_engine import Engine, _runtime
from ldps_engine.compiler import ir
from ldps_engine.compiler.autodiff.gradients import differentiate_network
from ldps_engine.compiler.codegen.plan import write_plan
from ldps_engine.compiler.ir import Array, build
from ldps_engine.results.metrics import compute_relative_error

from ..common.timing import measure_seconds
from .configurations import ENGINE_NAME, Configuration
from .implementation import MIN_ENGINE_STEP_COUNT, Implementation, wrap_engine
from .onnx_step import iter_onnx_implementations
from .pytorch_step import compute_reference_gradient, iter_pytorch_implementations
from .workloads import WORKLOADS, Workload

ROUND_COUNT = 5
MEASUREMENT_SECONDS = 0.3  # target duration of one implementation in one round
COOLDOWN_SECONDS = 0.05  # lets the previous implementation's threads stop spinning
GRADIENT_TOLERANCE = {"fp32": 1e-4, "bf16": 0.1}  # relative to eager PyTorch in fp32

# Runs one guided step, and prints the peak resident memory in KiB.
_STARTUP_SCRIPT = """
import sys
from ldps_engine import Engine, Observations
path, precision, thread_count, isa, batch_size = sys.argv[1:]
engine = Engine(path, "cpu", precision, int(thread_count), isa=isa or None)
wells = Observations(x=[0.5], y=[0.5], value=[0.05], noise=0.01)
engine.invert(wells, int(batch_size), sampler="ldps", steps=1, check=False)
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


class _Candidate(NamedTuple):
    implementation: Implementation
    step_seconds: float  # preliminary estimate
    gradient_error: float


def run_benchmark(config: Configuration) -> dict[str, Any]:
    """Time the fastest variant of each implementation on `config`, in interleaved rounds."""
    workload = WORKLOADS[config.workload]()
    latents = workload.draw_latents(config.batch_size)
    expected_gradient = compute_reference_gradient(workload, latents, config.thread_count)
    peak_flop_rate = _measure_peak_flop_rate(config)
    candidates = _select_fastest_variants(workload, config, latents, expected_gradient)

    durations: dict[str, list[float]] = {name: [] for name in candidates}
    for _ in range(ROUND_COUNT):
        for name, candidate in candidates.items():
            min_step_count = MIN_ENGINE_STEP_COUNT if name == ENGINE_NAME else 1
            step_count = _choose_step_count(candidate.step_seconds, min_step_count, 1000)
            durations[name].append(_measure_step_seconds(candidate.implementation, step_count))
    return {
        "flops": sum(Engine(workload.model, "cpu", "fp32", 1).flops.values()),
        "peak_flop_rate": peak_flop_rate,
        **_measure_startup(workload, config),
        "implementations": {
            name: {
                "step_seconds": statistics.median(durations[name]),
                "variant": candidate.implementation.variant,
                "gradient_error": candidate.gradient_error,
            }
            for name, candidate in candidates.items()
        },
    }


def fill_compile_cache(config: Configuration) -> None:
    """Run `torch.compile` once on `config`, so that a later benchmark finds its kernels cached."""
    workload = WORKLOADS[config.workload]()
    latents = workload.draw_latents(config.batch_size)
    for implementation in iter_pytorch_implementations(workload, config, latents):
        if implementation.name == "torch.compile":
            implementation.compute_gradient()


def _iter_implementations(
    workload: Workload, config: Configuration, latents: Array
) -> Iterator[Implementation]:
    engine = Engine(workload.model, "cpu", config.precision, config.thread_count, isa=config.isa)
    yield wrap_engine(engine, workload.wells, latents)
    yield from iter_pytorch_implementations(workload, config, latents)
    yield from iter_onnx_implementations(workload, config, latents)


def _select_fastest_variants(
    workload: Workload, config: Configuration, latents: Array, expected_gradient: Array
) -> dict[str, _Candidate]:
    """Verify and briefly time every variant. Retaining only the fastest bounds the memory."""
    fastest: dict[str, _Candidate] = {}
    tolerance = GRADIENT_TOLERANCE[config.precision]
    for implementation in _iter_implementations(workload, config, latents):
        name = implementation.name
        error = compute_relative_error(implementation.compute_gradient(), expected_gradient)
        if not error < tolerance:
            raise SystemExit(
                f"{name} ({implementation.variant}) has a gradient error of {error:.2g}; "
                f"expected less than {tolerance:g}"
            )
        seconds = _measure_step_seconds(implementation, 1)
        step_count = _choose_step_count(seconds, 1, 50)
        seconds = min(seconds, _measure_step_seconds(implementation, step_count))
        if name not in fastest or seconds < fastest[name].step_seconds:
            fastest[name] = _Candidate(implementation, seconds, error)
    return fastest


def _choose_step_count(step_seconds: float, minimum: int, maximum: int) -> int:
    return max(minimum, min(maximum, int(MEASUREMENT_SECONDS / step_seconds)))


def _measure_step_seconds(implementation: Implementation, step_count: int) -> float:
    time.sleep(COOLDOWN_SECONDS)
    return measure_seconds(implementation.run_steps, step_count) / step_count


def _measure_startup(workload: Workload, config: Configuration) -> dict[str, float]:
    """Return the time from process start to the end of one guided step, and the peak memory."""
    with tempfile.TemporaryDirectory() as directory:
        workload.model.save(path := Path(directory, "model.ldps"))
        argv = path, config.precision, config.thread_count, config.isa or "", config.batch_size
        start = time.perf_counter()
        peak_kib = subprocess.check_output([sys.executable, "-c", _STARTUP_SCRIPT, *map(str, argv)])
        return {"startup_seconds": time.perf_counter() - start, "peak_mib": int(peak_kib) / 1024}


def _measure_peak_flop_rate(config: Configuration) -> float:
    """Return the best single-core fp32 FLOP/s of a cache-resident GEMM, times the thread count."""
    x = ir.Node(ir.Input("x"), (), (96, 512))
    weight = build.make_constant(np.eye(512, dtype=np.float32)[:, :256])
    y = x
    for _ in range(32):
        y = build.make_einsum("mn,kn->mk", build.make_einsum("mk,kn->mn", y, weight), weight)
    plan = write_plan({"denoiser": differentiate_network(ir.Network(x, y))}, [1.0], {})
    isa = config.isa or _runtime.isas()[0]
    stream = _runtime.Runtime(plan, 1, isa, _runtime.Precision.fp32).open(1)
    engine_input, torch_matrix = np.ones(x.shape, np.float32), torch.ones(1024, 1024)
    torch.set_num_threads(1)
    multiplications = (  # (function, FLOP count)
        (lambda: stream.forward("denoiser", engine_input, 0), 128 * 96 * 512 * 256),
        (lambda: torch_matrix @ torch_matrix, 2 * 1024**3),
    )
    return config.thread_count * max(
        flop_count / measure_seconds(multiply)
        for multiply, flop_count in multiplications
        for _ in range(10)
    )


def main() -> None:
    config_json, result_path, mode = sys.argv[1:]
    config, result = Configuration(**json.loads(config_json)), {}
    if mode == "warm":
        fill_compile_cache(config)
    else:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: config.thread_count])
        result = run_benchmark(config)
    Path(result_path).write_text(json.dumps(result))


if __name__ == "__main__":
    main()
