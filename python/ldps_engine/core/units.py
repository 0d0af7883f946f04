"""Units of time, of hydraulic conductivity, and of permeability to water."""

import re

from ..errors import InputError

_LENGTHS_IN_METRES = {"m": 1.0, "cm": 0.01, "mm": 0.001, "ft": 0.3048}
_TIMES_IN_SECONDS = {"s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0, "yr": 365.25 * 86400}
_CONDUCTIVITY_PER_PERMEABILITY = 998.2 * 9.80665 / 1.002e-3  # ρg/μ of water at 20 °C, in 1/(m s)
_DARCY_IN_SQUARE_METRES = 9.869233e-13
_CONDUCTIVITIES_IN_SI = {
    **{
        f"{length}/{time}": metres / seconds
        for length, metres in _LENGTHS_IN_METRES.items()
        for time, seconds in _TIMES_IN_SECONDS.items()
    },
    "md": _DARCY_IN_SQUARE_METRES * _CONDUCTIVITY_PER_PERMEABILITY / 1000,
    "darcy": _DARCY_IN_SQUARE_METRES * _CONDUCTIVITY_PER_PERMEABILITY,
    "m2": _CONDUCTIVITY_PER_PERMEABILITY,
}
_SPELLINGS = {
    "m": "met(er|re)s?",
    "cm": "centimet(er|re)s?",
    "ft": "feet|foot",
    "s": "sec(ond)?s?",
    "min": "mins|minutes?",
    "h": "hrs?|hours?",
    "d": "days?",
    "yr": "y|a|yrs|years?",
    "md": "millidarcy",
    "m2": r"m\^?[2²]",
}


def get_conversion_factor(source: str, target: str) -> float:
    """Return the factor that converts K from the units `source` to the units `target`."""
    if source == target:
        return 1.0
    return _get_si_value(source, target) / _get_si_value(target, source)


def is_time_unit(units: str) -> bool:
    """Whether `units` are seconds, minutes, hours, days or years, in any usual spelling."""
    return _normalize_spelling(units.casefold()) in _TIMES_IN_SECONDS


def get_seconds_per_unit(units: str) -> float:
    """Return the length in seconds of the unit of time `units`. A year has 365.25 days."""
    if not is_time_unit(units):
        raise InputError(f"'{units}' is not a unit of time: use {', '.join(_TIMES_IN_SECONDS)}")
    return _TIMES_IN_SECONDS[_normalize_spelling(units.casefold())]


def _get_si_value(units: str, other_units: str) -> float:
    """Return the size of `units` in m/s. `other_units` appear only in the error message."""
    name = "/".join(map(_normalize_spelling, re.split("/| per ", units.casefold())))
    if name not in _CONDUCTIVITIES_IN_SI:
        raise InputError(
            f"cannot convert K between '{units}' and '{other_units}': the known units are "
            f"{', '.join(_LENGTHS_IN_METRES)} over {', '.join(_TIMES_IN_SECONDS)} "
            "(such as m/d), mD, darcy and m2"
        )
    return _CONDUCTIVITIES_IN_SI[name]


def _normalize_spelling(word: str) -> str:
    word = word.strip()
    return next(
        (symbol for symbol, pattern in _SPELLINGS.items() if re.fullmatch(pattern, word)), word
    )
