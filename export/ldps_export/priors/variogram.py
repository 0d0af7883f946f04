"""Log-normal K with a variogram, drawn by circulant embedding."""

import math
from functools import lru_cache
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from ldps_engine.errors import InputError
from ldps_engine.model.constraints import Positive
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Field

from .base import (
    FLIP_X,
    FLIP_Y,
    Array,
    BasePrior,
    FieldSampler,
    Mask,
    Split,
    check_length,
    convert_from_ln_k,
    list_grid_symmetries,
)
from .correlations import ModelName, compute_correlation

Fraction = Annotated[float, Meta(ge=0, lt=1)]
PerLayer = Positive | Annotated[tuple[Positive, ...], Meta(min_length=1)]  # or one for all layers

CORRELATION_TOLERANCE = 1e-4  # of the correlation between any two cells
MAX_SD = 10  # of ln K: K then spans 17 orders of magnitude
MAX_TORUS_POINTS = 2**25  # points
_MAX_PROJECTIONS = 60
# Increasing torus sizes: (multiple of the grid's side, padding in correlation lengths).
_TORUS_SIZES = (2, 0), (3, 0), (3, 2), (3, 4), (3, 8), (3, 16)


class VariogramPrior(BasePrior, tag="variogram", frozen=True, kw_only=True):
    """`length` is the a of exp(−h/a) and of exp(−h²/a²), and the spherical model's range."""

    model: ModelName
    length: PerLayer  # along the major axis
    geometric_mean: PerLayer | None = None  # of K
    mean: Literal["model"] | None = None  # the simulation's own K; `CellPrior` applies it
    sd_ln: PerLayer | None = None
    sd_log10: PerLayer | None = None
    nugget: Fraction = 0.0  # of the variance
    anisotropy: Annotated[float, Meta(gt=0, le=1)] = 1.0  # the minor length over the major
    angle: float = 0.0  # of the major axis, in degrees anticlockwise from the map's east
    layer_correlation: Fraction = 0.0  # between adjacent layers
    smoothness: Annotated[float, Meta(ge=0.3, le=20)] | None = None

    def __post_init__(self) -> None:
        if (self.sd_ln is None) == (self.sd_log10 is None):
            raise ValueError("give one of `sd_ln` and `sd_log10`")
        if (self.geometric_mean is None) == (self.mean is None):
            raise ValueError('give one of `geometric_mean` and `mean = "model"`')
        if (sd := np.max(self.sd)) > MAX_SD:
            key = "sd_ln" if self.sd_ln else "sd_log10"
            raise ValueError(f"`{key}` makes sd(ln K) {sd:g}, over the limit of {MAX_SD}")
        if (self.smoothness is None) == (self.model in ("matern", "stable")):
            raise ValueError(
                f"`smoothness` is {self.smoothness} and `model` is {self.model}: the matern and "
                "stable models require it, and the others do not accept it"
            )
        if self.model == "stable" and (self.smoothness or 0) > 2:
            raise ValueError(
                f"`smoothness` is {self.smoothness:g}; the stable model allows at most 2"
            )

    @property
    def sd(self) -> Array:
        """The standard deviation of ln K, including the nugget."""
        return np.array(self.sd_ln or math.log(10) * np.array(self.sd_log10))

    def get_symmetries(self, grid: Grid) -> tuple[int, ...]:
        if self.anisotropy == 1:
            return list_grid_symmetries(grid)
        is_axis_aligned = (self.angle - grid.rotation) % 90 == 0
        return tuple(range(4)) if is_axis_aligned else (0, FLIP_X | FLIP_Y)

    def compute_layer_correlation(self, layer_count: int) -> Array:
        """Return the correlation matrix of the layers' noise."""
        indices = np.arange(layer_count)
        return self.layer_correlation ** np.abs(np.subtract.outer(indices, indices))

    def remove_anisotropy(self, x: Array, y: Array, rotation: float = 0.0) -> Array:
        """Return the points (2, n) in coordinates in which the variogram is isotropic.

        The axes of `x` and `y` are `rotation` degrees anticlockwise from the map's.
        """
        angle = math.radians(self.angle - rotation)
        cos, sin = np.cos(angle), np.sin(angle)
        matrix = np.array([[cos, sin], [-sin, cos]]) * [[1], [1 / self.anisotropy]]
        return np.asarray(matrix @ np.stack([x.ravel(), y.ravel()]))

    def check_grid(self, grid: Grid) -> None:
        """Raise `InputError` unless the lists and the lengths suit the regular `grid`."""
        for key in "length", "geometric_mean", "sd_ln", "sd_log10":
            if (count := np.size(getattr(self, key))) not in (1, grid.layers):
                raise InputError(
                    f"`prior.{key}` has {count} values: give one, "
                    f"or one for each of the grid's {grid.layers} layers"
                )
        for length in np.ravel(self.length):
            check_length(length, grid, max_sides=3)

    def _create_sampler(self, grid: Grid, unknown: Field, split: Split, mask: Mask) -> FieldSampler:
        from scipy import fft

        self.check_grid(grid)
        mean = np.log(self.geometric_mean or 1.0).reshape(-1, 1, 1)
        spectrum_roots = compute_spectrum_roots(self, grid)
        correlation = self.compute_layer_correlation(grid.layers)
        mixing = self.sd.reshape(-1, 1) * np.linalg.cholesky(correlation)

        def filter_noise(noise: Array) -> Array:
            # A Hartley transform: its kernel cos + sin gives a real field from real noise.
            waves = fft.fft(fft.rfft(spectrum_roots * noise)[..., : grid.nx], axis=1)[:, : grid.ny]
            return np.asarray(waves.real - waves.imag)

        def draw(rng: np.random.Generator, _: int) -> Array:
            noise = rng.standard_normal((grid.layers, *spectrum_roots.shape[1:]))
            if len(spectrum_roots) == 1:  # the two commute, and the grid is smaller than the torus
                anomaly = np.tensordot(mixing, filter_noise(noise), 1)
            else:
                anomaly = filter_noise(np.tensordot(mixing, noise, 1))
            return convert_from_ln_k(mean + anomaly, unknown)

        return draw


