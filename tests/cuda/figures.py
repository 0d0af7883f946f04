"""Prints the launch counts and errors that docs/reference/cuda.md takes from the emulator.

python tests/cuda/emulate.py figures
"""

from contextlib import suppress

import numpy as np
from gpus import PRECISIONS, count_runtime_calls, get_counters

from bench.speed.workloads import WORKLOADS, Workload
from ldps_engine import Engine, SamplingError
from support.backend_parity import compute_relative_error


def count_launches_per_step(workload: Workload, batch_size: int) -> int:
    """Count one guided step's kernels without running them: paper-size ones would take minutes."""
    engine = Engine(workload.model, "cuda", "fp16")

    def count_kernels(steps: int) -> int:
        def invert() -> None:
            with suppress(SamplingError):  # raised after the last step: no kernel wrote a result
                engine.invert(workload.wells, batch_size, sampler="ldps", steps=steps, check=False)

        return count_runtime_calls(invert)["kernels"]

    get_counters().skip_from = 1
    launch_count = count_kernels(3) - count_kernels(2)
    get_counters().skip_from = 0
    return launch_count


def measure_errors(workload: Workload, precision: str) -> tuple[float, float]:
    """Return the relative errors of the gradient (against the CPU) and the state (check values)."""
    model, arrays = workload.model, workload.model.arrays
    engines = Engine(model, "cuda", precision), Engine(model, "cpu")
    z = np.random.default_rng(0).standard_normal((1, *model.manifest.latent))
    gradients = (engine.misfit_gradient(z, 100, workload.wells)[1] for engine in engines)
    states = engines[0].forward(arrays["check_log_k"][:, 0])
    state_error = compute_relative_error(states, arrays["check_state"][:, 0])
    return compute_relative_error(*gradients), state_error


for name in ("shipped", "paper"):
    launch_counts = {
        batch_size: count_launches_per_step(WORKLOADS[name](), batch_size) for batch_size in (1, 32)
    }
    print(f"{name}: launches per step, by batch size: {launch_counts}")
for precision in PRECISIONS:
    gradient_error, state_error = measure_errors(WORKLOADS["shipped"](), precision)
    print(
        f"shipped, {precision}: gradient error {gradient_error:.0e}, state error {state_error:.0e}"
    )
