import re
import shutil
from pathlib import Path

import flopy
import msgspec
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ldps_engine import InputError
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Field
from ldps_export.core.toml_file import convert_tables
from ldps_export.simulators import RunDry, RunFailed, Simulator
from support.aquifers import IDOMAIN, MF6, SHAPE, K, needs_mf6, simulate_heads, write_aquifer

pytestmark = needs_mf6

OTHER_K = np.exp(np.random.default_rng(1).normal(1, 0.7, SHAPE))  # north first, as K is
FIELD = np.log(OTHER_K[:, ::-1])
FREYBERG = Path(__file__).parents[3] / "shared/data/freyberg/model"


def load_simulator(directory, unknown=None, grid=None, **keys):
    table = {"kind": "modflow6", "folder": str(directory), **keys}
    return convert_tables(table, Simulator, Path()).load(grid, unknown or Field())


def read_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def replace_in_file(path, pattern, replacement):
    text, count = re.subn(pattern, replacement, path.read_text())
    assert count
    path.write_text(text)


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    return write_aquifer(tmp_path_factory.mktemp("site")).sim_path


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    """The heads of the simulation with `OTHER_K` in its files, and K22 and K33 in proportion."""
    return simulate_heads(write_aquifer(tmp_path_factory.mktemp("other"), OTHER_K))


@pytest.fixture
def site_copy(site_directory, tmp_path):
    return shutil.copytree(site_directory, tmp_path / "my model")


def test_the_simulation_supplies_grid_mask_and_units(site_directory):
    simulator = load_simulator(site_directory)
    assert simulator.grid == Grid(7, 5, 100, 60, 2, (5e5, 4e6), 25, "m")
    assert simulator.unknown == Field("ln", "m/d") and simulator.k_units == "m/d"
    assert_array_equal(simulator.mask, IDOMAIN[:, ::-1] > 0)
    assert_allclose(
        simulator.original_field[simulator.mask], np.log(K[:, ::-1])[simulator.mask], atol=1e-7
    )
    cells = (
        flopy.mf6.MFSimulation.load(sim_ws=site_directory, verbosity_level=0).get_model().modelgrid
    )
    x, y = simulator.grid.to_world(*np.meshgrid(np.arange(7) + 0.5, np.arange(5) + 0.5))
    assert_allclose([x[::-1], y[::-1]], [cells.xcellcenters, cells.ycellcenters], rtol=1e-12)


def test_times_periods_tests_and_drawdowns_are_outputs(site_directory, expected, tmp_path):
    write_aquifer(tmp_path / "test", rate=-90.0)
    outputs = [
        {"name": "late"},
        {"name": "early", "time": 3},
        {"name": "middle", "time": 7},
        {"name": "ambient", "period": 1},
        {"name": "test", "folder": str(tmp_path / "test"), "drawdown_from": "ambient"},
    ]
    simulator = load_simulator(site_directory, outputs=outputs)
    pumped = simulate_heads(write_aquifer(tmp_path / "reference", OTHER_K, rate=-90.0))[15]
    expected_heads = [*(expected[time] for time in (15, 3, 7, 1)), expected[1] - pumped]
    assert_allclose(simulator.run(FIELD), np.concatenate(expected_heads), atol=1e-6)
    assert [output.natural_zero for output in simulator.outputs] == [False] * 4 + [True]


def test_ratios_that_the_simulation_declares_stay_ratios(tmp_path):
    npf = {"k33": 0.1, "k33overk": True, "k22": 0.3, "k22overk": True, "angle1": 30.0}
    write_aquifer(tmp_path / "a", npf=npf)
    expected_heads = simulate_heads(write_aquifer(tmp_path / "b", OTHER_K, npf=npf))[15]
    assert_allclose(load_simulator(tmp_path / "a").run(FIELD), expected_heads, atol=1e-6)


def test_feet_a_datum_and_other_units_of_k_give_the_same_heads(expected, tmp_path):
    write_aquifer(tmp_path, datum=1000, length_scale=1 / 0.3048)
    simulator = load_simulator(tmp_path, Field("log10", "cm/s"))
    assert (simulator.k_units, simulator.outputs[0].units) == ("ft/d", "ft")
    state = simulator.run(np.log10(OTHER_K[:, ::-1] * 100 / 86400))
    assert_allclose(state * 0.3048 - 1000, expected[15], atol=1e-4)


