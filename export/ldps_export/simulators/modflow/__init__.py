"""An existing MODFLOW 6 simulation as the forward model. Its directory is never written to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from msgspec import Meta, structs

from ldps_engine.core.units import get_conversion_factor
from ldps_engine.errors import InputError
from ldps_engine.model.constraints import Positive
from ldps_engine.model.crs import normalize_crs
from ldps_engine.model.flow import FlowProblem
from ldps_engine.model.grids import Grid
from ldps_engine.model.layout import ParameterValues
from ldps_engine.model.manifest import Field

from ...core.toml_file import prefix_errors
from ...priors.base import LN_K
from ..base import (
    Array,
    LoadedSimulator,
    Mask,
    RunFailed,
    SimulatorSection,
    check_output_names,
)
from ..parameters import ParameterSection
from .clock import build_clock, parse_start_date
from .convergence import TIGHT_CRITERIA, tighten_job
from .multipliers import Multipliers, load_multipliers
from .native import FlowSource, build_flow_problem
from .outputs import OutputSection, OutputSource, build_selection, compute_outputs, plan_outputs
from .run import Job, Program, Results, find_program
from .simulation import Simulation
from .water_table import CellStacks

# `timeout` is sized for a run without the listing options, and with the simulation's own criteria.
LOAD_TIMEOUT_FACTOR = 2
REFERENCE_TIMEOUT_FACTOR = 10

_WATER_TABLE_HINT = (
    '; if upper layers are meant to be dry, set `simulator.dry_cells = "water-table"`'
)


@dataclass(frozen=True, eq=False, kw_only=True)
class LoadedModflowSimulator(LoadedSimulator):
    jobs: dict[int, Job]  # by the index of their simulation, which is 0 for `simulator.folder`
    flow_sources: tuple[FlowSource, ...]  # one per job
    output_sources: tuple[OutputSource, ...]  # one per output
    multipliers: Multipliers
    k_unit_factor: float  # from the field's units of K to the simulation's
    stacks: CellStacks | None  # if dry cells take the head of the water table
    program: Program

    is_subprocess = True

    def build_flow_problem(self) -> FlowProblem:
        return build_flow_problem(
            self,
            list(zip(self.flow_sources, self.jobs.values(), strict=True)),
            self.output_sources,
            self.program.extend_timeout(LOAD_TIMEOUT_FACTOR),
            self.k_unit_factor,
            self.stacks,
        )

    def list_references(self) -> Sequence[Self]:
        sources = list(zip(self.jobs.items(), self.flow_sources, strict=True))
        return [
            replace(
                self,
                jobs={
                    index: tighten_job(job, source.snapshot, criteria)
                    for (index, job), source in sources
                },
                program=self.program.extend_timeout(REFERENCE_TIMEOUT_FACTOR),
            )
            for criteria in TIGHT_CRITERIA
        ]

    def _solve(self, field: Array, parameters: ParameterValues) -> Array:
        active = np.ones(field.shape, bool) if self.mask is None else self.mask
        with np.errstate(over="ignore"):
            k = np.where(active, self.unknown.to_k(field) * self.k_unit_factor, 1.0)
        if not (np.isfinite(k) & (k > 0)).all():
            raise RunFailed("K is not positive and finite in every active cell")
        jobs = (self.multipliers.apply(job, parameters, index) for index, job in self.jobs.items())
        results = [job.compute_results(k[:, ::-1], self.program) for job in jobs]
        return self.state_layout.join(compute_outputs(self.output_sources, results, self.stacks))


class ModflowSimulator(SimulatorSection, frozen=True, tag="modflow6"):
    """A MODFLOW 6 simulation whose K is the unknown: a `[simulator]` table of kind "modflow6".

    Attributes:
        folder: The directory that holds mfsim.nam.
        model: The name of the GWF model. Required if the simulation has several.
        outputs: The heads, drawdowns or observations to save. The default is the final heads,
            named "head".
        dry_cells: "discard" makes a run with a dry active cell unusable. "water-table" gives such
            a cell the head of the first wet cell below it.
        executable: The name or full path of mf6.
        timeout: The time limit of one run, in seconds.
        start_date: The date of time 0, as a date, a datetime or ISO 8601 text. The default is
            START_DATE_TIME of TDIS.
    """

    folder: Path
    model: str | None = None
    outputs: Annotated[tuple[OutputSection, ...], Meta(min_length=1)] = (OutputSection("head"),)
    dry_cells: Literal["discard", "water-table"] = "discard"
    executable: str = "mf6"
    timeout: Positive | None = None  # seconds
    start_date: Any = None

    def __post_init__(self) -> None:
        if self.start_date is not None:
            structs.force_setattr(self, "start_date", parse_start_date(self.start_date))
        check_output_names([output.name for output in self.outputs])
        if len(Path(self.executable).parts) > 1 and not self.executable.startswith(("/", "~")):
            raise ValueError(
                f"`executable` is '{self.executable}'; expected a program's name or a full path"
            )
        heads = [
            output.name
            for output in self.outputs
            if not (output.drawdown_from or output.observation)
        ]
        for output in self.outputs:
            if output.drawdown_from not in (None, *heads):
                raise ValueError(f"`drawdown_from` must name an output of heads: one of {heads}")

    def load(
        self,
        grid: Grid | None = None,
        unknown: Field = LN_K,
        mask: Mask | None = None,
        parameters: Mapping[str, ParameterSection] = {},
    ) -> LoadedSimulator:
        """Read the simulation, and verify that its heads are reproduced with its original K.

        Args:
            grid: If given, it must equal the simulation's grid. It may add a CRS.
            unknown: The transform and units of the fields. Units default to the simulation's.
            mask: If given, it must equal the simulation's active cells, (layers, ny, nx).
            parameters: The multipliers, by name. `recharge` is added unless it is listed.

        Returns:
            A simulator that holds all input files, for `ldps_export.runs.run_all`.

        Raises:
            InputError: If mf6 is not found, the simulation is unreadable or unsupported, or it
                conflicts with an argument or with `outputs`.
        """
        find_program(self.executable)
        directories = list(
            dict.fromkeys(
                [self.folder, *(output.folder for output in self.outputs if output.folder)]
            )
        )
        program = Program(self.executable, self.timeout).extend_timeout(LOAD_TIMEOUT_FACTOR)
        simulations: list[Simulation] = []
        for directory in directories:
            with prefix_errors(self._describe_directory(directory)):
                simulations.append(Simulation(directory, self.model, program))
                _check_compatible(simulations[-1], simulations[0])
        first = simulations[0]
        active = first.mask[:, ::-1].copy()
        _check_grid_and_mask(grid, mask, first.grid, active)
        crs = _merge_crs(
            [simulation.grid.crs for simulation in simulations] + [grid.crs if grid else None]
        )
        with prefix_errors("`field.units`"):
            k_units = _resolve_k_units(first.k_units, unknown.units)
            if unknown.units == "1":
                unknown = structs.replace(unknown, units=k_units)
            k_unit_factor = get_conversion_factor(unknown.units, k_units)
        output_directories = [output.folder or self.folder for output in self.outputs]
        simulation_indices = [directories.index(directory) for directory in output_directories]
        sources = plan_outputs(self.outputs, [simulations[index] for index in simulation_indices])
        clock = build_clock(first.timing, sources, self.start_date)
        multipliers = load_multipliers(first, parameters, others=simulations[1:])
        _check_initial_heads(sources, multipliers)
        jobs, digests, flow_sources = {}, [], []
        for job_index, index in enumerate(dict.fromkeys(simulation_indices)):
            selection = build_selection(sources, job_index)
            prepare = partial(multipliers.apply, values={}, index=index)
            with prefix_errors(self._describe_directory(directories[index])):
                jobs[index], results = simulations[index].build_job(selection, prepare)
            _check_results(sources, job_index, results)
            digests.append(simulations[index].compute_digest(selection.steps))
            simulation, scales = simulations[index], multipliers.flow_scales[index]
            flow_sources.append(
                FlowSource(simulation.snapshot, simulation.name_file, simulation.timing, scales)
            )
        stacks = CellStacks.from_simulation(first)
        suggests_water_table = self.dry_cells == "discard" and stacks.pairs_by_level
        return LoadedModflowSimulator(
            grid=structs.replace(first.grid, crs=crs),
            outputs=tuple(source.output for source in sources),
            identity=["modflow6", digests, [source.identity for source in sources], self.dry_cells],
            clock=clock,
            parameters=multipliers.parameters,
            fixed_inputs=multipliers.fixed_inputs,
            site_arrays=multipliers.site_arrays,
            multipliers=multipliers,
            unknown=unknown,
            mask=None if active.all() else active,
            k_units=k_units,
            original_field=unknown.from_k(
                np.where(active, first.k[:, ::-1] / k_unit_factor, np.nan)
            ),
            files=(*(path for item in simulations for path in item.paths), *multipliers.files),
            ratios={name: ratio[:, ::-1].copy() for name, ratio in first.ratios.items()},
            retry_key=f"{self.executable} {self.timeout}",
            dry_cell_hint=_WATER_TABLE_HINT if suggests_water_table else "",
            jobs=jobs,
            flow_sources=tuple(flow_sources),
            output_sources=sources,
            k_unit_factor=k_unit_factor,
            stacks=stacks if self.dry_cells == "water-table" else None,
            program=Program(self.executable, self.timeout),
        )

    def _describe_directory(self, directory: Path) -> str:
        return f"`simulator.{'' if directory == self.folder else 'outputs.'}folder`, {directory}"


def _check_initial_heads(sources: Sequence[OutputSource], multipliers: Multipliers) -> None:
    """Reject a multiplier on STRT of the flow model if an output holds STRT as it was read."""
    names = multipliers.initial_head_names
    if names and any(source.initial_heads is not None for source in sources):
        raise InputError(
            f"`parameters.{names[0]}` multiplies STRT, which an output holds at time 0: "
            "start that output's `periods` at 2"
        )


def _check_results(sources: Sequence[OutputSource], job_index: int, results: Results) -> None:
    """Raise `InputError` if `results`, of job `job_index`, lack values that every run would."""
    for index, source in enumerate(sources):
        if source.job_index == job_index:
            try:
                source.extract_values(results)
            except RunFailed as error:
                raise InputError(f"`simulator.outputs[{index}]`: {error}") from error


def _resolve_k_units(candidates: list[str], field_units: str) -> str:
    """Return the simulation's units of K: the only one of `candidates`, or else `field_units`."""
    if len(candidates) == 1:
        return candidates[0]
    if field_units != "1" and not any(
        get_conversion_factor(field_units, units) == 1 for units in candidates
    ):
        raise InputError(
            f"{field_units} cannot be converted to the simulation's units, which are one of "
            f"{', '.join(candidates)}: declare both LENGTH_UNITS in DIS and TIME_UNITS in TDIS"
        )
    return field_units


