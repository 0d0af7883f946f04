"""Dense factors: exact between few points, and between any number under a smooth variogram."""

from dataclasses import dataclass

import numpy as np

from ..base import Array
from .builder import GraphBuilder
from .factor import LEADING_RANK, MAX_DROPPED_VARIANCE, Components, Kernel, decompose_symmetric

MAX_LOW_RANK = 256  # as many weights a point as a sequential factor has
_CHUNK_SIZE = 1024  # points


@dataclass(frozen=True, eq=False)
class DenseFactor:
    """A matrix for each length, whose columns are the top layer's principal components."""

    matrices: Array  # (lengths, points, latent_size)

    @property
    def latent_size(self) -> int:
        return self.matrices.shape[2]

    @property
    def components(self) -> Components:
        variances = np.square(self.matrices[0, :, :LEADING_RANK]).sum(axis=0)
        return Components(variances, np.eye(len(variances)))

    def add_nodes(self, graph: GraphBuilder, z: str, layer_count: int) -> str:
        return graph.add_layer_product("nlk,lpk->nlp", z, self.matrices)


def build_dense_factor(kernel: Kernel, points: Array, nugget: float) -> DenseFactor:
    """Return the Karhunen–Loève expansion on `points`, without its negligible components.

    Layers of different lengths take symmetric square roots, in the top layer's eigenbasis. As in
    circulant embedding, their correlation is then nearly that of their noise.
    """
    matrices, basis = [], None
    for length in kernel.lengths:
        correlation = (1 - nugget) * kernel.compute_matrix(points, points, length)
        np.fill_diagonal(correlation, 1)
        values, vectors = decompose_symmetric(correlation)
        root = vectors * np.sqrt(values)
        matrices.append(root if basis is None else root @ (vectors.T @ basis))
        basis = vectors if basis is None else basis
    stacked = np.stack(matrices)
    dropped_variances = np.square(stacked[..., ::-1]).cumsum(axis=2).max(axis=(0, 1))
    return DenseFactor(stacked[..., : np.count_nonzero(dropped_variances > MAX_DROPPED_VARIANCE)])


def extend_dense_factor(
    kernel: Kernel, points: Array, knots: Array, knot_factor: DenseFactor
) -> DenseFactor | None:
    """Return the kriging of `points` from `knots` (Nyström's method), or None if it is inexact.

    `knot_factor` is the factor on `knots`. It must have a low rank, and one length.
    """
    if knot_factor.latent_size > MAX_LOW_RANK or len(kernel.lengths) > 1:
        return None
    [root], [length] = knot_factor.matrices, kernel.lengths
    weights, chunks = root / np.square(root).sum(axis=0), []
    for start in range(0, len(points), _CHUNK_SIZE):
        chunk = kernel.compute_matrix(points[start : start + _CHUNK_SIZE], knots, length) @ weights
        if np.square(chunk).sum(axis=1).min() < 1 - 10 * MAX_DROPPED_VARIANCE:
            return None
        chunks.append(chunk.astype(np.float32))
    return DenseFactor(np.concatenate(chunks)[None])
