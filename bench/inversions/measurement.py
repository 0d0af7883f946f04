"""Interleaved timing of several methods on the same cases, and the scores of their samples."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from msgspec import Struct
from threadpoolctl import threadpool_limits

from ldps_engine.results.metrics import compute_relative_error
from ldps_export.darcy import Array
from ldps_export.data import Split
from ldps_export.priors import BinaryPrior, MixedPrior, Prior

from ..common.cases import Case, make_case
from ..common.engine_process import EngineProcess, InversionResult
from ..common.scores import EnsembleSummary, compute_reliability_counts
from ..common.settings import BASE_SETTING, Setting

ENSEMBLE_SIZE = 32
CHI2_SAMPLE_COUNT = 8  # samples per case that the true solver reruns
IDLE_SECONDS = 0.03  # before each timed run, so that the previous method's threads stop spinning

Method = Callable[[Case], InversionResult]


@dataclass(frozen=True)
class RunOptions:
    split: Split
    case_count: int
    thread_count: int

    def make_cases(self, model_name: str, setting: Setting = BASE_SETTING) -> list[Case]:
        return [
            make_case(model_name, self.split, index, *setting) for index in range(self.case_count)
        ]

    def __str__(self) -> str:
        return f"{self.case_count} {self.split} cases, threads={self.thread_count}"


class CaseScores(Struct, frozen=True):
    """One method's result on one case. A statistic that does not apply is None."""

    seconds: float
    sample_count: int
    gradient_count: float | None  # per sample, as the engine reports it
    error: float  # relative L2 error of the ensemble mean
    chi2: list[float]  # χ²/N in the true solver, of the first CHI2_SAMPLE_COUNT samples
    squared_error: float | None = None
    expected_squared_error: float | None = None
    coverage: float | None = None
    reliability_counts: list[list[float]] | None = None

    @classmethod
    def from_result(
        cls, case: Case, result: InversionResult, compute_chi2: Callable[[Array], float]
    ) -> Self:
        samples, ensemble_scores = result.samples, {}
        if len(samples) > 1:
            summary = EnsembleSummary.from_samples(samples, case.truth)
            names = "squared_error", "expected_squared_error", "coverage"
            ensemble_scores = {name: getattr(summary, name) for name in names}
            if isinstance(family := get_family(case), BinaryPrior):
                counts = compute_reliability_counts(samples, case.truth, family.get_bounds())
                ensemble_scores["reliability_counts"] = counts.tolist()
        with threadpool_limits(1, "blas"):  # a banded factorisation is slower with more
            return cls(
                result.seconds,
                len(samples),
                result.settings.get("gradients"),
                compute_relative_error(samples.mean(axis=0, dtype=float), case.truth),
                [compute_chi2(sample) for sample in samples[:CHI2_SAMPLE_COUNT]],
                **ensemble_scores,
            )


def get_family(case: Case) -> Prior:
    """Return the prior from which `case`'s truth is drawn: for a mixture, one of its families."""
    prior = case.config.prior
    families = prior.families if isinstance(prior, MixedPrior) else (prior,)
    return families[case.index % len(families)]


def make_engine_method(process: EngineProcess, sample_count: int, **options: Any) -> Method:
    """Return the method that inverts a case in `process`, with the case's index as the seed."""

    def invert_case(case: Case) -> InversionResult:
        process.submit(case.wells, sample_count, case.index, **options)
        return process.get_result()

    return invert_case


def make_timed_method(draw_samples: Callable[[Case], Array]) -> Method:
    def time_case(case: Case) -> InversionResult:
        start_time = time.perf_counter()
        samples = draw_samples(case)
        return InversionResult(samples, time.perf_counter() - start_time, {})

    return time_case


def measure_methods(
    methods: Mapping[str, Method], cases: Iterable[Case], round_count: int = 1
) -> dict[str, list[CaseScores]]:
    """Run `methods` in turn on each case. A time is the median over `round_count` rounds."""
    scores: dict[str, list[CaseScores]] = {name: [] for name in methods}
    for case in cases:
        results: dict[str, list[InversionResult]] = {name: [] for name in methods}
        for _ in range(round_count):
            for name, method in methods.items():
                time.sleep(IDLE_SECONDS)
                results[name].append(method(case))
        for name, rounds in results.items():
            result = rounds[0]._replace(seconds=statistics.median(r.seconds for r in rounds))
            scores[name].append(CaseScores.from_result(case, result, case.compute_chi2))
    return scores


def collect_values(scores: Sequence[CaseScores], name: str) -> Array:
    """Return the attribute `name` of each case's scores."""
    return np.array([getattr(case_scores, name) for case_scores in scores])
