"""The quantities of a forecast, and their extraction from the simulator's states."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ldps_engine.errors import InputError, ResultWarning
from ldps_engine.observations import Observations
from ldps_engine.observations.dates import NO_DATE
from ldps_engine.observations.positions import (
    check_time_range,
    get_default_output,
    group_rows,
    resolve_position_rows,
)
from ldps_engine.observations.resolve import get_output_indices
from ldps_engine.results.forecast import Quantity
from ldps_engine.results.series import SeriesSensors, locate_series

from ..simulators import LoadedSimulator
from ..site_simulator import build_manifest


@dataclass(frozen=True, eq=False)
class _Source:
    """Where the values of one quantity come from."""

    name: str
    output_index: int
    times: tuple[float, ...]
    time: float | None  # if there are no `times`
    shape: tuple[int, ...]  # of one sample
    is_spatial: bool
    sensors: SeriesSensors | None  # of a well
    time_indices: NDArray[np.float64] | None  # fractional, into the output's times; None for all

    def read(self, outputs: Sequence[NDArray[Any]]) -> NDArray[Any]:
        """Return (n, size) from the `outputs` of `StateLayout.split`."""
        values = outputs[self.output_index]
        if self.sensors is not None:
            values = self.sensors.read(values)
        values = values.reshape(*values.shape[:2], -1)
        if (indices := self.time_indices) is not None:
            before, after = (values[:, f(indices).astype(int)] for f in (np.floor, np.ceil))
            values = before + (indices % 1)[:, None] * (after - before)
        return values.reshape(len(values), -1)


class Selection:
    """The outputs `names` of `simulator`, or all, and its values at `wells`."""

    def __init__(
        self,
        simulator: LoadedSimulator,
        names: Sequence[str],
        wells: Observations | None = None,
        times: Sequence[float] = (),
    ) -> None:
        """Series are interpolated at the increasing `times`, if there are any."""
        self._simulator, self._times = simulator, tuple(times)
        self.warnings: tuple[ResultWarning, ...] = ()
        outputs = simulator.outputs
        indices = {output.name.casefold(): index for index, output in enumerate(outputs)}
        for name in names:
            if name.casefold() not in indices:
                listing = ", ".join(output.name for output in outputs)
                raise InputError(f"unknown output '{name}'; the site's outputs are {listing}")
        selected = dict.fromkeys(indices[name.casefold()] for name in names) or indices.values()
        self._sources = [] if wells is None else self._plan_wells(wells, set(indices))
        self._sources += [self._plan_source(outputs[index].name, index) for index in selected]
        if self._times and not any(source.times for source in self._sources):
            raise InputError("times are given, but no quantity of the forecast has a time axis")
        for name, count in Counter(source.name for source in self._sources).items():
            if count > 1:
                raise InputError(f"{count} quantities have the name '{name}': rename the well")

    @property
    def size(self) -> int:
        """The number of values of one sample."""
        return sum(math.prod(source.shape) for source in self._sources)

    @property
    def last_time(self) -> float | None:
        """The latest time of any quantity; None if none has a time."""
        times = (source.times[-1] if source.times else source.time for source in self._sources)
        return max((time for time in times if time is not None), default=None)

    def read(self, states: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the selected values (n, size) of `states`."""
        outputs = self._simulator.state_layout.split(states)
        return np.hstack([source.read(outputs) for source in self._sources], dtype=np.float32)

    def build_quantities(
        self, posterior: NDArray[np.float32], prior: NDArray[np.float32]
    ) -> dict[str, Quantity]:
        """Split two results of `read` into quantities, by name."""
        bounds = pairwise(accumulate((math.prod(s.shape) for s in self._sources), initial=0))
        return {
            source.name: Quantity(
                source.name,
                self._simulator.outputs[source.output_index].units,
                source.times,
                source.is_spatial,
                posterior[:, start:stop].reshape(len(posterior), *source.shape),
                prior[:, start:stop].reshape(len(prior), *source.shape),
                source.time,
            )
            for source, (start, stop) in zip(self._sources, bounds, strict=True)
        }

    def _plan_wells(self, wells: Observations, output_names: set[str]) -> list[_Source]:
        """Return a source for each well, layer and output. `output_names` are in lower case."""
        if not isinstance(wells, Observations):
            raise InputError(f"wells must be Observations, not {type(wells).__name__}")
        simulator = self._simulator
        manifest = build_manifest(simulator)
        count = len(wells)
        wells = wells.replace(time=np.full(count, np.nan), date=np.full(count, NO_DATE))
        schedules = [()] * len(manifest.outputs)
        wells = resolve_position_rows(wells, manifest, get_default_output(manifest), schedules)
        outputs = np.maximum(get_output_indices(wells, manifest), 0)
        is_used = wells.is_head & np.array([item.is_spatial for item in manifest.outputs])[outputs]
        messages = [(item.code, item.message) for item in wells.warnings]
        if not is_used.any():
            raise InputError("no row of the wells reads an output that has a position")
        if not is_used.all():
            messages.append(("unused_values", "rows of log_k, or of no position, are not used"))
        self.warnings = tuple(ResultWarning(code, f"wells: {text}") for code, text in messages)
        wells, outputs = wells.select_rows(is_used), outputs[is_used]
        groups = group_rows(wells, outputs.tolist(), wells.layer.tolist())
        wells = wells.select_rows(np.unique(groups, return_index=True)[1])
        names, sources = _name_wells(wells, output_names), {}
        for index, sensors in locate_series(wells, manifest, simulator.mask).items():
            for position, row in enumerate(sensors.rows.tolist()):
                well_sensors = sensors.select(position)
                sources[row] = self._plan_source(names[row], index, well_sensors)
        return [sources[row] for row in sorted(sources)]

    def _plan_source(self, name: str, index: int, sensors: SeriesSensors | None = None) -> _Source:
        output, time_indices = self._simulator.outputs[index], None
        times, is_spatial = output.times, output.is_spatial and sensors is None
        if times and self._times:
            check_time_range(self._times, times, name)
            times, time_indices = self._times, np.interp(self._times, times, range(len(times)))
        shape = self._simulator.grid.get_public_shape(output.layers) if is_spatial else ()
        shape = (len(times), *shape) if times else shape
        time = output.time_span[1] if output.time_span else None
        return _Source(name, index, times, time, shape, is_spatial, sensors, time_indices)


def _name_wells(wells: Observations, output_names: set[str]) -> list[str]:
    """Return each row's name or position, with its output and layer if that is not unique."""
    names = [
        name or (f"cell {cell}" if cell else f"({x:.10g}, {y:.10g})")
        for name, cell, x, y in zip(wells.name, wells.cell, wells.x, wells.y, strict=True)
    ]
    counts = Counter([*output_names, *map(str.casefold, names)])
    return [
        name
        if counts[name.casefold()] == 1
        else f"{name}, {output}" + f", layer {layer + 1}" * (layer >= 0)
        for name, output, layer in zip(names, wells.output, wells.layer.tolist(), strict=True)
    ]
