"""Candidate wells: their readings, and the errors that those readings would have."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core import arguments
from ..errors import InputError, ResultWarning
from ..model.archive import Model
from ..model.manifest import Manifest
from ..observations import Floats, Observations
from ..observations.kinds import fold_name
from ..observations.positions import (
    check_time_range,
    get_default_output,
    group_rows,
    parse_times,
    resolve_position_rows,
)
from ..results.ensemble import Ensemble
from ..sensors import locate
from .rows import FIELD, Rows

MAX_DEFAULT_TIMES = 24
MAX_READINGS = 1024  # of one candidate; its errors have a dense covariance
_INDEPENDENT_FRACTION = 0.01  # of the variance of the surrogate's error; a well shares the rest


@dataclass(frozen=True, eq=False)
class Candidates:
    """Candidate i has the `rows` from `bounds[i]` to `bounds[i + 1]`."""

    rows: Rows
    bounds: NDArray[np.intp]
    names: tuple[str, ...]  # "" where a candidate has none
    warnings: tuple[ResultWarning, ...] = ()

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def list_rows(self, indices: Sequence[int]) -> NDArray[np.intp]:
        """Return the indices of the rows of the candidates `indices`."""
        return np.concatenate([np.arange(self.bounds[i], self.bounds[i + 1]) for i in indices])

    def build_covariance(self, rows: NDArray[np.intp], model_error: Floats) -> Floats:
        """Return the error covariance (..., k, k) of the readings `rows` (..., k) of a candidate.

        `model_error` is the standard deviation of the surrogate's error in each of `self.rows`.
        """

        def pair(column: NDArray[Any], operation: np.ufunc) -> NDArray[Any]:
            values: NDArray[Any] = operation(column[rows][..., :, None], column[rows][..., None, :])
            return values

        columns = self.rows
        is_shared = pair(columns.output, np.equal)
        shared_error = pair(model_error, np.multiply) * pair(columns.layer, np.equal)
        shared = pair(columns.bias_sigma, np.multiply) + (1 - _INDEPENDENT_FRACTION) * shared_error
        variance = columns.sigma[rows] ** 2 + _INDEPENDENT_FRACTION * model_error[rows] ** 2
        covariance: Floats = shared * is_shared + variance[..., None] * np.eye(rows.shape[-1])
        return covariance


def build_candidates(
    model: Model,
    post: Ensemble,
    table: Observations | None,
    measure: str | None,
    times: ArrayLike,
    sigma: float | None,
    bias_sigma: float | None,
) -> Candidates:
    """Return the wells of `table`, or every active cell. `rank_wells` documents the arguments."""
    manifest = model.manifest
    existing = Rows.from_observations(post.observations, manifest).select(~post.excluded)
    output = _find_measured_output(measure, manifest, existing)
    times = parse_times(times, manifest.clock)
    _check_reading_times(times, manifest, output)
    schedules = [
        (times if len(times) else _list_default_times(manifest, existing, index))
        if item.times
        else ()
        for index, item in enumerate(manifest.outputs)
    ]
    if table is None:
        candidates = _list_cells(model, output, () if output == FIELD else schedules[output])
    elif not isinstance(table, Observations):
        raise InputError(f"candidates must be Observations, not {type(table).__name__}")
    else:
        if len(times) and not (np.isnan(table.time) & np.isnat(table.date)).all():
            raise InputError(
                "reading times are given, but the candidates have times: give only one"
            )
        candidates = _read_table(table, model, output, schedules)
    rows = candidates.rows
    if len(times) and np.isnan(rows.time).all():
        raise InputError("reading times are given, but the candidates' output has no time axis")
    if (count := int(np.diff(candidates.bounds).max())) > MAX_READINGS:
        raise InputError(f"a candidate has {count:,} readings, and the limit is {MAX_READINGS:,}")
    has_bias = rows.bias_sigma.any()
    for name, value, is_unused in (
        ("sigma", sigma, not np.isnan(rows.sigma).any()),
        ("bias_sigma", bias_sigma, rows.bias_sigma.all()),
    ):
        if value is not None and not 0 <= arguments.parse_real_array(name, value, float) < np.inf:
            raise InputError(f"{name} must be finite and not negative, not {value!r}")
        if value is not None and is_unused:
            raise InputError(f"{name} is given, but every candidate has its own: give only one")
    default_sigma = compute_medians(existing.sigma, existing, rows) if sigma is None else sigma
    default_bias = np.nan_to_num(compute_medians(existing.bias_sigma, existing, rows)) * (
        not has_bias
    )
    rows = replace(
        rows,
        sigma=np.where(np.isnan(rows.sigma), default_sigma, rows.sigma),
        bias_sigma=np.where(
            rows.bias_sigma > 0, rows.bias_sigma, default_bias if bias_sigma is None else bias_sigma
        ),
    )
    if (is_missing := np.isnan(rows.sigma)).any():
        name = get_output_name(manifest, rows.output[is_missing][0])
        raise InputError(
            f"the result has no reading of {name} whose noise a candidate could take: "
            "give --sigma (sigma= in Python), or a sigma column"
        )
    return replace(candidates, rows=rows)


def compute_medians(values: Floats, source: Rows, rows: Rows) -> Floats:
    """Return for each of `rows` the median of the `values` of `source` that have its output."""
    medians = np.full(len(rows), np.nan)
    for output in np.unique(source.output):
        medians[rows.output == output] = np.median(values[source.output == output])
    return medians


def get_output_name(manifest: Manifest, index: int) -> str:
    return "log_k" if index == FIELD else manifest.outputs[index].name


def _find_measured_output(measure: str | None, manifest: Manifest, existing: Rows) -> int:
    """Return the index of `measure`; by default of the spatial output with the most readings."""
    spatial = [index for index, output in enumerate(manifest.outputs) if output.is_spatial]
    if measure is None:
        return max(spatial, key=lambda i: np.count_nonzero(existing.output == i), default=FIELD)
    names = {index: get_output_name(manifest, index) for index in (*spatial, FIELD)}
    for index, name in names.items():
        if fold_name(name) == fold_name(measure):
            return index
    raise InputError(f"measure is '{measure}'; expected one of {', '.join(names.values())}")


def _check_reading_times(times: Floats, manifest: Manifest, output: int) -> None:
    if len(times) and output != FIELD and (item := manifest.outputs[output]).times:
        check_time_range(times.tolist(), item.times, item.name)


def _list_default_times(manifest: Manifest, existing: Rows, output: int) -> Floats:
    """Return the times at which `output` was read, or else its own, thinned to a few."""
    times = np.unique(existing.time[existing.output == output])
    times = times if len(times) else np.array(manifest.outputs[output].times)
    count = min(len(times), MAX_DEFAULT_TIMES)
    return times[np.linspace(0, len(times) - 1, count).round().astype(int)]


def _list_cells(model: Model, output: int, times: ArrayLike) -> Candidates:
    cells, times = Rows.from_active_cells(model, output), np.asarray(times, float)
    count = max(len(times), 1)
    arguments.check_memory(
        64 * count * len(cells), f"{len(cells):,} candidates", "give fewer reading times"
    )
    rows = cells.select(np.arange(len(cells)).repeat(count))
    if len(times):
        rows = replace(rows, time=np.tile(times, len(cells)))
    return Candidates(rows, count * np.arange(len(cells) + 1), ("",) * len(cells))


def _read_table(
    table: Observations, model: Model, output: int, schedules: Sequence[ArrayLike]
) -> Candidates:
    manifest = model.manifest
    if table.covariance is not None or table.is_relative.any():
        raise InputError("candidates take sigma and bias_sigma, and not noise or covariance")
    if output == FIELD:
        table = table.replace(is_head=table.is_head & np.array(table.output, bool))
    name = get_default_output(manifest) if output == FIELD else manifest.outputs[output].name
    # Positions are validated before rows are repeated, so that an error names each row once.
    wells = resolve_position_rows(
        table, manifest, name, [item.times[:1] for item in manifest.outputs]
    )
    locate(wells.replace(sigma=np.ones(len(wells))), model)
    wells = resolve_position_rows(table, manifest, name, schedules)
    groups = group_rows(wells)
    order = np.argsort(groups, kind="stable")
    bounds = np.r_[0, np.cumsum(np.bincount(groups))]
    return Candidates(
        Rows.from_observations(wells, manifest).select(order),
        bounds,
        tuple(wells.name[row] for row in order[bounds[:-1]]),
        tuple(ResultWarning(item.code, f"candidates: {item.message}") for item in wells.warnings),
    )
