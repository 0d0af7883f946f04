"""A forecast that a simulator computes, as the target of `rank_wells`."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ldps_engine.core.cluster import Cluster
from ldps_engine.core.files import PathLike
from ldps_engine.data_worth import Target
from ldps_engine.errors import InputError
from ldps_engine.model.layout import ParameterValues
from ldps_engine.observations import Observations
from ldps_engine.results.posterior import Posterior
from ldps_engine.results.time_labels import format_time

from . import Forecaster


def simulate_target(
    target: str | Target,
    post: Posterior,
    site: PathLike,
    *,
    scenario: PathLike | None = None,
    cache_directory: PathLike | None = None,
    workers: int | None = None,
    cluster: Cluster | None = None,
) -> tuple[Target, tuple[Path, ...]]:
    """Make a site's simulator compute a forecast for `rank_wells`, at one run for each sample.

    Args:
        target: An output of the site or an OBS name, with any time and position.
        post: The posterior that `rank_wells` will be given.
        site: The TOML file that defines the simulator.
        scenario: A directory with a changed copy of the simulation, to run in its place.
        cache_directory: Where runs are stored. Default: `site.work` for the file `site.toml`.
        workers: The number of concurrent local runs. Default: the number of cores.
        cluster: A Dask client, or a scheduler's address, that runs the simulator instead.

    Returns:
        The target with its `function`, and the simulator's input files.

    Raises:
        InputError: As `run_forecast`.
    """
    target, wells = Target(target) if isinstance(target, str) else target, None
    if target.has_position:
        position = f"cell {target.cell}" if target.cell else f"({target.x}, {target.y})"
        wells = Observations(
            target.x,
            target.y,
            [1.0],
            sigma=1,
            name=f"{target.name} at {position}",
            output=target.name,
            layer=target.layer,
            cell=target.cell,
        )
    elif target.layer is not None:
        raise InputError("a layer of a forecast in the simulator needs a position")
    times = () if target.time is None else [target.time]
    forecaster = Forecaster(
        post, site, target.name, scenario, wells, times, cache_directory, workers
    )
    forecaster.runner.cluster, selection = cluster, forecaster.selection
    empty = np.empty((0, selection.size), np.float32)
    quantity = next(iter(selection.build_quantities(empty, empty).values()))  # a well is first

    def compute_values(
        log_k: NDArray[np.float32], parameters: ParameterValues
    ) -> NDArray[np.float32]:
        first = forecaster.runner.run_count
        runs = forecaster.run_samples(log_k, parameters, list(range(first, first + len(log_k))))
        values = selection.build_quantities(runs.states, empty)[quantity.name].posterior
        values = (values[:, -1] if quantity.times else values).reshape(len(log_k), -1)
        return values[:, ~np.isnan(values[runs.ok]).any(axis=0)]  # without inactive cells

    label = quantity.name + " in all cells" * quantity.is_spatial
    if quantity.last_time is not None:
        label += f", {format_time(quantity.last_time, forecaster.runner.simulator.clock)}"
    target = replace(target, name=label, function=compute_values, units=quantity.units)
    return target, forecaster.input_files
