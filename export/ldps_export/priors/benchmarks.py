"""The priors of the benchmarks."""

import math
from collections.abc import Callable
from functools import partial
from typing import Annotated

import numpy as np
from msgspec import Meta
from scipy import fft

from ldps_engine.model.constraints import Positive
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Field
from ldps_engine.model.validation import MAX_FAMILIES

from .base import LN_K, Array, BasePrior, FieldSampler, Mask, Split, check_length, convert_from_ln_k

LayerSampler = Callable[[np.random.Generator], Array]  # draws one layer (ny, nx)


class _IndependentLayersPrior(BasePrior, frozen=True):
    """A prior whose layers are independent draws of a 2-D field."""

    length: Positive

    def create_layer_sampler(self, grid: Grid) -> LayerSampler:
        """Return a function that draws one layer of ln K on `grid`."""
        raise NotImplementedError

    def _create_sampler(self, grid: Grid, unknown: Field, split: Split, mask: Mask) -> FieldSampler:
        check_length(self.length, grid)
        draw_layer, layers = self.create_layer_sampler(grid), range(grid.layers)
        return lambda rng, _: convert_from_ln_k(
            np.stack([draw_layer(rng) for _ in layers]), unknown
        )


class GaussianPrior(_IndependentLayersPrior, tag="gaussian", frozen=True):
    """Zero mean, unit variance, covariance exp(−r²/2l²) summed over the grid's periodic images."""

    length: Positive = 0.23

    def create_layer_sampler(self, grid: Grid) -> LayerSampler:
        return partial(_draw_separable, *_factorize_covariance(grid, self.length))

    def karhunen_loeve(self, grid: Grid, modes: int) -> Array:
        """Compute the leading Karhunen–Loève modes of the prior.

        Args:
            grid: The grid on which the modes are evaluated.
            modes: The number of modes.

        Returns:
            The modes (modes, ny, nx), scaled so that their coefficients are N(0, 1).
        """
        rows, columns = _factorize_covariance(grid, self.length)
        variance = np.outer((rows**2).sum(0), (columns**2).sum(0))
        leading = np.argsort(-variance, axis=None, kind="stable")[:modes]
        j, i = np.unravel_index(leading, variance.shape)
        return rows.T[j, :, None] * columns.T[i, None, :]


class MultiscalePrior(_IndependentLayersPrior, tag="multiscale", frozen=True):
    """Zero mean, and the mean of exp(−r²/2l²) at l = `length` and l = `short` as covariance."""

    length: Positive = 0.4
    short: Positive = 0.2

    def __post_init__(self) -> None:
        if self.short >= self.length:
            raise ValueError(
                f"`short` must be below `length`, {self.length:g}, but is {self.short:g}"
            )

    def create_layer_sampler(self, grid: Grid) -> LayerSampler:
        check_length(self.short, grid, key="short")
        scales = self._factorize_scales(grid)
        return lambda rng: (
            np.sum([_draw_separable(*scale, rng) for scale in scales], 0) / math.sqrt(2)
        )

    def karhunen_loeve(self, grid: Grid, modes: int) -> Array:
        """Compute the leading Karhunen–Loève modes of the prior.

        Args:
            grid: The grid on which the modes are evaluated.
            modes: The number of modes.

        Returns:
            The modes (modes, ny, nx), scaled so that their coefficients are N(0, 1).
        """
        square_root = np.hstack(
            [np.kron(*scale) for scale in self._factorize_scales(grid)]
        ) / math.sqrt(2)
        leading: Array = (
            square_root @ np.linalg.eigh(square_root.T @ square_root)[1][:, : -modes - 1 : -1]
        )
        return leading.T.reshape(-1, grid.ny, grid.nx)

    def _factorize_scales(self, grid: Grid) -> list[tuple[Array, Array]]:
        # Six lengths away the covariance is 2e-8, so that margin hides the periodicity.
        return [
            _factorize_covariance(grid, length, 6 * length) for length in (self.length, self.short)
        ]


