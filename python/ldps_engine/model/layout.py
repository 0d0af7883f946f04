"""The order of the values in the flat vectors of a model: its parameters θ and its states."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import InputError
from .grids import Grid
from .quantities import Output, Parameter

ParameterValues = dict[str, NDArray[Any]]  # by name; values or multipliers, not their logarithms


@dataclass(frozen=True)
class ParameterLayout:
    """θ holds the field, then the natural logarithm of each parameter."""

    grid: Grid
    parameters: tuple[Parameter, ...]

    @property
    def slices(self) -> list[slice]:
        """The range of the flattened θ that the field occupies, then that of each parameter."""
        return _build_slices([math.prod(self.grid.shape), *(p.size for p in self.parameters)])

    @property
    def shape(self) -> tuple[int, ...]:
        """The field's shape if there are no parameters, and otherwise (size,)."""
        return (self.slices[-1].stop,) if self.parameters else self.grid.shape

    def split(self, theta: NDArray[Any]) -> tuple[NDArray[Any], ParameterValues]:
        """Return the fields (n, layers, ny, nx) and the parameters (n, ...) of a batch of θ."""
        count = len(theta)
        flat, (field_slice, *slices) = theta.reshape(count, math.prod(self.shape)), self.slices
        return flat[:, field_slice].reshape(count, *self.grid.shape), {
            parameter.name: _exponentiate(flat[:, columns]).reshape(count, *parameter.shape)
            for parameter, columns in zip(self.parameters, slices, strict=True)
        }

    def join(
        self, fields: NDArray[Any], values: Mapping[str, ArrayLike] | None = None
    ) -> NDArray[Any]:
        """Return θ (n, *shape) for n `fields` and their parameters `values`, as in `complete`."""
        count = len(fields)
        blocks = [fields, *map(np.log, self.complete(values, count).values())]
        flat = np.concatenate(
            [
                block.reshape(count, columns.stop - columns.start)
                for block, columns in zip(blocks, self.slices, strict=True)
            ],
            axis=1,
            dtype=np.result_type(fields, np.float32),
        )
        return flat.reshape(count, *self.shape)

    def complete(self, values: Mapping[str, ArrayLike] | None, count: int) -> ParameterValues:
        """Return every parameter as (count, *shape). One not in `values` has its geometric mean.

        A value is one number, one set of values for all samples, or `count` such sets. Raises
        `InputError` for an unknown name, another size, or a value that is not positive and finite.
        """
        values, names = values or {}, [parameter.name for parameter in self.parameters]
        if unknown_names := [name for name in values if name not in names]:
            raise InputError(
                f"unknown parameter '{unknown_names[0]}'; "
                f"the parameters are {', '.join(names) or 'none'}"
            )
        completed = {}
        for parameter in self.parameters:
            array = np.asarray(values.get(parameter.name, parameter.geometric_mean), dtype=float)
            shape = count, *parameter.shape
            if array.size not in (1, parameter.size, count * parameter.size):
                raise InputError(
                    f"the parameter '{parameter.name}' has shape {array.shape}; expected {shape}"
                )
            if not (np.isfinite(array) & (array > 0)).all():
                raise InputError(f"the parameter '{parameter.name}' must be positive and finite")
            array = array.reshape(()) if array.size == 1 else array.reshape(-1, *parameter.shape)
            completed[parameter.name] = np.broadcast_to(array, shape)
        return completed


@dataclass(frozen=True)
class StateLayout:
    """A state holds each output in turn, as a block (times, layers, ny, nx).

    An output without a time axis has one time, and one without a position has the block
    (times, 1, 1, 1).
    """

    blocks: tuple[tuple[int, int, int, int], ...]
    is_spatial: bool  # every output is

    @classmethod
    def from_outputs(cls, grid: Grid, outputs: Sequence[Output], use_modes: bool = False) -> Self:
        """With `use_modes`, a block's first axis counts temporal modes, and not times."""
        blocks = tuple(
            (
                max(output.modes if use_modes else len(output.times), 1),
                output.layers,
                grid.ny if output.is_spatial else 1,
                grid.nx if output.is_spatial else 1,
            )
            for output in outputs
        )
        return cls(blocks, all(output.is_spatial for output in outputs))

    @property
    def slices(self) -> list[slice]:
        """The range of the flattened state that each output occupies."""
        return _build_slices([math.prod(block) for block in self.blocks])

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.blocks))

    @property
    def shape(self) -> tuple[int, ...]:
        """(channels, ny, nx) if every output is spatial, and otherwise (size,)."""
        if not (self.is_spatial and self.blocks):
            return (self.size,)
        return sum(times * layers for times, layers, _, _ in self.blocks), *self.blocks[0][2:]

    def split[Array: Any](self, states: Array) -> list[Array]:
        """Return a view (..., times, layers, ny, nx) of each output in `states` (..., *shape).

        `states` is a NumPy array or a PyTorch tensor.
        """
        batch_shape = states.shape[: states.ndim - len(self.shape)]
        flat = states.reshape(*batch_shape, self.size)
        return [
            flat[..., columns].reshape(*batch_shape, *block)
            for columns, block in zip(self.slices, self.blocks, strict=True)
        ]

    def join(self, outputs: Sequence[ArrayLike]) -> NDArray[Any]:
        """Return the state that holds `outputs`, each of which has its block's size."""
        return np.concatenate([np.ravel(output) for output in outputs]).reshape(self.shape)


def _exponentiate(values: NDArray[Any]) -> NDArray[Any]:
    """In double precision, as the C library does: NumPy's float32 result depends on the CPU."""
    return np.exp(values, dtype=float).astype(values.dtype)


def _build_slices(sizes: list[int]) -> list[slice]:
    return [slice(start, stop) for start, stop in pairwise(accumulate(sizes, initial=0))]
