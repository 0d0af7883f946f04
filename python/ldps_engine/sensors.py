"""The observation operator: each observation as interpolation weights on grid cells."""

import math
from dataclasses import dataclass

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _runtime
from .errors import InputError
from .model.archive import Model
from .model.grids import Grid, Points
from .model.manifest import Manifest
from .observations import Floats, Observations
from .observations.resolve import get_output_indices, resolve_observations


@dataclass(frozen=True, eq=False)
class Sensors:
    """Interpolation weights: observation i is `weight[i] @ flat[index[i]]`.

    `flat` is the flattened state for a head row, and the flattened field for a log_k row.

    Attributes:
        index: The flat indices (n, 4) of the cells that each observation reads. If the model has a
            time axis the shape is (n, 8), for the cells at two times.
        weight: Their weights, in the same shape.
        is_head: Whether each observation (n,) reads the state.
        state_shape: The shape of a state: (channels, ny, nx), or (size,) if an output has no
            position.
        field_shape: The shape (layers, ny, nx) of the field.
    """

    index: NDArray[np.int32]
    weight: NDArray[np.float32]
    is_head: NDArray[np.bool_]
    state_shape: tuple[int, ...]
    field_shape: tuple[int, int, int]

    def read(self, array: ArrayLike, log_k: ArrayLike | None = None) -> Floats:
        """Interpolate states, and fields, at the observations.

        Args:
            array: States of shape (..., *state_shape). With one channel, (ny, nx) and
                (batch, ny, nx) are also valid, and on an unstructured grid (..., channels, cells).
                If there are no head rows, it may be the fields.
            log_k: The fields, which the rows of kind log_k read.

        Returns:
            The readings, of shape (..., n).

        Raises:
            InputError: An array has another shape, or `log_k` is needed and is None.
        """
        if self.is_head.all():
            return self._interpolate(array, self.state_shape, self.is_head)
        if not self.is_head.any():
            return self._interpolate(
                array if log_k is None else log_k, self.field_shape, ~self.is_head
            )
        if log_k is None:
            raise InputError(
                "log_k is None, but the log_k rows need the field as well as the state"
            )
        heads = self._interpolate(array, self.state_shape, self.is_head)
        readings = np.empty((*heads.shape[:-1], len(self.index)))
        readings[..., self.is_head] = heads
        readings[..., ~self.is_head] = self._interpolate(log_k, self.field_shape, ~self.is_head)
        return readings

    def _interpolate(
        self, values: ArrayLike, shape: tuple[int, ...], row_mask: NDArray[np.bool_]
    ) -> Floats:
        """Return the readings of the rows in `row_mask`, from `values` (..., *shape)."""
        array = np.asarray(values)
        if len(shape) == 3:
            channel_count, row_count, column_count = shape
            if channel_count == 1 and array.ndim in (2, 3):
                array = array[..., None, :, :]
            elif row_count == 1 and array.shape[-2:] == (channel_count, column_count):
                array = array[..., None, :] if array.shape[-3:] != shape else array
        if array.shape[-len(shape) :] != shape:
            raise InputError(f"the sensors read arrays of shape {shape}, not {np.shape(values)}")
        flat = array.reshape(*array.shape[: -len(shape)], math.prod(shape))
        index, weight = self.index[row_mask], self.weight[row_mask].astype(float)
        return np.sum(flat[..., index] * weight, axis=-1)


def locate(observations: Observations, model: Model) -> Sensors:
    """Compute the interpolation weights of observations on a model's grid.

    They are bilinear between cell centres, and extrapolate linearly from the outermost centres to
    the boundary. On an unstructured grid they are linear between three centres. A row with a `cell`
    reads that cell. They are linear between an output's times. Inactive cells are never read.

    Args:
        observations: The observations to locate.
        model: The model that defines the grid, the mask and the outputs.

    Returns:
        The weights.

    Raises:
        InputError: An observation is outside the active domain, or its output, layer, cell, time
            or units do not fit the model.
    """
    return locate_from_manifest(observations, model.manifest, model.arrays.get("mask"))


def locate_from_manifest(
    observations: Observations, manifest: Manifest, mask: NDArray[np.bool_] | None = None
) -> Sensors:
    """Like `locate`, from a model's `manifest` and `mask` alone."""
    index, weight = _runtime.locate(
        build_native_wells(observations, manifest),
        msgspec.json.encode(manifest.to_runtime_dict()),
        () if mask is None else mask,
    )
    index, weight = index.reshape(len(observations), -1), weight.reshape(len(observations), -1)
    return Sensors(index, weight, observations.is_head, manifest.state_shape, manifest.grid.shape)


def build_native_wells(wells: Observations, manifest: Manifest) -> _runtime.Wells:
    """Resolve `wells` against `manifest`, and convert them to the runtime's type."""
    wells = resolve_observations(wells, manifest)
    return wells.to_native(get_output_indices(wells, manifest))


def draw_well_positions(
    grid: Grid, count: int, rng: np.random.Generator, mask: NDArray[np.bool_] | None = None
) -> Points:
    """Return (x, y) of `count` distinct random cell centres.

    They exclude a structured grid's boundary cells, and all but the top level of stacked cells.
    With a `mask`, only cells that are active in every layer are drawn.
    """
    if not grid.has_coordinates:
        raise InputError("cannot draw the positions of wells on a grid that has no coordinates")
    is_eligible = np.zeros((grid.ny, grid.nx), bool)
    if grid.mesh:
        is_eligible[:] = np.equal(grid.mesh.levels or 0, 0)
    else:
        is_eligible[1:-1, 1:-1] = True
    if mask is not None:
        is_eligible &= mask.reshape(-1, grid.ny, grid.nx).all(axis=0)
    candidates = np.flatnonzero(is_eligible)
    if not 1 <= count <= len(candidates):
        raise InputError(
            f"cannot draw {count} wells from the grid's {len(candidates)} interior cells"
        )
    cells = candidates[rng.choice(len(candidates), count, replace=False)]
    x, y = grid.compute_cell_centers()
    return x.take(cells), y.take(cells)
