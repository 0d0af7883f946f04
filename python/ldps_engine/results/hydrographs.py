"""Each sample's prediction at all times of an output, at the positions that are observed."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..errors import ResultWarning
from ..model.archive import Model
from ..model.manifest import Manifest
from ..observations import Observations
from ..observations.resolve import get_output_indices
from .series import locate_series

Values = NDArray[np.float32]

NO_SERIES = -1
MAX_VALUES_PER_SAMPLE = 2**18  # of all series together: 1 MiB
_CHUNK_VALUES = 2**22  # of the surrogate's results that are held at a time


@dataclass(frozen=True, eq=False)
class Hydrographs:
    """The predictions at all of an output's `times`: one series for each observed position.

    Attributes:
        row_series: The index of each observation's series, (n,); −1 if it has none.
        values: The predictions (samples, times) of each series.
    """

    row_series: NDArray[np.int64]
    values: tuple[Values, ...]

    @property
    def first_rows(self) -> NDArray[np.intp]:
        """The index of each series' first observation, which has its position and output."""
        return _find_first_rows(self.row_series)

    def map_values(self, function: Callable[[Values], Values]) -> "Hydrographs":
        """Return the same series, with `function` applied to the values of each."""
        return Hydrographs(self.row_series, tuple(map(function, self.values)))


@dataclass(frozen=True, eq=False)
class HydrographSelection:
    """The series of a set of observations, which depend on no sample."""

    wells: Observations
    row_series: NDArray[np.int64]
    value_count: int = 0  # per sample
    warnings: tuple[ResultWarning, ...] = ()


def select_hydrographs(
    wells: Observations, manifest: Manifest, is_enabled: bool = True
) -> HydrographSelection:
    """Number the distinct positions, layers and outputs of the resolved `wells` that have times.

    Series are in the order of their first rows. Those beyond `MAX_VALUES_PER_SAMPLE` are omitted,
    and so are all unless `is_enabled`.
    """
    row_series = np.full(len(wells), NO_SERIES)
    rows = np.flatnonzero(~np.isnan(wells.time))
    if not (is_enabled and len(rows)):
        return HydrographSelection(wells, row_series)
    outputs = np.maximum(get_output_indices(wells, manifest), 0)
    columns = outputs, np.maximum(wells.layer, 0), wells.cell, wells.x, wells.y
    keys = np.nan_to_num(np.column_stack(columns)[rows], nan=np.inf)
    _, first_indices, groups = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    series = np.argsort(np.argsort(first_indices))[groups]
    time_counts = np.array([len(output.times) for output in manifest.outputs])
    totals = np.cumsum(time_counts[outputs[rows[np.sort(first_indices)]]])
    series_count = int(np.searchsorted(totals, MAX_VALUES_PER_SAMPLE, side="right"))
    row_series[rows] = np.where(series < series_count, series, NO_SERIES)
    if series_count == len(totals):
        return HydrographSelection(wells, row_series, int(totals[-1]))
    message = (
        f"hydrographs are stored for the first {series_count:,} of {len(totals):,} positions, as "
        f"they are limited to {MAX_VALUES_PER_SAMPLE:,} values a sample; every row is still fitted"
    )
    warning = ResultWarning("hydrograph_limit", message)
    return HydrographSelection(wells, row_series, MAX_VALUES_PER_SAMPLE, (warning,))


def compute_hydrographs(
    selection: HydrographSelection,
    model: Model,
    theta: Values,
    run_surrogate: Callable[[Values], Values],
) -> Hydrographs | None:
    """Predict the selected series for the samples `theta`; None if there are no series.

    `run_surrogate` maps rows of θ to rows in `manifest.surrogate_layout`. Its temporal coefficients
    are interpolated at the wells before they are expanded, so no state is formed.
    """
    if not len(first_rows := _find_first_rows(selection.row_series)):
        return None
    manifest, layout = model.manifest, model.manifest.surrogate_layout
    wells = selection.wells.select_rows(first_rows)
    outputs = np.maximum(get_output_indices(wells, manifest), 0)
    series_by_output = locate_series(wells, manifest, model.arrays.get("mask"))
    values = {
        index: np.empty(
            (len(series.rows), len(theta), len(manifest.outputs[index].times)), np.float32
        )
        for index, series in series_by_output.items()
    }
    chunk_size = max(1, _CHUNK_VALUES // layout.size)
    for start in range(0, len(theta), chunk_size):
        results = run_surrogate(theta[start : start + chunk_size])
        for index, series in series_by_output.items():
            basis = model.arrays.get(f"time_basis_{index}")  # a native model has no modes
            # One product per sample, so that a sample's values do not depend on its chunk.
            for sample, result in enumerate(results[:, layout.slices[index]], start):
                coefficients = series.read(result.reshape(layout.blocks[index])).T
                values[index][:, sample] = coefficients if basis is None else coefficients @ basis
    iterators = {index: iter(block) for index, block in values.items()}
    return Hydrographs(selection.row_series, tuple(next(iterators[index]) for index in outputs))


def _find_first_rows(row_series: NDArray[np.int64]) -> NDArray[np.intp]:
    series, first_rows = np.unique(row_series, return_index=True)
    return first_rows[series != NO_SERIES]
