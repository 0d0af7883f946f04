"""Parses the units in well tables, and converts them with Pint."""

import re
import unicodedata
from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple

from ..errors import InputError

if TYPE_CHECKING:
    import pint

UNDECLARED = "1"  # the units of a model that declares none
SURVEY_FOOT = "survey_foot"

# In any letter case. Pint alone reads "M" as molar, and does not know "FT" or "Metres".
_LENGTHS = {
    "m": r"m|met(er|re)s?",
    "cm": r"cm|centimet(er|re)s?",
    "mm": r"mm|millimet(er|re)s?",
    "km": r"km|kilomet(er|re)s?",
    SURVEY_FOOT: r"(us[ -]?)?survey (ft|feet|foot)|us[ -]?(ft|feet|foot)|(ft|feet|foot) ?us",
    "ft": r"ft|feet|foot",
    "in": r"in|inch(es)?",
}
# Abbreviations that Pint does not know, or reads otherwise. Gallons are US gallons.
_FLOWS = {
    "ft3/s": r"cfs|cusecs?",
    "ft3/d": r"cfd",
    "m3/s": r"cms|cumecs?",
    "m3/d": r"cmd",
    "L/s": r"lps",
    "gal/min": r"(us ?)?gpm",
    "gal/d": r"(us ?)?gpd",
    "Mgal/d": r"mgd",
}
# Datums, coordinate systems, dates and "±", none of which changes a scale.
_QUALIFIER = re.compile(
    r"±|\+/?-|(?:\b|(?<=\bm)|(?<=\bft))(?:above |über )?"
    r"(?:a?m?sl|a?od|ahd|nap|ngf|taw|snm|slm|rl|(?:ü|u|ue)? ?nh?n|ü ?[am]"
    r"|(?:mean )?sea ?level|(?:ordnance |chart |site |local )?datum|(?:dem )?meer"
    r"|(?:navd|ngvd|nad|wgs|etrs|gda|osgb|cgvd|egm|dhhn|epsg) ?:? ?\d*"
    r"|(?:utm|mga)(?: ?zone)?(?: ?\d+ ?[ns]?)?|state ?plane|local|obs|observed|measured"
    r"|1 ?(?:σ|sigma|sd)|(?:19|20)\d\d(?:[-/]\d\d){0,2})\b",
    re.IGNORECASE,
)
# Words that make a quantity a depth, a height over a reference of one well, a power or a multiple.
_SIGNIFICANT_WORD = re.compile(
    r"(?:bgs|bgl|agl|ags|toc|bmp|bls|dtw)\b|\b(?:below|unter|depth|ground|surface|transducer|sensor"
    r"|logger|bottom|base|bed|screen|casing|per|sq|squared?|cubic|variance|tenths?|hundred(?:th)?s?"
    r"|thousand(?:th)?s?|[x×]\d+)\b",
    re.IGNORECASE,
)
_PLAIN_WORD = re.compile(r"[^\W\d]\w*(?:-[^\W\d]\w*)*")
_PREPOSITIONS = {"a", "as", "at", "in"}  # Pint reads each of them as a unit
_DIMENSIONLESS = {"", "1", "none", "n/a", "na", "unitless", "dimensionless"}
# A product of named units with one-digit powers. Pint would evaluate any arithmetic expression.
_TERM = r"(?:[^\W\d]|[%°])+(?:2O)?(?:(?:\^|\*\*)-?\d)?"
_EXPRESSION = re.compile(rf"(?:1 ?/ ?)?{_TERM}(?:(?: ?[/*·] ?| ){_TERM}){{0,5}}")


class Conversion(NamedTuple):
    """target = scale · source + offset. The offset is 0 except between temperature scales."""

    scale: float = 1.0
    offset: float = 0.0


