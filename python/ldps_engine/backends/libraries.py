"""Imports of the optional libraries that only some backends need."""

from importlib import import_module
from types import ModuleType

from ..errors import DeviceError


def import_library(name: str) -> ModuleType:
    """Import the library `name`, which is also the name of its backend and of its extra."""
    try:
        return import_module(name)
    except ImportError as error:
        raise DeviceError(
            f"the {name} backend cannot load its library ({error}): "
            f'run pip install ".[{name}]" in the ldps-engine source directory'
        ) from error
