"""The default sampler's pointwise standard deviation, compared with MCMC's."""

import math

import numpy as np

from ldps_engine import Engine
from ldps_engine.results.metrics import compute_relative_error

from ...common.cases import Case
from ...common.columns import make_setting_columns
from ...common.estimates import Estimate, Target
from ...common.tables import Row, Table
from ..suite import NOISY_SETTINGS, SPARSE_SETTING, Suite, summarize_inversion

CASE_IDS = tuple(enumerate((*NOISY_SETTINGS[:4], SPARSE_SETTING)))  # a different truth per setting
DRAW_COUNT = 300  # per MCMC chain


def run_benchmark(suite: Suite, engine: Engine, case_count: int, member_count: int) -> list[Table]:
    def compare_case(case: Case) -> Row:
        reference = suite.references.get_mcmc_summary(case, DRAW_COUNT)
        engine_std = summarize_inversion(engine, member_count, case).std
        diagnostics = reference.diagnostics
        sampling_error = math.sqrt(diagnostics["std_error"] ** 2 + 1 / (2 * (member_count - 1)))
        distance = compute_relative_error(engine_std, reference.std)
        return make_setting_columns(case.setting) | {
            "Case": case.index,
            "Draws": reference.member_count,
            "Worst split R-hat": Estimate(diagnostics["r_hat"], target=Target(high=1.05)),
            "Least ESS": round(diagnostics["ess"]),
            "Error of MCMC's σ": diagnostics["std_error"],
            "rms σ ÷ MCMC's": np.linalg.norm(engine_std) / np.linalg.norm(reference.std),
            "Distance by chance": sampling_error,
            "Distance": Estimate(distance, target=Target(high=0.15)),
        }

    title = f"Standard deviation of {member_count} members: relative L2 distance from MCMC's"
    return [Table(title, suite.map_cases(compare_case, CASE_IDS[:case_count]))]
