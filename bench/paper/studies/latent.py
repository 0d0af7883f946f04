"""The same guided diffusion in the latent space and on the full grid."""

from ...common.columns import make_setting_columns
from ...common.estimates import estimate_mean, estimate_ratio
from ...common.settings import PUBLISHED_ERRORS, Setting
from ...common.tables import Table
from ..experiment import BASELINE_LABELS, PAPER_SAMPLER_LABEL, Experiment, StudyResult

PUBLISHED_FULL_SPACE_ERRORS = {
    Setting(256, 0.0): 0.023,
    Setting(64, 0.02): 0.174,
    Setting(256, 0.05): 0.148,
    Setting(256, 0.1): 0.229,
}


def run_study(experiment: Experiment) -> StudyResult:
    full_space_label = BASELINE_LABELS["full-space"]
    methods = {full_space_label: experiment.make_baseline_method("full-space", "gaussian")}
    methods |= experiment.make_engine_methods(experiment.get_model("gaussian"))
    rows = []
    for setting, published_latent_error in PUBLISHED_ERRORS.items():
        published_error = PUBLISHED_FULL_SPACE_ERRORS.get(setting)
        published_ratio = published_error and round(published_error / published_latent_error, 2)
        errors = {
            label: experiment.get_errors(method, "gaussian", setting)
            for label, method in methods.items()
        }
        error_ratio = estimate_ratio(errors[full_space_label], errors[PAPER_SAMPLER_LABEL])
        rows.append(
            make_setting_columns(setting)
            | {label: estimate_mean(values) for label, values in errors.items()}
            | {
                "Full space ÷ latent": error_ratio,
                "Published full space": published_error,
                "Published ratio": published_ratio,
            }
        )
    return StudyResult([Table(f"Error, {experiment.profile.case_count} cases", rows)])
