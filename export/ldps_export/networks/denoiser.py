"""Denoisers: (z, t) -> ε, where t is the step index as a float."""

import itertools
import math
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .diffusion import ALPHA_BAR
from .layers import Attention, ResidualBlock, crop_to_size, init_to_zero, make_conv, make_group_norm
from .shapes import Shape


class UNet(nn.Module):
    """A UNet with a time embedding, and one residual block per resolution in each direction."""

    frequencies: Tensor

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        widths: tuple[int, ...],
        groups: int,
        attention: bool,
    ) -> None:
        super().__init__()
        first_width, last_width, embedding_size = widths[0], widths[-1], 2 * widths[0]
        self.register_buffer("frequencies", torch.logspace(0, -4, first_width), persistent=False)
        self.embed = nn.Sequential(
            nn.Linear(embedding_size, embedding_size),
            nn.SiLU(),
            nn.Linear(embedding_size, embedding_size),
            nn.SiLU(),
        )

        make_block = partial(ResidualBlock, groups=groups, embedding_size=embedding_size)

        self.stem = make_conv(in_channels, first_width)
        self.down = nn.ModuleList(
            make_block(*pair) for pair in itertools.pairwise((first_width, *widths))
        )
        self.pool = nn.ModuleList(
            [nn.Identity(), *(make_conv(width, width, stride=2) for width in widths[:-1])]
        )
        self.attention = Attention(last_width, groups) if attention else nn.Identity()
        self.middle = make_block(last_width, last_width)
        self.up = nn.ModuleList(
            make_block(coarse + fine, fine)
            for coarse, fine in itertools.pairwise((last_width, *reversed(widths)))
        )
        self.norm = make_group_norm(first_width, groups)
        self.head = make_conv(first_width, out_channels)

    def forward(self, z: Tensor, t: Tensor) -> Tensor:
        phase = t[:, None] * self.frequencies
        embedding = self.embed(torch.cat([phase.sin(), phase.cos()], dim=1))
        x, skips = self.stem(z), []
        for pool, block in zip(self.pool, self.down, strict=True):
            x = block(pool(x), embedding)
            skips.append(x)
        x = self.middle(self.attention(x), embedding)
        for level, block in enumerate(self.up):
            skip = skips.pop()
            if level:
                x = crop_to_size(F.interpolate(x, scale_factor=2.0), *skip.shape[-2:])
            x = block(torch.cat([x, skip], dim=1), embedding)
        return self.head(F.silu(self.norm(x)))


class LatentGaussian(NamedTuple):
    """A Gaussian of flattened latents: leading principal components plus an isotropic remainder."""

    mean: Tensor  # (D,)
    basis: Tensor  # (r, D), orthonormal rows
    variance: Tensor  # (r,)
    tail: Tensor  # (), the variance of each remaining direction

    @classmethod
    def fit(cls, latents: Tensor, rank: int) -> "LatentGaussian":
        """Fit the mean and `rank` principal components of `latents` (n, ...)."""
        rows = latents.flatten(1).double()
        variance, vectors = torch.linalg.eigh(torch.cov(rows.T))
        variance = variance.flip(0).clamp(min=1e-12)  # fewer latents than dimensions leave zeros
        moments = rows.mean(0), vectors.flip(1).T[:rank], variance[:rank], variance[rank:].mean()
        return cls(*(moment.float().contiguous() for moment in moments))


class NoisyGaussian(nn.Module):
    """A Gaussian fit of the latents, and the schedule that adds noise to it."""

    mean: Tensor
    basis: Tensor
    variance: Tensor
    tail: Tensor
    signal: Tensor
    noise: Tensor

    def __init__(self, size: int, rank: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("basis", torch.eye(rank, size))
        self.register_buffer("variance", torch.ones(rank))
        self.register_buffer("tail", torch.tensor(1.0))
        # Two tables, because 1 − ᾱ loses three digits in float32 at the first steps.
        self.register_buffer("signal", ALPHA_BAR.float(), persistent=False)
        self.register_buffer("noise", (1 - ALPHA_BAR).float(), persistent=False)

    def set_gaussian(self, gaussian: LatentGaussian) -> None:
        for name, value in gaussian._asdict().items():
            self.get_buffer(name).copy_(value)

    def get_variance_fractions(self, t: Tensor) -> tuple[Tensor, Tensor]:
        """Return the signal fraction a = ᾱ and the noise fraction b = 1 − ᾱ at `t`, as columns."""
        return self.signal[t.long()][:, None], self.noise[t.long()][:, None]


class GaussianDenoiser(NoisyGaussian):
    """The exact denoiser of a Gaussian fit of the latents, corrected by a UNet.

    Along a direction of variance λ, with v = aλ + 1 − a, the Gaussian gives ε the mean
    √(1−a) (z − √a μ) / v and the variance aλ / v. The UNet's output is multiplied by that
    standard deviation, so at any t it has no effect where the Gaussian determines ε.
    """

    def __init__(
        self, latent_shape: Shape, rank: int, widths: tuple[int, ...], groups: int, attention: bool
    ) -> None:
        super().__init__(math.prod(latent_shape), rank)
        self.unet = UNet(2 * latent_shape[0], latent_shape[0], widths, groups, attention)
        init_to_zero(self.unet.head)

    def compute_correction(self, z: Tensor, estimate: Tensor, t: Tensor) -> Tensor:
        """Return the whitened residual of ε; `estimate` is the Gaussian's mean clean latent."""
        return self.unet(torch.cat([z, estimate], dim=1), t)

    def forward(self, z: Tensor, t: Tensor) -> Tensor:
        a, b = self.get_variance_fractions(t)

        def compute_gains(variance: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            """Return the gains of the clean latent's mean and of ε's mean, and ε's std."""
            total = a * variance + b
            return a.sqrt() * variance / total, b.sqrt() / total, (a * variance / total).sqrt()

        # Apply the tail's gains to all directions, then add the difference for the leading ones.
        clean_gain, noise_gain, noise_std = tail_gains = compute_gains(self.tail)
        extra_clean_gain, extra_noise_gain, extra_noise_std = (
            leading - tail
            for leading, tail in zip(compute_gains(self.variance), tail_gains, strict=True)
        )
        centred = z.flatten(1) - a.sqrt() * self.mean
        modes = F.linear(centred, self.basis)
        estimate = self.mean + clean_gain * centred + (extra_clean_gain * modes) @ self.basis
        residual = self.compute_correction(z, estimate.reshape(z.shape), t).flatten(1)
        leading = extra_noise_gain * modes + extra_noise_std * F.linear(residual, self.basis)
        epsilon = noise_gain * centred + noise_std * residual + leading @ self.basis
        return epsilon.reshape(z.shape)
