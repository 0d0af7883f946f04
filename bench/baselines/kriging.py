"""Interpolation of scattered readings to gridded network inputs, for any well layout.

A network for one fixed layout learns the best linear interpolation in its first layer. Kriging
replaces that layer. It uses only the covariances of the training pairs, and no physics.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ldps_export.networks.shapes import Shape

from .components import compute_principal_components, compute_residual_variance
from .readings import ReadingBatch, compute_row_rms

RANK = 128  # number of principal components of ln head
FEATURE_COUNT = 6  # channels of the feature maps
GAUSS_NEWTON_ITERATIONS = 2  # nonlinear, as the noise is on the head and the prior on ln head


class Kriging(nn.Module):
    """ln head = head_mean + c · head_modes with c ~ N(0, I), and ln K ≈ field_mean + c · slopes.

    The feature maps are smooth, so they are downsampled by `pool_size`.
    """

    head_mean: Tensor
    head_modes: Tensor
    nugget: Tensor
    field_mean: Tensor
    field_std: Tensor
    slopes: Tensor
    feature_modes: Tensor

    def __init__(self, field_shape: Shape, pool_size: int) -> None:
        super().__init__()
        self.field_shape, self.pool_size = field_shape, pool_size
        self.feature_shape = FEATURE_COUNT, field_shape[1] // pool_size, field_shape[2] // pool_size
        cell_count = math.prod(field_shape)
        for name in "head_mean", "nugget", "field_mean":
            self.register_buffer(name, torch.zeros(cell_count))
        self.register_buffer("field_std", torch.tensor(1.0))
        self.register_buffer("head_modes", torch.zeros(cell_count, RANK))
        self.register_buffer("slopes", torch.zeros(RANK, cell_count))
        self.register_buffer("feature_modes", torch.zeros(RANK, 3, *self.feature_shape[1:]))

    def fit_statistics(self, fields: Tensor, heads: Tensor) -> None:
        """Set all buffers from the training `fields` and their `heads`."""
        log_heads = heads.flatten(1).log()
        mean, basis, variance, _ = compute_principal_components(log_heads, RANK)
        anomalies, mode_std = log_heads.sub_(mean), variance.sqrt()
        self.head_mean.copy_(mean)
        self.head_modes.copy_(basis.T * mode_std)
        self.nugget.copy_(compute_residual_variance(anomalies, basis))
        self.field_mean.copy_(fields.flatten(1).mean(0))
        self.field_std.copy_(fields.std())
        scores = anomalies @ basis.T / mode_std
        self.slopes.copy_(scores.T @ (fields.flatten(1) - self.field_mean) / (len(fields) - 1))
        whitened = basis * (len(mean) / RANK) ** 0.5
        feature_modes = self.slopes / self.field_std, self.head_modes.T / self.field_std, whitened
        self.feature_modes.copy_(self._downsample_maps(torch.stack(feature_modes, dim=1)))

    def estimate_coefficients(self, batch: ReadingBatch) -> Tensor:
        """Return the MAP coefficients c (cases, RANK) for `batch`."""
        cells, heads = batch.cells, batch.heads.double()
        modes, mean = self.head_modes[cells].double(), self.head_mean[cells]
        sigma = batch.gamma * compute_row_rms(heads)
        fitted = heads.maximum(2 * sigma + 1e-3 * compute_row_rms(heads))  # linearisation point
        for _ in range(GAUSS_NEWTON_ITERATIONS):
            weight = ((sigma / fitted) ** 2 + self.nugget[cells]).rsqrt()[..., None]
            design = weight * modes
            target = weight * (fitted.log() + heads / fitted - 1 - mean)[..., None]
            hessian = design.mT @ design + torch.eye(RANK, device=heads.device)
            coefficients = torch.cholesky_solve(design.mT @ target, torch.linalg.cholesky(hessian))
            fitted = (mean + (modes @ coefficients)[..., 0]).exp()
        return coefficients[..., 0].float()

    def forward(self, batches: Sequence[ReadingBatch]) -> tuple[Tensor, Tensor]:
        """Return the linear estimate of ln K, and the feature maps.

        The channels are the anomaly of ln K, that of ln head, the whitened anomaly of ln head, the
        well positions, the well count and the noise level.
        """
        coefficients = torch.cat([self.estimate_coefficients(batch) for batch in batches])
        estimate = (self.field_mean + coefficients @ self.slopes).unflatten(1, self.field_shape)
        anomaly_features = torch.tensordot(coefficients, self.feature_modes, 1)
        well_features = torch.cat([self._encode_wells(batch) for batch in batches])
        return estimate, torch.cat([anomaly_features, well_features], dim=1)

    def _encode_wells(self, batch: ReadingBatch) -> Tensor:
        """Return the channels of `batch`'s well positions, well count and noise level."""
        case_count, well_count = batch.cells.shape
        indicator = self.nugget.new_zeros(case_count, len(self.nugget))
        indicator.scatter_(1, batch.cells, 4.0 * self.pool_size)
        positions = self._downsample_maps(indicator[:, None])
        log_scalars = math.log(well_count / 100), math.log((batch.gamma + 0.003) / 0.02)
        constant_maps = [torch.full_like(positions, value / 4) for value in log_scalars]
        return torch.cat([positions, *constant_maps], dim=1)

    def _downsample_maps(self, flat_maps: Tensor) -> Tensor:
        return F.avg_pool2d(flat_maps.unflatten(2, self.field_shape[1:]), self.pool_size)
