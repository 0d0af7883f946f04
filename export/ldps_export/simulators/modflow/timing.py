"""The stress periods and time steps of a TDIS package, and results at those steps."""

import itertools
from collections.abc import Collection, Sequence

import numpy as np

from ldps_engine.errors import InputError

from ..base import NO_DATA_THRESHOLD, Array, RunFailed
from .run import Series, Step
from .syntax import (
    apply_edits,
    compile_line_filter,
    find_setting,
    get_setting_value,
    parse_block,
    parse_real,
    parse_statements,
)

TIME_UNITS = {"SECONDS": "s", "MINUTES": "min", "HOURS": "h", "DAYS": "d", "YEARS": "yr"}
INITIAL_STEP = Step(0, None)  # the initial condition, at time 0
JUMP_FRACTION = 1e-4  # of a time step: the duration over which an instantaneous change is spread


class Timing:
    """The time steps of the TDIS package `tdis_text`, some of which `ats_text` may adapt."""

    def __init__(self, tdis_text: bytes, ats_text: bytes = b"") -> None:
        self.units = TIME_UNITS.get(get_setting_value(tdis_text, "OPTIONS", "TIME_UNITS"), "1")
        self.period_count = int(
            parse_real(get_setting_value(tdis_text, "DIMENSIONS", "NPER") or "1")
        )
        rows = [statement.words[:3] for statement in parse_block(tdis_text, "PERIODDATA")]
        self._periods = [list(map(parse_real, row)) for row in rows[: self.period_count]]
        if [len(row) for row in self._periods] != [3] * max(self.period_count, 1):
            raise InputError(
                f"TDIS needs PERLEN, NSTP and TSMULT for each of NPER={self.period_count} periods"
            )
        self.period_ends = tuple(itertools.accumulate(row[0] for row in self._periods))
        self.adaptive_periods = {
            int(parse_real(row.keyword)) for row in parse_block(ats_text, "PERIODDATA")
        }
        start = find_setting(tdis_text, "OPTIONS", "START_DATE_TIME")
        self.start_text = "".join(start.words[1:2]) if start else ""
        if start and ":" in "".join(start.words[2:3]):  # a time of day after a space
            self.start_text += f" {start.words[2]}"
        self._text = tdis_text

    def compute_step_ends(self, period: int) -> dict[Step, float]:
        """Return the time at which each step of `period` ends, according to NSTP and TSMULT."""
        length, declared_steps, multiplier = self._periods[period - 1]
        step_count = max(int(declared_steps), 1)
        sizes = np.cumsum(multiplier ** np.arange(step_count))
        ends = self._get_start(period) + length * (sizes / sizes[-1])
        steps = [Step(period, step) for step in (*range(1, step_count), None)]
        return dict(zip(steps, ends.tolist(), strict=True))

    def find_step(self, period: int | None, time: float | None) -> Step:
        """Return the step that ends `period`, or that ends at `time`. The default is the last."""
        count = self.period_count
        if time is None:
            if period and period > count:
                raise InputError(f"`period` is {period}, but the last stress period is {count}")
            return Step(period or count, None)
        ends = {
            step: end
            for number in range(1, count + 1)
            for step, end in self.compute_step_ends(number).items()
            # With adaptive steps only the end of a period is known in advance.
            if step.step is None or number not in self.adaptive_periods
        }
        nearest = min(ends, key=lambda step: abs(ends[step] - time))
        if not np.isclose(ends[nearest], time, rtol=1e-6, atol=0):
            raise InputError(
                f"`time` is {time:.10g}, and the nearest time step ends at {ends[nearest]:.10g}"
            )
        return nearest

    def find_time_span(
        self, step: Step, steady_periods: Collection[int]
    ) -> tuple[float, float] | None:
        """Return the times at which the result of `step` applies, or None if it always does."""
        ends = self.compute_step_ends(step.period)
        if step.period not in steady_periods:
            return ends[step], ends[step]
        if self.period_count == 1:
            return None
        starts = dict(zip(ends, [self._get_start(step.period), *ends.values()], strict=False))
        return starts[step], ends[step]

    def build_time_axis(
        self, periods: Sequence[int], steady_periods: Collection[int], initial_step: Step | None
    ) -> dict[float, Step]:
        """Return increasing times, and the step that gives the value at each.

        Linear interpolation between them is valid throughout the consecutive `periods`. So they
        include the start of the first, and a steady period's value holds from just after its start.

        Args:
            periods: Consecutive stress periods.
            steady_periods: The periods in which the quantity has no storage.
            initial_step: The source of the value at time 0 if period 1 is transient, if any.
        """
        first, points = periods[0], []
        if first not in steady_periods and (
            previous := Step(first - 1, None) if first > 1 else initial_step
        ):
            points.append((self._get_start(first), previous))
        for period in periods:
            ends = [(end, step) for step, end in self.compute_step_ends(period).items()]
            if period in steady_periods:
                ends = ends[-1:] if period in self.adaptive_periods else ends
                points.append((self._get_start(period), ends[0][1]))
            points += ends
        groups: dict[float, list[Step]] = {}
        for time, step in points:
            groups.setdefault(time, []).append(step)
        gaps = np.diff(list(groups)).tolist() or [1.0]
        axis = {}
        for (time, steps), gap in zip(groups.items(), [*gaps, gaps[-1]], strict=False):
            axis[time] = steps[0]
            if steps[-1] != steps[0]:
                axis.setdefault(time + JUMP_FRACTION * gap, steps[-1])
        return axis

    def sample_series(self, series: Series, steps: Sequence[Step]) -> Array:
        """Return the values of `series` at `steps`, interpolated in adaptive periods."""
        values = []
        for period, period_steps in itertools.groupby(steps, lambda step: step.period):
            start, stop = np.searchsorted(series.periods, [period, period + 1])
            if start == stop:
                raise RunFailed(f"MODFLOW saved no results in stress period {period}")
            ends = self.compute_step_ends(period) if period else {}
            for step in period_steps:
                if step.step is None:
                    values.append(series.values[stop - 1])
                elif period in self.adaptive_periods:
                    values.append(_interpolate_series(series, ends[step]))
                else:
                    offset = np.abs(series.times[start:stop] - ends[step]).argmin()
                    values.append(series.values[start + offset])
        return np.array(values)

    def format_tdis(self, period_count: int) -> bytes:
        """Return the TDIS package of a simulation that ends after `period_count` periods."""
        edits = [row.replace_line() for row in parse_block(self._text, "PERIODDATA")[period_count:]]
        if setting := find_setting(self._text, "DIMENSIONS", "NPER"):
            edits.append(setting.replace_token(1, str(period_count)))
        return apply_edits(self._text, edits)

    def _get_start(self, period: int) -> float:
        return self.period_ends[period - 2] if period > 1 else 0.0


