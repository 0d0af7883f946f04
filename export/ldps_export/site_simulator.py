"""The simulator of a site file, for use with a model or a result that it must match."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from msgspec import Struct, structs

from ldps_engine.core.files import PathLike
from ldps_engine.core.text import format_count
from ldps_engine.errors import InputError
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Clock, Field, Manifest, Output, Parameter
from ldps_engine.observations import Observations
from ldps_engine.observations.resolve import get_output_indices
from ldps_engine.results.time_labels import format_time

from .core.site_crs import split_crs
from .core.toml_file import Tables, convert_tables, prefix_file_errors, read_tables
from .simulators import LoadedSimulator, Simulator, get_default_simulator, load_simulator
from .simulators.base import Mask
from .simulators.parameters import ParameterSection

_DEFAULT_RECHARGE = "recharge (rch recharge)"  # as `_format_parameter` describes it


class _SimulatorTables(Struct):
    """The tables of a site file that determine its simulator."""

    simulator: Simulator | None = None
    grid: Grid | None = None
    field: Field = Field()
    prior: dict[str, Any] = {}
    pairs: dict[str, Any] | None = None
    parameters: dict[str, ParameterSection] = {}


@dataclass(frozen=True, eq=False)
class SiteMatcher:
    """What a site's simulator must have in common with a model, or with a result of one."""

    manifest: Manifest
    mask: Mask | None
    subject: str = "result"  # or "model", in messages

    def check_simulator(self, simulator: LoadedSimulator) -> None:
        """Raise `InputError` unless `simulator` predicts the readings that the manifest's did."""
        self.check_outputs(simulator)
        self.check_field(simulator)
        self.check_parameters(simulator.parameters)

    def check_outputs(self, simulator: LoadedSimulator) -> None:
        """Raise `InputError` unless `simulator` has the manifest's outputs, at the same times.

        It may have other outputs too.
        """
        expected_outputs = self.manifest.outputs
        by_name = {output.name: output for output in simulator.outputs}
        outputs = tuple(by_name[item.name] for item in expected_outputs if item.name in by_name)
        if _format_outputs(outputs) != _format_outputs(expected_outputs):
            raise InputError(
                f"the simulator's outputs are {_format_outputs(simulator.outputs)}, "
                f"but the {self.subject}'s are {_format_outputs(expected_outputs)}"
            )
        for output, expected in zip(outputs, expected_outputs, strict=True):
            if not np.allclose(output.times, expected.times, rtol=1e-9, atol=0):
                raise InputError(
                    f"the times of the output '{output.name}' differ from the {self.subject}'s"
                )
            # Format 1 records neither a clock nor the time of an output.
            is_recorded = expected.time_span or self.manifest.clock != Clock()
            time, expected_time = map(_get_single_time, (output, expected))
            if is_recorded and not math.isclose(time, expected_time):
                expected_state = _format_state(expected_time, self.manifest.clock)
                raise InputError(
                    f"the output '{output.name}' is of {_format_state(time, simulator.clock)}, but "
                    f"the {self.subject}'s is of {expected_state}: give it the `period` or `time` "
                    "that was trained on"
                )

    def check_field(self, simulator: LoadedSimulator) -> None:
        """Raise `InputError` unless `simulator` has the manifest's active cells and transform."""
        simulator_mask, expected_mask = (
            np.ones(grid.shape, bool) if mask is None else mask
            for grid, mask in ((simulator.grid, simulator.mask), (self.manifest.grid, self.mask))
        )
        if not np.array_equal(simulator_mask, expected_mask):
            raise InputError(
                f"the simulator's {simulator_mask.sum():,} active cells differ from "
                f"the {self.subject}'s {expected_mask.sum():,} in number or position"
            )
        if simulator.unknown.transform != self.manifest.unknown.transform:
            raise InputError(
                f"the simulator's transform is '{simulator.unknown.transform}', "
                f"but the {self.subject}'s is '{self.manifest.unknown.transform}'"
            )

    def check_parameters(self, parameters: tuple[Parameter, ...]) -> None:
        """Raise `InputError` unless a simulator's `parameters` mean what the manifest's do.

        Their order and their priors may differ, since no run depends on them.
        """
        expected = self.manifest.parameters
        actual_texts, expected_texts = (
            sorted(map(_format_parameter, group)) for group in (parameters, expected)
        )
        is_default = actual_texts == [_DEFAULT_RECHARGE] and parameters[0].geometric_mean == 1
        if is_default and not expected:
            return
        if actual_texts != expected_texts:
            raise InputError(
                f"the simulator's parameters are {', '.join(actual_texts) or 'none'}, but the "
                f"{self.subject}'s are {', '.join(expected_texts) or 'none'}: "
                "use the site file that was trained on"
            )
        labels = {parameter.name: parameter.labels for parameter in expected}
        for parameter in parameters:
            if parameter.labels != labels[parameter.name]:
                raise InputError(
                    f"the {parameter.per} numbers of the parameter '{parameter.name}' differ from "
                    f"the {self.subject}'s"
                )