def test_half_declared_units_must_agree_with_the_fields(site_copy, expected):
    replace_in_file(site_copy / "site.dis", r"LENGTH_UNITS.*", "")
    assert_allclose(
        load_simulator(site_copy, Field("ln", "m/day")).run(FIELD), expected[15], atol=1e-6
    )
    with pytest.raises(InputError, match=r"`field\.units`: m/s cannot .* LENGTH_UNITS"):
        load_simulator(site_copy, Field("ln", "m/s"))


def test_a_drawdown_needs_another_time_than_its_baseline(site_directory):
    outputs = [{"name": "a", "period": 2}, {"name": "b", "drawdown_from": "a"}]
    with pytest.raises(InputError, match=r"outputs\[1\]\.drawdown_from"):
        load_simulator(site_directory, outputs=outputs)


def test_nothing_is_written_to_the_users_directories(site_copy, expected):
    simulation = flopy.mf6.MFSimulation.load(sim_ws=site_copy, verbosity_level=0)
    model = simulation.get_model()
    model.wel.obs.initialize(continuous={"flow.csv": [("q", "wel", (1, 1, 5))]})
    model.dis.botm.store_as_external_file("bottom.bin", binary=True)
    model.npf.k.store_as_external_file("k.txt")
    simulation.write_simulation(silent=True)
    shutil.move(site_copy / "site.chd", site_copy.parent / "shared heads.chd")
    replace_in_file(site_copy / "site.nam", r"site\.chd", r"'..\\shared heads.chd'")
    replace_in_file(
        site_copy / "site.nam", "END options", f"LIST '{site_copy}/site.lst'\nEND options"
    )
    replace_in_file(site_copy / "site.wel.obs", "flow.csv", f"'{site_copy}/flow.csv'")
    before = read_tree(site_copy.parent)
    assert_allclose(load_simulator(site_copy).run(FIELD), expected[15], atol=1e-6)
    assert read_tree(site_copy.parent) == before


def test_the_identity_depends_on_the_input_and_not_on_its_formatting(
    site_directory, site_copy, expected
):
    for path in site_copy.iterdir():
        text = b"\xef\xbb\xbf# Pr\xe9 d'Ahun, 1998\n" + path.read_bytes()
        path.write_bytes(text.replace(b"END", b"! note\nEND").replace(b"\n", b"\r\n"))
    (site_copy / "site.lst").write_text("an old listing")
    simulator, original = (
        load_simulator(site_copy, timeout=60),
        load_simulator(site_directory).identity,
    )
    assert simulator.identity == original
    assert_allclose(simulator.run(FIELD), expected[15], atol=1e-6)
    assert (
        load_simulator(site_directory, outputs=[{"name": "head", "time": 3}]).identity != original
    )
    write_aquifer(site_copy, rate=-41.0)
    assert load_simulator(site_copy).identity != original


@pytest.mark.parametrize("newton", [None, "NEWTON"])
def test_dry_cells_are_never_heads(tmp_path, newton):
    bottom = np.zeros(SHAPE[1:])
    bottom[2, 3] = 29  # above the water table
    reference = simulate_heads(write_aquifer(tmp_path, bottom=bottom, newton=newton))[
        15
    ]  # a normal exit
    simulator = load_simulator(tmp_path)
    with pytest.raises(RunDry, match="1 of 63"):
        simulator.run(simulator.original_field)
    reference[0, 2, 3] = reference[1, 2, 3]
    state = load_simulator(tmp_path, dry_cells="water-table").run(simulator.original_field)
    assert_allclose(state, reference, atol=1e-6)


def test_a_solution_that_does_not_converge_fails_even_with_continue(site_copy):
    replace_in_file(site_copy / "sim.ims", r"OUTER_MAXIMUM\s+200", "OUTER_MAXIMUM 2")
    replace_in_file(site_copy / "mfsim.nam", "END options", "CONTINUE\nEND options")
    with pytest.raises(RunFailed, match=r"(?i)convergence"):
        load_simulator(site_copy).run(FIELD)


