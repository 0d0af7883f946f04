"""A factor for many scattered points: sequential Gaussian simulation in blocks, coarse to fine.

This is a block form of Vecchia's approximation. The first points, which cover the domain, have a
dense factor. Each later block is drawn jointly, given its nearest earlier points. Blocks that are
far apart form a stage, which is one gather and one batched product.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.raster import Indices
from ..base import Array
from .builder import GraphBuilder
from .dense import DenseFactor
from .factor import MAX_DROPPED_VARIANCE, Components, Kernel

BLOCK_SIZE, NEIGHBOR_COUNT = 64, 192
LEVEL_GROWTH = 4  # the ratio of the points after a level to those before it
STAGE_SEPARATION = 64  # no point has another block of its stage among this many nearest points
_MAX_DEPTH = 30  # of the quadtree


class Stage(NamedTuple):
    neighbors: Indices  # (blocks, NEIGHBOR_COUNT), into the values of the earlier stages
    weights: NDArray[np.float32]  # (lengths, blocks, BLOCK_SIZE, NEIGHBOR_COUNT + BLOCK_SIZE)


@dataclass(frozen=True, eq=False)
class SequentialFactor:
    first: DenseFactor
    stages: list[Stage]
    value_indices: Indices  # of each point, among the values in the order of simulation

    @property
    def latent_size(self) -> int:
        return self.first.latent_size + BLOCK_SIZE * sum(len(s.neighbors) for s in self.stages)

    @property
    def components(self) -> Components:
        return self.first.components

    def add_nodes(self, graph: GraphBuilder, z: str, layer_count: int) -> str:
        start = self.first.latent_size
        values = self.first.add_nodes(graph, graph.add_slice(z, 0, start), layer_count)
        for neighbors, weights in self.stages:
            size = len(neighbors) * BLOCK_SIZE
            noise = graph.add_slice(z, start, size)
            noise = graph.add_reshape(noise, layer_count, len(neighbors), BLOCK_SIZE)
            inputs = graph.add_concat([graph.add_node("Gather", values, neighbors, axis=2), noise])
            blocks = graph.add_layer_product("nlbk,lbpk->nlbp", inputs, weights)
            values = graph.add_concat([values, graph.add_reshape(blocks, layer_count, size)])
            start += size
        return graph.add_node("Gather", values, self.value_indices, axis=2)


def order_coarse_to_fine(points: Array) -> Indices:
    """Return an order of `points` whose every prefix covers the domain evenly.

    At each depth of a quadtree, each box that has no point yet contributes one.
    """
    scaled = (points - points.min(axis=0)) / (np.ptp(points, axis=0).max() or 1) * (1 - 1e-9)
    depths = np.full(len(points), _MAX_DEPTH)
    for depth in range(_MAX_DEPTH):
        boxes, positions = np.divmod(scaled * 2**depth, 1)
        keys = boxes.astype(np.int64) @ [2**_MAX_DEPTH, 1]
        # The position 1/3 of a box is 2/3 of its child, so the chosen points form a lattice.
        offsets = np.square(positions - (2 - depth % 2) / 3).sum(axis=1)
        order = np.lexsort((np.where(depths < depth, -1, offsets), keys))
        chosen = order[np.diff(keys[order], prepend=-1) != 0]
        depths[chosen] = np.minimum(depths[chosen], depth)
        if len(chosen) == len(points):
            break
    return np.lexsort((np.random.default_rng(0).random(len(points)), depths))


def build_sequential_factor(
    kernel: Kernel, points: Array, order: Indices, first: DenseFactor
) -> SequentialFactor:
    """Return the factor on `points`. `first` is the factor on a prefix of `order`."""
    from scipy.spatial import KDTree

    start = first.matrices.shape[1]
    # Repeated points fill the last block.
    order = np.concatenate([order, order[: (start - len(order)) % BLOCK_SIZE]])
    simulated, stages = order[:start], []
    while len(simulated) < len(order):
        level = order[len(simulated) : LEVEL_GROWTH * len(simulated)]
        blocks = np.array(list(_split_into_blocks(points, level)))
        colors = _color_blocks(points[blocks])
        for color in range(colors.max() + 1):
            stage_blocks, known_points = blocks[colors == color], points[simulated]
            tree, neighbors, weights = KDTree(known_points), [], []
            for block in points[stage_blocks]:
                neighbors.append(_choose_neighbors(tree.query(block, NEIGHBOR_COUNT // 4)[1]))
                if len(neighbors[-1]) < NEIGHBOR_COUNT:
                    neighbors[-1] = _choose_neighbors(tree.query(block, NEIGHBOR_COUNT)[1])
                weights.append(_compute_weights(kernel, known_points[neighbors[-1]], block))
            stages.append(Stage(np.array(neighbors), np.stack(weights, axis=1)))
            simulated = np.concatenate([simulated, stage_blocks.ravel()])
    return SequentialFactor(first, stages, np.unique(simulated, return_index=True)[1])


def _split_into_blocks(points: Array, indices: Indices) -> Iterator[Indices]:
    """Bisect `indices` across their longer side until each part has `BLOCK_SIZE` points."""
    if len(indices) == BLOCK_SIZE:
        yield indices
        return
    coordinates = points[indices]
    indices = indices[coordinates[:, np.ptp(coordinates, axis=0).argmax()].argsort(kind="stable")]
    for half in np.split(indices, [len(indices) // BLOCK_SIZE // 2 * BLOCK_SIZE]):
        yield from _split_into_blocks(points, half)


def _color_blocks(blocks: Array) -> Indices:
    """Colour `blocks` (n, BLOCK_SIZE, 2) greedily, so that adjacent ones differ."""
    from scipy.spatial import KDTree

    tree = KDTree(blocks.reshape(-1, 2))
    adjacent: list[set[int]] = [set() for _ in blocks]
    for index, block in enumerate(blocks):
        for other in np.unique(tree.query(block, STAGE_SEPARATION)[1] // BLOCK_SIZE).tolist():
            adjacent[max(index, other)].add(min(index, other))
    colors = np.full(len(blocks), -1)
    for index, earlier in enumerate(adjacent):
        used_colors = set(colors[list(earlier)].tolist())
        colors[index] = next(color for color in itertools.count() if color not in used_colors)
    return colors


def _choose_neighbors(nearest: Indices) -> Indices:
    """Return up to `NEIGHBOR_COUNT` distinct entries of `nearest` (points, rank), by rank."""
    indices, first_occurrences = np.unique(nearest.T, return_index=True)
    return np.sort(indices[first_occurrences.argsort()[:NEIGHBOR_COUNT]])


def _compute_weights(kernel: Kernel, neighbors: Array, block: Array) -> NDArray[np.float32]:
    """Return, for each length, the kriging weights beside the factor of the kriging error."""
    from scipy.linalg import solve_triangular

    points, count, weights = np.concatenate([neighbors, block]), len(neighbors), []
    for length in kernel.lengths:
        correlation = kernel.compute_matrix(points, points, length)
        # The jitter bounds the weights of a smooth variogram.
        np.fill_diagonal(correlation, 1 + 10 * MAX_DROPPED_VARIANCE)
        lower = np.linalg.cholesky(correlation)
        kriging = solve_triangular(
            lower[:count, :count], lower[count:, :count].T, trans="T", lower=True
        )
        weights.append(np.hstack([kriging.T, lower[count:, count:]]))
    return np.array(weights, np.float32)
