"""Sensors on rectilinear and unstructured grids, and rows that give a cell."""

import numpy as np
import pytest
from scipy.interpolate import RegularGridInterpolator

from ldps_engine import InputError, Observations
from ldps_engine.sensors import draw_well_positions, locate
from support.mesh_factories import (
    RECTILINEAR_GRID,
    build_mesh_grid,
    list_squares,
    make_grid_without_coordinates,
    make_nested_grid,
    make_stacked_grid,
    make_triangular_grid,
)
from support.model_factories import SITE_GRID, make_model

UTM_ORIGIN = (452_000.437, 5_410_000.262)
MESH_GRIDS = {
    "triangular": make_triangular_grid(6, origin=UTM_ORIGIN),
    "nested": make_nested_grid(),
    "squares": build_mesh_grid(list_squares(5, 4, 0.1, UTM_ORIGIN)),
    "elongated": build_mesh_grid(list_squares(5, 4) * (50, 1)),
}
parametrize_mesh = pytest.mark.parametrize("grid", MESH_GRIDS.values(), ids=MESH_GRIDS)


def locate_rows(grid, x=None, y=None, mask=None, **columns):
    row_count = len(columns["cell"] if x is None else x)
    wells = Observations(x, y, np.ones(row_count), sigma=1, **columns)
    return locate(wells, make_model(grid, {} if mask is None else {"mask": mask}))


def draw_points_in_cells(grid, cells, rng):
    """Return x and y of one random point in each of the convex `cells`."""
    polygons = np.array(grid.compute_cell_polygons())[:, 0, cells]
    return np.sum(polygons * rng.dirichlet([0.5] * polygons.shape[-1], len(cells)), axis=-1)


def test_readings_on_unequal_cells_match_scipy():
    grid, rng = RECTILINEAR_GRID, np.random.default_rng(0)
    x_edges, y_edges = (np.cumsum([0, *sizes]) for sizes in (grid.column_widths, grid.row_heights))
    east, north = np.r_[0, 500, rng.uniform(0, 500, 300)], np.r_[0, 200, rng.uniform(0, 200, 300)]
    points = complex(*grid.origin) + (east + 1j * north) * np.exp(1j * np.radians(grid.rotation))
    state = rng.normal(size=(grid.ny, grid.nx))
    centers = (y_edges[1:] + y_edges[:-1]) / 2, (x_edges[1:] + x_edges[:-1]) / 2
    interpolate = RegularGridInterpolator(centers, state, bounds_error=False, fill_value=None)
    readings = locate_rows(grid, points.real, points.imag).read(state)
    np.testing.assert_allclose(readings, interpolate((north, east)), atol=1e-5)


@parametrize_mesh
def test_mesh_readings_are_exact_for_linear_fields(grid):
    x, y = draw_points_in_cells(grid, np.repeat(range(grid.nx), 20), np.random.default_rng(0))
    x, y = np.r_[x, grid.mesh.vertex_x], np.r_[y, grid.mesh.vertex_y]
    sensors = locate_rows(grid, x, y)
    assert sensors.index.shape == (len(x), 4)
    for coordinate, centers in zip((x, y), grid.compute_cell_centers(), strict=True):
        low, width = coordinate.min(), np.ptp(coordinate)
        readings = sensors.read(1 + (centers - low) / width)
        np.testing.assert_allclose(readings, 1 + (coordinate - low) / width, atol=2e-6)


@parametrize_mesh
def test_a_mesh_reading_at_a_center_is_the_cell_value(grid):
    state = np.random.default_rng(0).normal(size=(1, grid.nx))
    sensors = locate_rows(grid, grid.mesh.center_x, grid.mesh.center_y)
    np.testing.assert_array_equal(sensors.read(state), state[0])


def test_mesh_readings_converge_at_second_order_without_extrapolating():
    errors = []
    for side in (8, 32):
        grid, width = make_triangular_grid(side), 100 * side
        x, y = np.random.default_rng(0).uniform(0.2, 0.8, (2, 2000))
        center_x, center_y = np.array(grid.compute_cell_centers()) / width
        sensors = locate_rows(grid, width * x, width * y)
        errors.append(np.std(sensors.read(np.sin(3 * center_x + center_y)) - np.sin(3 * x + y)))
        assert np.abs(sensors.weight).sum(axis=1).mean() < 1.1
    assert errors[1] < errors[0] / 10


@parametrize_mesh
def test_inactive_mesh_cells_are_never_read(grid):
    rng = np.random.default_rng(0)
    mask = rng.random(grid.shape) < 0.5
    x, y = draw_points_in_cells(grid, np.repeat(np.flatnonzero(mask), 20), rng)
    sensors = locate_rows(grid, x, y, mask)
    np.testing.assert_allclose(sensors.read(np.where(mask, 7, np.nan)), 7, rtol=1e-5)
    assert np.abs(sensors.weight).sum(axis=1).max() <= 10.001


def test_a_strip_is_linear_along_its_length():
    grid = build_mesh_grid(list_squares(3, 1))
    sensors = locate_rows(grid, [100, 300], [0, 90])
    np.testing.assert_allclose(sensors.read([[0, 2, 6]]), [1, 8])


