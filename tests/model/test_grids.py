import numpy as np
import pytest
from matplotlib.path import Path

from ldps_engine import InputError
from ldps_engine.model.grids import Grid
from support.mesh_factories import (
    RECTILINEAR_GRID,
    build_mesh_grid,
    make_grid_without_coordinates,
    make_nested_grid,
    make_stacked_grid,
    make_triangular_grid,
)
from support.model_factories import SITE_GRID, SQUARE_GRID

# An L-shaped cell, and the square in its notch.
CONCAVE_GRID = build_mesh_grid(
    [
        [(0, 0), (200, 0), (200, 120), (120, 120), (120, 200), (0, 200)],
        [(120, 120), (200, 120), (200, 200), (120, 200)],
    ]
)


def test_the_grid_rotates_anticlockwise_about_its_origin():
    grid = Grid(4, 4, 10, 2, origin=(100, 200), rotation=90)
    np.testing.assert_allclose(grid.to_world(3, 1), (98, 230))
    np.testing.assert_allclose(grid.to_cells(98, 230), (3, 1))


@pytest.mark.parametrize("grid", [SQUARE_GRID, SITE_GRID])
def test_polygons_are_anticlockwise_around_their_centers(grid):
    polygons, centers = np.array(grid.compute_cell_polygons()), grid.compute_cell_centers()
    np.testing.assert_allclose(polygons.mean(axis=-1), centers)
    x, y = polygons - np.array(centers)[..., None]
    signed_areas = np.sum(x * np.roll(y, -1, axis=-1) - y * np.roll(x, -1, axis=-1), axis=-1) / 2
    np.testing.assert_allclose(signed_areas, grid.dx * grid.dy)


@pytest.mark.parametrize("grid", [SQUARE_GRID, SITE_GRID, RECTILINEAR_GRID])
def test_points_are_located_in_their_cells(grid):
    indices = grid.locate_cells(*grid.compute_cell_centers())
    np.testing.assert_array_equal(indices, np.arange(grid.nx * grid.ny).reshape(grid.shape[1:]))
    outside = grid.to_world([-0.1, grid.nx + 0.1, 1, 1, np.nan], [1, 1, -0.1, grid.ny + 0.1, 1])
    assert set(grid.locate_cells(*outside)) == {-1}


def test_to_cells_inverts_to_world_on_unequal_cells():
    column, row = np.random.default_rng(0).uniform(-1, 6, (2, 200))
    actual = RECTILINEAR_GRID.to_cells(*RECTILINEAR_GRID.to_world(column, row))
    np.testing.assert_allclose(actual, (column, row), atol=1e-8)


@pytest.mark.parametrize(
    "grid",
    [
        RECTILINEAR_GRID,
        CONCAVE_GRID,
        make_nested_grid(),
        make_triangular_grid(12, origin=(5e5, 4.1e6)),
    ],
    ids=["rectilinear", "concave", "nested", "triangular"],
)
def test_locate_cells_matches_matplotlib(grid):
    polygons = np.stack(grid.compute_cell_polygons(), axis=-1).reshape(grid.nx * grid.ny, -1, 2)
    low, high = polygons.min(axis=(0, 1)), polygons.max(axis=(0, 1))
    points = np.random.default_rng(0).uniform(low - 50, high + 50, (2000, 2))
    expected = np.full(len(points), -1)
    for cell, polygon in enumerate(polygons):
        expected[Path(polygon).contains_points(points)] = cell
    np.testing.assert_array_equal(grid.locate_cells(*points.T), expected)


def test_a_point_on_a_shared_edge_is_in_a_cell():
    grid = make_triangular_grid(6)
    corners = np.stack(grid.compute_cell_polygons())[:, 0]
    fraction = np.random.default_rng(0).random((50, 1, 1, 1))
    points = fraction * corners + (1 - fraction) * np.roll(corners, 1, axis=-1)
    x, y = np.moveaxis(points, 1, 0)
    is_interior = (np.minimum(x, y) > 1) & (np.maximum(x, y) < 599)
    assert grid.locate_cells(x[is_interior], y[is_interior]).min() == 0


def test_level_selects_among_stacked_cells():
    grid, x, y = make_stacked_grid(), [150, 350, np.nan], [150, 50, 50]
    assert grid.level_count == 2
    assert grid.locate_cells(x, y).tolist() == [5, 3, -1]
    assert grid.locate_cells(x, y, level=1).tolist() == [16, -1, -1]
    np.testing.assert_array_equal(grid.to_cells(x, y), [[5.5, 3.5, np.nan], [0.5, 0.5, np.nan]])


def test_a_grid_without_coordinates_locates_no_point():
    with pytest.raises(InputError, match="the grid has no coordinates"):
        make_grid_without_coordinates().locate_cells(0, 0)
