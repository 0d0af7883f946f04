"""The native CUDA backend, which is built only where nvcc is found."""

from collections.abc import Callable
from importlib import import_module
from types import ModuleType

from .. import _runtime
from ..errors import DeviceError
from .base import Backend


class CudaBackend(Backend):
    """Runs the compiler's kernels on an NVIDIA GPU."""

    name = "cuda"

    def should_use_gpu(self) -> bool:
        return True

    def get_gpu_name(self, device: int) -> str:
        return get_device_name(device)

    def create_native_backend(self, precision: _runtime.Precision) -> _runtime.Backend:
        assert self.device is not None
        return create_gpu_backend(self.device, precision)


def get_device_name(device: int = 0) -> str:
    """Return the name of GPU `device`. Raise `DeviceError` if the backend cannot run on it."""
    extension = _import_extension()
    try:
        return extension.device_name(device)
    except RuntimeError as error:
        raise DeviceError(f"the cuda backend cannot run: {error}") from None


def is_gpu_present() -> bool:
    """Whether this installation has the backend and the driver reports a GPU, usable or not."""
    try:
        return _import_extension().is_gpu_present()
    except DeviceError:
        return False


def is_usable() -> bool:
    """Whether the backend can run on GPU 0."""
    try:
        return bool(get_device_name())
    except DeviceError:
        return False


def create_gpu_backend(
    device: int, precision: _runtime.Precision = _runtime.Precision.fp32
) -> _runtime.Backend:
    """Return the C++ backend for GPU `device` at `precision`."""
    return _import_extension().backend(device, precision)


def get_memory_size(device: int) -> int:
    """Return the total memory of GPU `device`, in bytes."""
    return _import_extension().memory(device)


def call_on_device[T](device: int, function: Callable[[], T]) -> T:
    """Call `function` with `device` as the thread's current GPU, which other libraries then use."""
    return _import_extension().call_on(device, function)


def _import_extension() -> ModuleType:
    try:
        return import_module(".._cuda", __package__)
    except ModuleNotFoundError:
        raise DeviceError(
            "this installation has no cuda backend: put nvcc on the PATH and install it again"
        ) from None
