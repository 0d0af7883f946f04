"""The engine against every baseline on the binary prior."""

from ...common.estimates import Target, estimate_mean, estimate_ratio
from ...common.settings import BASE_SETTING
from ...common.tables import Row, Table
from ..experiment import BASELINE_LABELS, DEFAULT_SAMPLER_LABEL, Experiment, StudyResult
from ..plots import plot_fields


def run_study(experiment: Experiment) -> StudyResult:
    profile = experiment.profile
    methods = experiment.make_engine_methods(experiment.get_model("binary"))
    for name, label in BASELINE_LABELS.items():
        methods[label] = experiment.make_baseline_method(name, "binary")
    case_counts = dict.fromkeys(methods, profile.case_count)
    # A mean has less error than one sample, so the generative baselines are also scored by theirs.
    for name, member_count, case_count in (
        ("cldm", profile.member_count, profile.case_count),
        ("full-space", profile.reduced_member_count, profile.reduced_case_count),
    ):
        label = f"{BASELINE_LABELS[name]}, mean of {member_count}"
        methods[label] = experiment.make_baseline_method(name, "binary", member_count)
        case_counts[label] = case_count

    default_errors = experiment.get_errors(methods[DEFAULT_SAMPLER_LABEL], "binary", BASE_SETTING)
    rows: list[Row] = []
    for label, method in methods.items():
        errors = experiment.get_errors(method, "binary", BASE_SETTING, case_counts[label])
        error_ratio = None
        if label != DEFAULT_SAMPLER_LABEL:
            error_ratio = estimate_ratio(default_errors[: len(errors)], errors, Target(high=1))
        rows.append(
            {
                "Method": label,
                "Cases": len(errors),
                "Error": estimate_mean(errors),
                f"{DEFAULT_SAMPLER_LABEL} ÷ it": error_ratio,
            }
        )
    table = Table(f"Error at {BASE_SETTING}, {profile.member_count} members", rows)
    example_fields = experiment.get_example_fields(methods, "binary", BASE_SETTING)
    return StudyResult([table], plot_fields({"binary": example_fields}))
