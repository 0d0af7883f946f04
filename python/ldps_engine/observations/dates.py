"""Columns of dates, which pandas parses under one convention for day and month."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError, ResultWarning
from .columns import Floats, broadcast_to_rows, parse_floats, parse_texts
from .notation import MISSING_MARKERS, is_number

Dates = NDArray[np.datetime64]
RowLabeler = Callable[[int], str]  # returns the label of a row index, for messages

NO_DATE = np.datetime64("NaT", "us")

# Formats apply after the separators of a date are replaced by spaces.
_UNAMBIGUOUS_FORMATS = (
    *("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d"),
    *("%d %b %y", "%d %B %y", "%b %d %y", "%Y%m%d"),
)
_FORMATS_BY_ORDER = {"day": ("%d %m %Y", "%d %m %y"), "month": ("%m %d %Y", "%m %d %y")}
_CLOCK_FORMATS = tuple(
    f"{hour}:%M{seconds}{meridiem}"
    for (hour, meridiem), seconds in product([("%H", ""), ("%I", "%p")], [":%S", "", ":%S.%f"])
)
_CLOCK = re.compile(
    r"(?:^|[ T_])(?P<clock>\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M)?)"
    r" ?(?P<zone>Z|(?:UTC|GMT)?(?:[+-]\d\d?:?(?:\d\d)?)?)$"
)
_DECORATION = re.compile(r"^(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*|(?<=\d)(?:ST|ND|RD|TH)\b")
_MAX_LENGTH = 80  # of a date with its time of day
_BLANKS = MISSING_MARKERS | {"nat", "<na>"}


def is_blank(cell: str) -> bool:
    """Whether `cell` holds neither a time nor a date."""
    return cell.casefold() in _BLANKS


def parse_time_argument(
    time: Any, row_count: int, get_label: RowLabeler
) -> tuple[Floats, Dates, list[ResultWarning]]:
    """Return the simulation times and the dates in the argument `time`, and any warning."""
    no_times, no_dates = np.full(row_count, np.nan), np.full(row_count, NO_DATE)
    try:
        array = np.asanyarray(np.nan if time is None else time)
    except ValueError as error:
        raise InputError(f"time must be numbers or dates: {error}") from error
    if array.dtype.kind == "M":
        return no_times, broadcast_to_rows("time", array.astype(NO_DATE.dtype), row_count), []
    if array.dtype.kind in "mb":
        raise InputError(f"time must be numbers or dates, not {array.dtype}")
    if array.dtype.kind not in "OU":
        return broadcast_to_rows("time", parse_floats("time", array), row_count), no_dates, []
    cells = ["" if is_blank(cell) else cell for cell in parse_texts("time", array, row_count)]
    if all(map(is_number, set(cells) - {""})):
        return parse_floats("time", [cell or "nan" for cell in cells]), no_dates, []
    return no_times, *parse_dates(cells, get_label)


def parse_dates(
    cells: Sequence[str], get_label: RowLabeler, order: str | None = None
) -> tuple[Dates, list[ResultWarning]]:
    """Return the dates in `cells`, NaT where one is blank, and a warning if they have time zones.

    `order` is "day" or "month", whichever is first in a date such as 01/02/2020. By default it is
    the only order that fits every cell. Raises `InputError` if there is no such order.
    """
    import pandas as pd

    codes, distinct_cells = pd.factorize(np.array(cells, dtype=object))

    def describe_first(is_invalid: NDArray[np.bool_]) -> str:
        row = int(np.argmax(is_invalid[codes]))
        return f"{get_label(row)}: the time {cells[row][:_MAX_LENGTH]!r}"

    days, clocks, zones = np.array([_split_cell(cell) for cell in distinct_cells], dtype=object).T
    dates = _parse_formats(days, _UNAMBIGUOUS_FORMATS)
    by_order = {key: _parse_formats(days, formats) for key, formats in _FORMATS_BY_ORDER.items()}
    needs_order = ~np.isnat(by_order["day"]) | ~np.isnat(by_order["month"])
    times_of_day = _parse_formats(np.where(clocks == "", "0:00", clocks), _CLOCK_FORMATS)
    is_filled = np.array([not is_blank(cell) for cell in distinct_cells])
    if (is_invalid := is_filled & (np.isnat(dates) & ~needs_order | np.isnat(times_of_day))).any():
        raise InputError(
            f"{describe_first(is_invalid)} is not a date: write all times as numbers of "
            "simulation time, or all as dates such as 2020-01-15 or 2020-01-15 08:30"
        )
    if needs_order.any():
        _reject_partial_conversion(days, dates, describe_first)
        order = _select_order(by_order, needs_order, order, describe_first)
        dates = np.where(needs_order, by_order[order], dates)
    warnings = []
    if any(zones):
        message = "time zones are ignored: dates are compared with the start date as written"
        warnings.append(ResultWarning("time_zone", message))
    return (dates + (times_of_day - np.datetime64("1900-01-01")))[codes], warnings


def find_stated_order(text: str) -> str | None:
    """Return "day" or "month" if `text` states a format such as "dd/mm/yyyy" or "mm/dd/yyyy"."""
    match = re.search(r"\b(?:(dd?)\W?mm?|mm?\W?dd?)\W?y{1,4}\b", text.casefold().replace("_", " "))
    return match and ("day" if match[1] else "month")


def _split_cell(cell: str) -> tuple[str, str, str]:
    """Return the normalized date, the time of day, and the time zone."""
    text = " ".join(unicodedata.normalize("NFKC", cell[:_MAX_LENGTH]).upper().split())
    if ":" not in text or not (match := _CLOCK.search(text)):
        return _normalize_date(text), "", ""
    return _normalize_date(text[: match.start()]), match["clock"].replace(" ", ""), match["zone"]


@lru_cache(maxsize=4096)
def _normalize_date(text: str) -> str:
    """Return the day, month and year in the upper-case `text`, with spaces between them."""
    date = " ".join(re.findall(r"\d+|[^\W\d_]+", _DECORATION.sub("", text)))
    if date.isdigit() and len(date) != len("20200115"):  # "%Y%m%d" would read 202011 as 1 January
        return ""
    return date.replace("SEPT ", "SEP ")


def _parse_formats(texts: NDArray[np.object_], formats: Sequence[str]) -> Dates:
    """Parse each of `texts` with the first of `formats` that fits it; NaT if none does."""
    import pandas as pd

    codes, distinct_texts = pd.factorize(texts)
    dates = np.full(len(distinct_texts), NO_DATE)
    # pandas reads the words "now" and "today" under any format.
    is_candidate = np.array([text[-1:].isdigit() or ":" in text for text in distinct_texts])
    for date_format in formats:
        if (is_pending := is_candidate & np.isnat(dates)).any():
            parsed = pd.to_datetime(distinct_texts[is_pending], format=date_format, errors="coerce")
            dates[is_pending] = parsed.to_numpy()
    return dates[codes]


def _reject_partial_conversion(
    days: NDArray[np.object_], dates: Dates, describe_first: Callable[[NDArray[np.bool_]], str]
) -> None:
    """Reject the `dates` that a spreadsheet has converted, in a column with unconverted text.

    A spreadsheet with the other order of day and month swaps them wherever the day is at most 12,
    and leaves the other cells as text.
    """
    is_converted = ~np.isnat(dates)
    is_converted[is_converted] = [day.replace(" ", "").isdigit() for day in days[is_converted]]
    if is_converted.any() and all(int(day[-2:]) <= 12 for day in days[is_converted]):
        raise InputError(
            f"{describe_first(is_converted)} has another format than the other dates, so a "
            "spreadsheet may have swapped its day and month: write every date as in 2020-01-15"
        )


def _select_order(
    by_order: dict[str, Dates],
    needs_order: NDArray[np.bool_],
    stated_order: str | None,
    describe_first: Callable[[NDArray[np.bool_]], str],
) -> str:
    """Return the key of `by_order` whose dates are valid in every cell that `needs_order`."""
    is_invalid = {key: needs_order & np.isnat(dates) for key, dates in by_order.items()}
    if stated_order is not None:
        if is_invalid[stated_order].any():
            raise InputError(
                f"{describe_first(is_invalid[stated_order])} does not have the {stated_order} "
                "first, as the heading states"
            )
        return stated_order
    valid_orders = [key for key in by_order if not is_invalid[key].any()]
    if not valid_orders:
        raise InputError(
            f"{describe_first(is_invalid['month'])} has the day first, and "
            f"{describe_first(is_invalid['day'])} has the month first: use one order"
        )
    is_ambiguous = needs_order & (by_order["day"] != by_order["month"])
    if len(valid_orders) > 1 and is_ambiguous.any():
        raise InputError(
            f"{describe_first(is_ambiguous)} could have the day or the month first, and no other "
            "date decides it: write dates as in 2020-01-15, or head a table's column "
            "'date (dd/mm/yyyy)' or 'date (mm/dd/yyyy)'"
        )
    return valid_orders[0]
