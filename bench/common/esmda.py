"""ES-MDA (ensemble smoother with multiple data assimilation), by `iterative-ensemble-smoother`."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from iterative_ensemble_smoother import LocalizedESMDA

from ldps_engine import Observations
from ldps_export.darcy import Array

# Maps an ensemble (members, parameters) and the assimilation index to the members whose runs
# succeeded, and their predicted readings (members, wells).
EnsembleSimulator = Callable[[Array, int], tuple[Array, Array]]


class EsmdaSettings(NamedTuple):
    member_count: int
    assimilation_count: int = 4
    inflation_decay: float = 2.0  # ratio of successive inflation factors; the library's default: 1
    truncation: float = 1.0  # retained fraction of the SVD; the library's default: 0.99
    correlation_taper: bool = False  # Furrer–Bengtsson localisation
    localization_radius: float | None = None  # distance from a well at which its gain falls to 1/e
    bounds: tuple[float, float] | None = None  # clips the parameters after each update


def run_esmda(
    simulate: EnsembleSimulator,
    ensemble: Array,
    wells: Observations,
    settings: EsmdaSettings,
    rng: np.random.Generator,
    positions: tuple[Array, Array] | None = None,
) -> Array:
    """Condition `ensemble` (members, parameters) on `wells`, and return the remaining members.

    `positions` holds the x and y of each parameter, which `settings.localization_radius` needs.
    """
    inflation = settings.inflation_decay ** -np.arange(settings.assimilation_count, dtype=float)
    smoother = LocalizedESMDA(wells.sigma**2, wells.value, inflation, rng)
    distance_taper = _compute_distance_taper(positions, wells, settings.localization_radius)
    for assimilation_index in range(settings.assimilation_count):
        ensemble, predicted = simulate(ensemble, assimilation_index)
        taper = distance_taper
        if settings.correlation_taper:
            taper = taper * _compute_correlation_taper(ensemble.T, predicted.T)
        smoother.prepare_assimilation(Y=predicted.T, truncation=settings.truncation)
        apply_taper = partial(np.multiply, taper)
        ensemble = smoother.assimilate_batch(X=ensemble.T, localization_callback=apply_taper).T
        if settings.bounds:
            ensemble = ensemble.clip(*settings.bounds)
    return ensemble


def _compute_distance_taper(
    positions: tuple[Array, Array] | None, wells: Observations, radius: float | None
) -> Array | float:
    """Return Gaussian weights (parameters, wells), or 1 if `radius` is None."""
    if radius is None:
        return 1.0
    if positions is None:
        raise ValueError(f"positions is None; localization_radius={radius} requires them")
    x, y = (coordinates.reshape(-1, 1) for coordinates in positions)
    return np.exp(-((x - wells.x) ** 2 + (y - wells.y) ** 2) / radius**2)


def _compute_correlation_taper(parameters: Array, predicted: Array) -> Array:
    """Return N / (N + 1 + 1/r²) for each sample correlation r over the N members (columns).

    These weights minimise the expected error of the sample covariance.
    """
    x, y = (rows - rows.mean(axis=1, keepdims=True) for rows in (parameters, predicted))
    norms = np.outer((x**2).sum(axis=1), (y**2).sum(axis=1))
    r_squared = np.divide((x @ y.T) ** 2, norms, out=np.zeros(norms.shape), where=norms > 0)
    member_count = x.shape[1]
    return member_count * r_squared / ((member_count + 1) * r_squared + 1)
