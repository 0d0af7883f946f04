"""Error, coverage and time of every method, on the same cases."""

import time
from collections.abc import Callable
from functools import partial

import torch

from ldps_engine import Engine
from ldps_export.darcy import Array

from ...common.cases import Case
from ...common.columns import make_ensemble_columns, make_setting_columns
from ...common.estimates import estimate_mean
from ...common.gauss_newton import GaussNewtonSampler, GaussNewtonSettings
from ...common.scores import EnsembleSummary
from ...common.settings import BASE_SETTING, Setting
from ...common.tables import Row, Table
from .. import esmda
from ..suite import Suite, summarize_inversion

SETTINGS = BASE_SETTING, Setting(256, 0.1)
DRAW_COUNT = 100  # per MCMC chain; enough for the mean and the intervals


def run_benchmark(suite: Suite, engine: Engine, case_count: int, member_count: int) -> list[Table]:
    torch.set_num_threads(1)
    gauss_newton = GaussNewtonSampler.from_model(
        engine.model, GaussNewtonSettings(), use_torch_compile=True
    )
    draw_laplace_samples = partial(gauss_newton.draw_samples, sample_count=member_count)
    draw_laplace_samples(suite.get_case(0, BASE_SETTING))  # excludes compilation from the times
    methods = {
        "default sampler": partial(summarize_inversion, engine, member_count),
        "paper's sampler": partial(summarize_inversion, engine, member_count, sampler="ldps"),
        "ES-MDA": partial(suite.references.get_esmda_summary, settings=esmda.TUNED_SETTINGS),
        "ES-MDA on the surrogate": partial(
            _summarize_samples, partial(esmda.sample_on_surrogate, engine)
        ),
        "Gauss–Newton and Laplace, PyTorch": partial(_summarize_samples, draw_laplace_samples),
        "MCMC": partial(suite.references.get_mcmc_summary, draw_count=DRAW_COUNT),
    }
    rows = []
    for setting in SETTINGS:
        limits = suite.map_setting(suite.references.get_limit, setting, case_count)
        for name, method in methods.items():
            summaries = suite.map_setting(method, setting, case_count)
            rows.append(
                make_setting_columns(setting)
                | {"Method": name, "Members": summaries[0].member_count}
                | make_ensemble_columns(summaries, limits)
                | _make_diagnostic_columns(summaries)
            )
    return [Table(f"One ensemble by each method, {case_count} cases", rows)]


def _make_diagnostic_columns(summaries: list[EnsembleSummary]) -> Row:
    def list_values(name: str) -> list[float]:
        return [summary.diagnostics.get(name, 0) for summary in summaries]

    return {
        "Solver runs": estimate_mean(list_values("solve_count")),
        "CPU seconds": estimate_mean(list_values("seconds")),
        "Worst split R-hat": max(list_values("r_hat")) or None,
    }


def _summarize_samples(draw_samples: Callable[[Case], Array], case: Case) -> EnsembleSummary:
    start = time.thread_time()
    fields = draw_samples(case)
    return EnsembleSummary.from_samples(fields, case.truth, seconds=time.thread_time() - start)
