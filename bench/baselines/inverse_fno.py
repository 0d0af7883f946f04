"""The inverse FNO: a direct regression from the readings to ln K."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ldps_engine import Observations
from ldps_export.core.workspace import load_or_compute
from ldps_export.darcy import Array
from ldps_export.data import Split, apply_symmetry
from ldps_export.networks.presets import SurrogatePreset
from ldps_export.networks.shapes import Shape
from ldps_export.networks.surrogate import compute_mean_relative_error
from ldps_export.priors.base import TRANSPOSE
from ldps_export.training.trainer import get_device, make_generator, seed_initialization

from .context import BaselineContext, Estimator
from .kriging import Kriging
from .readings import ReadingBatch, draw_examples

VALIDATION_BATCH_COUNT = 16


class InverseFno(nn.Module):
    """The kriging estimate of ln K, plus a correction from an FNO."""

    def __init__(self, field_shape: Shape, preset: SurrogatePreset, pool_size: int) -> None:
        super().__init__()
        self.kriging = Kriging(field_shape, pool_size)
        self.fno = preset.build(self.kriging.feature_shape, pool_size**2)

    def forward(
        self, kriging_estimate: Tensor, features: Tensor, symmetries: Sequence[int] = (0,)
    ) -> Tensor:
        """Average the correction over the flips and transposes of `features` in `symmetries`."""

        def predict_correction(symmetry: int) -> Tensor:
            patches = self.fno(apply_symmetry(features, symmetry))
            transformed = F.pixel_shuffle(patches, self.kriging.pool_size)
            untransposed = apply_symmetry(transformed, symmetry & TRANSPOSE)
            return apply_symmetry(untransposed, symmetry & ~TRANSPOSE)

        mean_correction = sum(map(predict_correction, symmetries)) / len(symmetries)
        return kriging_estimate + self.kriging.field_std * mean_correction


def load_inverse_fno(context: BaselineContext) -> tuple[InverseFno, Path]:
    """Return the frozen network and its cache path, training it if it is not cached."""
    size = context.sizes.inverse_fno
    cache_path = context.get_cache_path("inverse-fno", size)
    with seed_initialization(context.seed):
        network = InverseFno(context.grid.shape, size.network, size.pool_size)

    def compute_loss(fno: InverseFno, generator: torch.Generator, split: Split = "train") -> Tensor:
        fields, batches = draw_examples(context, split, size.training.batch, generator)
        return compute_mean_relative_error(fno(*fno.kriging(batches)), fields)

    def compute_validation_loss(fno: InverseFno) -> Tensor:
        generator = make_generator(context.seed)
        losses = [compute_loss(fno, generator, "validation") for _ in range(VALIDATION_BATCH_COUNT)]
        return torch.stack(losses).mean()

    def train_weights() -> dict[str, Tensor]:
        network.kriging.fit_statistics(*context.load_pairs("train"))
        return context.fit_weights(
            network, compute_loss, compute_validation_loss, size.training, cache_path
        )

    network.load_state_dict(load_or_compute(cache_path, train_weights))
    return network.to(get_device()).eval().requires_grad_(False), cache_path


def build_estimator(context: BaselineContext) -> Estimator:
    network, cache_path = load_inverse_fno(context)
    grid, settings, symmetries = context.grid, context.settings, context.symmetries

    def estimate_field(wells: Observations, sample_count: int, seed: int) -> Array:
        inputs = network.kriging([ReadingBatch.from_wells(wells, grid, settings)])
        return network(*inputs, symmetries)[:, 0].cpu().numpy()

    return context.make_estimator(estimate_field, cache_path)
