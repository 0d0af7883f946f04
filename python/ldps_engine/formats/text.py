"""Reading of text files that hold numbers in Fortran's free format."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from .layout import check_value_count

MAX_TEXT_BYTES = 2**30
_CHUNK_LENGTH = 2**20  # characters that are split into tokens at a time


def read_text(path: Path) -> str:
    """Return the content of `path`, which must be non-empty text of at most `MAX_TEXT_BYTES`."""
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"text is limited to {MAX_TEXT_BYTES >> 30} GiB: use NumPy or NetCDF")
    # Only titles and comments can hold characters outside ASCII.
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if not text or text.isspace():
        raise InputError("the file is empty")
    if "\0" in text:
        raise InputError("the file is not text in ASCII or UTF-8")
    return text


def parse_numbers(text: str, allow_repeats: bool = False) -> NDArray[np.float64]:
    """Parse the whitespace-separated numbers in `text`, whose exponents may be written with D.

    With `allow_repeats`, "3*0.5" is three values, and "3*" is three NaNs.
    """
    arrays, start, value_count = [np.empty(0)], 0, 0
    while start < len(text):
        end = text.find("\n", start + _CHUNK_LENGTH) + 1 or len(text)
        chunk, start = text[start:end], end
        tokens, repeats = chunk.replace("D", "E").replace("d", "e").split(), None
        try:
            if allow_repeats and "*" in chunk:
                partitions = [token.rpartition("*") for token in tokens]
                repeats = np.array([count or "1" for count, _, _ in partitions], dtype=np.uint32)
                tokens = [value or "nan" for _, _, value in partitions]
            values = np.array(tokens, dtype=float)
        except (ValueError, OverflowError):
            invalid = (token for token in chunk.split() if not _is_number(token, allow_repeats))
            token = next(invalid, "")
            hint = "; use decimal points, and spaces between values" if "," in token else ""
            raise InputError(f"{token[:30]!r} is not a number{hint}") from None
        value_count += len(values) if repeats is None else int(repeats.sum())
        check_value_count(value_count)
        arrays.append(values if repeats is None else values.repeat(repeats))
    return np.concatenate(arrays)


def _is_number(token: str, allow_repeats: bool) -> bool:
    count, _, value = token.rpartition("*") if allow_repeats else ("", "", token)
    try:
        np.uint32(count or 1), float(value.lower().replace("d", "e") or 0)
    except (ValueError, OverflowError):
        return False
    return True
