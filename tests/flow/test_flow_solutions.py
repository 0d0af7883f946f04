"""The flow solver's heads and flows, against closed forms."""

import numpy as np
import pytest
from msgspec.structs import replace
from numpy.testing import assert_allclose
from scipy.special import exp1

from ldps_engine.flow_solver import FlowSolver
from ldps_engine.model import flow
from support.flow_problems import (
    RandomProblem,
    build_boundary,
    build_constant,
    build_grid,
    build_problem,
)

STEADY = np.zeros(1)


def solve_state(problem, ln_k):
    solution = FlowSolver(problem).solve(np.broadcast_to(ln_k, (1, problem.theta_size)))
    assert solution.status.tolist() == ["valid"]
    return solution.states[0]


@pytest.mark.parametrize("datum", [0, 4000])
@pytest.mark.parametrize("contrast", [10, 1e6, 1e10])
def test_layers_in_series_at_high_contrast_and_datum(contrast, datum):
    k = contrast ** np.random.default_rng(0).choice([-0.5, 0.5], 40)
    nodes, connections = build_grid((1, 6, 40), top=datum + 10.0, head=0.0)
    cells = np.arange(240).reshape(6, 40)
    ends = (
        build_boundary("chd", cells[:, 0], head=datum + 1.0),
        build_boundary("chd", cells[:, -1], head=datum),
    )
    problem = build_problem(flow.Simulation(nodes, connections, STEADY, ends))
    heads = solve_state(problem, np.log(np.tile(k, 6))).reshape(6, 40)
    resistance = np.r_[0, np.cumsum(1 / k[1:] + 1 / k[:-1])]
    assert_allclose(heads - datum, np.tile(1 - resistance / resistance[-1], (6, 1)), atol=1e-6)


@pytest.mark.parametrize("contrast", [1e4, 1e8, 1e12])
def test_opposed_wells_in_a_weakly_bounded_aquifer(contrast):
    """The wells' flows cancel, so rounding them in a solve would shift every head."""
    nodes, connections = build_grid((1, 1, 30), head=3.0)
    boundaries = (
        build_boundary("ghb", 0, head=5.0, conductance=10 / contrast),
        build_boundary("wel", [10, 20], rate=[1.0, -1.0]),
    )
    heads = solve_state(build_problem(flow.Simulation(nodes, connections, STEADY, boundaries)), 0)
    assert_allclose(heads, 5 - np.clip(np.arange(30) - 10, 0, 10) / 10, atol=1e-4)


@pytest.mark.parametrize(("is_newton", "tolerance"), [(False, 1e-8), (True, 1e-2)])
def test_dupuit_mound(is_newton, tolerance):
    """The arithmetic mean of the thicknesses is exact, and upstream weighting of first order."""
    nodes, connections = build_grid((1, 1, 101), 10.0, 50.0, 50.0, is_convertible=True)
    boundaries = (
        build_boundary("chd", [0, 100], head=[10.0, 5.0]),
        build_boundary("rch", np.arange(101), rate=1e-3),
    )
    simulation = flow.Simulation(
        nodes, connections, STEADY, boundaries, is_newton=is_newton, averaging="amt-hmk"
    )
    x = np.linspace(0, 1000, 101)
    expected = np.sqrt(100 - 75 * x / 1000 + 1e-3 / 5 * x * (1000 - x))
    assert_allclose(solve_state(build_problem(simulation), np.log(5)), expected, rtol=tolerance)


