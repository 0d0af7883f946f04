"""The problem that a model is trained for: grid, prior and forward model, with their files read."""

import hashlib
import math
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, cast, get_args

import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from ldps_engine.errors import InputError
from ldps_engine.formats import FirstRow, read_fields
from ldps_engine.model.grids import Grid
from ldps_engine.model.layout import ParameterLayout, StateLayout
from ldps_engine.model.manifest import Field, Output, Parameter

from ..core.digests import get_grid_key
from ..core.raster import Raster, build_raster
from ..core.site_crs import apply_crs
from ..core.toml_file import check_files_unchanged, get_content_key, list_files_at, prefix_errors
from ..priors import Prior, Split
from ..priors.base import BasePrior, Mask
from ..priors.cells import CellPrior, build_cell_prior
from ..priors.parameters import ParameterPrior, build_parameter_priors
from ..simulators import (
    DarcySimulator,
    LoadedSimulator,
    Simulator,
    get_default_simulator,
    load_simulator,
)
from ..simulators.pairs import PairedFields, Pairs, PairsSection
from ..simulators.parameters import ParameterSection

MAX_CELLS = 2**18  # of all layers together
MAX_SIDES = {"nx": 2048, "ny": 2048, "layers": 256}  # bound the dense DCT matrix of each axis
MAX_STATE_SIZE = 2**22  # values of all outputs together, at all their times
MAX_TIMES = 4096  # of one output; its temporal modes need a dense covariance
PREVIEW_COUNT = 64  # fields from which the defaults are chosen
MAX_FACIES = 8
MASK_NAMES = "active", "actnum", "idomain"  # in a file of several arrays


class GridSection(Grid, frozen=True, forbid_unknown_fields=True):
    """The manifest's grid, and a file that is positive in the active cells."""

    active: Path | None = None
    first_row: FirstRow | None = None  # of `active`

    def to_grid(self) -> Grid:
        return Grid(*(getattr(self, key) for key in Grid.__struct_fields__))

    def read_mask(self) -> Mask:
        """Read `active` as a boolean array (layers, ny, nx). Return None if it is not set."""
        if self.active is None:
            return None
        with prefix_errors("`grid.active`"):
            values = read_fields(self.active, self.shape, MASK_NAMES, self.first_row)
        if len(values) > 1:
            raise InputError(f"`grid.active` holds {len(values)} arrays, not one")
        if values.min() < 0:
            raise InputError("`grid.active` has negative values: use 1 for active and 0 for not")
        if not (values > 0).any():
            raise InputError("`grid.active` leaves no active cell")
        return values[0] > 0


class FieldSection(Field, frozen=True, forbid_unknown_fields=True):
    """The manifest's `Field`, with unknown keys rejected."""


class Problem(Struct, frozen=True, kw_only=True, dict=True):
    """The keys of a TOML file that define the inverse problem, as opposed to its networks."""

    name: Annotated[str, Meta(min_length=1)]
    seed: Annotated[int, Meta(ge=0)] = 0
    grid: GridSection | None = None
    field: FieldSection = FieldSection()
    prior: Prior | None = None
    simulator: Simulator | None = None
    pairs: PairsSection | None = None
    parameters: dict[str, ParameterSection] = {}

    @cached_property
    def site(self) -> "Site":
        return load_site(self)


@dataclass(frozen=True, eq=False)
class Site:
    """A `Problem` whose files have been read and validated."""

    seed: int
    cell_prior: CellPrior
    parameter_priors: tuple[ParameterPrior, ...]
    source: LoadedSimulator  # of the states: a simulator, or precomputed pairs
    files: tuple[Path, ...]  # the input files
    prior_identity: tuple[object, ...]  # JSON that changes whenever the prior's fields may
    prior_content: object = None  # `get_content_key(prior)` at loading; None for pairs' fields

    @property
    def prior(self) -> BasePrior:
        return self.cell_prior.prior

    @property
    def raster(self) -> Raster:
        return self.cell_prior.raster

    @property
    def grid(self) -> Grid:
        return self.source.grid

    @property
    def mask(self) -> Mask:
        return self.source.mask

    @property
    def unknown(self) -> Field:
        return self.source.unknown

    @property
    def outputs(self) -> tuple[Output, ...]:
        return self.source.outputs

    @property
    def state_mask(self) -> NDArray[np.bool_]:
        return self.source.state_mask

    @cached_property
    def active(self) -> NDArray[np.bool_]:
        return np.ones(self.grid.shape, bool) if self.mask is None else self.mask

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return self.source.parameters

    @property
    def parameter_layout(self) -> ParameterLayout:
        return self.source.parameter_layout

    @property
    def state_layout(self) -> StateLayout:
        return self.source.state_layout

    @property
    def symmetries(self) -> tuple[int, ...]:
        """The symmetries of the prior that map a (field, state) pair to another valid pair."""
        return self.prior.get_symmetries(self.grid) if self.source.is_symmetric else (0,)

    @property
    def scales_with_k(self) -> bool:
        """Whether the state is positive and u(y + c) = e^(−c) u(y)."""
        return isinstance(self.source.identity, DarcySimulator) and self.unknown.transform == "ln"

    @cached_property
    def preview_fields(self) -> NDArray[np.float64]:
        """The first `PREVIEW_COUNT` training fields on the raster, or all if there are fewer."""
        draw = self.cell_prior.create_sampler("train", on_raster=True)
        rng = np.random.default_rng(0)
        return np.stack(
            [draw(rng, i) for i in range(self.count_available_fields("train", PREVIEW_COUNT))]
        )

    @cached_property
    def facies(self) -> tuple[float, ...]:
        """The distinct values of the fields, or () if they are continuous."""
        values = np.unique(self.preview_fields)
        distinct_values = tuple(values.tolist()) if len(values) <= MAX_FACIES else ()
        return self.prior.get_facies(self.unknown) or distinct_values

    def check_prior_unchanged(self) -> None:
        """Raise `InputError` if a file of the prior has changed: drawing fields reads it again."""
        if self.prior_content is not None:
            check_files_unchanged(self.prior, self.prior_content, "prior")

    def check_outputs_vary(self, states: Any) -> None:
        """Raise `InputError` if an output is equal in all `states`, an array or a tensor."""
        for output, values in zip(self.outputs, self.state_layout.split(states), strict=True):
            if (values == values[0]).all():
                raise InputError(f"the output '{output.name}' is the same for every field")

    def count_available_fields(self, split: Split, requested_count: int) -> int:
        """Return `requested_count`, limited to the number of distinct fields in `split`."""
        grid = self.grid if self.prior.is_on_cells() else self.raster.grid
        return min(requested_count, self.prior.count_fields(grid, split) or requested_count)


