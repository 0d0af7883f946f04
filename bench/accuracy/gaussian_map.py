"""The baseline for a binary prior: the MAP under a Gaussian of the same mean and covariance."""

import math
from collections.abc import Callable

import numpy as np
from scipy import fft, linalg

from ldps_engine.model.grids import Grid
from ldps_export.darcy import Array, DarcySolution
from ldps_export.priors import BinaryPrior, compute_matern_correlation

from ..common.cases import Case

STEP_TOLERANCE = 0.1  # on the norm of the last step, in posterior standard deviations
MAX_ITERATIONS = 50


def build_covariance_operator(prior: BinaryPrior, grid: Grid) -> Callable[[Array], Array]:
    """Return the product of fields (..., ny, nx) with `prior`'s covariance (the arcsine law)."""
    padded_shape = 2 * grid.ny, 2 * grid.nx
    lags = [
        fft.fftfreq(size, 1 / (size * spacing))
        for size, spacing in zip(padded_shape, (grid.dy, grid.dx), strict=True)
    ]
    correlation = compute_matern_correlation(np.hypot.outer(*lags), prior.length)
    low, high = prior.get_bounds()
    kernel = (high - low) ** 2 / (2 * math.pi) * np.arcsin(correlation)
    spectrum = fft.rfft2(kernel).real
    return lambda x: fft.irfft2(spectrum * fft.rfft2(x, padded_shape))[..., : grid.ny, : grid.nx]


def compute_gaussian_map(case: Case) -> Array:
    """Run Gauss–Newton from the prior mean on ln K = mean + C · dual, which truncates no mode."""
    grid, wells = case.config.grid, case.wells
    apply_covariance = build_covariance_operator(case.config.prior, grid)
    prior_mean = np.mean(case.config.prior.get_bounds())
    well_cotangents = np.zeros((len(wells), *case.truth.shape))
    well_cotangents.reshape(len(wells), -1)[np.arange(len(wells)), case.cells] = 1 / wells.sigma

    def evaluate_cost(dual: Array) -> tuple[float, Array, DarcySolution, Array]:
        anomaly = apply_covariance(dual)
        solution = DarcySolution(prior_mean + anomaly, grid)
        residuals = (wells.value - solution.head.ravel()[case.cells]) / wells.sigma
        return residuals @ residuals + np.vdot(dual, anomaly), anomaly, solution, residuals

    dual = np.zeros(case.truth.shape)
    cost, anomaly, solution, residuals = evaluate_cost(dual)
    for _ in range(MAX_ITERATIONS):
        jacobian = solution.vjp(well_cotangents)
        representers = np.array([apply_covariance(row) for row in jacobian])  # a row fits in cache
        gram = np.tensordot(jacobian, representers, ((1, 2), (1, 2))) + np.eye(len(wells))
        weights = linalg.solve(gram, residuals + np.tensordot(jacobian, anomaly), assume_a="pos")
        dual_step = np.tensordot(weights, jacobian, 1) - dual
        field_step = apply_covariance(dual_step)
        data_step = np.tensordot(jacobian, field_step)
        if np.vdot(dual_step, field_step) + np.sum(data_step**2) < STEP_TOLERANCE**2:
            return prior_mean + anomaly + field_step
        while (trial := evaluate_cost(dual + dual_step))[0] > cost:
            dual_step /= 2
        dual = dual + dual_step
        cost, anomaly, solution, residuals = trial
    raise RuntimeError(f"the Gaussian-prior MAP did not converge in {MAX_ITERATIONS} iterations")
