"""The conditional latent diffusion model (CLDM): amortised posterior sampling with no guidance.

It is conditioned on the kriging feature maps and the inverse FNO's estimate. It diffuses the
residual between the true latent and that estimate's latent, so it starts at the FNO's accuracy.
"""

import copy
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Self, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ldps_engine import Observations
from ldps_export.core.workspace import load_or_compute
from ldps_export.darcy import Array
from ldps_export.data import Split, draw_batch
from ldps_export.networks.autoencoder import Autoencoder, Decoder
from ldps_export.networks.denoiser import GaussianDenoiser, LatentGaussian, UNet
from ldps_export.networks.diffusion import draw_denoising_batch, sample_ddim
from ldps_export.networks.layers import init_to_zero
from ldps_export.networks.presets import CompactAutoencoder
from ldps_export.training.cache_keys import get_stage_path
from ldps_export.training.chunks import compute_chunked_mean
from ldps_export.training.stages import run_autoencoder_stage
from ldps_export.training.trainer import get_device, make_generator, seed_initialization

from ..common.networks import load_torch_networks
from .context import BaselineContext, Estimator
from .inverse_fno import InverseFno, load_inverse_fno
from .kriging import FEATURE_COUNT
from .readings import ReadingBatch, draw_examples

INFERENCE_BATCH_SIZE = 32
VALIDATION_CASE_COUNT = 256


class ConditionalDenoiser(GaussianDenoiser):
    """Denoises x, where latent = FNO's latent + scale · x, with one scale per setting."""

    scales: Tensor
    condition: Tensor

    def __init__(self, context: BaselineContext) -> None:
        latent_shape, design = context.config.latent, context.get_unet_design()
        super().__init__(latent_shape, context.config.denoiser.rank, *design)
        self.unet = UNet(3 * latent_shape[0] + FEATURE_COUNT, latent_shape[0], *design)
        init_to_zero(self.unet.head)
        self.settings = context.settings
        self.register_buffer("scales", torch.ones(len(self.settings)))

    def bind_condition(self, condition: Tensor) -> Self:
        """Return a shallow copy that maps (z, t) to ε under `condition`, with the same weights."""
        bound = copy.copy(self)
        bound.condition = condition
        return bound

    def compute_correction(self, z: Tensor, estimate: Tensor, t: Tensor) -> Tensor:
        return self.unet(torch.cat([z, estimate, self.condition], dim=1), t)

    def get_scale_indices(self, batches: Sequence[ReadingBatch]) -> Tensor:
        """Return the index into `scales` of each case in `batches`, with shape (cases, 1, 1, 1)."""
        indices = [self.settings.index(batch.setting) for batch in batches for _ in batch.cells]
        return torch.tensor(indices, device=get_device())[:, None, None, None]


def build_estimator(context: BaselineContext) -> Estimator:
    with seed_initialization(context.seed):
        network = ConditionalDenoiser(context)
    (fno, fno_path), (vae, vae_path) = load_inverse_fno(context), _load_vae(context)
    cache_path = context.get_cache_path("cldm", fno_path.name, vae_path.name, context.sizes.cldm)
    train_weights = partial(_train_cldm, context, network, fno, vae, cache_path)
    network.load_state_dict(load_or_compute(cache_path, train_weights))
    network.to(get_device()).eval().requires_grad_(False)
    grid = context.grid

    def sample_fields(wells: Observations, sample_count: int, seed: int) -> Array:
        batches = [ReadingBatch.from_wells(wells, grid, network.settings)]
        fno_latent, condition = _compute_condition(fno, vae, batches)
        noise = torch.randn(sample_count, *fno_latent.shape[1:], generator=make_generator(seed))
        denoiser = network.bind_condition(condition.expand(sample_count, -1, -1, -1))
        residuals = sample_ddim(denoiser, noise.to(fno_latent))
        latents = fno_latent + network.scales[network.get_scale_indices(batches)] * residuals
        return vae.decoder(latents)[:, 0].cpu().numpy()

    return context.make_estimator(sample_fields, cache_path)


def _compute_condition(
    fno: InverseFno, vae: Autoencoder, batches: Sequence[ReadingBatch]
) -> tuple[Tensor, Tensor]:
    """Return the latent of `fno`'s estimate for `batches`, and the denoiser's condition."""
    kriging_estimate, features = fno.kriging(batches)
    fno_latent = vae.encode(fno(kriging_estimate, features))[0]
    _, _, height, width = fno_latent.shape
    pooled_features = F.adaptive_avg_pool2d(features, (height, width))
    return fno_latent, torch.cat([fno_latent, pooled_features], dim=1)


