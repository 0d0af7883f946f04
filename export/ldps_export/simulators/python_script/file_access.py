"""Records which of the user's files a block of code opens or looks for."""

import os
import site
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import ldps_engine

_SYSTEM_DIRECTORIES = (
    "/dev",
    "/etc",
    "/proc",
    "/sys",
    "/usr/lib",
    "/usr/local/share",
    "/usr/share",
    "~/.cache",
    "~/.config",
)
_METADATA_DIRECTORIES = ".dist-info", ".egg-info", "__pycache__"
_FREE_MONITORING_TOOL_IDS = 3, 4  # the others are reserved for debuggers and profilers


@dataclass
class FileAccesses:
    """The file accesses of a block of code that runs in `copy_directory`."""

    copy_directory: Path
    # Real paths of the user's files.
    read: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    # Paths in the copy, relative to it.
    missing: set[str] = field(default_factory=set)  # absent when the code looked for them
    present: set[str] = field(default_factory=set)  # found or created by the code
    patterns: set[str] = field(default_factory=set)  # of glob calls


_accesses: ContextVar[FileAccesses | None] = ContextVar("file_accesses", default=None)


@contextmanager
def record_file_accesses(copy_directory: Path) -> Iterator[FileAccesses]:
    """Record this thread's file accesses. Native code and subprocesses are not visible."""
    _install_hooks()
    accesses = FileAccesses(copy_directory)
    token = _accesses.set(accesses)
    try:
        yield accesses
    finally:
        _accesses.reset(token)


@lru_cache(maxsize=2**14)
def is_user_file(path: str) -> bool:
    """Return False for a file of the system, Python, an installed library or ldps-engine."""
    real_path = os.path.realpath(path) + os.sep
    parts = real_path.split(os.sep)
    return not (
        real_path.startswith(_list_installed_directories())
        or {"site-packages", "dist-packages"}.intersection(parts)
        or any(part.endswith(_METADATA_DIRECTORIES) for part in parts)
    )


@cache
def _list_installed_directories() -> tuple[str, ...]:
    directories = [
        *map(os.path.expanduser, _SYSTEM_DIRECTORIES),
        *(os.path.join(sys.prefix, name) for name in ("etc", "lib", "share")),
        *site.getsitepackages(),
        os.path.dirname(os.__file__),
        *ldps_engine.__path__,
        *sys.modules["ldps_export"].__path__,
    ]
    return tuple(os.path.realpath(directory) + os.sep for directory in directories)


def record_lookup(path: object, is_created: bool = False) -> None:
    """Record whether `path` exists, if it lies in the copy. `is_created` counts it as present."""
    accesses = _accesses.get()
    if accesses is not None and (name := _get_name_in_copy(accesses, path)):
        is_present = is_created or os.access(os.path.join(accesses.copy_directory, name), os.F_OK)
        (accesses.present if is_present else accesses.missing).add(name)


def _get_name_in_copy(accesses: FileAccesses, path: object) -> str | None:
    """Return `path` relative to the copy, or None if it is elsewhere or a library's own lookup."""
    if not isinstance(path, str | bytes | os.PathLike):
        return None  # a file descriptor
    absolute_path, prefix = os.path.abspath(os.fsdecode(path)), f"{accesses.copy_directory}{os.sep}"
    if not absolute_path.startswith(prefix) or "\0" in absolute_path:
        return None
    return None if _is_library_access(sys._getframe(1)) else absolute_path.removeprefix(prefix)


@cache
def _install_hooks() -> None:
    sys.addaudithook(_record_event)
    # `os.stat` raises no audit event, so the Python functions that wrap it are monitored instead.
    monitoring = sys.monitoring
    tool_id = next((i for i in _FREE_MONITORING_TOOL_IDS if monitoring.get_tool(i) is None), None)
    if tool_id is None:
        return
    monitoring.use_tool_id(tool_id, "ldps")
    monitoring.register_callback(tool_id, monitoring.events.PY_START, _record_existence_check)
    for function in os.path.exists, os.path.lexists, os.path.isfile, os.path.isdir, Path.stat:
        if code := getattr(function, "__code__", None):
            monitoring.set_local_events(tool_id, code, monitoring.events.PY_START)


def _record_existence_check(code: CodeType, instruction_offset: int) -> None:
    """Record a call of the monitored function `code`, whose first parameter is a path."""
    if _accesses.get() is not None:
        record_lookup(sys._getframe(1).f_locals[code.co_varnames[0]])


def _record_event(event: str, arguments: tuple[Any, ...]) -> None:
    if (accesses := _accesses.get()) is None:
        return
    match event, arguments:
        case "open", (str() | bytes() | os.PathLike() as path, _, int(flags)):
            record_lookup(path, is_created=bool(flags & os.O_CREAT))
            real_path = os.path.realpath(os.fsdecode(path))
            if is_user_file(real_path) and not _is_library_access(sys._getframe(1)):
                is_output = flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL)
                (accesses.written if is_output else accesses.read).add(real_path)
        case "os.listdir" | "os.scandir" | "os.remove", (path, *_):
            record_lookup(path)
        case "os.mkdir", (path, *_):
            record_lookup(path, is_created=True)
        case "glob.glob/2", (pattern, _, directory, _):
            _record_pattern(accesses, directory or "", pattern)
        case "pathlib.Path.glob", (directory, pattern):
            _record_pattern(accesses, directory, pattern)
        case "pathlib.Path.rglob", (directory, pattern):
            _record_pattern(accesses, directory, "**", pattern)


def _record_pattern(accesses: FileAccesses, *parts: str | bytes | os.PathLike[str]) -> None:
    if pattern := _get_name_in_copy(accesses, os.path.join(*map(os.fsdecode, parts))):
        accesses.patterns.add(pattern)


def _is_library_access(frame: FrameType | None) -> bool:
    """Return whether a library reads its configuration on import, or a traceback reads source."""
    while frame is not None and frame.f_globals.get("__name__") != f"{__package__}.script":
        code = frame.f_code
        if frame.f_globals.get("__name__") == "linecache":
            return True
        if code.co_name == "<module>" and not is_user_file(code.co_filename):
            return True
        frame = frame.f_back
    return False
