"""Any input that mf6 runs on a supported grid gives the same heads through `ModflowSimulator`."""

import re
import shutil
from pathlib import Path

import numpy as np
import pyproj
import pytest
from modflow_inputs import (
    K_TEXT,
    LAKE,
    SHARED_NPF,
    TVK,
    VARIANTS,
    K,
    add_file,
    add_option,
    add_time_series,
    format_values,
    replace_text,
    run_mf6,
    set_k,
    set_k33,
    write_simulation,
)
from msgspec import structs
from numpy.testing import assert_allclose

from ldps_engine import InputError
from ldps_export.simulators import ModflowSimulator
from ldps_export.simulators.modflow import simulation
from support.aquifers import MF6, needs_mf6

pytestmark = needs_mf6

SHARED = Path(__file__).parents[3] / "shared"
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="needs ../shared")
OTHER_K = np.exp(np.random.default_rng(0).normal(1, 0.5, K.shape))


def load_simulator(directory, grid=None, **options):
    return ModflowSimulator(directory, **{"model": "m"} | options).load(grid)


def read_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def copy_writable(source, destination):
    shutil.copytree(source, destination, copy_function=shutil.copyfile)
    for path in [destination, *destination.rglob("*")]:
        path.chmod(0o755)
    return destination


def write_wrapper(path, commands):
    path.write_text(f'#!/bin/sh\n{commands}\nexec "{MF6}"\n')
    path.chmod(0o755)
    return str(path)


@pytest.mark.parametrize("name", VARIANTS)
def test_heads_equal_those_of_plain_mf6(tmp_path, name):
    directory = write_simulation(tmp_path, VARIANTS[name])
    before = read_tree(tmp_path)
    simulator = load_simulator(directory)
    heads = simulator.run(np.log(K[:, ::-1]))
    assert read_tree(tmp_path) == before
    assert_allclose(np.exp(simulator.original_field), K[:, ::-1], rtol=1e-14)
    assert_allclose(heads, run_mf6(directory), rtol=0, atol=1e-8)


@pytest.mark.parametrize("edits", [TVK, SHARED_NPF], ids=["tvk", "shared_npf"])
def test_a_field_replaces_only_the_k_of_one_model(tmp_path, edits):
    """TVK's values stay absolute, and a model that shares the NPF file keeps its K."""

    def separate_npf(files):
        text = files["m.npf"].replace(K_TEXT, f"K\nINTERNAL\n{format_values(OTHER_K)}")
        k33_text = f"INTERNAL\n{format_values(0.01 * OTHER_K / K)}"
        files["other.npf"] = text.replace("CONSTANT 0.01", k33_text)

    expected_edits = [*edits, separate_npf, replace_text("m.nam", "m.npf", "other.npf")]
    expected = run_mf6(write_simulation(tmp_path / "expected", expected_edits))
    heads = load_simulator(write_simulation(tmp_path, edits)).run(np.log(OTHER_K[:, ::-1]))
    assert_allclose(heads, expected, rtol=0, atol=1e-8)


def test_cell_sizes_may_differ_by_rounding(tmp_path):
    def write_delr(sizes):
        return write_simulation(
            tmp_path, [replace_text("m.dis", "CONSTANT 50", f"INTERNAL\n{sizes}")]
        )

    assert load_simulator(write_delr("33 33 34 33")).grid.column_widths == (33, 33, 34, 33)
    directory = write_delr("33.333 33.333 33.334 33.333")
    simulator = load_simulator(directory)
    assert simulator.grid.is_regular
    assert simulator.grid.dx == pytest.approx(33.33325, rel=1e-12)
    assert_allclose(simulator.run(simulator.original_field), run_mf6(directory), rtol=0, atol=1e-8)


def test_inactive_cells_may_hold_any_k(tmp_path):
    k = K.copy()
    k[0, 0, 1], k[0, 1, 1], k[1, 0, 0] = 0, -9999, 1e30
    idomain = format_values((k == K).astype(int))
    edits = [
        set_k(f"K\nINTERNAL\n{format_values(k)}"),
        replace_text(
            "m.dis", "END GRIDDATA", f"IDOMAIN\nINTERNAL FACTOR 0\n{idomain}\nEND GRIDDATA"
        ),
    ]
    directory = write_simulation(tmp_path, edits)
    simulator = load_simulator(directory)
    assert_allclose(simulator.run(simulator.original_field), run_mf6(directory), rtol=0, atol=1e-8)


