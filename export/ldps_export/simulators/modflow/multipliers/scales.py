"""Which of the parameters' values multiply a number of the input."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ldps_engine.formats.modflow_inputs import Indices
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Parameter

from ...parameters import ParameterSection, list_zone_numbers

NO_DATA = 3e30  # MODFLOW's DNODATA, which marks a cell without a boundary


@dataclass(eq=False)
class Scale:
    """A parameter that multiplies `variable`, in the packages that it selects."""

    parameter: Parameter
    variable: str  # lower case
    offset: int  # of its values among those of all parameters
    zones: NDArray[np.int64] | None
    grid_shape: tuple[int, int, int]
    has_effect: bool = False  # whether it has multiplied a number other than 0

    @property
    def is_per_period(self) -> bool:
        return self.parameter.per == "period"

    @property
    def is_spatial(self) -> bool:
        return self.parameter.per in ("layer", "zone", "cell")

    def get_indices(self, period: int, cells: NDArray[np.integer]) -> NDArray[np.integer]:
        """Return the index of the multiplier of each of `cells` in `period`, or −1 for none.

        `cells` are flat indices in MODFLOW's order, with −1 for a feature that has no cell.
        """
        if self.is_spatial:
            return self._indices_by_cell[cells]
        return np.full(cells.shape, self.offset + (period - 1) * self.is_per_period)

    @cached_property
    def _indices_by_cell(self) -> NDArray[np.int64]:
        parameter = self.parameter
        indices: NDArray[np.int64] = self.offset + np.arange(parameter.size)
        if self.zones is None:
            indices = indices.reshape((*parameter.shape, 1, 1)[:3])
        else:
            indices = np.where(
                self.zones, indices[np.searchsorted(parameter.labels, self.zones)], -1
            )
        return np.append(np.broadcast_to(indices, self.grid_shape)[:, ::-1], -1)


def build_scale(
    name: str,
    section: ParameterSection,
    offset: int,
    grid: Grid,
    period_count: int,
    has_layers: bool,
) -> Scale:
    """`has_layers` is false if the variable has one value for each column of cells, as in RCHA."""
    zones = section.read_zones(grid) if section.per == "zone" else None
    labels: Sequence[int] = range(1, 1 + (period_count if section.per == "period" else grid.layers))
    if zones is not None:
        zones = zones if has_layers else zones[:1]
        labels = list_zone_numbers(zones)
    cell_shape = grid.shape if has_layers else (1, grid.ny, grid.nx)
    parameter = section.build_parameter(name, labels, cell_shape)
    return Scale(parameter, (section.variable or "").lower(), offset, zones, grid.shape)


def stack_indices(scales: Sequence[Scale], period: int, cells: NDArray[np.integer]) -> Indices:
    """Return the indices of the multipliers of `cells`, with a last axis for `scales`."""
    return np.stack([scale.get_indices(period, cells) for scale in scales], -1, dtype=np.int32)


def list_cells(shape: tuple[int, ...]) -> NDArray[np.int64]:
    return np.arange(math.prod(shape)).reshape(shape)


def record_effects(scales: Sequence[Scale], values: NDArray[Any], indices: Indices) -> None:
    """Set `has_effect` of each of `scales` that multiplies one of `values` other than 0."""
    for scale, is_scaled in zip(scales, np.moveaxis(indices >= 0, -1, 0), strict=True):
        scale.has_effect |= bool((is_scaled & (values != 0)).any())
