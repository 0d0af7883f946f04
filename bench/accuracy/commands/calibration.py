"""The accuracy and calibration of the default sampler's ensembles."""

from functools import partial

from ldps_engine import Engine

from ...common.columns import make_ensemble_columns, make_setting_columns
from ...common.estimates import Estimate, Target, estimate_mean
from ...common.settings import PUBLISHED_ERRORS, Setting
from ...common.tables import Table
from ..suite import NOISY_SETTINGS, SETTINGS, Suite, summarize_inversion

# Few, precise wells are the hardest case. These rows have no accuracy limit.
SPARSE_PRECISE_SETTINGS = Setting(4, 0.01), Setting(16, 0.001)


def run_benchmark(suite: Suite, engine: Engine, case_count: int, member_count: int) -> list[Table]:
    summarize_case = partial(summarize_inversion, engine, member_count)
    rows = []
    for setting in (*SETTINGS, *SPARSE_PRECISE_SETTINGS):
        summaries = suite.map_setting(summarize_case, setting, case_count)
        limits = None
        if setting in NOISY_SETTINGS:  # for noiseless data the limit is only rounding error
            limits = suite.map_setting(suite.references.get_limit, setting, case_count)
        gradient_counts = [summary.diagnostics["gradient_count"] for summary in summaries]
        rows.append(
            make_setting_columns(setting)
            | {"Published": PUBLISHED_ERRORS.get(setting)}
            | {"Limit": estimate_mean(limits) if limits else None}
            | make_ensemble_columns(summaries, limits, with_targets=setting.gamma > 0)
            | {"Gradients a sample": estimate_mean(gradient_counts)}
            | {"Most gradients": Estimate(max(gradient_counts), target=Target(high=150))}
        )
    return [Table(f"The default sampler, {member_count} members, {case_count} cases", rows)]
