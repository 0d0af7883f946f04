"""The Gaussian fit of a prior: the `latent_*` arrays of a model (docs/explanation/packing.md).

The denoiser's Jacobian gives the principal directions. Draws of the prior, or the user's latents,
give the mean and the variances, since the Jacobian underestimates those of a non-Gaussian prior.
"""

import itertools
from typing import NamedTuple

import numpy as np

from .denoiser import Denoiser, Float64Array

MAX_RANK = 256
MAX_BASIS_VALUES = 2**25  # bounds the rank, and the number of draws, for a very large latent
PILOT_COUNT = 16
DRAW_COUNT = 128
FLOW_STEPS = 24
START_LEVEL = 3  # ρ at which draws start, over the prior's largest standard deviation
MIN_LATENTS_FOR_MOMENTS = 512  # fewer give a noisier mean and variances than the draws do
MIN_LATENTS_PER_VALUE = 8  # with this many, the sample covariance needs no Jacobian


class GaussianFit(NamedTuple):
    """N(mean, C), where C has `variance` along the rows of `basis`, and `tail` elsewhere."""

    mean: Float64Array  # (D,)
    basis: Float64Array  # (r, D), orthonormal rows
    variance: Float64Array  # (r,)
    tail: float  # the variance of each direction orthogonal to the basis

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the model's `latent_*` arrays, in order of decreasing variance."""
        order = np.argsort(-self.variance, kind="stable")
        fit = self._replace(basis=self.basis[order], variance=self.variance[order])
        return {
            f"latent_{name}": np.asarray(value, np.float32) for name, value in fit._asdict().items()
        }

    def scale_rows(self, rows: Float64Array, factors: Float64Array) -> Float64Array:
        """Multiply the r leading components of `rows` by `factors[:r]`, the rest by the last."""
        excess = (rows @ self.basis.T) * (factors[:-1] - factors[-1])
        return factors[-1] * rows + excess @ self.basis


def fit_prior(denoiser: Denoiser, latents: Float64Array | None = None) -> GaussianFit:
    """Fit the prior that `denoiser` represents. `latents` (n, D) are samples of it, if known."""
    if latents is not None and len(latents) >= MIN_LATENTS_PER_VALUE * denoiser.size:
        return fit_latents(latents)
    rng = np.random.default_rng(0)
    points = draw_pilot_latents(denoiser) if latents is None else latents
    basis, variance = _find_principal_directions(denoiser, points, rng)
    if latents is not None and len(latents) >= MIN_LATENTS_FOR_MOMENTS:
        return _measure_moments(latents, basis)
    initial = _measure_moments(points, basis)._replace(basis=basis, variance=variance)
    return _refine_moments(denoiser, initial, rng)


def fit_latents(latents: Float64Array) -> GaussianFit:
    """Fit `latents` (n, D) by principal component analysis, with no denoiser."""
    count, size = latents.shape
    centered = latents - latents.mean(axis=0)
    if count >= MIN_LATENTS_PER_VALUE * size:
        directions = np.linalg.eigh(centered.T @ centered)[1].T[::-1]
        return _measure_moments(latents, directions[: _choose_rank(size)])
    # Variances of the latents that chose the basis would be too large on it and too small off it.
    directions = np.linalg.svd(centered[::2], full_matrices=False)[2]
    return _measure_moments(latents, directions[: _choose_rank(size)], slice(1, None, 2))


