"""Results with parameters, times, correlated noise and irregular grids: kept whole, and listed."""

import dataclasses

import numpy as np
import pytest
import xarray
from msgspec.structs import replace
from scipy.stats import lognorm

from ldps_engine import Engine, InputError, Posterior
from ldps_engine.model.manifest import Parameter
from ldps_engine.results.joining import join_posteriors
from ldps_engine.results.result_file import ResultFile
from support.joint_problem import JointProblem
from support.mesh_factories import make_stacked_grid
from support.site_posteriors import GRIDS, ORIGIN, list_polygons, make_site_posterior

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")

COLUMNS = "x", "y", "cell", "time", "value", "sigma", "bias_sigma", "covariance", "name", "output"


def assert_same_contents(actual, expected):
    for name in ("samples", "predicted", "latents", "mask", "parameters", "site_arrays", "members"):
        np.testing.assert_equal(getattr(actual, name), getattr(expected, name), name, strict=True)
    for name in COLUMNS:
        columns = (getattr(post.observations, name) for post in (actual, expected))
        np.testing.assert_equal(*columns, name)
    np.testing.assert_equal(vars(actual.hydrographs), vars(expected.hydrographs), strict=True)
    np.testing.assert_array_equal(actual.stored_chi2, expected.stored_chi2)
    assert actual.manifest == expected.manifest


def select_samples(post, rows):
    return dataclasses.replace(
        post,
        **{key: getattr(post, key)[rows] for key in ("samples", "predicted", "latents")},
        parameters={name: values[rows] for name, values in post.parameters.items()},
        hydrographs=post.hydrographs.map_values(lambda values: values[rows]),
        stored_chi2=post.stored_chi2[rows],
        sample_indices=post.members[rows],
    )


def save_dataset(post, directory):
    post.save(directory / "post.nc")
    return xarray.load_dataset(directory / "post.nc")


@pytest.mark.parametrize("name", ["regular", "rotated", "disv", "disu", "no_coordinates"])
def test_a_result_loads_without_loss(tmp_path, name):
    post = make_site_posterior(grid := GRIDS[name])
    post.site_arrays.update(
        input_text=np.frombuffer(b"\0\xff text", np.uint8),
        input_originals=np.empty(0),
        input_indices=np.empty((0, 2), np.int32),
        input_k33_indices=np.full((*grid.shape, 1), -1, np.int32),
    )
    xarray.testing.assert_identical(save_dataset(post, tmp_path), post.to_xarray())
    loaded = Posterior.load(tmp_path / "post.nc")
    assert_same_contents(loaded, post)
    assert loaded.summary() == post.summary() and loaded.settings == post.settings
    assert loaded.samples.shape[1:] == loaded.parameters["leakance"].shape[1:]
    assert loaded.samples.shape[1:] == ((grid.layers, grid.nx) if grid.mesh else post.mean.shape)


def test_a_third_party_finds_parameters_and_hydrographs_by_label():
    post = make_site_posterior(GRIDS["rectilinear"])
    data = post.to_xarray()
    storage = data.parameter_storage.sel(period_of_storage=5)
    np.testing.assert_array_equal(storage, post.parameters["storage"][:, 1])
    assert data.parameter_recharge.dims == ("sample", "y", "x")
    assert data.parameter_leakance.dims == data.log_k.dims
    head = data.hydrograph_0.sel(series_0=data.well_series[4], time_0=2.5)
    np.testing.assert_array_equal(head, post.hydrographs.values[2][:, 1])
    assert list(data.series_name_0) == ["a", "b"] and data.hydrograph_2.output == "gauge/1"


def test_rectilinear_coordinates_are_the_true_centres_and_edges():
    data = make_site_posterior(GRIDS["rectilinear"]).to_xarray()
    assert (data.x - ORIGIN[0]).values.tolist() == [20, 45, 62.5, 77.5]
    assert (data[data.y.bounds] - ORIGIN[1]).values.tolist() == [[0, 30], [30, 36], [36, 48]]
    data = make_site_posterior(GRIDS["rotated"]).to_xarray()
    corners = np.reshape(list_polygons(GRIDS["rotated"]), (3, 4, 4))
    bounds = data[data.easting.bounds] + 1j * data[data.northing.bounds]
    np.testing.assert_allclose(bounds, corners, rtol=1e-13)
    np.testing.assert_allclose(data.easting + 1j * data.northing, corners.mean(-1), rtol=1e-13)
    assert data.y.values.tolist() == [15, 33, 42] and "GeoTransform" not in data.crs.attrs


def test_ugrid_attributes_lead_to_each_cells_polygon_in_the_units_of_the_crs(tmp_path):
    grid = replace(GRIDS["disv"], units="ft")
    data = save_dataset(make_site_posterior(grid), tmp_path)
    topology = data[data.log_k.attrs["mesh"]]
    assert "UGRID-1.0" in data.Conventions and topology.cf_role == "mesh_topology"
    assert data.log_k.dims == ("sample", "layer", topology.face_dimension)
    x, y = (data[name].values for name in topology.node_coordinates.split())
    faces = data[topology.face_node_connectivity].values
    for nodes, polygon in zip(faces, list_polygons(grid), strict=True):
        vertices = (x + 1j * y)[nodes[~np.isnan(nodes)].astype(int)]
        np.testing.assert_allclose(vertices, 0.3048 * polygon, rtol=1e-13)
    assert "center_x" not in data.manifest
    assert Posterior.load(tmp_path / "post.nc").manifest.grid == grid


