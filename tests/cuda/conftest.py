from dataclasses import replace

import numpy as np
import pytest

from ldps_engine import Model, Observations
from ldps_engine.pack.gaussian_fit import fit_latents


@pytest.fixture(scope="module")
def model(tiny_model):
    """The tiny model with a stored Gaussian fit, so that no engine has to compute one."""
    model = Model.load(tiny_model)
    latents = np.random.default_rng(0).standard_normal((16, 24), np.float32)
    return replace(model, arrays=model.arrays | fit_latents(latents).to_arrays())


@pytest.fixture(scope="module")
def wells():
    x, y, value = np.random.default_rng(1).random((3, 9))
    return Observations(x=x, y=y, value=0.1 * value, sigma=0.02, kind=["head"] * 7 + ["log_k"] * 2)
