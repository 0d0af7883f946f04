"""A simulator's outputs as sums of heads and flows."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ldps_engine.model.flow import Quantity, Readout
from ldps_engine.model.layout import StateLayout

from ...base import Array
from ..multipliers.packages import Package
from ..obs_files import Observation
from ..outputs import OutputSource
from ..water_table import CellStacks
from .aquifer import Aquifer, Indices
from .boundaries import NamedBoundary
from .support import STREAM_OBSERVATIONS


class Sources(NamedTuple):
    """What the readouts of one simulation can select."""

    aquifer: Aquifer
    boundaries: Mapping[Package, NamedBoundary]  # in the order of `Simulation.boundaries`


def build_readouts(
    outputs: Sequence[OutputSource],
    layout: StateLayout,
    simulations: Sequence[Sources],
    stacks: CellStacks | None,
) -> Iterator[Readout]:
    """With `stacks`, dry cells of the spatial outputs take the water table's head."""
    for output, columns in zip(outputs, layout.slices, strict=True):
        offsets = np.linspace(columns.start, columns.stop, len(output.steps), False, dtype=int)
        if output.observation:
            yield from _read_observation(output, output.observation, offsets, simulations)
            continue
        signed_outputs = [(output, 1.0)]
        if output.baseline_index is not None:
            signed_outputs = [(outputs[output.baseline_index], 1.0), (output, -1.0)]
        for heads, sign in signed_outputs:
            aquifer = simulations[heads.job_index].aquifer
            yield from _read_heads(heads, sign, offsets, aquifer, stacks)


def _build_readout(
    output: OutputSource,
    quantity: Quantity,
    steps: ArrayLike,
    offsets: Indices,
    sources: ArrayLike,
    weight: float = 1.0,
    targets: ArrayLike = 0,
    boundary: int = 0,
) -> Readout:
    source = np.array(sources, np.int32, ndmin=1)
    return Readout(
        simulation=output.job_index,
        quantity=quantity,
        step=np.broadcast_to(steps, offsets.shape).astype(np.int32),
        state_offset=offsets.astype(np.int32),
        source=source,
        target=np.broadcast_to(targets, source.shape).astype(np.int32),
        weight=np.full(source.shape, weight, float),
        boundary=boundary,
    )


def _read_heads(
    output: OutputSource, sign: float, offsets: Indices, aquifer: Aquifer, stacks: CellStacks | None
) -> Iterator[Readout]:
    steps = np.array([aquifer.source.step_indices[step] for step in output.steps])
    quantity: Quantity = "water_table" if stacks else "head"
    nodes = np.arange(aquifer.node_count)

    def read_nodes(steps: ArrayLike, offsets: Indices, nodes: Indices, sources: Indices) -> Readout:
        targets = aquifer.field_indices[nodes]
        return _build_readout(output, quantity, steps, offsets, sources, sign, targets)

    if output.initial_heads is not None:  # as in `OutputSource.extract_values`
        sources = _find_wet_nodes(output.initial_heads, aquifer, stacks)
        is_wet = sources >= 0
        yield read_nodes(-1, offsets[:1], nodes[is_wet], sources[is_wet])
        yield read_nodes(0, offsets[:1], nodes[~is_wet], nodes[~is_wet])
        steps, offsets = steps[1:], offsets[1:]
    yield read_nodes(steps, offsets, nodes, nodes)


def _find_wet_nodes(heads: Array, aquifer: Aquifer, stacks: CellStacks | None) -> Indices:
    """Return the node whose head each node takes, or −1. `heads` is NaN in dry cells."""
    order = np.argsort(heads.ravel()[aquifer.cells])
    ranks = np.zeros(aquifer.cell_count)
    ranks[aquifer.cells[order]] = np.arange(len(order))
    ranks[np.isnan(heads.ravel())] = np.nan
    ranks = (stacks.fill_missing_heads(ranks) if stacks else ranks)[aquifer.cells]
    return np.where(np.isnan(ranks), -1, order[np.nan_to_num(ranks).astype(int)])


def _read_package(
    output: OutputSource,
    observation: Observation,
    steps: ArrayLike,
    offsets: Indices,
    sources: Sources,
) -> Readout:
    aquifer, boundaries = sources
    package, identifiers = aquifer.source.find_package(observation), observation.identifiers
    boundary, names = boundaries[package]
    entries = np.arange(len(boundary.node))
    if observation.is_by_name:
        is_selected = names == identifiers[0].encode("latin-1")
    elif boundary.routing:
        is_selected = entries == int(identifiers[0]) - 1
    else:
        is_selected = boundary.node == aquifer.find_node(identifiers)
    if boundary.routing and observation.type in ("OUTFLOW", "EXT-OUTFLOW"):
        is_selected &= np.isin(entries, boundary.routing.upstream) == (
            observation.type == "OUTFLOW"
        )
    quantity, sign = STREAM_OBSERVATIONS.get(observation.type, ("boundary_flow", 1))
    index = list(boundaries).index(package)
    return _build_readout(output, quantity, steps, offsets, entries[is_selected], sign, 0, index)


def _read_observation(
    output: OutputSource, observation: Observation, offsets: Indices, simulations: Sequence[Sources]
) -> Iterator[Readout]:
    aquifer = simulations[output.job_index].aquifer
    steps = [aquifer.source.step_indices[step] for step in output.steps]
    identifiers = observation.identifiers
    if observation.is_of_package:
        yield _read_package(output, observation, steps, offsets, simulations[output.job_index])
        return
    node = aquifer.find_node(identifiers)
    if observation.type == "HEAD":
        yield _build_readout(output, "head", steps, offsets, node)
    elif observation.type == "DRAWDOWN":
        yield _build_readout(output, "head", -1, offsets, node)
        yield _build_readout(output, "head", steps, offsets, node, -1.0)
    else:  # FLOW-JA-FACE, into `node`
        other = aquifer.find_node(identifiers[len(aquifer.source.model.cell_id_shape) :])
        connection = aquifer.find_connections(np.array([node]), np.array([other]))
        sign = 1.0 if node < other else -1.0
        yield _build_readout(output, "connection_flow", steps, offsets, connection, sign)
