"""The data of a ranking of wells, from which its text, file and figure are derived."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import ResultWarning
from ..observations import Floats
from ..results.ensemble import Ensemble


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Ranking:
    """The base class of `DataWorth`, which documents the fields and adds output."""

    forecast: str
    reading_description: str
    units: str
    std: float
    columns: dict[str, NDArray[Any]]
    selected: tuple[int, ...]
    set_reductions: Floats
    set_confirmed: tuple[float, float] | None
    sample_count: int
    posterior: Ensemble
    position: tuple[float, float] | None
    is_every_cell: bool
    warnings: tuple[ResultWarning, ...]

    @property
    def reduction(self) -> Floats:
        """The column "variance_reduction": the fraction that each candidate alone removes."""
        return self.columns["variance_reduction"]

    def format_label(self, row: int) -> str:
        """Return the name of the candidate in `row`, or else its cell or its position."""
        name, x, y, cell, layer = (
            self.columns[key][row] for key in ("name", "x", "y", "cell", "layer")
        )
        label = f"cell {cell}" if np.isnan(x) or self.is_every_cell else f"({x:.8g}, {y:.8g})"
        has_layers = self.posterior.manifest.grid.level_count > 1
        return str(name) or label + f", layer {layer + 1}" * has_layers
