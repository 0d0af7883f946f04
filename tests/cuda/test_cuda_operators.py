"""The compiler's operator cases on a GPU. tests/compiler checks them against PyTorch."""

import zlib

import onnx
import pytest
from gpus import DEVICES, PRECISIONS, assert_matches_reference, needs_gpu

from ldps_engine.compiler.autodiff.tangents import add_jvp
from ldps_engine.compiler.driver import compile_network
from ldps_engine.compiler.importer import import_network
from support.onnx_cases import GRAPHS
from support.operator_parity import generate_samples, import_case
from support.torch_cases import CASES

pytestmark = needs_gpu


def assert_matches_in_every_precision(name, network, t=0):
    """The JVP runs in one precision, which a hash of the case's `name` selects."""
    jvp_precision = PRECISIONS[zlib.crc32(name.encode()) % len(PRECISIONS)]
    x, dy, _ = generate_samples(network)
    network = compile_network(network)
    for i, precision in enumerate(PRECISIONS):
        candidate = add_jvp(network) if precision == jvp_precision else network
        assert_matches_reference(candidate, x, dy, precision, DEVICES[i % len(DEVICES)], t)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_torch_case(case):
    assert_matches_in_every_precision(
        case.name, import_case(case.name, case.exporters[-1]), t=7 if case.takes_step else 0
    )


@pytest.mark.parametrize("name", GRAPHS)
def test_onnx_case(name):
    if GRAPHS[name].opset_import[0].version > onnx.defs.onnx_opset_version():
        pytest.skip("the installed onnx is older than this case's opset")
    assert_matches_in_every_precision(name, import_network(GRAPHS[name].SerializeToString()))
