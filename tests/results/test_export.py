"""A site's result in its units: exported for simulators, reloaded, and summarized."""

import dataclasses

import flopy
import h5py
import numpy as np
import pandas
import pytest
import xarray

from ldps_engine import InputError, Observations, Posterior
from ldps_engine.core.units import get_conversion_factor
from ldps_engine.formats import read_fields
from ldps_engine.model.manifest import Field, Output
from ldps_engine.sensors import locate
from support.model_factories import SITE_GRID, make_model, make_posterior

MASK = np.arange(70).reshape(SITE_GRID.shape) % 9 != 4
OUTPUTS = Output("level", 2, "ft", natural_zero=False), Output("drawdown", units="m")


def compute_k(member, layer, x, y):
    """Return K in m/d, for a field that no flip or rotation of the grid leaves unchanged."""
    return (1 + member) * 3**layer * np.exp((x - 5e5) / 900 + ((y - 4.1e6) / 800) ** 2)


def make_site_posterior(transform="ln", **manifest_fields):
    layer, row, column = np.indices(SITE_GRID.shape)
    k = [compute_k(n, layer, *SITE_GRID.to_world(column + 0.5, row + 0.5)) for n in (7, 8)]
    samples = {"ln": np.log, "log10": np.log10, "linear": np.array}[transform](k)
    model = make_model(
        SITE_GRID, unknown=Field(transform, "m/d"), outputs=OUTPUTS, **manifest_fields
    )
    settings = {"first_sample": 7, "seed": 2**64 - 1, "model": "test"}
    post = make_posterior(SITE_GRID, 2, manifest=model.manifest, settings=settings, mask=MASK)
    old = post.observations
    outputs = ["level"] * 4 + ["drawdown"] * 2
    wells = Observations(old.x, old.y, old.value, sigma=0.5, output=outputs, layer=0, name="Süd")
    return dataclasses.replace(post, samples=samples.astype(np.float32), observations=wells)


def build_modflow_model(directory):
    model = flopy.mf6.ModflowGwf(flopy.mf6.MFSimulation(sim_ws=directory, verbosity_level=0))
    position = {"xorigin": 5e5, "yorigin": 4.1e6, "angrot": 30}
    flopy.mf6.ModflowGwfdis(
        model, nlay=2, nrow=5, ncol=7, delr=250, delc=100, botm=[-1, -2], **position
    )
    return model


@pytest.mark.parametrize("transform", ["ln", "log10", "linear"])
def test_flopy_reads_each_k_in_its_cell_and_the_simulators_units(tmp_path, transform):
    make_site_posterior(transform, simulator_k_units="m/s").save(tmp_path / "p.nc")
    files = Posterior.load(tmp_path / "p.nc").export(tmp_path / "k", "modflow")
    assert sorted(files) == sorted((tmp_path / "k").glob("*.txt")) and len(files) == 4
    model = build_modflow_model(tmp_path)
    layers = [{"filename": f"k/k_0008_layer{layer}.txt"} for layer in (1, 2)]
    k, grid = flopy.mf6.ModflowGwfnpf(model, k=layers).k.array, model.modelgrid
    expected = np.array(
        [compute_k(8, layer, grid.xcellcenters, grid.ycellcenters) for layer in (0, 1)]
    )
    active = MASK[:, ::-1]
    np.testing.assert_allclose(k[active], expected[active] / 86400, rtol=2e-6)
    assert (k > 0).all()


def test_pest_parameters_are_modflows_active_cells(tmp_path):
    make_site_posterior().export(tmp_path / "p.csv", "pest", units="ft/day")
    table = pandas.read_csv(tmp_path / "p.csv", index_col="real_name")
    assert table.shape == (2, MASK.sum()) and list(table.index) == [7, 8]
    grid = build_modflow_model(tmp_path).modelgrid
    for name, value in table.loc[8].items():
        k, i, j = (int(part) - 1 for part in name.split("_")[1:])
        expected = compute_k(8, k, grid.xcellcenters[i, j], grid.ycellcenters[i, j]) / 0.3048
        assert MASK[k, 4 - i, j] and value == pytest.approx(expected, rel=2e-6)
    make_site_posterior().export(tmp_path / "p.csv", "pest", names="hk{k}_i:{i}_j:{j:02}")
    assert (tmp_path / "p.csv").read_text().startswith("real_name,hk0_i:0_j:00,hk0_i:0_j:01,")


