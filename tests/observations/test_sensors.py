import numpy as np
import pytest
from scipy.interpolate import RegularGridInterpolator

from ldps_engine import InputError, Observations
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Output
from ldps_engine.sensors import draw_well_positions, locate
from support.model_factories import SITE_GRID, SQUARE_GRID, make_model

OUTPUTS = (Output("Steady", layers=2, natural_zero=False), Output("drawdown"))


def make_wells(grid, column, row, **arguments):
    x, y = grid.to_world(column, row)
    return Observations(x, y, np.ones_like(x), **{"sigma": 1} | arguments)


@pytest.mark.parametrize("grid", [SQUARE_GRID, SITE_GRID, Grid(2, 2, 1, 3)])
def test_readings_match_scipy_up_to_the_corners(grid):
    rng = np.random.default_rng(0)
    column = np.r_[0, 0, grid.nx, grid.nx, rng.uniform(0, grid.nx, 200)]
    row = np.r_[0, grid.ny, 0, grid.ny, rng.uniform(0, grid.ny, 200)]
    states = rng.normal(size=(3, grid.ny, grid.nx))
    centres = np.arange(grid.ny) + 0.5, np.arange(grid.nx) + 0.5
    expected = [
        RegularGridInterpolator(centres, state, bounds_error=False, fill_value=None)((row, column))
        for state in states
    ]
    sensors = locate(make_wells(grid, column, row), make_model(grid))
    assert (sensors.index.dtype, sensors.weight.dtype) == (np.int32, np.float32)
    np.testing.assert_allclose(sensors.read(states), expected, atol=1e-5)
    np.testing.assert_allclose(sensors.read(states[:, None]), expected, atol=1e-5)
    np.testing.assert_allclose(sensors.read(states[0]), expected[0], atol=1e-5)


def test_a_grid_one_cell_wide_is_constant_along_that_axis():
    grid = Grid(3, 1, 1, 1)
    sensors = locate(make_wells(grid, [1, 3], [0, 0.9]), make_model(grid))
    np.testing.assert_allclose(sensors.read([[0, 2, 6]]), [1, 8])


def test_an_output_is_found_however_its_accents_are_stored():
    model = make_model(SQUARE_GRID, outputs=(Output("debit"), Output("d\u00e9bit")))
    sensors = locate(make_wells(SQUARE_GRID, [1.5], [1.5], output="De\u0301bit"), model)
    state = np.indices((2, SQUARE_GRID.ny, SQUARE_GRID.nx))[0]
    np.testing.assert_allclose(sensors.read(state), [1])


def test_each_row_reads_its_output_and_layer():
    wells = make_wells(
        SITE_GRID,
        [2.5] * 4,
        [1.5] * 4,
        kind=["head", "log_k", "head", "head"],
        output=["drawdown", "", "steady", "Steady"],
        layer=[None, 1, 1, 0],
    )
    sensors = locate(wells, make_model(SITE_GRID, outputs=OUTPUTS))
    state, field = np.arange(105.0).reshape(3, 5, 7), -np.arange(70.0).reshape(2, 5, 7)
    expected = [state[2, 1, 2], field[1, 1, 2], state[1, 1, 2], state[0, 1, 2]]
    np.testing.assert_allclose(sensors.read(state, field), expected, rtol=1e-6)
    with pytest.raises(InputError, match="need the field"):
        sensors.read(state)
    with pytest.raises(InputError, match=r"shape \(3, 5, 7\)"):
        sensors.read(field, field)


def test_inactive_cells_are_never_read():
    rng = np.random.default_rng(0)
    mask = rng.random(SQUARE_GRID.shape) < 0.6
    row, column = np.repeat(np.nonzero(mask[0]), 20, axis=1)
    wells = make_wells(SQUARE_GRID, column + rng.random(len(row)), row + rng.random(len(row)))
    sensors = locate(wells, make_model(arrays={"mask": mask}))
    np.testing.assert_allclose(sensors.read(np.where(mask[0], 7, np.nan)), 7, rtol=1e-6)
    assert np.abs(sensors.weight).max() <= 1.5**2


