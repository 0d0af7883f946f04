"""A loaded MODFLOW 6 simulation as a `FlowProblem`, for the runtime's flow solver."""

import math
from collections.abc import Sequence

import numpy as np

from ldps_engine.model.flow import FlowProblem, Simulation

from ...base import LoadedSimulator
from ..outputs import OutputSource
from ..run import Job, Program
from ..water_table import CellStacks
from .aquifer import AQUIFER_ADDRESSES, Aquifer
from .boundaries import (
    BARRIER_ADDRESSES,
    BOUNDARY_TYPES,
    build_barriers,
    build_boundary,
    list_addresses,
)
from .library import MODEL, read_memory
from .readouts import Sources, build_readouts
from .source import FlowSource
from .streams import build_stream, list_stream_addresses
from .support import check_observation, check_simulation

__all__ = ["FlowSource", "build_flow_problem"]

_STEP_LENGTH, _IS_STEADY = "TDIS/DELT", f"{MODEL}/ISS"


def build_flow_problem(
    simulator: LoadedSimulator,
    jobs: Sequence[tuple[FlowSource, Job]],
    outputs: Sequence[OutputSource],
    program: Program,
    k_unit_factor: float,
    stacks: CellStacks | None,
) -> FlowProblem:
    """Return the problem whose state is that of `simulator`.

    Args:
        simulator: It supplies the layouts of θ and of the state.
        jobs: Its simulations, by `OutputSource.job_index`.
        outputs: The source of each of its outputs.
        program: The mf6 beside which libmf6 lies.
        k_unit_factor: From the field's units of K to the simulations'.
        stacks: If given, dry cells take the head of the water table.

    Raises:
        UnsupportedFlow: If the input has a feature that the solver lacks, or libmf6 is missing.
    """
    for source, _ in jobs:
        check_simulation(source)
    for output in outputs:
        if output.observation:
            check_observation(output.observation, jobs[output.job_index][0])
    simulations, sources = zip(
        *(
            _build_simulation(
                source, job, [o for o in outputs if o.job_index == index], program, k_unit_factor
            )
            for index, (source, job) in enumerate(jobs)
        ),
        strict=True,
    )
    layout = simulator.state_layout
    return FlowProblem(
        theta_size=math.prod(simulator.parameter_layout.shape),
        field_size=math.prod(simulator.grid.shape),
        transform=simulator.unknown.transform,
        state_size=layout.size,
        simulations=simulations,
        readouts=tuple(build_readouts(outputs, layout, sources, stacks)),
    )


def _build_simulation(
    source: FlowSource,
    job: Job,
    outputs: Sequence[OutputSource],
    program: Program,
    k_unit_factor: float,
) -> tuple[Simulation, Sources]:
    step_count = 1 + max(source.step_indices[output.steps[-1]] for output in outputs)
    observations = [output.observation for output in outputs if output.observation]
    named_packages = {source.find_package(item) for item in observations if item.is_by_name}
    packages, barriers = source.list_packages(*BOUNDARY_TYPES), source.list_packages("hfb")
    addresses = [_STEP_LENGTH, _IS_STEADY, *BARRIER_ADDRESSES * bool(barriers)]
    for package in packages:
        addresses += list_addresses(package, package in named_packages)
    for package in source.list_packages("sfr"):
        addresses += list_stream_addresses(package)
    memory = read_memory(source, job, program, step_count, AQUIFER_ADDRESSES, addresses)

    aquifer = Aquifer(source, memory)
    step_length = np.zeros(step_count)
    for step in range(step_count if source.list_packages("sto") else 0):
        if not memory.get_scalar(_IS_STEADY, step):
            step_length[step] = memory.get_scalar(_STEP_LENGTH, step)
    boundaries = {
        package: build_boundary(package, aquifer, package in named_packages) for package in packages
    } | {package: build_stream(package, aquifer) for package in source.list_packages("sfr")}
    nodes = aquifer.build_nodes(k_unit_factor)
    simulation = Simulation(
        nodes=nodes,
        connections=aquifer.build_connections(nodes.k22 is not None),
        step_length=step_length,
        boundaries=tuple(named.boundary for named in boundaries.values()),
        storage=aquifer.build_storage() if step_length.any() else None,
        barriers=build_barriers(barriers[0], aquifer) if barriers else None,
        is_newton=source.is_newton,
        averaging=aquifer.get_averaging(),
    )
    return simulation, Sources(aquifer, boundaries)
