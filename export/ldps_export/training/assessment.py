"""The last stage of training: measures the model on the test set and builds its report."""

from typing import Any

from ldps_engine.engine import Engine
from ldps_engine.model.archive import Model

from ..config import Config
from ..core.toml_file import get_content_key
from ..core.workspace import Workspace, load_or_compute
from ..data import prior_fields, simulate_pairs
from ..evaluation import checks
from ..evaluation.diagnostics import (
    PRIOR_SAMPLE_COUNT,
    InversionScore,
    compute_noise_levels,
    invert_test_cases,
)
from ..evaluation.report import TrainingReport, describe_inputs
from ..evaluation.report_figure import plot_report
from .cache_keys import get_inference_key, get_stage_path
from .cell_autoencoder import CellAutoencoder
from .chunks import apply_in_chunks
from .stages import run_autoencoder_stage
from .surrogate_stage import get_training_pairs


def assess_model(config: Config, workspace: Workspace, model: Model) -> TrainingReport:
    """Return the report on `model`. It uses the test set, which no other stage is fitted to."""
    site, engine = config.site, Engine(model)
    cases = simulate_pairs(config, workspace, "test")
    sigmas = compute_noise_levels(config, cases)
    training_fields = prior_fields(config, "train", PRIOR_SAMPLE_COUNT).numpy()
    prior_samples = engine.sample_prior(PRIOR_SAMPLE_COUNT, config.seed, steps=100)
    prior_samples = prior_samples.reshape(-1, *site.grid.shape)
    surrogate_path = get_stage_path(config, workspace, "surrogate")
    # The key includes the file's content, because retraining may change the weights.
    surrogate_key = surrogate_path.name, get_content_key(surrogate_path)

    def summarize_runs() -> tuple[int, int, str]:
        pairs = get_training_pairs(
            config, workspace, lambda states: states.new_empty(len(states), 0)
        )
        return len(pairs.fields), pairs.run_count, pairs.summary

    def run_inversions() -> list[Any]:
        """Return the results as built-in types, which is all that the cache can load."""
        results = invert_test_cases(config, engine, cases, sigmas, training_fields.mean(axis=0))
        return [result if isinstance(result, str) else tuple(result) for result in results]

    settings = config.sampler, config.report, config.data.test
    path = workspace.get_path("scores", surrogate_key, get_inference_key(engine), settings)
    results = [
        result if isinstance(result, str) else InversionScore(*result)
        for result in load_or_compute(path, run_inversions)
    ]
    scores = [result for result in results if not isinstance(result, str)]
    run_summary = load_or_compute(workspace.get_path("outcomes", surrogate_key), summarize_runs)
    check_results = [
        checks.check_runs(*run_summary),
        checks.check_reconstruction(config, model, training_fields),
        checks.check_prior_samples(config, training_fields, prior_samples),
        *checks.check_surrogate(config, model, sigmas),
        *checks.check_inversions(config, results),
    ]
    vae = CellAutoencoder(run_autoencoder_stage(config, workspace), site.cell_prior)
    [reconstruction] = apply_in_chunks(vae, cases.fields[:1]).numpy()
    figure = plot_report(
        engine, site, training_fields, prior_samples, cases, reconstruction, scores
    )
    return TrainingReport(
        config.name, check_results, bool(results), figure, describe_inputs(site.source)
    )
