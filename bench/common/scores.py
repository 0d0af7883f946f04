"""Scores of an ensemble against the true field."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ldps_engine.results.metrics import (
    compute_expected_squared_error,
    compute_rank_coverage,
    compute_rank_histogram,
    compute_relative_error,
    has_enough_samples,
)
from ldps_export.darcy import Array

COVERAGE_LEVEL = 0.9  # probability of the central interval
FACIES_TOLERANCE = 0.1  # in ln K
PROBABILITY_BINS = list(pairwise(np.linspace(0, 1, 11)))


@dataclass(frozen=True, eq=False)
class EnsembleSummary:
    """An ensemble's statistics against the truth, small enough to cache for every case."""

    member_count: int
    std: Array
    error: float  # relative L2 error of the ensemble mean
    squared_error: float  # mean squared error of the ensemble mean
    rank_histogram: NDArray[np.int64]  # (member_count + 1,)
    diagnostics: dict[str, float] = field(default_factory=dict)  # cost and convergence

    @classmethod
    def from_samples(cls, samples: Array, truth: Array, **diagnostics: float) -> Self:
        mean = samples.mean(axis=0, dtype=float)
        return cls(
            len(samples),
            samples.std(axis=0, ddof=1, dtype=float),
            compute_relative_error(mean, truth),
            float(np.mean((mean - truth) ** 2)),
            compute_rank_histogram(samples, truth),
            diagnostics,
        )

    @property
    def expected_squared_error(self) -> float:
        """The expectation of `squared_error` if the ensemble is calibrated."""
        return compute_expected_squared_error(self.std, self.member_count)

    @property
    def coverage(self) -> float:
        """The fraction of true values in the central interval; NaN if there are too few members."""
        if not has_enough_samples(self.member_count, COVERAGE_LEVEL):
            return np.nan
        return compute_rank_coverage(self.rank_histogram, COVERAGE_LEVEL)


def compute_facies_fraction(samples: Array, facies: tuple[float, float]) -> Array:
    """Return each sample's fraction of cells within FACIES_TOLERANCE of a value in `facies`."""
    distance = np.minimum(*(np.abs(samples - value) for value in facies))
    return np.mean(distance <= FACIES_TOLERANCE, axis=(1, 2))


def compute_reliability_counts(samples: Array, truth: Array, facies: tuple[float, float]) -> Array:
    """Bin the cells by their predicted probability of the upper facies.

    The result (3, bins) counts all cells, the expected upper-facies cells and the actual ones.
    """
    threshold, bin_count = np.mean(facies), len(PROBABILITY_BINS)
    upper_counts = np.sum(samples > threshold, axis=0).ravel()
    bin_index = np.minimum(upper_counts * bin_count // len(samples), bin_count - 1)
    row_weights = None, upper_counts / len(samples), (truth > threshold).ravel()
    return np.array([np.bincount(bin_index, weights, bin_count) for weights in row_weights])


def compute_calibration_error(reliability_counts: Array) -> float:
    """Return the expected calibration error of `reliability_counts` (cases, 3, bins).

    It is |predicted probability − actual frequency| per bin, weighted by the bin's cell count.
    """
    cell_counts, expected_counts, actual_counts = reliability_counts.sum(axis=0)
    return float(np.abs(expected_counts - actual_counts).sum() / cell_counts.sum())
