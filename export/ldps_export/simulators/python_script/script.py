"""A function in a Python file, with the content or the digest of every file that it may read."""

import dataclasses
import importlib.util
import inspect
import os
import sys
import threading
import time
import traceback
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ldps_engine.errors import InputError

from ...core.digests import compute_file_digest
from ..base import Array, compute_files_digest
from .environment import Environment, UncachedLoader
from .file_access import FileAccesses, is_user_file, record_file_accesses
from .sources import expand_directories, find_external_modules, list_files, read_sources
from .unlisted import find_missed_paths, list_unlisted_paths

MODULE_NAME = "ldps_simulator"


@dataclass(frozen=True, eq=False, kw_only=True)
class Script:
    """Runs in a copy of `files`, in the calling process as in a worker.

    A run raises `InputError` if it has read a file outside the copy whose content was not hashed,
    or has looked in the copy for one of `unlisted_paths`.
    """

    root: Path  # the directory that `files` were read from
    files: dict[str, bytes]
    directories: tuple[str, ...]  # listed ones and those below them, which may be empty
    unlisted_paths: frozenset[str]  # below `root` and relative to it, but not in the copy
    main_file: str
    function_name: str
    executables: tuple[str, ...]  # of `files`
    external_files: dict[str, str]  # digests by real path: listed, and checked after every run
    import_inputs: dict[str, str]  # likewise: modules outside the copy, and files read on import
    load_time_ns: int  # a file that is modified later counts as an output of the script
    load_id: str  # identifies the imported module within a process

    @property
    def key(self) -> list[object]:
        """JSON that changes with any hashed file."""
        inputs = [
            [Path(path).name, file_digest]
            for path, file_digest in sorted((self.import_inputs | self.external_files).items())
        ]
        return [compute_files_digest(self.files), self.main_file, self.function_name, *inputs]

    def __call__(self, field: Array, /, **parameters: Any) -> Any:
        module = _get_module(self)
        with module.environment.activate():
            try:
                with record_file_accesses(module.environment.directory) as accesses:
                    return module.function(field, **parameters)
            finally:  # a failure is cached too
                self._check_inputs(module.list_inputs(accesses) | module.import_inputs, module)
                self.check_lookups(accesses)

    def check_signature(self, parameter_names: Sequence[str]) -> None:
        """Raise `InputError` unless the function takes a field and `parameter_names` by keyword."""
        try:
            signature = inspect.signature(_get_module(self).function, follow_wrapped=False)
        except (TypeError, ValueError):  # a compiled function may have none
            return
        try:
            signature.bind(None, **dict.fromkeys(parameter_names))
        except TypeError as error:
            arguments = ", ".join(["log_k", *(f"{name}=..." for name in parameter_names)])
            raise InputError(
                f"`simulator.function` cannot be called as {self.function_name}({arguments}), with "
                f"a keyword for each `[parameters.NAME]` table: {error}"
            ) from error

    def check_lookups(self, accesses: FileAccesses) -> None:
        """Raise `InputError` if `accesses` looked for a file that exists but was not copied."""
        if names := find_missed_paths(accesses, self.unlisted_paths):
            raise InputError(
                f"the simulator looked for {names[0]}, which exists in {self.root} but is not in "
                "the copy that it runs in: list it in `simulator.files`, or move it elsewhere if "
                "it is not an input"
            )

    def _check_inputs(self, inputs: dict[str, str | None], module: "_ImportedModule") -> None:
        inputs |= {path: compute_file_digest(path) for path in self.external_files}
        for path, file_digest in inputs.items():
            expected_digest = module.expected_digests.get(path)
            if expected_digest is None:
                # A worker may have an imported package at another path.
                if file_digest not in self.import_inputs.values():
                    raise InputError(
                        f"`simulator.function` read {path}, which is not among its hashed files, "
                        "so a change to it would go undetected: list it in `simulator.files` if "
                        f"it is below {self.root}, and otherwise in `simulator.external_files`"
                    )
            elif file_digest != expected_digest:
                raise InputError(
                    f"{path}, which the simulator reads, is missing or has changed since the "
                    "simulator was loaded: run the command again"
                )


