"""The subprocess of `EngineProcess`. It uses only names that every released version has."""

import sys
import time
from multiprocessing.connection import Connection
from pathlib import Path

import ldps_engine
from ldps_engine import Engine, Observations

from .inversion import invert_with_fallback


def read_peak_memory_mib() -> float:
    """Return VmHWM, since `getrusage` would include the parent's memory at the fork."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 2**10


def serve_requests(connection: Connection, model: str, thread_count: int) -> None:
    """Reply to each request with the fields of an `InversionResult`, until killed."""
    engine = Engine(model, "cpu", threads=thread_count)
    connection.send(ldps_engine.__file__)
    while True:
        columns, sample_count, seed, options = connection.recv()
        wells, start_time = Observations(**columns), time.perf_counter()
        posterior = invert_with_fallback(engine, wells, sample_count, seed, **options)
        seconds = time.perf_counter() - start_time
        connection.send(
            (posterior.samples, seconds, dict(posterior.settings), read_peak_memory_mib())
        )


if __name__ == "__main__":
    descriptor, model, thread_count = sys.argv[1:]
    serve_requests(Connection(int(descriptor)), model, int(thread_count))
