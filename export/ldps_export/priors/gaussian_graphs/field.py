"""A variogram's field on a site's cells: the choice of its factor, and its layers."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...core.raster import Indices, Raster
from ..base import Array
from ..variogram import VariogramPrior
from .builder import GraphBuilder
from .dense import build_dense_factor, extend_dense_factor
from .factor import LEADING_RANK, Components, Factor, Kernel, decompose_symmetric
from .sequential import build_sequential_factor, order_coarse_to_fine
from .spectral import build_spectral_factor

MAX_DENSE_POINTS = 1024
MAX_DENSE_LENGTHS = 16  # with more distinct lengths, a dense factor has fewer points
MAX_SPECTRAL_RATIO = 6  # of a spectral factor's latent size to the cells of a layer


@dataclass(frozen=True, eq=False)
class NuggetFactor:
    """`factor` plus independent noise, which would weaken the screening that kriging relies on."""

    factor: Factor
    point_count: int
    nugget: float

    @property
    def latent_size(self) -> int:
        return self.factor.latent_size + self.point_count

    @property
    def components(self) -> Components:
        return self.factor.components

    def add_nodes(self, graph: GraphBuilder, z: str, layer_count: int) -> str:
        size = self.factor.latent_size
        values = self.factor.add_nodes(graph, graph.add_slice(z, 0, size), layer_count)
        noise = graph.add_slice(z, size, self.point_count)
        return graph.add_node(
            "Add",
            graph.add_node("Mul", values, math.sqrt(1 - self.nugget)),
            graph.add_node("Mul", noise, math.sqrt(self.nugget)),
        )


@dataclass(frozen=True, eq=False)
class StandardField:
    """A field of zero mean and unit variance with a variogram's correlation.

    Its layers are the raster's: stacked cells have one for each level. Each has a value at every
    point, which is the centre of a cell that is active in some layer.

    Attributes:
        factor: Correlates the points of a layer.
        mixing: A factor of the layers' correlation matrix, with columns of decreasing norm.
        point_count: The number of points.
        cell_layers: The layer of each cell, flattened.
        cell_points: The point of each cell, flattened, or −1 if its centre is not a point.
    """

    factor: Factor
    mixing: Array
    point_count: int
    cell_layers: Indices
    cell_points: Indices

    @property
    def latent_size(self) -> int:
        return len(self.mixing) * self.factor.latent_size

    def compute_leading_directions(self) -> Array:
        """Return orthonormal rows in the latent space: those that vary the field most."""
        variances, directions = self.factor.components
        products = np.outer(np.square(self.mixing).sum(axis=0), variances)
        order = np.argsort(-products, axis=None, kind="stable")[:LEADING_RANK]
        layers, indices = np.unravel_index(order, products.shape)
        basis = np.zeros((len(order), len(self.mixing), self.factor.latent_size))
        basis[np.arange(len(order)), layers, : directions.shape[1]] = directions[indices]
        return basis.reshape(len(order), -1)

    def add_nodes(self, graph: GraphBuilder, z: str, mean: Array, std: Array) -> str:
        """Map `z` (batch, latent_size) to `mean` + `std` · field, as (batch, cells).

        A cell without a point gets `mean`.
        """
        layer_count = len(self.mixing)
        z = graph.add_reshape(z, layer_count, self.factor.latent_size)
        if not np.array_equal(self.mixing, np.eye(layer_count)):
            z = graph.add_node("MatMul", self.mixing, z)
        values = self.factor.add_nodes(graph, z, layer_count)
        values = graph.add_reshape(values, layer_count * self.point_count)
        indices = self.cell_layers * self.point_count + self.cell_points.clip(min=0)
        if not np.array_equal(indices, np.arange(layer_count * self.point_count)):
            values = graph.add_node("Gather", values, indices, axis=1)
        scaled = graph.add_node("Mul", values, np.where(self.cell_points < 0, 0.0, std))
        return graph.add_node("Add", scaled, mean)


def build_standard_field(
    variogram: VariogramPrior, raster: Raster, grid_layer_count: int
) -> StandardField:
    """Return the field of `variogram` on `grid_layer_count` layers of the cells of `raster`."""
    grid, is_active = raster.cell_grid, raster.cell_mask.any(axis=0).ravel()
    x, y = (centers.ravel() for centers in grid.compute_cell_centers())
    centers = variogram.remove_anisotropy(x - x.mean(), y - y.mean()).T
    levels = np.zeros(len(x), np.int64)
    point_cells, active_points = np.flatnonzero(is_active), np.arange(is_active.sum())
    if raster.level_count > 1:
        levels = raster.cell_pixels // (raster.grid.ny * raster.grid.nx)
        _, first_indices, active_points = np.unique(
            (x + 1j * y)[is_active], return_index=True, return_inverse=True
        )
        point_cells = point_cells[first_indices]
    cell_points = np.full(len(x), -1)
    cell_points[is_active] = active_points

    layer_count = grid_layer_count * raster.level_count
    mixing: NDArray[np.float64] = np.eye(layer_count)
    if variogram.layer_correlation:
        values, vectors = decompose_symmetric(variogram.compute_layer_correlation(layer_count))
        mixing = vectors * np.sqrt(values)
    return StandardField(
        _build_factor(Kernel(variogram), raster, centers[point_cells], point_cells),
        mixing,
        len(point_cells),
        np.add.outer(np.arange(grid_layer_count) * raster.level_count, levels).ravel(),
        np.tile(cell_points, grid_layer_count),
    )


def _build_factor(kernel: Kernel, raster: Raster, points: Array, cells: Indices) -> Factor:
    """Return the most accurate factor on `points` whose cost is linear in their number."""
    nugget, grid = kernel.variogram.nugget, raster.cell_grid
    dense_count = MAX_DENSE_POINTS // (1 if len(kernel.lengths) <= MAX_DENSE_LENGTHS else 4)
    if len(points) <= dense_count:
        return build_dense_factor(kernel, points, nugget)
    if grid.is_regular:
        spectral_factor = build_spectral_factor(kernel, grid, cells)
        max_size = MAX_SPECTRAL_RATIO * grid.ny * grid.nx
        if spectral_factor and spectral_factor.latent_size <= max_size:
            return spectral_factor
    order = order_coarse_to_fine(points)
    knots = points[order[:dense_count]]
    knot_factor = build_dense_factor(kernel, knots, 0)
    factor: Factor | None = extend_dense_factor(kernel, points, knots, knot_factor)
    factor = factor or build_sequential_factor(kernel, points, order, knot_factor)
    return NuggetFactor(factor, len(points), nugget) if nugget else factor
