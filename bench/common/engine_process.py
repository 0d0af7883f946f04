"""An engine in a persistent subprocess, from this checkout or from another version's build."""

import multiprocessing
import os
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple, Self

from ldps_engine import Observations
from ldps_export.darcy import Array

from .paths import ROOT


class InversionResult(NamedTuple):
    samples: Array
    seconds: float  # wall time
    settings: dict[str, Any]  # `Posterior.settings`; empty for a method other than the engine
    peak_mib: float | None = None  # of the subprocess, since it started


class EngineProcess:
    """A context manager. `package_directory` holds the `ldps_engine` to use instead of ours."""

    def __init__(
        self, model: str, thread_count: int, package_directory: Path | None = None
    ) -> None:
        command, environment = [sys.executable], dict(os.environ)
        if package_directory:
            # -S skips the .pth files, in which an editable install would redirect the import.
            command.append("-S")
            environment["PYTHONPATH"] = os.pathsep.join([str(package_directory), *sys.path])
        self._connection, worker_connection = multiprocessing.Pipe()
        with worker_connection:
            descriptor = worker_connection.fileno()
            command += ["-m", f"{__package__}.engine_worker", str(descriptor), model]
            self._process = subprocess.Popen(
                [*command, str(thread_count)], cwd=ROOT, env=environment, pass_fds=[descriptor]
            )
        module_path = Path(self._receive(None))
        if package_directory and not module_path.is_relative_to(package_directory):
            self.close()
            raise RuntimeError(f"imported {module_path}; expected a file in {package_directory}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()

    def submit(self, wells: Observations, sample_count: int, seed: int, **options: Any) -> None:
        """Start `invert_with_fallback` on `wells`, which are heads with relative noise."""
        columns = {name: getattr(wells, name) for name in ("x", "y", "value", "noise")}
        self._connection.send((columns, sample_count, seed, options))

    def get_result(self, timeout: float | None = None) -> InversionResult:
        """Wait for the submitted inversion, or raise `TimeoutError` after `timeout` seconds."""
        return InversionResult(*self._receive(timeout))

    def _receive(self, timeout: float | None) -> Any:
        if not self._connection.poll(timeout):
            raise TimeoutError(f"the engine's subprocess gave no result in timeout={timeout} s")
        try:
            return self._connection.recv()
        except EOFError:
            status = self._process.wait()
            raise RuntimeError(f"the engine's subprocess exited with status {status}") from None
