"""Batches of cases, and ensembles that are split over a Dask cluster."""

import dataclasses
import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from . import _runtime
from .core import arguments
from .core.cluster import Cluster, count_worker_threads, map_on_cluster, open_client
from .engine import Engine
from .errors import DeviceError, InputError, SamplingError
from .model.archive import Model
from .model.manifest import Guidance
from .observations import Observations
from .results.joining import is_divisible, join_posteriors
from .results.posterior import Posterior
from .results.warm_start import parse_start

CaseResult = Posterior | InputError | SamplingError
ProgressCallback = Callable[[float], None]

# Each task repeats the set-up of its case, and the task of a lost worker is run again in full.
_MIN_TASK_SAMPLES, _MAX_TASK_SAMPLES = 16, 256
_TASKS_PER_THREAD = 4


def invert_cases(
    engine: Engine,
    cases: Sequence[Observations],
    samples: int = 32,
    seed: int = 0,
    *,
    cluster: Cluster | None = None,
    first_sample: int = 0,
    sampler: str | None = None,
    steps: int | None = None,
    start: Posterior | ArrayLike | None = None,
    ess: int | None = None,
    check: bool = True,
    guidance: Guidance | None = None,
    progress: ProgressCallback | None = None,
) -> Iterator[tuple[int, CaseResult]]:
    """Invert several sets of observations with one model. A failed case does not stop the others.

    Each posterior equals that of `engine.invert`, with or without a cluster. The options are
    validated by this call, and the cases run as the result is iterated.

    Args:
        engine: The engine whose model, backend, precision and instruction set all cases use.
        cases: The observations of each case.
        samples: The number of samples of each case.
        seed: The random seed, which all cases use.
        cluster: A Dask scheduler's address or `Client`. By default the cases run in this process.
        first_sample: The index of the first sample.
        sampler: The sampler's name, as in `Engine.invert`. With "mcmc", one worker runs each case.
        steps: A fixed number of sampler steps; by default the sampler chooses.
        start: The warm start of all cases, as in `Engine.invert`.
        ess: The effective sample size that "mcmc" must reach; by default 400.
        check: Whether to exclude gross outliers and reject data that cannot be fitted.
        guidance: The constants of the paper's sampler; by default the model's.
        progress: A callback that receives the completed fraction of the batch.

    Returns:
        An iterator of `(index, result)` in order of completion. `index` refers to `cases`, and
        `result` is a `Posterior`, or the `InputError` or `SamplingError` of that case.

    Raises:
        InputError: An option is invalid, or, during iteration, the cluster cannot be reached.
        DeviceError: During iteration, the cluster fails or a worker cannot reproduce the engine.
    """
    manifest = engine.model.manifest
    sample_size = math.prod(manifest.parameter_layout.shape) + math.prod(manifest.latent)
    count = arguments.parse_sample_count(samples, sample_size + max(map(len, cases), default=0))
    first = arguments.parse_integer("first_sample", first_sample, 0, 2**64 - count)
    options = {
        "seed": arguments.parse_seed(seed),
        "sampler": sampler,
        "steps": steps,
        "start": parse_start(start, engine.model),  # workers need only the latents, but all of them
        "ess": ess,
        "check": check,
        "guidance": guidance,
    }
    _validate_options(engine, first, options)
    tasks = [_Task(index, wells, first, count) for index, wells in enumerate(cases)]
    report_progress = progress or (lambda fraction: None)
    if cluster is None:
        return _run_locally(engine, tasks, options, report_progress)
    return _run_on_cluster(cluster, engine, tasks, options, report_progress)


def invert_on(
    cluster: Cluster,
    engine: Engine,
    wells: Observations,
    samples: int = 32,
    seed: int = 0,
    **options: Any,
) -> Posterior:
    """Draw one ensemble, with its samples distributed over a Dask cluster.

    Args:
        cluster: A Dask scheduler's address or `Client`.
        engine: The engine whose model, backend, precision and instruction set the workers use.
        wells: The observations.
        samples: The number of samples.
        seed: The random seed.
        **options: Other keyword arguments of `invert_cases`.

    Returns:
        The posterior that `engine.invert` returns for the same arguments.

    Raises:
        InputError: The observations or an option are invalid, or the cluster cannot be reached.
        SamplingError: The sampler produced a value that is not finite.
        DeviceError: The cluster fails, or a worker cannot reproduce the engine.
    """
    [(_, result)] = invert_cases(engine, [wells], samples, seed, cluster=cluster, **options)
    if isinstance(result, Exception):
        raise result
    return result


class _Task(NamedTuple):
    """A range of samples of one case."""

    case_index: int
    wells: Observations
    first_sample: int
    sample_count: int


class _WorkerConfig(NamedTuple):
    """The arguments with which a worker reproduces the caller's samples bit for bit."""

    model: Model
    backend: str
    precision: str
    isa: str | None
    options: dict[str, Any]


class _CancelledError(Exception):
    """Raised by a progress callback to stop an inversion."""


