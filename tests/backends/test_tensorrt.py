import sys
from functools import partial
from importlib.util import find_spec

import msgspec
import numpy as np
import pytest
from typer.testing import CliRunner

from ldps_engine import DeviceError, Engine, InputError, Model
from ldps_engine.backends import cuda
from ldps_engine.cli import app
from support import library_mocks
from support.backend_parity import Parity, compute_relative_error, draw_normal, make_mixed_wells


def install_doubles(monkeypatch, cache_directory):
    """Patch in the TensorRT and CUDA doubles and `cache_directory`; return the TensorRT double."""
    library = library_mocks.TensorRT()
    monkeypatch.setitem(sys.modules, "tensorrt", library)
    monkeypatch.setattr(cuda, "_import_extension", library_mocks.make_cuda_module)
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache_directory))
    return library


@pytest.fixture
def tensorrt_double(monkeypatch, tmp_path):
    return install_doubles(monkeypatch, tmp_path)


class TensorRtParity(Parity):
    @pytest.mark.parametrize(("precision", "tolerance"), [("fp16", 0.02), ("bf16", 0.1)])
    def test_half_precision(self, load_engine, cpu_engine, precision, tolerance):
        engine, z = load_engine(cpu_engine.model, precision=precision), draw_normal(2, 2, 3, 4)
        for scale in (1, 1e9):  # at 1e9, the cotangents overflow fp16
            wells = make_mixed_wells(scale)
            result, expected = (
                candidate.misfit_gradient(z, 100, wells)[1] for candidate in (engine, cpu_engine)
            )
            assert 1e-4 < compute_relative_error(result, expected) < tolerance


class TestDouble(TensorRtParity):
    @pytest.fixture(scope="class")
    @classmethod
    def load_engine(cls, tmp_path_factory):
        with pytest.MonkeyPatch.context() as monkeypatch:
            install_doubles(monkeypatch, tmp_path_factory.mktemp("cache"))
            yield partial(Engine, backend="tensorrt")


@pytest.mark.skipif(not cuda.is_usable(), reason="no GPU")
@pytest.mark.skipif(not find_spec("tensorrt"), reason="tensorrt is not installed")
class TestOnAGpu(TensorRtParity):
    @pytest.fixture(scope="class")
    @classmethod
    def load_engine(cls, tmp_path_factory):
        return partial(Engine, backend="tensorrt", engines=tmp_path_factory.mktemp("engines"))


def test_engines_are_cached_by_model_gpu_version_and_precision(
    tensorrt_double, tiny_model, monkeypatch
):
    def count_builds(model=tiny_model, precision="fp32"):
        initial_count = tensorrt_double.build_count
        Engine(model, "tensorrt", precision)
        return tensorrt_double.build_count - initial_count

    assert (count_builds(), count_builds()) == (6, 0)
    assert (count_builds(precision="fp16"), count_builds(precision="bf16")) == (6, 3)  # shared VJPs
    model = Model.load(tiny_model)
    renamed = msgspec.structs.replace(model.manifest, name="other")
    assert count_builds(Model(renamed, model.graphs, model.arrays)) == 0
    assert count_builds("darcy-gaussian") == 6
    tensorrt_double.__version__ = "11.1"
    assert count_builds() == 6
    for gpu_properties in ({"name": "another"}, {"memory": 2**20}):
        monkeypatch.setattr(
            cuda, "_import_extension", partial(library_mocks.make_cuda_module, **gpu_properties)
        )
        assert count_builds() == 6


def test_corrupt_engine_is_rebuilt(tensorrt_double, tiny_model, tmp_path):
    Engine(tiny_model, "tensorrt")
    (path,) = tmp_path.glob("ldps-engine/tensorrt/decoder-*.engine")
    original_bytes = path.read_bytes()
    path.write_bytes(original_bytes[:100])
    Engine(tiny_model, "tensorrt")
    assert tensorrt_double.build_count == 7 and path.read_bytes() == original_bytes


def test_unwritable_cache_only_warns(tensorrt_double, tiny_model, tmp_path):
    (tmp_path / "ldps-engine").touch()
    with pytest.warns(UserWarning, match="will build again"):
        assert np.isfinite(Engine(tiny_model, "tensorrt").sample_prior(1, steps=2)).all()


def test_compile_saves_the_engines_that_loading_needs(tensorrt_double, tiny_model, tmp_path):
    output_directory = tmp_path / "engines"
    command = f"compile {tiny_model} --target tensorrt --precision fp16 -o {output_directory}"
    assert CliRunner().invoke(app, command.split(), catch_exceptions=False).exit_code == 0
    assert tensorrt_double.build_count == len(list(output_directory.iterdir())) == 6
    Engine(tiny_model, "tensorrt", "fp16", engines=output_directory)
    assert tensorrt_double.build_count == 6


def test_contexts_are_reused_but_not_shared(tensorrt_double, tiny_model):
    engine = Engine(tiny_model, "tensorrt")
    engine.sample_prior(3, steps=2)
    assert tensorrt_double.context_count == 6
    streams = [engine._runtime.open(1) for _ in range(2)]
    assert tensorrt_double.context_count == 6 * len(streams)


def test_gpu_with_little_memory_uses_small_batches(tensorrt_double, tiny_model, monkeypatch):
    monkeypatch.setattr(
        cuda, "_import_extension", partial(library_mocks.make_cuda_module, memory=2**18)
    )
    results = [Engine(tiny_model, name).sample_prior(70, steps=2) for name in ("tensorrt", "cpu")]
    assert compute_relative_error(*results) < 1e-4


@pytest.mark.parametrize(
    ("double_class", "method", "result", "action"),
    [
        (library_mocks.Builder, "build_serialized_network", None, "build an engine"),
        (library_mocks.Runtime, "deserialize_cuda_engine", None, "load an engine"),
        (library_mocks.ICudaEngine, "create_execution_context", None, "create a context"),
        (library_mocks.IExecutionContext, "set_input_shape", False, "set the batch size to 1"),
        (library_mocks.IExecutionContext, "set_tensor_address", False, "bind a buffer"),
        (library_mocks.IExecutionContext, "execute_async_v3", False, "run a network"),
    ],
)
def test_failed_library_call_raises_device_error(
    tensorrt_double, tiny_model, monkeypatch, double_class, method, result, action
):
    monkeypatch.setattr(double_class, method, lambda *_: result)
    with pytest.raises(DeviceError, match=f"could not {action}"):
        Engine(tiny_model, "tensorrt")


def test_a_missing_package_names_the_install_command(tiny_model, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    with pytest.raises(DeviceError, match=r'pip install "\.\[tensorrt\]"'):
        Engine(tiny_model, "tensorrt")


def test_missing_cuda_backend_raises_device_error(tiny_model, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", library_mocks.TensorRT())
    monkeypatch.setitem(sys.modules, "ldps_engine._cuda", None)
    with pytest.raises(DeviceError, match=r"tensorrt on a GPU needs .* nvcc"):
        Engine(tiny_model, "tensorrt")


def test_engines_option_is_rejected_for_other_backends(tiny_model):
    with pytest.raises(InputError, match=r"tensorrt backend only"):
        Engine(tiny_model, "cpu", engines="directory")
