"""Tasks on a Dask cluster. They carry all their input, so workers need no shared disk."""

import itertools
import logging
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Union

from ..errors import DeviceError, InputError
from .version import __version__

if TYPE_CHECKING:
    from distributed import Client

Cluster = Union[str, "Client"]  # a scheduler's address, or a client that is connected to one


CONNECT_TIMEOUT_SECONDS = 10
_TASKS_PER_THREAD = 3  # in flight at once, which bounds the scheduler's memory


@contextmanager
def open_client(cluster: Cluster) -> Iterator["Client"]:
    """Yield `cluster` if it is a client, and otherwise a client that closes after the block."""
    try:
        from distributed import Client
    except ModuleNotFoundError as error:
        raise InputError(
            "a cluster needs Dask, which comes with the cluster extra: "
            'run pip install ".[cluster]" in the ldps-engine source directory'
        ) from error
    if isinstance(cluster, Client):
        yield cluster
        return
    if not isinstance(cluster, str) or not cluster.strip():
        raise InputError(f"cluster must be a Dask scheduler's address or a Client, not {cluster!r}")
    try:
        client = Client(cluster, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {cluster}: {error}") from error
    with client:
        yield client


def count_worker_threads(client: "Client") -> int:
    """Return the total thread count of the workers; at least 1, as there may be none yet."""
    return max(1, sum(client.nthreads().values()))


def map_on_cluster[Shared, Item, Result](
    cluster: Cluster,
    function: Callable[[Shared, Item], Result],
    shared: Shared,
    items: Iterable[Item],
) -> Generator[Result, None, None]:
    """Yield `function(shared, item)` for each of `items`, in order of completion.

    The tasks of a worker that dies run again on another.
    """
    with open_client(cluster) as client:
        from distributed import KilledWorker, as_completed
        from distributed.comm import CommClosedError

        if not client.nthreads():
            logging.getLogger(__name__).warning("The cluster has no workers yet: waiting for one")
        # Submitted as a task, since scattered data is lost when its worker dies.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            shared_future = client.submit(_load_shared, __version__, _Opaque(shared), pure=False)
        pending_items, futures = iter(items), as_completed(loop=client.loop)
        try:
            while True:
                free_slots = max(
                    0, _TASKS_PER_THREAD * count_worker_threads(client) - futures.count()
                )
                for item in itertools.islice(pending_items, free_slots):
                    futures.add(
                        client.submit(_run_task, function, shared_future, _Opaque(item), pure=False)
                    )
                if futures.is_empty():
                    return
                for future in futures.next_batch():
                    yield future.result()
        except KilledWorker as error:
            raise DeviceError(
                "one task has killed several workers of the cluster: they may lack memory, "
                "or this version of ldps-engine"
            ) from error
        except (CancelledError, CommClosedError) as error:
            raise DeviceError(f"the cluster dropped the work: {error}") from error
        finally:
            futures.clear()


class _Opaque:
    """Hides `value` from Dask, which traverses and rebuilds tuples, lists and dataclasses."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _load_shared(version: str, shared: _Opaque) -> _Opaque:
    """Return `shared` on a worker, if it has the client's `version` of this package."""
    if version != __version__:
        raise DeviceError(f"a worker has ldps-engine {__version__}, and this machine {version}")
    return shared


def _run_task[Result](
    function: Callable[[Any, Any], Result], shared: _Opaque, item: _Opaque
) -> Result:
    return function(shared.value, item.value)
