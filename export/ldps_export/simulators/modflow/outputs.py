"""The outputs of a MODFLOW simulator, and their extraction from the results of a run."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct

from ldps_engine.errors import InputError
from ldps_engine.model.constraints import Count, Positive
from ldps_engine.model.manifest import Output
from ldps_engine.model.validation import MAX_CELLS

from ...core.toml_file import prefix_errors
from ..base import NO_DATA_THRESHOLD, Array, OutputName, RunFailed
from .obs_files import Observation, find_observation
from .run import DRY_HEAD, NO_DATA_VALUE, Results, Series, Step
from .simulation import Selection, Simulation
from .timing import INITIAL_STEP, Timing
from .water_table import CellStacks


class OutputSection(Struct, frozen=True, forbid_unknown_fields=True):
    """The heads of every layer, by default at the end, or an observation, by default a series."""

    name: OutputName
    period: Count | None = None  # at the end of this stress period
    time: Positive | None = None  # or at the end of the time step that ends then
    folder: Path | None = None  # another simulation on the same grid, such as a pumping test
    drawdown_from: str | None = None  # the output from whose heads these are subtracted
    periods: Literal["all"] | Annotated[tuple[Count, ...], Meta(min_length=1)] | None = None
    observation: OutputName | None = None  # a name in an OBS file

    def __post_init__(self) -> None:
        keys = [f"`{key}`" for key in ("period", "time", "periods") if getattr(self, key)]
        if len(keys) > 1:
            raise ValueError(f"give {keys[0]} or {keys[1]}, not both")
        if self.observation and self.drawdown_from:
            raise ValueError("`drawdown_from` applies to heads, not to an `observation`")
        if isinstance(self.periods, tuple) and (np.diff(self.periods) != 1).any():
            raise ValueError(
                f"`periods` is {list(self.periods)}; expected consecutive stress periods, such as "
                "[2, 3, 4], since values are interpolated between them"
            )


@dataclass(frozen=True, eq=False, kw_only=True)
class OutputSource:
    """Where an output's values come from. Arrays are in MODFLOW's order."""

    output: Output
    job_index: int
    timing: Timing
    steps: tuple[Step, ...]  # one for each of `output.times`, or one if it has none
    baseline_index: int | None = None  # of the output from which these heads are subtracted
    initial_heads: Array | None = None  # NaN where dry
    observation: Observation | None = None
    wet_range: tuple[float, float] = -math.inf, math.inf  # of an observation in one cell

    @property
    def identity(self) -> list[object]:
        """The part of the cache key. Stored runs depend on its form for heads at one time."""
        steps = self.steps if self.output.times else self.steps[0]
        observation = self.observation
        selector = [observation.file, observation.name.upper()] if observation else []
        return [self.job_index, steps, self.baseline_index, *selector]

    def extract_values(self, results: Results, stacks: CellStacks | None = None) -> Array:
        """Return (times, layers, rows, columns) of heads, or (times,) of the observation."""
        if self.observation:
            return self._extract_observation(results.observations[self.observation.result_file])
        heads = results.heads
        if (initial := self.initial_heads) is not None:
            initial = stacks.fill_missing_heads(initial) if stacks else initial
            # A cell that starts dry may be wet in every step, and must not make each run dry.
            initial = np.where(np.isnan(initial), heads.values[:1], initial)
            heads = Series(
                np.r_[0, heads.periods], np.r_[0, heads.times], np.r_[initial, heads.values]
            )
        return self.timing.sample_series(heads, self.steps)

    def _extract_observation(self, series: Series) -> Array:
        values = self.timing.sample_series(series, self.steps)
        if (is_missing := values == NO_DATA_VALUE).any():
            raise RunFailed(
                f"the observation of the output '{self.output.name}' has no value in stress period "
                f"{self.steps[is_missing.argmax()].period}, as when its boundary is absent: "
                "select other `periods`"
            )
        low, high = self.wet_range
        return np.where((values < low) | (values > high), DRY_HEAD, values)


def plan_outputs(
    sections: Sequence[OutputSection], simulations: Sequence[Simulation]
) -> tuple[OutputSource, ...]:
    """Return the source of each of `sections`, whose simulations are `simulations`.

    Jobs are numbered in the order in which their simulations first appear.
    """
    job_indices = {item: index for index, item in enumerate(dict.fromkeys(simulations))}
    output_indices = {section.name: index for index, section in enumerate(sections)}
    sources = []
    for index, (section, simulation) in enumerate(zip(sections, simulations, strict=True)):
        with prefix_errors(f"`simulator.outputs[{index}]`"):
            if section.observation:
                sources.append(_plan_observation(section, simulation, job_indices[simulation]))
            else:
                baseline_index = output_indices.get(section.drawdown_from or "")
                sources.append(
                    _plan_heads(section, simulation, job_indices[simulation], baseline_index)
                )
    for index, source in enumerate(sources):
        if source.baseline_index is not None:
            _check_baseline(source, sources[source.baseline_index], index)
    return tuple(sources)


def build_selection(sources: Sequence[OutputSource], job_index: int) -> Selection:
    """Return what job `job_index` must save for `sources`."""
    sources = [source for source in sources if source.job_index == job_index]
    heads = [source for source in sources if not source.observation]
    series_steps = {step for source in heads if source.output.times for step in source.steps}
    return Selection(
        steps={source.steps[0] for source in heads if not source.output.times},
        full_periods={step.period for step in series_steps} - {INITIAL_STEP.period},
        observations=list(dict.fromkeys(item.observation for item in sources if item.observation)),
        period_count=max(source.steps[-1].period for source in sources),
    )


def compute_outputs(
    sources: Sequence[OutputSource], results: Sequence[Results], stacks: CellStacks | None
) -> list[Array]:
    """Return the values of each output, with row 0 in the south, from the `results` of each job.

    With `stacks`, a dry cell takes the head of the first wet cell below it.
    """
    values = []
    for source in sources:
        block = source.extract_values(results[source.job_index], stacks)
        if not source.observation:
            block = (stacks.fill_dry_cells(block) if stacks else block)[:, :, ::-1]
        values.append(block)
    return [
        block
        if source.baseline_index is None
        else _compute_drawdown(values[source.baseline_index], block)
        for source, block in zip(sources, values, strict=True)
    ]


def _plan_heads(
    section: OutputSection, simulation: Simulation, job_index: int, baseline_index: int | None
) -> OutputSource:
    grid, timing = simulation.grid, simulation.timing
    axis, steady_periods = {}, simulation.find_steady_periods(simulation.name_file)
    if section.periods:
        axis = timing.build_time_axis(_list_periods(section, timing), steady_periods, INITIAL_STEP)
        if len(axis) * math.prod(grid.shape) > MAX_CELLS:
            raise InputError(
                f"{len(axis):,} times of {math.prod(grid.shape):,} cells are over the limit of "
                f"{MAX_CELLS:,} values: list fewer `periods`, or use an `observation` for each well"
            )
    steps = tuple(axis.values()) or (timing.find_step(section.period, section.time),)
    output = Output(
        section.name,
        grid.layers,
        grid.units,
        natural_zero=baseline_index is not None,
        times=tuple(axis),
        time_span=None if axis else timing.find_time_span(steps[0], steady_periods),
    )
    return OutputSource(
        output=output,
        job_index=job_index,
        timing=timing,
        steps=steps,
        baseline_index=baseline_index,
        initial_heads=simulation.initial_heads if INITIAL_STEP in steps else None,
    )


def _plan_observation(
    section: OutputSection, simulation: Simulation, job_index: int
) -> OutputSource:
    observation = find_observation(simulation.observations, section.observation or "")
    timing, axis = simulation.timing, {}
    first_step, *later_steps = timing.compute_step_ends(1)
    has_one_step = timing.period_count == 1 and not later_steps and not timing.adaptive_periods
    steady_periods: set[int] = set()
    if observation.is_of_flow_model:
        is_of_model = observation.owner_type == "GWF6"
        name_file = observation.owner_file if is_of_model else simulation.name_file
        steady_periods = simulation.find_steady_periods(name_file)
    if section.periods or not (section.period or section.time or has_one_step):
        # MODFLOW reports no initial value, but a rate applies to the whole of its time step.
        initial_step = first_step if observation.is_flow_rate else None
        axis = timing.build_time_axis(_list_periods(section, timing), steady_periods, initial_step)
    steps = tuple(axis.values()) or (timing.find_step(section.period, section.time),)
    return OutputSource(
        output=Output(
            section.name,
            units=observation.format_units(simulation.grid.units, timing.units),
            natural_zero=observation.has_natural_zero,
            times=tuple(axis),
            is_spatial=False,
            time_span=None if axis else timing.find_time_span(steps[0], steady_periods),
        ),
        job_index=job_index,
        timing=timing,
        steps=steps,
        observation=observation,
        wet_range=_find_wet_range(observation, simulation),
    )


def _list_periods(section: OutputSection, timing: Timing) -> Sequence[int]:
    periods = section.periods
    if not isinstance(periods, tuple):
        periods = tuple(range(1, timing.period_count + 1))
    if periods[-1] > timing.period_count:
        raise InputError(
            f"`periods` ends at {periods[-1]}, but the last stress period is {timing.period_count}"
        )
    for period in sorted(timing.adaptive_periods.intersection(periods)):
        if len(timing.compute_step_ends(period)) == 1:
            warnings.warn(
                f"the output '{section.name}' keeps only the end of stress period {period}, whose "
                "time steps are adaptive: raise its NSTP in TDIS to keep more times",
                stacklevel=1,
            )
            break
    return periods


def _find_wet_range(observation: Observation, simulation: Simulation) -> tuple[float, float]:
    """Return the values that a head or drawdown of the model has while its cell is wet."""
    is_of_a_cell = observation.owner_file == simulation.name_file and not observation.is_of_package
    if not is_of_a_cell or observation.type not in ("HEAD", "DRAWDOWN"):
        return -math.inf, math.inf
    cell = simulation.parse_cell_id(observation.identifiers)
    min_head = max(float(simulation.min_wet_head[cell]), -NO_DATA_THRESHOLD)
    if observation.type == "HEAD":
        return min_head, math.inf
    # `initial_heads` is NaN in a cell that starts dry, whose limit is then MODFLOW's own marker.
    max_drawdown = np.fmin(simulation.initial_heads[cell] - min_head, NO_DATA_THRESHOLD)
    return -math.inf, float(max_drawdown)


def _check_baseline(source: OutputSource, baseline: OutputSource, index: int) -> None:
    key, times = f"`simulator.outputs[{index}].drawdown_from`", baseline.output.times
    if (source.job_index, source.steps) == (baseline.job_index, baseline.steps):
        raise InputError(
            f"{key} names heads of the same simulation and time: give one of the two another "
            "`period`, `time` or `folder`"
        )
    if times and times != source.output.times:
        raise InputError(
            f"{key} names '{baseline.output.name}', which has other times; expected heads at one "
            "time, or at the same times"
        )


def _compute_drawdown(before: Array, after: Array) -> Array:
    return np.where(np.minimum(before, after) < -NO_DATA_THRESHOLD, DRY_HEAD, before - after)