_ENGINE_CACHE_LOCK = threading.Lock()
_ENGINE_CACHE: dict[tuple[Any, ...], Engine] = {}  # a worker's latest engine, for all its threads


def _validate_options(engine: Engine, first_sample: int, options: dict[str, Any]) -> None:
    """Raise `InputError` if the runtime would reject `options` for every case.

    The runtime validates them when an inversion starts. This starts one, with a direct
    observation that suits any model, and cancels it at its first progress report.
    """

    def cancel_inversion(fraction: float) -> NoReturn:
        raise _CancelledError

    grid = engine.model.manifest.grid
    layer, row, column = np.argwhere(engine.model.arrays.get("mask", np.ones(grid.shape, bool)))[0]
    cell = (grid.ny - 1 - row) * grid.nx + column + 1  # MODFLOW's rows start in the north
    wells = Observations(
        value=[1.0], sigma=1, kind="log_k", layer=layer if grid.layers > 1 else None, cell=cell
    )
    options = options | {"check": False, "first_sample": first_sample}
    with suppress(_CancelledError, SamplingError):
        engine.invert(wells, 1, progress=cancel_inversion, **options)


def _run_locally(
    engine: Engine, tasks: list[_Task], options: dict[str, Any], progress: ProgressCallback
) -> Iterator[tuple[int, CaseResult]]:
    """Run `tasks`, which hold one case each, in order."""
    for task in tasks:
        case_progress = _scale_progress(progress, task.case_index, len(tasks))
        yield task.case_index, _run_task(engine, task, progress=case_progress, **options)


def _run_on_cluster(
    cluster: Cluster,
    engine: Engine,
    tasks: list[_Task],
    options: dict[str, Any],
    progress: ProgressCallback,
) -> Iterator[tuple[int, CaseResult]]:
    """Split `tasks`, which hold one case each, over `cluster`, and join the parts of each case."""
    with open_client(cluster) as client:
        total_samples = sum(task.sample_count for task in tasks)
        balanced_size = total_samples // (_TASKS_PER_THREAD * count_worker_threads(client))
        size = int(np.clip(balanced_size, _MIN_TASK_SAMPLES, _MAX_TASK_SAMPLES))
        subtasks = tasks
        if is_divisible(options["sampler"]):
            subtasks = [subtask for task in tasks for subtask in _split_task(task, size)]
        isa = engine.isa if engine.backend == "cpu" else None
        config = _WorkerConfig(engine.model, engine.backend, engine.precision, isa, options)
        parts: dict[int, dict[int, CaseResult]] = defaultdict(dict)  # by case and first sample
        start_time = time.perf_counter()
        with closing(map_on_cluster(client, _run_worker_task, config, subtasks)) as results:
            for completed_count, (case_index, first_sample, result) in enumerate(results, 1):
                parts[case_index][first_sample] = result
                progress(completed_count / len(subtasks))
                if len(parts[case_index]) == len(subtasks) // len(tasks):
                    seconds = time.perf_counter() - start_time
                    yield case_index, _join_parts(parts.pop(case_index), seconds)


def _split_task(task: _Task, size: int) -> Iterator[_Task]:
    """Yield the samples of `task` in ranges of at most `size`."""
    for start in range(0, task.sample_count, size):
        count = min(size, task.sample_count - start)
        yield task._replace(first_sample=task.first_sample + start, sample_count=count)


def _run_worker_task(config: _WorkerConfig, task: _Task) -> tuple[int, int, CaseResult]:
    """Run `task` on a worker, and return its case index, its first sample and its result."""
    model, backend, precision, isa, options = config
    if isa and isa not in _runtime.isas():
        raise DeviceError(
            f"a worker's processor lacks {isa}, so its samples would differ: "
            f"set isa to {_runtime.isas()[0]}"
        )
    key = model.digest, backend, precision, isa
    with _ENGINE_CACHE_LOCK:
        if key not in _ENGINE_CACHE:
            _ENGINE_CACHE.clear()
            _ENGINE_CACHE[key] = Engine(model, backend, precision, threads=1, isa=isa)
        engine = _ENGINE_CACHE[key]
    return task.case_index, task.first_sample, _run_task(engine, task, **options)


def _run_task(engine: Engine, task: _Task, **options: Any) -> CaseResult:
    try:
        return engine.invert(
            task.wells, task.sample_count, first_sample=task.first_sample, **options
        )
    except (InputError, SamplingError) as error:
        return error.with_traceback(None)


def _join_parts(parts: dict[int, CaseResult], seconds: float) -> CaseResult:
    """Return the first error among `parts`, or else their union with the wall time `seconds`."""
    posteriors = []
    for _, part in sorted(parts.items()):
        if isinstance(part, Exception):
            return part
        posteriors.append(part)
    return dataclasses.replace(join_posteriors(posteriors), seconds=seconds)


def _scale_progress(
    progress: ProgressCallback, case_index: int, case_count: int
) -> ProgressCallback:
    """Return a callback that reports one case's completed fraction as that of the batch."""
    return lambda fraction: progress((case_index + fraction) / case_count)
