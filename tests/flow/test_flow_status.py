"""Dry and failed samples, and the independence of samples."""

import numpy as np
import pytest
from msgspec.structs import replace
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter

from ldps_engine import _runtime
from ldps_engine.flow_solver import FlowSolver
from ldps_engine.model import flow
from support.flow_problems import (
    RandomProblem,
    build_boundary,
    build_grid,
    build_hill_problem,
    build_problem,
)

STEADY = np.zeros(1)


def test_a_well_is_dry_exactly_where_no_wet_solution_exists():
    """With thicknesses 10 and b, the well can take K · 20b / (10 + b) · (10 − b)."""
    nodes, connections = build_grid((1, 1, 2), is_convertible=True)
    max_rate = 200 * (3 - 2 * np.sqrt(2))
    boundaries = build_boundary("chd", 0, head=10), build_boundary("wel", 1, rate=-max_rate)
    solver = FlowSolver(build_problem(flow.Simulation(nodes, connections, STEADY, boundaries)))
    k = np.array([0.1, 0.9, 0.999, 1.001, 1.1, 10])
    solution = solver.solve(np.log(np.c_[k, k]))
    assert solution.status.tolist() == ["dry"] * 3 + ["valid"] * 3
    # Of the two wet solutions, the higher is stable.
    expected = [np.roots([20, q - 200, 10 * q]).max() for q in max_rate / k[3:]]
    assert_allclose(solution.states[3:, 1], expected, rtol=1e-6)
    assert_allclose(solution.wetness[3:], np.divide(expected, 10), rtol=1e-6)
    assert (solution.wetness[:3] < 0).all()


@pytest.mark.parametrize(("initial_head", "status"), [(100, "dry"), (12, "valid")])
def test_a_cell_that_the_first_picard_iterate_dries_stays_dry(initial_head, status):
    nodes, connections = build_grid((1, 1, 2), 100.0, 100.0, 100.0, True, initial_head)
    nodes = replace(nodes, bottom=np.array([0.0, 10]))
    boundaries = build_boundary("chd", 0, head=5), build_boundary("wel", 1, rate=40)
    problem = build_problem(flow.Simulation(nodes, connections, STEADY, boundaries))
    solution = FlowSolver(problem).solve(np.zeros((1, 2)))
    assert solution.status.tolist() == [status]
    # 10b / (5 + b) · (5 + b) = 40 for the thickness b.
    assert_allclose(solution.states[0], [5, 14], atol=1e-6 if status == "valid" else 1)


@pytest.mark.parametrize("is_newton", [False, True])
def test_only_the_cells_that_are_read_must_be_wet(is_newton):
    theta, problem = np.ones((1, 72)), build_hill_problem(is_newton, "head")
    assert FlowSolver(problem).solve(theta).status.tolist() == ["dry"]

    heads, outflow = problem.readouts
    lowest = np.arange(48, 72)
    heads = replace(heads, source=lowest, target=lowest, weight=np.ones(24))
    observed = FlowSolver(replace(problem, readouts=(heads, outflow))).solve(theta)
    filled = FlowSolver(build_hill_problem(is_newton, "water_table")).solve(theta)
    assert [*observed.status, *filled.status] == ["valid", "valid"]
    assert_allclose(filled.states[0, 48:], observed.states[0, 48:])
    table = filled.states[0, :72].reshape(3, 3, 8)
    assert_array_equal(table[0], table[1])
    assert_array_equal(table[1, :, 0], table[2, :, 0])
    assert (table[1, :, -1] > table[2, :, -1]).all()
    # Recharge passes down through removed cells, and is lost on reaching a fixed one.
    assert_allclose(filled.states[0, 72:].sum(), -5 * (24 if is_newton else 21))


def test_a_steady_aquifer_with_no_outlet_fails():
    nodes, connections = build_grid((1, 3, 3))
    for outlets in ((), (build_boundary("drn", 0, elevation=5, conductance=1),)):
        boundaries = (build_boundary("wel", 4, rate=-1), *outlets)
        problem = build_problem(flow.Simulation(nodes, connections, STEADY, boundaries))
        assert FlowSolver(problem).solve(np.zeros((1, 9))).status.tolist() == ["failed"]


@pytest.mark.parametrize("is_convertible", [False, True])
@pytest.mark.parametrize(
    ("kind", "columns", "scaled_column", "min_factor"),
    [
        ("chd", {"head": 12.5}, "head", 0.8),
        ("ghb", {"head": 12.5, "conductance": 1}, "head", 0.8),
        ("drn", {"elevation": 12.5, "conductance": 1}, "elevation", 0.8),
        ("drn", {"elevation": 15, "conductance": 1, "depth": -2}, "elevation", 0.8),
        ("riv", {"stage": 15, "conductance": 1, "bottom": 12.5}, "bottom", 0.8),
        ("riv", {"stage": 20, "conductance": 1, "bottom": 12}, "stage", 0.6),
    ],
)
def test_levels_that_modflow_rejects_fail(kind, columns, scaled_column, min_factor, is_convertible):
    """Below `min_factor`, a level is under the cell's bottom of 10, or under the river's."""
    nodes, connections = build_grid((1, 1, 2), top=20.0, is_convertible=is_convertible)
    boundary = build_boundary(kind, 1, **columns)
    value = boundary.columns[scaled_column].value
    boundary.columns[scaled_column] = flow.Scaled(value, np.full((1, 1, 1), 2))
    boundaries = build_boundary("chd", 0, head=15), boundary
    problem = build_problem(flow.Simulation(nodes, connections, STEADY, boundaries), theta_size=3)
    theta = np.log([[1, 1, 0.999 * min_factor], [1, 1, 1.001 * min_factor]])
    is_rejected = is_convertible or scaled_column == "stage"
    expected = ["failed" if is_rejected else "valid", "valid"]
    assert FlowSolver(problem).solve(theta).status.tolist() == expected