def test_a_wrapper_script_receives_the_users_files_unchanged(tmp_path):
    edits = [*LAKE, *VARIANTS["comments"], *VARIANTS["crlf_tabs"], *VARIANTS["cp1252_comments"]]
    directory = write_simulation(tmp_path, edits)
    wrapper = write_wrapper(tmp_path / "wrapper", f'cp -R . "{tmp_path}/captured"')
    simulator = load_simulator(directory, executable=wrapper)
    shutil.rmtree(tmp_path / "captured")
    simulator.run(simulator.original_field)
    changed = [
        path.name
        for path, content in read_tree(directory).items()
        if content and (tmp_path / "captured" / path.relative_to(directory)).read_bytes() != content
    ]
    assert changed == ["m.nam"]


def test_absolute_windows_and_symlinked_paths_are_captured(tmp_path):
    expected = run_mf6(write_simulation(tmp_path / "expected", [*LAKE, *add_time_series("q.ts")]))
    root = tmp_path / "user"
    edits = [
        *LAKE,
        *add_time_series("../data/q.ts"),
        replace_text("m.wel.options", "../data/q.ts", "link/../q.ts"),
        replace_text("m.lak", "lists/tables.txt", r".\lists\tables.txt"),
        replace_text("lists/tables.txt", "tables/", f"{root}/model/tables/"),
        add_file("budget.txt", f"BUDGET FILEOUT {root}/lake.bud\nSTAGE FILEOUT ../lake.stage"),
        replace_text("budget.txt", "STAGE", f"BUDGETCSV FILEOUT {root}/lake.csv\nSTAGE"),
        replace_text(
            "m.lak", "BEGIN DIM", "BEGIN OPTIONS\nOPEN/CLOSE budget.txt\nEND OPTIONS\nBEGIN DIM"
        ),
    ]
    directory = write_simulation(root, edits)
    (root / "data/nested").mkdir()
    (directory / "link").symlink_to(root / "data/nested")
    before = read_tree(root)
    simulator = load_simulator(directory)
    assert read_tree(root) == before
    shutil.rmtree(root)
    assert_allclose(simulator.run(simulator.original_field), expected, rtol=0, atol=1e-8)


def test_loading_fails_if_the_edits_change_the_heads(tmp_path, monkeypatch):
    read_real_array = simulation.Probe.read_real_array
    monkeypatch.setattr(
        simulation.Probe, "read_real_array", lambda *arguments: 1.001 * read_real_array(*arguments)
    )
    with pytest.raises(InputError, match=r"heads differ .* by up to 0\.00\d+ in stress period 2"):
        load_simulator(write_simulation(tmp_path))


def test_a_placeholder_k_need_not_converge(tmp_path):
    edits = [
        set_k("K\nCONSTANT 0.5"),
        replace_text("m.ims", "OUTER_MAXIMUM 100", "OUTER_MAXIMUM 6"),
    ]
    directory = write_simulation(tmp_path, [*edits, set_k33("")])
    with pytest.raises(AssertionError, match=r"(?i)convergence"):
        run_mf6(directory)
    assert np.isfinite(load_simulator(directory).run(np.full(K.shape, 5.0))).all()


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ([set_k("K\nINTERNAL\n1 2 3")], "cannot read K of NPF: .*Error reading data(?!.*DELR)"),
        ([set_k("K\nOPEN/CLOSE absent.txt")], r"cannot read \S+absent\.txt: No such file"),
        ([set_k("K NETCDF")], "K is NetCDF input"),
        (
            [replace_text("m.wel", "2 3 4", "2 3 5")],
            "unmodified simulation does not run: .*(?i:cell)",
        ),
        ([replace_text("m.tdis", "NPER 2", "NPER 3")], "each of NPER=3 periods"),
        ([replace_text("m.tdis", "10 2", "ten 2")], "expected a number, found 'TEN'"),
        ([add_file("mfsim.nam", "")], "names no GWF model"),
    ],
)
def test_invalid_input_is_rejected_with_its_cause(tmp_path, edits, message):
    with pytest.raises(InputError, match=message):
        load_simulator(write_simulation(tmp_path, edits))


@pytest.mark.parametrize(
    "option",
    [
        "CRS EPSG:26915",
        "crs 'epsg:26915' # UTM",
        "CRS NAD83 / UTM zone 15N ! unquoted",
        "CRS +proj=utm +zone=15 +datum=NAD83",
        f"CRS '{pyproj.CRS(26915).to_wkt('WKT1_GDAL')}'",
    ],
    ids=["code", "quoted", "name", "proj", "wkt"],
)
def test_the_crs_reaches_the_grid(tmp_path, option):
    grid = load_simulator(write_simulation(tmp_path, [add_option("m.dis", option)])).grid
    assert pyproj.CRS(grid.crs).equals(pyproj.CRS(26915))


