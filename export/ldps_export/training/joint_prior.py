"""Joins the field's trained prior and the parameters' priors into one decoder and one denoiser."""

import math
from typing import NamedTuple

import msgspec
import torch
from torch import Tensor, nn

from ..config import Config
from ..config.defaults import choose_linear_modes
from ..config.site import PREVIEW_COUNT
from ..core.workspace import Workspace, load_or_compute
from ..networks.cells import RasterToCells
from ..networks.denoiser import LatentGaussian
from ..networks.joint import JointDecoder, JointDenoiser, ParameterDecoder, extend_gaussian
from ..networks.linear import LinearAutoencoder, WhiteDenoiser
from ..networks.presets import LinearPreset
from ..priors.parameters import ParameterPrior
from .cell_autoencoder import CellAutoencoder
from .stages import run_autoencoder_stage, run_denoiser_stage

MAX_FIT_VALUES = 2**26  # in the fields to which a per-cell parameter's decoder is fitted


class JointPrior(NamedTuple):
    """The networks of the prior of θ. They are the field's own if the site has no parameters."""

    autoencoder: CellAutoencoder  # of the field alone
    decoder: nn.Module
    denoiser: nn.Module
    gaussian: LatentGaussian
    latent_shape: tuple[int, int, int]

    def encode(self, fields: Tensor) -> Tensor:
        """Return the latents of `fields`, with every parameter at its geometric mean."""
        latents = self.autoencoder.encode(fields).flatten(1)
        padding = math.prod(self.latent_shape) - latents.shape[1]
        return nn.functional.pad(latents, (0, padding)).reshape(-1, *self.latent_shape)


def build_joint_prior(config: Config, workspace: Workspace, is_native: bool = False) -> JointPrior:
    """Return the prior of `config`. Stages that are not cached in `workspace` are trained first.

    `is_native` tells whether the flow solver takes its fields, which then need sharp facies.
    """
    site = config.site
    autoencoder = CellAutoencoder(
        run_autoencoder_stage(config, workspace), site.cell_prior, site.facies if is_native else ()
    )
    denoiser, gaussian = run_denoiser_stage(config, workspace)
    if not site.parameters:
        return JointPrior(autoencoder, autoencoder.decoder, denoiser, gaussian, config.latent)
    is_gaussian = isinstance(denoiser, WhiteDenoiser)
    decoders = [
        _build_decoder(config, workspace, prior, is_gaussian) for prior in site.parameter_priors
    ]
    decoder = JointDecoder(autoencoder.decoder, config.latent, decoders)
    is_scalar = torch.tensor([parameter.per != "cell" for parameter in site.parameters])
    return JointPrior(
        autoencoder,
        decoder,
        denoiser if is_gaussian else JointDenoiser(denoiser, config.latent),
        extend_gaussian(gaussian, is_scalar.repeat_interleave(torch.tensor(decoder.sizes[1:]))),
        (1, 1, sum(decoder.sizes)),
    )


def _build_decoder(
    config: Config, workspace: Workspace, prior: ParameterPrior, keeps_all_modes: bool
) -> ParameterDecoder:
    """Return the decoder of one parameter.

    Beside a learned prior, each mode of a per-cell parameter is a row of the Gaussian fit's dense
    basis. It then keeps only the coupled modes, unless `keeps_all_modes`.
    """
    if prior.variogram is None:
        return ParameterDecoder(prior.parameter, (prior.parameter.size,), nn.Identity())
    preview = prior.draw_standard(config.seed, "train", range(PREVIEW_COUNT))
    sizes = choose_linear_modes(preview)
    preset = msgspec.convert(
        sizes if keeps_all_modes else sizes | {"modes": sizes["coupled"]}, LinearPreset
    )
    _, layers, ny, nx = preview.shape
    network = LinearAutoencoder(preset.build_decoder((layers, ny, nx)))

    def fit_weights() -> dict[str, Tensor]:
        count = min(config.data.fields, MAX_FIT_VALUES // preview[0].size)
        network.fit(torch.tensor(prior.draw_standard(config.seed, "train", range(count))).float())
        return network.state_dict()

    key = config.site.prior_identity, config.data.fields, prior.parameter, prior.variogram, preset
    network.load_state_dict(load_or_compute(workspace.get_path("parameter", key), fit_weights))
    correlate = nn.Sequential(network.decoder, RasterToCells(prior.raster))
    return ParameterDecoder(prior.parameter, preset.get_latent_shape((layers, ny, nx)), correlate)
