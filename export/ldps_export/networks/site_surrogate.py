"""The surrogate of a site: any simulator, grid, parameters and outputs around one backbone."""

import math
from collections.abc import Callable, Sequence

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from ldps_engine.model.layout import ParameterLayout, StateLayout
from ldps_engine.model.manifest import Output

from ..core.raster import Raster
from .cells import CellsToRaster, RasterToCells
from .shapes import Shape

MAX_SCALAR_CHANNELS = 32  # more scalar parameters are projected onto this many input channels
SERIES_FEATURE_COUNT = 16  # spatial integrals from which outputs with no position are predicted
SERIES_HIDDEN_SIZE = 64


class _SeriesHead(nn.Module):
    """Predicts values with no position from learned spatial integrals of raster features."""

    def __init__(self, pixel_count: int, scalar_count: int, output_size: int) -> None:
        super().__init__()
        self.gain = pixel_count**-0.5
        self.weights = nn.Parameter(torch.full((SERIES_FEATURE_COUNT, pixel_count), self.gain))
        input_size = SERIES_FEATURE_COUNT + scalar_count
        self.linear = nn.Linear(input_size, output_size)
        self.hidden = nn.Linear(input_size, SERIES_HIDDEN_SIZE)
        self.project = nn.Linear(SERIES_HIDDEN_SIZE, output_size, bias=False)

    def forward(self, features: Tensor, scalars: Sequence[Tensor]) -> Tensor:
        integrals = (features.flatten(2) * (self.gain * self.weights)).sum(2)
        x = torch.cat([integrals, *scalars], 1)
        return self.linear(x) + self.project(self.hidden(x).tanh())


