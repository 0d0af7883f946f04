"""Exports of parameters and of irregular grids, read back by GDAL, meshio, pandas and pyEMU."""

import dataclasses
from xml.etree import ElementTree

import meshio
import numpy as np
import pandas
import pyemu
import pytest
import rasterio
from msgspec.structs import replace

from ldps_engine import InputError, ResultWarning
from support.site_posteriors import GRIDS, MAPPED_GRIDS, list_polygons, make_site_posterior

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def list_active_cells(post):
    """Return the layer or level, the flat index and the polygon of each active cell."""
    grid = post.manifest.grid
    polygons = list_polygons(grid)
    levels = grid.mesh.levels if grid.mesh else ()
    return [
        (
            levels[index] if levels else index // len(polygons),
            index,
            polygons[index % len(polygons)],
        )
        for index in np.flatnonzero(post.mask)
    ]


@pytest.mark.parametrize("name", MAPPED_GRIDS)
def test_a_geotiff_has_each_cells_value_inside_its_polygon(tmp_path, name):
    post = make_site_posterior(GRIDS[name])
    post.export(tmp_path, "geotiff", quantiles=[0.1])
    leakance = np.quantile(post.parameters["leakance"], 0.1, axis=0)
    for stem, expected in (("log_k_mean", post.mean), ("parameter_leakance_q10", leakance)):
        with rasterio.open(tmp_path / f"{stem}.tif") as raster:
            assert raster.crs.to_epsg() == 32614
            for level, index, polygon in list_active_cells(post):
                points = (polygon + polygon.mean()) / 2
                values = raster.sample(zip(points.real, points.imag, strict=True), [level + 1])
                np.testing.assert_allclose(list(values), expected.flat[index], rtol=1e-6)
            assert len(np.unique(raster.read())) == post.mask.sum() + 1  # and NaN


def test_a_single_geotiff_holds_every_parameter(tmp_path):
    post = make_site_posterior(GRIDS["disv"], 101)
    post.parameters["storage"][:, 1] = np.linspace(0.5, 1.5, 101)
    with rasterio.open(*post.export(tmp_path / "all.tif", "geotiff")) as raster:
        assert raster.tags()["parameter_storage_period5"] == "1 (0.55 to 1.45)"
        assert "parameter_pumping" in raster.tags() and raster.count == 5 * (2 + 1 + 2)
        assert {"parameter_recharge_q95", "log_k_std, layer 2"} <= set(raster.descriptions)


def test_cells_smaller_than_the_pixel_limit_are_reported(tmp_path, monkeypatch, caplog):
    post = make_site_posterior(GRIDS["rectilinear"])
    post.export(tmp_path / "fine.tif", "geotiff")
    assert not caplog.text
    monkeypatch.setattr("ldps_engine.formats.raster.MAX_PIXELS", 6)
    with rasterio.open(*post.export(tmp_path / "coarse.tif", "geotiff")) as raster:
        assert raster.shape == (2, 4)
    assert "of 12 cells are too small" in caplog.text and "vtk" in caplog.text


@pytest.mark.parametrize("name", MAPPED_GRIDS)
def test_meshio_reads_each_active_cell_of_a_vtk_file(tmp_path, name):
    post = make_site_posterior(grid := GRIDS[name])
    mesh = meshio.read(*post.export(tmp_path / "post.vtu", "vtk"))
    data = {key: np.concatenate(blocks) for key, blocks in mesh.cell_data.items()}
    points = [mesh.points[cell] for block in mesh.cells for cell in block.data]
    keys = list(zip(data["layer"], data["cell"], strict=True))
    recharge = np.broadcast_to(post.parameters["recharge"].mean(axis=0), post.mean.shape)
    assert len(points) == post.mask.sum()
    for level, index, polygon in list_active_cells(post):
        _, row, column = np.unravel_index(index, grid.shape)
        found = keys.index((level + 1, (grid.ny - 1 - row) * grid.nx + column + 1))
        np.testing.assert_allclose(points[found] @ [1, 1j, 0], polygon, rtol=1e-13)
        assert (np.sign(points[found][:, 2]) == -level).all()
        assert data["log_k_std"][found] == post.std.flat[index]
        assert data["parameter_recharge_mean"][found] == pytest.approx(recharge.flat[index])
    np.testing.assert_array_equal(mesh.field_data["parameter_storage"], post.parameters["storage"])


def test_a_vtk_file_keeps_warnings_as_text_and_replaces_only_its_own_kind(tmp_path):
    warning = ResultWarning("other", 'Süd "<a>" & --\x01')
    post, path = make_site_posterior(GRIDS["disv"], warnings=(warning,)), tmp_path / "post.vtu"
    for _ in range(2):
        post.export(path, "vtk")
    assert ElementTree.parse(path).getroot().get("warning_1") == 'Süd "<a>" & --'
    meshio.write(path, meshio.Mesh(np.eye(3), [("triangle", [[0, 1, 2]])]))
    with pytest.raises(InputError, match="is not a VTK file from ldps export"):
        post.export(path, "vtk")


