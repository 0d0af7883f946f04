"""The errors of the engine and the baselines as functions of sensor count and noise."""

from ...common.columns import make_setting_columns
from ...common.estimates import estimate_mean
from ...common.tables import Table
from ..experiment import BASELINE_LABELS, Experiment, StudyResult
from ..methods import LIMIT_METHOD
from ..plots import plot_errors_by_setting

FAST_BASELINES = "kle-map", "inverse-fno", "cldm"  # the `latent` study covers full-space DPS


def run_study(experiment: Experiment) -> StudyResult:
    methods = {"Limit": LIMIT_METHOD}
    methods |= experiment.make_engine_methods(experiment.get_model("gaussian"))
    for name in FAST_BASELINES:
        methods[BASELINE_LABELS[name]] = experiment.make_baseline_method(name, "gaussian")
    errors = {
        setting: {
            label: estimate_mean(experiment.get_errors(method, "gaussian", setting))
            for label, method in methods.items()
            if setting.gamma or method is not LIMIT_METHOD
        }
        for setting in experiment.profile.sweep_settings
    }
    # `dict.fromkeys` fixes the column order, including the cells that have no limit.
    rows = [
        make_setting_columns(setting) | dict.fromkeys(methods) | errors[setting]
        for setting in errors
    ]
    table = Table(f"Error, {experiment.profile.case_count} cases", rows)
    return StudyResult([table], plot_errors_by_setting(errors))
