"""Two noisy exponentials of a Gaussian field: a nonlinear problem that quadrature can solve."""

from functools import partial

import numpy as np
from scipy.stats import kstest

from ldps_engine import Model, Observations
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Manifest
from ldps_engine.pack import build_linear_schedule
from support.gaussian_priors import GaussianPrior, build_graph

PRIOR = GaussianPrior(side=3, length=0.6, mean=-0.5)
COVARIANCE = np.kron(PRIOR.correlation, PRIOR.correlation)
CELLS = np.array([0, 5])
GROWTH_RATE = 2  # a reading is exp(GROWTH_RATE · the field)
READINGS = np.array([1.0, 3.0])


def make_model(family_means=(PRIOR.mean,), gaussian_families=(True,)):
    variance, eigenvectors = np.linalg.eigh(COVARIANCE)
    surrogate = build_graph(
        "(float[1,1,3,3] x) => (float[1,1,3,3] y)", "s = Mul(x, rate) y = Exp(s)", rate=GROWTH_RATE
    )
    fit = {"basis": eigenvectors.T[:0:-1], "variance": variance[:0:-1], "tail": variance[0]}
    arrays = {f"latent_{name}": np.array([part] * len(family_means)) for name, part in fit.items()}
    arrays["latent_mean"] = np.outer(family_means, np.ones(9))
    arrays["gaussian_families"] = np.array(gaussian_families)
    return Model(
        Manifest(name="exponential", grid=Grid(3, 3, 1, 1), latent=(1, 3, 3)),
        {"denoiser": PRIOR.build_denoiser(), "surrogate": surrogate},
        {"alpha_bar": build_linear_schedule(), **arrays},
    )


def make_wells(sigma=1.0, value=READINGS, kind="head"):
    rows, columns = np.divmod(CELLS, 3)
    return Observations(x=columns + 0.5, y=rows + 0.5, value=value, sigma=sigma, kind=[kind] * 2)


def run_fixed_moves(engine):
    """Return 5 latents after 3 moves each, with no adaptation to amplify rounding errors."""
    starts = np.random.default_rng(0).normal(0, 0.3, (5, 9))
    return engine._runtime.take_moves(engine._to_native_wells(make_wells()), starts, 1, 0.3, 2, 3)


def run_physics(field, max_value=np.inf):
    """The surrogate as a `Physics` function, which is NaN where cell 8 exceeds `max_value`."""
    assert np.isfinite(field).all()
    readings = np.exp(GROWTH_RATE * field.ravel()[CELLS].clip(max=30))
    if field[2, 2] > max_value:
        readings *= np.nan
    return readings, lambda cotangent: np.bincount(
        CELLS, GROWTH_RATE * readings * cotangent, minlength=9
    ).reshape(3, 3)


def compute_distribution_error(samples):
    """Return the worst Kolmogorov–Smirnov distance from the posterior of `make_wells()`.

    Quadrature gives the observed cells' marginals. The rest are Gaussian given those cells.
    """
    samples = samples.reshape(-1, 9) - PRIOR.mean
    axis = np.linspace(-6, 3, 451)
    points = np.stack(np.meshgrid(axis, axis, indexing="ij"), axis=-1)
    precision = np.linalg.inv(COVARIANCE[np.ix_(CELLS, CELLS)])
    residuals = np.exp(GROWTH_RATE * (points + PRIOR.mean)) - READINGS
    density = np.exp(-np.sum(points @ precision * points + residuals**2, axis=-1) / 2)
    distances = []
    for cell, marginal in zip(CELLS, (density.sum(1), density.sum(0)), strict=True):
        cdf = (marginal.cumsum() - marginal / 2) / marginal.sum()
        distances.append(kstest(samples[:, cell], partial(np.interp, xp=axis, fp=cdf)).statistic)
    gain = precision @ COVARIANCE[CELLS]
    innovations = np.delete(samples - samples[:, CELLS] @ gain, CELLS, axis=1)
    variances = np.delete(np.diag(COVARIANCE - COVARIANCE[:, CELLS] @ gain), CELLS)
    distances += [kstest(row, "norm").statistic for row in (innovations / variances**0.5).T]
    return max(distances)
