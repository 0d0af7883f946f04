"""An in-memory copy of every file that a simulation reads."""

import codecs
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from ldps_engine.errors import InputError

from .syntax import (
    COMMENT_PREFIXES,
    Statement,
    apply_edits,
    compile_line_filter,
    parse_statements,
)

MAX_BYTES = 2**30
SIMULATION_NAME_FILE = "mfsim.nam"
GENERATED_FILE_PREFIX = "_ldps"  # of every file name that is not the user's

FileKind = Literal["name_file", "package", "include", "binary", "output"]

DISABLED_OPTIONS = (
    "CONTINUE",  # with it an unconverged run exits normally
    # The others only write text that nothing reads.
    *("PRINT_INPUT", "PRINT_FLOWS", "PRINT_STAGE", "PRINT_HEAD", "PRINT_CONCENTRATION"),
    *("PRINT_TEMPERATURE", "PRINT_OPTION", "MEMORY_PRINT_OPTION", "EXPORT_ARRAY_ASCII"),
    *("BUDGETCSV", "PACKAGE_CONVERGENCE", "CSV_OUTER_OUTPUT", "CSV_INNER_OUTPUT"),
)
_FILE_BLOCKS = "TIMING", "MODELS", "EXCHANGES", "SOLUTIONGROUP", "PACKAGES"
_REFERENCE_FILTER = compile_line_filter("OPEN/CLOSE", "FILEIN", "FILEOUT", *DISABLED_OPTIONS)
# MODFLOW does not recognize a BEGIN that follows a byte order mark.
_BOM_BEFORE_BEGIN = re.compile(rb"(?i)\A" + codecs.BOM_UTF8 + rb"(?=[ \t]*BEGIN)")


class Reference(NamedTuple):
    """How the input first names a model, an exchange or a package."""

    file_type: str  # upper case, such as "GWF6" or "OBS6"
    parent: str  # the name file or package that names it, directly or through OPEN/CLOSE


