"""Simulation times as text."""

import numpy as np

from ..core.units import get_seconds_per_unit
from ..model.manifest import Clock
from ..observations.coordinates import convert_to_dates

_MAX_YEARS = 5000  # of a simulation that is shown with dates, which end in the year 9999


def has_dates(clock: Clock, last_time: float) -> bool:
    """Whether `clock` gives a date to every time up to `last_time`."""
    if clock.start_date is None or clock.units == "1":
        return False
    return last_time * get_seconds_per_unit(clock.units) <= _MAX_YEARS * get_seconds_per_unit("yr")


def format_time(time: float, clock: Clock) -> str:
    """Return a label such as "time 31 d", followed by the date if `clock` defines one."""
    text = f"time {time:.8g}" + ("" if clock.units == "1" else f" {clock.units}")
    if has_dates(clock, time):
        date = convert_to_dates(np.array(time), clock).astype("M8[m]")
        text += f" ({np.datetime_as_string(date, 'auto')})"
    return text
