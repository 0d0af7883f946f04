"""Precomputed pairs of fields and states, which replace a simulator."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from ldps_engine.errors import InputError
from ldps_engine.formats import MISSING_VALUES, FirstRow, read_fields
from ldps_engine.model.grids import Grid
from ldps_engine.model.layout import ParameterValues
from ldps_engine.model.manifest import Field, Output

from ..core.toml_file import check_files_unchanged, get_content_key, prefix_errors
from ..priors import Split, split_rows
from ..priors.base import BasePrior, FieldSampler, Mask
from ..priors.stack import find_nearest_active_cells
from .base import NO_DATA_THRESHOLD, Array, LoadedSimulator, check_output_names
from .function import OutputSection
from .run_results import Runs

MIN_PAIRS = 50

FloatingArray = NDArray[np.floating]


class StatesSection(OutputSection, frozen=True, forbid_unknown_fields=True):
    path: Path | None = None  # by default, the file of the fields
    variable: str | None = None


class PairsSection(Struct, frozen=True, forbid_unknown_fields=True):
    path: Path  # of the fields, whose values are in `field.transform`
    outputs: Annotated[tuple[StatesSection, ...], Meta(min_length=1)]
    variable: str | None = None
    first_row: FirstRow | None = None

    def __post_init__(self) -> None:
        check_output_names([output.name for output in self.outputs])

    def load(self, grid: Grid | None, unknown: Field, mask: Mask) -> "Pairs":
        if grid is None:
            raise InputError("`grid` is missing: pairs do not define one")
        identity = get_content_key(self)
        fields = self._read_array("pairs", self.path, grid.shape, self.variable)
        if len(fields) < MIN_PAIRS:
            raise InputError(
                f"`pairs.path` has {len(fields)} fields; expected at least {MIN_PAIRS}"
            )
        if unknown.transform == "linear" and np.isin(fields, (0, 1)).all():
            raise InputError(
                "`pairs.path` holds masks of 0 and 1, and 0 is not a valid K: replace them by "
                'the K of each facies, or set `field.transform = "ln"` to infer the mask itself'
            )
        with prefix_errors("`pairs.path`"):
            nearest = find_nearest_active_cells(fields, unknown, mask)
        outputs, parts = [], []
        for i, output in enumerate(self.outputs):
            key, layers = f"pairs.outputs[{i}]", output.layers or grid.layers
            if (output.path or self.path, output.variable) == (self.path, self.variable):
                raise InputError(
                    f"`{key}` needs a `path` or `variable` other than that of the fields"
                )
            shape = layers, grid.ny, grid.nx
            parts.append(self._read_array(key, output.path or self.path, shape, output.variable))
            outputs.append(Output(output.name, layers, output.units, output.natural_zero))
            if len(parts[-1]) != len(fields):
                raise InputError(f"`{key}` has {len(parts[-1])} states for {len(fields)} fields")
        check_files_unchanged(self, identity, "pairs")
        pairs = Pairs(
            grid=grid,
            outputs=tuple(outputs),
            identity=identity,
            unknown=unknown,
            mask=mask,
            k_units=unknown.units,
            files=(self.path, *(output.path for output in self.outputs if output.path)),
            fields=fields if mask is None else np.stack([field[nearest] for field in fields]),
            states=np.concatenate(parts, axis=1, dtype=np.float32),
        )
        if not any(pairs.select_split(split)[1].ok.any() for split in ("validation", "test")):
            raise InputError(
                "`pairs.outputs`: the states have NaN or markers in active cells; "
                "`grid.active` marks inactive ones"
            )
        return pairs

    def _read_array(
        self, key: str, path: Path, shape: tuple[int, int, int], variable: str | None
    ) -> FloatingArray:
        with prefix_errors(f"`{key}`"):
            return read_fields(path, shape, variable, self.first_row)


@dataclass(frozen=True, eq=False, kw_only=True)
class Pairs(LoadedSimulator):
    """Has the interface of a simulator, but holds the states of `fields` and cannot run."""

    fields: FloatingArray
    states: NDArray[np.float32]

    def select_split(
        self, split: Split, max_count: int | None = None
    ) -> tuple[FloatingArray, Runs]:
        """Return at most `max_count` fields of `split`, and their states as `Runs`."""
        rows = split_rows(len(self.fields), split)[:max_count]
        states = self.states[rows]
        values = states[:, self.state_mask]
        dry = np.asarray((np.isfinite(values) & (values < -NO_DATA_THRESHOLD)).any(axis=1))
        failed = ~dry & (
            ~(np.abs(values) <= NO_DATA_THRESHOLD) | np.isin(values, MISSING_VALUES)
        ).any(axis=1)
        states[:, ~self.state_mask] = states[dry | failed] = np.nan
        messages = {
            int(i): f"pair {rows[i]} has NaN or a marker such as −9999 in an active cell"
            for i in np.flatnonzero(dry | failed)
        }
        return self.fields[rows], Runs(states, dry, failed, messages)

    def _solve(self, field: Array, parameters: ParameterValues) -> Array:
        raise InputError("pairs have no simulator to run")


class PairedFields(BasePrior, tag="pairs", frozen=True):
    """A prior that consists of the pairs' fields, with the same splits."""

    values: FloatingArray

    def count_fields(self, grid: Grid, split: Split) -> int:
        return len(split_rows(len(self.values), split))

    def get_symmetries(self, grid: Grid) -> tuple[int, ...]:
        return (0,)

    def is_on_cells(self) -> bool:
        return True

    def _create_sampler(self, grid: Grid, unknown: Field, split: Split, mask: Mask) -> FieldSampler:
        rows = split_rows(len(self.values), split)
        return lambda _, index: self.values[rows[index % len(rows)]].astype(float)
