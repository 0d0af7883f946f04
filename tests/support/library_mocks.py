"""Test doubles for TensorRT and ONNX Runtime's CUDA provider.

They compute on the CPU and check the preconditions of the real APIs, whose names they keep.
"""

import ctypes
import hashlib
import threading
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator
from onnxruntime import InferenceSession

from ldps_engine import _runtime
from ldps_engine.backends.onnx_runtime import CPU_PROVIDER, CUDA_PROVIDER


def view_memory(address, shape):
    """Return a float32 array of `shape` that aliases the memory at `address`."""
    return np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(ctypes.c_float)), shape)


def make_runner(source):
    """Return a function that runs the serialized ONNX model `source` on a dict of named inputs."""
    proto = onnx.load_from_string(source)
    # ONNX Runtime has no half-precision matrix products on the CPU.
    if any(node.output[0].endswith(("fp16", "bf16")) for node in proto.graph.node):
        session = ReferenceEvaluator(proto)
    else:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = InferenceSession(source, options, [CPU_PROVIDER])
    output_names = [value.name for value in proto.graph.output]
    return lambda feeds: dict(zip(output_names, session.run(None, feeds), strict=True))


def make_cuda_module(name="double", memory=2**33):
    """Return a double of `ldps_engine._cuda`: a CPU device with `name` and `memory` bytes."""
    return SimpleNamespace(
        device_name=lambda device: name,
        memory=lambda device: memory,
        call_on=lambda device, callback: callback(),
        backend=lambda device, precision: _runtime.create_cpu_backend("portable"),
    )


class Network:
    def __init__(self, flags):
        assert flags == 1 << TensorRT.NetworkDefinitionCreationFlag.STRONGLY_TYPED


class OnnxParser:
    def __init__(self, network, logger):
        self._network = network

    def parse(self, source):
        self._network.source = source
        return True


class IOptimizationProfile:
    def __init__(self):
        self._batch_ranges = {}

    def set_shape(self, name, min_shape, optimal_shape, max_shape):
        assert min_shape <= optimal_shape <= max_shape
        assert min_shape[1:] == optimal_shape[1:] == max_shape[1:]
        self._batch_ranges[name] = min_shape[0], max_shape[0]


class IBuilderConfig:
    def __init__(self):
        self._flags = {TensorRT.BuilderFlag.TF32}

    def clear_flag(self, flag):
        self._flags.remove(flag)

    def add_optimization_profile(self, profile):
        self._batch_ranges = profile._batch_ranges


class Builder:
    def __init__(self, library):
        self._library = library

    create_network = Network
    create_optimization_profile = IOptimizationProfile
    create_builder_config = IBuilderConfig

    def build_serialized_network(self, network, config):
        inputs = onnx.load_from_string(network.source).graph.input
        assert not config._flags and config._batch_ranges.keys() == {value.name for value in inputs}
        (batch_range,) = set(config._batch_ranges.values())
        self._library.build_count += 1
        # Serialized engine: SHA-256 of the body, then the body (batch range and ONNX model).
        body = np.int64(batch_range).tobytes() + network.source
        return memoryview(hashlib.sha256(body).digest() + body)


class Runtime:
    def __init__(self, library):
        self._library = library

    def deserialize_cuda_engine(self, data):
        is_intact = hashlib.sha256(data[32:]).digest() == data[:32]
        return ICudaEngine(self._library, data[32:]) if is_intact else None


class ICudaEngine:
    def __init__(self, library, body):
        self._library, self._run = library, make_runner(body[16:])
        self._min_batch, self._max_batch = np.frombuffer(body[:16], np.int64)
        graph = onnx.load_from_string(body[16:]).graph
        self._input_names = {value.name for value in graph.input}
        self._tensor_names = self._input_names | {value.name for value in graph.output}

    def create_execution_context(self):
        self._library.context_count += 1
        return IExecutionContext(self)


class IExecutionContext:
    def __init__(self, engine):
        self._engine, self._shapes, self._addresses = engine, {}, {}
        self._execution_lock = threading.Lock()

    def set_input_shape(self, name, shape):
        self._shapes[name] = shape
        return bool(self._engine._min_batch <= shape[0] <= self._engine._max_batch)

    def set_tensor_address(self, name, address):
        self._addresses[name] = address
        return name in self._engine._tensor_names and address % self._engine._library.alignment == 0

    def execute_async_v3(self, stream):
        engine = self._engine
        is_fully_bound = self._shapes.keys() == engine._input_names
        is_fully_bound &= len(set(self._addresses.values())) == len(engine._tensor_names)
        if not (
            is_fully_bound
            and engine._library.flush_stream(stream)
            and self._execution_lock.acquire(False)
        ):
            return False
        feeds = {
            name: view_memory(self._addresses[name], shape) for name, shape in self._shapes.items()
        }
        for name, result in engine._run(feeds).items():
            view_memory(self._addresses[name], result.shape)[:] = result
        self._execution_lock.release()
        return True


class Logger:
    ERROR = 1

    def __init__(self, severity):
        assert severity == self.ERROR


class TensorRT:
    """Double of the `tensorrt` module, which counts engine builds and execution contexts.

    `flush_stream(stream)` runs the work queued on a stream before a network executes, and returns
    whether it succeeded. Tensor addresses must be multiples of `alignment` bytes.
    """

    __version__ = "11.0"
    NetworkDefinitionCreationFlag = SimpleNamespace(STRONGLY_TYPED=1)
    BuilderFlag = SimpleNamespace(TF32=6)
    Logger, OnnxParser = Logger, OnnxParser

    def __init__(self, flush_stream=lambda stream: True, alignment=4):
        self.flush_stream = flush_stream
        self.alignment = alignment
        self.build_count = 0
        self.context_count = 0
        self.Builder = lambda logger: Builder(self)
        self.Runtime = lambda logger: Runtime(self)


class CudaSession:
    """Double of an InferenceSession with the CUDA provider, on an unsynchronized stream."""

    def __init__(self, source, options, providers, enable_fallback):
        (name, settings), fallback = providers
        assert (name, fallback, settings["use_tf32"], enable_fallback) == (
            CUDA_PROVIDER,
            CPU_PROVIDER,
            "0",
            0,
        )
        self._run, self._device = make_runner(source), int(settings["device_id"])

    def get_providers(self):
        return [CUDA_PROVIDER, CPU_PROVIDER]

    def io_binding(self):
        feeds, outputs = {}, {}

        def view_buffer(device_type, device, dtype, shape, address):
            assert (device_type, device, dtype) == ("cuda", self._device, np.float32)
            return view_memory(address, shape)

        return SimpleNamespace(
            feeds=feeds,
            outputs=outputs,
            # Models the worst case, in which an input is copied when it is bound.
            bind_input=lambda name, *buffer: feeds.update({name: view_buffer(*buffer).copy()}),
            bind_output=lambda name, *buffer: outputs.update({name: view_buffer(*buffer)}),
        )

    def run_with_iobinding(self, binding):
        for name, result in self._run(binding.feeds).items():
            binding.outputs[name][:] = result


def install_cuda_provider(monkeypatch):
    """Patch onnxruntime to report the CUDA provider and to create CudaSession objects."""
    monkeypatch.setattr(
        onnxruntime, "get_available_providers", lambda: [CUDA_PROVIDER, CPU_PROVIDER]
    )
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
    monkeypatch.setattr(onnxruntime, "InferenceSession", CudaSession)