def _factorize_covariance(grid: Grid, length: float, margin: float = 0) -> tuple[Array, Array]:
    """Return the row and column factors of the square root of the covariance exp(−r²/2l²).

    l is `length`. The covariance is periodic over `grid` plus `margin`.
    """

    def factorize_axis(cell_count: int, spacing: float) -> Array:
        # Hartley modes in closed form: an eigensolver would rotate the equal pairs by rounding,
        # and the same seed would give another field on another machine.
        period = cell_count + margin / spacing
        decay = 2 * (math.pi * length / (period * spacing)) ** 2
        max_wavenumber = math.ceil(math.sqrt(-math.log(np.finfo(float).eps) / decay))
        k = np.arange(-max_wavenumber, max_wavenumber + 1)
        variance = np.exp(-decay * k**2)
        phase = 2 * math.pi * np.outer((np.arange(cell_count) + 0.5) / period, k)
        modes: Array = (np.cos(phase) + np.sin(phase)) * np.sqrt(variance / variance.sum())
        return modes

    return factorize_axis(grid.ny, grid.dy), factorize_axis(grid.nx, grid.dx)


def _draw_separable(rows: Array, columns: Array, rng: np.random.Generator) -> Array:
    return rows @ rng.standard_normal((rows.shape[1], columns.shape[1])) @ columns.T


class BinaryPrior(_IndependentLayersPrior, tag="binary", frozen=True):
    """A Matérn 5/2 field thresholded at zero: K is `high` at or above it and `low` below."""

    length: Positive = 0.2
    low: Positive = 4.0
    high: Positive = 12.0

    def __post_init__(self) -> None:
        if self.low >= self.high:
            raise ValueError(f"`low` must be below `high`, {self.high:g}, but is {self.low:g}")

    def get_bounds(self) -> tuple[float, float]:
        """Return ln `low` and ln `high`."""
        return math.log(self.low), math.log(self.high)

    def get_facies(self, unknown: Field = LN_K) -> tuple[float, ...]:
        return tuple(unknown.from_k([self.low, self.high]).tolist())

    def create_layer_sampler(self, grid: Grid) -> LayerSampler:
        draw_gaussian = create_matern_sampler(grid, self.length)
        low, high = self.get_bounds()
        return lambda rng: np.where(draw_gaussian(rng) >= 0, high, low)


Family = GaussianPrior | MultiscalePrior | BinaryPrior


class MixedPrior(BasePrior, tag="mixed", frozen=True):
    """An equal mixture of priors: field i is drawn from `families[i % len(families)]`."""

    families: Annotated[tuple[Family, ...], Meta(min_length=2, max_length=MAX_FAMILIES)] = (
        GaussianPrior(),
        MultiscalePrior(),
        BinaryPrior(),
    )

    def _create_sampler(self, grid: Grid, unknown: Field, split: Split, mask: Mask) -> FieldSampler:
        samplers = [family.create_sampler(grid, unknown, split, mask) for family in self.families]
        return lambda rng, index: samplers[index % len(samplers)](rng, index)


BenchmarkPrior = Family | MixedPrior


def compute_matern_correlation(distance: Array, length: float) -> Array:
    """Return the Matérn 5/2 correlation at `distance`, for the correlation length `length`."""
    s = distance * math.sqrt(5) / length
    return (1 + s + s**2 / 3) * np.exp(-s)


def create_matern_sampler(grid: Grid, length: float) -> LayerSampler:
    """Return a function that draws Matérn 5/2 fields on `grid`, by circulant embedding."""

    def compute_lags(cell_count: int, spacing: float) -> list[Array]:
        # Ten lengths away the covariance is 4e-8, below float32 rounding. Adding the nearest
        # periodic image, instead of truncating the kernel, keeps the spectrum non-negative.
        period = fft.next_fast_len(cell_count + math.ceil(10 * length / spacing), real=True)
        return [np.arange(period) * spacing, np.arange(period, 0, -1) * spacing]

    rows, columns = compute_lags(grid.ny, grid.dy), compute_lags(grid.nx, grid.dx)
    distances = np.array([np.hypot.outer(y, x) for y in rows for x in columns])
    covariance = compute_matern_correlation(distances, length).sum(0)
    square_root = np.sqrt(fft.rfft2(covariance).real.clip(min=0))

    def draw(rng: np.random.Generator) -> Array:
        noise = rng.standard_normal(covariance.shape)
        field: Array = fft.irfft2(square_root * fft.rfft2(noise), noise.shape)
        return field[: grid.ny, : grid.nx]

    return draw
