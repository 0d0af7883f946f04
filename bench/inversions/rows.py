"""Time, memory and accuracy as the number of observations grows to 100,000."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy.interpolate import RegularGridInterpolator

from ldps_engine import Observations
from ldps_engine.model.grids import Grid
from ldps_export.darcy import Array, DarcySolution

from ..common.cases import Case, compute_rms
from ..common.engine_process import EngineProcess
from ..common.estimates import Estimate, Target
from ..common.settings import BASE_SETTING
from ..common.tables import Row, Table
from .columns import make_accuracy_columns, make_cost_columns
from .measurement import ENSEMBLE_SIZE, CaseScores, RunOptions, collect_values

MODELS = "darcy-gaussian", "darcy-binary"
ROW_COUNTS = 1000, 10_000, 100_000
MAX_SECONDS = 20


def run_benchmark(
    options: RunOptions, model_names: Sequence[str], row_counts: Sequence[int], timeout: float
) -> list[Table]:
    rows = []
    for model_name in model_names:
        cases = options.make_cases(model_name)
        for row_count in row_counts:
            # A new process, so that the peak memory is this row count's.
            with EngineProcess(model_name, options.thread_count) as process:
                columns = _measure_row_count(process, cases, row_count, timeout)
            rows.append({"Model": model_name, "Rows": f"{row_count:,}"} | columns)
    return [Table(f"Heads at random positions, γ = {BASE_SETTING.gamma:g}, {options}", rows)]


def _measure_row_count(
    process: EngineProcess, cases: Sequence[Case], row_count: int, timeout: float
) -> Row:
    scores, rejected_count = [], 0
    for case in cases:
        wells = draw_scattered_wells(case, row_count)
        process.submit(wells, ENSEMBLE_SIZE, case.index)
        try:
            result = process.get_result(timeout)
        except TimeoutError:
            return {"Max seconds": f"> {timeout:g} in case {case.index} (timeout ✗)"}
        rejected_count += result.settings.get("check") == "off"
        scores.append(
            CaseScores.from_result(case, result, partial(compute_chi2, case.config.grid, wells))
        )
    max_seconds = collect_values(scores, "seconds").max()
    return (
        make_cost_columns(scores)
        | {"Max seconds": Estimate(max_seconds, target=Target(high=MAX_SECONDS))}
        | {"Peak MiB": round(result.peak_mib), "Rejected": rejected_count}
        | make_accuracy_columns(scores)
    )


def draw_scattered_wells(case: Case, row_count: int) -> Observations:
    """Return `row_count` noisy readings of `case`'s true heads, at uniformly random positions."""
    grid, gamma, rng = case.config.grid, case.setting.gamma, case.create_rng(f"{row_count} rows")
    x, y = grid.to_world(rng.uniform(0, grid.nx, row_count), rng.uniform(0, grid.ny, row_count))
    exact = interpolate_heads(grid, case.head, x, y)
    value = exact + gamma * compute_rms(exact) * rng.standard_normal(row_count)
    return Observations(x, y, value, noise=gamma)


def interpolate_heads(grid: Grid, head: Array, x: Array, y: Array) -> Array:
    """Interpolate `head` (ny, nx) bilinearly between the cell centres and the boundary's zeros."""
    knots = [np.r_[0, np.arange(cell_count) + 0.5, cell_count] for cell_count in head.shape]
    column, row = grid.to_cells(x, y)
    return RegularGridInterpolator(knots, np.pad(head, 1))((row, column))


def compute_chi2(grid: Grid, wells: Observations, log_k: Array) -> float:
    """Return χ² per row of `wells` for the Darcy solution of `log_k`."""
    heads = interpolate_heads(grid, DarcySolution(log_k, grid).head, wells.x, wells.y)
    return float(np.mean(((heads - wells.value) / wells.sigma) ** 2))
