"""Replaces a set of files in a directory in one step, so that a kill leaves the old set or the new.

The new files are staged beside the directory, hard links to all entries that stay are added to
them, and the two directories are exchanged atomically. The original, now hidden, is then updated
and exchanged back, so it keeps its identity: it may be a process's working directory.

Where the file system cannot do that, the old files are all removed before the first new file is
moved in. A kill can then leave a part of one set, but never a mixture.
"""

import ctypes
import errno
import hashlib
import os
import shutil
import sys
import uuid
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Self

INCOMPLETE_NAME = "INCOMPLETE-EXPORT.txt"
MAX_LINKED_ENTRIES = 100_000  # a larger tree of other files is not mirrored

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2  # also the value of macOS's RENAME_SWAP


class DirectoryUpdate:
    """A context manager that stages files. The caller must exclude concurrent updates."""

    def __init__(self, directory: Path) -> None:
        """`directory` is absolute, has no symbolic links, and need not exist."""
        self._directory = directory
        self._prefix = f".ldps-{hashlib.sha256(os.fsencode(directory.name)).hexdigest()[:8]}-"
        self._is_sibling = os.access(directory.parent, os.W_OK) and not _is_mount_point(directory)
        parent = directory.parent if self._is_sibling else directory
        self._workspace = parent / f"{self._prefix}{uuid.uuid4().hex}"
        self._staged = self._workspace / "staged"  # new files only
        self._mirror = self._workspace / "mirror"  # may hold the only link to a user's file

    def __enter__(self) -> Self:
        for stale_workspace in self._workspace.parent.glob(f"{self._prefix}*"):
            self._remove_workspace(stale_workspace)
        self._staged.mkdir(parents=True)
        return self

    def __exit__(self, *exception: object) -> None:
        self._remove_workspace(self._workspace)

    def stage_file(self, name: str, content: bytes) -> None:
        """Add or replace the file `name` at `commit`."""
        path = self._staged / name
        path.write_bytes(content)
        if (self._directory / name).is_file():
            shutil.copymode(self._directory / name, path)

    def commit(
        self, obsolete: Collection[str], index_name: str, final_index: bytes, interim_index: bytes
    ) -> None:
        """Remove the `obsolete` files, and install the staged ones and the file `index_name`.

        That file holds `interim_index` while an update that is not atomic is in progress.
        """
        names = os.listdir(self._staged)
        self.stage_file(index_name, final_index)
        if not self._directory.exists():
            self._staged.rename(self._directory)
            return
        removed = {*obsolete, *names}
        if self._exchange_with_mirror({*removed, index_name, INCOMPLETE_NAME}):
            self._install_files(self._mirror, removed, [*names, index_name])
            exchange_paths(self._mirror, self._directory)
            return
        interim_path = self._workspace / "index"
        interim_path.write_bytes(interim_index)
        (self._directory / INCOMPLETE_NAME).write_text(
            "Files are missing: run ldps export again.\n"
        )
        interim_path.replace(self._directory / index_name)
        self._install_files(self._directory, removed, [*names, index_name])

    def _exchange_with_mirror(self, excluded: set[str]) -> bool:
        """Put the final content at the directory's path. False if that cannot be done."""
        if not self._is_sibling:
            return False
        try:
            (self._workspace / "excluded").write_bytes(b"\0".join(map(os.fsencode, excluded)))
            _link_tree(self._directory, self._mirror, excluded)
            for name in os.listdir(self._staged):
                os.link(self._staged / name, self._mirror / name)
            exchange_paths(self._mirror, self._directory)
        except OSError:
            return False
        return True

    def _install_files(self, target: Path, removed: set[str], names: list[str]) -> None:
        for name in removed:
            (target / name).unlink(missing_ok=True)
        for name in names:
            (self._staged / name).replace(target / name)
        (target / INCOMPLETE_NAME).unlink(missing_ok=True)

    def _remove_workspace(self, workspace: Path) -> None:
        """Remove a workspace, except the last link to a file that the update did not replace."""
        mirror = workspace / "mirror"
        with suppress(OSError):
            for name in (workspace / "excluded").read_bytes().split(b"\0"):
                (mirror / os.fsdecode(name)).unlink(missing_ok=True)
        for parent, _, names in mirror.walk(top_down=False):
            for path in (parent / name for name in names):
                live_path = self._directory / path.relative_to(mirror)
                with suppress(OSError):
                    if path.lstat().st_nlink > 1:
                        path.unlink()
                    elif not os.path.lexists(live_path):  # created during the exchange
                        live_path.parent.mkdir(parents=True, exist_ok=True)
                        path.rename(live_path)
            with suppress(OSError):
                parent.rmdir()
        shutil.rmtree(workspace / "staged" if mirror.exists() else workspace, ignore_errors=True)


def exchange_paths(first: Path, second: Path) -> None:
    """Swap two paths atomically. Raises `OSError` if the system or file system cannot."""
    libc = ctypes.CDLL(None, use_errno=True)
    paths = os.fsencode(first), os.fsencode(second)
    if sys.platform == "darwin":
        status = libc.renamex_np(*paths, _RENAME_EXCHANGE)
    elif hasattr(libc, "renameat2"):
        status = libc.renameat2(_AT_FDCWD, paths[0], _AT_FDCWD, paths[1], _RENAME_EXCHANGE)
    else:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    if status:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))


def _is_mount_point(directory: Path) -> bool:
    """Unlike `os.path.ismount`, also true for a bind mount of the parent's own file system."""
    missing_name = uuid.uuid4().hex
    try:
        os.rename(directory.parent / missing_name, directory / missing_name)
    except OSError as error:
        if error.errno == errno.EXDEV:  # Linux compares the mounts before it looks up the name
            return True
    return os.path.ismount(directory)


def _link_tree(source: Path, target: Path, excluded: set[str]) -> None:
    """Mirror `source` with hard links, without its top-level entries named in `excluded`."""

    def raise_error(error: OSError) -> None:
        raise error

    entry_count = 0
    for parent, _, names in source.walk(on_error=raise_error):
        linked = [name for name in names if parent != source or name not in excluded]
        entry_count += 1 + len(linked)
        if entry_count > MAX_LINKED_ENTRIES:
            raise OSError(errno.EMLINK, os.strerror(errno.EMLINK))
        copy = target / parent.relative_to(source)
        copy.mkdir()
        copy.chmod(parent.stat().st_mode | 0o700)
        for name in linked:
            os.link(parent / name, copy / name, follow_symlinks=False)
