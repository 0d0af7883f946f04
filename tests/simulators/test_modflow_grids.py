"""Rectilinear, DISV and DISU grids, against FloPy's geometry and plain mf6."""

import re
import shutil
import subprocess
from pathlib import Path

import flopy
import numpy as np
import pytest
from flopy.utils.gridutil import get_disu_kwargs
from modflow_inputs import format_block
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist

from ldps_export.simulators import ModflowSimulator, RunDry
from ldps_export.simulators.modflow.outputs import OutputSection
from support.aquifers import MF6, needs_mf6

pytestmark = needs_mf6

DATA = Path(__file__).parents[3] / "shared/data"
needs_data = pytest.mark.skipif(not DATA.exists(), reason="needs ../shared/data")
SHAPE = 2, 3, 4
DELR, DELC = np.array([10.0, 20, 30, 50]), np.array([15.0, 25, 40])
GEOMETRY = *SHAPE, DELR, DELC, 30.0, [10.0, 0.0]
PLACEMENT = {"xorigin": 5e5, "yorigin": 4e6, "angrot": 25.0, "length_units": "meters"}
IDOMAIN = (np.arange(24) != 6).astype(int)
ORIGINAL_K, OTHER_K = np.exp(np.random.default_rng(0).normal(1, 0.7, (2, 24)))


def describe_polygons(layer_count):
    """Return VERTICES and CELL2D, with closed and unclosed rings in turn."""
    x, y = np.meshgrid(np.cumsum([0, *DELR]), DELC.sum() - np.cumsum([0, *DELC]))
    cells = []
    for number, (_, row, column) in enumerate(np.ndindex(layer_count, *SHAPE[1:])):
        ring = (5 * row + column + np.array([0, 1, 6, 5])).tolist()
        center = x.flat[ring].mean(), y.flat[ring].mean()
        ring += ring[: number % 2]
        cells.append([number, *center, len(ring), *ring])
    vertices = list(zip(range(x.size), x.flat, y.flat, strict=True))
    return {"nvert": x.size, "vertices": vertices, "cell2d": cells}


def write_model(directory, grid_type, k, binary=False, river_head=25.0):
    """Write the same cells as DIS, DISV, DISU, or "bare" DISU with no vertices."""
    mf6 = flopy.mf6
    simulation = mf6.MFSimulation(sim_ws=directory, exe_name=MF6, verbosity_level=0)
    mf6.ModflowTdis(simulation)
    mf6.ModflowIms(simulation, outer_dvclose=1e-10, inner_dvclose=1e-11)
    model = mf6.ModflowGwf(simulation, modelname="m")
    shape = {"dis": SHAPE, "disv": (2, 12)}.get(grid_type, (24,))
    options = {"idomain": IDOMAIN.reshape(shape), **PLACEMENT}
    if grid_type == "dis":
        keys = "nlay", "nrow", "ncol", "delr", "delc", "top", "botm"
        mf6.ModflowGwfdis(model, **dict(zip(keys, GEOMETRY, strict=True)), **options)
    elif grid_type == "disv":
        options |= describe_polygons(1)
        mf6.ModflowGwfdisv(model, nlay=2, ncpl=12, top=30.0, botm=[10.0, 0.0], **options)
    else:
        arrays = get_disu_kwargs(*GEOMETRY) | (describe_polygons(2) if grid_type == "disu" else {})
        package = mf6.ModflowGwfdisu(model, **arrays, **options)
        for name in ("iac", "ja", "ihc", "cl12") if binary else ():
            getattr(package, name).store_as_external_file(f"{name}.bin", binary=True)
    first, well, last = (tuple(map(int, np.unravel_index(n, shape))) for n in (12, 5, 23))
    mf6.ModflowGwfic(model, strt=25.0)
    mf6.ModflowGwfnpf(model, icelltype=1, k=k.reshape(shape), k33=0.1 * k.reshape(shape))
    mf6.ModflowGwfchd(model, stress_period_data=[(first, river_head)])
    mf6.ModflowGwfwel(model, stress_period_data=[(last, -20.0)])
    mf6.ModflowUtlobs(model, continuous={"m.csv": [("well", "HEAD", well)]})
    mf6.ModflowGwfoc(model, head_filerecord="m.hds", saverecord=[("HEAD", "ALL")])
    simulation.write_simulation(silent=True)
    return model


def simulate_heads(directory, head_file="m.hds"):
    subprocess.run([MF6], cwd=directory, capture_output=True, check=True)
    with flopy.utils.HeadFile(directory / head_file) as file:
        heads = file.get_data()[:, ::-1]
    return np.where(heads < 1e30, heads, np.nan)


@pytest.mark.parametrize("grid_type", ["dis", "disv", "disu", "bare"])
def test_a_field_gives_the_heads_of_plain_mf6(tmp_path, grid_type):
    write_model(tmp_path / "original", grid_type, ORIGINAL_K, binary=grid_type == "bare")
    write_model(tmp_path / "other", grid_type, OTHER_K)
    outputs = OutputSection("head"), OutputSection("well", observation="well")
    simulator = ModflowSimulator(tmp_path / "original", outputs=outputs).load()
    shape = simulator.grid.shape
    assert shape == {"dis": SHAPE, "disv": (2, 1, 12)}.get(grid_type, (1, 1, 24))
    assert_array_equal(simulator.mask[:, ::-1].ravel(), IDOMAIN > 0)
    original_k = np.exp(simulator.original_field[:, ::-1]).ravel()
    assert_allclose(original_k, np.where(IDOMAIN, ORIGINAL_K, np.nan), rtol=1e-7)
    state = simulator.run(np.log(OTHER_K).reshape(shape)[:, ::-1])
    heads, well = simulator.state_layout.split(state)
    expected = simulate_heads(tmp_path / "other")
    assert_allclose(heads[0], expected, atol=1e-6)
    assert_allclose(well.item(), expected[:, ::-1].flat[5], atol=1e-6)


