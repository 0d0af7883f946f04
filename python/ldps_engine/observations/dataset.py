"""Observations: measured values, with their positions, times and noise levels."""

import copy
import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _runtime
from ..core.files import PathLike
from ..errors import InputError, ResultWarning
from .columns import (
    Floats,
    Texts,
    broadcast_to_rows,
    is_index,
    parse_float_column,
    parse_floats,
    parse_texts,
)
from .conventions import TableConventions
from .covariance import parse_covariance, read_covariance
from .dates import Dates, parse_time_argument
from .kinds import fold_name, parse_kind, parse_transform
from .noise import INVALID_WEIGHT, WEIGHT_CONFLICT, find_conflicts
from .table import MAX_LISTED, Table, join_labels, prefix_table_errors, read_table
from .table_arguments import build_table_arguments, check_first_layer

if TYPE_CHECKING:
    from pandas import DataFrame

NO_LAYER = _runtime.BLANK
NO_CELL = 0

# The attributes that have one entry per row.
_ROW_ATTRIBUTES = (
    *("x", "y", "value", "sigma", "is_relative", "name", "is_head", "transform", "output"),
    *("layer", "time", "date", "cell", "bias_sigma", "lines"),
)


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Observations:
    """Measurements of a model's outputs and of its field, one per row. Every array is read-only.

    Each row needs a noise level, from `noise`, `sigma`, `weight` or `covariance`. The arguments
    from `sigma` to `bias_sigma` take one value for all rows, or one per row. NaN is a blank.

    Args:
        x: The x coordinates, in the grid's units. Blank in a row that has `cell`, or whose output
            has no position.
        y: The y coordinates, likewise.
        value: The measured values, in the model's units.
        noise: The relative noise of head rows: σ = noise · rms(head rows of the same output).
        sigma: The absolute standard deviation. Head rows where it is NaN or None use `noise`.
        name: The well names, for messages and figures.
        kind: "head" (the default) for an output of the model, or "log_k" for the field itself.
        output: The name of the model's output. Required only if the model has several, and `name`
            is not that of an output without a position.
        layer: The layer, counted from 0. Required only if the model has several.
        time: Simulation times, or dates as strings, `datetime` or `datetime64`. Required only for
            an output with a time axis.
        cell: The cell's number within its layer, counted from 1 as in MODFLOW.
        weight: 1/σ, as in PEST. Rows of weight 0 are removed, with a warning.
        bias_sigma: The standard deviation of an error that a well's readings of one output share.
        covariance: The covariance matrix (n, n) of the measurement errors.
        lines: The rows' line numbers in a file, for messages.
        warnings: Warnings to pass on to the result.

    Attributes:
        sigma: The absolute standard deviation of each row, including those that use `noise`.
        time: The simulation time of each row; NaN if it has none, or has only a date.
        date: The date of each row, or NaT. The model converts it to `time`.
        is_relative: Whether each row's σ comes from `noise`.
        is_head: Whether each row's kind is "head".
        transform: The transform of K that each row's kind states, as "ln K" does, or "".
        conventions: A table's units and layer numbering; None once the rows use the model's.

    Raises:
        InputError: An argument has an invalid shape or value, or a row has no noise level.
    """

    x: Floats
    y: Floats
    value: Floats
    sigma: Floats
    noise: float | None
    is_relative: NDArray[np.bool_]
    name: tuple[str, ...]  # "" where unspecified
    is_head: NDArray[np.bool_]
    transform: tuple[str, ...]
    output: tuple[str, ...]  # "" where unspecified
    layer: NDArray[np.int64]  # NO_LAYER where unspecified
    time: Floats  # NaN where unspecified
    date: Dates  # NaT where unspecified
    cell: NDArray[np.int64]  # NO_CELL where unspecified
    bias_sigma: Floats  # 0 where unspecified
    covariance: Floats | None
    lines: tuple[int, ...] | None
    warnings: tuple[ResultWarning, ...]
    conventions: TableConventions | None

    def __init__(
        self,
        x: ArrayLike | None = None,
        y: ArrayLike | None = None,
        value: ArrayLike | None = None,
        noise: float | None = None,
        sigma: ArrayLike | None = None,
        name: Texts | None = None,
        kind: Texts | None = None,
        output: Texts | None = None,
        layer: ArrayLike | None = None,
        *,
        time: Any = None,
        cell: ArrayLike | None = None,
        weight: ArrayLike | None = None,
        bias_sigma: ArrayLike | None = None,
        covariance: ArrayLike | None = None,
        lines: Sequence[int] | None = None,
        warnings: Sequence[ResultWarning] = (),
    ) -> None:
        if value is None:
            raise InputError("value is required: give one measurement per row")
        row_count = parse_floats("value", value).size
        _runtime.check_row_count(row_count)
        self._set_fields(
            lines=None if lines is None else tuple(lines),
            warnings=tuple(warnings),
            conventions=None,
            covariance=None,
            name=parse_texts("name", name, row_count),
            output=parse_texts("output", output, row_count),
            noise=None if noise is None else _parse_noise(noise),
            is_relative=np.zeros(row_count, bool),
        )
        for key, column in (("value", value), ("x", x), ("y", y)):
            numbers = parse_floats(key, column)
            numbers = numbers if column is None else np.atleast_1d(numbers)
            self._set_fields(**{key: broadcast_to_rows(key, numbers, row_count)})
        kinds = parse_texts("kind", kind, row_count)
        transforms = {word: parse_transform(word) for word in set(kinds)}
        times, dates, time_warnings = parse_time_argument(time, row_count, self.format_row_label)
        self._set_fields(
            is_head=self._parse_kinds(kinds),
            transform=tuple(transforms[word] for word in kinds),
            layer=self._parse_indices("layer", layer, 0, NO_LAYER),
            cell=self._parse_indices("cell", cell, 1, NO_CELL),
            time=times,
            date=dates,
            bias_sigma=np.nan_to_num(parse_float_column("bias_sigma", bias_sigma, row_count)),
            warnings=(*self.warnings, *time_warnings),
        )
        self._set_noise(sigma, weight, covariance)

    @classmethod
    def read(
        cls,
        path: "PathLike | DataFrame",
        noise: float | None = None,
        sigma: ArrayLike | None = None,
        *,
        decimal: str | None = None,
        first_layer: int | None = None,
        bias_sigma: float | None = None,
        covariance: ArrayLike | PathLike | None = None,
    ) -> "Observations":
        """Read a well table from delimited text, a workbook or a pandas data frame.

        The rows keep the table's units until `Engine.invert` or `locate` converts them.

        Args:
            path: The file to read, or a data frame with the same headings.
            noise: The relative noise of the head rows for which the table has no σ.
            sigma: The absolute standard deviation of the rows for which the table has no σ.
            decimal: The decimal mark, "." or ",". Default: inferred from the numbers.
            first_layer: The table's number for the top layer, 0 or 1. Default: inferred from the
                numbers and the model.
            bias_sigma: The bias σ of the head rows for which the table has none.
            covariance: The covariance matrix of the rows, in the values' units, or a .npy or text
                file that holds it. It may include the rows of weight 0.

        Returns:
            The observations. Their `warnings` list any content of the file that was not used.

        Raises:
            InputError: The file is unreadable, a required column is missing, or a cell is invalid
                or ambiguous.
        """
        check_first_layer(first_layer)
        if isinstance(covariance, str | os.PathLike):
            covariance = read_covariance(covariance, decimal)
        with prefix_table_errors(path):
            table = read_table(path, decimal)
            return cls.from_table(table, noise, sigma, first_layer, bias_sigma, covariance)

    @classmethod
    def from_table(
        cls,
        table: Table,
        noise: float | None = None,
        sigma: ArrayLike | None = None,
        first_layer: int | None = None,
        bias_sigma: float | None = None,
        covariance: ArrayLike | None = None,
    ) -> "Observations":
        """Convert a parsed `table`. The other arguments are those of `read`."""
        if covariance is not None:
            covariance = parse_covariance(covariance, table.is_included)
        arguments, conventions = build_table_arguments(table, noise, sigma, bias_sigma, first_layer)
        wells = cls(**arguments, covariance=covariance)
        layer = wells.layer
        if first_layer == 1:
            wells.reject_rows(layer == 0, "layer is 0, but --first-layer (first_layer=) is 1")
            layer = np.where(layer == NO_LAYER, NO_LAYER, layer - 1)
        return wells.replace(layer=layer, date=table.optional.date, conventions=conventions)

    @property
    def kind(self) -> tuple[str, ...]:
        """The kind of each row: "head" or "log_k"."""
        return tuple("head" if is_head else "log_k" for is_head in self.is_head)

    @property
    def weight(self) -> Floats:
        """PEST's weight of each row, 1/σ."""
        with np.errstate(divide="ignore"):
            return 1 / self.sigma

    def __len__(self) -> int:
        return len(self.name)

    def __repr__(self) -> str:
        head_count = int(self.is_head.sum())
        return f"<Observations: {head_count} head and {len(self) - head_count} log_k rows>"

    def format_row_label(self, row: int) -> str:
        """Return the label of `row` in messages: its name, else its line number, else its index."""
        return _runtime.format_row_label(row, self.name[row], self.lines[row] if self.lines else 0)

    def reject_rows(self, is_invalid: ArrayLike, problem: str, remedy: str = "") -> None:
        """Raise `InputError` about `problem` if any row `is_invalid`, naming the first few."""
        if np.any(is_invalid):
            message = f"{problem}; {remedy}" if remedy else problem
            self._build_labels().reject_rows(np.asarray(is_invalid).tolist(), message)

    def replace(self, **fields: object) -> "Observations":
        """Return a copy with the new values in `fields`, which are not validated."""
        result = copy.copy(self)
        result._set_fields(**fields)
        return result

    def select_rows(self, rows: ArrayLike) -> "Observations":
        """Select observations, with all their columns and their part of the covariance.

        Args:
            rows: The indices of the rows, or a boolean mask (n,).

        Returns:
            The selected rows, in the order of `rows`.

        Raises:
            InputError: `rows` is empty, or does not index these observations.
        """
        try:
            indices = np.arange(len(self))[np.atleast_1d(rows)]
        except IndexError as error:
            raise InputError(f"rows must index {len(self)} observations: {error}") from error
        _runtime.check_row_count(len(indices))
        return self.replace(**self._take_rows(indices.ravel()))

    def compute_sigma(self, output_indices: ArrayLike) -> Floats:
        """Return each row's σ, with `noise` relative to the rows with equal `output_indices`."""
        absolute = np.where(self.is_relative, np.nan, self.sigma)
        return self._build_native(output_indices, absolute).compute_absolute_sigma(self.noise, None)

    def to_native(self, output_indices: ArrayLike) -> _runtime.Wells:
        """Return the runtime's type. `output_indices` index the model's outputs, one per row."""
        return self._build_native(output_indices, self.sigma)

    def _build_native(self, output_indices: ArrayLike, sigma: Floats) -> _runtime.Wells:
        columns = self.x, self.y, self.value, self.is_head, output_indices, self.layer, sigma
        relative_noise = np.where(self.is_relative, self.noise or 0.0, 0.0)
        optional_columns: dict[str, Any] = {}
        if not np.isnan(self.time).all():
            optional_columns["time"] = self.time
        if self.cell.any():
            optional_columns["cell"] = self.cell.astype(np.int32)
        if self.bias_sigma.any():
            optional_columns["bias_sigma"] = self.bias_sigma
        if self.covariance is not None:
            optional_columns["covariance"] = self.covariance.ravel()
        return _runtime.Wells(self._build_labels(), *columns, relative_noise, **optional_columns)

    def _build_labels(self) -> _runtime.Labels:
        return _runtime.Labels(self.name, self.lines or ())

    def _set_fields(self, **fields: object) -> None:
        for key, value in fields.items():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False
            object.__setattr__(self, key, value)

    def _take_rows(self, indices: NDArray[np.intp]) -> dict[str, Any]:
        """Return the attributes of the rows at `indices`."""
        fields: dict[str, Any] = {}
        for key in _ROW_ATTRIBUTES:
            if isinstance(column := getattr(self, key), tuple):
                fields[key] = tuple(column[index] for index in indices)
            elif column is not None:
                fields[key] = column[indices]
        if self.covariance is not None:
            fields["covariance"] = self.covariance[np.ix_(indices, indices)]
        if self.conventions is not None:
            fields["conventions"] = self.conventions.select_rows(indices)
        warnings = []
        for warning in self.warnings:
            rows = tuple(np.flatnonzero(np.isin(indices, warning.rows)).tolist())
            if rows or not warning.rows:
                warnings.append(dataclasses.replace(warning, rows=rows))
        return fields | {"warnings": tuple(warnings)}

    def _parse_kinds(self, words: tuple[str, ...]) -> NDArray[np.bool_]:
        """Return whether each of `words` is the kind "head". Raise for an unknown kind."""
        parsed = {word: parse_kind(word) for word in set(words)}
        kinds = [parsed[word] for word in words]
        if None in kinds:
            unknown_word = words[kinds.index(None)]
            is_unknown = [word == unknown_word for word in words]
            self.reject_rows(is_unknown, f"kind is '{unknown_word}'", "use head or log_k")
        return np.array([kind == "head" for kind in kinds])

    def _parse_indices(
        self, name: str, values: ArrayLike | None, first: int, blank: int
    ) -> NDArray[np.int64]:
        """Return the argument `name`, which counts from `first`, with `blank` in place of NaN."""
        numbers = parse_float_column(name, values, len(self))
        is_filled = ~np.isnan(numbers)
        problem = f"{name} must be an integer, counted from {first}"
        self.reject_rows(is_filled & ~is_index(numbers), problem)
        return np.where(is_filled, numbers, blank).astype(np.int64)

    def _set_noise(
        self, sigma: ArrayLike | None, weight: ArrayLike | None, covariance: ArrayLike | None
    ) -> None:
        """Remove the rows of weight 0, and set `covariance`, `is_relative` and `sigma`."""
        values = parse_floats("sigma", sigma)
        is_scalar = sigma is not None and values.ndim == 0 and weight is None and covariance is None
        self._set_fields(sigma=broadcast_to_rows("sigma", values, len(self)))
        is_included = np.ones(len(self), bool) if weight is None else self._apply_weights(weight)
        if covariance is not None:
            if self.noise is not None:
                raise InputError("both noise and covariance are given: give only one")
            matrix = parse_covariance(covariance, is_included)
            diagonal_sigma = np.sqrt(np.abs(matrix.diagonal()))  # the runtime rejects a negative
            self.reject_rows(
                find_conflicts(self.sigma, diagonal_sigma),
                "σ is not the square root of the covariance's diagonal",
                "give only one",
            )
            self._set_fields(covariance=matrix, sigma=diagonal_sigma)
        self._set_absolute_sigma(float(values) if is_scalar else None)

    def _apply_weights(self, weight: ArrayLike) -> NDArray[np.bool_]:
        """Merge `weight` into `sigma`, remove the rows of weight 0, and return which remain."""
        weights = parse_float_column("weight", weight, len(self))
        self.reject_rows((weights < 0) | np.isinf(weights), INVALID_WEIGHT)
        is_included: NDArray[np.bool_] = weights != 0
        if not is_included.any():
            raise InputError("every row has weight 0, so there are no observations")
        with np.errstate(over="ignore"):
            sigma_from_weight = 1 / np.where(is_included, weights, np.nan)
        self.reject_rows(find_conflicts(self.sigma, sigma_from_weight), WEIGHT_CONFLICT)
        self._set_fields(sigma=np.where(np.isnan(self.sigma), sigma_from_weight, self.sigma))
        if len(excluded := np.flatnonzero(~is_included)):
            labels = list(map(self.format_row_label, excluded[:MAX_LISTED].tolist()))
            message = f"weight 0 excludes {join_labels(labels, len(excluded))}"
            self._set_fields(warnings=(*self.warnings, ResultWarning("zero_weight", message)))
            self._set_fields(**self._take_rows(np.flatnonzero(is_included)))
        return is_included

    def _set_absolute_sigma(self, scalar_sigma: float | None) -> None:
        """Apply `noise` to the rows that accept it. The runtime validates all columns."""
        accepts_noise = np.isnan(self.sigma) | (scalar_sigma is not None)
        self._set_fields(is_relative=self.is_head & accepts_noise & (self.noise is not None))
        # Until the model is known, equal names identify an output.
        folded = {name: fold_name(name) for name in set(self.output)}
        indices = {name: index for index, name in enumerate(set(folded.values()))}
        native_wells = self.to_native([indices[folded[name]] for name in self.output])
        self._set_fields(sigma=native_wells.compute_absolute_sigma(self.noise, scalar_sigma))


def _parse_noise(noise: ArrayLike) -> float:
    number = parse_floats("noise", noise)
    if number.ndim:
        raise InputError(f"noise must be one finite number that is not negative, not {number}")
    return float(number)
