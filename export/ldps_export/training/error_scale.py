"""A log-linear regression that predicts the size of the surrogate's error from θ."""

from typing import NamedTuple

import numpy as np

from ..simulators.base import Array

MIN_CASE_COUNT = 20  # with fewer cases, the scale is a constant
MIN_SCALE = 1e-3  # of the rms over the cases
EXTRAPOLATION_FACTOR = 2.0  # how far a prediction may exceed those of the cases
RIDGE_PENALTIES = 4.0 ** np.arange(-1, 7)  # on standardised features


class ScaleRegression(NamedTuple):
    """The scale is exp(features @ weights), clipped to `limits`."""

    weights: Array
    limits: tuple[float, float]
    held_out_scales: Array  # of each case, as predicted from the other cases


def fit_error_scale(features: Array, sizes: Array) -> ScaleRegression:
    """Regress ln `sizes` (cases,) on `features` (cases, n), whose first column is 1.

    Leave-one-out errors select the ridge penalty, and set the intercept so that the mean of
    (size / scale)² is 1. So the scale includes the variance that the features do not explain.
    """
    sizes = np.maximum(sizes, MIN_SCALE)
    target, case_count = np.log(sizes), len(sizes)
    mean, std = features.mean(axis=0), features.std(axis=0)
    is_used = (std > 1e-6 * np.abs(mean)) & (case_count >= MIN_CASE_COUNT)
    design = (features[:, is_used] - mean[is_used]) / std[is_used]

    def solve_ridge(penalty: float) -> tuple[Array, Array]:
        """Return the slopes and the leave-one-out residuals."""
        gain = np.linalg.solve(design.T @ design + penalty * np.eye(design.shape[1]), design.T)
        leverage = 1 / case_count + np.sum(design * gain.T, axis=1)
        slopes = gain @ target
        return slopes, (target - target.mean() - design @ slopes) / (1 - leverage)

    slopes, residuals = min(map(solve_ridge, RIDGE_PENALTIES), key=lambda fit: fit[1] @ fit[1])
    correction = np.log(np.mean(np.exp(2 * residuals))) / 2
    weights = np.zeros(features.shape[1])
    weights[is_used] = slopes / std[is_used]
    weights[0] = target.mean() + correction - mean @ weights
    scales = np.exp(features @ weights)
    limits = float(scales.min()), EXTRAPOLATION_FACTOR * float(scales.max())
    return ScaleRegression(weights, limits, np.exp(target - residuals + correction))
