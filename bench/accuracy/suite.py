"""The settings and cases of the accuracy benchmarks, and their parallel evaluation."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ldps_engine import Engine
from ldps_export.data import Split

from ..common.cases import Case, CaseConfig, draw_case
from ..common.inversion import invert_with_fallback
from ..common.parallel import map_in_threads
from ..common.scores import EnsembleSummary
from ..common.settings import PUBLISHED_ERRORS, Setting
from .references import References

SPARSE_SETTING = Setting(16, 0.05)
SETTINGS = (*PUBLISHED_ERRORS, SPARSE_SETTING)
NOISY_SETTINGS = tuple(setting for setting in SETTINGS if setting.gamma)


@dataclass(frozen=True)
class Suite:
    config: CaseConfig
    split: Split
    references: References
    worker_count: int

    def get_case(self, index: int, setting: Setting) -> Case:
        return draw_case(self.config, self.split, index, setting)

    def map_setting[T](
        self, function: Callable[[Case], T], setting: Setting, case_count: int
    ) -> list[T]:
        """Apply `function` to the first `case_count` cases at `setting`."""
        return self.map_cases(function, [(index, setting) for index in range(case_count)])

    def map_cases[T](
        self, function: Callable[[Case], T], case_ids: Iterable[tuple[int, Setting]]
    ) -> list[T]:
        """Apply `function` to the case of each (index, setting) in `case_ids`, in parallel."""
        return map_in_threads(
            lambda case_id: function(self.get_case(*case_id)), case_ids, self.worker_count
        )


def summarize_inversion(
    engine: Engine, member_count: int, case: Case, sampler: str | None = None
) -> EnsembleSummary:
    """Invert `case`. The time is this thread's CPU time, so `engine` must be single-threaded."""
    start = time.thread_time()
    posterior = invert_with_fallback(engine, case.wells, member_count, case.index, sampler)
    return EnsembleSummary.from_samples(
        posterior.samples,
        case.truth,
        seconds=time.thread_time() - start,
        gradient_count=posterior.settings.get("gradients", 0),
    )