class SiteSurrogate(nn.Module):
    """Maps θ to each output in physical units, as coefficients of its temporal modes if it has any.

    The backbone takes standardised layers on the raster, with a constant channel for each scalar
    parameter, and returns standardised anomalies. Each cell has its own mean and scale, so the
    network is independent of the datum and the units, and exact in fixed-head cells.

    Args:
        build_backbone: Returns the backbone for an input shape and a number of output channels.
        raster: The raster of the site's grid.
        parameter_layout: The layout of θ.
        outputs: The outputs, with their numbers of modes.
        active: The active values of the result, in the layout that `outputs` define.
        field_scale: The magnitude of each cell's K, if the field is linear and has a given mean.
    """

    field_active: Tensor
    active: Tensor
    field_mean: Tensor
    field_gain: Tensor
    typical: Tensor  # mean of each value of the result
    spread: Tensor  # its standard deviation
    weight: Tensor  # its weight in the loss

    def __init__(
        self,
        build_backbone: Callable[[Shape, int], nn.Module],
        raster: Raster,
        parameter_layout: ParameterLayout,
        outputs: Sequence[Output],
        active: Tensor,
        field_scale: ArrayLike | None = None,
    ) -> None:
        super().__init__()
        grid, parameters = raster.cell_grid, parameter_layout.parameters
        self.parameter_layout, self.outputs = parameter_layout, outputs
        self.layout = StateLayout.from_outputs(grid, outputs, use_modes=True)
        self.field_scale = torch.tensor(1.0 if field_scale is None else field_scale).float()
        self.to_raster = CellsToRaster(raster)
        self.to_cells = RasterToCells(raster, interpolate=True)
        sizes = [
            (math.prod(block), output.is_spatial)
            for block, output in zip(self.layout.blocks, outputs, strict=True)
        ]
        spatial_size = sum(size for size, is_spatial in sizes if is_spatial)
        series_size = self.layout.size - spatial_size
        self.spatial_channels = spatial_size // (grid.ny * grid.nx) * raster.level_count

        scalar_count = sum(p.size for p in parameters if p.per != "cell")
        layers = grid.layers + sum(p.shape[0] for p in parameters if p.per == "cell")
        channels = layers * raster.level_count + min(scalar_count, MAX_SCALAR_CHANNELS)
        self.network = build_backbone(
            (channels, raster.grid.ny, raster.grid.nx),
            self.spatial_channels + SERIES_FEATURE_COUNT * (series_size > 0),
        )
        self.embed_scalars = (
            nn.Linear(scalar_count, MAX_SCALAR_CHANNELS)
            if scalar_count > MAX_SCALAR_CHANNELS
            else nn.Identity()
        )
        pixel_count = raster.grid.ny * raster.grid.nx
        self.series = _SeriesHead(pixel_count, scalar_count, series_size) if series_size else None

        self.register_buffer("field_active", torch.tensor(raster.cell_mask), persistent=False)
        self.register_buffer("active", active, persistent=False)
        for name in "field_mean", "field_gain":
            self.register_buffer(name, torch.ones(grid.shape))
        for name in "typical", "spread", "weight":
            self.register_buffer(name, torch.ones(self.layout.shape))

    def fit_normalization(self, theta: Tensor, targets: Tensor) -> None:
        """Set the scaling from (`theta`, `targets`); inactive cells must hold a finite constant."""
        fields = self._get_field(theta)
        self.field_mean.copy_(fields.mean(0))
        anomalies = (fields - self.field_mean) / self.field_scale
        field_std = self.field_scale * anomalies.square().mean((0, 2, 3)).sqrt()[:, None, None]
        self.field_gain.copy_(torch.where(self.field_active & (field_std > 0), 1 / field_std, 0))
        std, mean = torch.std_mean(targets, dim=0)
        self.spread.copy_(std)
        self.typical.copy_(mean)
        arrays = self.typical, self.spread, self.weight, self.active
        for typical, spread, weight, active in zip(*map(self.layout.split, arrays), strict=True):
            for mode, is_active in zip(typical, active, strict=True):
                mode.copy_(mode.where(is_active, mode[is_active].mean()))
            # Readings at many times average their noise, and so resolve modes of little variance.
            # These therefore get more weight than their variance would give them.
            mode_std = spread.flatten(1).norm(dim=1)[:, None, None, None]
            weight.copy_(active * (mode_std + 0.01 * mode_std.max()).rsqrt())
            # All outputs have equal weight, regardless of their units.
            weight /= (weight * spread).norm() * len(self.outputs) ** 0.5

    def forward(self, theta: Tensor) -> Tensor:
        images, scalars = [(self._get_field(theta) - self.field_mean) * self.field_gain], []
        layout = self.parameter_layout
        for parameter, columns in zip(layout.parameters, layout.slices[1:], strict=True):
            values = (theta[:, columns] - math.log(parameter.geometric_mean)) / parameter.sd_ln
            if parameter.per == "cell":
                images.append(values.unflatten(1, parameter.shape))
            else:
                scalars.append(values)
        x = self.to_raster(_concatenate(images))
        if scalars:
            channels = self.embed_scalars(_concatenate(scalars))[:, :, None, None]
            x = torch.cat([x, channels.expand(-1, -1, *x.shape[2:])], 1)
        features = self.network(x)
        if self.series is None:
            return self.typical + self.spread * self.to_cells(features)
        return self.typical + self.spread * self._join_outputs(features, scalars)

    def compute_loss(self, theta: Tensor, target: Tensor) -> Tensor:
        """Return the batch mean of the rms error, relative to the outputs' standard deviation.

        The error is not squared, which gives rare fields less weight.
        """
        return ((self(theta) - target) * self.weight).flatten(1).norm(dim=1).mean()

    def _get_field(self, theta: Tensor) -> Tensor:
        layout = self.parameter_layout
        if not layout.parameters:
            return theta
        return theta[:, layout.slices[0]].unflatten(1, layout.grid.shape)

    def _join_outputs(self, features: Tensor, scalars: Sequence[Tensor]) -> Tensor:
        """Return the flat anomalies of outputs of which some have no position."""
        assert self.series is not None
        sources = {False: self.series(features[:, self.spatial_channels :], scalars)}
        if self.spatial_channels:
            sources[True] = self.to_cells(features[:, : self.spatial_channels]).flatten(1)
        parts, starts = [], {False: 0, True: 0}
        for output, block in zip(self.outputs, self.layout.blocks, strict=True):
            start = starts[output.is_spatial]
            starts[output.is_spatial] += math.prod(block)
            parts.append(sources[output.is_spatial][:, start : starts[output.is_spatial]])
        return _concatenate(parts)


def _concatenate(tensors: list[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(tensors, 1)
