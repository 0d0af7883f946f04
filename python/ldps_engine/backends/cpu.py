"""The native CPU backend."""

from .. import _runtime
from .base import Backend


class CpuBackend(Backend):
    """Runs the compiler's kernels on a thread pool."""

    name = "cpu"

    def create_native_backend(self, precision: _runtime.Precision) -> _runtime.Backend:
        return _runtime.create_cpu_backend(self.isa, self.thread_count, precision)
