"""The selection that backend="auto" makes between the native backends."""

import logging

from .. import _runtime
from . import cuda
from .base import Backend, BackendOptions, LoadedPlan
from .cpu import CpuBackend


def select_backend(options: BackendOptions) -> Backend:
    """Return the backend that `device` or `isa` implies; with neither, prefer a working GPU."""
    if options.device is not None:
        return cuda.CudaBackend(options)
    if options.isa or not cuda.is_gpu_present():
        return CpuBackend(options)
    return _GpuFirstBackend(options)


class _GpuFirstBackend(CpuBackend):
    """Loads a plan on GPU 0 if its results match the CPU's, and on the CPU otherwise."""

    def load_plan(self, plan: bytes) -> LoadedPlan:
        # Constructing a CudaBackend raises for an unusable GPU, so it must follow the selection.
        precisions = _runtime.list_precision_candidates(
            cuda.CudaBackend.name, str(self.options.precision)
        )
        gpu_candidates = [
            (precision, cuda.create_gpu_backend(0, precision)) for precision in precisions
        ]
        reference = self.create_native_backend(_runtime.Precision.fp32)
        runtime, precision_name, fallback_reason = _runtime.select_backend(
            plan, gpu_candidates, self.create_candidates(), reference
        )
        if fallback_reason:
            logging.getLogger("ldps_engine").warning(
                "Using the CPU, not the GPU: %s", fallback_reason
            )
            return LoadedPlan(runtime, self, precision_name, fallback_reason)
        gpu_options = BackendOptions(self.options.precision, self.options.threads)
        return LoadedPlan(runtime, cuda.CudaBackend(gpu_options), precision_name)