def test_the_grids_crs_is_used_only_if_it_does_not_conflict_with_dis(tmp_path):
    with pytest.warns(UserWarning, match="CRS option of DIS is ignored"):
        grid = load_simulator(write_simulation(tmp_path, [add_option("m.dis", "CRS unknown")])).grid
    assert grid.crs is None
    grid = structs.replace(grid, crs="EPSG:32614")
    assert load_simulator(write_simulation(tmp_path), grid).grid == grid
    with pytest.raises(InputError, match="EPSG:26915 and EPSG:32614"):
        load_simulator(write_simulation(tmp_path, [add_option("m.dis", "CRS EPSG:26915")]), grid)


# The digests under which the released version stored its runs.
RELEASED_DIGESTS = {
    "plain": "793a374866da4c8c26a59b49151c90b198a31fcc660aa6963e3803e54ba5c2e8",
    "anisotropy": "91a2b10f0fd176cd3f0e132a6d843a8fa17678d41698bcf5176a82f4fb739394",
    "thickstrt": "16f27bc0ae7fd2ffa547102db543ef72952d8f27420b828b8f6888945fdc133c",
    "k_external": "8c4fe245513d5a1c796b3f843af05d76cc18ffd8186a7bb1693d3c43445842e1",
    "icelltype_factor_zero": "4bda5611332fa14e22fcf44348709129c812ad47af90f9372fb18c34de758bb4",
    "botm_factor_zero": "06476c918f1236c6b047894502e2058ad4d6b1e24a8d1c120dbfffdbe13cb3cd",
    "shared_npf": "b1ee2aa66a8b2ea7362e5dcb1f28641d07696e2a3858840c6b861b930b841c11",
}


def compute_digest(directory, edits):
    return load_simulator(write_simulation(directory, edits)).identity[1][0]


@pytest.mark.parametrize("name", ["plain", "anisotropy", "thickstrt", "k_external"])
def test_correct_runs_of_the_released_version_keep_their_digest(tmp_path, name):
    assert compute_digest(tmp_path, VARIANTS[name]) == RELEASED_DIGESTS[name]


@pytest.mark.parametrize("name", ["icelltype_factor_zero", "botm_factor_zero", "shared_npf"])
def test_wrong_runs_of_the_released_version_lose_their_digest(tmp_path, name):
    assert compute_digest(tmp_path, VARIANTS[name]) != RELEASED_DIGESTS[name]


def test_the_digest_covers_nested_files(tmp_path):
    original = compute_digest(tmp_path, LAKE)
    commented = replace_text("tables/lake.tab", "BEGIN TABLE", "# saved again\nBEGIN TABLE")
    assert compute_digest(tmp_path, [*LAKE, commented]) == original
    assert (
        compute_digest(tmp_path, [*LAKE, replace_text("tables/lake.tab", "18", "19")]) != original
    )


@needs_shared
@pytest.mark.parametrize(
    "source",
    [*sorted(SHARED.glob("faults/modflow/*")), SHARED / "data/freyberg_transient"],
    ids=lambda path: path.name,
)
def test_shared_simulations_give_the_heads_of_plain_mf6(tmp_path, source):
    simulator = load_simulator(source, model=None)
    directory = copy_writable(source, tmp_path / "model")
    control = next(directory.glob("*.oc")).read_text()
    expected = run_mf6(directory, re.search(r"(?i)HEAD\s+FILEOUT\s+(\S+)", control)[1])
    assert_allclose(simulator.run(simulator.original_field), expected, rtol=0, atol=1e-7)
    assert simulator.grid.crs == ("EPSG:26915" if source.name == "crs" else None)


@needs_shared
def test_a_lake_table_that_flopy_made_external(tmp_path):
    import flopy

    source = copy_writable(SHARED / "data/modflow_grids/refined", tmp_path / "source")
    lake_simulation = flopy.mf6.MFSimulation.load(sim_ws=source, verbosity_level=0)
    dis = lake_simulation.get_model().dis
    dis.delr, dis.delc = 500.0, 500.0
    lake_simulation.set_all_data_external()
    lake_simulation.write_simulation(silent=True)
    assert "TAB6" not in (source / "lakeex1b.lak").read_text().upper()
    simulator = load_simulator(source, model=None, dry_cells="water-table")
    heads = simulator.run(simulator.original_field)
    expected = run_mf6(source, "lakeex1b.hds")
    wet = expected > -1e29
    assert_allclose(heads[wet], expected[wet], rtol=0, atol=1e-7)
