"""The data and statistics of a forecast, from which its text, file and figure are derived."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError, ResultWarning
from ...model.manifest import Manifest
from ..statistics import Fields, reduce_samples

STATUSES = "usable", "dry", "failed"


class Interval(NamedTuple):
    """A central interval and the median. Each has the shape of one sample."""

    low: Fields
    median: Fields
    high: Fields


@dataclass(frozen=True, eq=False)
class Quantity:
    """One output, OBS name or well of a forecast.

    Attributes:
        name: Its name.
        units: Its units; "1" if undeclared.
        times: Its simulation times; empty if it has no time axis.
        is_spatial: Whether it has a value in each cell.
        posterior: Its values, of shape (S, times, *field). The axes that it lacks are omitted.
            A sample whose run was dry or failed is NaN, and so is an inactive cell.
        prior: Likewise for the prior's samples.
        time: The simulation time of a quantity that has no time axis; None if it is unknown, or if
            the simulation does not change with time.
    """

    name: str
    units: str
    times: tuple[float, ...]
    is_spatial: bool
    posterior: Fields
    prior: Fields
    time: float | None = None

    @property
    def last_time(self) -> float | None:
        """The last of `times`, or else `time`."""
        return self.times[-1] if self.times else self.time

    def compute_interval(self, level: float = 0.9, *, prior: bool = False) -> Interval:
        """Compute a prediction interval from the usable runs.

        The quantile q of n values is at rank q (n + 1), so that one more sample falls inside with
        about the probability `level`. For 90% and 32 samples, NumPy's default rule gives 85%.

        Args:
            level: The probability of the interval, between 0 and 1.
            prior: Whether to use the prior's samples.

        Returns:
            The lower limit, the median and the upper limit; NaN if no run is usable.

        Raises:
            InputError: `level` is not between 0 and 1.
        """
        return compute_interval(self.prior if prior else self.posterior, level)


@dataclass(frozen=True, eq=False, repr=False)
class ForecastData:
    """The base class of `Forecast`, which documents the fields and adds output."""

    quantities: dict[str, Quantity]
    status: NDArray[np.str_]
    prior_status: NDArray[np.str_]
    members: NDArray[np.uint64]
    level: float
    manifest: Manifest
    scenario: str = ""
    last_reading_time: float | None = None
    warnings: tuple[ResultWarning, ...] = ()

    def __getitem__(self, name: str) -> Quantity:
        for key in name, *(key for key in self.quantities if key.casefold() == name.casefold()):
            if key in self.quantities:
                return self.quantities[key]
        raise InputError(f"the forecast has no '{name}'; it has {', '.join(self.quantities)}")

    @property
    def has_prior(self) -> bool:
        """Whether any run of the prior is usable."""
        return bool((self.prior_status == "usable").any())


def list_quantile_levels(level: float) -> list[float]:
    """Return the quantile levels of an `Interval` of the probability `level`."""
    if not (isinstance(level, Real) and 0 < level < 1):
        raise InputError(f"level must be between 0 and 1, such as 0.9, not {level!r}")
    return [round((1 - level) / 2, 12), 0.5, round((1 + level) / 2, 12)]


def compute_interval(values: NDArray[Any], level: float) -> Interval:
    """Implement `Quantity.compute_interval` for `values` (samples, ...)."""
    levels = list_quantile_levels(level)
    usable = values[~np.isnan(values).all(axis=tuple(range(1, values.ndim)))]
    if not len(usable):
        return Interval(*np.full((3, *values.shape[1:]), np.nan, np.float32))
    return Interval(*reduce_samples(usable, lambda x: np.quantile(x, levels, 0, method="weibull")))
