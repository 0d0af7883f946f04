"""Converts the arguments of `Observations` to columns with one entry per row."""

import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import InputError

Floats = NDArray[np.float64]
Texts = str | Sequence[Any] | NDArray[Any]


def parse_floats(name: str, values: ArrayLike | None) -> Floats:
    """Return a float64 copy of the argument `name`, in which None and masked entries are NaN."""
    try:
        if np.iscomplexobj(np.asarray(values)) or isinstance(values, bool):
            raise TypeError("they are not real numbers")
        return np.ma.array(values, dtype=np.float64, copy=True).filled(np.nan)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be numbers: {error}") from error


def broadcast_to_rows(name: str, array: NDArray[Any], row_count: int) -> NDArray[Any]:
    """Return a copy of shape (row_count,) of the argument `name`, which may be a scalar."""
    if array.shape not in ((), (row_count,)):
        raise InputError(
            f"{name} has shape {array.shape}, not ({row_count},): give one entry per row"
        )
    return np.array(np.broadcast_to(array, row_count))


def parse_float_column(name: str, values: ArrayLike | None, row_count: int) -> Floats:
    """Return one float per row for the argument `name`; NaN where it is blank."""
    return broadcast_to_rows(name, parse_floats(name, values), row_count)


def parse_texts(name: str, values: Texts | None, row_count: int) -> tuple[str, ...]:
    """Return one string per row for the argument `name`; "" where it is blank."""
    if values is None:
        return ("",) * row_count
    items = broadcast_to_rows(name, np.array(values, dtype=object), row_count).tolist()
    with suppress(TypeError):  # an item is not a string
        if (text := "".join(items)).isascii() and text.isprintable():
            return tuple(map(str.strip, items))
    return tuple(map(_format_text, items))


def is_index(numbers: Floats) -> NDArray[np.bool_]:
    """Return whether each of `numbers` is an int32 that is not negative."""
    return (numbers >= 0) & (numbers < 2**31) & (numbers == np.floor(numbers))


def _format_text(item: object) -> str:
    """Return `item` as one printable line. pandas stores blanks as NaN, and integers as floats."""
    if item is None or (isinstance(item, float) and np.isnan(item)):
        return ""
    text = str(int(item) if isinstance(item, float) and item.is_integer() else item)
    text = unicodedata.normalize("NFC", text)
    if not text.isprintable():
        text = "".join(character if character.isprintable() else " " for character in text)
    return text.strip()
