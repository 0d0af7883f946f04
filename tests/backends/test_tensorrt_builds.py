"""Builds the emitted graphs with TensorRT for RTX, which has TensorRT's API but needs no GPU."""

from functools import cache

import onnx
import pytest

from bench.speed.workloads import WORKLOADS
from ldps_engine import DeviceError, Model
from ldps_engine.backends.tensor_rt import build_engine
from ldps_engine.compiler.codegen.emit_onnx import emit_model, emit_split_models
from ldps_engine.compiler.codegen.emit_onnx.precision import cast_products
from ldps_engine.compiler.driver import compile_model_networks
from ldps_engine.model.archive import list_shipped_models
from support import library_mocks

trt = pytest.importorskip("tensorrt_rtx", reason="tensorrt-rtx is for Linux on x86-64")

GRAPH_EMITTERS = {
    "forward": lambda network: emit_model(network, "forward"),
    "forward and VJP": lambda network: emit_model(network, "vjp"),
    "saving forward": lambda network: emit_split_models(network)[0],
    "VJP": lambda network: emit_split_models(network)[1],
    "saving forward, fp16": lambda network: cast_products(emit_split_models(network)[0], "fp16"),
    "VJP, bf16": lambda network: cast_products(emit_split_models(network)[1], "bf16"),
}


@cache
def compile_networks(model):
    """Return the compiled networks of `model`, the name of a workload or a shipped model."""
    return compile_model_networks(
        WORKLOADS[model]().model if model in WORKLOADS else Model.load(model)
    )


@pytest.mark.parametrize("graph", GRAPH_EMITTERS)
@pytest.mark.parametrize("network", ["denoiser", "decoder", "surrogate"])
@pytest.mark.parametrize("model", [*list_shipped_models(), "paper"])
def test_every_emitted_graph_builds(model, network, graph):
    assert build_engine(trt, GRAPH_EMITTERS[graph](compile_networks(model)[network]), max_batch=64)


@pytest.mark.parametrize("graph", ["saving forward, fp16", "VJP"])
@pytest.mark.parametrize("workload", ["vit", "deeponet"])
def test_other_surrogate_architectures_build(workload, graph):
    assert build_engine(
        trt, GRAPH_EMITTERS[graph](compile_networks(workload)["surrogate"]), max_batch=64
    )


def test_unsupported_operator_raises_device_error():
    proto = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["" : 20]>'
        "spectrum (float[batch, 8, 1] x) => (float[batch, 8, 2] y) { y = UnknownOp(x) }"
    )
    with pytest.raises(DeviceError, match="cannot read the spectrum graph"):
        build_engine(trt, proto, max_batch=1)


@pytest.mark.parametrize("name", ["Runtime", "ICudaEngine", "IExecutionContext"])
def test_the_double_has_only_the_real_methods(name):
    """These classes need a GPU, so only their method names can be compared."""
    methods = {
        method for method in vars(getattr(library_mocks, name)) if not method.startswith("_")
    }
    assert methods and methods <= set(dir(getattr(trt, name)))
