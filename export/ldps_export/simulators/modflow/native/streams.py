"""An SFR package of rectangular reaches, as a boundary."""

import numpy as np
from numpy.typing import ArrayLike

from ldps_engine.model.flow import Boundary, Routing, Scaled

from ..multipliers.packages import Package
from .aquifer import Aquifer
from .boundaries import NamedBoundary
from .library import get_package_path
from .rows import Row, find_rows, merge_rows
from .support import reject_feature

# Each column's variable in MODFLOW's memory, and in its input.
_COLUMNS = {
    "length": ("LENGTH", "rlen"),
    "width": ("WIDTH", "rwid"),
    "slope": ("SLOPE", "rgrd"),
    "top": ("STRTOP", "rtp"),
    "bed_thickness": ("BTHICK", "rbth"),
    "bed_conductivity": ("HK", "rhk"),
    "roughness": ("ROUGH", "man"),
}
_OTHER_VARIABLES = (
    *("IGWFNODE", "IA", "JA", "IDIR", "USTRF", "UNITCONV", "BOUNDNAME_CST"),
    *("INFLOW", "RUNOFF", "RAIN", "EVAP", "IBOUNDPAK", "NDIV", "NCROSSPTS"),
)


def list_stream_addresses(package: Package) -> list[str]:
    names = [*(name for name, _ in _COLUMNS.values()), *_OTHER_VARIABLES]
    if "boundnames" not in package.settings:
        names.remove("BOUNDNAME_CST")
    return [f"{get_package_path(package)}/{name}" for name in names]


def build_stream(package: Package, aquifer: Aquifer) -> NamedBoundary:
    """The entries are the reaches, in order."""
    memory, path = aquifer.memory, get_package_path(package)
    row_steps, step_row = find_rows(package, aquifer, list_stream_addresses(package))
    if len(set(memory.list_versions([f"{path}/USTRF"]))) > 1:
        raise reject_feature("an UPSTREAM_FRACTION of SFR that changes with time")
    if aquifer.source.list_scales(package, "ustrf"):
        raise reject_feature("a parameter on USTRF of SFR")
    table = merge_rows([_read_row(package, aquifer, step) for step in row_steps])
    nodes = np.maximum(memory.get_array(f"{path}/IGWFNODE") - 1, -1)
    routing = _build_routing(package, aquifer)
    names = np.full(len(nodes), b"")
    if "boundnames" in package.settings:
        names = np.char.upper(memory.get_array(f"{path}/BOUNDNAME_CST"))
    return NamedBoundary(
        Boundary("sfr", nodes, step_row, table.is_active, table.columns, routing=routing), names
    )


def _read_row(package: Package, aquifer: Aquifer, step: int) -> Row:
    source, path = aquifer.source, get_package_path(package)
    values = {
        name: aquifer.memory.get_array(address, step)
        for address in list_stream_addresses(package)
        for name in [address.removeprefix(f"{path}/")]
    }
    for is_unsupported, feature in (
        (values["NDIV"] > 0, "diversions"),
        (values["NCROSSPTS"] > 1, "cross sections"),
        (values["IBOUNDPAK"] <= 0, "a STATUS of SIMPLE or INACTIVE"),
        (values["EVAP"] != 0, "EVAPORATION"),
        (np.minimum(values["INFLOW"], values["RUNOFF"]) < 0, "a negative INFLOW or RUNOFF"),
    ):
        if is_unsupported.any():
            raise reject_feature(f"{feature} in SFR")
    nodes = values["IGWFNODE"] - 1
    cells = np.where(nodes < 0, -1, aquifer.cells[nodes])

    def apply_scales(array: ArrayLike, *variables: str) -> Scaled:
        scales = source.list_scales(package, *variables)
        return source.apply_scales(array, scales, cells, source.periods[step])

    values["ROUGH"] = values["ROUGH"] / values["UNITCONV"]
    columns = {
        name: apply_scales(values[key], variable) for name, (key, variable) in _COLUMNS.items()
    }
    columns["inflow"] = apply_scales(values["INFLOW"], "inflow")
    rainfall = values["RAIN"] * values["LENGTH"] * values["WIDTH"]
    columns["runoff"] = _add_lateral_inflows(
        apply_scales(values["RUNOFF"], "runoff"), apply_scales(rainfall, "rainfall", "rlen", "rwid")
    )
    return Row(np.arange(len(nodes)), columns)


def _add_lateral_inflows(runoff: Scaled, rainfall: Scaled) -> Scaled:
    """Return the sum. In a reach that has both, neither may have a multiplier."""
    indices = np.hstack(
        [np.where(term.value[:, None], term.theta_index, -1) for term in (runoff, rainfall)]
    )
    if (indices[runoff.value * rainfall.value != 0] >= 0).any():
        raise reject_feature("a parameter on RUNOFF or RAINFALL in a reach of SFR that has both")
    return Scaled(runoff.value + rainfall.value, indices)


def _build_routing(package: Package, aquifer: Aquifer) -> Routing:
    row_starts, neighbors, directions, weights = (
        aquifer.memory.get_array(f"{get_package_path(package)}/{name}")
        for name in ("IA", "JA", "IDIR", "USTRF")
    )
    reaches = np.repeat(np.arange(len(weights), dtype=np.int32), np.diff(row_starts))
    is_link = (directions[: len(reaches)] < 0) & (neighbors[: len(reaches)] - 1 != reaches)
    upstream, downstream = reaches[is_link], neighbors[: len(reaches)][is_link] - 1
    totals = np.bincount(upstream, weights[downstream], len(weights))
    return Routing(
        upstream, downstream, weights[downstream] / np.where(totals, totals, 1)[upstream]
    )