@lru_cache(maxsize=1024)
def normalize_units(text: str) -> str:
    """Return `text` without its datum, or "" if it states no unit: "Feet NAVD88" gives "ft"."""
    text = unicodedata.normalize("NFKC", text[:100]).replace("−", "-").replace(".", "")
    text = " ".join(re.sub(r"[()\[\]{},;_]", " ", text).split())
    # "masl" and "mAOD" lose the datum and keep the "m"; "msl" is a datum alone.
    text = " ".join(_QUALIFIER.sub(" ", text).split()).strip(" +-–—")
    if text.casefold() in _DIMENSIONLESS:
        return ""
    for symbol, pattern in (_LENGTHS | _FLOWS).items():
        if re.fullmatch(rf"(in )?({pattern})", text, re.IGNORECASE):
            return symbol
    return text


def remove_remark(units: str) -> str:
    """Return the normalized `units` without words that are not units.

    "m DVR90" gives "m", and "steady state" gives "". Text that may affect the scale or the meaning
    of a number, such as "m bgs", "kPa gauge" or "100 m", is returned unchanged.
    """
    words = [word for word in units.split() if word not in _PREPOSITIONS]
    if is_length(units) or _SIGNIFICANT_WORD.search(units):
        return units
    if not all(map(_PLAIN_WORD.fullmatch, words)):
        return units
    remainder, lengths = " ".join(words), []
    for symbol, pattern in _LENGTHS.items():
        remainder, match_count = re.subn(rf"\b(?:{pattern})\b", " ", remainder, flags=re.IGNORECASE)
        lengths += [symbol] * match_count
    if lengths:
        return lengths[0] if len(lengths) == 1 else units
    return units if any(map(is_known_unit, words)) else ""


def is_known_unit(units: str) -> bool:
    """Whether Pint can parse the normalized `units`."""
    try:
        _parse_units(units)
    except InputError:
        return False
    return True


def is_length(units: str) -> bool:
    """Whether the normalized `units` are one of the usual units of length."""
    return units in _LENGTHS


def is_flow_or_concentration(units: str) -> bool:
    """Whether the normalized `units` are a volume per time, or a mass per volume."""
    if not re.search("/| per ", units) or not is_known_unit(units):
        return False
    return any(_parse_units(units).is_compatible_with(other) for other in ("m^3/s", "kg/m^3"))


def invert_units(units: str) -> str:
    """Return the reciprocal of the normalized `units`: "1/cm" and "cm-1" give "cm"."""
    match = re.fullmatch(r"(?:1 ?/|/|per )(.+)|(.+?)(?:\^|\*\*)?-1", units)
    if units and not match:
        raise InputError(f"a weight is 1/σ, in units such as '1/m', not '{units}'")
    return normalize_units(match[1] or match[2]) if match else ""


def find_conversion(source: str, target: str) -> Conversion:
    """Return the conversion between normalized units. Raises InputError if there is none."""
    if source == target:
        return Conversion()
    source_unit, target_unit = _parse_units(source), _parse_units(target)
    if not source_unit.is_compatible_with(target_unit):
        raise InputError(f"'{source}' and '{target}' measure different quantities")
    if source.casefold() == target.casefold() and source_unit != target_unit:  # "Mg/L" for "mg/L"
        raise InputError(f"'{source}' is another unit than '{target}': check its letter case")
    zero, one = (_load_registry().convert(value, source_unit, target_unit) for value in (0.0, 1.0))
    return Conversion(float(f"{one - zero:.15g}"), zero)  # Pint's foot is 0.30479999999999996 m


def _parse_units(units: str) -> "pint.Unit":
    import pint

    expression = re.sub(r"(?<=[^\W\d])(-?\d)\b", r"^\1", units)  # "m3/d" and "m s-1"
    try:
        if _EXPRESSION.fullmatch(expression):
            return _load_registry().parse_units(expression)
    except (pint.PintError, ValueError, TypeError):
        pass
    raise InputError(f"'{units}' is not a known unit")


@cache
def _load_registry() -> "pint.UnitRegistry":
    import pint

    return pint.UnitRegistry()
