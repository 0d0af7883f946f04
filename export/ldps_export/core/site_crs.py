"""The `grid.crs` key of a site file, which may be the only key of its table."""

from msgspec.structs import replace

from ldps_engine.errors import InputError
from ldps_engine.model.crs import normalize_crs
from ldps_engine.model.grids import Grid

from .toml_file import Tables, prefix_errors


def split_crs(tables: Tables) -> tuple[Tables, str | None]:
    """Return `tables` without `grid.crs`, and that CRS in normal form."""
    grid = tables.get("grid")
    if not isinstance(grid, dict) or "crs" not in grid:
        return tables, None
    with prefix_errors("`grid.crs`"):
        crs = normalize_crs(str(grid["crs"]))  # an EPSG code may be an integer
    other_tables = {key: value for key, value in tables.items() if key != "grid"}
    grid = {key: value for key, value in grid.items() if key != "crs"}
    return other_tables | ({"grid": grid} if grid else {}), crs


def apply_crs(grid: Grid, crs: str | None) -> Grid:
    """Return `grid` with `crs`. Raises `InputError` if `grid` has a different CRS."""
    if crs is None:
        return grid
    from pyproj import CRS

    if grid.crs is not None and not CRS(crs).equals(grid.crs, ignore_axis_order=True):
        raise InputError(f"`grid.crs` is {crs}, but the simulation's CRS is {grid.crs}")
    if CRS(crs).is_geographic and grid.units != "1" and not grid.units.startswith("deg"):
        raise InputError(
            f"`grid.crs` is {crs}, whose coordinates are degrees, but the grid's units are "
            f"{grid.units}: give the projected CRS of the grid's origin"
        )
    return replace(grid, crs=crs)
