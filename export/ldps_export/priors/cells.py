"""A prior on a site's cells: fields on the raster, with a mean and a scale for each cell."""

from dataclasses import dataclass, replace

import numpy as np

from ldps_engine.errors import InputError
from ldps_engine.model.manifest import Field

from ..core.raster import Raster
from .base import Array, BasePrior, FieldSampler, Split
from .stack import find_nearest_active_indices
from .variogram import VariogramPrior

MEAN_FIELD_COUNT = 64  # from which the mean of a cell that shares a pixel is estimated
MIN_MEAN_Z_SCORE = 5  # a smaller difference of means may be sampling error, and would blur facies
MAX_Z_SCORE = 6  # of ln K below its mean; a draw exceeds it in one cell of 10⁹


@dataclass(frozen=True, eq=False)
class CellPrior:
    """field = offset + scale · raster.to_cells(raster field). Networks learn the raster field."""

    prior: BasePrior
    raster: Raster
    unknown: Field
    offset: Array | None = None  # of a logarithmic field
    scale: Array | None = None  # of a linear field

    @property
    def is_identity(self) -> bool:
        adjustments = self.offset, self.scale, self.min_raster_value
        return self.raster.is_identity and all(value is None for value in adjustments)

    @property
    def min_raster_value(self) -> float | None:
        """The bound that keeps a learned decoder of a variogram's linear K positive, or None."""
        if not (isinstance(self.prior, VariogramPrior) and self.unknown.transform == "linear"):
            return None
        bounds = np.array(self.prior.geometric_mean or 1.0) * np.exp(-MAX_Z_SCORE * self.prior.sd)
        return max(float(bounds.min()), float(np.finfo(np.float32).tiny))

    def create_sampler(self, split: Split, on_raster: bool = False) -> FieldSampler:
        """Return a function that draws the fields of `split`, on the cells or on the raster."""
        raster, is_on_cells = self.raster, self.prior.is_on_cells()
        grid, mask = (
            (raster.cell_grid, raster.cell_mask) if is_on_cells else (raster.grid, raster.mask)
        )
        draw = self.prior.create_sampler(grid, self.unknown, split, None if mask.all() else mask)
        if on_raster != is_on_cells:
            return draw
        convert = self.to_raster if on_raster else self.to_cells
        return lambda rng, index: convert(draw(rng, index))

    def to_cells(self, raster_fields: Array) -> Array:
        fields = self.raster.to_cells(raster_fields)
        fields = fields if self.scale is None else fields * self.scale
        return fields if self.offset is None else fields + self.offset

    def to_raster(self, fields: Array) -> Array:
        """Return a raster field whose `to_cells` is `fields`, unless cells share a pixel."""
        fields = fields if self.offset is None else fields - self.offset
        return self.raster.to_raster(fields if self.scale is None else fields / self.scale)


def build_cell_prior(
    prior: BasePrior, raster: Raster, unknown: Field, original_field: Array | None
) -> CellPrior:
    """Return `prior` on the cells of `raster`. `original_field` is the simulation's own K."""
    if prior.is_on_cells() and not raster.is_identity:
        if getattr(prior, "mirror", ()):
            raise InputError("`prior.mirror` needs a regular grid")
        return _fit_cell_means(CellPrior(prior, raster, unknown))
    if not (isinstance(prior, VariogramPrior) and prior.mean == "model"):
        return CellPrior(prior, raster, unknown)
    if original_field is None:
        raise InputError(
            '`prior.mean = "model"` needs a MODFLOW simulation; give `prior.geometric_mean`'
        )
    if not (unknown.to_k(original_field[raster.cell_mask]) > 0).all():
        raise InputError('`prior.mean = "model"` needs a positive K in every active cell')
    mean = original_field[find_nearest_active_indices(raster.cell_mask)]
    if unknown.transform == "linear":
        return CellPrior(prior, raster, unknown, scale=np.ascontiguousarray(mean))
    return CellPrior(prior, raster, unknown, offset=np.ascontiguousarray(mean))


def _fit_cell_means(cell_prior: CellPrior) -> CellPrior:
    """Give a cell its own mean where it differs from that of the cell that its pixel represents.

    Otherwise a feature that is narrower than a pixel, such as a fault, would vanish from the prior.
    """
    raster, is_linear = cell_prior.raster, cell_prior.unknown.transform == "linear"
    draw, rng = cell_prior.create_sampler("train"), np.random.default_rng(0)
    count = cell_prior.prior.count_fields(raster.cell_grid, "train") or MEAN_FIELD_COUNT
    indices = range(min(count, MEAN_FIELD_COUNT))
    fields = np.stack([draw(rng, index) for index in indices])
    if is_linear:
        fields = np.log(fields.clip(min=np.finfo(np.float32).tiny))
    differences = fields - raster.to_cells(raster.to_raster(fields))
    mean, standard_error = differences.mean(axis=0), differences.std(axis=0) / len(fields) ** 0.5
    is_significant = raster.cell_mask & (np.abs(mean) > MIN_MEAN_Z_SCORE * standard_error)
    if not is_significant.any():
        return cell_prior
    offset = np.where(is_significant, mean, 0)
    if is_linear:
        return replace(cell_prior, scale=np.exp(offset))
    return replace(cell_prior, offset=offset)
