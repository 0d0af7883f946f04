"""Collects a script's files: those that the site lists, and the local modules that they import."""

import ast
import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.machinery import all_suffixes
from pathlib import Path

from ldps_engine.errors import InputError

MAX_BYTES = 2**30  # of the files that are copied with a script

# Conditions that are false whenever the file runs as a simulator.
_FALSE_CONDITIONS = "__name__ == '__main__'", "TYPE_CHECKING", "typing.TYPE_CHECKING"
_IMPORT_FUNCTIONS = "importlib.import_module", "import_module", "__import__"


def expand_directories(paths: Iterable[Path], ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield `paths` and the files and directories below them, except bytecode.

    Symbolic links are followed, except one to `ancestors`: the real paths of the directories above.
    """
    for path in paths:
        if "__pycache__" in path.parts or (path.is_dir() and path.resolve() in ancestors):
            continue
        yield path
        if path.is_dir():
            children = sorted(
                child for child in path.glob("*") if child.is_file() or child.is_dir()
            )
            yield from expand_directories(children, (*ancestors, path.resolve()))


def list_files(paths: Sequence[Path]) -> list[Path]:
    """Return `paths` with each directory replaced by the files below it, except bytecode."""
    return [path for path in expand_directories(paths) if not path.is_dir()]


def read_sources(main_file: Path, listed_paths: Sequence[Path]) -> dict[str, bytes]:
    """Return the content of each file, by its path relative to the directory of `main_file`."""
    root = main_file.parent
    for path in listed_paths:
        if not path.is_relative_to(root) or ".." in path.relative_to(root).parts:
            raise InputError(
                f"`simulator.files`: {path} is outside {root}, which holds `file`; "
                "list it in `simulator.external_files`"
            )
    contents: dict[str, bytes] = {}
    try:
        pending = [main_file, *list_files(listed_paths)]
        if sum(path.stat().st_size for path in pending) > MAX_BYTES:
            raise InputError(
                f"`simulator.files` hold over {MAX_BYTES / 2**30:g} GiB; "
                "list the large ones in `simulator.external_files`"
            )
        while pending:
            path = pending.pop()
            relative_path = path.relative_to(root)
            if str(relative_path) in contents:
                continue
            source = contents[str(relative_path)] = path.read_bytes()
            if path.suffix == ".py":
                for module in _list_imports(source, relative_path.parent.parts):
                    pending += _find_module_files(root, module)
    except OSError as error:
        raise InputError(f"`simulator`: cannot read {error.filename}: {error.strerror}") from error
    return contents


def find_external_modules(files: Mapping[str, bytes], roots: Sequence[Path]) -> set[Path]:
    """Return the modules below the import `roots` that `files` import, directly or not."""
    pending = [(data, Path(name)) for name, data in files.items() if name.endswith(".py")]
    local_names = {Path(name).parts[0].partition(".")[0] for _, name in pending}
    module_files: set[Path] = set()
    while pending:
        source, relative_path = pending.pop()
        for module in _list_imports(source, relative_path.parent.parts):
            for root in () if module[0] in local_names else roots:
                for path in set(_find_module_files(root, module)) - module_files:
                    module_files.add(path)
                    if path.suffix == ".py" and os.access(path, os.R_OK):
                        pending.append((path.read_bytes(), path.relative_to(root)))
    return module_files


def _list_imports(source: bytes, package: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """Yield the components of each module name that `source` may import, in any scope."""
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes: list[ast.AST] = [ast.parse(source)]
    except (SyntaxError, ValueError):
        return  # reported if the file is imported
    while nodes:
        match node := nodes.pop():
            case ast.If(test=test, orelse=orelse) if ast.unparse(test) in _FALSE_CONDITIONS:
                nodes += orelse
            case ast.Import(names=aliases):
                yield from (tuple(alias.name.split(".")) for alias in aliases)
            case ast.ImportFrom(module=module, names=aliases, level=level):
                parent = package[: len(package) - level + 1] if level else ()
                parent += tuple(module.split(".")) if module else ()
                yield from ((*parent, alias.name) for alias in aliases)
            case ast.Call(func=function, args=[ast.Constant(value=str(name)), *_]) if (
                ast.unparse(function) in _IMPORT_FUNCTIONS
            ):
                yield tuple(name.split("."))
            case _:
                nodes += ast.iter_child_nodes(node)


def _find_module_files(root: Path, module: tuple[str, ...]) -> Iterator[Path]:
    """Yield the files below `root` that define `module` and its parent packages."""
    if module[0] in sys.stdlib_module_names:
        return
    directory = root
    for name in module:
        if name == "*":  # `__all__` may name any submodule
            yield from directory.glob("*.py")
        if not name.isidentifier():
            return
        candidates = [directory / f"{name}{suffix}" for suffix in all_suffixes()]
        directory /= name
        yield from filter(Path.is_file, [*candidates, directory / "__init__.py"])
