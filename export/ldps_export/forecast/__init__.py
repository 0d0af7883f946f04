"""Runs a posterior ensemble, and the prior's, through a simulation, without PyTorch."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import structs
from numpy.typing import ArrayLike, NDArray

from ldps_engine.core import arguments
from ldps_engine.core.cluster import Cluster, open_client
from ldps_engine.core.files import PathLike
from ldps_engine.core.text import format_count
from ldps_engine.errors import InputError, ResultWarning
from ldps_engine.model.layout import ParameterValues
from ldps_engine.model.manifest import Clock
from ldps_engine.observations import Observations
from ldps_engine.observations.positions import parse_times
from ldps_engine.results.forecast import Forecast
from ldps_engine.results.forecast.quantities import STATUSES, list_quantile_levels
from ldps_engine.results.posterior import Posterior
from ldps_engine.results.time_labels import format_time

from ..sample_runner import SampleRunner
from ..simulators.run_results import Runs
from ..site_simulator import SiteFile, SiteMatcher
from .samples import SiteSamples
from .selection import Selection
from .simulation import load_forecast_simulator

__all__ = ["Forecaster", "run_forecast"]

MAX_PRIOR_SAMPLES = 10**6
_COPY_COUNT = 3  # of the selected values that are in memory at once


def run_forecast(
    post: Posterior,
    site: PathLike,
    names: str | Sequence[str] = (),
    *,
    scenario: PathLike | None = None,
    wells: Observations | None = None,
    times: ArrayLike = (),
    prior_samples: int | None = None,
    level: float = 0.9,
    cache_directory: PathLike | None = None,
    workers: int | None = None,
    cluster: Cluster | None = None,
    progress: Callable[[int], None] | None = None,
) -> Forecast:
    """Run every sample of a posterior, and samples of the prior, in a site's simulator.

    Runs are stored as they finish, so a repeated call resumes an interrupted one.

    Args:
        post: The posterior. Each sample runs with its own parameters.
        site: The TOML file that defines the simulator and the prior.
        names: Outputs of the site, or names in the simulation's OBS files. Default: all of both.
        scenario: A directory with a changed copy of the simulation, to run in its place.
        wells: Positions at which to read spatial outputs, as `read_positions` returns them.
        times: Simulation times or dates at which to interpolate each series. Default: its own.
        prior_samples: The number of prior samples; 0 for none. Default: as many as `post` has.
        level: The probability of the intervals.
        cache_directory: Where runs are stored. Default: `site.work` for the file `site.toml`.
        workers: The number of concurrent local runs. Default: the number of cores.
        cluster: A Dask client, or a scheduler's address, that runs the simulator instead.
        progress: Called after each run with the number of finished runs.

    Returns:
        The values of each sample. Dry and failed runs are NaN, and are counted in a warning.

    Raises:
        InputError: An argument is invalid; `site` or `scenario` is invalid, or differs from
            `post` in grid, field, parameters or active cells; or no run of `post` is usable.
    """
    forecaster = Forecaster(post, site, names, scenario, wells, times, cache_directory, workers)
    with nullcontext() if cluster is None else open_client(cluster) as client:
        forecaster.runner.cluster, forecaster.runner.progress = client, progress
        return forecaster.run_ensembles(prior_samples, level)


class Forecaster:
    """A simulator that is loaded for a forecast. The arguments are those of `run_forecast`."""

    def __init__(
        self,
        post: Posterior,
        site: PathLike,
        names: str | Sequence[str] = (),
        scenario: PathLike | None = None,
        wells: Observations | None = None,
        times: ArrayLike = (),
        cache_directory: PathLike | None = None,
        workers: int | None = None,
    ) -> None:
        if not isinstance(post, Posterior):
            raise InputError(f"post must be a Posterior, not {type(post).__name__}")
        names = [names] if isinstance(names, str) else list(names)
        self._post, self._scenario = post, "" if scenario is None else os.fspath(scenario)
        site_file = SiteFile.read(site, SiteMatcher(post.manifest, post.mask))
        series_names = names if names and wells is None else site_file.output_names
        simulator, site_file, end_time, self._warnings = load_forecast_simulator(
            site_file, scenario, names, {name.casefold() for name in series_names if np.size(times)}
        )
        self._samples = SiteSamples(site_file, simulator, is_scenario=scenario is not None)
        self.selection = Selection(
            simulator, names, wells, parse_times(times, simulator.clock).tolist()
        )
        if not np.size(times):
            self._warnings += tuple(
                _report_end(self.selection.last_time, end_time, simulator.clock)
            )
        self.runner = SampleRunner(simulator, cache_directory or site_file.cache_directory, workers)
        self.input_files = Path(site), *simulator.files

    def run_samples(
        self, fields: NDArray[Any], parameters: ParameterValues, indices: list[int]
    ) -> Runs:
        """Run posterior samples, whose `indices` seed any value that the posterior lacks."""
        parameters = self._samples.convert_parameters(parameters, indices)
        return self.runner.run_samples(fields, parameters, self.selection.read)

    def run_ensembles(self, prior_samples: int | None = None, level: float = 0.9) -> Forecast:
        """Run the posterior's samples and `prior_samples` of the prior."""
        post, simulator, selection = self._post, self.runner.simulator, self.selection
        list_quantile_levels(level)
        prior_count = len(post.samples)
        if prior_samples is not None:
            prior_count = arguments.parse_integer(
                "prior_samples", prior_samples, 0, MAX_PRIOR_SAMPLES
            )
        sample_count = len(post.samples) + prior_count
        arguments.check_memory(
            4 * sample_count * (_COPY_COUNT * selection.size + math.prod(simulator.grid.shape)),
            f"{format_count(sample_count, 'sample')} of {selection.size:,} values",
            "select fewer with --forecast and --time (names= and times= in Python)",
        )
        warnings = [*post.warnings, *self._warnings, *selection.warnings]
        prior = self._samples.draw_prior(prior_count) if prior_count else None
        if prior_count and prior is None:
            message = "the site file has no `prior`, so only the posterior was run"
            warnings.append(ResultWarning("no_prior", message))
        runs = self.run_samples(post.samples, post.parameters, post.members.tolist())
        if not runs.ok.any():
            raise InputError(f"no sample has a forecast: {runs.summary()}")
        prior_runs = Runs(runs.states[:0], runs.dry[:0], runs.failed[:0], {})
        if prior is not None:
            prior_runs = self.runner.run_samples(*prior, selection.read)
        warnings += _report_runs(runs, prior_runs, level)
        reading_times = post.observations.time[~np.isnan(post.observations.time)]
        has_readings = len(reading_times) and simulator.clock == post.manifest.clock
        return Forecast(
            selection.build_quantities(runs.states, prior_runs.states),
            _get_status(runs),
            _get_status(prior_runs),
            post.members,
            level,
            structs.replace(post.manifest, clock=simulator.clock),
            self._scenario,
            float(reading_times.max()) if has_readings else None,
            tuple(warnings),
        )


