"""Interpolation of outputs at fixed positions, at all of their times."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..model.manifest import Manifest
from ..observations import Floats, Observations
from ..observations.resolve import get_output_indices
from ..sensors import locate_from_manifest


class SeriesSensors(NamedTuple):
    """The interpolation weights of the positions at which one output is read."""

    rows: NDArray[np.intp]  # of the observations, one for each position
    cells: NDArray[np.int32]  # (positions, k): indices into the output's values at one time
    weights: Floats  # (positions, k)

    def select(self, position: int) -> "SeriesSensors":
        """Return the sensors of one position."""
        part = slice(position, position + 1)
        return SeriesSensors(self.rows[part], self.cells[part], self.weights[part])

    def read(self, maps: NDArray[Any]) -> Floats:
        """Return the values (..., positions) of `maps` (..., layers, ny, nx), NaN if inactive."""
        values = maps.reshape(*maps.shape[:-3], -1)[..., self.cells]
        readings: Floats = np.where(self.weights != 0, values * self.weights, 0).sum(axis=-1)
        return readings


def locate_series(
    wells: Observations, manifest: Manifest, mask: NDArray[np.bool_] | None
) -> dict[int, SeriesSensors]:
    """Return the sensors of the resolved head rows `wells`, by output index. Times are not used."""
    outputs, layout = np.maximum(get_output_indices(wells, manifest), 0), manifest.state_layout
    start_times = np.array([(*output.times, np.nan)[0] for output in manifest.outputs])
    wells = wells.replace(time=start_times[outputs], covariance=None)
    sensors = locate_from_manifest(wells, manifest, mask)
    series = {}
    for index in np.unique(outputs).tolist():
        rows, map_size = np.flatnonzero(outputs == index), math.prod(layout.blocks[index][1:])
        cells = (sensors.index[rows] - layout.slices[index].start) % map_size
        series[index] = SeriesSensors(rows, cells, sensors.weight[rows].astype(float))
    return series