def test_cells_across_a_gap_are_not_read():
    lower, upper = [(0, 0), (90, 0), (0, 90)], [(100, 10), (100, 100), (10, 100)]
    sensors = locate_rows(build_mesh_grid([lower, upper]), [44], [44])
    np.testing.assert_allclose(sensors.read([[3, np.nan]]), [3])


@pytest.mark.parametrize("decimals", [0, 2, "float32"])
def test_rounded_wells_on_the_boundary_of_a_mesh_are_inside(decimals):
    grid = MESH_GRIDS["triangular"]
    exact = np.array([grid.mesh.vertex_x, grid.mesh.vertex_y])
    x, y = exact.astype(np.float32) if decimals == "float32" else exact.round(decimals)
    readings = locate_rows(grid, x, y).read(grid.compute_cell_centers()[0] - UTM_ORIGIN[0])
    np.testing.assert_allclose(readings, x.astype(float) - UTM_ORIGIN[0], atol=0.01)


def test_each_layer_of_a_mesh_is_read_in_either_shape():
    grid = make_triangular_grid(2, layers=3)
    fields = np.random.default_rng(0).normal(size=(5, 3, grid.nx))
    x, y = grid.mesh.center_x[:3], grid.mesh.center_y[:3]
    sensors = locate_rows(grid, x, y, layer=[2, 0, 1], kind="log_k")
    expected = fields[:, [2, 0, 1], [0, 1, 2]]
    np.testing.assert_array_equal(sensors.read(fields), expected)
    np.testing.assert_array_equal(sensors.read(fields[:, :, None]), expected)
    np.testing.assert_array_equal(sensors.read(fields[0]), expected[0])


def test_layer_or_cell_selects_among_stacked_cells():
    grid = make_stacked_grid()
    state = grid.compute_cell_centers()[0] + 1000 * np.array(grid.mesh.levels)
    sensors = locate_rows(grid, [120, 290, 290], [130] * 3, layer=[0, 0, 1])
    np.testing.assert_allclose(sensors.read(state), [120, 290, 1290], rtol=1e-6)
    np.testing.assert_array_equal(locate_rows(grid, cell=[2, 14]).read(state), [150, 1150])


def test_cell_numbers_of_a_structured_grid_start_in_the_north():
    modflow_array = np.arange(1.0, 71).reshape(SITE_GRID.shape)
    sensors = locate_rows(SITE_GRID, cell=[1, 9, 35], layer=[0, 0, 1], kind="log_k")
    np.testing.assert_array_equal(sensors.read(modflow_array[:, ::-1]), [1, 9, 70])


def test_a_row_with_a_stacked_cell_and_coordinates_reads_the_cell():
    sensors = locate_rows(make_stacked_grid(), [10, 100], [90, 100], cell=[1, 13])
    np.testing.assert_array_equal(sensors.read(np.arange(1.0, 22)[None]), [1, 13])


def test_a_grid_without_coordinates_needs_cells():
    grid = make_grid_without_coordinates()
    np.testing.assert_array_equal(locate_rows(grid, cell=[12, 3]).read([range(12)]), [11, 2])
    with pytest.raises(InputError, match=r"no coordinates.*give cell"):
        locate_rows(grid, [100], [0])
    with pytest.raises(InputError, match="no coordinates"):
        draw_well_positions(grid, 1, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("x", "y", "layer", "cell", "cause"),
    [
        (430, 340, 0, None, r"outside the domain.*the well is 50 \(0.5 cells\)"),
        (400.5, 50.5, 0, None, "outside the domain"),
        (350, 50, 1, None, "has no cell in layer 1"),
        (50, 50, None, None, "no layer is given; the model has 2"),
        (50, 50, 2, None, "unknown layer; the model has 2"),
        (250, 50, 0, None, "inactive cell"),
        (np.nan, np.nan, 0, 3, "inactive cell"),
        (np.nan, np.nan, 0, 22, "unknown cell 22; a layer has 21"),
        (np.nan, np.nan, 1, 2, "cell 2 is in layer 0, not 1"),
        (np.nan, np.nan, 0, None, "x and y are missing"),
        (50, 50, 0, 2, r"\(50, 50\) is not in cell 2"),
    ],
)
def test_an_unusable_well_on_a_mesh_is_named(x, y, layer, cell, cause):
    grid = make_stacked_grid()
    mask = np.arange(grid.nx).reshape(grid.shape) != 2
    with pytest.raises(InputError, match=f"^bad: .*{cause}"):
        locate_rows(
            grid, [50, x], [50, y], mask, name=["good", "bad"], layer=[0, layer], cell=[None, cell]
        )


def test_random_wells_on_a_mesh_are_in_distinct_active_top_cells():
    grid = make_stacked_grid()
    mask = np.arange(grid.nx).reshape(grid.shape) != 2
    x, y = draw_well_positions(grid, 11, np.random.default_rng(0), mask)
    assert sorted(grid.locate_cells(x, y)) == [0, 1, *range(3, 12)]
