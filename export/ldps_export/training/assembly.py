"""Assembles a trained prior and surrogate into a model: graphs, check values and errors."""

import torch
from torch import nn

from ldps_engine.model.archive import Model

from ..config import Config
from ..core.workspace import Workspace
from ..data import simulate_pairs
from ..networks.surrogate import compute_mean_relative_error
from ..onnx.export import export_onnx
from .model_parts import build_manifest, collect_site_arrays
from .prior_export import export_trained_prior
from .surrogate_errors import compute_rms, measure_surrogate_errors, predict_states
from .surrogate_stage import fit_temporal_modes, run_surrogate_stage, run_wet_margin_stage
from .temporal_modes import TemporalModes


def assemble_model(config: Config, workspace: Workspace) -> Model:
    """Return the model of `config`, with the paper's guidance constants.

    Stages that are not cached in `workspace` are trained first.
    """
    # Simulate first, so that a broken simulator fails before any training.
    validation_cases = simulate_pairs(config, workspace, "validation")
    prior = export_trained_prior(config, workspace, validation_cases.fields)
    surrogate = run_surrogate_stage(config, workspace)
    modes = fit_temporal_modes(config, workspace)
    errors = _measure_held_out_errors(config, workspace, surrogate, modes)

    theta = torch.from_numpy(prior.arrays["check_log_k"])
    with torch.no_grad():
        check_state = surrogate(theta)
    if config.surrogate.spliced:
        # Posterior samples are less regular than the prior's fields, so the surrogate error in
        # the likelihood is measured on spliced fields.
        validation_cases = simulate_pairs(config, workspace, "validation", spliced=True)
    outputs, error_arrays = measure_surrogate_errors(modes, surrogate, validation_cases)
    tensors = {
        **error_arrays,
        **run_wet_margin_stage(config, workspace, surrogate),
        "check_state": check_state,
        **{f"time_basis_{i}": basis for i, basis in enumerate(modes.bases) if outputs[i].times},
    }
    arrays = {
        **prior.arrays,
        **{name: tensor.numpy() for name, tensor in tensors.items()},
        **collect_site_arrays(config.site),
    }
    graphs = prior.graphs | {"surrogate": export_onnx(surrogate, theta)}
    return Model(build_manifest(config, prior, outputs, errors), graphs, arrays)


def _measure_held_out_errors(
    config: Config, workspace: Workspace, surrogate: nn.Module, modes: TemporalModes
) -> dict[str, float]:
    """Return the errors of `surrogate` on the validation and test sets, by name."""
    site, errors = config.site, {}
    for split in "validation", "test":
        pairs = simulate_pairs(config, workspace, split)
        predicted = predict_states(modes, surrogate, pairs.theta)
        if site.scales_with_k:
            errors[f"surrogate_{split}_error"] = compute_mean_relative_error(
                predicted, pairs.states
            )
        blocks = map(
            site.state_layout.split, (predicted.sub_(pairs.states), torch.tensor(site.state_mask))
        )
        for output, residuals, active in zip(site.outputs, *blocks, strict=True):
            errors[f"{output.name}_{split}_rms"] = compute_rms(residuals[:, active])
    return {name: float(error) for name, error in errors.items()}