class Snapshot:
    """Files keep their relative paths and their bytes.

    A path that is absolute or contains `..` or a backslash is redirected to a file in the run's
    directory, so that no run reads or writes outside it.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.files: dict[str, bytes] = {}  # by path in a run's directory
        self.overrides: dict[str, bytes] = {}  # files that had DISABLED_OPTIONS, without them
        self.output_directories: set[str] = set()
        self.sources: dict[str, Path] = {}  # of each of `files`
        self.original_paths: dict[str, str] = {}  # of inputs and outputs, as the input spells them
        self.references: dict[str, Reference] = {}  # of the packages and name files in `files`
        self.read_errors: dict[str, str] = {}  # MODFLOW decides whether it needs these files
        self._contents: dict[str, bytes] = {}  # by real path
        self._redirects: dict[str, str] = {}
        self._byte_count = 0
        root = SIMULATION_NAME_FILE
        self._capture(root, root, "name_file", "", is_name_file=True, parent=root)

    def list_files(self, file_type: str) -> list[str]:
        """Return the readable files of `file_type`, such as "OBS6", in all models."""
        return [
            name
            for name, reference in self.references.items()
            if reference.file_type == file_type and name in self.files
        ]

    def find_owner(self, name: str) -> str:
        """Return the file, named by mfsim.nam, of the model or exchange that reads `name`."""
        while (parent := self.references[name].parent) != SIMULATION_NAME_FILE:
            name = parent
        return name

    def read_source(self, path: Path) -> bytes:
        """Return the cached content of `path`. Raises `OSError` if it is unreadable."""
        real_path = os.path.realpath(path, strict=True)
        if real_path not in self._contents:
            self._byte_count += path.stat().st_size
            if self._byte_count > MAX_BYTES:
                raise InputError(f"its input files hold over {MAX_BYTES / 2**30:g} GiB")
            self._contents[real_path] = path.read_bytes()
        return self._contents[real_path]

    def expand_includes(self, name: str) -> bytes:
        """Return the file `name`, with each OPEN/CLOSE that supplies a block expanded."""
        text, edits, previous_keyword = self._get_file(name), [], ""
        # Lines with a letter other than an exponent's: all but array values.
        for statement in parse_statements(text, compile_line_filter("[A-CF-Z]")):
            if (previous_keyword, statement.keyword) == ("BEGIN", "OPEN/CLOSE"):
                edits.append(statement.replace_line(self._get_file(get_file_name(statement))))
            previous_keyword = statement.keyword
        return apply_edits(text, edits)

    def _get_file(self, name: str) -> bytes:
        if name not in self.files:
            raise InputError(self.read_errors.get(name, f"expected a file name, found '{name}'"))
        return self.files[name]

    def _capture(
        self,
        name: str,
        original_path: str,
        kind: FileKind,
        block: str,
        is_name_file: bool,
        parent: str,
    ) -> None:
        """Store the file at `original_path` as `name`, and recursively the files that it names.

        `parent` is `name`, or for an included file the package or name file that includes it.
        """
        source = self._locate(original_path)
        try:
            text = self.read_source(source)
        except OSError as error:
            self.read_errors[name] = f"cannot read {source}: {error.strerror}"
            return
        self.files[name], self.sources[name] = text, source
        self.original_paths[name] = original_path
        if kind == "binary":
            return
        text = _BOM_BEFORE_BEGIN.sub(b"", text)
        redirects, removals = [], {}
        for statement in parse_statements(text, None if is_name_file else _REFERENCE_FILTER, block):
            if statement.block == "OPTIONS" and statement.keyword in DISABLED_OPTIONS:
                removals[statement.start] = statement.replace_line()
            for index, target_kind in _find_references(statement, is_name_file):
                path = _get_path(statement, index)
                if not path or "\0" in path:
                    continue
                target = os.path.normpath(path)
                if _should_redirect(path):
                    target = self._redirect(path)
                    redirects.append((statement.start, statement.replace_token(index, target)))
                if target_kind == "output":
                    self.output_directories.add(os.path.dirname(target))
                    self.original_paths.setdefault(target, path)
                elif target in self.files:
                    continue
                elif target_kind == "include":
                    self._capture(target, path, target_kind, statement.block, is_name_file, parent)
                else:
                    if target_kind != "binary":  # the type precedes the path, or its FILEIN
                        file_type = statement.words[max(index - 2, 0)]
                        self.references[target] = Reference(file_type, parent)
                    self._capture(target, path, target_kind, "", target_kind == "name_file", target)
        self.files[name] = apply_edits(text, [edit for _, edit in redirects])
        if removals:
            edits = [edit for line_start, edit in redirects if line_start not in removals]
            self.overrides[name] = apply_edits(text, [*edits, *removals.values()])

    def _locate(self, path: str) -> Path:
        """Resolve `path`. A backslash is a separator, unless a file has it in its name."""
        literal = self.directory / path
        return literal if os.path.exists(literal) else self.directory / path.replace("\\", "/")

    def _redirect(self, path: str) -> str:
        source = self._locate(path)
        # The original name stays in the new one, for MODFLOW's messages.
        name = f"{GENERATED_FILE_PREFIX}{len(self._redirects)}_{sanitize_name(source.name)[-100:]}"
        return self._redirects.setdefault(os.path.realpath(source), name)


def sanitize_name(name: str) -> str:
    return re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)


def get_file_name(statement: Statement, index: int = 1) -> str:
    """Return the key in `Snapshot.files` of the path at token `index` of a captured `statement`."""
    return os.path.normpath(_get_path(statement, index)) if index < len(statement.tokens) else ""


def _get_path(statement: Statement, index: int) -> str:
    return os.fsdecode(statement.tokens[index].value.rstrip(b" "))  # as Fortran's OPEN does


def _should_redirect(path: str) -> bool:
    return path.startswith("/") or "\\" in path or ".." in PurePosixPath(path).parts


def _find_references(statement: Statement, is_name_file: bool) -> Iterator[tuple[int, FileKind]]:
    """Yield the index of each token that is a path, and the kind of its file."""
    words, keyword = statement.words, statement.keyword
    if len(words) < 2:
        return
    if keyword == "OPEN/CLOSE":
        yield 1, "binary" if "(BINARY)" in words[2:] else "include"
    elif is_name_file and statement.block in _FILE_BLOCKS:
        if keyword.endswith("6"):
            yield 1, "name_file" if statement.block == "MODELS" else "package"
    elif is_name_file and keyword == "LIST":
        yield 1, "output"
    else:
        for index in range(1, len(words) - 1):
            if statement.tokens[index].value.startswith(COMMENT_PREFIXES):
                return
            if words[index] == "FILEOUT":
                yield index + 1, "output"
            elif words[index] == "FILEIN":  # TS6, TAB6 and the like, or another model's results
                yield index + 1, "package" if words[index - 1].endswith("6") else "binary"
