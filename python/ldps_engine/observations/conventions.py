"""The properties of a table whose meaning depends on the model."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class TableConventions:
    """The units, layer numbering and optional columns of a table. Unstated units are ""."""

    x_units: str
    y_units: str
    time_units: str
    value_units: NDArray[np.object_]  # one per row
    sigma_units: NDArray[np.object_]  # one per row; "" for those of the value
    bias_units: NDArray[np.object_]  # likewise
    first_layer: int | None  # None if it depends on the model; `layer` is then as in the table
    # By "time" and "cell": the quoted headings of the table's columns.
    headings: dict[str, str]
    # By "time" and "cell": why the column is invalid. Only a model that uses it raises the error.
    errors: dict[str, str]

    def group_rows(self, rows: NDArray[np.bool_]) -> Iterator[tuple[str, str, NDArray[np.bool_]]]:
        """Yield each pair of value and sigma units among `rows`, with the mask of its rows."""
        pairs = zip(self.value_units[rows], self.sigma_units[rows], strict=True)
        for value_units, sigma_units in dict.fromkeys(pairs):
            has_units = (self.value_units == value_units) & (self.sigma_units == sigma_units)
            yield value_units, sigma_units, rows & has_units

    def select_rows(self, indices: NDArray[np.intp]) -> Self:
        """Return the conventions of the rows at `indices`."""
        keys = "value_units", "sigma_units", "bias_units"
        columns: dict[str, Any] = {key: getattr(self, key)[indices] for key in keys}
        return replace(self, **columns)
