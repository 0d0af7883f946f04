"""Trains and assesses a model whose forward model is a network."""

from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

from ldps_engine.core.cluster import Cluster, open_client
from ldps_engine.engine import Engine
from ldps_engine.model.archive import Model
from ldps_engine.model.manifest import Guidance

from ..config import Config
from ..core.workspace import Workspace, load_or_compute
from ..data import simulate_pairs
from ..evaluation.report import TrainingReport
from .assembly import assemble_model
from .assessment import assess_model
from .cache_keys import get_inference_key, get_stage_path
from .calibration import fit_guidance_to_cases
from .model_parts import replace_manifest
from .stages import run_autoencoder_stage, run_denoiser_stage
from .stale_surrogates import check_simulator_unchanged
from .surrogate_stage import run_surrogate_stage

_STAGES = {
    "autoencoder": run_autoencoder_stage,
    "denoiser": run_denoiser_stage,
    "surrogate": run_surrogate_stage,
}


def train_network_model(
    config: Config, work_directory: Path, workers: int, cluster: Cluster | None
) -> tuple[Model, TrainingReport]:
    """Return the model and its report. Stages and runs are cached in `work_directory`."""
    with nullcontext() if cluster is None else open_client(cluster) as client:
        workspace = Workspace(work_directory, workers, client)
        model = assemble_model(config, workspace)
        engine = Engine(model, threads=1)  # rejects graphs that do not reproduce PyTorch's values
        calibrated_model = model
        if config.calibration.cases:
            guidance = calibrate_guidance(config, workspace, engine)
            calibrated_model = replace_manifest(model, guidance=guidance)
        report = assess_model(config, workspace, model)
        check_simulator_unchanged(config, workspace)
    return calibrated_model, report


def run_stage(config: Config, work_directory: Path, stage: str) -> None:
    _STAGES[stage](config, Workspace(work_directory))


def calibrate_guidance(config: Config, workspace: Workspace, engine: Engine) -> Guidance:
    """Call `fit_guidance_to_cases` on the validation set, and cache its trials in `workspace`."""
    cases = simulate_pairs(config, workspace, "validation")
    # The surrogate's key covers the prior, the seed and the simulator, which determine the cases.
    model_key = get_stage_path(config, workspace, "surrogate").name, get_inference_key(engine)

    def run_trial(trial_key: tuple[object, ...], compute_error: Callable[[], float]) -> float:
        path = workspace.get_path("calibration", model_key, *trial_key)
        return load_or_compute(path, compute_error)

    return fit_guidance_to_cases(config, engine, cases, run_trial)
