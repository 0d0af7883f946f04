"""The sparse direct solver, against SciPy and closed forms."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.spatial import Delaunay

from ldps_engine import _runtime
from ldps_engine.errors import InputError


def build_grid(*shape):
    """Return the node count and the edges (2, m) of a grid."""
    nodes = np.arange(np.prod(shape)).reshape(shape)
    slabs = [np.moveaxis(nodes, axis, 0) for axis in range(len(shape))]
    return nodes.size, np.hstack([[slab[:-1].ravel(), slab[1:].ravel()] for slab in slabs])


def build_triangulation(node_count):
    triangles = Delaunay(np.random.default_rng(0).normal(size=(node_count, 2))).simplices.T
    return node_count, np.hstack([triangles[[0, 1]], triangles[[1, 2]], triangles[[2, 0]]])


def build_random_graph(rng, node_count, edge_count):
    """Return a graph that may have isolated nodes, and edges repeated in either direction."""
    edges = rng.integers(node_count, size=(2, edge_count))
    return node_count, edges[:, edges[0] != edges[1]]


def build_star(node_count):
    return node_count, np.array([np.zeros(node_count - 1, int), np.arange(1, node_count)])


def build_binary_tree(node_count):
    return node_count, np.array([np.arange(node_count - 1) // 2, np.arange(1, node_count)])


GRAPHS = {
    "one node": build_grid(1),
    "path": build_grid(200),
    "plane": build_grid(33, 41),
    "layers": build_grid(5, 14, 13),
    "triangulation": build_triangulation(700),
    "star": build_star(300),
    "clique": (80, np.array(list(itertools.combinations(range(80), 2))).T),
}


def create_solver(graph, isa="", is_fp64=False, is_symmetric=True):
    node_count, edges = graph
    return _runtime.SparseSolver(node_count, *edges, isa, is_fp64, is_symmetric)


def draw_matrices(rng, graph, count, is_symmetric=True):
    """Return the column sums and the upper and lower entries of `count` M-matrices."""
    node_count, edges = graph
    upper, lower = -rng.lognormal(size=(2, count, edges.shape[1]))
    return rng.lognormal(-4, size=(count, node_count)), upper, upper if is_symmetric else lower


def factorize_with_scipy(graph, column_sums, upper, lower):
    node_count, edges = graph
    indices = tuple(np.hstack([edges, edges[::-1]]))
    matrix = sparse.csc_array((np.r_[upper, lower], indices), shape=(node_count, node_count))
    matrix += sparse.diags_array(column_sums - matrix.sum(axis=0), format="csc")
    return splu(matrix, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0)


def assert_matches_scipy(rng, graph, isa, is_fp64, is_symmetric):
    solver = create_solver(graph, isa, is_fp64, is_symmetric)
    matrices = draw_matrices(rng, graph, solver.lane_count, is_symmetric)
    right_sides = rng.random((solver.lane_count, graph[0]))
    failed_lanes, solutions = solver.factorize(*matrices, right_sides)
    assert failed_lanes == 0
    assert_array_equal(solutions, solver.solve(right_sides, False))
    for lane in (0, -1):
        reference = factorize_with_scipy(graph, *(values[lane] for values in matrices))
        for mode in "NT":
            assert_allclose(
                solver.solve(right_sides, mode == "T")[lane],
                reference.solve(right_sides[lane], mode),
                rtol=1e-10 if is_fp64 else 2e-5,
            )


@pytest.mark.parametrize("isa", _runtime.isas())
@pytest.mark.parametrize("name", GRAPHS)
def test_solutions_match_scipy(name, isa):
    for is_fp64, is_symmetric in itertools.product((False, True), repeat=2):
        assert_matches_scipy(np.random.default_rng(0), GRAPHS[name], isa, is_fp64, is_symmetric)


def test_solutions_match_scipy_on_random_graphs():
    rng = np.random.default_rng(1)
    for _ in range(80):
        node_count = int(rng.integers(2, 300))
        graph = build_random_graph(rng, node_count, int(node_count * rng.uniform(0, 5)))
        assert_matches_scipy(rng, graph, "", *(rng.random(2) < 0.5))


def test_fp32_factors_are_accurate_at_any_contrast():
    # All of a unit inflow at the end of a path leaves through node 0, so heads sum resistances.
    graph, rng = build_grid(500), np.random.default_rng(2)
    conductances = 10 ** rng.uniform(-10, 10, (1, 500))
    column_sums, inflows = np.zeros((2, 1, 500))
    column_sums[0, 0], inflows[0, -1] = conductances[0, 0], 1
    entries = -conductances[:, 1:]
    failed_lanes, heads = create_solver(graph).factorize(column_sums, entries, entries, inflows)
    assert failed_lanes == 0
    assert_allclose(heads[0], np.cumsum(1 / conductances), rtol=1e-5)


def test_entries_may_have_either_sign():
    graph, rng = GRAPHS["layers"], np.random.default_rng(3)
    upper, lower = rng.uniform(-1, 1, (2, 1, graph[1].shape[1]))
    column_sums, right_sides = np.full((1, graph[0]), 13.0), rng.normal(size=(1, graph[0]))
    solver = create_solver(graph, is_fp64=True, is_symmetric=False)
    failed_lanes, solutions = solver.factorize(column_sums, upper, lower, right_sides)
    assert failed_lanes == 0
    expected = factorize_with_scipy(graph, column_sums[0], upper[0], lower[0]).solve(right_sides[0])
    assert_allclose(solutions[0], expected, atol=1e-14)


@pytest.mark.parametrize("is_fp64", [False, True])
@pytest.mark.parametrize("is_symmetric", [False, True])
@pytest.mark.parametrize("column_sum", [0, -1, np.nan, np.inf])
def test_an_invalid_pivot_affects_only_its_lane(column_sum, is_symmetric, is_fp64):
    graph, rng = GRAPHS["layers"], np.random.default_rng(4)
    solver = create_solver(graph, "", is_fp64, is_symmetric)
    matrices = draw_matrices(rng, graph, solver.lane_count, is_symmetric)
    right_sides = rng.normal(size=matrices[0].shape)
    invalid_lanes = [0, solver.lane_count - 2]
    matrices[0][invalid_lanes] = column_sum
    failed_lanes, solutions = solver.factorize(*matrices, right_sides)
    assert failed_lanes == sum(1 << lane for lane in invalid_lanes)
    for lane in (1, solver.lane_count - 1):
        failed_lanes, alone = solver.factorize(*(rows[[lane]] for rows in (*matrices, right_sides)))
        assert failed_lanes == 0
        assert_array_equal(alone[0], solutions[lane])


@pytest.mark.parametrize(
    ("graph", "max_ratio"),
    [(build_grid(100, 100), 0.9), (build_grid(5, 30, 30), 0.9), (build_triangulation(4000), 1.2)],
)
def test_the_order_needs_few_operations_compared_with_minimum_degree(graph, max_ratio):
    rng = np.random.default_rng(5)
    matrix = [values[0] for values in draw_matrices(rng, graph, 1)]
    column_counts = np.diff(factorize_with_scipy(graph, *matrix).L.indptr)
    shuffled = graph[0], rng.permutation(graph[0])[graph[1]]
    assert create_solver(shuffled).estimated_flops < max_ratio * np.sum(column_counts**2.0)


@pytest.mark.parametrize("build_graph", [build_grid, build_star, build_binary_tree])
def test_trees_need_linear_work(build_graph):
    assert create_solver(build_graph(20_000)).estimated_flops < 20 * 20_000


def test_a_graph_with_too_much_fill_is_rejected():
    with pytest.raises(InputError, match=r"factor has \d+ entries; the limit is 1073741824"):
        create_solver(build_random_graph(np.random.default_rng(6), 100_000, 700_000))


@pytest.mark.parametrize("edge", [(0, 3), (-1, 1), (2, 2)])
def test_an_invalid_edge_is_rejected(edge):
    with pytest.raises(InputError, match=r"edge 1 joins .* two distinct nodes in \[0, 3\)"):
        create_solver((3, np.array([(0, 1), edge]).T))
