"""The cells of a simulation's boundaries, and the inputs that could be parameters."""

import math
import warnings
from collections.abc import Collection, Iterator

import numpy as np
from numpy.typing import NDArray

from ldps_engine.errors import InputError

from .array_reader import ArrayReader
from .arrays import iterate_arrays
from .builder import Source
from .packages import Model, Package
from .scales import NO_DATA
from .selection import is_transient

_BOUNDARY_TYPES = "chd", "wel", "drn", "riv", "ghb", "hfb", "sfr", "lak", "maw"
# The variables that are commonly calibrated, by package type.
_COMMON_VARIABLES = {
    "npf": ("k33",),
    "sto": ("ss", "sy"),
    "rch": ("recharge",),
    "evt": ("rate",),
    "wel": ("q",),
    "chd": ("head",),
    "drn": ("cond",),
    "riv": ("cond", "stage"),
    "ghb": ("cond", "bhead"),
    "hfb": ("hydchr",),
    "sfr": ("rhk", "inflow"),
    "lak": ("bedleak",),
    "maw": ("rate",),
    "uzf": ("finf", "vks"),
    "mst": ("porosity",),
    "est": ("porosity",),
    "dsp": ("alh",),
    "cnd": ("alh",),
    "cnc": ("conc",),
    "src": ("smassrate",),
}


def map_boundaries(model: Model, reader: ArrayReader) -> Iterator[tuple[str, NDArray[np.bool_]]]:
    """Yield each boundary package's type, and its cells in any period, in the order of a field."""
    for package in model.packages:
        if package.type in _BOUNDARY_TYPES:
            try:
                cells = _map_cells(package, reader)
            except InputError as error:
                warnings.warn(f"maps will not show {package.name}: {error}", stacklevel=1)
                continue
            if cells.any():
                yield package.type, cells[:, ::-1]


def list_fixed_inputs(
    model: Model, source: Source, excluded: Collection[tuple[Package, str]]
) -> Iterator[str]:
    """Yield the `package` and `variable` of each common parameter that is not in `excluded`."""
    is_flow_model = model is source.flow_model
    prefix = "" if is_flow_model else f"{model.name}/"
    is_stacked = is_flow_model and source.simulation.grid.level_count > 1
    for package in model.packages:
        has_siblings = sum(other.type == package.type for other in model.packages) > 1
        for variable in _COMMON_VARIABLES.get(package.type, ()):
            if (package, variable) not in excluded and _has_variable(package, variable, is_stacked):
                yield f"{prefix}{package.name if has_siblings else package.type} {variable}"


def _map_cells(package: Package, reader: ArrayReader) -> NDArray[np.bool_]:
    model = package.model
    is_boundary = np.zeros(math.prod(model.shape) + 1, bool)  # the last is for the index −1
    for array in iterate_arrays(package):
        if array.name == package.schema.arrays[0].name:
            is_boundary[:-1] |= reader.read(array.get_definition(), model.shape).ravel() != NO_DATA
    cell_ids: set[bytes] = set()
    for block in {(block.name, block.body): block for block in package.blocks}.values():
        if positions := package.schema.cell_positions.get(block.name):
            rows = package.read_rows(block)
            cell_ids.update(*(row[positions[0] : positions[-1] + 1] for row in rows))
    is_boundary[[model.parse_cell_id(cell_id) for cell_id in cell_ids]] = True
    return is_boundary[:-1].reshape(model.shape)


def _has_variable(package: Package, variable: str, is_stacked: bool) -> bool:
    """`is_stacked` tells that cells lie on others, which the shape of a DISU grid does not."""
    try:
        if package.type == "npf":
            return is_stacked or package.model.shape[0] > 1
        if package.type == "sto" and not is_transient(package):
            return False
        if package.schema.arrays:
            return any(array.name == variable for array in iterate_arrays(package))
        return any(
            column.is_in(row)
            for column in package.schema.columns
            for block in package.blocks
            if (column.name, column.block) == (variable, block.name)
            for row in package.expand_rows(block)
        )
    except InputError:  # MODFLOW may not need an unreadable file
        return False