@pytest.mark.parametrize("grid_type", ["dis", "disv", "disu"])
def test_cells_have_flopys_world_coordinates(tmp_path, grid_type):
    cells = write_model(tmp_path, grid_type, ORIGINAL_K).modelgrid
    grid = ModflowSimulator(tmp_path).load().grid
    centers = np.array(grid.compute_cell_centers())[:, ::-1].reshape(2, -1)
    expected = np.reshape([cells.xcellcenters, cells.ycellcenters], (2, -1))
    assert_allclose(centers, expected, rtol=0, atol=1e-6)
    x, y = np.array(grid.compute_cell_polygons())[:, ::-1].reshape(2, -1, 4) - centers[..., None]
    for cell, corners in enumerate(np.stack([x, y], axis=-1) + centers.T[:, None]):
        expected = np.unique(cells.get_cell_vertices(cell), axis=0)
        assert_allclose(np.unique(corners, axis=0), expected, rtol=0, atol=1e-6)
    signed_areas = (x * np.roll(y, -1, 1) - y * np.roll(x, -1, 1)).sum(axis=1) / 2
    assert_allclose(signed_areas[:12], np.outer(DELC, DELR).ravel(), rtol=1e-8)
    assert grid.units == "m"
    if grid.mesh:
        assert grid.dx == grid.dy == pytest.approx(np.median(signed_areas) ** 0.5)
        assert grid.mesh.levels == ((0,) * 12 + (1,) * 12 if grid_type == "disu" else ())


@pytest.mark.parametrize("grid_type", ["disv", "disu"])
def test_a_dry_cell_takes_the_head_below_it(tmp_path, grid_type):
    write_model(tmp_path, grid_type, ORIGINAL_K, river_head=9.0)
    upper, lower = simulate_heads(tmp_path).reshape(2, 12)
    assert (upper[IDOMAIN[:12] > 0] == -1e30).all()
    simulator = ModflowSimulator(tmp_path).load()
    with pytest.raises(RunDry, match=r"11 of 23 .*water-table"):
        simulator.run(simulator.original_field)
    heads = ModflowSimulator(tmp_path, dry_cells="water-table").load().run(simulator.original_field)
    assert_allclose(heads.ravel(), np.where(IDOMAIN, np.tile(lower, 2), np.nan), atol=1e-7)


def test_disu_without_vertices_recovers_its_layout(tmp_path):
    write_model(tmp_path, "bare", ORIGINAL_K)
    grid = ModflowSimulator(tmp_path).load().grid
    x, y = np.meshgrid(np.cumsum(DELR) - DELR / 2, DELC / 2 - np.cumsum(DELC))
    expected = np.tile([(x - x[0, 0]).ravel(), (y - y[0, 0]).ravel()], 2)
    assert not grid.has_coordinates and grid.mesh.levels == (0,) * 12 + (1,) * 12
    assert_allclose([grid.mesh.center_x, grid.mesh.center_y], expected, atol=0.1)


@needs_data
def test_the_nested_disu_grid_recovers_its_distances():
    mesh = ModflowSimulator(DATA / "modflow_grids/disu").load().grid.mesh
    # 7 × 7 cells of 100 m, of which the central 3 × 3 are each divided into 3 × 3.
    coarse = [(x, y) for y in range(7) for x in range(7) if max(abs(x - 3), abs(y - 3)) > 1]
    fine = [((x + 5) / 3, (y + 5) / 3) for y in range(9) for x in range(9)]
    errors = pdist(np.transpose([mesh.center_x, mesh.center_y])) / pdist(coarse + fine) / 100 - 1
    assert np.sqrt(np.mean(errors**2)) < 0.03 and np.abs(errors).max() < 0.12


@needs_data
@pytest.mark.parametrize(
    "source",
    [
        *sorted(DATA.glob("modflow_grids/dis?/")),
        *(
            pytest.param(path, marks=pytest.mark.exhaustive)
            for path in [DATA / "modflow_grids/refined", *sorted(DATA.glob("modflow_tests/*/"))]
        ),
    ],
    ids=lambda path: path.name,
)
def test_shared_simulations_give_their_own_heads(tmp_path, source):
    simulator = ModflowSimulator(source, dry_cells="water-table").load()
    directory = shutil.copytree(source, tmp_path / "model", copy_function=shutil.copyfile)
    directory.chmod(0o755)
    (control,) = (
        p for p in directory.glob("*.*") if re.search(rb"(?i)HEAD +FILEOUT", p.read_bytes())
    )
    options = format_block("OPTIONS", "HEAD FILEOUT m.hds")
    control.write_text(options + format_block("PERIOD 1", "SAVE HEAD LAST"))
    expected, heads = simulate_heads(directory), simulator.run(simulator.original_field)
    assert_array_equal(np.isnan(heads), np.isnan(expected))
    # A dry cell takes a head from below. Under NEWTON its own is below its bottom.
    cells = flopy.mf6.utils.MfGrdFile(next(directory.glob("*.grb")))
    bottoms = cells.bot.reshape(expected.shape)[:, ::-1]
    is_wet = expected >= bottoms
    is_wet[-1] = np.isfinite(expected[-1])
    assert is_wet.any()
    assert_allclose(heads[is_wet], expected[is_wet], rtol=0, atol=1e-6)
