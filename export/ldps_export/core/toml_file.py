"""Reads a TOML file into typed sections, with errors that name the key."""

import math
import os
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from ldps_engine.core.files import PathLike
from ldps_engine.errors import InputError

from .digests import compute_file_digest
from .toml_schema import describe_valid_choices

Tables = dict[str, Any]


@contextmanager
def prefix_file_errors(path: PathLike) -> Iterator[None]:
    """Raise the block's validation errors as `InputError`s that start with the file's `path`."""
    try:
        yield
    except _UnreadableFileError:
        raise
    except (msgspec.ValidationError, tomllib.TOMLDecodeError, InputError) as error:
        raise InputError(f"{path}: {error}".replace("`$.", "`")) from error


@contextmanager
def prefix_errors(subject: str) -> Iterator[None]:
    """Prefix `subject`, such as a key's name, to any `InputError` that the block raises."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from error


class _UnreadableFileError(InputError):
    """Its message already names the file."""


def read_tables(path: PathLike) -> Tables:
    """Parse the TOML file `path`, which may start with a byte order mark."""
    try:
        tables = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise _UnreadableFileError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{error}; save the file as UTF-8") from error
    _reject_non_finite(tables, "$")
    return tables


def convert_tables[T](tables: Tables, schema: type[T], directory: Path) -> T:
    """Convert `tables` to the type `schema`. Relative paths are resolved against `directory`."""

    def resolve_path(_: type, value: object) -> Path:
        if not isinstance(value, str) or not value:
            raise ValueError(f"Expected a path, got {value!r}")
        return Path(os.path.abspath(directory / os.path.expanduser(value)))

    try:
        return msgspec.convert(tables, schema, dec_hook=resolve_path)
    except msgspec.ValidationError as error:
        choices = describe_valid_choices(str(error), tables, schema)
        raise msgspec.ValidationError(f"{error}{choices}") from error


def get_content_key(section: object) -> Any:
    """Return `section` as JSON types, with each path replaced by the digests of its files."""

    def describe_files(path: Path) -> list[tuple[str, str | None]]:
        # A suffix selects the format and default units. Names order the files of a directory.
        return [
            (file.suffix if file == path else file.name, compute_file_digest(file))
            for file in list_files_at(path)
        ]

    return msgspec.to_builtins(section, enc_hook=describe_files)


def check_files_unchanged(section: object, expected_content: object, key: str) -> None:
    """Raise `InputError` unless `get_content_key(section)` still equals `expected_content`."""
    if get_content_key(section) != expected_content:
        raise InputError(f"a file of `{key}` changed during training: run the command again")


def list_files_at(path: Path) -> list[Path]:
    """Return the non-hidden entries of the directory `path`, or `path` itself if it is a file."""
    return sorted(path.glob("[!.]*")) if path.is_dir() else [path]


def _reject_non_finite(value: object, key: str) -> None:
    """Reject inf and nan anywhere in `value`: TOML allows them, and inf passes any lower bound."""
    if isinstance(value, dict):
        for name, item in value.items():
            _reject_non_finite(item, f"{key}.{name}")
    elif isinstance(value, list):
        for item in value:
            _reject_non_finite(item, key)
    elif isinstance(value, float) and not math.isfinite(value):
        raise msgspec.ValidationError(f"Expected a finite number, got {value} - at `{key}`")
