"""Planar positions for cells without coordinates, from the lengths of their connections.

Landmark multidimensional scaling of shortest paths (de Silva and Tenenbaum, 2004) gives the overall
shape. Stress majorization (Gansner, Koren and North, 2004) then restores the connections' lengths.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra, laplacian
from scipy.sparse.linalg import splu

from ..base import Array

LANDMARK_COUNT = 32
MAX_ITERATIONS = 200
UNFOLDING_ITERATION = 10
STEP_TOLERANCE = 1e-5  # in cell sizes: the largest displacement at convergence
RESOLUTION = 1e-3  # in the smallest cell's size; rounding errors must not reach cache keys
MIN_LENGTH = 1e-3  # in cell sizes
AREA_TOLERANCE = 0.01  # relative, between stacked cells that have the same outline
DIAGONAL_WEIGHT = 0.1  # relative to a connection, since a diagonal's length is an estimate
COMPONENT_GAP = 10  # in cell sizes, between parts that have no connection


class Edges(NamedTuple):
    """Pairs of cells, each listed once."""

    first: NDArray[np.int64]
    second: NDArray[np.int64]
    length: Array


def compute_embedding(horizontal: Edges, vertical: Edges, areas: Array, cell_size: float) -> Array:
    """Return positions (cells, 2) whose distances approximate the `horizontal` edges' lengths.

    Cells of equal `areas` that a `vertical` edge joins coincide. Cell 0 is at the origin, the next
    cell that differs lies along +x, and most cells have y < 0, as if rows were numbered from the
    north.
    """
    area_pairs = np.abs([areas[vertical.first], areas[vertical.second]])
    area_difference = np.ptp(area_pairs, axis=0)
    is_aligned = area_difference <= AREA_TOLERANCE * area_pairs.max(axis=0)
    stacks = Edges(*(array[is_aligned] for array in (*vertical[:2], np.ones(len(is_aligned)))))
    point_count, point = connected_components(_build_graph(stacks, np.arange(len(areas))), False)

    def build_point_graph(edges: Edges) -> sparse.csr_array:
        lengths = np.maximum(edges.length / cell_size, MIN_LENGTH)
        return _build_graph(edges._replace(length=lengths), point)

    # The root-mean-square offset of the small squares that tile a large one.
    offsets = vertical._replace(length=np.sqrt(area_difference / 6))
    plane = build_point_graph(horizontal)
    graph = plane.maximum(build_point_graph(offsets))
    diagonals = _estimate_diagonals(plane)
    diagonals = diagonals - diagonals.multiply(graph > 0)
    lengths, unfolding = graph + diagonals, _build_unfolding(plane, diagonals)
    weights = _invert_entries(graph.power(2) + diagonals.power(2) / DIAGONAL_WEIGHT)

    _, component = connected_components(graph, directed=False)
    order = np.argsort(component, kind="stable")
    positions, right = np.zeros((point_count, 2)), None
    for members in np.split(order, np.cumsum(np.bincount(component))[:-1]):
        part = np.zeros((1, 2))
        if len(members) > 1:
            matrices = [matrix[members][:, members] for matrix in (lengths, weights, unfolding)]
            part = _orient_positions(_minimize_stress(_scale_landmarks(matrices[0]), *matrices))
        if right is not None:
            part[:, 0] += right + COMPONENT_GAP - part[:, 0].min()
        positions[members], right = part, part[:, 0].max()
    resolution = RESOLUTION * np.sqrt(areas[areas > 0].min())
    return np.asarray(np.round(positions[point] * cell_size / resolution) * resolution + 0.0)


def _build_graph(edges: Edges, point: NDArray[np.int64]) -> sparse.csr_array:
    """Return the symmetric matrix of mean edge lengths between the distinct points of cells."""
    first, second, shape = point[edges.first], point[edges.second], (point.max() + 1,) * 2
    is_distinct = first != second
    indices = first[is_distinct], second[is_distinct]
    total = sparse.csr_array((edges.length[is_distinct], indices), shape)
    count = sparse.csr_array((np.ones(is_distinct.sum()), indices), shape)
    return sparse.csr_array((total + total.T).multiply(_invert_entries(count + count.T)))


def _invert_entries(matrix: sparse.csr_array) -> sparse.csr_array:
    return sparse.csr_array((1 / matrix.data, matrix.indices, matrix.indptr), matrix.shape)


def _estimate_diagonals(graph: sparse.csr_array) -> sparse.csr_array:
    """Return the diagonals of the graph's quadrilaterals, taken as rectangles.

    Without them a grid of rectangular cells could shear freely. Triangles are rigid already.
    """
    adjacency = (graph > 0).astype(float)
    sides = graph - graph.multiply(adjacency @ adjacency > 0)
    is_side, squares = (sides > 0).astype(float), sides.power(2)
    is_diagonal = sparse.triu(is_side @ is_side, 1) == 2
    diagonals = ((squares @ is_side + is_side @ squares).multiply(is_diagonal) / 2).sqrt()
    return sparse.csr_array(diagonals + diagonals.T)


def _build_unfolding(sides: sparse.csr_array, diagonals: sparse.csr_array) -> sparse.csr_array:
    """Return the linear map that moves each corner point to complete its parallelogram.

    A corner that is folded inwards would otherwise be a local minimum of the stress.
    """
    is_side, is_diagonal = (sides > 0).astype(float), (diagonals > 0).astype(float)
    is_corner = 1.0 * ((is_side.sum(axis=1) == 2) & (is_diagonal.sum(axis=1) == 1))
    completion = sparse.diags_array(is_corner) @ (is_side - is_diagonal)
    return sparse.csr_array(completion + sparse.diags_array(1 - is_corner))


def _scale_landmarks(lengths: sparse.csr_array) -> Array:
    """Return positions from the shortest paths to landmarks, each the farthest from the others."""
    landmarks, rows = [0], [dijkstra(lengths, indices=0)]
    nearest = rows[0]
    while len(landmarks) < min(LANDMARK_COUNT, len(nearest)):
        landmarks.append(int(nearest.round(9).argmax()))
        rows.append(dijkstra(lengths, indices=landmarks[-1]))
        nearest = np.minimum(nearest, rows[-1])
    squares = np.square(rows)
    squares -= squares[:, landmarks].mean(axis=1, keepdims=True)
    values, vectors = np.linalg.eigh(-(squares - squares.mean(axis=0))[:, landmarks] / 2)
    values, vectors = values[-2:], vectors[:, -2:]
    # Collinear cells have one positive eigenvalue.
    scales = np.where(values > 1e-9 * values[-1], values, np.inf) ** -0.5
    return np.asarray(-squares.T @ (vectors * scales) / 2)


def _minimize_stress(
    positions: Array,
    lengths: sparse.csr_array,
    weights: sparse.csr_array,
    unfolding: sparse.csr_array,
) -> Array:
    """Minimize Σ w_ij (‖x_i − x_j‖ − d_ij)² from `positions`, with point 0 at the origin."""
    solver = splu(
        sparse.csc_array(laplacian(weights))[1:, 1:],
        permc_spec="MMD_AT_PLUS_A",
        options={"SymmetricMode": True},
    )
    edges = sparse.triu(weights.multiply(lengths), 1, format="coo")
    rows = np.tile(np.arange(edges.nnz), 2)
    signs = np.repeat([1.0, -1.0], edges.nnz)
    incidence = sparse.csr_array((signs, (rows, np.concatenate(edges.coords))))
    positions = trial = positions - positions[0]
    momentum_age = 0
    for iteration in range(MAX_ITERATIONS):
        if iteration == UNFOLDING_ITERATION:
            positions = trial = unfolding @ positions
        differences = incidence @ trial
        distances = np.maximum(np.hypot(*differences.T), MIN_LENGTH**2)
        forces = incidence.T @ (differences * (edges.data / distances)[:, None])
        update = np.vstack([[0.0, 0.0], solver.solve(forces[1:])])
        positions, step = update, update - positions
        if np.abs(step).max() < STEP_TOLERANCE:
            break
        # Nesterov's momentum, restarted when it opposes the update: a narrow domain bends slowly.
        momentum_age = momentum_age + 1 if np.vdot(update - trial, step) > 0 else 0
        trial = positions + momentum_age / (momentum_age + 3) * step
    return positions


def _orient_positions(positions: Array) -> Array:
    """Rotate `positions` about the origin so that point 1 is on +x; reflect so that mean y ≤ 0."""
    points = positions @ np.array([1, 1j])
    points = points * np.exp(-1j * np.angle(points[1]))
    return np.column_stack([points.real, points.imag * (-1 if points.imag.mean() > 0 else 1)])
