import numpy as np
import pytest
from msgspec.structs import replace

from ldps_engine.flow_solver import FlowSolver
from ldps_engine.model.grids import Grid
from ldps_export.darcy import DarcySolution
from ldps_export.priors.base import LN_K
from ldps_export.simulators import DarcySimulator


def compute_manufactured_error(nx, ny):
    """Return the maximum error for u = sin(πx/2) sin(πy), ln κ = xy − x on [0, 2] × [0, 1]."""
    grid = Grid(nx, ny, 2 / nx, 1 / ny)
    x, y = grid.to_world(*np.meshgrid(np.arange(nx) + 0.5, np.arange(ny) + 0.5))
    a, b = np.pi / 2, np.pi
    u = np.sin(a * x) * np.sin(b * y)
    u_x, u_y = a * np.cos(a * x) * np.sin(b * y), b * np.sin(a * x) * np.cos(b * y)
    log_k = x * y - x
    source = np.exp(log_k) * ((a**2 + b**2) * u - (y - 1) * u_x - x * u_y)
    return np.abs(DarcySolution(log_k, grid, source).head - u).max()


def test_second_order_convergence():
    errors = [compute_manufactured_error(3 * n, 2 * n) for n in (8, 16, 32)]
    np.testing.assert_allclose(-np.diff(np.log2(errors)), 2, atol=0.1)


def test_the_default_problem_is_a_unit_source_on_the_unit_square():
    expected_head = 0.0736713533  # at the square's centre, from the Fourier series
    assert DarcySolution(np.zeros((63, 63))).head[31, 31] == pytest.approx(expected_head, rel=1e-3)


def test_faces_take_the_harmonic_mean():
    # Two unit cells with κ = 1 and 3: three boundary faces of 2κ each, and 1.5 between them.
    head = DarcySolution(np.log([[1.0, 3.0]]), Grid(2, 1, 1.0, 1.0)).head
    np.testing.assert_allclose(head[0], np.linalg.solve([[7.5, -1.5], [-1.5, 19.5]], [1, 1]))


def test_derivatives_match_finite_differences():
    rng, grid = np.random.default_rng(0), Grid(7, 5, 0.3, 0.1)
    log_k, (directions, cotangents) = rng.normal(size=(5, 7)), rng.normal(size=(2, 3, 5, 7))

    def compute_head(field):
        return DarcySolution(field, grid).head

    finite_differences = np.array(
        [
            (compute_head(log_k + 1e-6 * direction) - compute_head(log_k - 1e-6 * direction)) / 2e-6
            for direction in directions
        ]
    )
    solution = DarcySolution(log_k, grid)
    np.testing.assert_allclose(solution.jvp(directions), finite_differences, atol=1e-9)
    np.testing.assert_allclose(
        np.einsum("ayx,byx->ab", solution.vjp(cotangents), directions),
        np.einsum("ayx,byx->ab", cotangents, finite_differences),
        atol=1e-8,
    )


def build_dense_matrix(log_k, grid):
    """Return A, assembled cell by cell."""
    matrix, k = np.zeros(log_k.shape * 2), np.exp(log_k)
    for y, x in np.ndindex(k.shape):
        for step_y, step_x in ((0, 1), (0, -1), (1, 0), (-1, 0)):
            other, scale = (y + step_y, x + step_x), 2 / (grid.dy if step_y else grid.dx) ** 2
            if 0 <= other[0] < grid.ny and 0 <= other[1] < grid.nx:
                conductance = scale / (1 / k[y, x] + 1 / k[other])
                matrix[y, x][other] = -conductance
            else:
                conductance = scale * k[y, x]
            matrix[y, x, y, x] += conductance
    return matrix.reshape(k.size, k.size)


@pytest.mark.parametrize("shape", [(1, 1), (1, 6), (11, 9)])
@pytest.mark.parametrize("batch_shape", [(), (0,), (3, 7)])
def test_solutions_have_double_precision(shape, batch_shape):
    rng, grid = np.random.default_rng(1), Grid(shape[1], shape[0], 0.3, 0.1)
    log_k, sources = rng.normal(size=shape), rng.normal(size=(*batch_shape, *shape))
    source = np.where(rng.random(shape) < 0.5, 0, rng.normal(size=shape))
    inverse = np.linalg.inv(build_dense_matrix(log_k, grid)).reshape(shape * 2)
    solution = DarcySolution(log_k, grid, source)
    np.testing.assert_allclose(solution.head, np.tensordot(source, inverse), rtol=0, atol=1e-14)
    np.testing.assert_allclose(
        solution.solve(sources), np.tensordot(sources, inverse), rtol=0, atol=1e-14, strict=True
    )


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 100])
def test_a_conductivity_out_of_range_is_rejected(value):
    with pytest.raises(np.linalg.LinAlgError, match="expected 1e-24 to 1e24"):
        DarcySolution([[0, value], [0, 0]])


@pytest.mark.parametrize("transform", ["linear", "ln", "log10"])
def test_the_simulators_flow_problem_matches_the_dense_matrix(transform):
    grid, unknown = Grid(7, 5, 0.3, 0.1), replace(LN_K, transform=transform)
    log_k = np.random.default_rng(2).normal(size=(5, 7))
    solver = FlowSolver(DarcySimulator().load(grid, unknown).build_flow_problem())
    states = solver.solve(unknown.from_k(np.exp(log_k)).reshape(1, -1)).states
    expected = np.linalg.solve(build_dense_matrix(log_k, grid), np.ones(log_k.size))
    np.testing.assert_allclose(states[0], expected, rtol=1e-5)
