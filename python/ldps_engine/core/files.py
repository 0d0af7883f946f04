"""Output files: validation of their paths, atomic writes and locks."""

import fcntl
import hashlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..errors import InputError
from .file_kinds import FileKind, describe_kind, has_kind

PathLike = str | os.PathLike[str]

FIGURE_FORMATS = ("png", "pdf", "svg", "eps", "jpg", "jpeg", "tif", "tiff")


def get_figure_format(path: PathLike) -> str:
    """Return the image format of the extension of `path`, without importing Matplotlib."""
    suffix = Path(path).suffix.lower().removeprefix(".")
    if suffix not in FIGURE_FORMATS:
        raise InputError(f"cannot write {path}: end a figure's name in .png, .pdf or .svg")
    return suffix


def check_writable(path: PathLike, protected_paths: Iterable[PathLike] = ()) -> None:
    """Raise `InputError` if `path` cannot be written, or is one of `protected_paths`."""
    target = Path(os.path.realpath(path))
    for protected_path in protected_paths:
        if _is_same_file(target, protected_path):
            raise InputError(f"cannot write {path}: that would overwrite {protected_path}")
    with wrap_write_errors(path):
        if os.fspath(path).endswith(os.sep) or target.is_dir():
            raise InputError(f"cannot write {path}: it is a directory; name a file")
        if not target.parent.is_dir():
            raise InputError(
                f"cannot write {path}: the directory {Path(path).parent} does not exist"
            )
        with suppress(FileNotFoundError):
            target.stat()  # `exists` hides every error, such as a name that is too long
        # A rename would replace a device, a pipe or a read-only file without an error.
        if target.exists() and not target.is_file():
            raise InputError(f"cannot write {path}: it is not a regular file")
        if target.exists() and not os.access(target, os.W_OK):
            raise InputError(f"cannot write {path}: it is read-only")
        tempfile.TemporaryFile(dir=target.parent).close()


def check_replaceable(
    path: PathLike, kind: FileKind, overwrite: bool, protected_paths: Iterable[PathLike] = ()
) -> None:
    """`check_writable`, and reject an existing file whose content is not of `kind`.

    An empty file may be replaced. `overwrite` allows any content, but never a protected path.
    """
    check_writable(path, protected_paths)
    if not overwrite and has_content(path) and not has_kind(Path(path), kind):
        raise InputError(
            f"cannot write {path}: it exists and is not {describe_kind(kind)}; "
            "choose another name, or pass --overwrite to replace it (overwrite=True in Python)"
        )


def check_figure_path(
    path: PathLike, overwrite: bool, protected_paths: Iterable[PathLike] = ()
) -> None:
    """`check_replaceable` for a figure, whose suffix must be supported even with `overwrite`."""
    get_figure_format(path)
    check_replaceable(path, "figure", overwrite, protected_paths)


def has_content(path: PathLike) -> bool:
    """Whether `path` is a regular file of at least one byte."""
    return os.path.isfile(path) and os.path.getsize(path) > 0


@contextmanager
def write_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` only if the block succeeds."""
    check_writable(path)
    target = Path(os.path.realpath(path))
    temporary_path = target.with_name(f".{uuid.uuid4().hex}{Path(path).suffix}")
    try:
        with wrap_write_errors(path):
            yield temporary_path
            if target.exists():
                shutil.copymode(target, temporary_path)
            os.replace(temporary_path, target)
    finally:
        if temporary_path.is_dir():
            shutil.rmtree(temporary_path)
        elif os.path.lexists(temporary_path):
            temporary_path.unlink()


def check_directory(path: PathLike) -> None:
    """Raise `InputError` unless `path` is a writable directory, or can be created as one."""
    with wrap_write_errors(path):
        if not os.path.exists(path):
            check_writable(Path(path))
        elif not os.path.isdir(path):
            raise InputError(f"cannot write {path}: it is a file; name a directory")
        else:
            tempfile.TemporaryFile(dir=path).close()


def write_directory(
    path: PathLike,
    files: Mapping[str, bytes] | Iterable[tuple[str, bytes]],
    protected_paths: Iterable[PathLike] = (),
) -> list[Path]:
    """Write `files` (name, content) into the directory `path`, and return their paths.

    The directory is created if it is missing. No file appears until all have been written.
    """
    check_directory(path)
    protected_paths = list(protected_paths)
    written_paths = []
    with ExitStack() as stack:
        new_directory = None
        if not os.path.exists(path):
            new_directory = stack.enter_context(write_atomically(Path(path)))
            new_directory.mkdir()
        for name, data in files.items() if isinstance(files, Mapping) else files:
            written_paths.append(Path(path, name))
            if new_directory:
                (new_directory / name).write_bytes(data)
            else:
                check_writable(written_paths[-1], protected_paths)
                stack.enter_context(write_atomically(written_paths[-1])).write_bytes(data)
    return written_paths


@contextmanager
def lock_path(path: PathLike) -> Iterator[None]:
    """Exclude other processes that lock `path`, with a temporary lock file beside it.

    Where that file cannot be created or the file system has no locks, nothing is excluded.
    """
    target = Path(os.path.realpath(path))
    lock = target.parent / f".ldps-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:8]}.lock"
    with ExitStack() as stack:
        with suppress(OSError):
            while True:
                file = stack.enter_context(lock.open("ab"))
                fcntl.flock(file, fcntl.LOCK_EX)
                with suppress(FileNotFoundError):
                    if os.path.samestat(os.fstat(file.fileno()), lock.stat()):
                        break
                stack.close()  # the previous holder has removed this lock file
        try:
            yield
        finally:
            with suppress(OSError):
                lock.unlink()


@contextmanager
def wrap_write_errors(path: PathLike) -> Iterator[None]:
    """Convert an `OSError` in the block into an `InputError` about writing `path`."""
    try:
        yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise InputError(f"cannot write {path}: {reason}") from error


def _is_same_file(target: Path, other_path: PathLike) -> bool:
    try:
        return target.samefile(other_path)
    except OSError:  # one of them does not exist yet
        return target == Path(os.path.realpath(other_path))
