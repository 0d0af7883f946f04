"""The training stages of the prior. Each returns its network, and trains it unless it is cached."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..config import Config
from ..core.workspace import Workspace, load_or_compute
from ..data import (
    apply_symmetry,
    blend_batches,
    blur_fields,
    draw_batch,
    draw_raster_fields,
)
from ..networks.autoencoder import Autoencoder, Decoder
from ..networks.denoiser import GaussianDenoiser, LatentGaussian
from ..networks.diffusion import add_noise, draw_denoising_batch, sample_ddim
from ..networks.linear import LinearAutoencoder
from ..networks.mixture import FamilyDenoiser, MixtureDenoiser, draw_focused_steps
from ..networks.presets import LinearPreset, MixturePreset
from ..priors import MixedPrior
from .cache_keys import compute_weights_digest, get_stage_path
from .chunks import CHUNK_SIZE, compute_chunked_mean
from .trainer import (
    fit_network,
    get_checkpoint_path,
    get_device,
    make_generator,
    seed_initialization,
)

NORMALIZATION_CASE_COUNT = 1000  # enough to estimate means and standard deviations
MAX_LATENT_ELEMENTS = 2**27  # in the denoiser's training set; symmetries that exceed it are omitted


def run_autoencoder_stage(config: Config, workspace: Workspace) -> Autoencoder | LinearAutoencoder:
    """Return the autoencoder of `config`, trained now or loaded from `workspace`."""
    stage, path = config.autoencoder, get_stage_path(config, workspace, "autoencoder")
    if isinstance(stage.network, LinearPreset):
        return _fit_linear_autoencoder(config, stage.network, path)
    with seed_initialization(config.seed):
        decoder = Decoder(stage.network.build_decoder(config.site.raster.grid.shape))
        encoder = stage.network.build_encoder(config.site.raster.grid.shape)
        network = Autoencoder(encoder, decoder, stage.kl_weight)

    def train_weights() -> dict[str, Tensor]:
        fields = draw_raster_fields(config, "train")
        validation_fields = draw_raster_fields(config, "validation")
        targets = blur_fields(fields, stage.softness)
        validation_targets = blur_fields(validation_fields, stage.softness)
        symmetries = config.site.prior.get_symmetries(config.site.raster.grid)
        network.fit_normalization(fields[:NORMALIZATION_CASE_COUNT])

        def compute_loss(vae: Autoencoder, generator: torch.Generator) -> Tensor:
            batch = draw_batch([fields, targets], stage.training.batch, symmetries, generator)
            field, target = blend_batches(batch, stage.mixed, float(vae.mean), generator)
            return vae.compute_loss(field.to(get_device()), target.to(get_device()), generator)

        def compute_validation_loss(vae: Autoencoder) -> Tensor:
            compute_batch_loss = partial(vae.compute_loss, generator=make_generator(config.seed))
            return compute_chunked_mean(compute_batch_loss, validation_fields, validation_targets)

        fit_network(
            "autoencoder",
            network,
            compute_loss,
            compute_validation_loss,
            stage.training,
            config.seed,
            get_checkpoint_path(path),
        )
        generator = make_generator(config.seed)
        latents = encode_fields(network, fields[:NORMALIZATION_CASE_COUNT], (0,), generator)
        decoder.latent_scale.copy_(latents.std())
        return network.state_dict()

    network.load_state_dict(load_or_compute(path, train_weights))
    return network.eval()


def _fit_linear_autoencoder(config: Config, preset: LinearPreset, path: Path) -> LinearAutoencoder:
    network = LinearAutoencoder(preset.build_decoder(config.site.raster.grid.shape))

    def fit_weights() -> dict[str, Tensor]:
        network.fit(draw_raster_fields(config, "train"))
        return network.state_dict()

    network.load_state_dict(load_or_compute(path, fit_weights))
    return network.eval()


@torch.no_grad()
def encode_fields(
    vae: Autoencoder, fields: Tensor, symmetries: Sequence[int], generator: torch.Generator
) -> Tensor:
    """Return one sample of the encoder's distribution for each of `fields` and `symmetries`."""
    vae.to(get_device())
    latents = []
    for symmetry in symmetries:
        for batch in fields.split(CHUNK_SIZE):
            mean, std = vae.encode(apply_symmetry(batch, symmetry).to(get_device()))
            noise = torch.randn(mean.shape, generator=generator)
            latents.append(mean.cpu() + std.cpu() * noise)
    vae.cpu()
    return torch.cat(latents)


