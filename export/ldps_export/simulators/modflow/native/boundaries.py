"""Boundary packages and barriers, whose lists MODFLOW replaces from step to step."""

from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from ldps_engine.model.flow import Barriers, Boundary, BoundaryKind, Scaled

from ..multipliers.packages import Package
from ..multipliers.scales import Scale
from .aquifer import Aquifer, Indices
from .library import MODEL, get_package_path
from .rows import Row, find_rows, merge_rows

# MODFLOW's variable for each column. AUXMULTNAME multiplies the first.
_COLUMNS = {
    "chd": {"head": "head"},
    "wel": {"rate": "q"},
    "rch": {"rate": "recharge"},
    "riv": {"conductance": "cond", "stage": "stage", "bottom": "rbot"},
    "ghb": {"conductance": "cond", "head": "bhead"},
    "drn": {"conductance": "cond", "elevation": "elev"},
    "evt": {"rate": "rate", "surface": "surface", "depth": "depth"},
}
_SEGMENT_COLUMNS = {"depth_fraction": "pxdp", "rate_fraction": "petm"}
# The variable that holds the number of the auxiliary column which each option names.
_AUXILIARY_COLUMNS = {"auxmultname": "IAUXMULTCOL", "auxdepthname": "IAUXDDRNCOL"}

BOUNDARY_TYPES = tuple(_COLUMNS)
BARRIER_ADDRESSES = [f"{MODEL}/HFB/{name}" for name in ("NHFB", "NODEN", "NODEM", "HYDCHR")]


class NamedBoundary(NamedTuple):
    boundary: Boundary
    names: NDArray[np.bytes_]  # the upper-case BOUNDNAME of each entry, if observations need them


def list_addresses(package: Package, needs_names: bool) -> list[str]:
    """Return the variables from which `build_boundary` reads `package` in each step."""
    names = ["NBOUND", "NODELIST", *map(str.upper, _COLUMNS[package.type].values())]
    # The package's own copies of these are absent or stale.
    input_names = [*map(str.upper, _SEGMENT_COLUMNS.values())] * (_count_segments(package) > 1)
    input_names += ["BOUNDNAME"] * needs_names
    for option, variable in _AUXILIARY_COLUMNS.items():
        if option in package.settings:
            names += ["NAUX", variable]
            input_names += ["AUXVAR"]
    names += ["FLOWRED"] * ("auto_flow_reduce" in package.settings)
    path = get_package_path(package)
    addresses = [f"{path}/{name}" for name in names] + [
        f"__INPUT__/{path}/{name}" for name in input_names
    ]
    return list(dict.fromkeys(addresses))


def build_boundary(package: Package, aquifer: Aquifer, needs_names: bool) -> NamedBoundary:
    memory, path = aquifer.memory, get_package_path(package)
    addresses = list_addresses(package, needs_names)
    row_steps, step_row = find_rows(package, aquifer, addresses)
    name_indices: dict[bytes, int] = {}
    rows = []
    for step in row_steps:
        count = memory.get_scalar(f"{path}/NBOUND", step)
        nodes = memory.get_array(f"{path}/NODELIST", step)[:count] - np.int64(1)
        items = np.flatnonzero(nodes >= 0)  # arrays include inactive cells
        names = [b""] * len(items)
        if needs_names:
            names = memory.get_array(f"__INPUT__/{path}/BOUNDNAME", step)[items].tolist()
        labels = [name_indices.setdefault(name.upper(), len(name_indices)) for name in names]
        keys = np.array(labels, np.int64) * aquifer.node_count + nodes[items]
        rows.append(Row(keys, dict(_read_columns(package, aquifer, step, items, nodes[items]))))
    table = merge_rows(rows)
    entry_labels, entry_nodes = np.divmod(table.keys, aquifer.node_count)
    has_reduction = "auto_flow_reduce" in package.settings
    boundary = Boundary(
        kind=cast(BoundaryKind, package.type),
        node=entry_nodes.astype(np.int32),
        step_row=step_row,
        is_active=table.is_active,
        columns=table.columns,
        flow_reduction=memory.get_scalar(f"{path}/FLOWRED") if has_reduction else 0.0,
        is_fixed_cell="fixed_cell" in package.settings,
    )
    return NamedBoundary(boundary, np.array(list(name_indices), bytes)[entry_labels])


def build_barriers(package: Package, aquifer: Aquifer) -> Barriers:
    memory, source = aquifer.memory, aquifer.source
    row_steps, step_row = find_rows(package, aquifer, BARRIER_ADDRESSES)
    scales, rows = source.list_scales(package, "hydchr"), []
    for step in row_steps:
        count, *arrays = (memory.get_array(address, step) for address in BARRIER_ADDRESSES)
        nodes, others, values = (array[: count.item()] for array in arrays)
        scaled = source.apply_scales(values, scales, aquifer.cells[nodes - 1], source.periods[step])
        rows.append(Row(aquifer.find_connections(nodes - 1, others - 1), {"hydchr": scaled}))
    table = merge_rows(rows)
    return Barriers(table.keys.astype(np.int32), step_row, table.is_active, table.columns["hydchr"])


def _count_segments(package: Package) -> int:
    return int(package.settings.get("nseg", ["1"])[0])


def _read_columns(
    package: Package, aquifer: Aquifer, step: int, items: Indices, nodes: Indices
) -> Iterator[tuple[str, Scaled]]:
    """Yield the columns of the list's `items`, which are in `nodes`."""
    memory, source, path = aquifer.memory, aquifer.source, get_package_path(package)
    cells = aquifer.cells[nodes]
    if "readasarrays" in package.settings:  # a multiplier has the top layer's cell
        cells = cells % (aquifer.cell_count // source.model.shape[0])

    def apply_scales(values: NDArray[np.float64], scales: list[Scale]) -> Scaled:
        return source.apply_scales(values, scales, cells, source.periods[step])

    def read_auxiliary(option: str) -> tuple[NDArray[np.float64], list[Scale]]:
        stride = memory.get_scalar(f"{path}/NAUX")
        column = memory.get_scalar(f"{path}/{_AUXILIARY_COLUMNS[option]}") - 1
        values = memory.get_array(f"__INPUT__/{path}/AUXVAR", step)[items * stride + column]
        return values, source.list_scales(package, package.settings[option][0])

    for index, (name, variable) in enumerate(_COLUMNS[package.type].items()):
        values = memory.get_array(f"{path}/{variable.upper()}", step)[items]
        scales = source.list_scales(package, variable)
        if index == 0 and "auxmultname" in package.settings:
            factors, factor_scales = read_auxiliary("auxmultname")
            values, scales = values * factors, scales + factor_scales
        yield name, apply_scales(values, scales)
    if "auxdepthname" in package.settings:
        yield "depth", apply_scales(*read_auxiliary("auxdepthname"))
    stride = _count_segments(package) - 1
    for segment in range(stride):
        for name, variable in _SEGMENT_COLUMNS.items():
            values = memory.get_array(f"__INPUT__/{path}/{variable.upper()}", step)
            scales = source.list_scales(package, variable)
            yield f"{name}_{segment}", apply_scales(values[items * stride + segment], scales)
