"""Coordinate reference systems, as `Grid.crs` stores them."""

from ..errors import InputError


def normalize_crs(text: str) -> str:
    """Return `text` as "AUTHORITY:CODE" if it is exactly a registered CRS, and otherwise as WKT.

    `text` is anything that PROJ reads: a code such as "EPSG:32614" or "32614", WKT or a PROJ
    string. Raises `InputError` if it is invalid or has no horizontal axes.
    """
    from pyproj import CRS
    from pyproj.exceptions import CRSError

    try:
        crs = CRS.from_user_input(text.strip())
    except CRSError as error:
        raise InputError(
            f"crs={text!r} is not a coordinate reference system: "
            "expected a code such as EPSG:32614, WKT or a PROJ string"
        ) from error
    if not (crs.is_projected or crs.is_geographic or crs.is_engineering):
        raise InputError(f"crs={text!r} is a {crs.type_name}; expected one with x and y axes")
    authority = crs.to_authority(min_confidence=100)
    return ":".join(authority) if authority else crs.to_wkt()
