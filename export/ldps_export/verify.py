"""Reruns posterior members in the true simulator to check the surrogate, without PyTorch."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ldps_engine.core import arguments
from ldps_engine.core.cluster import Cluster
from ldps_engine.core.files import PathLike
from ldps_engine.errors import InputError
from ldps_engine.observations import Observations
from ldps_engine.results.posterior import Posterior
from ldps_engine.sensors import locate_from_manifest

from .evaluation.verification import Verification
from .runs import run_all
from .simulators import LoadedSimulator
from .simulators.base import Array
from .site_simulator import SiteFile, SiteMatcher, add_output_names, build_manifest


def load_site_simulator(site: PathLike, post: Posterior) -> LoadedSimulator:
    """Load the simulator of the TOML file `site`, on the grid and in the units of `post`."""
    return SiteFile.read(site, SiteMatcher(post.manifest, post.mask)).load_simulator()


def verify(
    post: Posterior,
    site: PathLike | LoadedSimulator,
    members: int | None = None,
    *,
    workers: int | None = None,
    cluster: Cluster | None = None,
    progress: Callable[[int], None] | None = None,
) -> Verification:
    """Rerun members of a posterior in the true simulator, and compare the readings at the wells.

    Each member runs with its own parameters. A result that has none runs with multipliers of 1 in
    a MODFLOW site whose only parameter is the default `recharge`.

    The simulator always comes from `site`: no code that a model or a result names is run.

    Args:
        post: The posterior to verify.
        site: The TOML file that defines the simulator, or a loaded simulator. It may have more
            outputs than `post`.
        members: Number of members to rerun, from the first. By default, all.
        workers: Number of local cores that run the simulator. By default, all.
        cluster: A Dask client, or a scheduler's address, that runs the simulator instead.
        progress: Called with the number of finished runs as they complete.

    Returns:
        The readings of the surrogate and the simulator, with the verdict in `passed`. A failed
        verification does not raise.

    Raises:
        InputError: If `members` is out of range; if `site` is invalid, has no simulator, or
            differs from `post` in grid, field, outputs, parameters or active cells; or if no run
            is usable.
    """
    forward = site if isinstance(site, LoadedSimulator) else load_site_simulator(site, post)
    SiteMatcher(post.manifest, post.mask).check_simulator(forward)
    member_count = len(post.samples)
    count = (
        member_count
        if members is None
        else arguments.parse_integer("members", members, 1, member_count)
    )
    fields = post.get_finite_samples(count).reshape(count, *forward.grid.shape)
    parameters = {name: values[:count] for name, values in post.parameters.items()}
    runs = run_all(
        forward, fields, parameters=parameters, workers=workers, cluster=cluster, progress=progress
    )
    if not runs.ok.any():
        raise InputError(f"no member can be compared: {runs.summary()}")
    wells = post.observations
    outliers = {
        row for warning in post.warnings if warning.code == "outlier" for row in warning.rows
    }
    measurement_variance = wells.sigma**2 + wells.bias_sigma**2
    model_error = np.sqrt(np.maximum(np.square(post.sigma, dtype=float) - measurement_variance, 0))
    named_wells = add_output_names(wells, post.manifest)
    return Verification(
        wells,
        np.where(wells.sigma > 0, wells.sigma, model_error),
        np.asarray(post.predicted[:count][runs.ok], float),
        compute_readings(forward, named_wells, fields[runs.ok], runs.states[runs.ok]),
        runs,
        post.members[:count][~runs.ok].tolist(),
        model_error,
        tuple(sorted(outliers)),
        is_corrected=post.run_counts is not None,
        has_poor_fit=any(warning.code == "poor_fit" for warning in post.warnings),
    )


def compute_readings(
    forward: LoadedSimulator, wells: Observations, fields: NDArray[Any], states: NDArray[Any]
) -> Array:
    """Return the readings (n, wells) of `fields` (n, layers, ny, nx) and their `states`."""
    sensors = locate_from_manifest(wells, build_manifest(forward), forward.mask)
    return sensors.read(np.nan_to_num(states), np.nan_to_num(fields))  # 0 × NaN would be NaN
