"""The registry of backends.

To add one, subclass `base.Backend`, or `delegate.DelegateBackend` for a library that runs ONNX
graphs, in a module of its own, and list the class in `REGISTRY`.
"""

from collections.abc import Callable
from contextlib import suppress

from .. import _runtime
from ..core import arguments
from ..errors import DeviceError
from .automatic import select_backend
from .base import Backend, BackendOptions
from .cpu import CpuBackend
from .cuda import CudaBackend
from .onnx_runtime import OnnxRuntimeBackend
from .tensor_rt import TensorRtBackend

__all__ = ["REGISTRY", "Backend", "BackendOptions", "create_backend"]

REGISTRY: dict[str, Callable[[BackendOptions], Backend]] = {
    "auto": select_backend,
    CpuBackend.name: CpuBackend,
    CudaBackend.name: CudaBackend,
    OnnxRuntimeBackend.name: OnnxRuntimeBackend,
    TensorRtBackend.name: TensorRtBackend,
}


def create_backend(name: str, options: BackendOptions, has_flow: bool = False) -> Backend:
    """Return the backend that is registered as `name`, after it has validated `options`.

    `has_flow` tells whether the model holds a flow problem, which only the CPU backend solves.
    """
    name = arguments.parse_choice("backend", name, REGISTRY)
    if has_flow:
        implies_gpu = name == "auto" and options.device is not None
        _runtime.check_flow_options(
            CudaBackend.name if implies_gpu else name, str(options.precision)
        )
        name = CpuBackend.name
    return REGISTRY[name](options)


def validate_options(name: str, options: BackendOptions) -> None:
    """Raise `InputError` if `options` suit no model. The device is not required to work."""
    with suppress(DeviceError):
        create_backend(name, options)
