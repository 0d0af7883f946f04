"""One sample of the paper's sampler under each guidance rule, with the model's constants."""

from ldps_engine.engine import GUIDANCE_RULES
from ldps_engine.model.manifest import Guidance

from ...common.estimates import estimate_mean
from ...common.tables import Row, Table
from ..experiment import DEFAULT_SAMPLER_LABEL, Experiment, StudyResult
from ..plots import plot_errors_by_setting

# At 128 sensors and γ = 0.1.
PUBLISHED_RULE_ERRORS = {"adaptive": 0.213, "constant": 0.612, "dps": 0.543}


def run_study(experiment: Experiment) -> StudyResult:
    profile, model = experiment.profile, experiment.get_model("gaussian")
    samplers = {rule: "ldps" if rule == "adaptive" else f"ldps:{rule}" for rule in GUIDANCE_RULES}
    methods = {
        rule: experiment.make_sampler_method(model, sampler) for rule, sampler in samplers.items()
    }
    methods["japs, ζ₀ = 10"] = experiment.make_sampler_method(
        model, "ldps:japs", guidance=Guidance(10)
    )
    methods[DEFAULT_SAMPLER_LABEL] = experiment.make_engine_methods(model)[DEFAULT_SAMPLER_LABEL]
    errors = {
        setting: {
            label: estimate_mean(experiment.get_errors(method, "gaussian", setting))
            for label, method in methods.items()
        }
        for setting in profile.rule_settings
    }
    rows: list[Row] = [
        {
            "Rule": label,
            **{str(setting): errors[setting][label] for setting in errors},
            "Published, 128 sensors, γ = 0.1": PUBLISHED_RULE_ERRORS.get(label),
        }
        for label in methods
    ]
    table = Table(f"Error, {profile.case_count} cases", rows)
    return StudyResult([table], plot_errors_by_setting(errors))
