"""The shipped models on data that once gave a wrong result."""

from pathlib import Path

import numpy as np
import pytest

from bench.accuracy.commands.rejections import make_wells
from bench.common.cases import make_case
from ldps_engine import Engine, InputError, Model, Observations, SamplingError
from ldps_engine.pack import pack

FAULTS = Path(__file__).parents[3] / "shared" / "faults"
needs_shared = pytest.mark.skipif(not FAULTS.exists(), reason="../shared/faults is absent")


def invert_table(name, model, samples=1, check=True, **noise):
    wells = Observations.read(FAULTS / "tables" / f"{name}.csv", **noise)
    return Engine(model).invert(wells, samples, check=check)


@pytest.mark.parametrize("has_error_model", [False, True])
def test_exact_readings_along_a_transect_are_accepted(has_error_model):
    # With independent errors the fast search stalls, and a first attempt leaves χ²/N near 50.
    model = Model.load("darcy-gaussian")
    if not has_error_model:
        arrays = {key: item for key, item in model.arrays.items() if not key.startswith("error_")}
        model = Model(model.manifest, model.graphs, arrays)
    case = make_case("darcy-gaussian", "validation", 107, 32, 0)
    post = Engine(model).invert(make_wells(case)[0], 4)
    assert np.median(post.member_chi2) < 15
    assert {warning.code for warning in post.warnings} == (
        set() if has_error_model else {"redrawn"}
    )


def test_an_outlier_is_named_where_sigma_is_the_surrogates_error():
    engine, wells = (
        Engine("darcy-gaussian"),
        make_case("darcy-gaussian", "validation", 0, 64, 0).wells,
    )
    value = wells.value.copy()
    value[3] += 12 * engine.invert(wells, 1, steps=1).sigma[3]
    post = engine.invert(Observations(wells.x, wells.y, value, noise=0), 1)
    assert [(warning.code, warning.rows) for warning in post.warnings] == [("outlier", (3,))]


@needs_shared
def test_clustered_wells_are_accepted():
    post = invert_table("clustered", "darcy-gaussian", 4, sigma=0.000391)
    assert not post.warnings and post.chi2 < 1.4


@needs_shared
def test_an_outlier_is_named_and_keeps_its_whole_residual():
    post = invert_table("outlier", "darcy-gaussian", 4)
    assert [(warning.code, warning.rows) for warning in post.warnings] == [("outlier", (5,))]
    assert post.normalised_residuals[5] > 10 and post.chi2 < 1.3


@needs_shared
@pytest.mark.parametrize("name", ["binary_misfit_6", "binary_misfit_394"])
def test_scaled_heads_that_only_the_gaussian_fit_explains_are_rejected(name):
    with pytest.raises(InputError, match=r"samples do not fit.*worst wells: line"):
        invert_table(name, "darcy-binary")


@needs_shared
def test_divergence_names_its_cause():
    with pytest.raises(SamplingError, match=r"all 4 attempts. The cause: .*prior cannot explain"):
        invert_table("diverges", "darcy-binary", 32, check=False, noise=0.02)


@needs_shared
def test_a_packed_model_without_its_mask_rejects_the_misfit():
    directory = FAULTS / "packed" / "inactive_cells"
    model = pack(
        directory / "denoiser.onnx", None, directory / "surrogate.onnx", natural_zero=False
    )
    with pytest.raises(InputError, match="cannot explain"):
        Engine(model).invert(Observations.read(directory / "wells.csv"), 1)