def test_a_grid_without_coordinates_has_only_a_cell_dimension():
    data = make_site_posterior(GRIDS["no_coordinates"]).to_xarray()
    assert data.cell.values.tolist() == [1, 2, 3, 4, 5] and "UGRID" not in data.Conventions
    assert not {"x", "y", "mesh", "crs"} & set(data.variables)


@pytest.mark.parametrize("seed", range(5))
def test_joining_overlapping_parts_restores_the_ensemble(seed):
    post, order = make_site_posterior(GRIDS["disv"]), np.random.default_rng(seed).permutation(6)
    parts = [select_samples(post, np.sort(rows)) for rows in (order[:3], order[2:5], order[5:])]
    assert_same_contents(join_posteriors(parts), post)


def test_appended_runs_equal_one_run_and_can_be_continued(tmp_path):
    problem = JointProblem(make_stacked_grid())
    engine = Engine(problem.model, threads=1)
    wells, _ = problem.make_case(bias_sigma=[0.3] * 9 + [0] * 5)
    result_file = ResultFile(tmp_path / "post.nc", append=True, overwrite=False)
    for first_sample in (2, 0):
        result_file.save(engine.invert(wells, 2, first_sample=first_sample))
    stored, expected = Posterior.load(result_file.path), engine.invert(wells, 4)
    assert_same_contents(stored, expected)
    assert stored.chi2 == expected.stored_chi2.mean()
    assert_same_contents(
        engine.invert(stored.observations, 4, start=stored), engine.invert(wells, 4, start=expected)
    )


@pytest.mark.parametrize("column", ["time", "cell", "bias_sigma", "covariance"])
def test_results_of_different_data_are_not_joined(column):
    post = make_site_posterior(GRIDS["disv"])
    wells = post.observations.replace(**{column: getattr(post.observations, column) * 2})
    with pytest.raises(InputError, match=f"the data differ in {column}"):
        join_posteriors([post, dataclasses.replace(post, observations=wells)])


def test_arrays_must_match_the_manifest_and_the_samples():
    post = make_site_posterior(GRIDS["regular"])
    for changes, message in (
        ({"parameters": {}}, r"expected \['pumping'"),
        ({"parameters": post.parameters | {"pumping": np.ones(5)}}, "has 5 rows"),
        ({"parameters": post.parameters | {"storage": np.ones((6, 3))}}, r"expected \(6, 2\)"),
        ({"stored_chi2": np.ones(2)}, "stored_chi2 has 2 rows"),
    ):
        with pytest.raises(InputError, match=message):
            dataclasses.replace(post, **changes)


def test_the_summary_lists_each_posterior_beside_its_prior():
    post = make_site_posterior(GRIDS["rectilinear"], 101)
    post.parameters["pumping"][:] = np.linspace(1200, 1210, 101)
    post.parameters["storage"][:, 1] = np.linspace(0.5, 1.5, 101)
    post.parameters["leakance"][:] = np.where(post.mask, 2, 1e6)
    lines = [" ".join(line.split()) for line in post.summary().splitlines()]
    low, high = lognorm(0.3, scale=100).interval(0.9)
    assert f"pumping: 1205 (1200.5 to 1209.5) prior 100 ({low:.3g} to {high:.3g})" in lines
    assert "storage, period 5: 1 (0.55 to 1.45) prior 1 (0.439 to 2.28)" in lines
    assert "leakance, 21 cells pooled: 2 (2 to 2) prior 1 (0.663 to 1.51)" in lines


def test_the_summary_marks_multipliers_and_pools_long_parameters():
    post = make_site_posterior(GRIDS["regular"])
    parameter = Parameter("rate", 0.25, 1, "period", (50,), tuple(range(1, 51)), "wel", "q")
    manifest = replace(post.manifest, parameters=(parameter,))
    post = dataclasses.replace(post, manifest=manifest, parameters={"rate": np.full((6, 50), 0.8)})
    assert "rate, 50 periods pooled: × 0.8 (0.8 to 0.8)  prior × 1 (0.663" in post.summary()


def test_the_summary_labels_rows_by_cell_and_time():
    post = make_site_posterior(GRIDS["no_coordinates"])
    post.predicted[:] = post.observations.value - [3, 0, 2, 1, 0]
    assert [line.split(":")[0] for line in post.summary().splitlines()[-3:]] == [
        "  gauge/1, time 3 d",
        "  a in cell 2, head, time 2 d",
        f"  {post.observations.format_row_label(3)}, outflow",
    ]
    assert f"χ²/N = {post.stored_chi2.mean():.2f}" in post.summary()


def test_a_mesh_in_feet_may_have_its_origin_in_the_metres_of_its_crs():
    post = make_site_posterior(replace(GRIDS["disv"], units="ft", origin=ORIGIN))
    assert [warning.code for warning in post.warnings] == ["origin_units"]
    np.testing.assert_allclose(post.to_xarray().mesh_node_x[:2] - ORIGIN[0], [0, 3.048], atol=1e-6)