@dataclass(frozen=True, eq=False)
class SiteFile:
    """A site file whose grid and field are those of `matcher`."""

    path: PathLike
    tables: Tables
    section: Simulator
    parameters: dict[str, ParameterSection]
    matcher: SiteMatcher

    @classmethod
    def read(cls, path: PathLike, matcher: SiteMatcher) -> Self:
        """Raises `InputError` if the file is invalid, has no simulator, or does not match."""
        grid, unknown = _remove_crs(matcher.manifest.grid), matcher.manifest.unknown
        with prefix_file_errors(path):
            all_tables = split_crs(read_tables(path))[0]
            tables = convert_tables(all_tables, _SimulatorTables, Path(path).parent)
            if tables.pairs is not None:
                raise InputError("it has `pairs` and no simulator; expected a `simulator` table")
            section = tables.simulator or get_default_simulator(tables.prior.get("kind"))
            if tables.field not in (unknown, Field(unknown.transform)):
                raise InputError(
                    f"`field` is {tables.field.label}, "
                    f"but the {matcher.subject}'s is {unknown.label}"
                )
            if tables.grid not in (None, grid):
                description = f"a mesh of {grid.extent}" if grid.mesh else grid
                raise InputError(
                    f"`grid` is {tables.grid}, but the {matcher.subject}'s is {description}"
                )
        return cls(path, all_tables, section, tables.parameters, matcher)

    @property
    def cache_directory(self) -> Path:
        """The default directory of stored runs, which is that of a model of the same name."""
        return Path(self.path).with_suffix(".work")

    @property
    def output_names(self) -> list[str]:
        """The names in `simulator.outputs`; empty for the built-in solver, which has none."""
        return [output.name for output in getattr(self.section, "outputs", ())]

    def load_simulator(self, section: Simulator | None = None) -> LoadedSimulator:
        """Load `section`, by default the file's own, on the grid and in the units of `matcher`."""
        manifest, mask = self.matcher.manifest, self.matcher.mask
        grid = _remove_crs(manifest.grid)
        with prefix_file_errors(self.path):
            section = section or self.section
            return load_simulator(section, grid, manifest.unknown, mask, self.parameters)


def build_manifest(simulator: LoadedSimulator) -> Manifest:
    """Return a manifest against which observations of the outputs of `simulator` are located."""
    return Manifest(
        name="",
        grid=simulator.grid,
        latent=(1, 1, 1),
        outputs=simulator.outputs,
        clock=simulator.clock,
    )


def add_output_names(wells: Observations, manifest: Manifest) -> Observations:
    """Return `wells` with each row's output in `manifest`, for a simulator that has others too."""
    indices = np.maximum(get_output_indices(wells, manifest), 0)
    return wells.replace(output=tuple(manifest.outputs[index].name for index in indices))


def _get_single_time(output: Output) -> float:
    """Return the end of `output.time_span`; 0 if it has none, or is an initial steady state."""
    first, last = output.time_span or (0, 0)
    return last if first else 0


def _format_state(time: float, clock: Clock) -> str:
    return format_time(time, clock) if time else "the initial steady state"


def _remove_crs(grid: Grid) -> Grid:
    """No run depends on the CRS, so a result may predate that of its site."""
    return structs.replace(grid, crs=None)


def _format_parameter(parameter: Parameter) -> str:
    details = [f"{parameter.package} {parameter.variable}".lower()] if parameter.package else []
    if parameter.per != "model":
        details.append(format_count(parameter.size, parameter.per))
    return parameter.name + (f" ({', '.join(details)})" if details else "")


def _format_outputs(outputs: tuple[Output, ...]) -> str:
    def format_output(output: Output) -> str:
        details = [format_count(output.layers, "layer") if output.is_spatial else "no position"]
        if output.times:
            details.append(format_count(len(output.times), "time"))
        return f"{output.name} ({', '.join(details)}, {output.units})"

    return ", ".join(map(format_output, outputs))
