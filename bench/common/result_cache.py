"""A disk cache with one file per result. Copying files merges two cache directories."""

from collections.abc import Callable
from pathlib import Path

import msgspec
import numpy as np

from ldps_export.core.workspace import Workspace, load_or_compute


class ResultCache:
    """Keys cover an algorithm's constants, not its code: delete `directory` if the code changes."""

    def __init__(self, directory: Path) -> None:
        directory.parent.mkdir(parents=True, exist_ok=True)
        self._workspace = Workspace(directory)

    def get_or_compute[T](
        self, name: str, key: object, result_type: type[T], compute: Callable[[], T]
    ) -> T:
        """Return the result stored under `name` and `key`, calling `compute` if there is none."""
        stored = load_or_compute(
            self._workspace.get_path(name, key),
            lambda: msgspec.to_builtins(compute(), enc_hook=lambda array: array.tolist()),
        )
        return msgspec.convert(stored, result_type, dec_hook=lambda _, values: np.array(values))
