"""The TensorRT backend, which enqueues the networks on the runtime's CUDA stream."""

import hashlib
import os
import warnings
import weakref
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from queue import Empty, SimpleQueue
from types import ModuleType
from typing import Any

import onnx

from .. import _runtime
from ..compiler.codegen.emit_onnx.precision import cast_products
from ..compiler.ir import Network
from ..core.files import write_directory
from ..errors import DeviceError, InputError
from . import cuda
from .base import BackendOptions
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

OPTIMAL_BATCH_SIZE = 32  # of the optimization profile: the default number of samples


class TensorRtBackend(DelegateBackend):
    """Runs the networks as TensorRT engines, which it builds once and caches on disk."""

    name = "tensorrt"
    accepts_engines = True
    device: int

    def should_use_gpu(self) -> bool:
        import_library(self.name)  # report a missing library before a missing GPU
        return True

    def load_programs(self, graph_set: GraphSet) -> dict[GraphKey, Program]:
        trt = import_library(self.name)
        directory = Path(self.options.engines or _get_default_cache_directory())

        def load_engines() -> dict[GraphKey, Program]:
            engines: dict[GraphKey, Program] = {}
            for key, file_name, graph in self.iter_engine_graphs(graph_set):
                with suppress(OSError, DeviceError):  # the file is missing or corrupt
                    engines[key] = _Engine(trt, (directory / file_name).read_bytes(), graph)
                if key not in engines:
                    serialized = build_engine(trt, graph, graph_set.max_batch)
                    engines[key] = _Engine(trt, serialized, graph)
                    _cache_engine(directory, file_name, serialized)
            return engines

        return cuda.call_on_device(self.device, load_engines)

    def iter_engine_graphs(
        self, graph_set: GraphSet
    ) -> Iterator[tuple[GraphKey, str, onnx.ModelProto]]:
        """Yield each graph at its precision, with a file name that changes when its engine does."""
        version = import_library(self.name).__version__
        build_key = repr((version, self.isa, graph_set.max_batch)).encode()
        for (network, program), fp32_graph in graph_set.graphs.items():
            is_vjp = program == "vjp"
            # Cotangents can exceed the range of fp16, whereas bf16 has that of float32.
            precision = "bf16" if is_vjp and self.precision == "fp16" else self.precision
            graph = cast_products(fp32_graph, precision)
            digest = hashlib.sha256(build_key + graph.SerializeToString()).hexdigest()[:20]
            file_name = f"{network}{'_vjp' if is_vjp else ''}-{precision}-{digest}.engine"
            yield (network, program), file_name, graph


def build_engine_files(networks: Mapping[str, Network], precision: str) -> dict[str, bytes]:
    """Return the engines of `networks` for GPU 0, under the file names that the cache uses."""
    backend = TensorRtBackend(BackendOptions(precision))
    trt, graph_set = import_library(backend.name), backend.emit_graphs(networks)

    def build_engines() -> dict[str, bytes]:
        return {
            file_name: build_engine(trt, graph, graph_set.max_batch)
            for _, file_name, graph in backend.iter_engine_graphs(graph_set)
        }

    return cuda.call_on_device(backend.device, build_engines)


def build_engine(trt: ModuleType, graph: onnx.ModelProto, max_batch: int) -> bytes:
    """Return a serialized engine of `graph` for the current GPU, built with the module `trt`."""
    builder = trt.Builder(_get_logger(trt))
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser, source = trt.OnnxParser(network, _get_logger(trt)), graph.SerializeToString()
    if not parser.parse(source):
        causes = "; ".join(parser.get_error(index).desc() for index in range(parser.num_errors))
        raise DeviceError(f"TensorRT cannot read the {graph.graph.name} graph: {causes}")
    profile = builder.create_optimization_profile()
    batch_sizes = 1, min(OPTIMAL_BATCH_SIZE, max_batch), max_batch
    for name, shape in get_sample_shapes(graph)[0].items():
        profile.set_shape(name, *((batch_size, *shape) for batch_size in batch_sizes))
    config = builder.create_builder_config()
    config.add_optimization_profile(profile)
    config.clear_flag(trt.BuilderFlag.TF32)  # on by default, and too coarse for the check values
    serialized = builder.build_serialized_network(network, config)
    return bytes(_check_result(serialized, "build an engine"))


def _get_default_cache_directory() -> Path:
    root = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(root, "ldps-engine", "tensorrt")


def _cache_engine(directory: Path, file_name: str, serialized: bytes) -> None:
    try:
        directory.mkdir(parents=True, exist_ok=True)
        write_directory(directory, {file_name: serialized})
    except (OSError, InputError):
        warnings.warn(f"cannot write to {directory}: TensorRT will build again", stacklevel=1)


@cache
def _get_logger(trt: ModuleType) -> Any:
    """Return a single logger: TensorRT uses the first one for as long as any object exists."""
    return trt.Logger(trt.Logger.ERROR)


def _check_result[T](result: T | None, action: str) -> T:
    """Return `result`, or raise `DeviceError` if it is None or False, TensorRT's failure values."""
    if result is None or result is False:
        raise DeviceError(f"TensorRT could not {action}: see its log for the cause")
    return result


class _Engine:
    """The `Program` of one deserialized engine."""

    def __init__(self, trt: ModuleType, serialized: bytes, graph: onnx.ModelProto) -> None:
        runtime = trt.Runtime(_get_logger(trt))  # the engine holds a reference to it
        self._engine = _check_result(runtime.deserialize_cuda_engine(serialized), "load an engine")
        self._input_shapes, output_shapes = get_sample_shapes(graph)
        self._tensor_names = [*self._input_shapes, *output_shapes]
        self._idle_contexts: SimpleQueue[Any] = SimpleQueue()

    def create_runner(self, stream: _runtime.ExternalStream) -> GraphRunner:
        # A context serves one stream at a time. It allocates the working memory, so it is reused.
        try:
            context = self._idle_contexts.get_nowait()
        except Empty:
            context = _check_result(self._engine.create_execution_context(), "create a context")
        stream_handle, current_batch_size = stream.handle, 0

        def run_graph(batch_size: int, addresses: Addresses) -> None:
            nonlocal current_batch_size
            if batch_size != current_batch_size:
                for name, shape in self._input_shapes.items():
                    is_accepted = context.set_input_shape(name, (batch_size, *shape))
                    _check_result(is_accepted, f"set the batch size to {batch_size}")
                current_batch_size = batch_size
            for name in self._tensor_names:
                _check_result(context.set_tensor_address(name, addresses[name]), "bind a buffer")
            _check_result(context.execute_async_v3(stream_handle), "run a network")

        # The stream has finished its work by the time that it releases `run_graph`.
        weakref.finalize(run_graph, self._idle_contexts.put, context)
        return run_graph
