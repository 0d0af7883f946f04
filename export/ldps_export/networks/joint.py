"""The joint prior of the field and the other parameters, on one flat latent (1, 1, n).

The latent holds the field's latent, then a standard normal block for each parameter.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ldps_engine.model.manifest import Parameter

from .denoiser import LatentGaussian
from .linear import WhiteDenoiser
from .shapes import Shape


class ParameterDecoder(nn.Module):
    """Maps a standard normal latent of `latent_shape` to the logarithm of `parameter`.

    `correlate` maps it to a field of unit variance, if the parameter has one value a cell.
    """

    def __init__(
        self, parameter: Parameter, latent_shape: tuple[int, ...], correlate: nn.Module
    ) -> None:
        super().__init__()
        self.parameter, self.latent_shape, self.correlate = parameter, latent_shape, correlate

    def forward(self, z: Tensor) -> Tensor:
        log_mean = math.log(self.parameter.geometric_mean)
        return log_mean + self.parameter.sd_ln * self.correlate(z)


class JointDecoder(nn.Module):
    """Maps the joint latent to θ."""

    def __init__(
        self, decoder: nn.Module, latent_shape: Shape, parameters: Sequence[ParameterDecoder]
    ) -> None:
        super().__init__()
        self.decoders = nn.ModuleList([decoder, *parameters])
        self.shapes = [latent_shape, *(parameter.latent_shape for parameter in parameters)]
        self.sizes = [math.prod(shape) for shape in self.shapes]

    def forward(self, z: Tensor) -> Tensor:
        blocks = zip(self.decoders, self.shapes, z.flatten(1).split(self.sizes, 1), strict=True)
        parts = [decoder(block.unflatten(1, shape)).flatten(1) for decoder, shape, block in blocks]
        return torch.cat(parts, 1)


class JointDenoiser(nn.Module):
    """The field's denoiser beside the exact one of the parameters, which are independent of it."""

    def __init__(self, denoiser: nn.Module, latent_shape: Shape) -> None:
        super().__init__()
        self.denoiser, self.white, self.latent_shape = denoiser, WhiteDenoiser(), latent_shape

    def forward(self, z: Tensor, t: Tensor) -> Tensor:
        size = math.prod(self.latent_shape)
        epsilon = self.denoiser(z[..., :size].reshape(-1, *self.latent_shape), t)
        return torch.cat([epsilon.reshape(-1, 1, 1, size), self.white(z[..., size:], t)], 3)


def extend_gaussian(gaussian: LatentGaussian, is_scalar: Tensor) -> LatentGaussian:
    """Append standard normal entries to `gaussian`, which may have a leading axis of families.

    `is_scalar` has one value for each new entry, false for those of a field. The latter need no
    component of their own if the remainder of `gaussian` has unit variance already.
    """
    mean, basis, variance, tail = gaussian
    size, count = mean.shape[-1], len(is_scalar)
    entries = torch.nonzero(is_scalar | (tail != 1).any()).flatten()
    new_basis = torch.zeros(*tail.shape, len(entries), size + count)
    new_basis[..., torch.arange(len(entries)), size + entries] = 1
    basis = torch.cat([new_basis, F.pad(basis, (0, count))], -2)
    variance, order = F.pad(variance, (len(entries), 0), value=1).sort(descending=True, stable=True)
    basis = basis.take_along_dim(order[..., None], -2)
    return LatentGaussian(F.pad(mean, (0, count)), basis, variance, tail)
