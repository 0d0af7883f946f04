"""ES-MDA on a site's fields, with the site's simulator."""

from typing import NamedTuple

import numpy as np

from ldps_engine.core.files import PathLike
from ldps_engine.observations import Observations
from ldps_export.runs import run_all
from ldps_export.simulators.base import Array, LoadedSimulator
from ldps_export.verify import compute_readings

from ..common.esmda import EsmdaSettings, run_esmda


class EsmdaResult(NamedTuple):
    fields: Array  # (members, layers, ny, nx), without the members whose runs failed or went dry
    run_count: int  # simulator runs, including cached ones


def sample_fields(
    simulator: LoadedSimulator,
    initial_fields: Array,
    wells: Observations,
    settings: EsmdaSettings,
    rng: np.random.Generator,
    worker_count: int = 1,
    cache_directory: PathLike | None = None,
) -> EsmdaResult:
    """Condition the first `settings.member_count` of `initial_fields` (n, layers, ny, nx).

    `cache_directory` stores the runs of `initial_fields`, so that other cases can reuse them.
    """
    member_count, grid = settings.member_count, simulator.grid
    if len(initial_fields) < member_count:
        raise ValueError(
            f"initial_fields has {len(initial_fields)} fields; expected at least "
            f"member_count={member_count}"
        )
    run_count = 0

    def simulate_ensemble(ensemble: Array, assimilation_index: int) -> tuple[Array, Array]:
        nonlocal run_count
        run_count += len(ensemble)
        fields = ensemble.reshape(-1, *grid.shape)
        directory = None if assimilation_index else cache_directory
        runs = run_all(simulator, fields, directory, workers=worker_count)
        return ensemble[runs.ok], compute_readings(
            simulator, wells, fields[runs.ok], runs.states[runs.ok]
        )

    _, row, column = np.indices(grid.shape)
    cell_centers = grid.to_world(column + 0.5, row + 0.5)
    ensemble = np.array(initial_fields[:member_count], float).reshape(member_count, -1)
    ensemble = run_esmda(simulate_ensemble, ensemble, wells, settings, rng, cell_centers)
    return EsmdaResult(ensemble.reshape(-1, *grid.shape), run_count)
