"""How often the default `invert` rejects valid data, and how often it detects gross errors."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ldps_engine import Engine, InputError, Observations, SamplingError
from ldps_engine.model.grids import Grid
from ldps_export.darcy import Array

from ...common.cases import Case, compute_rms
from ...common.estimates import Target, estimate_mean
from ...common.settings import Setting
from ...common.tables import Row, Table
from ..suite import Suite

Rng = np.random.Generator
Indices = NDArray[np.int64]

WELL_COUNTS = 8, 16, 32, 64, 128, 256
NOISE_LEVELS = 0.0, 0.005, 0.01, 0.02, 0.05, 0.1
VALID_CASES_PER_MISTAKE = 72  # a rejection rate near 0 needs the larger sample


def draw_clusters(rng: Rng, well_count: int, cluster_count: int) -> Array:
    centers = rng.uniform(0.1, 0.9, (cluster_count, 2))
    return centers[np.arange(well_count) % cluster_count] + rng.uniform(
        -0.05, 0.05, (well_count, 2)
    )


def draw_transect(rng: Rng, well_count: int) -> Array:
    start, end = rng.uniform(0.05, 0.95, (2, 2))
    return np.linspace(start, end, well_count)


# Positions (well_count, 2) in the unit square. Several wells may be in the same cell.
LAYOUTS: dict[str, Callable[[Rng, int], Array]] = {
    "Scattered": lambda rng, well_count: rng.random((well_count, 2)),
    "One cluster": partial(draw_clusters, cluster_count=1),
    "Four clusters": partial(draw_clusters, cluster_count=4),
    "Transect": draw_transect,
}


@dataclass(frozen=True)
class Mistake:
    """Changes every head by `transform`, or adds `offset` times σ to `outlier_count` of them."""

    transform: Callable[[Array, Rng], Array] = lambda heads, _: heads
    outlier_count: int = 0
    offset: float = 0


MISTAKES = {
    "Shuffled": Mistake(lambda heads, rng: rng.permutation(heads)),
    "× 100": Mistake(lambda heads, _: heads * 100),
    "÷ 100": Mistake(lambda heads, _: heads / 100),
    "Datum − 1 rms": Mistake(lambda heads, _: heads - compute_rms(heads)),
    "One outlier of 10 σ": Mistake(outlier_count=1, offset=10),
    "Three outliers of 10 σ": Mistake(outlier_count=3, offset=10),
    "One outlier of 10,000 σ": Mistake(outlier_count=1, offset=-1e4),
}
MISTAKE_SETTINGS = Setting(32, 0.02), Setting(64, 0.02), Setting(128, 0.01)


@dataclass(frozen=True)
class Outcome:
    is_rejected: bool = False
    is_redrawn: bool = False
    reported_rows: frozenset[int] = frozenset()  # reported as outliers in a warning
    outlier_rows: frozenset[int] = frozenset()  # actual outliers


def run_benchmark(
    suite: Suite, engine: Engine, case_count: int, member_count: int = 1
) -> list[Table]:
    # Each valid case has a different true field, because unusual fields cause the rejections.
    valid_cases = [(index, choose_setting(index)) for index in range(case_count)]
    outcomes = suite.map_cases(partial(invert_case, engine, member_count, None), valid_cases)
    layout_count = len(LAYOUTS)
    valid_rows = [
        {"Wells": name, **summarize_valid_cases(outcomes[offset::layout_count])}
        for offset, name in enumerate(LAYOUTS)
    ]
    rate = estimate_mean([outcome.is_rejected for outcome in outcomes], Target(high=0.002))
    valid_rows.append({"Wells": "all", **summarize_valid_cases(outcomes), "Rejection rate": rate})

    mistake_cases = [
        (index, MISTAKE_SETTINGS[index % len(MISTAKE_SETTINGS)])
        for index in range(case_count // VALID_CASES_PER_MISTAKE)
    ]
    mistake_rows = []
    for name, mistake in MISTAKES.items():
        outcomes = suite.map_cases(
            partial(invert_case, engine, member_count, mistake), mistake_cases
        )
        mistake_rows.append({"Mistake": name, **summarize_mistakes(outcomes)})
    return [Table("Valid cases", valid_rows), Table("Gross mistakes", mistake_rows)]


def choose_setting(index: int) -> Setting:
    """Consecutive indices run through the layouts, then the well counts and the noise levels."""
    cycle, count_index = divmod(index // len(LAYOUTS), len(WELL_COUNTS))
    noise_index = (cycle + count_index) % len(NOISE_LEVELS)
    return Setting(WELL_COUNTS[count_index], NOISE_LEVELS[noise_index])


def make_wells(case: Case, mistake: Mistake | None = None) -> tuple[Observations, Indices]:
    """Return noisy heads in `case`'s layout with `mistake` applied, and the outliers' rows."""
    rng, grid, (well_count, noise) = case.create_rng("layout"), case.config.grid, case.setting
    layout = list(LAYOUTS.values())[case.index % len(LAYOUTS)]
    column, row = locate_cells(grid, layout(rng, well_count))
    heads = case.head[row, column]
    sigma = noise * compute_rms(heads)
    heads = heads + sigma * rng.standard_normal(well_count)
    x, y = grid.to_world(column + 0.5, row + 0.5)
    outlier_rows = rng.choice(well_count, mistake.outlier_count if mistake else 0, replace=False)
    if mistake:
        heads = mistake.transform(heads, rng)
        heads[outlier_rows] += mistake.offset * sigma
    return Observations(x=x, y=y, value=heads, noise=noise), outlier_rows


def invert_case(engine: Engine, member_count: int, mistake: Mistake | None, case: Case) -> Outcome:
    wells, outlier_rows = make_wells(case, mistake)
    try:
        warnings = engine.invert(wells, member_count, seed=case.index).warnings
    except (InputError, SamplingError):
        return Outcome(is_rejected=True)
    return Outcome(
        is_redrawn=any(warning.code == "redrawn" for warning in warnings),
        reported_rows=frozenset(
            row for warning in warnings if warning.code == "outlier" for row in warning.rows
        ),
        outlier_rows=frozenset(outlier_rows.tolist()),
    )


def summarize_valid_cases(outcomes: list[Outcome]) -> Row:
    return {
        "Cases": str(len(outcomes)),
        "Rejected": str(sum(outcome.is_rejected for outcome in outcomes)),
        "False outlier": str(sum(bool(outcome.reported_rows) for outcome in outcomes)),
        "Redrawn": str(sum(outcome.is_redrawn for outcome in outcomes)),
    }


def summarize_mistakes(outcomes: list[Outcome]) -> Row:
    accepted = [outcome for outcome in outcomes if not outcome.is_rejected]
    warned = [outcome for outcome in accepted if outcome.reported_rows]
    exact_count = sum(outcome.reported_rows == outcome.outlier_rows for outcome in warned)
    return {
        "Cases": str(len(outcomes)),
        "Rejected": str(len(outcomes) - len(accepted)),
        "Exact rows named": str(exact_count),
        "Other rows named": str(len(warned) - exact_count),
        "Undetected": str(len(accepted) - len(warned)),
    }


def locate_cells(grid: Grid, positions: Array) -> Indices:
    """Return the columns and rows (2, well_count) on `grid` of `positions` in the unit square."""
    return (positions * (grid.nx, grid.ny)).astype(np.int64).T
