"""The forecast whose variance new wells are to reduce."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core import arguments
from ..errors import InputError
from ..formats.parameter_table import get_active_values
from ..model.archive import Model
from ..model.layout import ParameterValues
from ..observations import Floats, Observations
from ..observations.kinds import fold_name
from ..observations.positions import compute_cell_positions
from ..observations.resolve import resolve_observations
from ..results.ensemble import Ensemble
from ..results.time_labels import format_time
from .candidates import get_output_name
from .rows import FIELD, Readout, Rows

ForecastFunction = Callable[[NDArray[np.float32], ParameterValues], ArrayLike]
_MAX_LISTED_WELLS = 20


@dataclass(frozen=True)
class Target:
    """A forecast. One that has several values is scored by the mean of their variances.

    Attributes:
        name: An output of the model, "log_k", a parameter, whose logarithm is taken, or the name
            of a well in the result. With `function`, any label.
        time: The simulation time, or a date. Default: the output's last time.
        x: The x coordinate. An output with no `x` and `y` or `cell` is taken in all active cells.
        y: The y coordinate.
        cell: The cell's number within its layer, from 1.
        layer: The layer, from 0. Without a position, the default is every layer.
        function: Computes the forecast in place of the model, as `function(log_k, parameters)` of
            n samples, in the shapes of `Posterior`. It returns (n,) or (n, values), with NaN for a
            sample that has none. The position then only marks the map.
        units: The units of the values of `function`.
    """

    name: str
    time: Any = None
    x: float | None = None
    y: float | None = None
    cell: int | None = None
    layer: int | None = None
    function: ForecastFunction | None = None
    units: str = "1"

    @property
    def has_position(self) -> bool:
        return (self.x, self.y, self.cell) != (None, None, None)


@dataclass(frozen=True, eq=False)
class ResolvedTarget:
    """A forecast as rows of the model's outputs, or as a function of the samples."""

    label: str
    units: str = "1"
    readout: Readout | None = None
    function: ForecastFunction | None = None
    position: tuple[float, float] | None = None
    is_external: bool = False  # whether a sample may cost a simulator's run

    def call_function(self, samples: NDArray[np.float32], parameters: ParameterValues) -> Floats:
        """Return `function` of the samples, as (n, values)."""
        assert self.function is not None
        values = np.asarray(self.function(samples, parameters), float)
        if not values.size or values.shape[:1] != samples.shape[:1]:
            raise InputError(
                f"the forecast's function returned the shape {values.shape}; "
                f"expected ({len(samples)},) or ({len(samples)}, values)"
            )
        return values.reshape(len(samples), -1)


def resolve_target(target: Target, model: Model, post: Ensemble) -> ResolvedTarget:
    """Raises `InputError` if the name, the position or the time does not fit `model`."""
    manifest, key = model.manifest, fold_name(target.name)
    if (target.x is None) != (target.y is None) or (target.x is not None and target.cell):
        raise InputError("the forecast's position is x and y together, or cell")
    if target.function is not None:
        position = _get_position(model, target.x, target.y, target.cell)
        return ResolvedTarget(
            target.name, target.units, None, target.function, position, is_external=True
        )
    for index in (*range(len(manifest.outputs)), FIELD):
        if fold_name(get_output_name(manifest, index)) == key:
            return _resolve_output(target, model, index)
    for parameter in manifest.parameters:
        if fold_name(parameter.name) == key:
            _reject_unused(target, "a parameter", "time", "x", "cell", "layer")
            return _resolve_parameter(parameter.name, get_active_values(parameter, post.mask))
    wells = post.observations
    if matches := [row for row, name in enumerate(wells.name) if key and fold_name(name) == key]:
        _reject_unused(target, "a well", "x", "cell", "layer")
        row = Rows.from_observations(wells.select_rows(matches[0]), manifest)
        layer = None if row.layer.item() < 0 else row.layer.item()
        if row.cell.item():
            target = replace(target, cell=row.cell.item(), layer=layer)
        elif not np.isnan(row.x.item()):
            target = replace(target, x=row.x.item(), y=row.y.item(), layer=layer)
        label = f"{get_output_name(manifest, row.output.item())} at {wells.name[matches[0]]}"
        return _resolve_output(target, model, row.output.item(), label)
    names = [output.name for output in manifest.outputs] + ["log_k"]
    names += [parameter.name for parameter in manifest.parameters]
    well_names = [name for name in dict.fromkeys(wells.name) if name and name not in names]
    names += well_names[:_MAX_LISTED_WELLS] + ["..."] * (len(well_names) > _MAX_LISTED_WELLS)
    raise InputError(
        f"unknown forecast '{target.name}'; expected one of {', '.join(names)}, "
        "or an OBS name together with --site"
    )


def _resolve_parameter(name: str, is_active: NDArray[np.bool_]) -> ResolvedTarget:
    def compute_logarithms(_: NDArray[np.float32], values: ParameterValues) -> Floats:
        return np.log(values[name].reshape(-1, is_active.size)[:, is_active.ravel()], dtype=float)

    return ResolvedTarget(f"ln {name}", function=compute_logarithms)


def _resolve_output(target: Target, model: Model, index: int, label: str = "") -> ResolvedTarget:
    manifest, name = model.manifest, get_output_name(model.manifest, index)
    output = None if index == FIELD else manifest.outputs[index]
    times, is_spatial = (output.times, output.is_spatial) if output else ((), True)
    if not times:
        _reject_unused(target, f"{name}, which has no time axis", "time")
    if not is_spatial:
        _reject_unused(target, f"{name}, which has no position", "x", "cell", "layer")
    is_field = is_spatial and not target.has_position
    cells = Rows.from_active_cells(model, index) if is_field else None
    time = times[-1] if times and target.time is None else target.time
    wells = Observations(
        target.x,
        target.y,
        [1.0],
        sigma=1,
        name="forecast",
        kind="head" if output else "log_k",
        output=name if output else None,
        layer=target.layer,
        time=time,
        cell=target.cell,
    )
    rows = Rows.from_observations(resolve_observations(wells, manifest), manifest)
    if cells is not None:
        if target.layer is not None:
            cells = cells.select(np.maximum(cells.layer, 0) == target.layer)
            if not len(cells):
                raise InputError(f"{name} has no active cell in layer {target.layer} (from 0)")
        rows, label = replace(cells, time=rows.time.repeat(len(cells))), f"{name} in all cells"
    elif not label:
        label = name + (f" in cell {target.cell}" if target.cell else "")
        label += "" if target.x is None else f" at ({target.x:.8g}, {target.y:.8g})"
    if target.layer is not None and manifest.grid.level_count > 1:
        label += f" of layer {target.layer + 1}"
    if times:
        label += f", {format_time(rows.time[0], manifest.clock)}"
    readout, units = Readout(rows, model), output.units if output else "1"
    return ResolvedTarget(
        label, units, readout, None, _get_position(model, target.x, target.y, target.cell)
    )


def _get_position(
    model: Model, x: float | None, y: float | None, cell: int | None
) -> tuple[float, float] | None:
    if cell is not None:
        grid = model.manifest.grid
        cell = arguments.parse_integer("the forecast's cell", cell, 1, grid.ny * grid.nx)
        [(x, y)] = compute_cell_positions(grid, np.array([cell]))
    return None if x is None or y is None else (float(x), float(y))


def _reject_unused(target: Target, subject: str, *keys: str) -> None:
    for key in keys:
        if getattr(target, key) is not None:
            description = "position" if key == "x" else key
            raise InputError(f"the forecast's {description} does not apply to {subject}")
