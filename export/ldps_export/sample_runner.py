"""Simulator runs of an ensemble's samples, which are reduced to a few values as they finish."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ldps_engine.core.cluster import Cluster
from ldps_engine.core.files import PathLike
from ldps_engine.model.grids import fill_inactive_cells

from .runs import MAX_INITIAL_FAILURES, run_all
from .simulators import LoadedSimulator
from .simulators.run_results import Runs, join_runs

_CHUNK_VALUES = 2**26  # of the states that are in memory at a time
_MIN_CHUNK_RUNS = 2 * MAX_INITIAL_FAILURES  # enough to detect a broken set-up

Reduction = Callable[[NDArray[np.float32]], NDArray[Any]]  # (n, *state) to (n, values)


@dataclass
class SampleRunner:
    """The arguments of `run_all` that several ensembles share."""

    simulator: LoadedSimulator
    cache_directory: PathLike | None = None
    workers: int | None = None
    cluster: Cluster | None = None
    progress: Callable[[int], None] | None = None  # receives `run_count`
    run_count: int = 0  # of all calls, stored runs included

    def run_samples(
        self, fields: NDArray[Any], parameters: Mapping[str, NDArray[Any]], reduce: Reduction
    ) -> Runs:
        """Run `fields` (n, ...) with `parameters` (n, ...). Rows of `states` come from `reduce`.

        Inactive cells may hold any value. They take the median of the active cells, as in
        `Posterior.get_finite_samples`, so that a sample has one stored run for all commands.
        """
        simulator, parts = self.simulator, []
        fields = fields.reshape(len(fields), *simulator.grid.shape)
        chunk_size = max(_MIN_CHUNK_RUNS, _CHUNK_VALUES // math.prod(simulator.state_mask.shape))
        for start in range(0, len(fields), chunk_size):
            rows = slice(start, start + chunk_size)
            chunk = fields[rows]
            if (mask := simulator.mask) is not None:
                chunk = fill_inactive_cells(np.where(mask, chunk, np.nan), mask)
            runs = run_all(
                simulator,
                chunk,
                self.cache_directory,
                parameters={name: values[rows] for name, values in parameters.items()},
                workers=self.workers,
                cluster=self.cluster,
                progress=self._count_run,
                validate=not self.run_count,
            )
            values = reduce(runs.states)
            values[~runs.ok] = np.nan
            parts.append(replace(runs, states=values))
        return join_runs(parts)

    def _count_run(self, _: int) -> None:
        self.run_count += 1
        if self.progress:
            self.progress(self.run_count)
