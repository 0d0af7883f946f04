"""Precision selection, common to Python and C, with the CPU backend as every candidate."""

import dataclasses

import msgspec
import numpy as np
import pytest

from ldps_engine import Model, _runtime
from ldps_engine.compiler.driver import compile_model_networks, compile_plan
from ldps_engine.model.manifest import Output


@pytest.mark.parametrize(
    ("surrogate_error", "expected"), [(None, "fp32"), (1e-3, "fp32"), (0.02, "fp16")]
)
def test_auto_selects_fp16_only_well_below_the_surrogate_error(
    layered_model_path, surrogate_error, expected
):
    assert select_precision(Model.load(layered_model_path), surrogate_error) == expected


@pytest.mark.parametrize(("std", "expected"), [(None, "fp32"), (1e-3, "fp32"), (1.0, "fp16")])
def test_heads_without_a_natural_zero_are_scaled_by_their_std(layered_model_path, std, expected):
    model = Model.load(layered_model_path)
    outputs = Output("head", 2, natural_zero=False, spread=std), Output("drawdown")
    manifest = msgspec.structs.replace(model.manifest, outputs=outputs)
    assert select_precision(dataclasses.replace(model, manifest=manifest), 0.02) == expected


def select_precision(model, surrogate_error):
    arrays = {name: array for name, array in model.arrays.items() if name != "surrogate_error"}
    state = arrays["check_state"]
    arrays["check_state"] = state + 5e-4 * state.std()  # simulates 16-bit rounding
    if surrogate_error:
        arrays["surrogate_error"] = np.stack(
            [np.full((4, 6), value) for value in (1, surrogate_error, 1.0)]
        )
    plan = compile_plan(dataclasses.replace(model, arrays=arrays), compile_model_networks(model))
    cpu = _runtime.create_cpu_backend("portable")
    candidates = [
        (precision, cpu) for precision in _runtime.list_precision_candidates("cuda", "auto")
    ]
    return _runtime.load(plan, "cuda", candidates)[1]
