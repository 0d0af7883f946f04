"""The comparison of the runtime's flow solver with the simulator that it replaces."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from msgspec import structs
from numpy.typing import ArrayLike

from ldps_engine.core.arguments import resolve_thread_count
from ldps_engine.flow_solver import FlowSolver
from ldps_engine.model.flow import FlowProblem, Readout, Simulation

from .base import Array, LoadedSimulator, Mask, RunDry, RunFailed

HEAD_TOLERANCE = 1e-4  # of an output's range
FLOW_TOLERANCE = 1e-3  # of the inflow
# An observed flow can be far below that, so it is also compared with its own largest magnitude.
SMALL_FLOW_TOLERANCE = 1e-2
MIN_FLOW_TOLERANCE = 1e-6  # of the inflow; with less, the closure criteria would matter
MIN_HEAD_RANGE = 1e-2  # in the simulation's units; with less, the closure criteria would matter
DRAW_COUNT = 3  # of those that the solver finds valid, to run in the simulator
REMOVAL_DRAW_COUNT = 8  # the same, if the solution may depend on the iteration's path
MIN_DRAW_COUNT = 2  # that both must solve
MAX_INVALID_DRAWS = 2  # of those that the solver rejects, to run in the simulator
INFLOW_STEP_COUNT = 4  # of each simulation's steps, in which the inflow is computed


class FlowComparison(NamedTuple):
    mismatch: str | None  # why the flow solver must not replace the simulator
    head_error: float  # the largest, as a fraction of the heads' range
    flow_error: float  # the largest, as a fraction of the inflow
    draw_count: int  # of the draws that both solved


def compare_flow(
    simulator: LoadedSimulator, problem: FlowProblem, thetas: ArrayLike, workers: int | None = None
) -> FlowComparison:
    """Compare the solutions of `problem` with runs of `simulator` under tight closure criteria.

    Args:
        simulator: The reference.
        problem: The result of its `build_flow_problem`.
        thetas: Draws from the prior, (draws, *parameter_layout.shape). The simulator runs only
            the first few that the solver finds valid, and the first few that it does not.
        workers: The most threads of the solver, and runs at a time. By default, one for each core.
    """
    thetas = np.reshape(np.asarray(thetas, float), (-1, problem.theta_size))
    extended, inflow_slices = _add_boundary_flows(problem)
    workers = resolve_thread_count(workers)
    solver = FlowSolver(extended, workers)
    # In chunks, since a solution holds every step's heads and factors.
    chunks = np.split(thetas, range(solver.lane_count, len(thetas), solver.lane_count))
    status = np.concatenate([solver.solve(chunk).status for chunk in chunks])
    count = REMOVAL_DRAW_COUNT if any(map(_may_remove_cells, problem.simulations)) else DRAW_COUNT
    runs = _run_draws(simulator, thetas, status == "valid", count, workers)
    usable = [
        draw
        for draw, run in runs.items()
        if status[draw] == "valid" and isinstance(run, np.ndarray)
    ]
    head_error = flow_error = 0.0
    mismatch = _compare_status(status.tolist(), runs)
    if usable:
        states = solver.solve(thetas[usable]).states
        inflows = _compute_inflows(states, inflow_slices)
        expected = np.array([runs[draw] for draw in usable])
        errors = _compute_errors(simulator, problem, states, expected, inflows)
        head_error, flow_error = (
            max((item.error for item in errors if item.is_flow == kind), default=0.0)
            for kind in (False, True)
        )
        mismatch = _describe_errors(errors) or mismatch
    if not mismatch and len(usable) < min(MIN_DRAW_COUNT, len(thetas)):
        mismatch = (
            f"only {len(usable)} of {len(thetas)} draws from the prior could be compared: the "
            "others are dry or do not converge"
        )
    return FlowComparison(mismatch, head_error, flow_error, len(usable))


def _may_remove_cells(simulation: Simulation) -> bool:
    """Without NEWTON, a cell that any iterate dries stays dry, and the cells below carry on."""
    has_layers = not simulation.connections.kind.all()
    return has_layers and not simulation.is_newton and bool(simulation.nodes.is_convertible.any())


def _run_draws(
    simulator: LoadedSimulator, thetas: Array, is_valid: Mask, count: int, workers: int
) -> dict[int, Array | RunFailed]:
    """Run `count` valid draws and a few others, and more valid ones if too few converge."""
    references = simulator.list_references()
    valid, invalid = np.flatnonzero(is_valid).tolist(), np.flatnonzero(~is_valid).tolist()
    runs: dict[int, Array | RunFailed] = {}

    def run_draw(draw: int) -> Array | RunFailed:
        # An invalid draw may have no solution, and each attempt then takes every iteration.
        return _run_reference(references if is_valid[draw] else references[:1], thetas[draw])

    with ThreadPoolExecutor(workers if simulator.is_subprocess else 1) as pool:
        for draws in (valid[:count] + invalid[:MAX_INVALID_DRAWS], valid[count : 3 * count]):
            runs |= zip(draws, pool.map(run_draw, draws), strict=True)
            if sum(isinstance(run, np.ndarray) for run in runs.values()) >= MIN_DRAW_COUNT:
                break
    return runs


def _run_reference(references: Sequence[LoadedSimulator], theta: Array) -> Array | RunFailed:
    """Return the flat state of the first of `references` that converges, or else the error."""
    fields, parameters = references[0].parameter_layout.split(theta[None])
    for reference in references:
        try:
            return reference.run(fields[0], parameters).ravel()
        except RunDry as error:
            return error
        except RunFailed as error:
            failure = error
    return failure


def _compare_status(statuses: Sequence[str], runs: dict[int, Array | RunFailed]) -> str | None:
    """A draw on which the simulator does not converge is no evidence."""
    for draw, run in runs.items():
        if statuses[draw] != "valid" and isinstance(run, np.ndarray):
            outcome = "has dry cells" if statuses[draw] == "dry" else "does not converge"
            return f"the flow solver {outcome} for a draw from the prior that the simulator solves"
        if statuses[draw] == "valid" and isinstance(run, RunDry):
            return "the simulator has dry cells for a draw from the prior, and the flow solver none"
    return None


def _add_boundary_flows(problem: FlowProblem) -> tuple[FlowProblem, list[slice]]:
    """Return `problem` with each boundary's flows in a few steps after its state, if it has flows.

    Each of the slices selects the flows of one step.
    """
    readouts, slices, size = list(problem.readouts), [], problem.state_size
    for index in sorted({readout.simulation for readout in readouts if _is_flow(readout)}):
        simulation = problem.simulations[index]
        last_step = len(simulation.step_length) - 1
        for step in np.unique(np.linspace(0, last_step, INFLOW_STEP_COUNT, dtype=np.int32)):
            start = size
            for number, boundary in enumerate(simulation.boundaries):
                entries = np.arange(len(boundary.node), dtype=np.int32)
                readouts.append(
                    Readout(
                        index,
                        "boundary_flow",
                        step=np.array([step]),
                        state_offset=np.array([size], np.int32),
                        source=entries,
                        target=entries,
                        weight=np.ones(len(entries)),
                        boundary=number,
                    )
                )
                size += len(entries)
            slices.append(slice(start, size))
    return structs.replace(problem, state_size=size, readouts=tuple(readouts)), slices


def _is_flow(readout: Readout) -> bool:
    return readout.quantity.endswith("flow")


def _compute_inflows(states: Array, slices: Sequence[slice]) -> Array:
    """Return each draw's largest inflow. Storage supplies what the boundaries' outflow exceeds."""
    inflows = np.zeros(len(states))
    for columns in slices:
        flows = states[:, columns]
        inflows = np.maximum(inflows, (np.abs(flows).sum(axis=1) + np.abs(flows.sum(axis=1))) / 2)
    return inflows


class _OutputError(NamedTuple):
    name: str
    is_flow: bool
    error: float  # as a fraction of the range of heads, or of the inflow
    tolerance: float  # likewise


def _compute_errors(
    simulator: LoadedSimulator, problem: FlowProblem, states: Array, expected: Array, inflows: Array
) -> list[_OutputError]:
    flow_offsets = [readout.state_offset[0] for readout in problem.readouts if _is_flow(readout)]
    mask, errors = simulator.state_mask.ravel(), []
    for output, columns in zip(simulator.outputs, simulator.state_layout.slices, strict=True):
        actual, reference = (array[:, columns][:, mask[columns]] for array in (states, expected))
        if is_flow := columns.start in flow_offsets:
            scale = np.maximum(np.maximum(inflows, np.abs(reference).max(axis=1)), math.ulp(0))
            magnitude = np.abs(reference).max() / scale.max()
            tolerance = np.clip(
                SMALL_FLOW_TOLERANCE * magnitude, MIN_FLOW_TOLERANCE, FLOW_TOLERANCE
            )
        else:  # one well's head has a range only over the draws
            scale = np.ptp(reference, axis=1 if output.is_spatial else None)
            scale, tolerance = np.maximum(scale, MIN_HEAD_RANGE), HEAD_TOLERANCE
        error = (np.abs(actual - reference).max(axis=1) / scale).max()
        errors.append(_OutputError(output.name, is_flow, float(error), float(tolerance)))
    return errors


def _describe_errors(errors: Sequence[_OutputError]) -> str | None:
    for name, is_flow, error, tolerance in errors:
        if not error <= tolerance:
            return (
                f"the output '{name}' of the flow solver differs from the simulator's by "
                f"{error:.2g} of {'the inflow' if is_flow else 'its range'}; the limit is "
                f"{tolerance:.2g}"
            )
    return None
