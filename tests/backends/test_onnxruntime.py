import sys
from functools import partial

import numpy as np
import onnxruntime
import pytest

from ldps_engine import DeviceError, Engine, InputError
from ldps_engine.backends import cuda
from ldps_engine.backends.onnx_runtime import CPU_PROVIDER, CUDA_PROVIDER
from support import library_mocks
from support.backend_parity import Parity

load_on_cpu = partial(Engine, backend="onnxruntime", threads=2, isa="portable")


class TestOnnxRuntime(Parity):
    @pytest.fixture(scope="class")
    @classmethod
    def load_engine(cls):
        return load_on_cpu


@pytest.mark.skipif(not cuda.is_usable(), reason="no GPU")
@pytest.mark.skipif(
    CUDA_PROVIDER not in onnxruntime.get_available_providers(), reason="no CUDA provider"
)
class TestOnAGpu(Parity):
    @pytest.fixture(scope="class")
    @classmethod
    def load_engine(cls):
        return partial(Engine, backend="onnxruntime", device=0)


def test_a_gpu_without_the_provider_names_the_install_command(tiny_model, monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CPU_PROVIDER])
    assert Engine(tiny_model, "onnxruntime").isa == Engine(tiny_model, "cpu").isa
    with pytest.raises(DeviceError, match=r"no CUDA provider.*\[onnxruntime-gpu\]"):
        Engine(tiny_model, "onnxruntime", device=0)


def test_the_cuda_provider_never_falls_back_to_the_cpu(tiny_model, monkeypatch):
    library_mocks.install_cuda_provider(monkeypatch)
    monkeypatch.setitem(sys.modules, "ldps_engine._cuda", None)
    with pytest.raises(DeviceError, match=r"needs the cuda backend"):
        Engine(tiny_model, "onnxruntime")
    monkeypatch.setattr(cuda, "_import_extension", library_mocks.make_cuda_module)
    assert Engine(tiny_model, "onnxruntime").isa == "double"
    monkeypatch.setattr(library_mocks.CudaSession, "get_providers", lambda _: [CPU_PROVIDER])
    with pytest.raises(DeviceError, match="could not load CUDA"):
        Engine(tiny_model, "onnxruntime")


def test_a_missing_package_names_the_install_command(tiny_model, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(DeviceError, match=r'pip install "\.\[onnxruntime\]"'):
        Engine(tiny_model, "onnxruntime")


def test_other_precisions_are_rejected(tiny_model):
    with pytest.raises(InputError, match="no bf16"):
        load_on_cpu(tiny_model, precision="bf16")


def test_library_error_propagates_to_the_caller(tiny_model, monkeypatch):
    def raise_error(*_):
        raise RuntimeError("no kernel")

    engine = load_on_cpu(tiny_model)
    monkeypatch.setattr(onnxruntime.InferenceSession, "run_with_iobinding", raise_error)
    with pytest.raises(DeviceError, match="ONNX Runtime failed: no kernel"):
        engine.forward(np.zeros((1, 12, 16)))
