"""Encoders (field -> mean and log variance of the latent) and decoders, on standardised fields."""

import itertools
import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .layers import (
    ResidualBlock,
    compute_cosine_basis,
    crop_to_size,
    init_to_zero,
    make_conv,
    make_group_norm,
    pad_to_multiple,
)
from .shapes import Shape


def _compute_patch_modes(channels: int, layers: int, patch: int) -> Tensor:
    """Return the lowest-frequency orthonormal cosine modes (channels, layers, patch, patch)."""
    vertical = compute_cosine_basis(layers, layers)
    horizontal = compute_cosine_basis(patch, patch)
    modes = torch.einsum("al,by,cx->abclyx", vertical, horizontal, horizontal).flatten(0, 2)
    wavenumbers = torch.cartesian_prod(
        torch.arange(layers), torch.arange(patch), torch.arange(patch)
    )
    return modes[wavenumbers.square().sum(1).argsort(stable=True)[:channels]]


def _make_trunk(stem: nn.Conv2d, blocks: int, out_channels: int) -> nn.Sequential:
    """Return `stem`, `blocks` residual blocks and a zero-initialised 1×1 convolution."""
    width = stem.out_channels
    body = _make_residual_blocks(width, blocks, groups=0)
    return nn.Sequential(stem, *body, init_to_zero(make_conv(width, out_channels, 1)))


class PatchEncoder(nn.Module):
    """Each patch's lowest-frequency cosine coefficients, plus a learned correction.

    The linear part is fixed. It keeps the latent of a Gaussian field close to Gaussian, and
    distances between latents close to distances between fields.
    """

    modes: Tensor

    def __init__(
        self, field_shape: Shape, channels: int, patch: int, width: int, blocks: int
    ) -> None:
        super().__init__()
        self.patch = patch
        self.register_buffer("modes", _compute_patch_modes(channels, field_shape[0], patch) / patch)
        self.trunk = _make_trunk(
            nn.Conv2d(field_shape[0], width, patch, patch), blocks, 2 * channels
        )

    def forward(self, field: Tensor) -> Tensor:
        field = pad_to_multiple(field, self.patch)
        linear = F.conv2d(field, self.modes, stride=self.patch)
        return self.trunk(field) + torch.cat([linear, torch.zeros_like(linear)], dim=1)


class PatchDecoder(nn.Module):
    """A linear path and a residual trunk at the latent's resolution, then a pixel shuffle."""

    def __init__(
        self, field_shape: Shape, channels: int, patch: int, width: int, blocks: int
    ) -> None:
        super().__init__()
        self.field_shape, self.patch = field_shape, patch
        out_channels = field_shape[0] * patch**2
        self.linear = init_to_zero(make_conv(channels, out_channels))
        with torch.no_grad():  # initialise to the inverse of the encoder's linear part
            modes = _compute_patch_modes(channels, field_shape[0], patch)
            self.linear.weight[:, :, 1, 1] = patch * modes.flatten(1).T
        self.trunk = _make_trunk(make_conv(channels, width), blocks, out_channels)

    def forward(self, z: Tensor) -> Tensor:
        return crop_to_size(
            F.pixel_shuffle(self.linear(z) + self.trunk(z), self.patch), *self.field_shape[1:]
        )


class FaciesDecoder(nn.Module):
    """Decodes sharp-edged patches whose lowest-frequency cosine coefficients equal the latent.

    Flow depends mostly on those coefficients, so heads stay nearly linear in the latent and a
    gradient step can create a new facies body. A decoder that saturates allows neither.
    """

    modes: Tensor

    def __init__(
        self, field_shape: Shape, channels: int, patch: int, width: int, blocks: int
    ) -> None:
        super().__init__()
        self.field_shape, self.patch = field_shape, patch
        self.register_buffer(
            "modes",
            _compute_patch_modes(channels, field_shape[0], patch).reshape(channels, -1, 1, 1),
        )
        self.trunk = _make_trunk(make_conv(channels, width), blocks, field_shape[0] * patch**2)

    def forward(self, z: Tensor) -> Tensor:
        sharp_patches = self.trunk(4 * z).tanh()  # scaled up: an edge's coefficients are small
        coefficient_error = self.patch * z - F.conv2d(sharp_patches, self.modes)
        patches = sharp_patches + F.conv_transpose2d(coefficient_error, self.modes)
        return crop_to_size(F.pixel_shuffle(patches, self.patch), *self.field_shape[1:])


def _make_residual_blocks(width: int, blocks: int, groups: int) -> list[nn.Module]:
    return [ResidualBlock(width, width, groups) for _ in range(blocks)]


