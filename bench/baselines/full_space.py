"""Full-space DPS: the paper's sampler on a diffusion model of the grid itself, with no decoder."""

import math
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ldps_engine import Engine, Observations
from ldps_engine.model.manifest import Guidance
from ldps_export import export_onnx
from ldps_export.core.workspace import load_or_compute
from ldps_export.darcy import Array
from ldps_export.data import draw_batch, simulate_pairs
from ldps_export.networks.denoiser import GaussianDenoiser
from ldps_export.networks.diffusion import draw_denoising_batch
from ldps_export.training.chunks import compute_chunked_mean
from ldps_export.training.guidance import GuidanceTrials, bracket_step_size
from ldps_export.training.trainer import get_device, make_generator, seed_initialization

from ..common.settings import Setting
from .components import compute_principal_components
from .context import BaselineContext, Estimator

# The two extremes and the middle of the range of the step-size rule.
TUNING_SETTINGS = Setting(256, 0.0), Setting(64, 0.02), Setting(256, 0.1)


class PatchDenoiser(nn.Module):
    """Applies `denoiser` with each patch's cells as channels, which is a lossless reshape."""

    def __init__(self, denoiser: GaussianDenoiser, patch_size: int) -> None:
        super().__init__()
        self.denoiser, self.patch_size = denoiser, patch_size

    def forward(self, z: Tensor, t: Tensor) -> Tensor:
        patches = F.pixel_unshuffle(z, self.patch_size)
        return F.pixel_shuffle(self.denoiser(patches, t), self.patch_size)


def load_patch_denoiser(context: BaselineContext) -> tuple[PatchDenoiser, Path]:
    """Return the denoiser and its cache path, training it if it is not cached."""
    size, rank = context.sizes.full_space, context.config.denoiser.rank
    patch_size, training = size.patch_size, size.training
    cache_path = context.get_cache_path("full-space-denoiser", patch_size, size.widths, training)
    shape = patch_size**2, context.grid.ny // patch_size, context.grid.nx // patch_size
    default_widths, group_count, has_attention = context.get_unet_design()
    design = size.widths or default_widths, group_count, has_attention
    with seed_initialization(context.seed):
        network = PatchDenoiser(GaussianDenoiser(shape, rank, *design), patch_size)

    def train_weights() -> dict[str, Tensor]:
        fields = context.load_fields("train")
        gaussian = compute_principal_components(F.pixel_unshuffle(fields, patch_size), rank)
        network.denoiser.set_gaussian(gaussian)
        validation_inputs = draw_denoising_batch(
            context.load_fields("validation"), make_generator(context.seed)
        )

        def compute_mse(denoiser: PatchDenoiser, z: Tensor, t: Tensor, epsilon: Tensor) -> Tensor:
            return F.mse_loss(denoiser(z, t), epsilon)

        def compute_loss(denoiser: PatchDenoiser, generator: torch.Generator) -> Tensor:
            [batch] = draw_batch([fields], training.batch, context.symmetries, generator)
            inputs = draw_denoising_batch(batch, generator)
            return compute_mse(denoiser, *(tensor.to(get_device()) for tensor in inputs))

        def compute_validation_loss(denoiser: PatchDenoiser) -> Tensor:
            return compute_chunked_mean(partial(compute_mse, denoiser), *validation_inputs)

        return context.fit_weights(
            network, compute_loss, compute_validation_loss, training, cache_path
        )

    network.load_state_dict(load_or_compute(cache_path, train_weights))
    return network.eval(), cache_path


def build_estimator(context: BaselineContext) -> Estimator:
    size, (network, weights_path) = context.sizes.full_space, load_patch_denoiser(context)
    graph = export_onnx(network, torch.zeros(1, *context.grid.shape), torch.zeros(1))
    engine = Engine(context.replace_prior(context.grid.shape, denoiser=graph), threads=1)
    settings = context.select_tuning_settings(TUNING_SETTINGS)
    cache_path = context.get_cache_path("full-space", weights_path.name, size, settings)
    constants = load_or_compute(
        cache_path, partial(_tune_guidance, context, engine, weights_path, settings)
    )

    def sample_fields(wells: Observations, sample_count: int, seed: int) -> Array:
        posterior = engine.invert(
            wells,
            sample_count,
            seed,
            sampler="ldps",
            steps=size.step_count,
            guidance=Guidance(*constants),
            check=False,
        )
        return posterior.samples.astype(float)

    return context.make_estimator(sample_fields, cache_path)


def _tune_guidance(
    context: BaselineContext, engine: Engine, weights_path: Path, settings: list[Setting]
) -> tuple[float, float, float]:
    """Return (ζ_max, ζ_min, c), fitted on validation cases at `settings` as `ldps train` does."""
    size = context.sizes.full_space
    pairs = simulate_pairs(context.config, context.workspace, "validation")
    fields, heads = (tensor[: size.tuning_case_count].numpy() for tensor in pairs[:2])
    trials = GuidanceTrials(
        engine, context.config.site, fields, heads, size.step_count, context.seed
    )
    # The step size is proportional to the norm of the diffused variable.
    step_scale = math.sqrt(math.prod(context.grid.shape) / math.prod(context.config.latent))
    common_key = weights_path.name, size.tuning_case_count, size.step_count

    def measure_errors(zeta: float) -> Array:
        errors = []
        for setting in settings:
            trial = setting, step_scale * zeta
            trial_path = context.get_cache_path("full-space-trial", *common_key, trial)
            errors.append(load_or_compute(trial_path, partial(trials.compute_mean_error, *trial)))
        return np.array(errors)

    zetas, errors = bracket_step_size(measure_errors)
    guidance = trials.fit(settings, [step_scale * zeta for zeta in zetas], errors)
    return guidance.zeta_max, guidance.zeta_min, guidance.c
