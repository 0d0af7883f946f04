"""MODFLOW's budget file and mf6adj, as references for the flow solver's flows and gradients."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from flopy.utils import CellBudgetFile
from msgspec import structs

from ldps_engine.flow_solver import FlowSolver
from ldps_engine.model.flow import FlowProblem, Readout
from ldps_export.simulators.base import Array
from ldps_export.simulators.modflow import LoadedModflowSimulator
from ldps_export.simulators.modflow.native.library import find_library
from ldps_export.simulators.modflow.run import HEAD_FILE
from ldps_export.simulators.modflow.snapshot import GENERATED_FILE_PREFIX
from ldps_export.simulators.modflow.syntax import append_to_block, format_block

AREAL = "rch", "evt"
WELL_COUNT = 8  # whose final heads mf6adj sums


@contextmanager
def open_reference(simulator: LoadedModflowSimulator, theta: Array) -> Iterator[Path]:
    """Yield a directory with the simulation for `theta`: tight criteria, and every flow saved."""
    [field], values = simulator.parameter_layout.split(theta[None])
    job = simulator.multipliers.apply(simulator.list_references()[0].jobs[0], values)
    name_file = simulator.flow_sources[0].name_file
    files = {
        name_file: append_to_block(job.files[name_file], "OPTIONS", "SAVE_FLOWS"),
        f"{GENERATED_FILE_PREFIX}.oc": format_block(
            "OPTIONS", f"HEAD FILEOUT {HEAD_FILE}", "BUDGET FILEOUT flows.cbc"
        )
        + format_block("PERIOD 1", "SAVE BUDGET ALL"),
    }
    k = simulator.unknown.to_k(field[:, ::-1]) * simulator.k_unit_factor
    with job._replace(files=job.files | files).open_directory(k) as directory:
        yield directory


def compute_budget_error(
    simulator: LoadedModflowSimulator, problem: FlowProblem, thetas: Array
) -> float:
    """Return the largest error of a flow, over the largest inflow, for the first valid draw.

    The flows are those of each type of boundary in each cell and step. Recharge and
    evapotranspiration are summed over the layers, since MODFLOW reports the cell that they reach.
    """
    theta = thetas[np.argmax(FlowSolver(problem).solve(thetas).status == "valid")]
    [simulation], cells = problem.simulations, np.flatnonzero(get_active_cells(simulator))
    kinds = list(dict.fromkeys(boundary.kind for boundary in simulation.boundaries))
    steps = np.arange(len(simulation.step_length), dtype=np.int32)
    expected = np.zeros((len(steps), len(kinds), problem.field_size))

    def get_targets(kind: str, cells: np.ndarray) -> np.ndarray:
        return cells % (problem.field_size // simulator.grid.layers) if kind in AREAL else cells

    readouts = []
    for index, boundary in enumerate(simulation.boundaries):
        entries = np.flatnonzero(boundary.node >= 0).astype(np.int32)
        offsets = (steps * len(kinds) + kinds.index(boundary.kind)) * problem.field_size
        targets = get_targets(boundary.kind, cells[boundary.node[entries]])
        weights = np.ones(len(entries))
        readouts.append(
            Readout(0, "boundary_flow", steps, offsets, entries, targets, weights, index)
        )
    problem = structs.replace(problem, state_size=expected.size, readouts=tuple(readouts))
    actual = FlowSolver(problem).solve(theta[None]).states.reshape(expected.shape)

    with open_reference(simulator, theta) as directory:
        simulator.program.execute(directory, "flows.cbc")
        with CellBudgetFile(directory / "flows.cbc", precision="double") as file:
            step_keys = [(step + 1, period + 1) for step, period in file.get_kstpkper()]
            for index, header in enumerate(file.recordarray):
                if (kind := header["text"].decode().strip().lower()[:3]) in kinds:
                    record = file.get_record(index)
                    step = step_keys.index((header["kstp"], header["kper"]))
                    flows = expected[step, kinds.index(kind)]
                    np.add.at(flows, get_targets(kind, record["node"] - 1), record["q"])
    inflow = max(np.maximum(sign * expected, 0).sum(axis=(1, 2)).max() for sign in (1, -1))
    return float(np.abs(actual - expected).max() / inflow)


def compute_mf6adj_error(simulator: LoadedModflowSimulator) -> float:
    """Return the relative error of the gradient in ln K of a sum of final heads, on a DIS grid."""
    import mf6adj

    field, active = np.nan_to_num(simulator.original_field), get_active_cells(simulator)
    [theta] = simulator.parameter_layout.join(field[None]).reshape(1, -1)
    wells = np.random.default_rng(0).choice(np.argwhere(active), WELL_COUNT, replace=False)
    [cotangent] = simulator.state_layout.split(np.zeros(simulator.state_layout.shape))
    cotangent[-1, :, ::-1][tuple(wells.T)] = 1
    solution = FlowSolver(simulator.build_flow_problem()).solve(theta[None])
    gradient = solution.vjp(cotangent.reshape(1, -1))[0, : field.size].reshape(field.shape)

    timing = simulator.flow_sources[0].timing
    step = f"{timing.period_count} {len(timing.compute_step_ends(timing.period_count))}"
    lines = [f"{step} {' '.join(map(str, well + 1))} head direct 1.0 -1e30" for well in wells]
    with open_reference(simulator, theta) as directory:
        (directory / "heads.adj").write_bytes(format_block("performance_measure heads", *lines))
        library = str(find_library(simulator.program.executable))
        adjoint = mf6adj.Mf6Adj("heads.adj", library, "ERROR", False, directory)
        adjoint.solve_forward_model()
        sensitivities = adjoint.solve_adjoint()["heads"]
        adjoint.finalize()
    expected = sensitivities["k11"].to_numpy() * np.exp(field[:, ::-1][active])
    return float(np.linalg.norm(gradient[:, ::-1][active] - expected) / np.linalg.norm(expected))


def get_active_cells(simulator: LoadedModflowSimulator) -> np.ndarray:
    """Return the mask in MODFLOW's order."""
    return (
        np.ones(simulator.grid.shape, bool) if simulator.mask is None else simulator.mask[:, ::-1]
    )
