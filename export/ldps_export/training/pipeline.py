"""The training pipeline, from a TOML file to a model file."""

import dataclasses
import sys
import textwrap
from pathlib import Path

from ldps_engine.core.arguments import parse_choice, resolve_thread_count
from ldps_engine.core.cluster import Cluster
from ldps_engine.core.extras import require_extra
from ldps_engine.core.file_kinds import FileKind
from ldps_engine.core.files import PathLike, check_replaceable
from ldps_engine.model.archive import Model
from ldps_engine.model.manifest import Verdict

from ..config import Config, load_config
from ..evaluation.report import TrainingReport
from .model_parts import replace_manifest
from .native.choice import NativeChoice, choose_forward_model
from .native.pipeline import build_native_model

STAGES = "autoencoder", "denoiser", "surrogate"
REPORT_FILE_KINDS: dict[str, FileKind] = {".report.txt": "report", ".report.png": "figure"}


def train(
    config_path: PathLike,
    output_path: PathLike,
    *,
    workers: int | None = None,
    cluster: Cluster | None = None,
    overwrite: bool = False,
) -> Model:
    """Train, export, check and calibrate a model, and write it with its report.

    The forward model is the flow solver or a network, as `surrogate.kind` selects. With the flow
    solver and a Gaussian prior, nothing is trained and PyTorch is not needed.

    For the output `site.ldps`, the report goes to `site.report.txt`, `site.report.png` and stderr.
    Trained stages are cached in the directory `site.work`, and a second call resumes from them. A
    model that fails its report is still written, with the failure in `manifest.verdict`.

    Args:
        config_path: The TOML file that describes the site and the training.
        output_path: The model file to write.
        workers: Number of local cores that run the simulator. By default, all.
        cluster: A Dask client, or a scheduler's address, that runs the simulator instead.
        overwrite: Whether to replace any file at the output paths. If false, only an earlier
            model or report is replaced. Input files are never replaced.

    Returns:
        The model that was written to `output_path`.

    Raises:
        InputError: If an argument or the configuration is invalid, an output cannot be written,
            too few simulator runs succeed, the simulator's results change during training, a
            training loss is not finite, a network needs PyTorch and it is not installed, or
            `surrogate.kind` is "native" and the flow solver does not reproduce the simulator.
        ModelError: If the exported graphs do not reproduce PyTorch's values.
        SamplingError: If calibration diverges at every step size.
    """
    workers = resolve_thread_count(workers)
    config = _load_config_for_output(config_path, output_path, overwrite)
    work_directory = _get_sibling_path(output_path, ".work")
    choice = choose_forward_model(config, workers)
    if isinstance(choice, NativeChoice):
        if cluster is not None:
            print(
                "The cluster is not used: the flow solver needs no training runs", file=sys.stderr
            )
        model, report = build_native_model(choice, work_directory)
    else:
        with require_extra(_describe_training(choice.reason), "train"):
            from .network_pipeline import train_network_model

        if choice.reason:
            print(f"Training a network, since {choice.reason}", file=sys.stderr)
        model, report = train_network_model(config, work_directory, workers, cluster)
        report = _add_fallback_reason(report, choice.reason)
    verdict = Verdict(not all(check.passed for check in report.checks), report.verdict)
    model = replace_manifest(model, verdict=verdict)
    model.save(output_path, overwrite=overwrite)
    text_path, figure_path = (
        _get_sibling_path(output_path, suffix) for suffix in REPORT_FILE_KINDS
    )
    report.save(text_path, figure_path)
    print(f"\n{report.text}\nThe report is in {text_path} and {figure_path}", file=sys.stderr)
    return model


def train_stage(config_path: PathLike, output_path: PathLike, stage: str) -> None:
    """Run one stage of `train` and cache its result, which a later `train` reuses.

    The surrogate stage can run in parallel with the other two, in another process. A stage that
    the model does not have, such as the surrogate beside the flow solver, does nothing.

    Args:
        config_path: The TOML file that describes the site and the training.
        output_path: The model file that `train` will write. It determines the cache directory,
            and is not written by this function.
        stage: "autoencoder", "denoiser" or "surrogate". The denoiser stage first runs the
            autoencoder stage, unless that is cached.

    Raises:
        InputError: If an argument or the configuration is invalid, the cache cannot be written,
            too few simulator runs succeed, or a training loss is not finite.
    """
    stage = parse_choice("stage", stage, STAGES)
    config = _load_config_for_output(config_path, output_path, overwrite=True)  # writes no output
    choice = choose_forward_model(config, None)
    if isinstance(choice, NativeChoice) and (stage == "surrogate" or not choice.prior.is_trained):
        print(f"This model has no {stage} to train", file=sys.stderr)
        return
    reason = None if isinstance(choice, NativeChoice) else choice.reason
    with require_extra(_describe_training(reason), "train"):
        from .network_pipeline import run_stage

    run_stage(config, _get_sibling_path(output_path, ".work"), stage)


def _describe_training(reason: str | None) -> str:
    """Return the subject of the error for a missing module. `reason` is the fallback's, if any."""
    return f"the forward model is a network, since {reason}. Training it" if reason else "training"


def _add_fallback_reason(report: TrainingReport, reason: str | None) -> TrainingReport:
    line = "Forward model: a network" + (f", since {reason}" if reason else "")
    lines = textwrap.wrap(line, 96, subsequent_indent=" " * 6)
    return dataclasses.replace(report, input_lines=[*lines, *report.input_lines])


def _load_config_for_output(
    config_path: PathLike, output_path: PathLike, overwrite: bool
) -> Config:
    """Load the configuration, and check that the model and its report may be written."""
    config = load_config(config_path)
    inputs = [config_path, *config.site.files]
    check_replaceable(output_path, "model", overwrite, inputs)
    for suffix, kind in REPORT_FILE_KINDS.items():
        check_replaceable(_get_sibling_path(output_path, suffix), kind, overwrite, inputs)
    return config


def _get_sibling_path(output_path: PathLike, suffix: str) -> Path:
    """Return `output_path` with `suffix` in place of ".ldps"."""
    output = Path(output_path)
    return output.parent / (output.name.removesuffix(".ldps") + suffix)
