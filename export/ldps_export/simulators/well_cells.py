"""The grid cells in which a synthetic well may be placed."""

import math
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from ldps_engine.model.grids import Grid
from ldps_engine.model.layout import StateLayout
from ldps_engine.model.manifest import Output


class Layout(Protocol):
    """The geometry that well placement needs. `Site` and `ModelLayout` implement it."""

    @property
    def grid(self) -> Grid: ...
    @property
    def outputs(self) -> tuple[Output, ...]: ...
    @property
    def state_layout(self) -> StateLayout: ...
    @property
    def active(self) -> NDArray[np.bool_]: ...
    @property
    def state_mask(self) -> NDArray[np.bool_]: ...


def list_well_cells(grid: Grid, mask: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Return the (layer, row, column) of each cell that is active in `mask`.

    The outermost rows and columns of a structured `grid` are included only if no other cell is
    active.
    """
    interior = mask.copy()
    if mask.shape[1] > 2:
        interior[:, [0, -1]] = False
    if mask.shape[2] > 2 and grid.mesh is None:
        interior[:, :, [0, -1]] = False
    return np.argwhere(interior if interior.any() else mask)


def compute_max_well_count(layout: Layout) -> int:
    """Return how many wells fit in every spatial output; the cell count if there is none."""
    masks = zip(layout.outputs, layout.state_layout.split(layout.state_mask), strict=True)
    return min(
        (len(list_well_cells(layout.grid, mask[0])) for output, mask in masks if output.is_spatial),
        default=math.prod(layout.grid.shape),
    )
