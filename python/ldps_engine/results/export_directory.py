"""An export directory: the files of exactly one ensemble, beside any that belong to the user."""

import hashlib
import logging
import os
from collections.abc import Iterable
from pathlib import Path

import msgspec

from ..core.file_kinds import has_kind
from ..core.files import PathLike, check_directory, lock_path, wrap_write_errors, write_atomically
from ..core.text import format_count
from ..errors import InputError, ResultWarning
from ..formats.ensemble_files import NamedContent, is_member_file
from .directory_update import DirectoryUpdate

INDEX_NAME = ".ldps-export.json"

_logger = logging.getLogger(__name__)


class ExportIndex(msgspec.Struct):
    """The record of the files that exports wrote to a directory."""

    ensemble: str  # a digest of the samples; empty if the files must be replaced in any case
    files: dict[str, list[str]]  # the SHA-256 of each name; two during an in-place update
    warnings: tuple[ResultWarning, ...] = ()
    single_files: dict[str, str] = {}  # the ensemble digest of each file that was exported alone

    def select_files(self, ensemble: str) -> dict[str, list[str]]:
        """Return the entries of `files` that were exported from `ensemble`."""
        return {
            name: digests
            for name, digests in self.files.items()
            if self.single_files.get(name, self.ensemble) == ensemble
        }


def write_ensemble_files(
    path: PathLike,
    files: Iterable[NamedContent],
    ensemble: str,
    warnings: tuple[ResultWarning, ...],
    overwrite: bool,
) -> list[Path]:
    """Write `files` to the directory `path`, and remove the exported files of any other ensemble.

    Earlier exports of the same `ensemble`, such as those of another keyword, stay. Without
    `overwrite`, it is an error to replace or remove a file whose content no export wrote.
    """
    check_directory(path)
    directory = Path(os.path.realpath(path))
    with wrap_write_errors(path), lock_path(directory), DirectoryUpdate(directory) as update:
        digests = {}
        for name, content in files:
            update.stage_file(name, content)
            digests[name] = [hashlib.sha256(content).hexdigest()]
        previous = _read_index(directory)
        existing = previous.files
        retained = previous.select_files(ensemble)
        obsolete = existing.keys() - retained.keys() - digests.keys()
        for name in sorted(obsolete | digests.keys()):
            _check_removable(Path(path, name), previous.files.get(name), overwrite)

        index = ExportIndex(ensemble, retained | digests, warnings)
        merged = {
            name: existing.get(name, []) + digests.get(name, []) for name in existing | digests
        }
        update.commit(
            obsolete,
            INDEX_NAME,
            final_index=_encode_index(index),
            interim_index=_encode_index(ExportIndex("", merged)),
        )
    if obsolete:
        removed = format_count(len(obsolete), "file")
        _logger.warning("Removed %s of an earlier ensemble from %s", removed, path)
    if names := _list_unindexed_exports(directory, index):
        _logger.warning(
            "Warning: %s also holds %s, which may have been exported from another result",
            path,
            ", ".join(names),
        )
    return [Path(path, name) for name in digests]


def register_single_file(path: PathLike, ensemble: str) -> None:
    """Add the exported file `path` of `ensemble` to its directory's index, if there is one.

    The export of another ensemble to that directory then removes the file.
    """
    file = Path(os.path.realpath(path))
    index_path = file.with_name(INDEX_NAME)
    if not index_path.is_file():
        return
    with wrap_write_errors(index_path), lock_path(file.parent):
        index = _read_index(file.parent)
        index.files[file.name], index.single_files[file.name] = [_hash_file(file)], ensemble
        with write_atomically(index_path) as temporary_path:
            temporary_path.write_bytes(_encode_index(index))
    if other_count := len(index.files) - len(index.select_files(ensemble)):
        others = format_count(other_count, "file")
        _logger.warning("Warning: %s also holds %s of another ensemble", Path(path).parent, others)


def _list_unindexed_exports(directory: Path, index: ExportIndex) -> list[str]:
    """Return the names of the exported PEST++ ensembles and GeoTIFFs that `index` lacks."""
    return sorted(
        path.name
        for path in directory.iterdir()
        if path.name not in index.files
        and _is_regular_file(path)
        and (has_kind(path, "pest") or has_kind(path, "geotiff"))
    )


def _encode_index(index: ExportIndex) -> bytes:
    return msgspec.json.format(msgspec.json.encode(index))


def _read_index(directory: Path) -> ExportIndex:
    """Read the index of `directory`.

    Version 0.1.0 wrote none, so without one, exported files are recognised by name and content.
    """
    try:
        index = msgspec.json.decode((directory / INDEX_NAME).read_bytes(), type=ExportIndex)
    except (FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
        paths = directory.iterdir() if directory.exists() else ()
        exported = (path for path in paths if _is_regular_file(path) and is_member_file(path))
        return ExportIndex("", {path.name: [_hash_file(path)] for path in exported})
    # Only the directory's entries: a listed name must not reach any other file.
    entries = set(os.listdir(directory)) - {INDEX_NAME}
    index.files = {name: digests for name, digests in index.files.items() if name in entries}
    return index


def _check_removable(path: Path, digests: list[str] | None, overwrite: bool) -> None:
    """Raise `InputError` unless `path` is absent, has one of `digests`, or may be overwritten."""
    if not os.path.lexists(path):
        return
    if path.is_dir() and not path.is_symlink():
        raise InputError(f"cannot write {path}: it is a directory")
    if path.is_file() and not os.access(path, os.W_OK):
        raise InputError(f"cannot replace {path}: it is read-only")
    if overwrite or (digests and _is_regular_file(path) and _hash_file(path) in digests):
        return
    cause = "it was modified after its export" if digests else "ldps export did not write it"
    raise InputError(
        f"cannot replace {path}: {cause}; move it, choose another directory, or pass --overwrite"
    )


def _is_regular_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