def test_theis_drawdown_with_anisotropy():
    size, step_count = 61, 40
    nodes, connections = build_grid((1, size, size), spacing=20.0, head=0.0)
    nodes = replace(nodes, k22=flow.Scaled(nodes.k11.value / 2, nodes.k11.theta_index))
    zeros = np.zeros(size**2)
    storage = flow.Storage(zeros.astype(int), build_constant(zeros + 1e-4), build_constant(zeros))
    well = build_boundary("wel", size**2 // 2, step_count, rate=-100.0)
    steps = np.full(step_count, 2 / step_count)
    problem = build_problem(flow.Simulation(nodes, connections, steps, (well,), storage))
    heads = solve_state(problem, 0).reshape(step_count, size, size)[-1]
    y, x = np.array([[0, 0, 5, 4], [5, 8, 0, 4]])
    u = 400 * (x**2 / 10 + y**2 / 5) * 1e-3 / (4 * 2)
    assert_allclose(heads[30 + y, 30 + x], -100 / (4 * np.pi * 50**0.5) * exp1(u), rtol=0.02)


@pytest.mark.parametrize("is_newton", [False, True])
def test_a_cell_drains_from_confined_to_unconfined(is_newton):
    nodes, connections = build_grid((1, 1, 1), is_convertible=True, head=12.0)
    storage = flow.Storage(
        np.ones(1, int), build_constant([1e-2]), build_constant([0.2]), is_confined_only=True
    )
    well = build_boundary("wel", 0, 4, rate=-1500.0)
    simulation = flow.Simulation(
        nodes, connections, np.ones(4), (well,), storage, is_newton=is_newton
    )
    # The cell releases 1,000 per unit of head above its top, and 2,000 below.
    assert_allclose(solve_state(build_problem(simulation), 0), [10.5, 9.5, 8.75, 8], atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "columns", "expected_head"),
    [
        ("riv", {"stage": 9, "conductance": 10, "bottom": 2}, 7),
        ("riv", {"stage": 9, "conductance": 10, "bottom": 8}, 6),
        ("drn", {"elevation": 3, "conductance": 10}, 4),
        ("drn", {"elevation": 6, "conductance": 1e9}, 5),
        ("drn", {"elevation": 3, "conductance": 40, "depth": 4}, 4),
        ("drn", {"elevation": 7, "conductance": 40, "depth": -4}, 4),
        ("evt", {"surface": 1, "rate": 2e-3, "depth": 1}, 3),
        ("evt", {"surface": 4.01, "rate": 2e-3, "depth": 0.02}, 4),
        (
            "evt",
            {"surface": 7, "rate": 1e-2, "depth": 4}
            | {"depth_fraction_0": 0.5, "rate_fraction_0": 0.2},
            4,
        ),
    ],
)
@pytest.mark.parametrize("initial_head", [0, 6 + 1e-9, 20])
def test_a_boundary_against_a_general_head(kind, columns, expected_head, initial_head):
    nodes, connections = build_grid((1, 1, 2), head=initial_head)
    boundaries = (
        build_boundary(kind, 0, **columns),
        build_boundary("ghb", 1, head=5, conductance=20),  # 10 in series with the connection's 20
    )
    simulation = flow.Simulation(nodes, connections, STEADY, boundaries)
    head, _, inflow = solve_state(
        build_problem(simulation, ["head", ("boundary_flow", 0)]), np.log(2)
    )
    assert_allclose([head, inflow], [expected_head, 10 * (expected_head - 5)], atol=1e-6)


@pytest.mark.parametrize(("characteristic", "conductance"), [(0.01, 5), (-0.2, 2), (0, 0)])
def test_barrier(characteristic, conductance):
    nodes, connections = build_grid((1, 1, 2))
    zero = np.zeros(1, int)
    barriers = flow.Barriers(zero, zero, np.ones((1, 1), int), build_constant([[characteristic]]))
    ends = build_boundary("chd", [0, 1], head=[3, 4])
    simulation = flow.Simulation(nodes, connections, STEADY, (ends,), barriers=barriers)
    state = solve_state(build_problem(simulation, ["connection_flow", ("boundary_flow", 0)]), 0)
    assert_allclose(state, [conductance, -conductance, conductance])


def test_stream_depth_follows_manning_and_leakage_stops_at_the_supply():
    nodes, connections = build_grid((1, 1, 3))
    stream = build_boundary(
        "sfr",
        [0, 1, 2],
        length=100,
        width=2,
        slope=0.01,
        top=20,
        bed_thickness=1,
        bed_conductivity=[0.01, 10, 10],
        roughness=0.02,
        inflow=[329, 0, 0],
    )
    stream = replace(stream, routing=flow.Routing(np.arange(2), np.arange(1, 3), np.ones(2)))
    outlet = build_boundary("ghb", 2, head=0, conductance=1e3)
    boundaries = stream, outlet
    reads = [(quantity, 0) for quantity in ("boundary_flow", "reach_inflow", "reach_outflow")]
    problem = build_problem(flow.Simulation(nodes, connections, STEADY, boundaries), reads)
    # At a depth of 8, the first reach carries 10 · 8^(5/3) = 320 = 329 − 2 · (8 + 1) / 2.
    expected = [[18, 311, 0], [0, 311, 0], [311, 0, 0]]
    assert_allclose(solve_state(problem, 5).reshape(3, 3), expected, atol=1e-8)


@pytest.mark.parametrize("formulation", ["linear", "confined", "standard", "newton"])
def test_steady_flows_balance_in_every_cell(formulation):
    case = RandomProblem(0, formulation, step_length=STEADY)
    [simulation], readouts = case.problem.simulations, case.problem.readouts
    state = solve_state(case.problem, case.draw_theta(1))
    balance = np.zeros(case.node_count + 1)  # the last is for reaches with no cell
    for readout in readouts:
        flows = state[readout.state_offset[0] + readout.target]
        if readout.quantity == "boundary_flow":
            np.add.at(balance, simulation.boundaries[readout.boundary].node, flows)
        elif readout.quantity == "connection_flow":
            np.add.at(balance, simulation.connections.first, flows)
            np.add.at(balance, simulation.connections.second, -flows)
    assert_allclose(balance, 0, atol=1e-6 * np.abs(state).max())
