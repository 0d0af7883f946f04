"""The table of kernel times that `ldps profile` prints."""

from collections import defaultdict
from typing import Any

import numpy as np

from ..engine import Engine
from ..observations import Observations


def format_profile(engine: Engine, steps: int) -> str:
    """Tabulate the time of each kernel name, averaged over `steps`, in descending order."""
    totals: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(3))
    for name, seconds, flops in engine.profile(_make_single_well(engine), steps):
        totals[name] += 1, seconds, flops
    kernel_count, step_seconds, _ = sum(totals.values(), np.zeros(3))
    lines = ["       µs  share  GFLOP/s  calls  kernel"]
    for name, (call_count, seconds, flops) in sorted(totals.items(), key=lambda item: -item[1][1]):
        rate = f"{flops / seconds / 1e9:.0f}" if flops and seconds else ""
        fraction = seconds / step_seconds
        lines.append(f"{1e6 * seconds:9.1f} {fraction:6.1%} {rate:>8} {call_count:6.0f}  {name}")
    return "\n".join(
        [*lines, f"{kernel_count:.0f} kernels take {1e3 * step_seconds:.3g} ms a step"]
    )


def _make_single_well(engine: Engine) -> Observations:
    """Return one reading of the first output. The networks' cost does not depend on the data."""
    grid, output = engine.model.manifest.grid, engine.model.manifest.outputs[0]
    columns: dict[str, Any] = {"time": output.times[-1] if output.times else None}
    if output.is_spatial:
        layer, row, column = np.argwhere(engine.model.arrays.get("mask", np.ones(grid.shape)))[0]
        columns["cell"] = (grid.ny - 1 - row) * grid.nx + column + 1
        if output.layers > 1:
            columns["layer"] = layer if output.layers == grid.layers else 0
    return Observations(value=[0], sigma=1, output=output.name, **columns)
