"""Inversion with correction in a site's simulator, without PyTorch."""

import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ldps_engine.core.cluster import Cluster, open_client
from ldps_engine.core.files import PathLike
from ldps_engine.engine import Engine
from ldps_engine.errors import InputError
from ldps_engine.model.archive import Model
from ldps_engine.model.manifest import Manifest
from ldps_engine.observations import Observations
from ldps_engine.observations.resolve import resolve_observations
from ldps_engine.results.hydrographs import Hydrographs, select_hydrographs
from ldps_engine.results.posterior import Posterior
from ldps_engine.results.series import locate_series
from ldps_engine.sensors import locate_from_manifest

from .sample_runner import SampleRunner
from .simulators import LoadedSimulator
from .site_simulator import SiteFile, SiteMatcher, add_output_names, build_manifest


def invert_with_site(
    engine: Engine,
    wells: Observations,
    site: PathLike | LoadedSimulator,
    samples: int = 32,
    seed: int = 0,
    *,
    cache_directory: PathLike | None = None,
    workers: int | None = None,
    cluster: Cluster | None = None,
    run_progress: Callable[[int], None] | None = None,
    **options: Any,
) -> Posterior:
    """Draw samples, and correct each in a site's simulator until it fits the data there.

    Runs are stored as they finish, so a repeated call resumes an interrupted one.

    Args:
        engine: The engine of a model that was trained for the site.
        wells: The observations and their noise levels.
        site: The TOML file that defines the simulator, or a loaded simulator. It may have more
            outputs than the model.
        samples: The number of samples.
        seed: The random seed.
        cache_directory: Where runs are stored. Default: `site.work` for the file `site.toml`, and
            a temporary directory for a loaded simulator.
        workers: The number of concurrent local runs. Default: the number of cores.
        cluster: A Dask client, or a scheduler's address, that runs the simulator instead.
        run_progress: Called after each run with the number of finished runs.
        **options: Other keyword arguments of `Engine.invert`, such as `max_runs`.

    Returns:
        The corrected samples. `predicted`, `chi2` and `hydrographs` are the simulator's, and
        `run_counts` has the runs that each sample took.

    Raises:
        InputError: As `Engine.invert`; or `site` is invalid, or differs from the model in grid,
            field, outputs, parameters or active cells.
    """
    if not isinstance(wells, Observations):
        raise InputError(f"wells must be Observations, not {type(wells).__name__}")
    manifest = engine.model.manifest
    wells = resolve_observations(wells, manifest)
    simulator, default_directory = load_model_simulator(site, engine.model)
    with ExitStack() as stack:
        directory = cache_directory or default_directory
        directory = directory or stack.enter_context(tempfile.TemporaryDirectory(prefix="ldps-"))
        client = None if cluster is None else stack.enter_context(open_client(cluster))
        runner = SampleRunner(simulator, directory, workers, client, run_progress)
        readings = SiteReadings(runner, wells, manifest)
        post = engine.invert(wells, samples, seed, simulator=readings, **options)
        runner.progress = None  # the last run of each sample is stored
        return replace(post, hydrographs=readings.read_hydrographs(post))


def load_model_simulator(
    site: PathLike | LoadedSimulator, model: Model
) -> tuple[LoadedSimulator, PathLike | None]:
    """Return the simulator of `site`, which must match `model`, and its default cache directory."""
    matcher = SiteMatcher(model.manifest, model.arrays.get("mask"), "model")
    simulator, directory = site, None
    if not isinstance(simulator, LoadedSimulator):
        site_file = SiteFile.read(simulator, matcher)
        simulator, directory = site_file.load_simulator(), site_file.cache_directory
    matcher.check_simulator(simulator)
    return simulator, directory


class SiteReadings:
    """The batch form of the argument `simulator` of `Engine.invert`."""

    def __init__(self, runner: SampleRunner, wells: Observations, model_manifest: Manifest) -> None:
        """`wells` are resolved against `model_manifest`, whose outputs the simulator has."""
        self._runner, self._manifest = runner, build_manifest(runner.simulator)
        self._wells = add_output_names(wells, model_manifest)
        self._sensors = locate_from_manifest(self._wells, self._manifest, runner.simulator.mask)

    def run_batch(
        self, log_k: NDArray[Any], parameters: Mapping[str, NDArray[Any]]
    ) -> NDArray[np.float64]:
        """Return the readings (n, wells), with a row of NaN for a dry or failed run.

        The columns of log_k rows are 0: the engine reads those from the field itself.
        """
        grid_shape = self._runner.simulator.grid.shape

        def read_wells(states: NDArray[np.float32]) -> NDArray[np.float64]:
            fields = np.broadcast_to(np.float32(0), (len(states), *grid_shape))
            return self._sensors.read(np.nan_to_num(states), fields)  # 0 × NaN would be NaN

        return np.asarray(self._runner.run_samples(log_k, parameters, read_wells).states, float)

    def read_hydrographs(self, post: Posterior) -> Hydrographs | None:
        """Return the simulator's series at the wells; None if no well has a time axis."""
        selection, simulator = (
            select_hydrographs(self._wells, self._manifest),
            self._runner.simulator,
        )
        first_rows = Hydrographs(selection.row_series, ()).first_rows
        if not len(first_rows):
            return None
        sensors = locate_series(self._wells.select_rows(first_rows), self._manifest, simulator.mask)

        def read_series(states: NDArray[np.float32]) -> NDArray[np.float32]:
            outputs = simulator.state_layout.split(states)
            series = [item.read(outputs[index]).swapaxes(1, 2) for index, item in sensors.items()]
            return np.hstack([block.reshape(len(states), -1) for block in series], dtype=np.float32)

        values = self._runner.run_samples(post.samples, post.parameters, read_series).states
        time_counts = {
            row: len(simulator.outputs[index].times)
            for index, item in sensors.items()
            for row in item.rows.tolist()
        }
        blocks = np.split(values, np.cumsum(list(time_counts.values()))[:-1], axis=1)
        by_row = dict(zip(time_counts, blocks, strict=True))
        return Hydrographs(selection.row_series, tuple(by_row[row] for row in sorted(by_row)))
