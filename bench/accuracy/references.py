"""Results of the reference methods that use the true solver, cached per case and setting."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from msgspec import Struct

from ldps_engine.results.metrics import compute_relative_error
from ldps_export.darcy import Array

from ..common import limit
from ..common.cases import Case, get_case_key
from ..common.esmda import EsmdaSettings
from ..common.problem import COARSE_GRID_SIZE, MODE_COUNT, KleProblem
from ..common.result_cache import ResultCache
from ..common.scores import EnsembleSummary
from . import esmda, gaussian_map, mcmc


class GaussianMapErrors(Struct, frozen=True):
    unclipped: float
    clipped: float  # after clipping to the facies values, which the Gaussian prior ignores


class References:
    def __init__(self, cache_directory: Path) -> None:
        self._cache = ResultCache(cache_directory)

    def get_limit(self, case: Case) -> float:
        """Return the accuracy limit of `case`: the relative error of its true MAP."""

        def compute_error() -> float:
            return compute_relative_error(limit.compute_true_map(case), case.truth)

        parameters = MODE_COUNT, limit.GRADIENT_TOLERANCE
        return self._get_or_compute("limit", case, parameters, float, compute_error)

    def get_gaussian_map_errors(self, case: Case) -> GaussianMapErrors:
        def compute_errors() -> GaussianMapErrors:
            field = gaussian_map.compute_gaussian_map(case)
            return GaussianMapErrors(
                compute_relative_error(field, case.truth),
                compute_relative_error(field.clip(*case.config.prior.get_bounds()), case.truth),
            )

        return self._get_or_compute(
            "gaussian-map", case, gaussian_map.STEP_TOLERANCE, GaussianMapErrors, compute_errors
        )

    def get_mcmc_summary(self, case: Case, draw_count: int) -> EnsembleSummary:
        """Summarise `draw_count` draws per chain, with `mcmc.compute_diagnostics` and the cost."""

        def compute_summary() -> EnsembleSummary:
            problem, rng = KleProblem.from_case(case), case.create_rng("mcmc")
            chains, cost = _measure_cost(
                problem,
                lambda: mcmc.sample_chains(problem, problem.coarsen_grid(), draw_count, rng),
            )
            fields = problem.compute_field(np.concatenate(chains))
            diagnostics = mcmc.compute_diagnostics(problem, chains)
            return EnsembleSummary.from_samples(fields, case.truth, **cost, **diagnostics)

        parameters = (
            MODE_COUNT,
            COARSE_GRID_SIZE,
            mcmc.CHAIN_COUNT,
            mcmc.WARMUP_LENGTH,
            mcmc.INTEGRATION_TIME_RANGE,
            mcmc.TARGET_ACCEPTANCE,
            draw_count,
        )
        return self._get_or_compute("mcmc", case, parameters, EnsembleSummary, compute_summary)

    def get_esmda_summary(self, case: Case, settings: EsmdaSettings) -> EnsembleSummary:
        def compute_summary() -> EnsembleSummary:
            problem, rng = KleProblem.from_case(case), case.create_rng("esmda")
            thetas, cost = _measure_cost(
                problem, lambda: esmda.sample_coefficients(problem, settings, rng)
            )
            return EnsembleSummary.from_samples(problem.compute_field(thetas), case.truth, **cost)

        parameters = MODE_COUNT, settings
        return self._get_or_compute("esmda", case, parameters, EnsembleSummary, compute_summary)

    def _get_or_compute[T](
        self,
        name: str,
        case: Case,
        parameters: object,
        result_type: type[T],
        compute: Callable[[], T],
    ) -> T:
        case_key = get_case_key(case.config, case.split, case.index, case.setting)
        return self._cache.get_or_compute(name, (case_key, parameters), result_type, compute)


def _measure_cost(
    problem: KleProblem, sample: Callable[[], Array]
) -> tuple[Array, dict[str, float]]:
    """Return the result of `sample`, with this thread's CPU time and `problem`'s solve count."""
    start = time.thread_time()
    return sample(), {"seconds": time.thread_time() - start, "solve_count": problem.solve_count}
