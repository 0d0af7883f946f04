"""Backends are looked up by name, and each validates its options."""

import numpy as np
import pytest

from ldps_engine import Engine, InputError, backends
from ldps_engine.backends.cpu import CpuBackend


def test_a_registered_backend_needs_no_other_change(tiny_model, monkeypatch):
    class CustomBackend(CpuBackend):
        name = "custom"

    monkeypatch.setitem(backends.REGISTRY, CustomBackend.name, CustomBackend)
    engine = Engine(tiny_model, "custom")
    assert engine.backend == "custom"
    expected = Engine(tiny_model, "cpu").sample_prior(1, steps=2)
    np.testing.assert_array_equal(engine.sample_prior(1, steps=2), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "tpu"}, "auto, cpu, cuda, onnxruntime, tensorrt"),
        ({"backend": "cpu", "device": 0}, "device=0 is for backends on a GPU only"),
        ({"backend": "cuda", "isa": "portable"}, "isa='portable' is for backends on the CPU only"),
        ({"backend": "cuda", "device": -1}, "device must be"),
        ({"isa": "z80"}, "isa must be one of"),
    ],
)
def test_an_invalid_option_is_rejected_before_the_model_loads(options, message):
    with pytest.raises(InputError, match=message):
        Engine("missing.ldps", **options)
