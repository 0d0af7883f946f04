"""The ONNX Runtime backend, which reads and writes the runtime's buffers in place."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx

from .. import _runtime
from ..errors import DeviceError, InputError
from . import cuda
from .delegate import (
    Addresses,
    DelegateBackend,
    GraphKey,
    GraphRunner,
    GraphSet,
    Program,
    get_sample_shapes,
)
from .libraries import import_library

CUDA_PROVIDER = "CUDAExecutionProvider"
CPU_PROVIDER = "CPUExecutionProvider"
_INSTALL_HINT = (
    'run pip uninstall onnxruntime, then pip install ".[onnxruntime-gpu]" '
    "in the ldps-engine source directory"
)


class OnnxRuntimeBackend(DelegateBackend):
    """Runs the networks in ONNX Runtime, in float32."""

    name = "onnxruntime"
    no_gpu_hint = "; isa= chooses its CPU provider"

    def should_use_gpu(self) -> bool:
        """Whether the CUDA provider is installed and the `isa` option is not set."""
        has_cuda = CUDA_PROVIDER in import_library(self.name).get_available_providers()
        if self.options.device is not None and not has_cuda:
            raise DeviceError(f"this ONNX Runtime has no CUDA provider: {_INSTALL_HINT}")
        return has_cuda and not self.options.isa

    def load_programs(self, graph_set: GraphSet) -> dict[GraphKey, Program]:
        if self.precision != "fp32":
            raise InputError(f"the onnxruntime backend has no {self.precision}: use precision fp32")

        def create_sessions() -> dict[GraphKey, Program]:
            return {
                key: _Session(graph, self.device, self.thread_count)
                for key, graph in graph_set.graphs.items()
            }

        if self.device is None:
            return create_sessions()
        import_library(self.name).preload_dlls()  # finds CUDA and cuDNN in the installed wheels
        return cuda.call_on_device(self.device, create_sessions)


class _Session:
    """The `Program` of one `InferenceSession`."""

    def __init__(self, graph: onnx.ModelProto, device: int | None, thread_count: int) -> None:
        library = import_library("onnxruntime")
        settings = library.SessionOptions()
        settings.intra_op_num_threads = thread_count
        settings.log_severity_level = 3  # errors only
        # Each session has its own threads, which must not spin while the next session runs.
        settings.add_session_config_entry("session.force_spinning_stop", "1")
        self._is_on_gpu = device is not None
        self._device = ("cuda", device) if self._is_on_gpu else ("cpu", 0)
        providers: list[Any] = [CPU_PROVIDER]  # with CUDA, it computes only shapes
        if self._is_on_gpu:
            providers.insert(0, (CUDA_PROVIDER, {"device_id": str(device), "use_tf32": "0"}))
        with _wrap_errors():
            self._session = library.InferenceSession(
                graph.SerializeToString(), settings, providers, enable_fallback=0
            )
        # ONNX Runtime drops a provider whose libraries do not load, and only logs it.
        if self._is_on_gpu and CUDA_PROVIDER not in self._session.get_providers():
            raise DeviceError(f"ONNX Runtime could not load CUDA and cuDNN: {_INSTALL_HINT}")
        self._input_shapes, self._output_shapes = get_sample_shapes(graph)

    def create_runner(self, stream: _runtime.ExternalStream) -> GraphRunner:
        binding = self._session.io_binding()
        binders = (
            (binding.bind_input, self._input_shapes),
            (binding.bind_output, self._output_shapes),
        )
        bound_buffers: dict[str, tuple[int, int]] = {}  # (batch size, address) by tensor name

        def run_graph(batch_size: int, addresses: Addresses) -> None:
            if self._is_on_gpu:
                # A session has its own CUDA stream, and synchronizes it at the end of a run.
                stream.wait()
                # An input that only a CPU node reads is copied when it is bound, not at each run.
                for name in self._input_shapes:
                    bound_buffers.pop(name, None)
            with _wrap_errors():
                for bind_tensor, shapes in binders:
                    for name, sample_shape in shapes.items():
                        if bound_buffers.get(name) != (batch_size, addresses[name]):
                            shape = (batch_size, *sample_shape)
                            bind_tensor(name, *self._device, np.float32, shape, addresses[name])
                            bound_buffers[name] = batch_size, addresses[name]
                self._session.run_with_iobinding(binding)

        return run_graph


@contextmanager
def _wrap_errors() -> Iterator[None]:
    """Raise ONNX Runtime's exceptions as `DeviceError`."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # its exceptions have no other common base
        raise DeviceError(f"ONNX Runtime failed: {error}") from error