class ConvEncoder(nn.Module):
    """Residual blocks and strided convolutions. `widths` run from the latent to the field."""

    def __init__(
        self, field_shape: Shape, channels: int, widths: tuple[int, ...], blocks: int, groups: int
    ) -> None:
        super().__init__()
        self.factor = 2 ** (len(widths) - 1)
        layers = [
            make_conv(field_shape[0], widths[-1]),
            *_make_residual_blocks(widths[-1], blocks, groups),
        ]
        for fine, coarse in itertools.pairwise(reversed(widths)):
            layers += [
                make_conv(fine, coarse, stride=2),
                *_make_residual_blocks(coarse, blocks, groups),
            ]
        layers += [
            make_group_norm(widths[0], groups),
            nn.SiLU(),
            make_conv(widths[0], 2 * channels),
        ]
        self.layers = nn.Sequential(*layers)

    def forward(self, field: Tensor) -> Tensor:
        return self.layers(pad_to_multiple(field, self.factor))


class ConvDecoder(nn.Module):
    """Residual blocks, with nearest upsampling and a convolution between resolutions."""

    def __init__(
        self, field_shape: Shape, channels: int, widths: tuple[int, ...], blocks: int, groups: int
    ) -> None:
        super().__init__()
        self.field_shape = field_shape
        layers = [make_conv(channels, widths[0]), *_make_residual_blocks(widths[0], blocks, groups)]
        for coarse, fine in itertools.pairwise(widths):
            layers += [nn.Upsample(scale_factor=2), make_conv(coarse, fine)]
            layers += _make_residual_blocks(fine, blocks, groups)
        layers += [
            make_group_norm(widths[-1], groups),
            nn.SiLU(),
            make_conv(widths[-1], field_shape[0]),
        ]
        self.layers = nn.Sequential(*layers)

    def forward(self, z: Tensor) -> Tensor:
        return crop_to_size(self.layers(z), *self.field_shape[1:])


class Decoder(nn.Module):
    """Maps a unit-variance latent to a field in physical units, such as ln K."""

    latent_scale: Tensor
    offset: Tensor
    gain: Tensor

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("latent_scale", torch.tensor(1.0))
        self.register_buffer("offset", torch.tensor(0.0))
        self.register_buffer("gain", torch.tensor(1.0))

    def forward(self, z: Tensor) -> Tensor:
        return self.offset + self.gain * self.network(z * self.latent_scale)

    def compute_loss(self, z: Tensor, field: Tensor) -> Tensor:
        """Return the mean squared error of the decoded `z` against `field`, both standardised."""
        return F.mse_loss(self.network(z * self.latent_scale), (field - self.offset) / self.gain)


class Autoencoder(nn.Module):
    """A VAE on physical fields, whose loss is reconstruction + `kl_weight` · KL, both as means."""

    mean: Tensor
    spread: Tensor  # standard deviation of the training fields

    def __init__(self, encoder: nn.Module, decoder: Decoder, kl_weight: float) -> None:
        super().__init__()
        self.encoder, self.decoder, self.kl_weight = encoder, decoder, kl_weight
        self.register_buffer("mean", torch.tensor(0.0))
        self.register_buffer("spread", torch.tensor(1.0))

    def fit_normalization(self, fields: Tensor) -> None:
        """Set the input and output scaling from the mean and standard deviation of `fields`."""
        self.mean.copy_(fields.mean())
        self.spread.copy_(fields.std())
        self.decoder.offset.copy_(self.mean)
        self.decoder.gain.copy_(self.spread)

    def encode(self, field: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and standard deviation of the latent of `field`."""
        mean, log_variance = self.encoder((field - self.mean) / self.spread).chunk(2, dim=1)
        # The variance converges to about `kl_weight`, so it is initialised to that value.
        std = (log_variance / 2).exp() * math.sqrt(self.kl_weight)
        return mean / self.decoder.latent_scale, std / self.decoder.latent_scale

    def forward(self, field: Tensor) -> Tensor:
        return self.decoder(self.encode(field)[0])

    def compute_loss(self, field: Tensor, target: Tensor, generator: torch.Generator) -> Tensor:
        """Return the VAE loss of encoding `field` and decoding it to `target`."""
        mean, std = self.encode(field)
        z = mean + std * torch.randn(mean.shape, generator=generator).to(mean)
        kl = (mean.square() + std.square() - 1) / 2 - std.log()
        return self.decoder.compute_loss(z, target) + self.kl_weight * kl.mean()
