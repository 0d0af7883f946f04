"""Synthetic observations: noisy readings of a known state at random wells."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ldps_engine.errors import InputError
from ldps_engine.model.archive import Model
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Output
from ldps_engine.observations import Observations

from ..simulators.base import build_state_mask
from ..simulators.well_cells import Layout, list_well_cells

MAX_TIMES = 12  # readings of one well, or of one series

FloatArray = NDArray[np.float64]


class ModelLayout:
    """The `Layout` that a model file defines, for use without its training configuration."""

    def __init__(self, model: Model) -> None:
        self.grid, self.outputs = model.manifest.grid, model.manifest.outputs
        self.state_layout = model.manifest.state_layout
        self.active = model.arrays.get("mask", np.ones(self.grid.shape, bool))
        self.state_mask = build_state_mask(self.grid, self.outputs, self.active)


class SyntheticReadings(NamedTuple):
    """Noisy readings of one output. The last axis of each array has one entry per well."""

    x: FloatArray
    y: FloatArray
    value: FloatArray
    sigma: FloatArray
    layer: NDArray[np.int64]
    row: NDArray[np.int64]
    column: NDArray[np.int64]


def draw_readings(
    grid: Grid,
    state: NDArray[np.floating],
    well_count: int,
    compute_sigma: Callable[[FloatArray], float],
    rng: np.random.Generator,
    mask: NDArray[np.bool_] | None = None,
) -> SyntheticReadings:
    """Read `state` (..., layers, ny, nx) at `well_count` distinct cell centres of `mask`.

    `compute_sigma` maps the exact readings to the standard deviation of the added Gaussian noise.
    """
    cells = list_well_cells(grid, np.ones(state.shape[-3:], bool) if mask is None else mask)
    if not 1 <= well_count <= len(cells):
        raise InputError(f"`well_count` is {well_count}; expected 1 to {len(cells)} on this grid")
    layer, row, column = cells[rng.choice(len(cells), well_count, replace=False)].T
    exact_values = state[..., layer, row, column].astype(float)
    sigma = np.full(well_count, compute_sigma(exact_values))
    x, y = (centers[row, column] for centers in grid.compute_cell_centers())
    value = exact_values + sigma * rng.standard_normal(exact_values.shape)
    return SyntheticReadings(x, y, value, sigma, layer, row, column)


def draw_synthetic_wells(
    layout: Layout,
    state: NDArray[np.floating],
    well_count: int,
    compute_sigma: Callable[[int, FloatArray], float],
    rng: np.random.Generator,
) -> Observations:
    """Return noisy readings of each output in `state`.

    A spatial output is read at `well_count` wells, and one with a time axis at up to `MAX_TIMES`
    of its times. `compute_sigma(output_index, exact_values)` returns the std of the noise.
    """
    blocks, masks = layout.state_layout.split(state), layout.state_layout.split(layout.state_mask)
    per_output = [
        _draw_columns(
            layout.grid, output, block, mask[0], well_count, partial(compute_sigma, index), rng
        )
        for index, (output, block, mask) in enumerate(
            zip(layout.outputs, blocks, masks, strict=True)
        )
    ]
    arguments: dict[str, Any] = {
        key: np.concatenate([columns[key] for columns in per_output]) for key in per_output[0]
    }
    return Observations(**arguments)


def _draw_columns(
    grid: Grid,
    output: Output,
    block: NDArray[np.floating],
    mask: NDArray[np.bool_],
    well_count: int,
    compute_sigma: Callable[[FloatArray], float],
    rng: np.random.Generator,
) -> dict[str, Any]:
    """Return the arguments of `Observations` for readings of `block` (times, layers, ny, nx)."""
    time_indices = np.arange(len(block))
    if len(block) > MAX_TIMES:  # evenly spaced after the first, which may be the initial condition
        time_indices = np.linspace(0, len(block) - 1, MAX_TIMES + 1)[1:].round().astype(int)
    readings = draw_readings(
        grid, block[time_indices], well_count if output.is_spatial else 1, compute_sigma, rng, mask
    )
    columns = dict.fromkeys(("x", "y", "layer", "cell", "time"), np.array(np.nan))
    if output.times:
        columns["time"] = np.take(output.times, time_indices)[:, None]
    if output.is_spatial and grid.mesh:  # coordinates may be missing, or shared by stacked cells
        columns["cell"] = readings.column + 1
        if output.layers > 1:
            columns["layer"] = readings.layer
    elif output.is_spatial:
        columns |= {"layer": readings.layer, "x": readings.x, "y": readings.y}
    columns |= {"value": readings.value, "sigma": readings.sigma, "output": np.array(output.name)}
    return {
        key: np.broadcast_to(column, readings.value.shape).ravel()
        for key, column in columns.items()
    }
