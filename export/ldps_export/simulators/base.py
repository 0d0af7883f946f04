"""The interface of a simulator, and the validation of its results."""

import dataclasses
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from msgspec import Meta, Struct
from numpy.typing import ArrayLike, NDArray

from ldps_engine.errors import InputError, LdpsError
from ldps_engine.model.flow import FlowProblem
from ldps_engine.model.grids import Grid
from ldps_engine.model.layout import ParameterLayout, ParameterValues, StateLayout
from ldps_engine.model.manifest import Clock, Field, Output, Parameter

from ..priors.base import LN_K

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]
OutputName = Annotated[str, Meta(pattern=r"^\S(.*\S)?$")]  # no outer spaces, which tables strip

NO_DATA_THRESHOLD = 1e29  # simulators mark inactive and dry cells with ±1e30


class RunFailed(LdpsError, RuntimeError):
    """Raised by a simulator that has no result for a field. The run is recorded as failed."""


class RunDry(RunFailed):
    """Raised by a simulator if an active cell has no head. The run is recorded as dry."""


class UnsupportedFlow(LdpsError):
    """Raised if the flow solver cannot replace a simulator. The message is the reason."""


class SimulatorSection(Struct, frozen=True, forbid_unknown_fields=True, tag_field="kind"):
    """A `[simulator]` table. Its `load` method reads its files and returns a `LoadedSimulator`."""


@dataclass(frozen=True, eq=False, kw_only=True)
class LoadedSimulator(ABC):
    """A simulator that is ready to run. It holds all its input, so it runs on any machine."""

    grid: Grid
    outputs: tuple[Output, ...]
    identity: object  # JSON that changes whenever the simulator's results may
    unknown: Field = LN_K
    mask: Mask | None = None  # (layers, ny, nx), true where active
    parameters: tuple[Parameter, ...] = ()  # the unknowns beside K
    fixed_inputs: tuple[str, ...] = ()  # the inputs that could be parameters, such as "sto sy"
    clock: Clock = Clock()  # noqa: RUF009 (it is immutable)
    # Arrays that the model and its results store for exports and figures: "input_*", "boundary_*".
    site_arrays: dict[str, NDArray[Any]] = dataclasses.field(default_factory=dict)
    k_units: str = "1"  # of K in the simulator's own files
    original_field: Array | None = None  # the K in those files, as a field; NaN where inactive
    files: tuple[Path, ...] = ()  # the input files, which no output may overwrite
    ratios: dict[str, Array] = dataclasses.field(default_factory=dict)  # K22 / K and K33 / K
    retry_key: str = ""  # cached failures are retried when it changes, such as with the timeout
    dry_cell_hint: str = ""  # appended to the message of `RunDry`
    may_have_unhashed_inputs: bool = False  # if so, stored runs are validated by repeating some

    is_symmetric: ClassVar[bool] = False  # whether flipping a field flips its state
    is_subprocess: ClassVar[bool] = False  # whether runs wait for a subprocess, so threads suffice

    @cached_property
    def state_layout(self) -> StateLayout:
        return StateLayout.from_outputs(self.grid, self.outputs)

    @cached_property
    def parameter_layout(self) -> ParameterLayout:
        return ParameterLayout(self.grid, self.parameters)

    @cached_property
    def state_mask(self) -> Mask:
        return build_state_mask(self.grid, self.outputs, self.mask)

    def run(self, field: ArrayLike, parameters: Mapping[str, ArrayLike] | None = None) -> Array:
        """Run the simulator once.

        Args:
            field: (layers, ny, nx), or (layers, cells) on an unstructured grid, in the transform
                and units of `unknown`.
            parameters: Values by name. A parameter that is omitted has its geometric mean, which is
                1 for a multiplier.

        Returns:
            The outputs in order, with NaN in inactive cells: (M, ny, nx), where M counts the times
            and layers of all outputs, or a vector if an output has no position.
            `state_layout.split` separates them.

        Raises:
            InputError: If `field` or a parameter is invalid, or the setup is.
            RunDry: If an active cell is dry.
            RunFailed: If the simulator fails, or an active cell has no value.
        """
        values = np.array(field, dtype=float, ndmin=3)
        if values.shape not in (self.grid.shape, (1, *self.grid.get_public_shape())):
            raise InputError(f"`field` has shape {np.shape(field)}; expected {self.grid.shape}")
        batch = self.parameter_layout.complete(parameters, 1)
        solution = self._solve(
            values.reshape(self.grid.shape), {name: rows[0] for name, rows in batch.items()}
        )
        state = np.where(self.state_mask, solution, np.nan)
        active = state[self.state_mask]
        if dry_count := np.count_nonzero(np.isfinite(active) & (active < -NO_DATA_THRESHOLD)):
            raise RunDry(
                f"{dry_count:,} of {active.size:,} values are of dry cells{self.dry_cell_hint}"
            )
        if missing_count := np.count_nonzero(~(np.abs(active) <= NO_DATA_THRESHOLD)):
            raise RunFailed(f"{missing_count:,} values in active cells are NaN, infinite or 1e30")
        return state

    def build_flow_problem(self) -> FlowProblem:
        """Return the map from θ to the state, for the runtime's flow solver.

        Raises:
            UnsupportedFlow: If the solver does not implement the simulator's equations or outputs.
        """
        raise UnsupportedFlow("the simulator is not a MODFLOW 6 simulation")

    def list_references(self) -> Sequence[Self]:
        """Return copies whose iterations converge tightly, in the order in which to try them."""
        return [self]

    @abstractmethod
    def _solve(self, field: Array, parameters: ParameterValues) -> Array:
        """Return the state, with −1e30 in dry cells and any value in inactive ones."""


def build_state_mask(grid: Grid, outputs: Sequence[Output], mask: Mask | None) -> Mask:
    """Return the active values of a state, in the shape of its layout.

    An output with another number of layers than the grid is active where any layer is.
    """
    mask = np.ones(grid.shape, bool) if mask is None else mask
    layout, blocks = StateLayout.from_outputs(grid, outputs), []
    for output, block in zip(outputs, layout.blocks, strict=True):
        active = mask if output.layers == len(mask) else mask.any(axis=0)
        blocks.append(np.broadcast_to(active if output.is_spatial else True, block))
    return layout.join(blocks)


def require_grid(grid: Grid | None, kind: str) -> Grid:
    if grid is None:
        raise InputError(f"`grid` is missing: the {kind} simulator does not define one")
    return grid


def check_output_names(names: Sequence[str]) -> None:
    """Reject duplicate `names`, ignoring case, as a well table's `output` column does."""
    folded = [name.casefold() for name in names]
    for name in names:
        if folded.count(name.casefold()) > 1:
            raise ValueError(f"`outputs` has the name '{name}' twice")


def compute_files_digest(files: Mapping[str, bytes]) -> str:
    """Return the SHA-256 of the names and contents of `files`."""
    hasher = hashlib.sha256()
    for name in sorted(files):
        hasher.update(f"{name}\0{len(files[name])}\0".encode(errors="surrogateescape"))
        hasher.update(files[name])
    return hasher.hexdigest()


def write_files(files: Mapping[str, bytes], directory: Path) -> None:
    """Write `files`, which maps relative paths to contents, below `directory`."""
    for name, data in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(data)