@pytest.mark.parametrize("first_row", [None, "north"])
def test_grdecl_is_in_millidarcies(tmp_path, first_row):
    post = make_site_posterior()
    _, path = post.export(tmp_path, "grdecl", keyword="permy", first_row=first_row)
    assert max(map(len, path.read_text().splitlines())) <= 132
    [k] = read_fields(path, SITE_GRID.shape, "PERMY", first_row)
    np.testing.assert_allclose(k[MASK] / post.k[1][MASK], 1200, rtol=2e-3)
    assert np.ptp(k[MASK] / post.k[1][MASK]) < 1e-3


@pytest.mark.parametrize(
    ("format", "options", "message"),
    [
        ("csv", {}, "one of modflow, pest, grdecl"),
        ("modflow", {"units": "knots"}, "cannot convert K between"),
        ("modflow", {"names": "k{i}"}, "pest format only"),
        ("pest", {"names": "k_{row}_{column}"}, "several cells the same name"),
        ("pest", {"names": "k_{cell}"}, "it may hold"),
        ("pest", {"names": "=k{k}{i}{j}"}, "not a valid PEST"),
        ("grdecl", {"keyword": "../k"}, "at most 8"),
    ],
)
def test_an_invalid_option_writes_nothing(tmp_path, format, options, message):
    with pytest.raises(InputError, match=message):
        make_site_posterior().export(tmp_path / "out", format, **options)
    assert not list(tmp_path.iterdir())


def test_a_negative_k_leaves_the_old_files(tmp_path):
    post = make_site_posterior("linear")
    post.export(tmp_path, "modflow")
    old = {path: path.read_bytes() for path in tmp_path.iterdir()}
    post.samples[0] *= 2
    post.samples[1, 0, 0, 0] = -1
    with pytest.raises(InputError, match="sample 8 has no positive, finite K in 1 active"):
        post.export(tmp_path, "modflow")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == old


def test_units_convert():
    assert get_conversion_factor("Feet per Day", "cm/sec") == pytest.approx(3.5278e-4, rel=1e-4)
    assert get_conversion_factor("darcy", "m^2") == pytest.approx(9.869e-13, rel=1e-4)
    assert get_conversion_factor("furlongs", "furlongs") == 1


def test_a_result_loads_without_loss(tmp_path):
    base = make_posterior()
    wells = base.observations
    relative = Observations(wells.x, wells.y, wells.value, noise=0.1)
    for post in make_site_posterior(), dataclasses.replace(base, observations=relative):
        post.save(tmp_path / "p.nc")
        loaded = Posterior.load(tmp_path / "p.nc")
        xarray.testing.assert_identical(loaded.to_xarray(), post.to_xarray())
        assert loaded.summary() == post.summary()
        assert loaded.settings == post.settings | {"model": "test"}
    (tmp_path / "p.nc").write_bytes((tmp_path / "p.nc").read_bytes()[:5000])
    with pytest.raises(InputError, match="damaged"):
        Posterior.load(tmp_path / "p.nc")


def test_a_result_without_a_manifest_is_rejected(tmp_path):
    make_posterior().save(tmp_path / "p.nc")
    with h5py.File(tmp_path / "p.nc", "r+") as file:
        del file.attrs["manifest"]
    with pytest.raises(InputError, match=r"not a result of ldps invert.*manifest"):
        Posterior.load(tmp_path / "p.nc")


def test_results_show_their_units(tmp_path):
    post = make_site_posterior("linear")
    post.predicted[:, 5] = post.observations.value[5] + 100
    assert ", drawdown: -100 m (" in post.summary()
    data = post.to_xarray()
    assert list(data.observed_units) == ["ft"] * 4 + ["m"] * 2
    assert data.log_k.units == "m/d" and "units" not in data.observed.attrs
    labels = {axes.get_xlabel() for axes in post.plot(path=tmp_path / "p.png").axes}
    assert {"x (m)", "log10 K (K in m/d)", "observed level (ft)"} <= labels


@pytest.mark.parametrize(
    ("kind", "is_valid"), [("log_k", True), ("log10 K", True), ("ln K", False)]
)
def test_a_kind_must_not_contradict_the_transform(kind, is_valid):
    model = make_model(unknown=Field("log10"))
    wells = Observations([0.5], [0.5], [1.0], sigma=0.1, kind=kind, name="core")
    if is_valid:
        assert not locate(wells, model).is_head.any()
    else:
        with pytest.raises(InputError, match=r"core.*another transform.*log10 K"):
            locate(wells, model)
