"""The position of a grid in its coordinate reference system, as GDAL and CF describe it."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError, ResultWarning
from ..model.grids import Grid, Points
from ..observations.units import find_conversion, normalize_units

if TYPE_CHECKING:
    from pyproj import CRS

GeoTransform = tuple[float, float, float, float, float, float]

# CF's names for the units of CRS axes.
_CF_UNITS = {"metre": "m", "foot": "ft", "US survey foot": "US_survey_foot", "kilometre": "km"}
# The US survey foot and the international foot differ by 2e-6, and a grid names either "ft".
_SAME_UNIT_TOLERANCE = 1e-5
_LOCAL_CRS = 'LOCAL_CS["Local coordinates",UNIT["unknown",1]]'  # GDAL needs one for `GeoTransform`


class Georeference(NamedTuple):
    """Map coordinates are the grid's world coordinates times `scale` plus `offset`, in `units`."""

    grid: Grid
    crs: "CRS | None"
    scale: float
    units: str
    offset: tuple[float, float] = (0.0, 0.0)  # nonzero if the origin is in the units of the CRS
    warnings: tuple[ResultWarning, ...] = ()

    def to_map(self, column: ArrayLike, row: ArrayLike) -> Points:
        """Return the map coordinates (x, y) of points measured in cells from the origin."""
        return self.convert_points(*self.grid.to_world(column, row))

    def convert_points(self, x: ArrayLike, y: ArrayLike) -> Points:
        """Return the map coordinates of the world coordinates `x` and `y`."""
        x, y = np.asarray(x, dtype=float), np.asarray(y, dtype=float)
        return self.scale * x + self.offset[0], self.scale * y + self.offset[1]

    def get_transform(self, north_first: bool) -> GeoTransform:
        """Return a regular grid's geotransform. With `north_first`, row 0 is the grid's last."""
        grid, angle = self.grid, math.radians(self.grid.rotation)
        x, y = map(float, self.to_map(0, grid.ny if north_first else 0))
        dx, dy = self.scale * grid.dx, self.scale * (-grid.dy if north_first else grid.dy)
        cos, sin = math.cos(angle), math.sin(angle)
        return x, dx * cos, -dy * sin, y, dx * sin, dy * cos

    def get_axis_attributes(self, axis: str) -> dict[str, str]:
        """Return the CF attributes of map coordinates along `axis`, which is "x" or "y"."""
        if self.crs is not None and self.crs.is_geographic:
            name, side = ("longitude", "east") if axis == "x" else ("latitude", "north")
            return {"standard_name": name, "units": f"degrees_{side}"}
        # GDAL ignores a coordinate whose units are "1".
        units = {} if self.units == "1" else {"units": self.units}
        return {"standard_name": f"projection_{axis}_coordinate", **units}

    def get_grid_mapping(self) -> dict[str, Any]:
        """Return the attributes of a CF grid mapping, for arrays whose row 0 is the grid's.

        They are empty if the coordinate variables alone describe the grid.
        """
        attributes = {} if self.crs is None else self.crs.to_cf()
        # CF coordinates give neither a rotation nor the width of a single row or column.
        if self.grid.is_regular and (self.grid.rotation or 1 in (self.grid.nx, self.grid.ny)):
            attributes.setdefault("crs_wkt", _LOCAL_CRS)
            attributes["GeoTransform"] = " ".join(map(repr, self.get_transform(north_first=False)))
        return attributes


def get_georeference(grid: Grid) -> Georeference:
    """Return the position of `grid` in its CRS.

    A grid whose units are "1" is taken to be in the units of its CRS. Raises `InputError` if
    `grid.units` cannot be converted to them.
    """
    if grid.crs is None or not grid.has_coordinates:
        return Georeference(grid, None, 1.0, grid.units)
    from pyproj import CRS
    from pyproj.exceptions import CRSError

    try:
        crs = CRS.from_user_input(grid.crs)
    except CRSError as error:
        raise InputError(f"the grid's crs {grid.crs[:80]!r} is unknown to PROJ") from error
    axis = crs.axis_info[0]
    grid_units, scale = normalize_units(grid.units), 1.0
    try:
        if grid_units not in ("", _CF_UNITS.get(axis.unit_name)):
            base_units = "radian" if crs.is_geographic else "m"
            scale = find_conversion(grid_units, base_units).scale / axis.unit_conversion_factor
    except InputError as error:
        raise InputError(
            f"the grid's units {grid.units!r} cannot be converted to those of its CRS, "
            f"{crs.name} ({axis.unit_name})"
        ) from error
    if math.isclose(scale, 1, rel_tol=_SAME_UNIT_TOLERANCE):
        scale = 1.0
    units = _CF_UNITS.get(axis.unit_name, f"{axis.unit_conversion_factor!r} m")
    georeference = Georeference(grid, crs, scale, units)
    return (
        _resolve_origin_units(georeference, crs)
        if scale != 1 and any(grid.origin)
        else georeference
    )


def _resolve_origin_units(georeference: Georeference, crs: "CRS") -> Georeference:
    """Decide whether the grid's origin is in the grid's units or in the different ones of `crs`.

    Both conventions are in use. The grid's units apply unless only those of `crs` put the grid's
    centre in its area of use. There is a warning unless that area confirms the grid's units.
    """
    grid, scale, crs_units = georeference.grid, georeference.scale, georeference.units
    x, y = grid.origin
    alternative = georeference._replace(offset=((1 - scale) * x, (1 - scale) * y))
    centre = [coordinates.mean() for coordinates in grid.compute_cell_centers()]
    fits_grid_units, fits_crs_units = (
        _is_in_area_of_use(crs, *candidate.convert_points(*centre))
        for candidate in (georeference, alternative)
    )
    if fits_grid_units and not fits_crs_units:
        return georeference
    if fits_crs_units and not fits_grid_units:
        georeference = alternative
        decision = f"{crs_units}, as only that puts the grid in the area of use of the CRS"
    else:
        decision = f"{grid.units}, which the area of use of the CRS does not confirm"
    message = (
        f"the grid is in {grid.units} and its CRS, {crs.name}, in {crs_units}: maps take the "
        f"origin ({x:.10g}, {y:.10g}) to be in {decision}; check their position in a GIS"
    )
    return georeference._replace(warnings=(ResultWarning("origin_units", message),))


def _is_in_area_of_use(crs: "CRS", x: ArrayLike, y: ArrayLike) -> bool:
    """Whether the point (`x`, `y`) of `crs` is in its area of use; false if it declares none."""
    from pyproj import Transformer

    area = crs.area_of_use
    if area is None or crs.geodetic_crs is None:
        return False
    longitude, latitude = Transformer.from_crs(crs, "EPSG:4326", always_xy=True).transform(x, y)
    width = (area.east - area.west) % 360 or 360  # the area may cross the antimeridian
    return bool(area.south <= latitude <= area.north and (longitude - area.west) % 360 <= width)