def _interpolate_series(series: Series, time: float) -> Array:
    """Interpolate linearly at `time`. A no-data value at either end is returned as it is."""
    index = min(int(np.searchsorted(series.times, time)), len(series.times) - 1)
    if index == 0:
        return np.asarray(series.values[0])
    (start, end), (before, after) = (
        array[index - 1 : index + 1] for array in (series.times, series.values)
    )
    value = before + (after - before) * ((time - start) / (end - start))
    for bound in before, after:
        value = np.where(np.abs(bound) > NO_DATA_THRESHOLD, bound, value)
    return np.asarray(value)


def format_output_control(
    steps: set[Step], period_count: int, head_file: str, full_periods: Collection[int] = ()
) -> bytes:
    """Return an OC package that saves only the heads of `steps`, and of all of `full_periods`."""
    lines = ["BEGIN OPTIONS", f"HEAD FILEOUT {head_file}", "END OPTIONS"]
    for period in range(1, period_count + 1):
        numbers = sorted(step for step_period, step in steps if step_period == period and step)
        saves = [f"SAVE HEAD STEPS {' '.join(map(str, numbers))}"] if numbers else []
        saves += ["SAVE HEAD LAST"] if Step(period, None) in steps else []
        saves = ["SAVE HEAD ALL"] if period in full_periods else saves
        lines += [f"BEGIN PERIOD {period}", *saves, "END PERIOD"]
    return "\n".join([*lines, ""]).encode()


def find_steady_periods(sto_text: bytes | None, period_count: int) -> set[int]:
    """Return the steady periods of a flow model, whose STO package is `sto_text` if it has one."""
    changes, period = {1: sto_text is None}, 1
    line_filter = compile_line_filter("STEADY-STATE", "TRANSIENT")
    for statement in parse_statements(sto_text or b"", line_filter):
        if statement.words[:2] == ["BEGIN", "PERIOD"] and len(statement.words) > 2:
            period = int(parse_real(statement.words[2]))
        elif statement.keyword in ("STEADY-STATE", "TRANSIENT"):
            changes[period] = statement.keyword == "STEADY-STATE"
    steady_periods, is_steady = set(), False
    for period in range(1, period_count + 1):
        if is_steady := changes.get(period, is_steady):
            steady_periods.add(period)
    return steady_periods
