"""Closed-form networks for a Gaussian prior: a linear decoder and a denoiser of N(0, I)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .denoiser import LatentGaussian
from .diffusion import ALPHA_BAR
from .layers import compute_cosine_basis
from .shapes import Shape

LEADING_RANK = 16  # components that the engine checks individually against the data
# A correlation r between two coefficients of n fields is sampling noise up to this value of n r².
CORRELATION_NOISE_THRESHOLD = 4
MAX_CHUNK_ELEMENTS = 2**22


class LinearDecoder(nn.Module):
    """y = mean + std · IDCT(coefficients), with a mean and a standard deviation for each cell.

    A stationary field's cosine coefficients are nearly independent. The lowest `coupled` modes,
    which the boundary and oblique anisotropy affect, have a full correlation matrix. The other
    `modes` have a standard deviation each, and one correlation matrix between the layers.
    """

    mean: Tensor
    spread: Tensor  # standard deviation of each cell
    rows: Tensor  # inverse DCT along y
    columns: Tensor  # inverse DCT along x
    deviation: Tensor  # standard deviation of each coefficient
    coupling: Tensor  # square root of the coupled modes' correlation matrix
    layering: Tensor  # square root of the layers' correlation matrix

    def __init__(
        self, field_shape: Shape, modes: tuple[int, int], coupled: tuple[int, int]
    ) -> None:
        super().__init__()
        layers, ny, nx = field_shape
        self.modes, self.coupled = modes, coupled
        self.register_buffer("mean", torch.zeros(field_shape))
        self.register_buffer("spread", torch.ones(field_shape))
        self.register_buffer("rows", compute_cosine_basis(modes[0], ny).T.contiguous())
        self.register_buffer("columns", compute_cosine_basis(modes[1], nx))
        self.register_buffer("deviation", torch.ones(layers, *modes))
        self.register_buffer("coupling", torch.eye(layers * math.prod(coupled)))
        self.register_buffer("layering", torch.eye(layers))

    def select_coupled_modes(self, z: Tensor) -> Tensor:
        return z[:, :, : self.coupled[0], : self.coupled[1]]

    def correlate(self, z: Tensor, coupling: Tensor, layering: Tensor) -> Tensor:
        """Apply `coupling` to the coupled modes of `z`, and `layering` to the other modes."""
        low_modes = self.select_coupled_modes(z)
        correlated_low_modes = F.linear(low_modes.flatten(1), coupling).reshape(low_modes.shape)
        if self.coupled == self.modes:
            return correlated_low_modes
        padding = 0, self.modes[1] - self.coupled[1], 0, self.modes[0] - self.coupled[0]
        all_modes = F.conv2d(z, layering[:, :, None, None]) if len(layering) > 1 else z
        difference = correlated_low_modes - self.select_coupled_modes(all_modes)
        return all_modes + F.pad(difference, padding)

    def forward(self, z: Tensor) -> Tensor:
        coefficients = self.deviation * self.correlate(z, self.coupling, self.layering)
        return self.mean + self.spread * (self.rows @ (coefficients @ self.columns))


class LinearAutoencoder(nn.Module):
    """A `LinearDecoder`, fitted by the moments of fields, with its inverse as the encoder."""

    def __init__(self, decoder: LinearDecoder) -> None:
        super().__init__()
        self.decoder = decoder

    def fit(self, fields: Tensor) -> None:
        """Set the decoder's buffers from the first and second moments of `fields`."""
        decoder, field_count = self.decoder, len(fields)
        std, mean = torch.std_mean(fields, dim=0)
        decoder.mean.copy_(mean)
        decoder.spread.copy_(std)
        chunks = fields.split(max(1, MAX_CHUNK_ELEMENTS // mean.numel()))
        squares = sum(self._compute_coefficients(chunk).square().sum(0) for chunk in chunks)
        variance = squares / (field_count - 1)
        decoder.deviation.copy_(torch.as_tensor(variance).sqrt().clamp(min=1e-6))
        coupling, layering = torch.zeros_like(decoder.coupling), torch.zeros_like(decoder.layering)
        for chunk in chunks:
            standardised = self._compute_coefficients(chunk) / decoder.deviation
            low_modes = decoder.select_coupled_modes(standardised).flatten(1)
            coupling += low_modes.T @ low_modes / (field_count - 1)
            mode_count = standardised[0, 0].numel()
            layering += torch.einsum("nayx,nbyx->ab", standardised, standardised) / mode_count
        # Shrinkage: the estimate from a few hundred fields has zero variance in most directions.
        shrinkage = CORRELATION_NOISE_THRESHOLD / (field_count * coupling.square())
        coupling *= (1 - shrinkage).clamp(min=0)
        decoder.coupling.copy_(_compute_correlation_root(coupling))
        decoder.layering.copy_(_compute_correlation_root(layering / (field_count - 1)))

    def make_latent_gaussian(self) -> LatentGaussian:
        """Return N(0, I), with the coefficients of highest variance as its leading directions."""
        coefficient_std = self.decoder.deviation.flatten()
        size = len(coefficient_std)
        order = coefficient_std.argsort(descending=True, stable=True)
        basis = F.one_hot(order[: min(LEADING_RANK, size - 1)], size).float()
        return LatentGaussian(torch.zeros(size), basis, torch.ones(len(basis)), torch.tensor(1.0))

    def encode(self, field: Tensor) -> tuple[Tensor, Tensor]:
        """Return the latent of `field` and its standard deviation, which is zero."""
        decoder = self.decoder
        standardised = self._compute_coefficients(field) / decoder.deviation
        z = decoder.correlate(standardised, decoder.coupling.inverse(), decoder.layering.inverse())
        return z, torch.zeros_like(z)

    def forward(self, field: Tensor) -> Tensor:
        return self.decoder(self.encode(field)[0])

    def _compute_coefficients(self, field: Tensor) -> Tensor:
        decoder = self.decoder
        # Conditioned realisations have zero variance in some cells.
        anomaly = torch.where(decoder.spread > 0, (field - decoder.mean) / decoder.spread, 0)
        return decoder.rows.T @ anomaly @ decoder.columns.T


def _compute_correlation_root(correlation: Tensor) -> Tensor:
    """Return a square root of a positive definite, unit-diagonal matrix near `correlation`."""
    values, vectors = torch.linalg.eigh(correlation.double().fill_diagonal_(1))
    return F.normalize(vectors * values.clamp(min=1e-3).sqrt() @ vectors.T, dim=1)


class WhiteDenoiser(nn.Module):
    """The exact denoiser of N(0, I): ε = √(1 − ᾱ) z."""

    gain: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("gain", (1 - ALPHA_BAR).sqrt().float(), persistent=False)

    def forward(self, z: Tensor, t: Tensor) -> Tensor:
        return self.gain[t.long()][:, None, None, None] * z
