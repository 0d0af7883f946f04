"""The variogram models' correlation functions, of distance divided by length.

They equal GSTools' with `rescale = 1`. Importing GSTools takes longer than building a prior.
"""

import math
from typing import Literal

import numpy as np

from .base import Array

ModelName = Literal["exponential", "gaussian", "spherical", "cubic", "matern", "stable"]


def compute_correlation(model: ModelName, smoothness: float | None, distance: Array) -> Array:
    """Return the correlation at `distance`. Only "matern" and "stable" use `smoothness`."""
    match model:
        case "exponential":
            return np.exp(-distance)
        case "gaussian":
            return np.exp(-(distance**2))
        case "spherical":
            h = np.minimum(distance, 1)
            return 1 - 1.5 * h + 0.5 * h**3
        case "cubic":
            h = np.minimum(distance, 1)
            return 1 - 7 * h**2 + 8.75 * h**3 - 3.5 * h**5 + 0.75 * h**7
    assert smoothness is not None
    if model == "stable":
        return np.exp(-np.power(distance, smoothness))
    return _compute_matern(smoothness, math.sqrt(smoothness) * distance)


def _compute_matern(nu: float, h: Array) -> Array:
    """Return 2^(1 − ν) / Γ(ν) · h^ν K_ν(h), which tends to 1 at h = 0."""
    from scipy.special import kv, loggamma

    with np.errstate(all="ignore"):
        correlation = np.exp((1 - nu) * np.log(2) - loggamma(nu) + nu * np.log(h)) * kv(nu, h)
    return np.where(np.isfinite(correlation), correlation, h < 1)
