"""Validation of arguments. The runtime does it for scalars, so that C reports the same errors."""

import os
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .. import _runtime
from ..errors import InputError

_MAX_INT64 = 2**63 - 1
_MAX_MEMORY_FRACTION = 0.8


def parse_integer(name: str, value: object, low: int, high: int) -> int:
    """Return the argument `name`, whose `value` must be an int64 from `low` to `high`."""
    return _runtime.parse_integer(name, value, low, min(high, _MAX_INT64))


def parse_choice(name: str, value: object, choices: Collection[str]) -> str:
    """Return the argument `name`, whose `value` must be one of `choices`."""
    return _runtime.parse_choice(name, value, list(choices))


def resolve_thread_count(threads: object) -> int:
    """Return `threads`, or for None the number of cores that this process may use."""
    return _runtime.thread_count(threads)


def parse_seed(value: object) -> int:
    """Return the argument `seed`, whose `value` must be a uint64."""
    return _runtime.parse_seed(value)


def parse_sample_count(samples: object, floats_per_sample: int) -> int:
    """Return `samples`, if that many samples of `floats_per_sample` values fit in memory."""
    count = _runtime.sample_count(samples)
    remedy = "draw them in parts, with first_sample"
    check_memory(4 * count * floats_per_sample, f"{count:,} samples", remedy)
    return count


def check_memory(required_bytes: int, subject: str, remedy: str) -> None:
    """Raise `InputError` if the plural `subject` needs most of this machine's memory."""
    memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if required_bytes > _MAX_MEMORY_FRACTION * memory_bytes:
        raise InputError(
            f"{subject} need {required_bytes / 2**30:,.1f} GiB and this machine has "
            f"{memory_bytes / 2**30:,.1f}: {remedy}"
        )


def parse_real_array(name: str, values: ArrayLike, dtype: DTypeLike) -> NDArray[Any]:
    """Return the argument `name` as an array of `dtype`. Its `values` must be real numbers."""
    try:
        with np.errstate(over="ignore"):
            return np.asarray(values).astype(dtype, casting="same_kind", copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of real numbers: {error}") from error


def parse_batch(name: str, values: ArrayLike, sample_shape: tuple[int, ...]) -> NDArray[np.float32]:
    """Return the argument `name` as a float32 array of shape (n, *sample_shape)."""
    array = parse_real_array(name, values, np.float32)
    if array.shape[1:] != sample_shape:
        expected_shape = ", ".join(map(str, ("n", *sample_shape)))
        raise InputError(f"{name} must have the shape ({expected_shape}), not {array.shape}")
    return array
