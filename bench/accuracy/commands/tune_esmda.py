"""A search over ES-MDA settings on the coarse grid, where a solve costs 1/40 as much."""

from functools import partial

from ...common.cases import Case
from ...common.columns import make_ensemble_columns, make_setting_columns
from ...common.esmda import EsmdaSettings
from ...common.problem import KleProblem
from ...common.scores import EnsembleSummary
from ...common.tables import Table
from ..esmda import sample_coefficients
from ..suite import Suite
from .compare import SETTINGS

CANDIDATES = (
    EsmdaSettings(100, 4, 1.0, truncation=0.99),
    EsmdaSettings(100, 8, 1.0),
    EsmdaSettings(100, 8, 2.0),
    EsmdaSettings(100, 8, 3.0),
    EsmdaSettings(100, 8, 3.0, truncation=0.99),
    EsmdaSettings(50, 16, 2.0),
    EsmdaSettings(160, 5, 5.0),
    EsmdaSettings(200, 4, 8.0),
    EsmdaSettings(200, 4, 14.0),
    EsmdaSettings(270, 3, 20.0),
    EsmdaSettings(200, 8, 3.0),
)


def run_benchmark(suite: Suite, case_count: int) -> list[Table]:
    rows = []
    for setting in SETTINGS:
        limits = suite.map_setting(suite.references.get_limit, setting, case_count)
        for candidate in CANDIDATES:
            summaries = suite.map_setting(
                partial(_run_coarse_esmda, candidate), setting, case_count
            )
            rows.append(
                make_setting_columns(setting)
                | {
                    "Members": candidate.member_count,
                    "Assimilations": candidate.assimilation_count,
                    "Decay": candidate.inflation_decay,
                    "Truncation": candidate.truncation,
                }
                | make_ensemble_columns(summaries, limits)
            )
    return [Table(f"ES-MDA on the coarse grid, {case_count} cases", rows)]


def _run_coarse_esmda(settings: EsmdaSettings, case: Case) -> EnsembleSummary:
    problem = KleProblem.from_case(case)
    # Match the heads at the truth, so that the coarse grid's error favours no candidate.
    true_theta = problem.project_field(case.truth)
    coarse = problem.coarsen_grid().match_heads(problem.predict_heads(true_theta), true_theta)
    thetas = sample_coefficients(coarse, settings, case.create_rng("esmda"))
    return EnsembleSummary.from_samples(problem.compute_field(thetas), case.truth)
