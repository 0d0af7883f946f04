"""Digests for cache keys."""

import hashlib
import os
import stat
import time
from typing import Any

from msgspec.structs import asdict

from ldps_engine.core.files import PathLike
from ldps_engine.model.grids import Grid

# Two writes within this interval may get the same timestamp, so it cannot validate a digest yet.
TIMESTAMP_RESOLUTION_NS = 2 * 10**9

_file_digests: dict[str, tuple[tuple[int, ...], str]] = {}


def compute_file_digest(path: PathLike) -> str | None:
    """Return the SHA-256 of a regular file's content, or None if it cannot be read.

    The file is read again only if its inode, size or timestamps have changed.
    """
    name = os.fspath(path)
    try:
        status = os.stat(name)
        if not stat.S_ISREG(status.st_mode):
            return None
        signature = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        if name in _file_digests and _file_digests[name][0] == signature:
            return _file_digests[name][1]
        is_cacheable = time.time_ns() - status.st_ctime_ns > TIMESTAMP_RESOLUTION_NS
        with open(name, "rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None
    if is_cacheable:
        _file_digests[name] = signature, digest
    return digest


def get_grid_key(grid: Grid) -> dict[str, Any]:
    """Return the grid's part of a cache key: the geometry that is set, without `crs`."""
    return {
        name: value
        for name, value in asdict(grid).items()
        if name != "crs" and value not in ((), None)
    }
