"""Errors for the optional dependencies, which name the extra that installs them."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import InputError

_TRAIN_MODULES = "torch", "onnxscript", "onnx_ir"  # in no smaller extra


@contextmanager
def require_extra(task: str, extra: str) -> Iterator[None]:
    """Report a module that the block cannot import as needed by `task`, from the `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name in _TRAIN_MODULES:
            extra = "train"
        raise InputError(
            f"{task} needs {error.name}, which comes with the {extra} extra: "
            f'run pip install ".[{extra}]" in the ldps-engine source directory'
        ) from error
