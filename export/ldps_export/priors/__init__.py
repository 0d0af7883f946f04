"""Priors of the field. Each is a `[prior]` table of the configuration.

See docs/reference/priors.md.
"""

from .base import Array, FieldSampler, Split
from .benchmarks import (
    BenchmarkPrior,
    BinaryPrior,
    GaussianPrior,
    MixedPrior,
    MultiscalePrior,
    compute_matern_correlation,
    create_matern_sampler,
)
from .stack import StackPrior, split_rows
from .training_image import Region, TrainingImagePrior
from .variogram import VariogramPrior

Prior = BenchmarkPrior | VariogramPrior | TrainingImagePrior | StackPrior

__all__ = [
    "Array",
    "BenchmarkPrior",
    "BinaryPrior",
    "FieldSampler",
    "GaussianPrior",
    "MixedPrior",
    "MultiscalePrior",
    "Prior",
    "Region",
    "Split",
    "StackPrior",
    "TrainingImagePrior",
    "VariogramPrior",
    "compute_matern_correlation",
    "create_matern_sampler",
    "split_rows",
]
