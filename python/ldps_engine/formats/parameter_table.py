"""The parameters beside K as the columns of a table, for PEST++ and for `parameters.csv`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..model.grids import Grid
from ..model.layout import ParameterValues
from ..model.manifest import Parameter
from .pest import check_names

_FROM_NORTH = slice(None, None, -1)


def get_active_values(parameter: Parameter, mask: NDArray[np.bool_] | None) -> NDArray[np.bool_]:
    """Return whether each value of `parameter` is used, given the grid's `mask`.

    A per-cell parameter without layers is used wherever any layer is active.
    """
    if parameter.per != "cell" or mask is None:
        return np.ones(parameter.shape, bool)
    return mask if len(mask) == parameter.shape[0] else mask.any(axis=0, keepdims=True)


class ParameterTable:
    """A column for each used value of `parameters`. `rows` orders and so numbers a grid's rows."""

    def __init__(
        self,
        parameters: Sequence[Parameter],
        grid: Grid,
        mask: NDArray[np.bool_] | None,
        rows: slice = _FROM_NORTH,
    ) -> None:
        self.names: list[str] = []
        self._indices: dict[str, NDArray[np.int64]] = {}  # into each flattened parameter
        for parameter in parameters:
            name, indices = parameter.name, np.arange(parameter.size)
            if parameter.per == "model":
                self.names.append(name)
            elif parameter.per == "cell":
                active = get_active_values(parameter, mask)[:, rows]
                indices = indices.reshape(parameter.shape)[:, rows][active]
                cells = np.argwhere(active[:, 0] if grid.mesh else active) + 1
                self.names += ["_".join(map(str, [name, *cell])) for cell in cells.tolist()]
            else:
                self.names += [f"{name}_{parameter.per}{label}" for label in parameter.labels]
            self._indices[name] = indices
        check_names(self.names, "the parameters give several columns")

    def build_row(self, values: ParameterValues) -> NDArray[Any]:
        """Return the value of each column, from the parameters `values` of one sample."""
        blocks = [values[name].ravel()[indices] for name, indices in self._indices.items()]
        return np.concatenate([np.empty(0), *blocks])
