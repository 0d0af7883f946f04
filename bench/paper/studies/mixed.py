"""The mixed-prior model, which must infer the prior family, against each family's model."""

from ...common.columns import make_calibration_columns, make_setting_columns
from ...common.estimates import Target, estimate_mean, estimate_ratio
from ...common.settings import BASE_SETTING, Setting
from ...common.tables import Row, Table
from ..evaluation import Score
from ..experiment import (
    DEFAULT_SAMPLER_LABEL,
    PAPER_SAMPLER_LABEL,
    PRIOR_FAMILIES,
    Experiment,
    StudyResult,
)
from ..plots import plot_fields


def run_study(experiment: Experiment) -> StudyResult:
    profile, rows, example_fields = experiment.profile, [], {}
    for family in PRIOR_FAMILIES:
        rows.append(_compare_models(experiment, family, BASE_SETTING, PAPER_SAMPLER_LABEL))
        for setting in (BASE_SETTING, *profile.mixed_settings.get(family, ())):
            rows.append(_compare_models(experiment, family, setting, DEFAULT_SAMPLER_LABEL))
        methods = experiment.make_engine_methods(experiment.get_model(family))
        for label, method in experiment.make_engine_methods(experiment.get_model("mixed")).items():
            methods[f"{label}, mixed"] = method
        example_fields[family] = experiment.get_example_fields(methods, family, BASE_SETTING)
    title = f"Error, {profile.case_count} cases, {profile.member_count} members"
    return StudyResult([Table(title, rows)], plot_fields(example_fields))


def _compare_models(
    experiment: Experiment, family: str, setting: Setting, sampler_label: str
) -> Row:
    """Score `family`'s model and the mixed model on the cases of `family` at `setting`."""

    def score_model(prior: str) -> list[Score]:
        method = experiment.make_engine_methods(experiment.get_model(prior))[sampler_label]
        return experiment.get_scores(method, family, setting)

    family_scores, mixed_scores = score_model(family), score_model("mixed")
    family_errors = [score.error for score in family_scores]
    mixed_errors = [score.error for score in mixed_scores]
    is_default = sampler_label == DEFAULT_SAMPLER_LABEL
    target = Target(high=1.25) if is_default else None
    row: Row = {
        "Family": family,
        **make_setting_columns(setting),
        "Sampler": sampler_label,
        "Family model": estimate_mean(family_errors),
        "Mixed": estimate_mean(mixed_errors),
        "Mixed ÷ family model": estimate_ratio(mixed_errors, family_errors, target),
    }
    if is_default:
        for heading, cell in make_calibration_columns(family_scores).items():
            row[f"{heading}, family model"] = cell
        row["Spread/error"] = make_calibration_columns(mixed_scores)["Spread/error"]
        coverages = [score.coverage for score in mixed_scores]
        row["90% coverage"] = estimate_mean(coverages, Target(0.8, 0.95))
        if family == "binary":
            facies_coverages = [score.facies_coverage for score in mixed_scores]
            row["With ties broken"] = estimate_mean(facies_coverages)
    return row
