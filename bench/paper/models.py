"""The models that the studies compare, trained by `ldps train`'s stages where none is shipped."""

import dataclasses
from pathlib import Path

import msgspec
import torch

from ldps_engine import Engine, Model
from ldps_export.config import Config
from ldps_export.core.toml_file import Tables, convert_tables, read_tables
from ldps_export.core.workspace import Workspace
from ldps_export.data import simulate_pairs
from ldps_export.onnx.export import export_onnx
from ldps_export.training.assembly import assemble_model
from ldps_export.training.cache_keys import get_stage_path
from ldps_export.training.chunks import apply_in_chunks
from ldps_export.training.network_pipeline import calibrate_guidance
from ldps_export.training.surrogate_errors import measure_surrogate_errors
from ldps_export.training.surrogate_stage import fit_temporal_modes, run_surrogate_stage

PAPER_SIZE_PATH = Path(__file__).with_name("paper-size.toml")


def replace_tables(config: Config, tables: Tables) -> Config:
    """Return `config` with its top-level tables replaced by those in `tables`."""
    return convert_tables(msgspec.to_builtins(config) | tables, Config, Path())


def scale_to_paper_size(config: Config) -> Config:
    return replace_tables(config, read_tables(PAPER_SIZE_PATH))


def ensure_model_file(config: Config, workspace: Workspace) -> Path:
    """Return the model file of `config`, training it and tuning its guidance if it is missing."""
    path = workspace.get_path("model", config).with_suffix(".ldps")
    if not path.exists():
        model = assemble_model(config, workspace)
        guidance = calibrate_guidance(config, workspace, Engine(model, threads=1))
        manifest = msgspec.structs.replace(model.manifest, guidance=guidance)
        dataclasses.replace(model, manifest=manifest).save(path)
    return path


def replace_surrogate(model: Model, config: Config, workspace: Workspace) -> Model:
    """Return `model` with the surrogate of `config`, including that surrogate's error map."""
    stage_name = get_stage_path(config, workspace, "surrogate").name
    path = workspace.get_path("model", model.digest, stage_name).with_suffix(".ldps")
    if not path.exists():
        network = run_surrogate_stage(config, workspace)
        validation_pairs = simulate_pairs(config, workspace, "validation")
        modes = fit_temporal_modes(config, workspace)
        errors = measure_surrogate_errors(modes, network, validation_pairs).arrays
        log_k = torch.tensor(model.arrays["check_log_k"])
        arrays = {
            **{name: tensor.numpy() for name, tensor in errors.items()},
            "check_state": apply_in_chunks(network, log_k).numpy(),
        }
        manifest = msgspec.structs.replace(model.manifest, validation={}, provenance={})
        graphs = model.graphs | {"surrogate": export_onnx(network, log_k)}
        Model(manifest, graphs, model.arrays | arrays).save(path)
    return Model.load(path)
