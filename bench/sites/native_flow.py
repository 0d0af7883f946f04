"""The flow solver against MODFLOW 6, finite differences and mf6adj.

python -m bench.sites.native_flow DATA [--random COUNT]

Every directory below DATA that holds an mfsim.nam is a case. The one named freyberg_transient is
also compared with mf6adj (pip install mf6adj).
"""

import argparse
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ldps_engine import InputError
from ldps_engine.flow_solver import FlowSolver
from ldps_engine.model.flow import FlowProblem
from ldps_export.simulators import LoadedSimulator, ModflowSimulator, ParameterSection
from ldps_export.simulators.base import Array, UnsupportedFlow
from ldps_export.simulators.flow_comparison import compare_flow
from ldps_export.simulators.modflow import LoadedModflowSimulator
from ldps_export.simulators.modflow.outputs import OutputSection

from ..common.tables import Row, Table, report_tables
from .flow_references import compute_budget_error, compute_mf6adj_error
from .random_simulations import RandomSimulation

DRAW_COUNT = 12
FIELD_SD_LN, PARAMETER_SD_LN = 0.3, 0.1
DIFFERENCE_STEP = 1e-4  # as a fraction of the difference between two draws
# The variables that get a multiplier, where a simulation has them.
VARIABLES = "k33", "ss", "sy", "q", "rate", "cond", "hydchr", "rhk", "inflow"


def draw_thetas(simulator: LoadedSimulator, count: int, seed: int = 0) -> Array:
    """Return (count, P): the simulation's own K and multipliers of 1, with independent noise."""
    rng, unknown = np.random.default_rng(seed), simulator.unknown
    k = np.nan_to_num(unknown.to_k(np.asarray(simulator.original_field)), nan=1)
    fields = unknown.from_k(k * rng.lognormal(0, FIELD_SD_LN, (count, *k.shape)))
    values = {p.name: rng.lognormal(0, p.sd_ln, (count, *p.shape)) for p in simulator.parameters}
    return simulator.parameter_layout.join(fields, values).reshape(count, -1)


def compute_gradient_error(
    simulator: LoadedSimulator, problem: FlowProblem, thetas: Array
) -> float:
    """Return the largest relative error of the VJP and the JVP against central differences.

    They are taken at the first valid draw, along one direction in each block of θ.
    """
    solver, rng = FlowSolver(problem, threads=1), np.random.default_rng(0)
    solution = solver.solve(thetas)
    states = solution.states[solution.status == "valid"]
    theta = thetas[np.argmax(solution.status == "valid")]
    slices = simulator.parameter_layout.slices
    directions = np.zeros((len(slices), problem.theta_size))
    for direction, columns in zip(directions, slices, strict=True):
        direction[columns] = (thetas[-1] - thetas[-2])[columns]
    weights = np.zeros(problem.state_size)  # outputs differ in their units
    for columns in simulator.state_layout.slices:
        magnitude = np.abs(states[:, columns]).max()
        std = max(np.linalg.norm(states[:, columns].std(axis=0)), 1e-6 * magnitude)
        weights[columns] = 1 / std if std else 0

    exact_solver = FlowSolver(problem, threads=1, precision="fp64")
    above, below = (exact_solver.solve(theta + s * DIFFERENCE_STEP * directions) for s in (1, -1))
    expected = weights * (above.states - below.states) / (2 * DIFFERENCE_STEP)
    norms = np.linalg.norm(expected, axis=1)
    norms = np.maximum(norms, 1e-3 * norms.max())  # a parameter may have no effect
    solution = solver.solve(np.tile(theta, (len(slices), 1)))
    jvp_errors = np.linalg.norm(weights * solution.jvp(directions) - expected, axis=1)
    # The cotangent is along the derivative, so that the product is not small by chance.
    cotangents = expected / norms[:, None] + rng.normal(size=expected.shape) / expected.size**0.5
    products = (solution.vjp(weights * cotangents) * directions).sum(axis=1)
    vjp_errors = np.abs(products - (cotangents * expected).sum(axis=1))
    return float((np.maximum(jvp_errors, vjp_errors) / norms).max())


def load_case(directory: Path) -> LoadedModflowSimulator:
    """Load the simulation with its heads at every step, and a multiplier on each of `VARIABLES`."""
    outputs = (OutputSection("head", periods="all"),)
    section = ModflowSimulator(directory, outputs=outputs, dry_cells="water-table")
    simulator = section.load()
    parameters = {
        f"p{index}": ParameterSection(PARAMETER_SD_LN, *label.split())
        for index, label in enumerate(simulator.fixed_inputs)
        if label.split()[1] in VARIABLES
    }
    while parameters:
        try:
            simulator = section.load(parameters=parameters)
            break
        except InputError as error:
            if not (match := re.match(r"`parameters\.(\w+)` would have no effect", str(error))):
                raise
            del parameters[match[1]]
    assert isinstance(simulator, LoadedModflowSimulator)
    return simulator


def measure_case(name: str, simulator: LoadedSimulator, reads_budget: bool = False) -> Row:
    """With `reads_budget`, flows are those of MODFLOW's budget file, and not of the outputs."""
    try:
        problem = simulator.build_flow_problem()
    except UnsupportedFlow as reason:
        return {"simulation": name, "forward model": f"network: {reason}"}
    thetas = draw_thetas(simulator, DRAW_COUNT)
    comparison = compare_flow(simulator, problem, thetas)
    if comparison.mismatch:
        return {"simulation": name, "forward model": f"network: {comparison.mismatch}"}
    flow_error = comparison.flow_error
    if reads_budget and isinstance(simulator, LoadedModflowSimulator):
        flow_error = compute_budget_error(simulator, problem, thetas)
    errors = {
        "head error ÷ range": comparison.head_error,
        "flux error ÷ inflow": flow_error,
        "gradient error": compute_gradient_error(simulator, problem, thetas),
    }
    return {"simulation": name, "forward model": "native"} | {
        heading: f"{error:.0e}" for heading, error in errors.items()
    }


def measure_random_cases(count: int) -> Iterator[Row]:
    """Yield a row for each case that is not native, and one for the worst errors of the others."""
    rows = []
    for seed in range(count):
        with tempfile.TemporaryDirectory() as directory:
            row = measure_case(f"random {seed}", RandomSimulation(seed, Path(directory)).load())
        if row["forward model"] == "native":
            rows.append(row)
        else:
            yield row
    if rows:
        headings = list(rows[0])[2:]
        yield {"simulation": f"{len(rows)} random simulations", "forward model": "native"} | {
            heading: max((str(row[heading]) for row in rows), key=float) for heading in headings
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--random", type=int, default=120, help="the number of random simulations")
    parser.add_argument("--output", type=Path, default=Path("build/native-flow.json"))
    options = parser.parse_args()
    rows, adjoint_rows = [], []
    for directory in sorted(path.parent for path in options.data.rglob("mfsim.nam")):
        name, simulator = str(directory.relative_to(options.data)), load_case(directory)
        rows.append(measure_case(name, simulator, reads_budget=True))
        if directory.name == "freyberg_transient":
            error = compute_mf6adj_error(simulator)
            adjoint_rows.append({"simulation": name, "gradient error": f"{error:.0e}"})
    tables = [
        Table(
            "Against MODFLOW and finite differences", [*rows, *measure_random_cases(options.random)]
        ),
        Table("Against mf6adj", adjoint_rows),
    ]
    report_tables([table for table in tables if table.rows], {}, options.output)


if __name__ == "__main__":
    main()
