"""Rows of observations as plain columns, which can exceed a table's limit and can be joined."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._runtime import MAX_ROWS
from ..engine import Engine
from ..model.archive import Model
from ..model.grids import fill_inactive_cells
from ..model.layout import ParameterValues
from ..model.manifest import Manifest
from ..observations import Floats, Observations
from ..observations.resolve import get_output_indices
from ..sensors import locate

FIELD = -1  # the output index of a log_k row
_CHUNK_VALUES = 2**23  # of the states and readings that are in memory at a time


@dataclass(frozen=True, eq=False)
class Rows:
    """Resolved observations without their values. The columns are those of `Observations`."""

    output: NDArray[np.int64]  # an index into the model's outputs, or `FIELD`
    x: Floats
    y: Floats
    cell: NDArray[np.int64]
    layer: NDArray[np.int64]
    time: Floats
    sigma: Floats
    bias_sigma: Floats

    @classmethod
    def from_observations(cls, wells: Observations, manifest: Manifest) -> Self:
        """`wells` must be resolved against `manifest`."""
        output = np.where(wells.is_head, np.maximum(get_output_indices(wells, manifest), 0), FIELD)
        return cls(output, *(getattr(wells, field.name) for field in fields(cls)[1:]))

    @classmethod
    def from_active_cells(cls, model: Model, output: int) -> Self:
        """Return a row for each active cell of `output`, in MODFLOW's order, with no time or σ."""
        grid = model.manifest.grid
        layer_count = grid.layers if output == FIELD else model.manifest.outputs[output].layers
        mask = model.arrays.get("mask", np.ones(grid.shape, bool)).reshape(grid.shape)
        if layer_count != grid.layers:
            mask = np.broadcast_to(mask.any(axis=0), (layer_count, grid.ny, grid.nx))
        layer, index = np.nonzero(mask[:, ::-1].reshape(layer_count, -1))
        blank = np.full(len(layer), np.nan)
        layer = layer if layer_count > 1 else np.full(len(layer), -1)
        outputs = np.full(len(layer), output)
        return cls(outputs, blank, blank, index + 1, layer, blank, blank, np.zeros(len(layer)))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(
            *(np.concatenate([getattr(part, f.name) for part in parts]) for f in fields(cls))
        )

    def __len__(self) -> int:
        return len(self.output)

    def select(self, indices: NDArray[Any] | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[indices] for field in fields(self)))

    def to_observations(self, manifest: Manifest, value: ArrayLike, **others: Any) -> Observations:
        """Return the rows with the readings `value`. `others` replace or add arguments."""
        names = [*(output.name for output in manifest.outputs), ""]  # the last for `FIELD`
        columns: dict[str, Any] = {
            "x": self.x,
            "y": self.y,
            "sigma": self.sigma,
            "kind": np.where(self.output == FIELD, "log_k", "head").tolist(),
            "output": [names[index] for index in self.output],
            "layer": np.where(self.layer < 0, np.nan, self.layer),
            "time": self.time,
            "cell": np.where(self.cell > 0, self.cell, np.nan),
            "bias_sigma": self.bias_sigma,
        }
        return Observations(value=value, **columns | others)


class Readout:
    """The observation operator of `rows`, on the concatenation of a state and a field."""

    def __init__(self, rows: Rows, model: Model) -> None:
        indices, weights = [], []
        for start in range(0, len(rows), MAX_ROWS):
            part = rows.select(slice(start, start + MAX_ROWS))
            sensors = locate(
                part.to_observations(model.manifest, np.ones(len(part)), sigma=1), model
            )
            offsets = np.where(sensors.is_head, 0, model.manifest.state_layout.size)
            indices.append(sensors.index + offsets[:, None])
            weights.append(sensors.weight)
        index, weight = np.concatenate(indices), np.concatenate(weights)
        # A row that reads one cell at one time has a single weight that is not zero.
        order = np.argsort(weight == 0, axis=1, kind="stable")
        order = order[:, : np.count_nonzero(weight, axis=1).max()]
        self._index, self._weight = (np.take_along_axis(a, order, 1) for a in (index, weight))

    def __len__(self) -> int:
        return len(self._index)

    def read(self, vectors: NDArray[np.float32]) -> Floats:
        """Return the readings (n, rows) of `vectors` from `iter_vectors`."""
        readings = np.zeros((len(vectors), len(self)))
        for index, weight in zip(self._index.T, self._weight.T.astype(float), strict=True):
            readings += vectors[:, index] * weight
        return readings


def iter_vectors(
    engine: Engine, samples: NDArray[np.float32], parameters: ParameterValues, reading_count: int
) -> Iterator[tuple[slice, NDArray[np.float32]]]:
    """Yield ranges of `samples`, each with its states and fields as one vector a sample."""
    size = engine.model.manifest.state_layout.size + samples[0].size + reading_count
    chunk_size, mask = max(1, _CHUNK_VALUES // size), engine.model.arrays.get("mask")
    for start in range(0, len(samples), chunk_size):
        chunk = slice(start, start + chunk_size)
        log_k = samples[chunk] if mask is None else fill_inactive_cells(samples[chunk], mask)
        states = engine.forward(log_k, {name: values[chunk] for name, values in parameters.items()})
        yield chunk, np.nan_to_num(np.hstack([a.reshape(len(a), -1) for a in (states, log_k)]))
