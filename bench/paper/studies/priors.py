"""The engine against KLE-MAP on the three priors."""

from ...common.estimates import estimate_mean, estimate_ratio
from ...common.settings import BASE_SETTING
from ...common.tables import Row, Table
from ..experiment import BASELINE_LABELS, PRIOR_FAMILIES, Experiment, StudyResult
from ..methods import LIMIT_METHOD

PUBLISHED_GAPS = {"gaussian": "10%", "binary": "33%"}  # in favour of the paper's sampler


def run_study(experiment: Experiment) -> StudyResult:
    rows = []
    for family in PRIOR_FAMILIES:
        mean_limit = None
        if family != "binary":
            mean_limit = estimate_mean(experiment.get_errors(LIMIT_METHOD, family, BASE_SETTING))
        baseline = experiment.make_baseline_method("kle-map", family)
        baseline_errors = experiment.get_errors(baseline, family, BASE_SETTING)
        row: Row = {
            "Prior": family,
            "Limit": mean_limit,
            BASELINE_LABELS["kle-map"]: estimate_mean(baseline_errors),
        }
        for label, method in experiment.make_engine_methods(experiment.get_model(family)).items():
            errors = experiment.get_errors(method, family, BASE_SETTING)
            row[label] = estimate_mean(errors)
            row[f"{label} ÷ KLE-MAP"] = estimate_ratio(errors, baseline_errors)
        rows.append(row | {"Published gap": PUBLISHED_GAPS.get(family)})
    title = f"Error at {BASE_SETTING}, {experiment.profile.case_count} cases"
    return StudyResult([Table(title, rows)])
