"""The training stage of the surrogate."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from ldps_engine.model.archive import Model

from ..config import Config
from ..core.workspace import Workspace, load_or_compute
from ..data import SimulatedPairs, convert_to_cells, draw_batch, simulate_pairs
from ..networks.site_surrogate import SiteSurrogate
from ..networks.surrogate import Surrogate
from ..onnx.export import load_weights
from .cache_keys import compute_weights_digest, get_stage_path
from .chunks import apply_in_chunks, compute_chunked_mean
from .stages import (
    NORMALIZATION_CASE_COUNT,
    run_autoencoder_stage,
    run_denoiser_stage,
    sample_learned_prior,
)
from .stale_surrogates import discard_stale_surrogate
from .temporal_modes import TemporalModes
from .trainer import fit_network, get_checkpoint_path, get_device, seed_initialization
from .wet_margin import fit_wet_margin


def get_training_pairs(
    config: Config, workspace: Workspace, compress: Callable[[Tensor], Tensor] | None = None
) -> SimulatedPairs:
    """Return the surrogate's training pairs, running the simulator for those not yet cached.

    A few hundred realisations are too few for a surrogate, so the learned prior generates more.
    `compress` is as for `simulate_pairs`.
    """

    def generate_fields(count: int) -> Tensor:
        vae = run_autoencoder_stage(config, workspace)
        denoiser, _ = run_denoiser_stage(config, workspace)
        settings_key = get_stage_path(config, workspace, "denoiser").name
        weights_digest = compute_weights_digest(vae, denoiser)
        path = workspace.get_path("fields", settings_key, weights_digest, count)
        fields = load_or_compute(path, partial(sample_learned_prior, config, workspace, count))
        return convert_to_cells(config.site, fields)

    return simulate_pairs(config, workspace, "train", generate_fields, compress=compress)


def fit_temporal_modes(config: Config, workspace: Workspace) -> TemporalModes:
    """Return the temporal modes of the validation runs, which precede the training runs."""
    site = config.site
    if not any(output.times for output in site.outputs):
        return TemporalModes(site, [torch.ones(1, 1)] * len(site.outputs))

    def fit_bases() -> list[Tensor]:
        states = simulate_pairs(config, workspace, "validation").states
        return list(TemporalModes.fit(site, states).bases)

    # Cached, since a surrogate is valid only with the very basis that it was trained on.
    path = get_stage_path(config, workspace, "surrogate").with_suffix(".modes")
    return TemporalModes(site, load_or_compute(path, fit_bases))


def run_surrogate_stage(config: Config, workspace: Workspace) -> Surrogate | SiteSurrogate:
    """Return the surrogate of `config`, trained now or loaded from `workspace`."""
    site, stage = config.site, config.surrogate
    discard_stale_surrogate(config, workspace)
    path = get_stage_path(config, workspace, "surrogate")
    modes = fit_temporal_modes(config, workspace)
    with seed_initialization(config.seed):
        network = (
            Surrogate(stage.network.build(site.grid.shape), config.state)
            if site.scales_with_k
            else SiteSurrogate(
                stage.network.build,
                site.raster,
                site.parameter_layout,
                modes.outputs,
                modes.active,
                site.cell_prior.scale,
            )
        )

    def train_weights() -> dict[str, Tensor]:
        validation = simulate_pairs(config, workspace, "validation")
        validation_pairs = validation.theta, modes.project(validation.states)
        del validation
        training = get_training_pairs(config, workspace, modes.project)
        pairs = training.theta, training.states
        if stage.start:
            load_weights(network, Model.load(stage.start).graphs["surrogate"])
        else:
            network.fit_normalization(*(tensor[:NORMALIZATION_CASE_COUNT] for tensor in pairs))

        def compute_loss(
            surrogate: Surrogate | SiteSurrogate, generator: torch.Generator
        ) -> Tensor:
            theta, targets = draw_batch(pairs, stage.training.batch, site.symmetries, generator)
            return surrogate.compute_loss(theta.to(get_device()), targets.to(get_device()))

        def compute_validation_loss(surrogate: Surrogate | SiteSurrogate) -> Tensor:
            return compute_chunked_mean(surrogate.compute_loss, *validation_pairs)

        fit_network(
            "surrogate",
            network,
            compute_loss,
            compute_validation_loss,
            stage.training,
            config.seed,
            get_checkpoint_path(path),
        )
        return network.state_dict()

    network.load_state_dict(load_or_compute(path, train_weights))
    return network.eval()


def run_wet_margin_stage(
    config: Config, workspace: Workspace, surrogate: nn.Module
) -> dict[str, Tensor]:
    """Return the arrays wet_margin_* that the training runs give for `surrogate`; often none."""

    def fit_arrays() -> dict[str, Tensor]:
        pairs = get_training_pairs(
            config, workspace, lambda states: states.new_empty(len(states), 0)
        )
        if not len(pairs.unusable_theta):
            return {}
        theta = torch.cat([pairs.theta, pairs.unusable_theta])
        values = torch.cat([apply_in_chunks(surrogate, theta).flatten(1), theta.flatten(1)], 1)
        arrays = fit_wet_margin(values.numpy(), np.arange(len(theta)) < len(pairs.theta))
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    stage_name = get_stage_path(config, workspace, "surrogate").name
    path = workspace.get_path("margin", stage_name, compute_weights_digest(surrogate))
    return load_or_compute(path, fit_arrays)
