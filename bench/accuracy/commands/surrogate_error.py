"""Calibration with and without the predicted scale and correlation of the surrogate's error."""

from functools import partial

import numpy as np

from ldps_engine import Engine
from ldps_engine.results.metrics import compute_spread_error_ratio
from ldps_export.darcy import DarcySolution

from ...common.cases import Case
from ...common.columns import make_ensemble_columns, make_setting_columns
from ...common.error_models import make_error_model_variants
from ...common.estimates import Estimate, Target, estimate_mean
from ...common.inversion import invert_with_fallback
from ...common.scores import EnsembleSummary
from ...common.settings import BASE_SETTING, NOISELESS_SETTING
from ...common.tables import Row, Table
from ..suite import Suite

SOLVED_MEMBER_COUNT = 2  # of each case
RATIO_TARGET, LOWEST_RATIO_TARGET = Target(0.85, 1.15), Target(low=0.5)


def run_benchmark(suite: Suite, engine: Engine, case_count: int, member_count: int) -> list[Table]:
    variants, rows = make_error_model_variants(engine), []
    for setting in NOISELESS_SETTING, BASE_SETTING:
        for label, variant in variants.items():
            summarize_case = partial(_summarize_case, variant, member_count)
            summaries = suite.map_setting(summarize_case, setting, case_count)
            has_targets = variant is engine and not setting.gamma
            columns = _make_columns(summaries, has_targets)
            rows.append(make_setting_columns(setting) | {"Likelihood": label} | columns)
    return [
        Table(f"{engine.model.manifest.name}, {member_count} members, {case_count} cases", rows)
    ]


def _summarize_case(engine: Engine, member_count: int, case: Case) -> EnsembleSummary:
    posterior = invert_with_fallback(engine, case.wells, member_count, case.index)
    heads = [
        DarcySolution(field, case.config.grid).head.ravel()[case.cells]
        for field in posterior.samples[:SOLVED_MEMBER_COUNT]
    ]
    return EnsembleSummary.from_samples(
        posterior.samples,
        case.truth,
        reported_chi2=posterior.chi2,
        solver_chi2=float(np.mean(((np.array(heads) - case.wells.value) / posterior.sigma) ** 2)),
        gradient_count=float(posterior.settings["gradients"]),
    )


def _make_columns(summaries: list[EnsembleSummary], has_targets: bool) -> Row:
    def collect_values(name: str) -> list[float]:
        return [summary.diagnostics[name] for summary in summaries]

    row = make_ensemble_columns(summaries, None)
    del row["÷ limit"]
    if has_targets and isinstance(ratio := row["Spread/error"], Estimate):
        row["Spread/error"] = Estimate(ratio.value, ratio.standard_error, RATIO_TARGET)
    lowest_ratio = min(
        compute_spread_error_ratio(summary.expected_squared_error, summary.squared_error)
        for summary in summaries
    )
    return row | {
        "Lowest case": Estimate(lowest_ratio, target=LOWEST_RATIO_TARGET if has_targets else None),
        "Reported χ²/N": estimate_mean(collect_values("reported_chi2")),
        "χ²/N in the solver, with the stated σ": estimate_mean(collect_values("solver_chi2")),
        "Gradients a sample": estimate_mean(collect_values("gradient_count")),
    }
