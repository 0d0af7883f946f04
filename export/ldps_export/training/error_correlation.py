"""The correlation in space of the surrogate's error, as a sum of Gaussian functions of distance."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

from ldps_engine.model.grids import Grid

from ..simulators.base import Array

ANCHOR_COUNT = 128  # cells that are paired with every other cell
MAX_SNAPSHOT_COUNT = 800
BINS_PER_OCTAVE = 3
MAX_LENGTH_COUNT = 24
MIN_NUGGET = 0.01  # the fraction of the variance that no two positions share
SATURATED_PAIR_COUNT = 200  # a bin with more pairs has no more weight


class SpatialCorrelation(NamedTuple):
    """Σ weight · exp(−r² / (2 length²)), where adjacent layers are `layer_distance` apart."""

    terms: Array  # (terms, 2): length and weight
    layer_distance: float


def fit_spatial_correlation(grid: Grid, errors: NDArray[np.float32]) -> SpatialCorrelation:
    """Fit the correlation of `errors` (snapshots, layers, ny, nx), which are 0 in unused cells.

    Distances are in cells on a structured grid, and in the grid's units on an unstructured one.
    """
    rng = np.random.default_rng(0)
    snapshots = errors[rng.permutation(len(errors))[:MAX_SNAPSHOT_COUNT]]
    snapshots = snapshots.reshape(len(snapshots), -1)
    variances = np.einsum("sc,sc->c", snapshots, snapshots)
    cells = np.flatnonzero(variances)
    if len(cells) < 2:
        return SpatialCorrelation(np.empty((0, 2)), 0.0)
    x, y, layer = _compute_positions(grid, cells)
    snapshots, variances = snapshots[:, cells], variances[cells]
    anchors = rng.permutation(len(cells))[:ANCHOR_COUNT]
    is_pair = anchors[:, None] != np.arange(len(cells))
    distance = np.hypot(x[anchors, None] - x, y[anchors, None] - y)[is_pair]
    layer_count = np.abs(layer[anchors, None] - layer)[is_pair]
    products = (snapshots[:, anchors].T @ snapshots)[is_pair]
    pair_variances = (variances[anchors, None] + variances)[is_pair] / 2

    extent = distance.max() or 1.0
    spacing = max(distance.min(initial=extent, where=distance > 0), extent / 2**MAX_LENGTH_COUNT)
    octaves = np.log2(np.maximum(distance / spacing, 0.5)) + 1
    distance_bins = np.rint(BINS_PER_OCTAVE * octaves).astype(int)
    bins = layer_count * (distance_bins.max() + 1) + distance_bins
    counts = np.bincount(bins)

    def average_by_bin(values: NDArray[np.floating | np.integer]) -> Array:
        return np.bincount(bins, values)[counts > 0] / counts[counts > 0]

    correlation = average_by_bin(products) / average_by_bin(pair_variances)
    distance, layer_count = average_by_bin(distance), average_by_bin(layer_count)
    bin_weights = np.sqrt(np.minimum(counts[counts > 0], SATURATED_PAIR_COUNT))
    lengths = spacing * 2.0 ** np.arange(np.log2(extent / spacing) + 2)

    def fit_weights(layer_distance: float) -> tuple[float, float, Array]:
        ratios = np.hypot(distance, layer_count * layer_distance)[:, None] / lengths
        design = np.exp(-(ratios**2) / 2) * bin_weights[:, None]
        weights, misfit = nnls(design, correlation * bin_weights)
        return misfit, layer_distance, weights

    candidates = np.geomspace(spacing / 4, 8 * extent, 4 * len(lengths)) if layer.any() else [0.0]
    _, layer_distance, weights = min(map(fit_weights, candidates), key=lambda fit: fit[0])
    weights /= max(weights.sum() / (1 - MIN_NUGGET), 1)
    return SpatialCorrelation(np.column_stack([lengths, weights])[weights > 0], layer_distance)


def _compute_positions(
    grid: Grid, cells: NDArray[np.intp]
) -> tuple[Array, Array, NDArray[np.intp]]:
    """Return the two horizontal coordinates and the layer of `cells`, which are flat indices."""
    layer, cell = np.divmod(cells, grid.ny * grid.nx)
    if (mesh := grid.mesh) is None:
        row, column = np.divmod(cell, grid.nx)
        return column.astype(float), row.astype(float), layer
    level = np.take(mesh.levels, cell) if mesh.levels else 0
    return np.take(mesh.center_x, cell), np.take(mesh.center_y, cell), layer + level
