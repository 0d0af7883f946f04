"""The autoencoder's reconstruction error on each prior."""

from functools import partial

import numpy as np

from ldps_engine.results.metrics import compute_relative_error
from ldps_export.data import prior_fields
from ldps_export.training.chunks import apply_in_chunks
from ldps_export.training.stages import run_autoencoder_stage

from ...common.estimates import estimate_mean, estimate_statistic
from ...common.tables import Row, Table
from ..experiment import PRIOR_FAMILIES, Experiment, StudyResult
from ..plots import plot_error_distributions

PUBLISHED_MEDIANS = {"gaussian": 0.003, "multiscale": 0.001, "binary": 0.015}


def run_study(experiment: Experiment) -> StudyResult:
    """Model files have no encoder, so shipped models report only the mean recorded in training."""
    recorded_key = f"decoder_{experiment.evaluator.split}_error"
    errors_by_family = {}
    rows: list[Row] = []
    for family in PRIOR_FAMILIES:
        row: Row = {
            "Prior": family,
            "Published median": PUBLISHED_MEDIANS[family],
            "Recorded mean": experiment.get_model(family).manifest.validation[recorded_key],
        }
        if experiment.profile.size == "paper":
            errors_by_family[family] = errors = _compute_errors(experiment, family)
            row["Mean"] = estimate_mean(errors)
            row["Median"] = estimate_statistic(np.median, errors)
            row["95th percentile"] = estimate_statistic(partial(np.quantile, q=0.95), errors)
        rows.append(row)
    figure = plot_error_distributions(errors_by_family) if errors_by_family else None
    return StudyResult([Table("Error of a field that is encoded and decoded", rows)], figure)


def _compute_errors(experiment: Experiment, family: str) -> list[float]:
    config = experiment.get_config(family)
    fields = prior_fields(config, experiment.evaluator.split)
    reconstructions = apply_in_chunks(run_autoencoder_stage(config, experiment.workspace), fields)
    return list(map(compute_relative_error, reconstructions.numpy(), fields.numpy()))
