"""A factor for a regular grid: Hartley series with the spectrum of circulant embedding.

The embedding's torus has at least four times the grid's cells. Only low frequencies need so long a
period, so the spectrum is split into two bands: the low frequencies on that torus, and the others,
whose correlation is short, on a torus that is a little larger than the grid.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from msgspec import structs

from ldps_engine.errors import InputError
from ldps_engine.model.grids import Grid

from ...core.raster import Indices
from ..base import Array
from ..variogram import VariogramPrior, compute_spectrum_roots
from .builder import GraphBuilder
from .factor import LEADING_RANK, MAX_DROPPED_VARIANCE, Components, Kernel, decompose_symmetric

SPLIT_TOLERANCE = 3e-4  # of the correlation between any two cells, beside the embedding's
MAX_TORUS_RATIO = 50  # to the cells; a longer correlation has a quicker factor of another kind
_CUTOFF_CYCLES = 1.5, 2.0, 3.0, 4.5, 7.0  # the low band's highest frequency, in cycles per margin
_COMPONENT_MODES, _COMPONENT_POINTS = 256, 2048  # from which the leading components are estimated


@dataclass(frozen=True, eq=False)
class Band:
    """value(y, x) = Σ a(i, j) z(i, j) cas(2π i y / period_y) cas(2π j x / period_x), if a is even.

    cas is cos + sin, and the frequencies i and j are symmetric about 0. For oblique anisotropy the
    kernel is the cas of the angles' sum, which is the same series with coefficients
    ½ (a + a′) z(i, j) + ½ (a′ − a) z(−i, −j), where a′(i, j) = a(−i, j).
    """

    periods: tuple[int, ...]
    amplitudes: Array  # (lengths, frequencies along y, frequencies along x)

    @property
    def size(self) -> int:
        return self.amplitudes[0].size

    def compute_angles(self, axis: int, indices: Indices) -> Array:
        """Return the phases (indices, frequencies) along `axis`, which is 0 for y and 1 for x."""
        limit = self.amplitudes.shape[1 + axis] // 2
        return np.outer(indices, np.arange(-limit, limit + 1.0) * (2 * np.pi / self.periods[axis]))

    def add_nodes(self, graph: GraphBuilder, z: str, layer_count: int, grid: Grid) -> str:
        """Map `z` (batch, layers, size) to the values (batch, layers, ny, nx)."""
        flat_shape, mirrored = (len(self.amplitudes), self.size), self.amplitudes[:, ::-1]
        even, odd = (
            (mirrored + sign * self.amplitudes).reshape(flat_shape) / 2 for sign in (1, -1)
        )
        values = graph.add_node("Mul", z, even)
        if np.square(odd).sum(axis=1).max() > MAX_DROPPED_VARIANCE**2:
            reversed_z = graph.add_node("Slice", z, [-1], [-self.size - 1], [-1], [-1])
            values = graph.add_node("Add", values, graph.add_node("Mul", reversed_z, odd))
        values = graph.add_reshape(values, layer_count, *self.amplitudes.shape[1:])
        rows = _compute_cas(self.compute_angles(0, np.arange(grid.ny)))
        columns = _compute_cas(self.compute_angles(1, np.arange(grid.nx)))
        return graph.add_node("MatMul", rows, graph.add_node("MatMul", values, columns.T))


@dataclass(frozen=True, eq=False)
class SpectralFactor:
    grid: Grid
    bands: list[Band]  # the lowest frequencies first
    cells: Indices  # of each point, into a flattened layer

    @property
    def latent_size(self) -> int:
        return sum(band.size for band in self.bands)

    @property
    def components(self) -> Components:
        """The principal components of the strongest modes, on a sample of the points."""
        band = self.bands[0]
        amplitudes = band.amplitudes[0]
        modes = np.flatnonzero(amplitudes >= np.sort(amplitudes, None)[-_COMPONENT_MODES:][0])
        # The modes are closed under z(i, j) -> z(−i, −j). A white spectrum has many ties.
        modes = modes[np.argsort(abs(modes - band.size // 2), kind="stable")[:_COMPONENT_MODES]]
        modes = np.union1d(modes, band.size - 1 - modes)
        cells = np.random.default_rng(0).permutation(self.cells)[:_COMPONENT_POINTS]
        (row, column), (i, j) = (
            np.divmod(cells, self.grid.nx),
            np.divmod(modes, amplitudes.shape[1]),
        )
        angles_y, angles_x = band.compute_angles(0, row)[:, i], band.compute_angles(1, column)[:, j]
        amplitude, mirrored = amplitudes[i, j], amplitudes[::-1][i, j]
        waves = _compute_cas(angles_y) * _compute_cas(angles_x)
        matrix = waves * (mirrored + amplitude) / 2 + waves[:, ::-1] * (mirrored - amplitude) / 2
        variances, vectors = decompose_symmetric(matrix.T @ matrix)
        directions = np.zeros((min(LEADING_RANK, len(modes)), band.size))
        directions[:, modes] = vectors.T[: len(directions)]
        return Components(variances[: len(directions)], directions)

    def add_nodes(self, graph: GraphBuilder, z: str, layer_count: int) -> str:
        start, parts = 0, []
        for band in self.bands:
            band_z = graph.add_slice(z, start, band.size)
            parts.append(band.add_nodes(graph, band_z, layer_count, self.grid))
            start += band.size
        cell_count = self.grid.ny * self.grid.nx
        values = graph.add_reshape(graph.add_node("Sum", *parts), layer_count, cell_count)
        if len(self.cells) == cell_count:
            return values
        return graph.add_node("Gather", values, self.cells, axis=2)


def build_spectral_factor(kernel: Kernel, grid: Grid, cells: Indices) -> SpectralFactor | None:
    """Return the factor on the increasing `cells`, or None if no torus embeds the variogram."""
    variogram = structs.replace(kernel.variogram, length=tuple(kernel.lengths))
    sides = grid.ny, grid.nx
    margins = [math.ceil(2 * math.sqrt(side)) if side > 1 else 0 for side in sides]
    # The split is smooth only if the embedding is exact a margin beyond the grid's lags.
    padded_grid = structs.replace(grid, ny=grid.ny + margins[0], nx=grid.nx + margins[1])
    max_points = MAX_TORUS_RATIO * padded_grid.ny * padded_grid.nx
    try:
        spectra = np.square(compute_spectrum_roots(variogram, padded_grid, max_points))
    except InputError:
        return None
    frequencies = _compute_cycles_per_margin(variogram, grid, spectra.shape[1:], margins)
    splits = _propose_splits(spectra, frequencies, sides, margins)
    candidates = [[_truncate_spectra(spectra)], *splits]
    factors = [SpectralFactor(grid, bands, cells) for bands in candidates]
    return min(factors, key=lambda factor: factor.latent_size)


def _compute_cycles_per_margin(
    variogram: VariogramPrior, grid: Grid, periods: tuple[int, ...], margins: list[int]
) -> Array:
    """Return each frequency's magnitude in the variogram's isotropic coordinates.

    The unit of length is the radius of the largest circle there that lies within the margins.
    """
    steps = variogram.remove_anisotropy(
        np.array([0, grid.dx]), np.array([grid.dy, 0]), grid.rotation
    )
    to_cells = np.linalg.inv(steps)  # rows for y and x
    radii = margins / np.linalg.norm(to_cells, axis=1)
    frequencies = np.stack(np.meshgrid(*map(np.fft.fftfreq, periods), indexing="ij"), axis=2)
    return np.asarray(np.linalg.norm(frequencies @ to_cells, axis=2) * radii[radii > 0].min())


def _propose_splits(
    spectra: Array, frequencies: Array, sides: tuple[int, int], margins: list[int]
) -> Iterator[list[Band]]:
    """Yield accurate sets of bands that put all frequencies, or the high ones, on a small torus."""
    correlations = _transform_spectra(spectra)
    for multiple in 1, 2, 4, 8:
        periods = [side + multiple * margin for side, margin in zip(sides, margins, strict=True)]
        if band := _embed_on_small_torus(correlations, sides, periods):
            yield [band]
            break
    periods = [side + margin for side, margin in zip(sides, margins, strict=True)]
    for cutoff in _CUTOFF_CYCLES:
        # A window that is flat at 0 and smooth leaves the high band a short correlation.
        ramp = (frequencies / cutoff).clip(max=1)
        low_spectra = spectra * np.cos(np.pi / 2 * np.sin(np.pi / 2 * ramp) ** 2) ** 2
        remainders = correlations - _transform_spectra(low_spectra)
        if band := _embed_on_small_torus(remainders, sides, periods):
            yield [_truncate_spectra(low_spectra), band]
            break


def _embed_on_small_torus(
    correlations: Array, sides: tuple[int, int], periods: list[int]
) -> Band | None:
    """Return the band with `periods` that has `correlations` on the grid, or None if none has."""

    def select_lags(tables: Array, lags: list[Indices]) -> Array:
        return tables.take(lags[0], 1, mode="wrap").take(lags[1], 2, mode="wrap")

    if (np.array(periods) > correlations.shape[1:]).any():
        return None
    torus_lags = [np.fft.ifftshift(np.arange(period) - period // 2) for period in periods]
    spectra = np.fft.ifft2(select_lags(correlations, torus_lags)).real.clip(min=0)
    grid_lags = [np.arange(sides[0]), np.arange(1 - sides[1], sides[1])]
    errors = select_lags(_transform_spectra(spectra), grid_lags) - select_lags(
        correlations, grid_lags
    )
    return _truncate_spectra(spectra) if np.abs(errors).max() <= SPLIT_TOLERANCE else None


def _transform_spectra(spectra: Array) -> Array:
    """Return the correlations at the lags of the torus. Each of `spectra` sums to its variance."""
    half = spectra[..., : spectra.shape[2] // 2 + 1]
    return np.fft.irfft2(half, spectra.shape[1:], norm="forward")


def _truncate_spectra(spectra: Array) -> Band:
    """Return the band of `spectra`, in FFT order, without its negligible high frequencies."""
    periods = spectra.shape[1:]
    for axis, period in enumerate(periods, 1):
        frequencies = np.arange(-(period // 2), period // 2 + 1)
        # The Nyquist frequency appears with both signs.
        weights = np.where(2 * abs(frequencies) == period, 0.5, 1)
        spectra = np.moveaxis(spectra, axis, 2).take(frequencies, 2, mode="wrap") * weights
        dropped_variances = 2 * spectra.sum(axis=1)[:, : period // 2].cumsum(axis=1).max(axis=0)
        count = np.count_nonzero(dropped_variances <= MAX_DROPPED_VARIANCE / 2)
        spectra = np.moveaxis(spectra[..., count : len(frequencies) - count], 2, axis)
    return Band(periods, np.sqrt(spectra))


def _compute_cas(angles: Array) -> Array:
    return np.cos(angles) + np.sin(angles)