@pytest.mark.parametrize(
    ("column", "row", "changes", "cause"),
    [
        (-0.01, 1, {}, "is outside the domain; the model covers 1750 × 500, turned 30°"),
        (1, 5.01, {}, "is outside the domain"),
        (6.5, 4.5, {"layer": [0, 1]}, "inactive cell"),
        (1, 1, {"output": ["steady", "flux"]}, "unknown output 'flux'.*Steady, drawdown"),
        (1, 1, {"output": ["steady", None]}, "no output is named"),
        (1, 1, {"layer": [0, 2]}, "unknown layer; the model has 2, counted from 0"),
        (1, 1, {"layer": [0, None]}, "no layer is given"),
        (1, 1, {"output": ["drawdown", "steady"], "noise": 0.1, "sigma": None}, "give sigma"),
    ],
)
def test_an_unusable_well_is_named(column, row, changes, cause):
    mask = np.ones(SITE_GRID.shape, bool)
    mask[1, 4, 6] = False
    arguments = {"name": ["good", "bad"], "output": "steady", "layer": 0} | changes
    wells = make_wells(SITE_GRID, [6.5, column], [4.5, row], **arguments)
    with pytest.raises(InputError, match=f"^bad: .*{cause}"):
        locate(wells, make_model(SITE_GRID, {"mask": mask}, outputs=OUTPUTS))


@pytest.mark.parametrize("decimals", [0, 1, 2, "float32"])
@pytest.mark.parametrize("rotation", [0, 20, 90, -137])
def test_rounded_wells_on_all_four_sides_are_inside(decimals, rotation):
    grid = Grid(7, 5, 25, 10, origin=(452_000.437, 5_410_000.262), rotation=rotation)
    fractions = np.linspace(0, 1, 41)
    column = grid.nx * np.r_[fractions, fractions, 0 * fractions, 0 * fractions + 1]
    row = grid.ny * np.r_[0 * fractions, 0 * fractions + 1, fractions, fractions]
    exact = np.array(grid.to_world(column, row))
    x, y = exact.astype(np.float32) if decimals == "float32" else exact.round(decimals)
    sensors = locate(Observations(x, y, np.ones(len(x)), sigma=1), make_model(grid))
    centres = np.indices((grid.ny, grid.nx)) + 0.5
    np.testing.assert_allclose(sensors.read(centres), [row, column], atol=0.075)


@pytest.mark.parametrize(
    ("x", "y", "distance"),
    [(-0.5, 400, "0.5"), (1001, 400, "1"), (500, -20, "20"), (1030, 840, "50")],
)
def test_the_error_gives_the_distance_of_a_well_outside_the_domain(x, y, distance):
    with pytest.raises(InputError, match=rf"outside the domain.*the well is {distance} \("):
        locate(Observations([x], [y], [1], sigma=1), make_model(Grid(10, 8, 100, 100)))


def test_a_well_on_any_edge_of_the_active_area_is_inside():
    grid = Grid(3, 3, 0.1, 0.1)
    mask = np.zeros(grid.shape, bool)
    mask[0, 1, 1] = True
    x, y = np.reshape(np.meshgrid([0.1, 0.15, 0.2], [0.1, 0.15, 0.2]), (2, -1))
    sensors = locate(Observations(x, y, np.ones(9), sigma=1), make_model(grid, {"mask": mask}))
    np.testing.assert_allclose(sensors.read(np.where(mask[0], 7, np.nan)), 7, rtol=1e-6)


def test_random_wells_are_at_distinct_interior_centres():
    rng = np.random.default_rng(0)
    cells = np.transpose(SITE_GRID.to_cells(*draw_well_positions(SITE_GRID, 15, rng))).round(6)
    assert sorted(map(tuple, cells)) == [(i + 1.5, j + 1.5) for i in range(5) for j in range(3)]
    with pytest.raises(InputError, match="15 interior cells"):
        draw_well_positions(SITE_GRID, 16, rng)