def test_thin_films_on_recharged_hills_are_wet():
    """Under NEWTON, recharge can leave a column only if its lowest cell is wet."""
    rng, shape = np.random.default_rng(0), (5, 12, 14)
    nodes, connections = build_grid(shape, top=50.0, is_convertible=True, head=45.0)
    relief = gaussian_filter(rng.normal(size=shape[1:]), 2)
    relief[:, 0] = np.minimum(relief[:, 0], 0)
    offset = np.tile(8 * relief.ravel() / relief.std(), 5)
    nodes = replace(nodes, top=nodes.top + offset, bottom=nodes.bottom + offset)
    boundaries = (
        build_boundary("chd", 4 * 168 + 14 * np.arange(12), head=3),
        build_boundary("rch", range(168), rate=3e-4),
    )
    simulation = flow.Simulation(nodes, connections, STEADY, boundaries, is_newton=True)
    theta = gaussian_filter(rng.normal(size=(16, *shape)), (0, 0, 1, 1)).reshape(16, -1)
    solver = FlowSolver(build_problem(simulation, ["water_table"]))
    assert set(solver.solve(2.5 + 2 * theta / theta.std()).status) == {"valid"}


def test_a_contrast_beyond_fp32_fails_or_is_accurate():
    nodes, connections = build_grid((1, 12, 12), top=4010.0, head=0.0)
    ends = build_boundary("chd", [0, 143], head=[4001, 4000])
    problem = build_problem(flow.Simulation(nodes, connections, STEADY, (ends,)))
    exponents = np.linspace(8, 20, 48)[:, None]
    theta = np.log(10) * exponents * np.random.default_rng(0).choice([-0.5, 0.5], (48, 144))
    actual = FlowSolver(problem).solve(theta)
    expected = FlowSolver(problem, precision="fp64").solve(theta)
    assert set(expected.status) == {"valid"}
    assert set(actual.status) == {"valid", "failed"}
    is_valid = actual.status == "valid"
    assert_allclose(actual.states[is_valid], expected.states[is_valid], rtol=0, atol=1e-4)


@pytest.mark.parametrize("isa", _runtime.isas())
@pytest.mark.parametrize("formulation", ["linear", "confined", "standard", "newton"])
def test_a_sample_depends_on_neither_its_lane_nor_the_others(formulation, isa):
    case = RandomProblem(2, formulation)
    theta = case.draw_theta(21, std=2)
    theta[::5, case.parameters["wel.rate"]] = 6
    theta[::5, case.parameters["evt.rate" if formulation != "linear" else "rch.rate"]] = 3
    theta[[1, 6, 11, 16], [0, 3, -1, 5]] = np.nan, -np.inf, 1e30, -100
    cotangents = case.rng.normal(size=(21, case.problem.state_size))

    def solve(rows, threads):
        solution = FlowSolver(case.problem, threads, isa=isa).solve(theta[rows])
        derivatives = solution.vjp(cotangents[rows]), solution.jvp(np.ones_like(theta[rows]))
        return solution.status, np.hstack([solution.states, *derivatives])

    status, values = solve(np.arange(21), 1)
    assert np.isfinite(values).all()
    assert set(status[[1, 6, 11, 16]]) == {"failed"}
    assert not values[status == "failed"].any()
    assert np.count_nonzero(status == "valid") >= 10
    for rows in (case.rng.permutation(21), [7], [20, 3]):
        other_status, other_values = solve(rows, 2)
        assert_array_equal(other_status, status[rows])
        assert_array_equal(other_values, values[rows])


def test_instruction_sets_and_precisions_agree():
    case = RandomProblem(3)
    theta = case.draw_theta(3)
    expected = FlowSolver(case.problem, precision="fp64").solve(theta).states
    for isa in _runtime.isas():
        assert_allclose(FlowSolver(case.problem, isa=isa).solve(theta).states, expected, atol=1e-6)


def test_a_solution_keeps_its_derivatives_after_later_solves():
    case = RandomProblem(3)
    solver, theta = FlowSolver(case.problem), case.draw_theta(3)
    solution = solver.solve(theta)
    expected = solution.jvp(theta)
    solver.solve(-theta).jvp(theta)
    assert_array_equal(solution.jvp(theta), expected)
    assert_array_equal(solver.solve(theta).states, solution.states)
    assert solver.solve(theta[:0]).states.shape == (0, solver.state_size)
