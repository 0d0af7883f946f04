"""A case that the engine's checks reject is still scored, with a warning."""

import numpy as np
import pytest

from bench.common.cases import make_case
from bench.common.inversion import invert_with_fallback, is_rejected
from ldps_engine import Engine, InputError, Observations


@pytest.fixture(scope="module")
def engine():
    return Engine("darcy-gaussian", "cpu")


@pytest.fixture(scope="module")
def wells():
    return make_case("darcy-gaussian", "validation", 0, 32, 0.01).wells


def test_valid_case_keeps_the_default_checks(engine, wells):
    assert not is_rejected(invert_with_fallback(engine, wells, 1, seed=0))


def test_rejected_case_is_inverted_without_checks(engine, wells, caplog):
    values = np.random.default_rng(0).permutation(wells.value)
    shuffled = Observations(wells.x, wells.y, values, noise=0.01)
    assert is_rejected(invert_with_fallback(engine, shuffled, 1, seed=3))
    assert "seed=3 with check=False" in caplog.text


def test_invalid_argument_still_raises(engine, wells):
    with pytest.raises(InputError, match="sampler"):
        invert_with_fallback(engine, wells, 1, seed=0, sampler="unknown")
