"""Metrics of an ensemble against a known truth, corrected for the ensemble's size."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

_Values = NDArray[np.floating]


def compute_relative_error(estimate: _Values, truth: _Values) -> float:
    """Return ‖estimate − truth‖ / ‖truth‖ in the L2 norm."""
    return float(np.linalg.norm(estimate - truth) / np.linalg.norm(truth))


def compute_rank_histogram(samples: _Values, truth: _Values) -> NDArray[np.int64]:
    """Count the cells by how many of `samples` (n, ...) lie below `truth`, in n + 1 bins."""
    return np.bincount((samples < truth).sum(axis=0).ravel(), minlength=len(samples) + 1)


def has_enough_samples(sample_count: int, level: float) -> bool:
    """Whether the central interval of probability `level` lies within the ensemble's range."""
    return _compute_tail_width(sample_count, level) >= 1


def compute_rank_coverage(rank_histogram: NDArray[np.int64], level: float) -> float:
    """Return the fraction of true values in the central interval of probability `level`.

    n samples divide the real line into n + 1 equally likely bins, and a bin that contains an end
    of the interval counts in part, so the expectation for a calibrated ensemble is `level`.
    Unless `has_enough_samples`, the interval is the range of the samples.
    """
    tail_width = max(_compute_tail_width(len(rank_histogram) - 1, level), 1)
    rank = np.arange(len(rank_histogram))
    weights = np.clip(np.minimum(rank, rank[::-1]) + 1 - tail_width, 0, 1)
    return float(weights @ rank_histogram / rank_histogram.sum())


def compute_coverage(samples: _Values, truth: _Values, level: float) -> float:
    """Return `compute_rank_coverage` of `samples` (n, ...) against `truth`."""
    return compute_rank_coverage(compute_rank_histogram(samples, truth), level)


def compute_expected_squared_error(std: _Values, sample_count: int) -> float:
    """Return the expected mean squared error of a calibrated ensemble's mean.

    `std` is the sample standard deviation of each cell, with `sample_count` − 1 in the denominator.
    """
    return float(np.mean(std**2)) * (sample_count + 1) / sample_count


def compute_spread_error_ratio(
    expected_squared_errors: ArrayLike, squared_errors: ArrayLike
) -> float:
    """Return the ratio of expected to actual rms error over several cases: 1 if calibrated.

    The cases are pooled before the division, because the ratio of one case is biased upwards.
    """
    expected, actual = np.asarray(expected_squared_errors), np.asarray(squared_errors)
    return float(np.sqrt(expected.mean() / actual.mean()))


def _compute_tail_width(sample_count: int, level: float) -> float:
    """Return the probability on each side of the central interval, in units of rank bins."""
    return round((1 - level) / 2 * (sample_count + 1), 9)