def test_impossible_k_and_a_timeout_fail_the_run(site_directory):
    with pytest.raises(RunFailed, match="not positive"):
        load_simulator(site_directory, Field("linear")).run(FIELD - 1)
    with pytest.raises(RunFailed, match="timeout"):
        load_simulator(site_directory, timeout=1e-4).run(FIELD)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"outputs": [{"name": "a", "time": 6}]}, r"outputs\[0\]`: `time` is 6, .* ends at 7"),
        ({"outputs": [{"name": "a", "period": 3}]}, "last stress period is 2"),
        ({"outputs": [{"name": "a", "period": 1, "time": 1}]}, "not both"),
        ({"outputs": [{"name": "a"}, {"name": "A"}]}, "twice"),
        ({"outputs": [{"name": "a", "drawdown_from": "a"}]}, "`drawdown_from` must name"),
        ({"outputs": [{"name": "a", "folder": "nowhere"}]}, "outputs.folder.*mfsim.nam"),
        ({"model": "other"}, "`simulator.model` must name .*: site"),
        ({"executable": "mf7"}, "`simulator.executable`"),
        ({"unknown": Field("ln", "furlongs")}, "`field.units`"),
        ({"grid": Grid(7, 6, 100, 60)}, "`grid.ny` is 6, but the simulation's is 5"),
        ({"folders": "x"}, "unknown field `folders`"),
    ],
)
def test_an_invalid_setting_is_rejected_with_its_key(site_directory, keys, message):
    with pytest.raises((InputError, msgspec.ValidationError), match=message):
        load_simulator(site_directory, **keys)


def test_an_unsupported_simulation_is_rejected_with_its_cause(site_directory, site_copy, tmp_path):
    write_aquifer(tmp_path / "wider", delr=101.0)
    with pytest.raises(InputError, match="grid or units differ"):
        load_simulator(site_directory, outputs=[{"name": "a", "folder": str(tmp_path / "wider")}])
    shutil.copytree(site_copy, tmp_path / "empty").joinpath("site.npf").write_text("")
    with pytest.raises(InputError, match="no NPF package with a K"):
        load_simulator(tmp_path / "empty")
    replace_in_file(site_copy / "site.dis", "NROW  5", "NROW  6")
    with pytest.raises(InputError, match=r"MODFLOW cannot read DIS.*IDOMAIN"):
        load_simulator(site_copy)
    (site_copy / "site.wel").unlink()
    with pytest.raises(InputError, match=r"cannot read .*site\.wel"):
        load_simulator(site_copy)


@pytest.mark.skipif(not FREYBERG.exists(), reason="needs the Freyberg model in ../shared/data")
def test_freyberg_gives_the_heads_of_plain_mf6(tmp_path):
    simulator = load_simulator(FREYBERG, Field("ln", "m/d"))
    shutil.copytree(FREYBERG, tmp_path / "original", copy_function=shutil.copyfile).chmod(0o755)
    assert flopy.run_model(MF6, None, tmp_path / "original", silent=True)[0]
    with flopy.utils.HeadFile(tmp_path / "original/freyberg.hds") as file:
        expected_heads = file.get_data()[:, ::-1]
    assert_allclose(
        simulator.run(simulator.original_field),
        np.where(expected_heads < 1e30, expected_heads, np.nan),
        atol=1e-8,
    )
    with pytest.raises(RunDry):
        simulator.run(simulator.original_field - 1)


def test_other_packages_and_models_run_unchanged(tmp_path):
    """Time series, a multi-aquifer well with output files, and coupled transport."""
    mf6, heads_by_name = flopy.mf6, {}
    for name, k in (("original", K), ("other", OTHER_K)):
        simulation = write_aquifer(tmp_path / name, k)
        flow = simulation.get_model()
        boundary = mf6.ModflowGwfghb(flow, stress_period_data=[(0, 4, 6, "stage", 30.0)])
        boundary.ts.initialize(
            timeseries=[(0, 21.0), (15, 23.0)],
            time_series_namerecord="stage",
            interpolation_methodrecord="linear",
        )
        mf6.ModflowGwfmaw(
            flow,
            head_filerecord="maw.hds",
            packagedata=[(0, 0.1, -20.0, 25.0, "THIEM", 2)],
            connectiondata=[(0, i, (i, 2, 4), 30.0, -20.0, 1.0, 1.0) for i in (0, 1)],
            perioddata=[(0, "rate", -20.0)],
        )
        transport = mf6.ModflowGwt(simulation, modelname="plume")
        mf6.ModflowGwtdis(transport, nlay=2, nrow=5, ncol=7, top=30, botm=[0, -20], idomain=IDOMAIN)
        mf6.ModflowGwtic(transport, strt=1.0)
        mf6.ModflowGwtmst(transport, porosity=0.2)
        mf6.ModflowGwtssm(transport)
        mf6.ModflowGwfgwt(simulation, exgmnamea="site", exgmnameb="plume")
        solver = mf6.ModflowIms(simulation, linear_acceleration="bicgstab", filename="plume.ims")
        simulation.register_ims_package(solver, ["plume"])
        simulation.write_simulation(silent=True)
        heads_by_name[name] = simulate_heads(simulation)[15]
    assert_allclose(
        load_simulator(tmp_path / "original").run(FIELD), heads_by_name["other"], atol=1e-6
    )
