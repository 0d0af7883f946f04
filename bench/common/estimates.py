"""Statistics over cases, with bootstrap standard errors and optional targets."""

import math
from collections.abc import Callable

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike
from scipy.stats import bootstrap


class Target(Struct, frozen=True):
    """A closed interval of acceptable values."""

    low: float = -math.inf
    high: float = math.inf

    def __str__(self) -> str:
        if self.low == -math.inf:
            return f"≤ {self.high:g}"
        return f"≥ {self.low:g}" if self.high == math.inf else f"{self.low:g} to {self.high:g}"


class Estimate(Struct):
    value: float
    standard_error: float = math.nan
    target: Target | None = None
    meets_target: bool | None = None  # derived; a field so that the JSON output has it

    def __post_init__(self) -> None:
        self.value = float(self.value)
        if self.target:
            self.meets_target = self.target.low <= self.value <= self.target.high

    def __str__(self) -> str:
        text = format_number(self.value)
        if self.standard_error > 0:
            decimals = max(1 - math.floor(math.log10(self.standard_error)), 0)
            text = f"{self.value:.{decimals}f} ± {self.standard_error:.{decimals}f}"
        if self.target:
            text += f" ({self.target} {'✓' if self.meets_target else '✗'})"
        return text


def estimate_statistic(
    statistic: Callable[..., float], *columns: ArrayLike, target: Target | None = None
) -> Estimate:
    """Evaluate `statistic(*columns)`. Each column has one entry per case; cases are resampled."""
    arrays = [np.asarray(column, dtype=float) for column in columns]
    value, standard_error = statistic(*arrays), math.nan
    if math.isfinite(value) and any(np.ptp(array, axis=0).any() for array in arrays):
        standard_error = bootstrap(
            (np.arange(len(arrays[0])),),
            lambda indices: statistic(*(array[indices] for array in arrays)),
            n_resamples=500,
            method="percentile",
            random_state=0,
        ).standard_error
    return Estimate(value, float(standard_error), target)


def estimate_mean(values: ArrayLike, target: Target | None = None) -> Estimate:
    return estimate_statistic(np.mean, values, target=target)


def estimate_ratio(
    numerators: ArrayLike, denominators: ArrayLike, target: Target | None = None
) -> Estimate:
    """Estimate the mean of `numerators` divided by that of `denominators`, paired by case."""
    return estimate_statistic(
        lambda x, y: x.mean() / y.mean(), numerators, denominators, target=target
    )


def format_number(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}"