def run_denoiser_stage(config: Config, workspace: Workspace) -> tuple[nn.Module, LatentGaussian]:
    """Return the denoiser of `config` and the Gaussian fit of its latents.

    For a mixture, each tensor of the Gaussian has a leading axis over the families.
    """
    vae = run_autoencoder_stage(config, workspace)
    if isinstance(vae, LinearAutoencoder):
        return _build_denoiser(config).eval(), vae.make_latent_gaussian()
    settings_key = get_stage_path(config, workspace, "denoiser").name
    path = workspace.get_path("denoiser", settings_key, compute_weights_digest(vae))
    if not isinstance(config.denoiser.network, MixturePreset):
        network = _build_denoiser(config)
        return network, _train_denoiser(config, vae, network, path)

    assert isinstance(config.prior, MixedPrior)
    families, denoisers, gaussians = config.prior.families, {}, []
    for index, family in enumerate(families):
        if family.get_facies() or config.site.unknown.transform == "linear":  # not Gaussian
            denoisers[index] = _build_denoiser(config)
        family_path = workspace.get_path("denoiser", path.name, index)
        rows = slice(index, None, len(families))
        gaussians.append(_train_denoiser(config, vae, denoisers.get(index), family_path, rows))
    stacked_gaussian = LatentGaussian(*map(torch.stack, zip(*gaussians, strict=True)))
    return MixtureDenoiser(gaussians, denoisers).eval(), stacked_gaussian


def _build_denoiser(config: Config) -> nn.Module:
    with seed_initialization(config.seed):
        return config.denoiser.network.build(config.latent, config.denoiser.rank)


def _train_denoiser(
    config: Config,
    vae: Autoencoder,
    network: nn.Module | None,
    path: Path,
    rows: slice = slice(None),
) -> LatentGaussian:
    """Fit a Gaussian to the latents of the fields in `rows`, and train `network`, if any."""
    stage = config.denoiser

    def train_weights() -> tuple[dict[str, Tensor], list[Tensor]]:
        fields, generator = (
            draw_raster_fields(config, "train", rows=rows),
            make_generator(config.seed),
        )
        max_symmetries = max(1, MAX_LATENT_ELEMENTS // (len(fields) * math.prod(config.latent)))
        symmetries = config.site.prior.get_symmetries(config.site.raster.grid)[:max_symmetries]
        latents = encode_fields(vae, fields, symmetries, generator)
        del fields
        gaussian = LatentGaussian.fit(latents, stage.rank)
        if network is None:
            return {}, list(gaussian)
        if isinstance(network, GaussianDenoiser):
            network.set_gaussian(gaussian)

        def draw_noisy_batch(clean: Tensor, generator: torch.Generator) -> Sequence[Tensor]:
            """Return (z, t, ε) for the latents `clean`."""
            if not isinstance(network, FamilyDenoiser):
                return draw_denoising_batch(clean, generator)
            t = draw_focused_steps(gaussian, len(clean), generator)
            z, epsilon = add_noise(clean, t, generator)
            return z, t, epsilon

        validation_fields = draw_raster_fields(config, "validation", rows=rows)
        validation_latents = encode_fields(vae, validation_fields, symmetries, generator)
        validation_batch = draw_noisy_batch(validation_latents, generator)

        def compute_loss(denoiser: nn.Module, generator: torch.Generator) -> Tensor:
            [clean] = draw_batch([latents], stage.training.batch, (0,), generator)
            batch = (tensor.to(get_device()) for tensor in draw_noisy_batch(clean, generator))
            return _compute_denoising_loss(denoiser, *batch)

        def compute_validation_loss(denoiser: nn.Module) -> Tensor:
            compute_batch_loss = partial(_compute_denoising_loss, denoiser)
            return compute_chunked_mean(compute_batch_loss, *validation_batch)

        fit_network(
            "denoiser",
            network,
            compute_loss,
            compute_validation_loss,
            stage.training,
            config.seed,
            get_checkpoint_path(path),
        )
        return network.state_dict(), list(gaussian)

    weights, gaussian_tensors = load_or_compute(path, train_weights)
    if network is not None:
        network.eval().load_state_dict(weights)
    return LatentGaussian(*gaussian_tensors)


def _compute_denoising_loss(denoiser: nn.Module, z: Tensor, t: Tensor, epsilon: Tensor) -> Tensor:
    return F.mse_loss(denoiser(z, t), epsilon)


@torch.no_grad()
def sample_learned_prior(config: Config, workspace: Workspace, count: int) -> Tensor:
    """Return `count` raster fields from the trained denoiser and decoder, sampled by DDIM."""
    decoder = run_autoencoder_stage(config, workspace).decoder.to(get_device())
    denoiser = run_denoiser_stage(config, workspace)[0].to(get_device())
    noise = torch.randn(count, *config.latent, generator=make_generator(config.seed, 0))
    latents = (sample_ddim(denoiser, z.to(get_device())) for z in noise.split(CHUNK_SIZE))
    return torch.cat([decoder(chunk).cpu() for chunk in latents])
