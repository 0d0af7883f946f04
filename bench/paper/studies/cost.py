"""Seconds per sample, on one core or one GPU. Timings are not cached: use an idle machine."""

from threadpoolctl import threadpool_limits

from ...common.cases import draw_case
from ...common.estimates import estimate_mean
from ...common.settings import Setting
from ...common.tables import Row, Table
from ...common.timing import measure_seconds
from ..experiment import (
    BASELINE_LABELS,
    DEFAULT_SAMPLER_LABEL,
    PAPER_SAMPLER_LABEL,
    Experiment,
    StudyResult,
)
from ..methods import Method
from .surrogates import iter_surrogate_variants

SETTING = Setting(256, 0.01)
CASE_COUNT = 3
PUBLISHED_SECONDS = {
    PAPER_SAMPLER_LABEL: "60",
    "Full-space DPS": "300",
    "Inverse FNO": "< 0.071",
    "CLDM": "< 0.071",
}


def run_study(experiment: Experiment) -> StudyResult:
    profile, model = experiment.profile, experiment.get_model("gaussian")
    methods = experiment.make_engine_methods(model)
    methods["Default, a single sample"] = experiment.make_sampler_method(model, "rto")
    for architecture, step_count, variant in iter_surrogate_variants(experiment):
        if architecture in ("ViT", "DeepONet") and step_count == max(profile.surrogate_step_counts):
            label = f"{PAPER_SAMPLER_LABEL}, {architecture}"
            methods[label] = experiment.make_sampler_method(variant, "ldps")
    for name, label in BASELINE_LABELS.items():
        methods[label] = experiment.make_baseline_method(name, "gaussian")
    rows: list[Row] = []
    for label, method in methods.items():
        sample_count = profile.member_count if label == DEFAULT_SAMPLER_LABEL else 1
        seconds = [duration / sample_count for duration in _time_method(experiment, method)]
        rows.append(
            {
                "Method": label,
                "Samples": sample_count,
                "Seconds a sample": estimate_mean(seconds),
                "Published, on an A100": PUBLISHED_SECONDS.get(label),
            }
        )
        experiment.evaluator.devices_used.add(method.get_device_name())
    return StudyResult([Table(f"Time at {SETTING}, {CASE_COUNT} cases", rows)])


@threadpool_limits.wrap(1)
def _time_method(experiment: Experiment, method: Method) -> list[float]:
    """Return the seconds of `method` on CASE_COUNT cases, after one warm-up case."""
    config, split = experiment.get_case_config("gaussian"), experiment.evaluator.split
    cases = (draw_case(config, split, index, SETTING) for index in range(1 + CASE_COUNT))
    return [measure_seconds(method.sample_fields, case) for case in cases][1:]
