"""A warm start against a cold one, after 8 wells are added to 128."""

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial

import numpy as np

from ldps_engine import Engine, Observations, Posterior
from ldps_engine.results.metrics import compute_spread_error_ratio

from ..common.cases import Case
from ..common.engine_process import InversionResult
from ..common.estimates import Target, estimate_mean, estimate_statistic
from ..common.inversion import invert_with_fallback
from ..common.settings import BASE_SETTING
from ..common.tables import Row, Table
from .columns import Scores, estimate_paired_ratio, make_accuracy_columns, make_cost_columns
from .measurement import ENSEMBLE_SIZE, Method, RunOptions, collect_values, measure_methods

MODELS = "darcy-gaussian", "darcy-binary"
ADDED_WELL_COUNT = 8
SETTING = BASE_SETTING._replace(sensor_count=BASE_SETTING.sensor_count + ADDED_WELL_COUNT)
SEED_OFFSET = 1_000_000  # from a case's seed to its other seed
COLD = "cold"


def run_benchmark(options: RunOptions, model_names: Sequence[str]) -> list[Table]:
    tables = []
    for model_name in model_names:
        engine = Engine(model_name, "cpu", threads=options.thread_count)
        cases, rows = options.make_cases(model_name, SETTING), []
        for sample_count in (ENSEMBLE_SIZE, 1):
            rows += make_rows(measure_methods(make_methods(engine, sample_count), cases))
        title = f"{model_name}, {ADDED_WELL_COUNT} wells added to {BASE_SETTING}, {options}"
        tables.append(Table(title, rows))
    return tables


def make_methods(engine: Engine, sample_count: int) -> dict[str, Method]:
    """Return the cold and the warm inversions of a case. The start's own time is excluded."""

    @lru_cache(maxsize=1)
    def invert_initial_wells(case: Case) -> Posterior:
        x, y, value = np.array([case.wells.x, case.wells.y, case.wells.value])[
            :, :-ADDED_WELL_COUNT
        ]
        wells = Observations(x, y, value, noise=case.wells.noise)
        return invert_with_fallback(engine, wells, sample_count, case.index)

    def invert_all_wells(case: Case, is_warm: bool, seed_offset: int = 0) -> InversionResult:
        start = invert_initial_wells(case)  # also before a cold run, so that the engine is warm
        options = {"start": start} if is_warm else {}
        seed = case.index + seed_offset
        posterior = invert_with_fallback(engine, case.wells, sample_count, seed, **options)
        return InversionResult(posterior.samples, posterior.seconds, posterior.settings)

    return {
        COLD: partial(invert_all_wells, is_warm=False),
        "warm, same seed": partial(invert_all_wells, is_warm=True),
        "warm, another seed": partial(invert_all_wells, is_warm=True, seed_offset=SEED_OFFSET),
    }


def make_rows(scores: Mapping[str, Scores]) -> list[Row]:
    return [
        {"Start": name}
        | make_cost_columns(method_scores)
        | make_accuracy_columns(method_scores)
        | ({} if name == COLD else _make_comparison_columns(method_scores, scores[COLD]))
        for name, method_scores in scores.items()
    ]


def _make_comparison_columns(warm: Scores, cold: Scores) -> Row:
    row: Row = {
        "Speed-up": estimate_paired_ratio("seconds", cold, warm, Target(low=2)),
        "Error ÷ cold's": estimate_paired_ratio("error", warm, cold),
    }
    if warm[0].coverage is None:
        return row
    names = "expected_squared_error", "squared_error"
    row["Spread/error ÷ cold's"] = estimate_statistic(
        lambda *columns: (
            compute_spread_error_ratio(*columns[:2]) / compute_spread_error_ratio(*columns[2:])
        ),
        *(collect_values(scores, name) for scores in (warm, cold) for name in names),
        target=Target(0.9, 1.1),
    )
    row["Coverage − cold's"] = estimate_mean(
        collect_values(warm, "coverage") - collect_values(cold, "coverage"), Target(-0.03, 0.03)
    )
    return row
