"""Runs a simulator on many fields in parallel, and caches each run when it ends."""

import pickle
import tempfile
from collections.abc import Callable, Generator, Iterable, Mapping
from concurrent.futures import BrokenExecutor
from contextlib import closing
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from threadpoolctl import ThreadpoolController

from ldps_engine.core import arguments
from ldps_engine.core.cluster import Cluster, map_on_cluster
from ldps_engine.core.files import PathLike
from ldps_engine.errors import InputError, LdpsError

from .simulators import LoadedSimulator, RunDry, RunFailed
from .simulators.run_results import Runs
from .simulators.run_store import Outcome, RunStore, pack_inputs, run_input

MAX_INITIAL_FAILURES = 50  # unusable runs before any usable one; then the setup is taken as broken
MIN_USABLE_FRACTION = 0.75  # below it, the usable runs do not represent the whole set

Task = tuple[int, NDArray[Any]]  # an index and its row of `pack_inputs`


def run_all(
    simulator: LoadedSimulator,
    fields: NDArray[Any],
    store: PathLike | None = None,
    *,
    parameters: Mapping[str, ArrayLike] | None = None,
    workers: int | None = None,
    cluster: Cluster | None = None,
    progress: Callable[[int], None] | None = None,
    validate: bool = True,
) -> Runs:
    """Run a simulator on every field that has no stored run.

    Args:
        simulator: A loaded simulator, such as the result of `ModflowSimulator.load`.
        fields: (n, layers, ny, nx), in the transform and units of `simulator.unknown`.
        store: The directory in which runs are cached. None disables the cache.
        parameters: The values of the simulator's parameters by name, (n, ...). One that is omitted
            has its geometric mean.
        workers: The number of concurrent local runs. The default is the number of cores.
        cluster: A Dask client or scheduler address, to use instead of the local cores.
        progress: Called after each run with the number of finished runs.
        validate: Whether to first repeat two stored runs of a Python simulator, and to discard the
            stored runs if their results have changed.

    Returns:
        The state and the status of every run, in the order of `fields`.

    Raises:
        InputError: If the simulator's setup or a field's shape is invalid, `store` cannot be
            created, none of the first 50 runs is usable, or a repeated run fails.
        LdpsError: If a worker process crashes or the simulator is stopped by a signal.
    """
    workers, count = arguments.resolve_thread_count(workers), len(fields)
    fields = pack_inputs(simulator, fields, parameters)
    states = np.full((count, *simulator.state_mask.shape), np.nan, np.float32)
    runs = Runs(states, np.zeros(count, bool), np.zeros(count, bool), {})
    run_store, finished_count = RunStore(store, simulator), 0

    def run_probes(probe_fields: NDArray[Any]) -> list[Outcome]:
        indices = list(range(len(probe_fields)))
        outcomes = dict(_iter_outcomes(simulator, probe_fields, indices, workers, cluster))
        return [outcomes[i] for i in indices]

    if validate:
        run_store.validate(fields, run_probes)

    def record_outcome(i: int, outcome: Outcome) -> None:
        nonlocal finished_count
        if isinstance(outcome, RunFailed):
            (runs.dry if isinstance(outcome, RunDry) else runs.failed)[i] = True
            runs.messages[i] = str(outcome)
        else:
            states[i] = outcome
        finished_count += 1
        if progress:
            progress(finished_count)

    missing_indices = []
    for i, field in enumerate(fields):
        if (outcome := run_store.read(field)) is None:
            missing_indices.append(i)
        else:
            record_outcome(i, outcome)
    # Failures are stored only after a usable run: until then their cause may be a broken setup.
    unstored: dict[int, Outcome] = {}
    with closing(_iter_outcomes(simulator, fields, missing_indices, workers, cluster)) as outcomes:
        for i, outcome in outcomes:
            unstored[i] = outcome
            if finished_count > len(runs.messages) or not isinstance(outcome, RunFailed):
                for j in list(unstored):
                    run_store.write(fields[j], unstored.pop(j))
            record_outcome(i, outcome)
            if finished_count == len(runs.messages) >= MAX_INITIAL_FAILURES:
                raise InputError(
                    f"none of the first {finished_count} simulator runs is usable "
                    f"({runs.dry.sum()} dry): {outcome}. "
                    "Check the prior's K and its units against the simulator"
                )
    return runs


def _iter_outcomes(
    simulator: LoadedSimulator,
    fields: NDArray[Any],
    indices: list[int],
    workers: int,
    cluster: Cluster | None,
) -> Generator[tuple[int, Outcome], None, None]:
    """Yield the index and outcome of the run of each of `indices`, in order of completion."""
    tasks = ((i, fields[i]) for i in indices)
    if cluster is not None and indices:
        yield from map_on_cluster(cluster, _run_task, simulator, tasks)
    elif min(workers, len(indices)) < 2:
        yield from (_run_task(simulator, task) for task in tasks)
    else:
        yield from _run_locally(simulator, tasks, workers)


def _run_locally(
    simulator: LoadedSimulator, tasks: Iterable[Task], workers: int
) -> Generator[tuple[int, Outcome], None, None]:
    import cloudpickle
    from joblib import Parallel, delayed

    backend = "threading" if simulator.is_subprocess else "loky"
    pool = Parallel(workers, backend, "generator_unordered", batch_size=1, max_nbytes=None)
    if simulator.is_subprocess:
        yield from pool(delayed(_run_task)(simulator, task) for task in tasks)
        return
    with tempfile.NamedTemporaryFile(prefix="ldps-") as file:  # read once per process
        cloudpickle.dump(simulator, file)
        file.flush()
        try:
            yield from pool(delayed(_run_pickled_task)(file.name, task) for task in tasks)
        except BrokenExecutor as error:
            raise LdpsError(
                "a process of the simulator crashed or ran out of memory; finished runs are stored"
            ) from error


def _run_pickled_task(path: str, task: Task) -> tuple[int, Outcome]:
    """Run `task` in the simulator that is pickled at `path`."""
    return _run_task(_load_simulator(path), task)


@lru_cache(maxsize=1)
def _load_simulator(path: str) -> LoadedSimulator:
    return pickle.loads(Path(path).read_bytes())


def _run_task(simulator: LoadedSimulator, task: Task) -> tuple[int, Outcome]:
    index, field = task
    try:
        # One BLAS thread, so that a run's rounding does not depend on the number of cores.
        with _get_threadpool_controller().limit(limits=1):
            return index, run_input(simulator, field).astype(np.float32)
    except RunFailed as error:
        return index, type(error)(str(error))  # drops the traceback's frames


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    return ThreadpoolController()