def load_site(problem: Problem, crs: str | None = None) -> Site:
    """Read the files of `problem`. `crs` is the site file's, from `split_crs`."""
    if problem.pairs and problem.simulator:
        raise InputError("give `simulator` or `pairs`, not both")
    grid = mask = None
    if problem.grid:
        grid = problem.grid.to_grid()
        _check_grid_size(grid)
        mask = problem.grid.read_mask()
    unknown = Field(problem.field.transform, problem.field.units)
    if not (problem.prior or problem.pairs):
        raise InputError("`prior` is missing")
    kind = problem.prior.__struct_config__.tag if problem.prior else None
    section = problem.pairs or problem.simulator or get_default_simulator(kind)
    source = load_simulator(section, grid, unknown, mask, problem.parameters)
    source = replace(source, grid=apply_crs(source.grid, crs))
    grid, mask, unknown = source.grid, source.mask, source.unknown
    _check_grid_size(grid)
    _check_outputs(source, "pairs" if problem.pairs else "simulator")

    prior: BasePrior = problem.prior or PairedFields(cast(Pairs, source).fields)
    prior_content = get_content_key(problem.prior)
    raster = build_raster(grid, mask)
    _check_sides(raster.grid)
    cell_prior = build_cell_prior(prior, raster, unknown, source.original_field)
    for split in get_args(Split):
        cell_prior.create_sampler(split)  # validates the prior against the grid
    variograms = {name: section.variogram for name, section in problem.parameters.items()}
    parameter_priors = build_parameter_priors(source.parameters, variograms, raster)
    input_paths = getattr(problem.grid, "active", None), getattr(prior, "path", None)
    files = *source.files, *(file for path in input_paths if path for file in list_files_at(path))
    mask_digest = None if mask is None else hashlib.sha256(mask.tobytes()).hexdigest()
    fields_key = prior_content or source.identity
    identity = problem.seed, get_grid_key(grid), fields_key, unknown, mask_digest
    site = Site(problem.seed, cell_prior, parameter_priors, source, files, identity, prior_content)
    if not np.ptp(site.preview_fields, axis=0)[raster.mask].any():
        raise InputError(
            f"the fields of `{'prior' if problem.prior else 'pairs'}` are all the same"
        )
    return site


def _check_grid_size(grid: Grid) -> None:
    if not 2 <= (cells := math.prod(grid.shape)) <= MAX_CELLS:
        raise InputError(f"`grid` has {cells:,} cells; expected from 2 to {MAX_CELLS:,}")
    if grid.mesh is None:
        _check_sides(grid)


def _check_outputs(source: LoadedSimulator, key: str) -> None:
    for output in source.outputs:
        if len(output.times) > MAX_TIMES:
            raise InputError(
                f"the output '{output.name}' has {len(output.times):,} times, "
                f"and the limit is {MAX_TIMES:,}"
            )
    if (size := source.state_layout.size) > MAX_STATE_SIZE:
        raise InputError(
            f"`{key}.outputs` have {size:,} values at all their times, "
            f"and the limit is {MAX_STATE_SIZE:,}"
        )


def _check_sides(grid: Grid) -> None:
    for key, limit in MAX_SIDES.items():
        if getattr(grid, key) > limit:
            raise InputError(f"`grid.{key}` is {getattr(grid, key):,}, and the limit is {limit:,}")
