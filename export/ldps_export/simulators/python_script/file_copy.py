"""The temporary copy of a script's files, which is restored after a run has modified it."""

import os
import shutil
import tempfile
import time
import weakref
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from ...core.digests import TIMESTAMP_RESOLUTION_NS


class _SavedFile(NamedTuple):
    content: bytes
    mode: int
    signature: tuple[int, ...]


class FileCopy:
    """A directory with `files` and `directories`. It is deleted with this object."""

    def __init__(
        self, files: Mapping[str, bytes], directories: Iterable[str], executables: Iterable[str]
    ) -> None:
        self.directory = Path(os.path.realpath(tempfile.mkdtemp(prefix="ldps-")))
        weakref.finalize(self, shutil.rmtree, self.directory, ignore_errors=True)
        self._files: dict[str, _SavedFile] = {}
        self._directories = [self.directory / name for name in directories]
        self.restore()
        executable_names = set(executables)
        for name, content in files.items():
            self._write_file(name, content, 0o700 if name in executable_names else 0o600)

    def list_modified_files(self) -> list[str]:
        """Return the names of the files that have been written, replaced or deleted."""
        return [name for name in self._files if self._is_modified(name)]

    def restore(self) -> None:
        """Undo all modifications of the files. New files stay."""
        for directory in self._directories:
            directory.mkdir(parents=True, exist_ok=True)
        for name in self.list_modified_files():
            self._write_file(name, self._files[name].content, self._files[name].mode)

    def save(self) -> None:
        """Make the current content of the files the one that `restore` returns to."""
        for name in self.list_modified_files():
            del self._files[name]
            if (path := self.directory / name).is_file():
                self._write_file(name, path.read_bytes(), path.stat().st_mode)

    def _is_modified(self, name: str) -> bool:
        try:
            status = os.stat(os.path.join(self.directory, name))
        except OSError:
            return True
        return _get_content_signature(status) != self._files[name].signature

    def _write_file(self, name: str, content: bytes, mode: int) -> None:
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)  # a run may have replaced it by a link to a user's file
        path.write_bytes(content)
        path.chmod(mode)
        # An earlier timestamp makes even an immediate write of the same size detectable.
        timestamp_ns = time.time_ns() - TIMESTAMP_RESOLUTION_NS
        os.utime(path, ns=(timestamp_ns, timestamp_ns))
        self._files[name] = _SavedFile(content, mode, _get_content_signature(path.stat()))


def _get_content_signature(status: os.stat_result) -> tuple[int, ...]:
    """Omits ctime, which also changes when a run creates a hard link to the file."""
    return status.st_ino, status.st_size, status.st_mtime_ns
