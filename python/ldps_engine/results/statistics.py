"""Statistics over axis 0 of an array of samples, in memory that does not grow with the array."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import InputError

Fields = NDArray[np.float32]

_BLOCK_SIZE = 2**20  # the number of values that are converted to float64 at a time


def compute_mean(samples: NDArray[Any]) -> Fields:
    """Return the mean, with the shape of one sample."""
    return reduce_samples(samples, lambda block: block.mean(axis=0))


def compute_std(samples: NDArray[Any]) -> Fields:
    """Return the standard deviation, with S − 1 in the denominator; 0 if S is 1."""
    return reduce_samples(samples, lambda block: block.std(axis=0, ddof=min(1, len(block) - 1)))


def compute_quantiles(samples: NDArray[Any], q: ArrayLike) -> Fields:
    """Return the quantiles at the levels `q`, whose axes precede those of one sample."""
    levels = np.asarray(q)
    if levels.dtype.kind not in "fiu" or not ((levels >= 0) & (levels <= 1)).all():
        raise InputError(f"a quantile's level q must be between 0 and 1, not {q!r}")
    return reduce_samples(samples, lambda block: np.quantile(block, levels, axis=0))


def reduce_samples(
    samples: NDArray[Any], statistic: Callable[[NDArray[np.float64]], NDArray[Any]]
) -> Fields:
    """Apply `statistic`, which reduces axis 0 of an array (S, cells), to blocks of cells."""
    flat = samples.reshape(len(samples), -1)
    width = max(1, _BLOCK_SIZE // len(flat))
    blocks = [
        statistic(flat[:, start : start + width].astype(np.float64)).astype(np.float32)
        for start in range(0, flat.shape[1], width)
    ]
    cells = np.concatenate(blocks, axis=-1)
    return cells.reshape((*cells.shape[:-1], *samples.shape[1:]))
