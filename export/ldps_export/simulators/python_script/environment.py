"""A copy of a script's files, with a separate working directory, import path and modules."""

import os
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, chdir, contextmanager
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType

from ldps_engine.errors import InputError

from .file_access import is_user_file, record_lookup
from .file_copy import FileCopy


class UncachedLoader(SourceFileLoader):
    """Ignores bytecode, which stays valid after an edit of equal size within the same second."""

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)


class _UserModuleFinder:
    """Gives the user's source files an `UncachedLoader`, and records failed imports."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec is None:
            module_name = name.rpartition(".")[2]
            for entry in path or sys.path:
                record_lookup(os.path.join(entry, f"{module_name}.py"))
                record_lookup(os.path.join(entry, module_name, "__init__.py"))
        elif isinstance(spec.loader, SourceFileLoader) and is_user_file(spec.loader.path):
            spec.loader = UncachedLoader(name, spec.loader.path)
            return spec
        return None


class Environment:
    """While it is active, the user's modules that the caller has imported are hidden.

    The working directory and `sys.modules` belong to the process. So threads share the active
    environment, and a thread that needs another waits until all have left it.
    """

    _condition = threading.Condition()
    _active: "Environment | None" = None

    def __init__(
        self, files: Mapping[str, bytes], directories: Iterable[str], executables: Iterable[str]
    ) -> None:
        self.copy = FileCopy(files, directories, executables)
        self.directory = self.copy.directory
        self.import_path = [str(self.directory), *sys.path]
        self._modules: dict[str, ModuleType] = {}
        self._module_names = {
            name.removesuffix("/__init__.py").partition(".")[0]
            for name in files
            if name.endswith((".py", ".so"))
        } - sys.stdlib_module_names
        self._shared_names = {"__main__", "__mp_main__"}
        self._thread_count, self._exit_stack = 0, ExitStack()
        self._is_shared = False  # whether threads have overlapped since the copy was restored

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Run a block in the restored copy.

        Raises `InputError` if the copy was modified while several threads used it.
        """
        with self._condition:
            self._condition.wait_for(lambda: Environment._active in (None, self))
            self._is_shared = self._thread_count > 0
            if not self._thread_count:
                self.copy.restore()
                self._exit_stack.enter_context(self._swap_process_state())
                Environment._active = self
            self._thread_count += 1
        try:
            yield
        finally:
            with self._condition:
                self._thread_count -= 1
                if not self._thread_count:
                    Environment._active = None
                    self._condition.notify_all()
                    self._exit_stack.close()
                if self._is_shared and (names := self.copy.list_modified_files()):
                    raise InputError(
                        f"`simulator.function` modified its file {names[0]} while other threads "
                        "ran it: write to a scratch directory, or use one thread per worker"
                    )

    @contextmanager
    def _swap_process_state(self) -> Iterator[None]:
        with chdir(self.directory):
            caller_modules, caller_path = self._pop_user_modules(), sys.path[:]
            sys.modules.update(self._modules)
            sys.path[:] = self.import_path
            sys.meta_path.insert(sys.meta_path.index(PathFinder), _UserModuleFinder)
            try:
                yield
            finally:
                sys.meta_path.remove(_UserModuleFinder)
                self._modules, self.import_path = self._pop_user_modules(), sys.path[:]
                sys.modules.update(caller_modules)
                sys.path[:] = caller_path

    def _pop_user_modules(self) -> dict[str, ModuleType]:
        modules = {}
        for name in set(sys.modules) - self._shared_names:
            module = sys.modules.get(name)
            if module is None:
                continue
            if name.partition(".")[0] in self._module_names or _is_user_module(module):
                modules[name] = module
            else:
                self._shared_names.add(name)  # saves classifying it again on every run
        for name in modules:
            del sys.modules[name]
        return modules


def _is_user_module(module: ModuleType) -> bool:
    try:  # attribute access would load a lazy module
        attributes = object.__getattribute__(module, "__dict__")
    except AttributeError:
        return False
    spec = attributes.get("__spec__")
    if not isinstance(spec, ModuleSpec) or isinstance(spec.loader, ExtensionFileLoader):
        return False  # most extension modules cannot be initialised twice
    if spec.has_location and spec.origin:
        return is_user_file(spec.origin)
    return any(map(is_user_file, spec.submodule_search_locations or ()))  # a namespace package
