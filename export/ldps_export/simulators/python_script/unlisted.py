"""Detects a script that looks for a file which exists beside it but was not copied with it.

Code that treats such a file as optional would otherwise run without it, and report no error.
"""

import os
from collections import deque
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path, PurePath

from .file_access import FileAccesses

MAX_UNLISTED_PATHS = 20_000  # bounds the search, since a script may lie in a home directory


def list_unlisted_paths(root: Path, copied_names: Iterable[str]) -> frozenset[str]:
    """Return the relative paths below `root` that are not in the copy, searching breadth-first.

    `copied_names` are relative to `root`. Hidden directories and bytecode are not searched.
    """
    copied = {str(path) for name in copied_names for path in (name, *PurePath(name).parents)}
    unlisted: set[str] = set()
    pending = deque([""])
    while pending and len(unlisted) < MAX_UNLISTED_PATHS:
        directory = pending.popleft()
        # `os.walk` yields nothing for an unreadable directory.
        _, subdirectories, files = next(os.walk(root / directory), ("", [], []))
        subdirectories = sorted(set(subdirectories) - {"__pycache__"})
        unlisted |= {os.path.join(directory, name) for name in subdirectories + files} - copied
        pending += [os.path.join(directory, name) for name in subdirectories if name[0] != "."]
    return frozenset(unlisted)


def find_missed_paths(accesses: FileAccesses, unlisted: frozenset[str]) -> list[str]:
    """Return the `unlisted` paths that `accesses` looked for in the copy and never found there."""
    candidates = accesses.missing & unlisted
    for pattern in accesses.patterns:
        candidates |= _match_paths(pattern, unlisted)
    return sorted(
        name
        for name in candidates - accesses.present
        if not os.path.lexists(os.path.join(accesses.copy_directory, name))
    )


@lru_cache(maxsize=64)
def _match_paths(pattern: str, paths: frozenset[str]) -> set[str]:
    pattern_parts = pattern.split(os.sep)
    return {path for path in paths if _is_glob_match(path.split(os.sep), pattern_parts)}


def _is_glob_match(path_parts: Sequence[str], pattern_parts: Sequence[str]) -> bool:
    if not pattern_parts:
        return not path_parts
    first, *remainder = pattern_parts
    if first == "**":
        return any(_is_glob_match(path_parts[i:], remainder) for i in range(len(path_parts) + 1))
    return (
        bool(path_parts)
        and fnmatchcase(path_parts[0], first)
        and _is_glob_match(path_parts[1:], remainder)
    )
