"""ONNX's node tests on the compiled CPU runtime: each passes or raises ModelError."""

from collections import Counter
from unittest.mock import Mock

import numpy as np
import pytest
from node_cases import generate_variants, load_cases

from ldps_engine.compiler.driver import compile_network
from ldps_engine.compiler.importer import import_network
from ldps_engine.compiler.importer.call import RULES
from ldps_engine.compiler.ir.build import apply_op
from ldps_engine.errors import ModelError
from support.native_network import NativeNetwork

# The counts with onnx 1.24. Later releases add cases.
MIN_PASSED_CASES, MIN_PASSED_VARIABLE_RUNS = 1385, 2661
# Constants of 16-bit types are folded in float32; the expected values carry their roundings.
RTOL_BY_DTYPE = {"float16": 2**-9, "bfloat16": 2**-6}
# The importer takes only constant inputs for these.
CONSTANT_OPERATORS = {"Constant", "ConstantOfShape", "Range", "ReduceProd"}


def run_variant(case, variant):
    """Return True if `variant` passes and False if it is rejected. Any other outcome raises."""
    try:
        network = import_network(variant.model.SerializeToString())
        native = NativeNetwork(compile_network(network))
    except ModelError:
        return False
    expected = variant.expected.astype(np.float32)
    rtol = max(case.rtol, RTOL_BY_DTYPE.get(variant.expected.dtype.name, 0))
    atol = case.atol
    if case.model.graph.node[0].op_type == "DFT":  # its zeros are sums of terms of the largest size
        atol = max(atol, np.finfo(np.float32).eps * np.abs(expected).max())
    np.testing.assert_allclose(native.forward(variant.x), expected, rtol, atol, strict=True)
    return True


def test_each_case_passes_or_is_rejected():
    failures, counts = [], Counter()
    exercised, exercised_with_variable = set(), set()
    for case in load_cases().values():
        outcomes = []
        for variant in generate_variants(case):
            try:
                outcomes.append(run_variant(case, variant))
            except Exception as error:
                failures.append(f"{case.name}, {variant.name}: {error!r:.400}")
                continue
            kind = "constant" if variant.variable is None else "variable"
            counts[f"{kind} runs {'passed' if outcomes[-1] else 'rejected'}"] += 1
            if outcomes[-1]:
                op_types = [node.op_type for node in case.model.graph.node]
                exercised.update(op_types)
                if variant.variable is not None and len(op_types) == 1:
                    exercised_with_variable.update(op_types)
        counts[f"cases {'passed' if any(outcomes) else 'rejected'}"] += 1
    print(*(f"{name}: {count}" for name, count in sorted(counts.items())), sep="\n")

    assert not failures, "\n".join(failures)
    assert counts["cases passed"] >= MIN_PASSED_CASES
    assert counts["variable runs passed"] >= MIN_PASSED_VARIABLE_RUNS
    assert sorted({*RULES, "If"} - exercised) == []
    assert sorted(RULES.keys() - exercised_with_variable - CONSTANT_OPERATORS) == []


@pytest.mark.parametrize(
    ("rule", "expected_error"),
    [
        (lambda call: apply_op("log", apply_op("add", call[0], 1)), AssertionError),
        (Mock(side_effect=RuntimeError), RuntimeError),
    ],
    ids=["wrong-value", "crash"],
)
def test_a_faulty_rule_is_detected(monkeypatch, rule, expected_error):
    case = load_cases()["test_log1p_small_inputs_float32"]
    variant = next(generate_variants(case))
    assert run_variant(case, variant)
    monkeypatch.setitem(RULES, "Log1p", rule)
    with pytest.raises(expected_error):
        run_variant(case, variant)