def draw_pilot_latents(denoiser: Denoiser, count: int = PILOT_COUNT) -> Float64Array:
    """Draw `count` latents in antithetic pairs, without knowing the prior's mean or scale."""
    rng = np.random.default_rng(1)
    center, max_variance = _estimate_mean_and_max_variance(denoiser, rng)
    steps = denoiser.select_steps(START_LEVEL * np.sqrt(max_variance), 0, FLOW_STEPS)
    noise = rng.standard_normal((count // 2, denoiser.size))
    noise = np.vstack([noise, -noise]) * denoiser.noise_levels[steps[0]]
    # Add the prior's variance in each direction, to first order: C = ρ² J (I − J)⁻¹.
    noise += (denoiser.predict_clean(center + noise, steps[0]) - center) / 2
    return denoiser.integrate_flow(center + noise, steps)


def _estimate_mean_and_max_variance(
    denoiser: Denoiser, rng: np.random.Generator
) -> tuple[Float64Array, float]:
    """Estimate the prior's mean and its largest variance, descending from the highest ρ.

    The error of x̂ grows with ρ, so a real network is unreliable far above the prior's own scale.
    """
    center, max_variance = np.zeros(denoiser.size), np.inf
    block = _orthonormalize_rows(rng.standard_normal((min(8, denoiser.size), denoiser.size)))
    for index in range(12):
        step = denoiser.find_step(2 * np.sqrt(max_variance))
        rho = denoiser.noise_levels[step]
        noise = rho * rng.standard_normal((4, denoiser.size))
        center = denoiser.predict_clean(center + np.vstack([noise, -noise]), step).mean(axis=0)
        block, variance = _iterate_subspace(denoiser, center[None], block, block[:0], step, rng)
        if index:  # the first block is random
            max_variance = max(variance[0], rho**2 / 100)
    return center, max_variance


def _iterate_subspace(
    denoiser: Denoiser,
    points: Float64Array,
    block: Float64Array,
    locked: Float64Array,
    step: int,
    rng: np.random.Generator,
) -> tuple[Float64Array, Float64Array]:
    """Apply a Rayleigh–Ritz step and a power step to the rows `block`, orthogonal to `locked`.

    Returns the new rows and their variances. For a Gaussian prior of covariance C the Jacobian of
    x̂ is J = C (C + ρ² I)⁻¹. Otherwise J varies, so groups of rows use different `points`.
    """
    rho = denoiser.noise_levels[step]
    groups = np.array_split(block, min(len(block), 32))
    noisy = (rng.choice(points) + rho * rng.standard_normal(denoiser.size) for _ in groups)
    products = np.vstack(
        [denoiser.apply_jacobian(y, step, rows) for y, rows in zip(noisy, groups, strict=True)]
    )
    projected = np.nan_to_num(products, copy=False, posinf=0, neginf=0) @ block.T
    gains, vectors = np.linalg.eigh((projected + projected.T) / 2)
    gains = gains[::-1].clip(1e-7, 1 - 1e-4)
    rows = _orthonormalize_rows(np.vstack([locked, vectors.T[::-1] @ products]))
    return rows[len(locked) :], rho**2 * gains / (1 - gains)


def _choose_rank(size: int) -> int:
    return min(size, MAX_RANK, max(16, MAX_BASIS_VALUES // size))


def _find_principal_directions(
    denoiser: Denoiser, points: Float64Array, rng: np.random.Generator
) -> tuple[Float64Array, Float64Array]:
    """Return the leading eigenvectors and eigenvalues of the covariance, by subspace iteration.

    A network resolves only the eigenvalues near ρ², so each pass locks those within a factor of
    40 of the largest, and then lowers ρ.
    """
    size = denoiser.size
    level = _estimate_mean_and_max_variance(denoiser, rng)[
        1
    ]  # the largest variance that is not locked
    locked, locked_variance = np.empty((0, size)), np.empty(0)
    block = _orthonormalize_rows(rng.standard_normal((_choose_rank(size), size)))
    for index in itertools.count():
        step = denoiser.find_step(np.sqrt(2 * level))
        block, variance = _iterate_subspace(denoiser, points, block, locked, step, rng)
        if index < 2:  # the block has not converged
            continue
        is_lowest = step == denoiser.find_step(0)
        count = len(block) if is_lowest else int(np.sum(variance >= level / 40))
        locked = np.vstack([locked, block[:count]])
        locked_variance = np.append(locked_variance, variance[:count])
        if count == len(block):
            break
        block, level = block[count:], max(variance[count], level / 100)
    return locked, locked_variance


def _orthonormalize_rows(rows: Float64Array) -> Float64Array:
    return np.linalg.qr(rows.T)[0].T


def _measure_moments(
    latents: Float64Array, basis: Float64Array, rows: slice = slice(None)
) -> GaussianFit:
    """Return the mean of `latents`, and the variances of their `rows` on and off `basis`."""
    mean = latents.mean(axis=0)
    centered = latents[rows] - mean
    leading = centered @ basis.T
    variance = np.mean(leading**2, axis=0)
    tail_dimension = basis.shape[1] - len(basis)
    total = max(np.vdot(centered, centered) / len(centered), 1e-20)
    tail = (total - variance.sum()) / tail_dimension if tail_dimension else variance.min()
    floor = 1e-12 * total
    return GaussianFit(mean, basis, variance.clip(floor), max(tail, floor))


def _refine_moments(denoiser: Denoiser, fit: GaussianFit, rng: np.random.Generator) -> GaussianFit:
    """Correct the mean and the variances of `fit` with draws of the prior that start from it.

    The initial noise has exact first and second moments along the basis, and the solver's error on
    a Gaussian is divided out. So a Gaussian prior is measured with almost no sampling error.
    """
    size, rank = denoiser.size, len(fit.basis)
    variances = np.append(fit.variance, fit.tail)
    rms = np.sqrt((fit.variance.sum() + (size - rank) * fit.tail) / size)
    steps = denoiser.select_steps(START_LEVEL * np.sqrt(variances.max()), 0.02 * rms, FLOW_STEPS)
    levels = denoiser.noise_levels**2

    def compute_gain(variance: Float64Array) -> Float64Array:
        """Return the solver's output over its input, for a Gaussian prior of this `variance`."""
        return denoiser.integrate_flow(
            np.ones_like(variance), steps, lambda y, step: y * variance / (variance + levels[step])
        )

    noise = rng.standard_normal((np.clip(MAX_BASIS_VALUES // size, 32, DRAW_COUNT), size))
    noise -= noise.mean(axis=0)
    noise_moments = _measure_moments(noise, fit.basis)
    scales = np.sqrt(
        (variances + levels[steps[0]]) / np.append(noise_moments.variance, noise_moments.tail)
    )
    draws = denoiser.integrate_flow(fit.mean + fit.scale_rows(noise, scales), steps)
    measured = _measure_moments(draws, fit.basis)

    candidates = np.geomspace(1e-12, 1e6, 721) * rms**2
    outputs = (candidates + levels[steps[0]]) * compute_gain(candidates) ** 2
    outputs = np.maximum.accumulate(outputs)
    observed = np.append(measured.variance, measured.tail)
    variances = np.exp(np.interp(np.log(observed), np.log(outputs), np.log(candidates)))
    # The draws' mean is μ + gain · (fit.mean − μ), for the true mean μ.
    factors = 1 / np.maximum(1 - compute_gain(variances), 0.01)
    mean = fit.mean + fit.scale_rows(measured.mean - fit.mean, factors)
    return GaussianFit(mean, fit.basis, variances[:-1], variances[-1])
