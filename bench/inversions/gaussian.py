"""darcy-gaussian: the default sampler against another revision and against other methods."""

from collections.abc import Mapping
from functools import partial

import torch
from threadpoolctl import threadpool_limits

from ldps_engine import Engine

from ..accuracy.esmda import sample_on_surrogate
from ..common.engine_process import EngineProcess
from ..common.estimates import Target
from ..common.gauss_newton import GaussNewtonSampler, GaussNewtonSettings
from ..common.settings import BASE_SETTING
from ..common.tables import Row, Table
from .columns import Scores, estimate_paired_ratio, make_accuracy_columns, make_cost_columns
from .measurement import (
    ENSEMBLE_SIZE,
    RunOptions,
    make_engine_method,
    make_timed_method,
    measure_methods,
)
from .revision import Revision

MODEL = "darcy-gaussian"
DEFAULT_SAMPLER = "default sampler"
PAPER_SAMPLER = "paper's sampler"
ESMDA = "ES-MDA on the surrogate"
GAUSS_NEWTON = "Gauss–Newton and Laplace, PyTorch"


def run_benchmark(
    options: RunOptions,
    revision: Revision,
    round_count: int,
    paper_case_count: int,
    use_torch_compile: bool,
) -> list[Table]:
    cases, engine = options.make_cases(MODEL), Engine(MODEL, "cpu", threads=options.thread_count)
    torch.set_num_threads(options.thread_count)
    gauss_newton = GaussNewtonSampler.from_model(
        engine.model, GaussNewtonSettings(), use_torch_compile
    )
    previous_default, previous_paper = (
        f"{name}, {revision}" for name in (DEFAULT_SAMPLER, PAPER_SAMPLER)
    )
    tables = []
    with (
        EngineProcess(MODEL, options.thread_count) as current,
        EngineProcess(MODEL, options.thread_count, revision.package_directory) as previous,
        threadpool_limits(1, "blas"),  # its idle threads would spin beside the networks' threads
    ):
        for sample_count, min_speedup in ((ENSEMBLE_SIZE, 10), (1, 4)):
            methods = {
                DEFAULT_SAMPLER: make_engine_method(current, sample_count),
                previous_default: make_engine_method(previous, sample_count),
                GAUSS_NEWTON: make_timed_method(
                    partial(gauss_newton.draw_samples, sample_count=sample_count)
                ),
            }
            if sample_count > 1:
                methods[ESMDA] = make_timed_method(partial(sample_on_surrogate, engine))
            for method in methods.values():  # excludes compilation and first-call costs
                method(cases[0])
            scores = measure_methods(methods, cases, round_count)
            rows = make_rows(scores, {previous_default: min_speedup, ESMDA: 2})
            if paper_case_count:
                paper_methods = {
                    DEFAULT_SAMPLER: methods[DEFAULT_SAMPLER],
                    PAPER_SAMPLER: make_engine_method(current, sample_count, sampler="ldps"),
                    previous_paper: make_engine_method(previous, sample_count, sampler="ldps"),
                }
                scores = measure_methods(paper_methods, cases[:paper_case_count])
                rows += make_rows(scores, {previous_paper: 150} if sample_count > 1 else {})[1:]
            ensemble = "an ensemble" if sample_count > 1 else "one sample"
            tables.append(Table(f"{MODEL}, {BASE_SETTING}, {ensemble}, {options}", rows))
    return tables


def make_rows(scores: Mapping[str, Scores], min_time_ratios: Mapping[str, float]) -> list[Row]:
    """Return a row per method. `min_time_ratios` has the targets of its time ÷ the default's."""
    default_scores, rows = scores[DEFAULT_SAMPLER], []
    for name, method_scores in scores.items():
        target = Target(low=min_time_ratios[name]) if name in min_time_ratios else None
        compute_ratio = partial(
            estimate_paired_ratio, numerators=method_scores, denominators=default_scores
        )
        rows.append(
            {"Method": name, "Cases": len(method_scores)}
            | make_cost_columns(method_scores)
            | {"Time ÷ default's": compute_ratio("seconds", target=target)}
            | {"Error ÷ default's": compute_ratio("error")}
            | make_accuracy_columns(method_scores)
        )
    return rows
