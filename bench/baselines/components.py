"""Principal components of fields whose covariance matrix is too large to store."""

import torch
from torch import Tensor

from ldps_export.networks.denoiser import LatentGaussian
from ldps_export.training.stages import NORMALIZATION_CASE_COUNT
from ldps_export.training.trainer import get_device, seed_initialization

OVERSAMPLING = 32  # extra components, which make the randomised SVD's trailing ones accurate


def compute_principal_components(fields: Tensor, rank: int) -> LatentGaussian:
    """Return `rank` components of the flattened `fields`, or fewer if the data's rank is lower."""
    mean = fields.flatten(1).mean(0)
    centered = (fields.flatten(1) - mean).to(get_device())
    rank = min(rank, min(centered.shape) - 1)
    with seed_initialization(0):
        sketch_size = min(rank + OVERSAMPLING, *centered.shape)
        _, singular_values, vectors = torch.svd_lowrank(centered, sketch_size, niter=1)
    basis = vectors.T[:rank].contiguous()
    variance = singular_values[:rank] ** 2 / (len(centered) - 1)
    residual_variance = compute_residual_variance(centered, basis).sum() / (len(mean) - rank)
    return LatentGaussian(mean, basis.cpu(), variance.cpu(), residual_variance.cpu())


def compute_residual_variance(centered: Tensor, basis: Tensor) -> Tensor:
    """Return the per-cell variance of the `centered` rows that `basis` does not explain."""
    rows = centered[:NORMALIZATION_CASE_COUNT]
    return (rows - rows @ basis.T @ basis).square().mean(0)
