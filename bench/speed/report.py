"""Speed results as Markdown tables and a plot."""

import math
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from ldps_engine.core.files import write_atomically

from ..common.tables import format_markdown_table
from .configurations import ENGINE_NAME

BASELINE_NAMES = "PyTorch eager", "torch.compile", "ONNX Runtime", "OpenVINO"
TIMING_HEADER = (
    "ms a step and sample",
    ENGINE_NAME,
    *BASELINE_NAMES,
    "Rewritten graph",
    "× best baseline",
    "× compile",
)
COST_HEADER = (
    ENGINE_NAME,
    "GFLOP a step",
    "1000-step sample, s",
    "Nominal rate ÷ fp32 peak GFLOP/s",
    "Peak MiB",
    "First result, s",
    "Gradient's error",
    "Best baseline's error",
)

Results = dict[str, dict[str, Any]]  # by configuration name


def format_with_target(value: float, minimum: float = 0, maximum: float = math.inf) -> str:
    """Format `value`, followed by the bound that it violates, if any."""
    violated_bound = minimum if value < minimum else maximum if value > maximum else None
    return f"{value:.2f}" + (f" (misses {violated_bound:g})" if violated_bound else "")


def format_results(results: Results) -> str:
    """Return one table of all implementations' timings, and one of the engine's costs."""
    timing_rows, cost_rows = [], []
    for config_name, result in results.items():
        measurements = result["implementations"]
        seconds = {  # per step and sample
            name: measurement["step_seconds"] / result["batch_size"]
            for name, measurement in measurements.items()
        }
        engine_seconds, compile_seconds = seconds[ENGINE_NAME], seconds.get("torch.compile")
        rewritten_seconds = [seconds[name] for name in seconds if name.endswith("rewritten")]
        best_name = min(seconds.keys() & BASELINE_NAMES, key=seconds.__getitem__)
        timing_rows.append(
            [
                config_name,
                *(
                    f"{1e3 * seconds[name]:.3g}" if name in seconds else ""
                    for name in (ENGINE_NAME, *BASELINE_NAMES)
                ),
                f"{1e3 * min(rewritten_seconds):.3g}" if rewritten_seconds else "",
                format_with_target(
                    seconds[best_name] / engine_seconds, result["min_baseline_speedup"]
                ),
                format_with_target(
                    compile_seconds / engine_seconds, result["min_torch_compile_speedup"]
                )
                if compile_seconds
                else "",
            ]
        )
        peak_rate = result["peak_flop_rate"]
        cost_rows.append(
            [
                config_name,
                f"{result['flops'] / 1e9:.3g}",
                f"{1000 * engine_seconds:.3g}",
                f"{result['flops'] / engine_seconds / peak_rate:.0%} of {peak_rate / 1e9:.0f}",
                f"{result['peak_mib']:.0f}",
                f"{result['startup_seconds']:.2f}",
                f"{measurements[ENGINE_NAME]['gradient_error']:.0e}",
                f"{measurements[best_name]['gradient_error']:.0e}",
            ]
        )
    timing_table = format_markdown_table(TIMING_HEADER, timing_rows)
    return f"{timing_table}\n\n{format_markdown_table(COST_HEADER, cost_rows)}"


def plot_results(results: Results, path: Path) -> None:
    """Plot the engine's speedup over each baseline, and save the figure to `path`."""
    figure = Figure((8, 1.2 + 0.35 * len(results)), layout="constrained")
    axes = figure.subplots()
    for name, marker in zip(BASELINE_NAMES, "os^D", strict=True):
        speedups = [
            measurements[name]["step_seconds"] / measurements[ENGINE_NAME]["step_seconds"]
            if name in measurements
            else math.nan
            for measurements in (result["implementations"] for result in results.values())
        ]
        axes.plot(speedups, list(results), marker, label=name)
    axes.axvline(1, color="black")
    axes.set(xlabel="Baseline's time for a guided step ÷ ldps-engine's", xlim=(0, None))
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=len(BASELINE_NAMES), frameon=False)
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=130)
