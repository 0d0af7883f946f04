"""Scores of methods on cases, cached under a key of all their inputs."""

from dataclasses import dataclass, field

import numpy as np
from msgspec import Struct
from threadpoolctl import threadpool_limits

from ldps_engine.results.metrics import compute_relative_error
from ldps_export.darcy import Array
from ldps_export.data import Split
from ldps_export.evaluation.diagnostics import break_facies_ties

from ..common.cases import Case, CaseConfig, draw_case, get_case_key
from ..common.parallel import map_in_threads
from ..common.result_cache import ResultCache
from ..common.scores import EnsembleSummary
from ..common.settings import Setting
from .methods import Method


class Score(Struct, frozen=True):
    """A method's result on one case. The ensemble statistics are NaN for a single field."""

    error: float
    device_name: str
    mean_field: bytes  # as float16, for plots; empty except for the first case
    squared_error: float = np.nan
    expected_squared_error: float = np.nan
    coverage: float = np.nan
    facies_coverage: float = np.nan  # with ties between equal facies values broken at random


@dataclass(frozen=True)
class Evaluator:
    result_cache: ResultCache
    split: Split
    worker_count: int
    devices_used: set[str] = field(default_factory=set)  # by the scores returned so far

    def score_method(
        self, method: Method, config: CaseConfig, setting: Setting, case_count: int
    ) -> list[Score]:
        """Return `method`'s scores on the first `case_count` cases of `config` at `setting`."""

        def get_score(index: int) -> Score:
            def compute_score() -> Score:
                case = draw_case(config, self.split, index, setting)
                return _score_fields(method.sample_fields(case), case, method.get_device_name())

            key = get_case_key(config, self.split, index, setting), method.cache_key
            return self.result_cache.get_or_compute(method.name, key, Score, compute_score)

        with threadpool_limits(1):  # one thread per case
            label = f"{method.name}, {setting}"
            scores = map_in_threads(get_score, range(case_count), self.worker_count, label)
        self.devices_used.update(score.device_name for score in scores)
        return scores


def _score_fields(fields: Array, case: Case, device_name: str) -> Score:
    """Score `fields` (members, ny, nx) against `case.truth`."""
    mean = fields.mean(axis=0, dtype=float)
    if not np.isfinite(mean).all():
        raise FloatingPointError(
            f"the estimate for case {case.index} at {case.setting} is not finite"
        )
    statistics = {}
    if len(fields) > 1:
        summary = EnsembleSummary.from_samples(fields, case.truth)
        statistics = {
            "squared_error": summary.squared_error,
            "expected_squared_error": summary.expected_squared_error,
            "coverage": summary.coverage,
        }
        if facies := case.config.prior.get_facies():
            rng = case.create_rng("ties")
            jittered = (
                break_facies_ties(fields, facies, rng),
                break_facies_ties(case.truth, facies, rng),
            )
            statistics["facies_coverage"] = EnsembleSummary.from_samples(*jittered).coverage
    mean_field = b"" if case.index else mean.astype("<f2").tobytes()
    return Score(compute_relative_error(mean, case.truth), device_name, mean_field, **statistics)
