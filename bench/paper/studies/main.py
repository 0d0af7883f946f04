"""The errors of the engine's samplers, compared with the published ones and the accuracy limit."""

from ...common.columns import make_calibration_columns, make_setting_columns
from ...common.estimates import Target, estimate_mean, estimate_ratio
from ...common.settings import PUBLISHED_ERRORS
from ...common.tables import Table
from ..experiment import DEFAULT_SAMPLER_LABEL, PAPER_SAMPLER_LABEL, Experiment, StudyResult
from ..methods import LIMIT_METHOD

# The default sampler's target is the published error or this multiple of the limit, if larger.
MAX_LIMIT_RATIO = 1.05


def run_study(experiment: Experiment) -> StudyResult:
    methods = experiment.make_engine_methods(experiment.get_model("gaussian"))
    paper_method, default_method = methods[PAPER_SAMPLER_LABEL], methods[DEFAULT_SAMPLER_LABEL]
    case_count, member_count = experiment.profile.main_case_count, experiment.profile.member_count
    rows = []
    for setting, published_error in PUBLISHED_ERRORS.items():
        paper_errors = experiment.get_errors(paper_method, "gaussian", setting, case_count)
        default_scores = experiment.get_scores(default_method, "gaussian", setting, case_count)
        default_errors = [score.error for score in default_scores]
        mean_limit = paper_ratio = default_ratio = None
        max_error = published_error
        if setting.gamma:  # for noiseless data the limit is only rounding error
            limits = experiment.get_errors(LIMIT_METHOD, "gaussian", setting, case_count)
            mean_limit = estimate_mean(limits)
            paper_ratio = estimate_ratio(paper_errors, limits)
            default_ratio = estimate_ratio(default_errors, limits)
            max_error = max(published_error, MAX_LIMIT_RATIO * mean_limit.value)
        target = Target(high=round(max_error, 4))
        rows.append(
            make_setting_columns(setting)
            | {
                "Published": published_error,
                "Limit": mean_limit,
                PAPER_SAMPLER_LABEL: estimate_mean(paper_errors),
                f"{PAPER_SAMPLER_LABEL} ÷ limit": paper_ratio,
                DEFAULT_SAMPLER_LABEL: estimate_mean(default_errors, target),
                f"{DEFAULT_SAMPLER_LABEL} ÷ limit": default_ratio,
            }
            | make_calibration_columns(default_scores)
        )
    return StudyResult([Table(f"Error, {case_count} cases, {member_count} members", rows)])
