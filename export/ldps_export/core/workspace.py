"""The directory in which training stages cache their results and checkpoints."""

import hashlib
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import torch

import ldps_engine
from ldps_engine.core.cluster import Cluster
from ldps_engine.core.files import PathLike, write_atomically
from ldps_engine.errors import InputError


class Workspace:
    """A cache directory whose file names are digests of the engine's version and their inputs.

    `workers` and `cluster` select where the simulator runs; they do not affect results.
    """

    def __init__(
        self, directory: PathLike, workers: int | None = None, cluster: Cluster | None = None
    ) -> None:
        self.directory, self.workers, self.cluster = Path(directory), workers, cluster
        self.validated_simulators: set[object] = set()  # whose stored runs need no further check
        try:
            self.directory.mkdir(exist_ok=True)
        except OSError as error:
            raise InputError(
                f"cannot create the directory {directory}: {error.strerror}"
            ) from error

    def get_path(self, stage: str, *dependencies: object) -> Path:
        """Return the cache file of `stage` for the JSON-serialisable inputs `dependencies`."""
        key = ldps_engine.__version__, dependencies
        digest = hashlib.sha256(msgspec.json.encode(key)).hexdigest()
        return self.directory / f"{stage}-{digest[:16]}.pt"


def save_state(value: object, path: Path) -> None:
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        torch.save(value, file)


def load_state(path: Path) -> Any:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, RuntimeError, EOFError, pickle.UnpicklingError) as error:
        raise InputError(f"cannot read {path}: delete it to redo that stage") from error


def load_or_compute[T](path: Path, compute: Callable[[], T]) -> T:
    """Return the value cached at `path`, first storing `compute()` there if it is missing."""
    if not path.exists():
        save_state(compute(), path)
    value: T = load_state(path)
    return value
