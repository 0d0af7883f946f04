"""Any Python function as the forward model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta, Struct, structs
from numpy.typing import ArrayLike

from ldps_engine.errors import InputError
from ldps_engine.model.constraints import Count
from ldps_engine.model.grids import Grid
from ldps_engine.model.layout import ParameterValues
from ldps_engine.model.manifest import Clock, Field, Output, Parameter

from ..core.toml_file import prefix_errors
from ..priors.base import LN_K
from .base import (
    Array,
    LoadedSimulator,
    Mask,
    OutputName,
    RunFailed,
    SimulatorSection,
    check_output_names,
    require_grid,
)
from .modflow.clock import parse_start_date
from .parameters import ParameterSection, check_parameter_names, list_zone_files, list_zone_numbers
from .python_script import describe_exception, load_script


@dataclass(frozen=True, eq=False, kw_only=True)
class LoadedFunctionSimulator(LoadedSimulator):
    """`function` takes a field and parameters by keyword, and returns {output name: array}.

    Arrays have the grid's public shape, after a time axis if the output has one. With one output
    the function may return the array itself. An exception counts as a failed run.
    """

    function: Callable[..., Any]
    fixed_parameters: tuple[Parameter, ...] = ()  # passed at their geometric means

    def _solve(self, field: Array, parameters: ParameterValues) -> Array:
        arguments = {
            parameter.name: self._convert_argument(
                parameter, parameters.get(parameter.name, parameter.geometric_mean)
            )
            for parameter in (*self.parameters, *self.fixed_parameters)
        }
        try:
            result = self.function(field.reshape(self.grid.get_public_shape()), **arguments)
        except (RunFailed, InputError, MemoryError):
            raise
        except (Exception, SystemExit) as error:
            raise RunFailed(describe_exception(error)) from error
        names = [output.name for output in self.outputs]
        if len(names) == 1 and not isinstance(result, Mapping):
            result = {names[0]: result}
        if not isinstance(result, Mapping) or not all(name in result for name in names):
            actual = list(result) if isinstance(result, Mapping) else type(result).__name__
            raise InputError(f"`simulator.function` must return a dict of {names}, not {actual}")
        return self.state_layout.join(
            [self._convert_output(output, result[output.name]) for output in self.outputs]
        )

    def _convert_argument(self, parameter: Parameter, value: ArrayLike) -> float | Array:
        """Return a float for a scalar, and otherwise an array that the function may modify."""
        values = np.full(parameter.shape, value, dtype=float)
        if parameter.per == "cell":
            return values.reshape(self.grid.get_public_shape())
        return values if parameter.shape else float(values)

    def _convert_output(self, output: Output, value: Any) -> Array:
        """Return the function's `value` for `output` as an array, with NaN where it is masked."""
        if value is None:
            raise InputError(f"`simulator.function` returned None for '{output.name}'")
        try:
            values: Array = np.ma.array(value, dtype=float).filled(np.nan)
        except (TypeError, ValueError) as error:
            raise InputError(f"`simulator.function`: '{output.name}' is not numeric") from error
        sizes = {"times": len(output.times)} if output.times else {}
        if output.is_spatial:
            grid = self.grid
            plane = {"cells": grid.nx} if grid.mesh else {"ny": grid.ny, "nx": grid.nx}
            sizes |= {"layers": output.layers, **plane}
        # An axis of length 1 may be omitted.
        if values.squeeze().shape != tuple(size for size in sizes.values() if size != 1):
            expected = (
                f"({', '.join(sizes)}) is {(*sizes.values(),)}" if sizes else "it is a scalar"
            )
            raise InputError(
                f"`simulator.function` returned '{output.name}' in the shape {values.shape}, "
                f"and {expected}"
            )
        return values


class OutputSection(Struct, frozen=True, forbid_unknown_fields=True):
    name: OutputName
    layers: Count | None = None  # by default, the grid's
    units: str = "1"
    natural_zero: bool = False