def _check_compatible(other: Simulation, first: Simulation) -> None:
    other_grid = structs.replace(other.grid, crs=first.grid.crs)
    if (other_grid, other.k_units) != (first.grid, first.k_units):
        raise InputError("its grid or units differ from those of `simulator.folder`")
    if not np.array_equal(other.mask, first.mask):
        raise InputError("its active cells differ from those of `simulator.folder`")


def _check_grid_and_mask(
    grid: Grid | None, mask: Mask | None, simulation_grid: Grid, active: Mask
) -> None:
    for key, value in structs.asdict(simulation_grid).items():
        if grid is not None and key != "crs" and getattr(grid, key) != value:
            difference = f"is {getattr(grid, key)}, but the simulation's is {value}"
            if key in ("mesh", "column_widths", "row_heights"):
                difference = "differs from the simulation's"
            raise InputError(f"`grid.{key}` {difference}: MODFLOW supplies the grid")
    if mask is not None and not np.array_equal(mask, active):
        raise InputError("`grid.active` differs from the simulation's IDOMAIN")


def _merge_crs(candidates: list[str | None]) -> str | None:
    """The CRS that the simulations and `grid.crs` declare. Any of them may omit it."""
    declared = [normalize_crs(text) for text in candidates if text]
    for other in declared[1:]:
        if other != declared[0]:
            raise InputError(
                f"the CRS options of DIS and `grid.crs` must agree, but they include {declared[0]} "
                f"and {other}"
            )
    return declared[0] if declared else None