@pytest.mark.parametrize("format", ["modflow", "grdecl", "geotiff", "vtk"])
def test_a_directory_has_every_parameter_of_its_ensemble(tmp_path, format):
    post = make_site_posterior(GRIDS["rectilinear"], 2, settings={"first_sample": 7})
    assert tmp_path / "parameters.csv" in post.export(tmp_path, format)
    table = pandas.read_csv(tmp_path / "parameters.csv", index_col="sample")
    assert list(table.index) == [7, 8] and table.shape[1] == 1 + 2 + 12 + post.mask.sum()
    for column, expected in (
        ("pumping", post.parameters["pumping"]),
        ("storage_period5", post.parameters["storage"][:, 1]),
        ("recharge_1_1_4", post.parameters["recharge"][:, 2, 3]),
        ("leakance_2_3_1", post.parameters["leakance"][:, 1, 0, 0]),
    ):
        np.testing.assert_allclose(table[column], expected, rtol=1e-7)
    manifest = replace(post.manifest, parameters=())
    (tmp_path / ".ldps-export.json").unlink()  # the file is then recognised by its content
    dataclasses.replace(post, manifest=manifest, parameters={}).export(
        tmp_path, format, overwrite=True
    )
    assert not (tmp_path / "parameters.csv").exists()


@pytest.mark.parametrize("name", ["disv", "no_coordinates"])
def test_a_pest_ensemble_names_cells_and_parameters(tmp_path, name):
    post = make_site_posterior(GRIDS[name])
    table = pandas.read_csv(*post.export(tmp_path / "start.csv", "pest"), index_col="real_name")
    expected = {
        "pumping": post.parameters["pumping"],
        "storage_period2": post.parameters["storage"][:, 0],
        "storage_period5": post.parameters["storage"][:, 1],
    }
    for stem, values, active in (
        ("k", post.k, post.mask),
        ("leakance", post.parameters["leakance"], post.mask),
        ("recharge", post.parameters["recharge"], post.mask.any(axis=0, keepdims=True)),
    ):
        for layer, _, cell in np.argwhere(active):
            expected[f"{stem}_{layer + 1}_{cell + 1}"] = values[:, layer, cell]
    assert sorted(table.columns) == sorted(expected)
    np.testing.assert_allclose(table[list(expected)].T, list(expected.values()), rtol=1e-7)


def test_pyemu_writes_each_k_to_its_cell_of_a_mesh(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # for pyEMU's log
    (tmp_path / "model").mkdir()
    np.savetxt("model/k.txt", np.ones(5))
    setup = pyemu.utils.PstFrom("model", "pest")
    setup.add_parameters("k.txt", "grid", par_name_base="hk", par_style="direct")
    control = setup.build_pst("case.pst")
    post = make_site_posterior(GRIDS["no_coordinates"], mask=None)
    post.export("start.csv", "pest", templates=list(tmp_path.glob("pest/*.tpl")))
    control.parameter_data["parval1"] = pandas.read_csv("start.csv", index_col=0).loc[1]
    control.write_input_files(pst_path="pest")
    k = np.loadtxt(f"pest/{control.input_files[0]}")
    np.testing.assert_allclose(k, post.k[1, 0], rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "file_name", "format", "options", "message"),
    [
        ("no_coordinates", "out", "geotiff", {}, "no coordinates, so it has no maps"),
        ("no_coordinates", "out.vtu", "vtk", {}, "no coordinates, so it has no maps"),
        ("no_coordinates", "out", "pest", {"names": "k{x}_{cell}"}, "{layer} and {cell}"),
        ("disv", "out", "grdecl", {}, "unstructured: export to modflow, pest or vtk"),
        ("disv", "out", "modflow", {"first_row": "south"}, "has no rows"),
        ("disv", "out", "pest", {"names": "k_{row}_{column}"}, "{layer} and {cell}"),
        ("disv", "out", "pest", {"names": "Recharge_{layer}_{cell}"}, "same name, recharge_1_1"),
        ("disv", "out.vtk", "vtk", {}, "a directory or a .vtu file"),
        ("disv", "out", "vtk", {"units": "m/s"}, "do not apply to the vtk format"),
    ],
)
def test_an_impossible_export_writes_nothing(tmp_path, name, file_name, format, options, message):
    with pytest.raises(InputError, match=message):
        make_site_posterior(GRIDS[name]).export(tmp_path / file_name, format, **options)
    assert not list(tmp_path.iterdir())


def test_multipliers_without_their_input_are_not_dropped(tmp_path):
    post = make_site_posterior(GRIDS["regular"])
    first, *others = post.manifest.parameters
    manifest = replace(post.manifest, parameters=(replace(first, package="wel"), *others))
    with pytest.raises(InputError, match=r"multipliers \(pumping\), but not the MODFLOW input"):
        dataclasses.replace(post, manifest=manifest).export(tmp_path / "out", "modflow")
    assert not list(tmp_path.iterdir())
