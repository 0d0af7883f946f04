"""The interface of a factor F of the correlation matrix F Fᵀ between the points of a layer."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from ..base import Array
from ..correlations import compute_correlation
from ..variogram import VariogramPrior
from .builder import GraphBuilder

LEADING_RANK = 16  # components that the engine checks individually against the data
MAX_DROPPED_VARIANCE = 1e-6  # at any point, of a variance of 1
_LOG_DISTANCE_RANGE, _TABLE_SIZE = (-30.0, 6.0), 2**16  # interpolates to 1e-7


class Components(NamedTuple):
    """Principal components, by decreasing variance."""

    variances: Array
    directions: Array  # orthonormal rows in the latent space; omitted trailing columns are 0


class Factor(Protocol):
    """Maps standard normal latents to correlated values of unit variance, in each layer."""

    @property
    def latent_size(self) -> int:
        """The number of latent entries of one layer."""

    @property
    def components(self) -> Components:
        """Estimates of at most `LEADING_RANK` leading components of the top layer."""

    def add_nodes(self, graph: GraphBuilder, z: str, layer_count: int) -> str:
        """Map `z` (batch, layers, latent_size) to the values (batch, layers, points)."""


@dataclass(frozen=True)
class Kernel:
    """The correlation of `variogram` without its nugget, between points without anisotropy."""

    variogram: VariogramPrior

    @property
    def lengths(self) -> list[float]:
        """The length of each layer, or one length if they are equal."""
        lengths: list[float] = np.ravel(self.variogram.length).tolist()
        return lengths if len(set(lengths)) > 1 else lengths[:1]

    def compute_matrix(self, left: Array, right: Array, length: float) -> Array:
        """Return the correlations (m, n) of the points `left` (m, 2) and `right` (n, 2)."""
        x, y = (np.subtract.outer(left[:, axis], right[:, axis]) for axis in range(2))
        distances = np.sqrt(x * x + y * y) / length
        if self.variogram.model != "matern":
            return compute_correlation(self.variogram.model, self.variogram.smoothness, distances)
        low, high = _LOG_DISTANCE_RANGE
        log_distances = np.log(distances.clip(np.exp(low), np.exp(high)))
        positions = (log_distances - low) * (_TABLE_SIZE / (high - low))
        indices, table = positions.astype(int).clip(0, _TABLE_SIZE - 1), self._matern_table
        return np.asarray(
            table[indices] + (positions - indices) * (table[indices + 1] - table[indices])
        )

    @cached_property
    def _matern_table(self) -> Array:
        """The correlation at uniform log distances, since the Bessel function is slow."""
        distances = np.exp(np.linspace(*_LOG_DISTANCE_RANGE, _TABLE_SIZE + 1))
        return compute_correlation("matern", self.variogram.smoothness, distances)


def decompose_symmetric(matrix: Array) -> tuple[Array, Array]:
    """Return the eigenvalues of `matrix`, decreasing and at least 0, and its eigenvectors."""
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1].clip(min=0), vectors[:, ::-1]
