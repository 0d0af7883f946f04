"""The heads of dry cells under `dry_cells = "water-table"`."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..base import NO_DATA_THRESHOLD, Array, Mask
from .run import DRY_HEAD
from .simulation import Simulation


class CellStacks(NamedTuple):
    """Which cell lies on which, by flat index in MODFLOW's order."""

    active: Mask
    pairs_by_level: list[NDArray[np.int64]]  # (2, n) of upper and lower cells; the deepest first

    @classmethod
    def from_simulation(cls, simulation: Simulation) -> Self:
        grid, active = simulation.grid, simulation.mask.ravel()
        if simulation.connections and grid.mesh and grid.mesh.levels:
            pairs = simulation.connections.find_stacked_pairs()
            levels = np.take(grid.mesh.levels, pairs[0])
            return cls(active, [pairs[:, levels == level] for level in np.unique(levels)[::-1]])
        cells = np.arange(active.size).reshape(grid.layers, -1)
        return cls(active, [cells[layer : layer + 2] for layer in reversed(range(grid.layers - 1))])

    def fill_dry_cells(self, heads: Array) -> Array:
        """Return `heads` (times, ...), with the head of the first wet cell below in each dry cell.

        A cell that lies on several takes the highest of their heads.
        """
        values = np.where(self.active, heads.reshape(len(heads), -1), DRY_HEAD).T
        is_dry = values < -NO_DATA_THRESHOLD
        for upper, lower in self.pairs_by_level:
            np.maximum.at(values, upper, np.where(is_dry[upper], values[lower], DRY_HEAD))
        return values.T.reshape(heads.shape)

    def fill_missing_heads(self, heads: Array) -> Array:
        """As `fill_dry_cells`, for the `heads` of one time, in which NaN marks a dry cell."""
        [filled] = self.fill_dry_cells(np.nan_to_num(heads, nan=DRY_HEAD)[None])
        return np.where(filled < -NO_DATA_THRESHOLD, np.nan, filled)
