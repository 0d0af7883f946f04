"""The units and the start date of simulation time."""

import warnings
from collections.abc import Sequence
from datetime import date, datetime

from ldps_engine.errors import InputError
from ldps_engine.model.manifest import Clock

from .outputs import OutputSource
from .timing import Timing


def parse_start_date(value: object) -> str:
    """Return a date, a date and time, or such text in ISO 8601. Raises `ValueError` otherwise."""
    try:
        text = value.isoformat() if isinstance(value, date) else value
        return datetime.fromisoformat(text).isoformat()  # type: ignore[arg-type]
    except (TypeError, ValueError):
        raise ValueError(
            f"`start_date` is {value!r}; expected a date such as 2024-01-31 or 2024-01-31T08:00:00"
        ) from None


def build_clock(first: Timing, outputs: Sequence[OutputSource], start_date: object) -> Clock:
    """Return the clock of a simulator.

    Args:
        first: The timing of `simulator.folder`.
        outputs: Its outputs. Those with a time axis take precedence.
        start_date: `simulator.start_date`, which overrides START_DATE_TIME; or None.
    """
    if start_date is not None:
        if first.units == "1":
            raise InputError("`simulator.start_date` needs TIME_UNITS in the simulation's TDIS")
        return Clock(first.units, parse_start_date(start_date))
    series_timings = [source.timing for source in outputs if source.output.times]
    span_timings = [source.timing for source in outputs if source.output.time_span]
    texts = [timing.start_text for timing in series_timings or span_timings or [first]]
    try:
        dates = {text and parse_start_date(text) for text in texts}
        problem = "differs between the outputs' simulations" if len(dates) > 1 else ""
    except ValueError:  # MODFLOW accepts any text
        dates, problem = set(), f"is '{max(texts)}', which is not in ISO 8601"
    if problem and series_timings:
        warnings.warn(
            f"START_DATE_TIME of TDIS {problem}: set `simulator.start_date` to use dates in tables",
            stacklevel=1,
        )
    return Clock(first.units, None if problem else dates.pop() or None)
