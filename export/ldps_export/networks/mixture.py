"""The denoiser of a prior that is an equally weighted mixture of several families."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .denoiser import GaussianDenoiser, LatentGaussian, NoisyGaussian
from .diffusion import ALPHA_BAR

NOISE_LEVELS = ((1 - ALPHA_BAR) / ALPHA_BAR).sqrt()  # noise std of each step, at unit signal gain
FOCUSED_FRACTION = 0.75  # of the diffusion steps, drawn near a family's standard deviation


def _compute_rms_std(gaussian: LatentGaussian | NoisyGaussian) -> Tensor:
    """Return the rms standard deviation of a latent's elements under `gaussian`."""
    rank, size = gaussian.basis.shape
    return ((gaussian.variance.sum() + (size - rank) * gaussian.tail) / size).sqrt()


class FamilyDenoiser(GaussianDenoiser):
    """A `GaussianDenoiser` that standardises its UNet's inputs, for a family of low variance."""

    def compute_correction(self, z: Tensor, estimate: Tensor, t: Tensor) -> Tensor:
        a, b = (fraction[..., None, None] for fraction in self.get_variance_fractions(t))
        mean, std = self.mean.reshape(z.shape[1:]), _compute_rms_std(self)
        z = (z - a.sqrt() * mean) / (a * std**2 + b).sqrt()
        return super().compute_correction(z, (estimate - mean) / std, t)


def draw_focused_steps(gaussian: LatentGaussian, count: int, generator: torch.Generator) -> Tensor:
    """Draw `count` diffusion steps, most with a noise level near half the std of `gaussian`.

    Those steps determine the large-scale shapes of a sample.
    """
    levels = _compute_rms_std(gaussian) / 2 * torch.randn(count, generator=generator).exp()
    focused = torch.searchsorted(NOISE_LEVELS[:-1], levels.double())
    uniform = torch.randint(len(ALPHA_BAR), (count,), generator=generator)
    return focused.where(torch.rand(count, generator=generator) < FOCUSED_FRACTION, uniform).float()


class _Component(NoisyGaussian):
    """The Gaussian fit of one family."""

    def __init__(self, gaussian: LatentGaussian) -> None:
        # Directions with less variance than the lowest noise level are merged into the tail.
        size = len(gaussian.mean)
        rank = max(1, int((gaussian.variance > NOISE_LEVELS[0] ** 2).sum()))
        super().__init__(size, rank)
        tail_sum = gaussian.variance[rank:].sum() + (size - len(gaussian.basis)) * gaussian.tail
        leading = gaussian.basis[:rank], gaussian.variance[:rank]
        self.set_gaussian(LatentGaussian(gaussian.mean, *leading, tail_sum / (size - rank)))

    def forward(self, z: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        """Return the log density of flattened `z` (a column, up to a constant) and the exact ε."""
        (a, b), (rank, size) = self.get_variance_fractions(t), self.basis.shape
        leading, tail = a * self.variance + b, a * self.tail + b
        centred = z - a.sqrt() * self.mean
        modes = F.linear(centred, self.basis)
        # Subtract vectors: a difference of squared norms would suffer from cancellation.
        remainder = centred - modes @ self.basis
        energy = (modes * modes / leading + leading.log()).sum(1, keepdim=True)
        remainder_energy = (remainder * remainder).sum(1, keepdim=True) / tail
        energy = energy + remainder_energy + (size - rank) * tail.log()
        return -energy / 2, b.sqrt() * (remainder / tail + (modes / leading) @ self.basis)


class MixtureDenoiser(nn.Module):
    """Each family's ε, weighted by the probability that z belongs to that family.

    The probabilities are those of the families' Gaussian fits, and so is the ε of a family that has
    no `learned` denoiser.
    """

    def __init__(self, gaussians: Sequence[LatentGaussian], learned: dict[int, nn.Module]) -> None:
        super().__init__()
        self.components = nn.ModuleList(map(_Component, gaussians))
        self.learned = nn.ModuleDict({str(index): network for index, network in learned.items()})

    def get_gaussian_family_mask(self) -> Tensor:
        """Return a boolean for each family: true if it has no learned denoiser."""
        return torch.tensor([str(k) not in self.learned for k in range(len(self.components))])

    def forward(self, z: Tensor, t: Tensor) -> Tensor:
        results = [component(z.flatten(1), t) for component in self.components]
        log_densities = [log_density for log_density, _ in results]
        epsilons = [epsilon for _, epsilon in results]
        for family, denoiser in self.learned.items():
            epsilons[int(family)] = denoiser(z, t).flatten(1)
        weights = torch.cat(log_densities, dim=1).softmax(1).split(1, dim=1)
        terms = [weight * epsilon for weight, epsilon in zip(weights, epsilons, strict=True)]
        return sum(terms[1:], terms[0]).reshape(z.shape)
