"""Modules that map between a site's cells and the raster on which the networks work."""

import torch
from torch import Tensor, nn

from ..core.raster import Raster


class CellsToRaster(nn.Module):
    """`Raster.to_raster` for a batch (n, channels, ny, nx)."""

    pixel_cells: Tensor

    def __init__(self, raster: Raster) -> None:
        super().__init__()
        self.raster = raster
        self.register_buffer("pixel_cells", torch.tensor(raster.pixel_cells), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        if self.raster.is_identity:
            return values
        channels = values.shape[1] * self.raster.level_count
        pixels = values.flatten(2).index_select(2, self.pixel_cells)
        return pixels.reshape(-1, channels, *self.raster.grid.shape[1:])


class RasterToCells(nn.Module):
    """`Raster.to_cells` for a batch, or with `interpolate` the bilinear value at each centre."""

    taps: Tensor
    weights: Tensor

    def __init__(self, raster: Raster, interpolate: bool = False) -> None:
        super().__init__()
        self.raster, self.interpolate = raster, interpolate
        taps = raster.taps if interpolate else raster.cell_pixels
        self.register_buffer("taps", torch.tensor(taps.ravel()), persistent=False)
        self.register_buffer("weights", torch.tensor(raster.tap_weights).float(), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        raster = self.raster
        if raster.is_identity:
            return values
        channels = values.shape[1] // raster.level_count
        cells = values.reshape(-1, channels, len(raster.pixel_cells)).index_select(2, self.taps)
        if self.interpolate:
            cells = (cells.unflatten(2, self.weights.shape) * self.weights).sum(2)
        return cells.reshape(-1, channels, *raster.cell_grid.shape[1:])