class FunctionOutputSection(OutputSection, frozen=True, forbid_unknown_fields=True):
    shape: tuple[int, ...] | None = None  # empty for a value without a position
    times: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        if self.shape:
            raise ValueError(
                f"`shape` is {list(self.shape)}; expected [] for a scalar, with `times` for a "
                "series, or no `shape` for a field"
            )
        if self.shape is not None and self.layers:
            raise ValueError("an output with `shape = []` has no `layers`")
        if self.times is not None and not (self.times and (np.diff(self.times) > 0).all()):
            raise ValueError("`times` must hold one or more increasing numbers")

    def build_output(self, grid: Grid) -> Output:
        is_spatial = self.shape is None
        return Output(
            self.name,
            (self.layers or grid.layers) if is_spatial else 1,
            self.units,
            self.natural_zero,
            times=self.times or (),
            is_spatial=is_spatial,
        )


class PythonSimulator(SimulatorSection, frozen=True, tag="python"):
    file: Path
    function: str
    files: tuple[Path, ...] = ()  # modules, data and directories that it reads, beside or below it
    outputs: Annotated[tuple[FunctionOutputSection, ...], Meta(min_length=1)] = (
        FunctionOutputSection("head"),
    )
    external_files: tuple[Path, ...] = ()  # read at their own paths: hashed, but not copied
    time_units: Literal["s", "min", "h", "d", "yr"] | None = None  # of the outputs' `times`
    start_date: Any = None  # of time 0: a date, a datetime or ISO 8601 text

    def __post_init__(self) -> None:
        check_output_names([output.name for output in self.outputs])
        if self.start_date is not None:
            if not self.time_units:
                raise ValueError("`start_date` needs `time_units`")
            structs.force_setattr(self, "start_date", parse_start_date(self.start_date))

    def load(
        self,
        grid: Grid | None = None,
        unknown: Field = LN_K,
        mask: Mask | None = None,
        parameters: Mapping[str, ParameterSection] = {},
    ) -> LoadedSimulator:
        grid = require_grid(grid, "python")
        check_parameter_names(parameters)
        arguments = [_build_parameter(name, section, grid) for name, section in parameters.items()]
        fixed_parameters = tuple(parameter for parameter in arguments if not parameter.sd_ln)
        script = load_script(self.file, self.function, self.files, self.external_files)
        script.check_signature(list(parameters))
        outputs = tuple(output.build_output(grid) for output in self.outputs)
        # A value of 1 may differ from the function's default, so the keywords are hashed too.
        keywords = [[p.name, p.shape, None if p.sd_ln else p.geometric_mean] for p in arguments]
        return LoadedFunctionSimulator(
            grid=grid,
            outputs=outputs,
            identity=["python", *script.key, list(map(_get_output_key, outputs)), *keywords],
            unknown=unknown,
            mask=mask,
            parameters=tuple(parameter for parameter in arguments if parameter.sd_ln),
            fixed_inputs=tuple(parameter.name for parameter in fixed_parameters),
            clock=Clock(self.time_units or "1", self.start_date),
            k_units=unknown.units,
            files=(
                *(self.file.parent / name for name in script.files),
                *map(Path, script.import_inputs | script.external_files),
                *list_zone_files(parameters),
            ),
            function=script,
            fixed_parameters=fixed_parameters,
            may_have_unhashed_inputs=True,
        )


def _get_output_key(output: Output) -> dict[str, object]:
    """Return `output` as JSON. Stored runs depend on its form for a field without times."""
    names = ["name", "layers", "units", "natural_zero", "spread"]
    if output.times or not output.is_spatial:
        names += ["times", "is_spatial"]
    return {name: getattr(output, name) for name in names}


def _build_parameter(name: str, section: ParameterSection, grid: Grid) -> Parameter:
    with prefix_errors(f"`parameters.{name}`"):
        if section.package or section.variable:
            raise InputError("`package` and `variable` apply only to a modflow6 simulator")
        if section.per == "period":
            raise InputError(
                'a python simulator has no stress periods, so `per` cannot be "period"'
            )
        labels = list(range(1, grid.layers + 1))
        if section.per == "zone":
            labels = list_zone_numbers(section.read_zones(grid))
        return section.build_parameter(name, labels, grid.shape)