def _load_vae(context: BaselineContext) -> tuple[Autoencoder, Path]:
    """Return a frozen autoencoder and its cache path. Model files have no encoder: train one."""
    config, workspace = context.config, context.workspace
    training, stage = context.sizes.cldm.encoder_training, config.autoencoder
    if not isinstance(stage.network, CompactAutoencoder):
        # The ONNX export drops the weight names of the paper's decoder, so train the decoder too.
        retrained = run_autoencoder_stage(config, workspace).to(get_device()).requires_grad_(False)
        return cast(Autoencoder, retrained), get_stage_path(config, workspace, "autoencoder")
    cache_path = context.get_cache_path("encoder", training)
    decoder = cast(Decoder, load_torch_networks(context.model)["decoder"])
    with seed_initialization(context.seed):
        vae = Autoencoder(stage.network.build_encoder(context.grid.shape), decoder, stage.kl_weight)
    vae.mean.copy_(decoder.offset)
    vae.spread.copy_(decoder.gain)
    vae.to(get_device())

    def compute_loss(encoder: nn.Module, generator: torch.Generator) -> Tensor:
        training_fields = context.load_pairs("train")[0]
        [fields] = draw_batch([training_fields], training.batch, context.symmetries, generator)
        return vae.compute_loss(fields.to(get_device()), fields.to(get_device()), generator)

    def compute_validation_loss(encoder: nn.Module) -> Tensor:
        validation_fields = context.load_pairs("validation")[0]
        return compute_chunked_mean(
            lambda fields: F.mse_loss(vae(fields), fields), validation_fields
        )

    train_weights = partial(
        context.fit_weights,
        vae.encoder,
        compute_loss,
        compute_validation_loss,
        training,
        cache_path,
    )
    vae.encoder.load_state_dict(load_or_compute(cache_path, train_weights))
    return vae.to(get_device()).eval().requires_grad_(False), cache_path


def _train_cldm(
    context: BaselineContext,
    network: ConditionalDenoiser,
    fno: InverseFno,
    vae: Autoencoder,
    cache_path: Path,
) -> dict[str, Tensor]:
    """Fit `network`'s scales and Gaussian to the latent residuals, then train its UNet."""
    size, setup_generator = context.sizes.cldm, make_generator(context.seed)

    def draw_residuals(split: Split, count: int, generator: torch.Generator) -> list[Tensor]:
        """Return latent residuals, their conditions and their scale indices."""
        fields, batches = draw_examples(context, split, count, generator)
        fno_latents, conditions = _compute_condition(fno, vae, batches)
        mean, std = vae.encode(fields)
        latents = mean + std * torch.randn(mean.shape, generator=generator).to(mean)
        return [latents - fno_latents, conditions, network.get_scale_indices(batches)]

    def draw_dataset(split: Split, count: int) -> list[Tensor]:
        batches = [
            draw_residuals(split, INFERENCE_BATCH_SIZE, setup_generator)
            for _ in range(count // INFERENCE_BATCH_SIZE)
        ]
        return [torch.cat(tensors) for tensors in zip(*batches, strict=True)]

    def diffuse_residuals(examples: list[Tensor], generator: torch.Generator) -> list[Tensor]:
        """Return z, t, ε and the conditions."""
        residuals, conditions, scale_indices = examples
        inputs = draw_denoising_batch((residuals / network.scales[scale_indices]).cpu(), generator)
        return [*(tensor.to(get_device()) for tensor in inputs), conditions]

    def compute_mse(
        denoiser: ConditionalDenoiser, z: Tensor, t: Tensor, epsilon: Tensor, conditions: Tensor
    ) -> Tensor:
        return F.mse_loss(denoiser.bind_condition(conditions)(z, t), epsilon)

    def compute_loss(denoiser: ConditionalDenoiser, generator: torch.Generator) -> Tensor:
        examples = draw_residuals("train", size.training.batch, generator)
        return compute_mse(denoiser, *diffuse_residuals(examples, generator))

    def compute_validation_loss(denoiser: ConditionalDenoiser) -> Tensor:
        return compute_chunked_mean(partial(compute_mse, denoiser), *validation_inputs)

    network.to(get_device())
    residuals, _, scale_indices = draw_dataset("train", size.statistics_case_count)
    mean_squares = residuals.square().mean((1, 2, 3))
    network.scales.scatter_reduce_(
        0, scale_indices.flatten(), mean_squares, "mean", include_self=False
    ).sqrt_()
    normalized = residuals / network.scales[scale_indices]
    network.set_gaussian(LatentGaussian.fit(normalized, context.config.denoiser.rank))
    validation_examples = draw_dataset("validation", VALIDATION_CASE_COUNT)
    validation_inputs = diffuse_residuals(validation_examples, setup_generator)
    return context.fit_weights(
        network, compute_loss, compute_validation_loss, size.training, cache_path
    )
