"""The variance of a forecast that readings explain, by linear regression over an ensemble.

With the anomalies F of the forecast and Y of the whitened readings, both divided by √(n − 1), the
variance that remains is tr Fᵀ P F, where P = I − Y (YᵀY + I)⁻¹ Yᵀ. For a linear Gaussian problem
this converges to the posterior variance. A regression also fits sampling noise, so the remainder is
multiplied by (n − 1) / (n − 1 − m), where m = tr(I − P) counts its degrees of freedom.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..observations import Floats
from .candidates import Candidates

_CHUNK_VALUES = 2**22  # that are converted to float64 at a time
_NOISE_FLOOR = 1e-3  # of a reading's standard deviation over the ensemble
_TRUNCATED_VARIANCE = 1e-6  # the fraction of a field's variance that its compression omits
_MAX_EXCHANGE_PASSES = 4


class _Block(NamedTuple):
    """Candidates that have the same number of readings, k."""

    indices: NDArray[np.intp]
    anomalies: NDArray[np.float32]  # (candidates, k, n), whitened
    gram: Floats  # (candidates, k, k)


class LinearScreen:
    """Scores sets of `candidates` from their `readings` (n, rows) and the `forecast` (n, q)."""

    def __init__(
        self,
        forecast: Floats,
        readings: NDArray[np.float32],
        candidates: Candidates,
        model_error: Floats,
    ) -> None:
        self._sample_count, self._candidate_count = len(forecast), len(candidates)
        anomalies = forecast - forecast.mean(axis=0)
        self._forecast = _compress_columns(anomalies / np.linalg.norm(anomalies))
        self._blocks, counts = [], np.diff(candidates.bounds)
        for count in np.unique(counts).tolist():
            indices = np.flatnonzero(counts == count)
            size = max(1, _CHUNK_VALUES // (count * max(count, len(forecast))))
            for part in np.split(indices, range(size, len(indices), size)):
                rows = candidates.bounds[part, None] + np.arange(count)
                covariance = candidates.build_covariance(rows, model_error)
                whitened = _whiten_anomalies(readings.T[rows].astype(float), covariance)
                rounded = whitened.astype(np.float32).astype(float)
                self._blocks.append(_Block(part, rounded.astype(np.float32), rounded @ rounded.mT))

    def compute_reductions(self, selected: Sequence[int] = ()) -> Floats:
        """Return the fraction of the variance that `selected` and each other candidate explain.

        It is NaN for the candidates in `selected`.
        """
        stacked = [block.anomalies[np.isin(block.indices, selected)] for block in self._blocks]
        rows = np.vstack([part.reshape(-1, self._sample_count) for part in stacked], dtype=float)
        basis, singular_values, _ = np.linalg.svd(rows.T, full_matrices=False)
        gains = singular_values**2 / (1 + singular_values**2)
        residual = self._forecast - basis @ (gains[:, None] * (basis.T @ self._forecast))  # P F
        remaining, freedom = np.sum(self._forecast * residual), self._sample_count - 1
        reductions, columns = np.empty(self._candidate_count), np.hstack([basis, residual])
        for indices, anomalies, gram in self._blocks:
            products = anomalies.reshape(-1, self._sample_count).astype(float) @ columns
            overlap, cross = np.split(products.reshape(*gram.shape[:2], -1), [len(gains)], axis=2)
            inverse = np.linalg.inv(gram - (overlap * gains) @ overlap.mT + np.eye(gram.shape[1]))
            squared_gram = gram - (overlap * gains * (2 - gains)) @ overlap.mT  # Yᵀ P² Y
            explained = np.sum(inverse * (cross @ cross.mT), axis=(1, 2))
            fitted = gains.sum() + np.sum(inverse * squared_gram, axis=(1, 2))
            factor = freedom / np.maximum(freedom - fitted, np.finfo(float).eps)
            reductions[indices] = 1 - (remaining - explained) * factor
        reductions[list(selected)] = np.nan
        return reductions.clip(0, 1)

    def select_set(self, count: int) -> tuple[list[int], Floats]:
        """Return `count` candidates, and the reduction by the first 1, 2, ... of them.

        They are chosen greedily. Each is then exchanged for the best companion of the others, until
        no exchange improves the set.
        """
        selected, reductions = self._extend_greedily(count, np.arange(self._candidate_count))
        best_reduction = reductions[-1]
        for _ in range(_MAX_EXCHANGE_PASSES * (count > 1)):
            previous_reduction = best_reduction
            for index in range(count):
                scores = self.compute_reductions(selected[:index] + selected[index + 1 :])
                if np.nanmax(scores) > best_reduction + 1e-9:
                    selected[index], best_reduction = int(np.nanargmax(scores)), np.nanmax(scores)
            if best_reduction == previous_reduction:
                break
        if best_reduction == reductions[-1]:
            return selected, reductions
        return self._extend_greedily(count, np.array(selected))

    def estimate_standard_errors(self, reductions: Floats) -> Floats:
        """Return the sampling error of `reductions`, as that of a squared correlation."""
        count = self._sample_count
        return np.sqrt(4 * reductions * (1 - reductions) ** 2 / count + 2 / count**2)

    def _extend_greedily(self, count: int, choices: NDArray[np.intp]) -> tuple[list[int], Floats]:
        selected: list[int] = []
        reductions = np.empty(count)
        for step in range(count):
            scores = self.compute_reductions(selected)[choices]
            selected.append(int(choices[np.nanargmax(scores)]))
            reductions[step] = np.nanmax(scores)
        return selected, reductions


def _whiten_anomalies(readings: Floats, covariance: Floats) -> Floats:
    """Return the anomalies of `readings` (candidates, k, n) in units of their errors."""
    anomalies = readings - readings.mean(axis=-1, keepdims=True)
    anomalies /= np.sqrt(readings.shape[-1] - 1)
    diagonal = np.einsum("...ii->...i", covariance)
    variance = np.maximum(np.sum(anomalies**2, axis=-1), diagonal * _NOISE_FLOOR**2)
    diagonal += _NOISE_FLOOR**2 * np.where(variance > 0, variance, 1)
    return np.linalg.inv(np.linalg.cholesky(covariance)) @ anomalies


def _compress_columns(anomalies: Floats) -> Floats:
    """Return few columns whose outer product is that of `anomalies`, whose norm is 1."""
    is_wide = anomalies.shape[1] > len(anomalies)
    values, vectors = np.linalg.eigh(
        anomalies @ anomalies.T if is_wide else anomalies.T @ anomalies
    )
    is_kept = np.cumsum(values) > _TRUNCATED_VARIANCE
    values, vectors = values[is_kept], vectors[:, is_kept]
    columns: Floats = vectors * np.sqrt(values) if is_wide else anomalies @ vectors
    return columns / np.linalg.norm(columns)
