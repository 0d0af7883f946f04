"""The flow solver's VJP and JVP, against finite differences and each other."""

import numpy as np
import pytest
from msgspec.structs import replace
from numpy.testing import assert_allclose

from ldps_engine.flow_solver import FlowSolver
from ldps_engine.model import flow
from support.flow_problems import (
    RandomProblem,
    build_boundary,
    build_constant,
    build_grid,
    build_hill_problem,
    build_problem,
)

FORMULATIONS = "linear", "confined", "standard", "newton"
AVERAGING = "harmonic", "logarithmic", "amt-lmk", "amt-hmk"


def check_derivatives(problem, theta, directions, status="valid", step=1e-7):
    """Compare the fp32 derivatives at `theta` with central differences. Return the latter."""
    exact_solver = FlowSolver(problem, precision="fp64")
    above, below = (exact_solver.solve(theta + sign * step * directions) for sign in (1, -1))
    expected = (above.states - below.states) / (2 * step)
    solution = FlowSolver(problem).solve(np.broadcast_to(theta, directions.shape))
    assert set(solution.status) == {status}
    norms = np.linalg.norm(expected, axis=1)
    tolerances = 2e-4 * norms + 1e-14 / step * np.linalg.norm(solution.states[0])
    assert (np.linalg.norm(solution.jvp(directions) - expected, axis=1) <= tolerances).all()
    cotangents = np.random.default_rng(0).normal(size=expected.shape)
    errors = (solution.vjp(cotangents) * directions).sum(1) - (cotangents * expected).sum(1)
    assert (np.abs(errors) <= 4 * tolerances).all()
    return expected


@pytest.mark.parametrize("formulation", FORMULATIONS)
def test_every_input_has_exact_derivatives(formulation):
    has_effect = False
    for seed, averaging in enumerate(AVERAGING):
        case = RandomProblem(seed, formulation, averaging, step_length=(10.0 * (seed % 2), 20, 20))
        directions = np.eye(case.problem.theta_size)[case.node_count - 1 :]
        directions[0, : case.node_count] = case.rng.normal(size=case.node_count)
        differences = check_derivatives(case.problem, case.draw_theta(1), directions)
        has_effect |= np.abs(differences[1:]).max(axis=1) > 1e-3
    unused = {
        name for name, is_used in zip(case.parameters, has_effect, strict=True) if not is_used
    }
    assert unused == ({"sy"} if formulation == "linear" else set())


@pytest.mark.parametrize("formulation", FORMULATIONS)
def test_vjp_is_the_transpose_of_the_jvp(formulation):
    case = RandomProblem(5, formulation, step_length=(5.0, 0, 20, 20, 3))
    solution = FlowSolver(case.problem, precision="fp64").solve(case.draw_theta(5))
    tangents = case.rng.normal(size=(5, case.problem.theta_size))
    cotangents = case.rng.normal(size=solution.states.shape)
    expected = (solution.jvp(tangents) * cotangents).sum(axis=1)
    assert_allclose((solution.vjp(cotangents) * tangents).sum(axis=1), expected, rtol=1e-10)


@pytest.mark.parametrize("transform", ["linear", "log10"])
def test_field_transforms_and_two_simulations(transform):
    first, second = RandomProblem(0, "standard"), RandomProblem(1, "newton")
    offset = first.problem.state_size
    readouts = [
        replace(readout, simulation=1, state_offset=readout.state_offset + offset)
        for readout in second.problem.readouts
    ]
    initial_heads = replace(readouts[0], step=np.array([-1]), state_offset=np.array([0]))
    ln_problem = replace(
        first.problem,
        state_size=offset + second.problem.state_size,
        simulations=first.problem.simulations + second.problem.simulations,
        readouts=(*first.problem.readouts, *readouts, initial_heads),
    )
    ln_theta = first.draw_theta(1)
    theta, field = ln_theta.copy(), ln_theta[:, : first.node_count]
    theta[:, : first.node_count] = np.exp(field) if transform == "linear" else field / np.log(10)
    problem = replace(ln_problem, transform=transform)
    expected = FlowSolver(ln_problem).solve(ln_theta).states
    assert_allclose(FlowSolver(problem).solve(theta).states, expected, atol=1e-6)
    check_derivatives(problem, theta, first.rng.normal(size=(3, problem.theta_size)))


@pytest.mark.parametrize("is_newton", [False, True])
def test_water_table_below_dry_layers(is_newton):
    problem = build_hill_problem(is_newton, "water_table")
    rng = np.random.default_rng(0)
    theta = rng.normal(1, 0.3, (1, problem.theta_size))
    check_derivatives(problem, theta, rng.normal(size=(3, problem.theta_size)))


@pytest.mark.parametrize("is_newton", [False, True])
def test_a_dry_sample_has_derivatives_that_lead_to_wet_ones(is_newton):
    nodes, connections = build_grid((1, 5, 5), is_convertible=True)
    boundaries = build_boundary("chd", range(5), head=9), build_boundary("wel", 17, rate=-300)
    simulation = flow.Simulation(nodes, connections, np.zeros(1), boundaries, is_newton=is_newton)
    problem, theta = build_problem(simulation), np.zeros((1, 25))
    check_derivatives(problem, theta, np.random.default_rng(0).normal(size=(3, 25)), "dry")
    solver = FlowSolver(problem)
    for _ in range(30):
        solution = solver.solve(theta)
        if solution.status[0] == "valid":
            break
        gradient = solution.vjp(np.eye(25)[[17]])
        theta += 0.5 * gradient / np.abs(gradient).max()
    assert solution.status[0] == "valid"


def test_factors_beyond_the_memory_budget_are_computed_again():
    """Each of the many simulations has a small part of the budget."""
    case = RandomProblem(0, "newton", step_length=np.full(24, 5.0), shape=(2, 12, 12))
    nodes, connections = build_grid((1, 1, 1))
    nodes = replace(nodes, k11=build_constant([1.0]))
    empty = flow.Simulation(nodes, connections, np.zeros(0), ())
    crowded = replace(case.problem, simulations=case.problem.simulations + (empty,) * 400)
    solvers = FlowSolver(crowded), FlowSolver(case.problem)
    assert solvers[0].estimated_flops > 1.1 * solvers[1].estimated_flops
    theta = case.draw_theta(2)
    cotangents = case.rng.normal(size=(2, crowded.state_size))
    actual, expected = (solver.solve(theta) for solver in solvers)
    for _ in range(2):
        for method, argument in (("vjp", cotangents), ("jvp", theta)):
            reference = getattr(expected, method)(argument)
            assert_allclose(
                getattr(actual, method)(argument), reference, atol=1e-4 * np.abs(reference).max()
            )