def load_script(
    main_file: Path, function_name: str, paths: Sequence[Path], external_paths: Sequence[Path]
) -> Script:
    """Read the script's files, and import it once to find which others its import reads."""
    load_time_ns, root = time.time_ns(), main_file.parent
    files = read_sources(main_file, paths)
    external_files = {}
    for path in list_files(external_paths):
        if (file_digest := compute_file_digest(path)) is None:
            raise InputError(f"`simulator.external_files`: cannot read {path}")
        external_files[os.path.realpath(path)] = file_digest
    directories = tuple(
        str(path.relative_to(root)) for path in expand_directories(paths) if path.is_dir()
    )
    script = Script(
        root=Path(os.path.realpath(root)),
        files=files,
        directories=directories,
        unlisted_paths=list_unlisted_paths(root, [*files, *directories]),
        main_file=main_file.name,
        function_name=function_name,
        executables=tuple(name for name in files if os.access(root / name, os.X_OK)),
        external_files=external_files,
        import_inputs={},
        load_time_ns=load_time_ns,
        load_id=uuid.uuid4().hex,
    )
    module = _get_module(script)
    roots = [
        Path(entry)
        for entry in module.environment.import_path
        if os.path.isabs(entry)
        and is_user_file(entry)
        and entry != str(module.environment.directory)
    ]
    modules = map(os.path.realpath, find_external_modules(files, roots))
    inputs = {path: compute_file_digest(path) for path in modules} | module.import_inputs
    import_inputs = {
        path: file_digest
        for path, file_digest in inputs.items()
        if file_digest and path not in module.expected_digests
    }
    module.expected_digests |= import_inputs
    return dataclasses.replace(script, import_inputs=import_inputs)


class _ImportedModule:
    """A script's state in one process."""

    def __init__(self, script: Script) -> None:
        self.load_id, self._load_time_ns = script.load_id, script.load_time_ns
        self.environment = Environment(script.files, script.directories, script.executables)
        # An original that is opened by its absolute path must still equal its copy.
        self.expected_digests: dict[str, str | None] = {
            os.path.realpath(script.root / name): compute_file_digest(
                self.environment.directory / name
            )
            for name in script.files
        }
        self.expected_digests |= script.import_inputs | script.external_files
        with (
            self.environment.activate(),
            record_file_accesses(self.environment.directory) as accesses,
        ):
            self.function = self._import_function(script)
        script.check_lookups(accesses)
        self.environment.copy.save()  # every process imports the script once, and so repeats this
        self.import_inputs = self.list_inputs(accesses)

    def list_inputs(self, accesses: FileAccesses) -> dict[str, str | None]:
        """Return the digests of the files read outside the copy, except the script's outputs."""
        return {
            path: compute_file_digest(path)
            for path in accesses.read - accesses.written
            if not Path(path).is_relative_to(self.environment.directory)
            and (path in self.expected_digests or self._predates_load(path))
        }

    def _predates_load(self, path: str) -> bool:
        try:
            return os.stat(path).st_ctime_ns < self._load_time_ns and os.path.isfile(path)
        except OSError:
            return False

    def _import_function(self, script: Script) -> Callable[..., Any]:
        path = str(self.environment.directory / script.main_file)
        loader = UncachedLoader(MODULE_NAME, path)
        spec = importlib.util.spec_from_file_location(MODULE_NAME, path, loader=loader)
        if spec is None or not path.endswith(".py"):
            raise InputError(f"`simulator.file`: {script.main_file} is not a .py file")
        module = sys.modules[MODULE_NAME] = importlib.util.module_from_spec(spec)
        try:
            loader.exec_module(module)
        except (Exception, SystemExit) as error:
            raise InputError(
                f"`simulator.file` does not import: {describe_exception(error)}"
            ) from error
        function = getattr(module, script.function_name, None)
        if not callable(function):
            raise InputError(
                f"`simulator.function`: {script.main_file} has no function {script.function_name}"
            )
        return function


_import_lock = threading.Lock()
_last_module: _ImportedModule | None = None  # a worker outlives many scripts, and keeps one


def _get_module(script: Script) -> _ImportedModule:
    global _last_module
    with _import_lock:
        if _last_module is None or _last_module.load_id != script.load_id:
            _last_module = _ImportedModule(script)
        return _last_module


def describe_exception(error: BaseException) -> str:
    """Return the exception's type and message, with the line that raised it."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    location = (
        "" if isinstance(error, SyntaxError) else f" ({Path(frame.filename).name}:{frame.lineno})"
    )
    is_missing = isinstance(error, ModuleNotFoundError | FileNotFoundError)
    hint = "; list your modules and data in `simulator.files`" if is_missing else ""
    return f"{type(error).__name__}: {error}{location}{hint}"
