"""Positions from connection lengths, against the layouts from which the lengths came."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import Delaunay, KDTree
from scipy.spatial.distance import pdist

from ldps_export.simulators.modflow.embedding import Edges, compute_embedding

NO_EDGES = Edges(np.zeros(0, int), np.zeros(0, int), np.zeros(0))


def build_edges(points, pairs):
    first, second = np.transpose(pairs)
    return Edges(first, second, np.linalg.norm(points[first] - points[second], axis=1))


def connect_neighbors(points, distance=1.0):
    return KDTree(points).query_pairs(1.01 * distance, output_type="ndarray")


def embed_points(points, pairs):
    return compute_embedding(build_edges(points, pairs), NO_EDGES, np.ones(len(points)), 1.0)


def assert_distances_match(actual, expected, tolerance):
    assert np.sqrt(np.mean((pdist(actual) / pdist(expected) - 1) ** 2)) < tolerance


@pytest.mark.parametrize("shape", ["rectangle", "corner", "ring", "line"])
def test_square_cells_recover_their_distances(shape):
    x, y = np.indices((30, 20), float).reshape(2, -1)
    is_cell = {
        "rectangle": x >= 0,
        "corner": (x < 8) | (y < 6),
        "ring": np.hypot(x - 15, y - 10) > 6,
        "line": y == 0,
    }[shape]
    points = np.column_stack([x, y])[is_cell]
    assert_distances_match(embed_points(points, connect_neighbors(points)), points, 0.01)


def test_rectilinear_cells_recover_their_distances():
    generator = np.random.default_rng(0)
    for _ in range(10):
        shape = generator.integers(2, 15, 2)
        indices = np.indices(shape).reshape(2, -1)
        x, y = (np.cumsum(generator.uniform(0.4, 2, count)) for count in shape)
        points = np.column_stack([x[indices[0]], y[indices[1]]])
        assert_distances_match(embed_points(points, connect_neighbors(indices.T)), points, 0.01)


@pytest.mark.parametrize("seed", range(3))
def test_voronoi_and_triangular_cells_recover_their_distances(seed):
    points = np.indices((15, 15), float).reshape(2, -1).T
    is_interior = ((points > 0) & (points < 14)).all(axis=1, keepdims=True)
    points += is_interior * np.random.default_rng(seed).uniform(-0.3, 0.3, points.shape)
    triangulation = Delaunay(points)
    sides = np.sort(triangulation.simplices[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2))
    assert_distances_match(embed_points(points, np.unique(sides, axis=0)), points, 0.01)
    # The connections of triangular cells form hexagons, which are not rigid.
    centers = points[triangulation.simplices].mean(axis=1)
    pairs = [(i, j) for i, row in enumerate(triangulation.neighbors) for j in row if j > i]
    assert_distances_match(embed_points(centers, pairs), centers, 0.1)


def test_a_refined_layer_lies_under_its_coarse_cells():
    coarse = 2 * np.indices((6, 6), float).reshape(2, -1).T + 0.5
    fine = np.indices((12, 12), float).reshape(2, -1).T
    points = np.concatenate([coarse, fine])
    pairs = np.concatenate([connect_neighbors(coarse, 2), 36 + connect_neighbors(fine)])
    vertical = Edges(KDTree(coarse).query(fine)[1], 36 + np.arange(144), np.full(144, 7.0))
    areas = np.repeat([4.0, 1.0], [36, 144])
    positions = compute_embedding(build_edges(points, pairs), vertical, areas, 1.0)
    assert_distances_match(positions, points, 0.02)


def test_a_single_column_is_one_point():
    vertical = Edges(np.arange(2), np.arange(1, 3), np.ones(2))
    assert_array_equal(compute_embedding(NO_EDGES, vertical, np.ones(3), 1.0), np.zeros((3, 2)))


def test_disconnected_parts_lie_apart():
    points = np.array([(0.0, 0), (1, 0), (5, 5), (9, 9), (9, 10)])
    positions = embed_points(points, connect_neighbors(points))
    distances = np.sort(pdist(positions))
    assert_allclose(distances[:2], 1, atol=1e-3)
    assert distances[2] >= 10
