"""The `Grid` of a DIS, DISV or DISU package."""

import re
import warnings

import numpy as np
from numpy.typing import NDArray

from ldps_engine.errors import InputError
from ldps_engine.model.crs import normalize_crs
from ldps_engine.model.grids import Grid

from .mesh import Connections, build_mesh
from .probe import GridRecords, Probe
from .syntax import find_setting, get_setting_value

GRID_TYPES = "DIS", "DISV", "DISU"
LENGTH_UNITS = {"METERS": "m", "FEET": "ft", "CENTIMETERS": "cm"}
MAX_EDGE_OFFSET = 0.01  # in cells, between an edge of MODFLOW's grid and that of the regular grid

_TRAILING_COMMENT = re.compile(rb"\s(?:#|!|//).*")
_AUTHORITY_CODE = re.compile(rb"\w+:\d+")


def build_grid(
    grid_type: str,
    dis_text: bytes,
    records: GridRecords,
    connections: Connections | None,
    probe: Probe,
) -> Grid:
    """Return the grid of the package `dis_text`, whose binary grid file holds `records`."""
    units = LENGTH_UNITS.get(get_setting_value(dis_text, "OPTIONS", "LENGTH_UNITS"), "1")
    layers = records["NLAY"].item() if "NLAY" in records else 1
    crs = _read_crs(grid_type, dis_text)
    origin = records["XORIGIN"].item(), records["YORIGIN"].item()
    if grid_type != "DIS":
        mesh, size = build_mesh(dis_text, records, connections, probe)
        return Grid(len(mesh.center_x), 1, size, size, layers, origin, 0.0, units, crs, mesh=mesh)
    dx, column_widths = _compute_cell_sizes("DELR", records["DELR"])
    dy, row_heights = _compute_cell_sizes("DELC", records["DELC"])
    return Grid(
        nx=records["NCOL"].item(),
        ny=records["NROW"].item(),
        dx=dx,
        dy=dy,
        layers=layers,
        origin=origin,
        rotation=records["ANGROT"].item(),
        units=units,
        crs=crs,
        column_widths=column_widths,
        row_heights=row_heights[::-1],
    )


def _compute_cell_sizes(name: str, sizes: NDArray[np.float64]) -> tuple[float, tuple[float, ...]]:
    """Return the mean of the array `name` of DIS, and its `sizes` unless only rounding differs."""
    if not (sizes > 0).all():
        raise InputError(f"{name} of DIS holds {sizes.min():g}; expected positive sizes")
    if np.ptp(sizes) <= 1e-6 * sizes.max():
        return sizes.item(0), ()  # the mean could differ in its last bit, and change the cache key
    mean_size = float(sizes.mean())
    is_regular = np.abs(np.cumsum(sizes - mean_size)).max() <= MAX_EDGE_OFFSET * mean_size
    return mean_size, () if is_regular else tuple(sizes.tolist())


def _read_crs(grid_type: str, dis_text: bytes) -> str | None:
    """MODFLOW accepts any text as CRS, so one that PROJ cannot read is only a warning."""
    statement = find_setting(dis_text, "OPTIONS", "CRS")
    if statement is None or len(statement.tokens) < 2:
        return None
    value, start, end = statement.tokens[1]
    if end - start == len(value) and not _AUTHORITY_CODE.fullmatch(value):
        # Unquoted: the first word alone may name another CRS, as in "NAD83 / UTM zone 15N".
        value = _TRAILING_COMMENT.sub(b"", dis_text[start : statement.end])
    try:
        return normalize_crs(value.decode(errors="replace").strip())
    except InputError as error:
        warnings.warn(f"the CRS option of {grid_type} is ignored: {error}", stacklevel=1)
        return None