@lru_cache(maxsize=4)
def compute_spectrum_roots(
    prior: VariogramPrior, grid: Grid, max_points: int = MAX_TORUS_POINTS
) -> Array:
    """Return √spectrum for each length of `prior`, on the smallest torus that suits `grid`."""
    from scipy import fft

    lengths = np.ravel(prior.length).tolist()
    for grid_multiple, padding_lengths in _TORUS_SIZES:
        lags = []
        for cell_count, spacing in (grid.ny, grid.dy), (grid.nx, grid.dx):
            min_period = max(
                grid_multiple * cell_count,
                cell_count + math.ceil(padding_lengths * max(lengths) / spacing),
            )
            period = fft.next_fast_len(min_period, real=True) if cell_count > 1 else 1
            lags.append(fft.ifftshift(np.arange(period) - period // 2))
        if len(lags[0]) * len(lags[1]) > min(max_points, MAX_TORUS_POINTS):
            break
        columns, rows = np.meshgrid(lags[1], lags[0])
        offsets = prior.remove_anisotropy(columns * grid.dx, rows * grid.dy, grid.rotation)
        distances = np.linalg.norm(offsets, axis=0).reshape(rows.shape)
        roots = {}
        for length in dict.fromkeys(lengths):
            target = compute_correlation(prior.model, prior.smoothness, distances / length)
            target *= 1 - prior.nugget
            target[0, 0] = 1
            on_grid = (abs(rows) < grid.ny) & (abs(columns) < grid.nx)
            if (spectrum := _find_embedding_spectrum(target, on_grid)) is None:
                break
            roots[length] = np.sqrt(spectrum / spectrum.size)
        else:
            return np.stack([roots[length] for length in lengths])
    raise InputError(
        f"`prior.length` is too long for exact draws of the {prior.model} model on "
        f"{grid.nx} × {grid.ny} cells: shorten it, or use fewer cells"
    )


def _find_embedding_spectrum(target: Array, on_grid: NDArray[np.bool_]) -> Array | None:
    """Return a non-negative spectrum whose correlation is `target` at the lags `on_grid`, or None.

    The other lags are free. Accelerated alternating projections choose them, which lets a long
    correlation fit a much smaller torus than padding alone would.
    """
    from scipy import fft

    estimate = previous = target
    for step in range(_MAX_PROJECTIONS):
        nonnegative_projection = fft.irfft2(fft.rfft2(estimate).real.clip(min=0), target.shape)
        if np.abs(nonnegative_projection - target)[on_grid].max() <= CORRELATION_TOLERANCE:
            spectrum: Array = fft.fft2(nonnegative_projection).real.clip(min=0)
            return spectrum
        target_projection = np.where(on_grid, target, nonnegative_projection)
        estimate, previous = (
            target_projection + step / (step + 3) * (target_projection - previous),
            target_projection,
        )
    return None
