"""The inversion error as a function of the surrogate's error, with the other networks fixed."""

from collections import defaultdict
from collections.abc import Iterator

from ldps_engine import Model
from ldps_engine.results.metrics import compute_relative_error
from ldps_export.data import simulate_pairs

from ...common.estimates import Estimate, estimate_mean, estimate_ratio
from ...common.settings import BASE_SETTING
from ...common.tables import Row, Table
from ..experiment import DEFAULT_SAMPLER_LABEL, PAPER_SAMPLER_LABEL, Experiment, StudyResult
from ..methods import LIMIT_METHOD, get_engine
from ..models import replace_surrogate, replace_tables
from ..plots import plot_curves


def iter_surrogate_variants(experiment: Experiment) -> Iterator[tuple[str, int, Model]]:
    """Yield (architecture, training steps, model) for each variant, then for the original model."""
    profile = experiment.profile
    config, model = experiment.get_config("gaussian"), experiment.get_model("gaussian")
    for architecture, preset in profile.surrogate_presets.items():
        for step_count in profile.surrogate_step_counts:
            options = profile.surrogate_options | {"network": {"preset": preset}}
            options["training"] = options["training"] | {"steps": step_count}
            variant_config = replace_tables(config, {"surrogate": options})
            variant = replace_surrogate(model, variant_config, experiment.workspace)
            yield architecture, step_count, variant
    yield "FNO, original", config.surrogate.training.steps, model


def run_study(experiment: Experiment) -> StudyResult:
    profile, config = experiment.profile, experiment.get_config("gaussian")
    member_count = profile.reduced_member_count
    fields, heads, *_ = simulate_pairs(config, experiment.workspace, experiment.evaluator.split)
    limits = experiment.get_errors(LIMIT_METHOD, "gaussian", BASE_SETTING)
    rows: list[Row] = []
    curves: dict[str, dict[str, list[tuple[float, Estimate]]]] = {
        label: defaultdict(list) for label in (PAPER_SAMPLER_LABEL, DEFAULT_SAMPLER_LABEL)
    }
    for architecture, step_count, model in iter_surrogate_variants(experiment):
        predicted = get_engine(model, profile.backend).forward(fields[:, 0].numpy())
        forward_errors = map(compute_relative_error, predicted, heads[:, 0].numpy())
        percent_error = estimate_mean([100 * error for error in forward_errors])
        row: Row = {"Surrogate": architecture, "Steps": step_count, "Its error, %": percent_error}
        for label, method in experiment.make_engine_methods(model, member_count).items():
            errors = experiment.get_errors(method, "gaussian", BASE_SETTING)
            row[label] = mean_error = estimate_mean(errors)
            row[f"{label} ÷ limit"] = estimate_ratio(errors, limits)
            curves[label][architecture].append((percent_error.value, mean_error))
        rows.append(row)
    title = f"Error at {BASE_SETTING}, {profile.case_count} cases, {member_count} members"
    panels = {label: ("The surrogate's error, %", curves[label]) for label in curves}
    return StudyResult([Table(title, rows)], plot_curves(panels))