def _get_status(runs: Runs) -> NDArray[np.str_]:
    return np.array(STATUSES)[runs.dry + 2 * runs.failed]


def _report_end(
    last_time: float | None, end_time: float | None, clock: Clock
) -> Iterator[ResultWarning]:
    if last_time and end_time and last_time < end_time and not math.isclose(last_time, end_time):
        yield ResultWarning(
            "unused_periods",
            f"the simulation ends at {format_time(end_time, clock)}, but no quantity is later than "
            f"{format_time(last_time, clock)}, so later stresses have no effect on this forecast: "
            "give --time (times= in Python)",
        )


def _report_runs(runs: Runs, prior_runs: Runs, level: float) -> Iterator[ResultWarning]:
    for name, item in ("posterior", runs), ("prior", prior_runs):
        if not item.ok.all():
            yield ResultWarning(
                f"unusable_{name}_runs",
                f"the {name}'s intervals omit {1 - item.ok.mean():.0%} of its samples, so they "
                f"hold only if the simulation stays wet and converges: {item.summary()}",
            )
    count = int(runs.ok.sum())
    if (probability := (count - 1) / (count + 1)) < level - 1e-9:
        yield ResultWarning(
            "few_samples",
            f"the range of {format_count(count, 'sample')} has a probability of only "
            f"{probability:.0%}: an interval of {100 * level:g}% needs "
            f"{math.ceil((1 + level) / (1 - level) - 1e-9):,} samples",
        )
