"""Multipliers, against simulations whose numbers were multiplied before MODFLOW read them."""

import pickle
import shutil
import struct
from pathlib import Path

import flopy
import multiplied_site as site
import numpy as np
import pytest
from modflow_inputs import (
    FILES,
    SHAPE,
    SHARED_NPF,
    TVK,
    VARIANTS,
    K,
    add_file,
    add_time_series,
    encode_record,
    format_block,
    format_values,
    move_to_external_file,
    replace_text,
    run_mf6,
    set_k33,
    write_simulation,
)
from numpy.testing import assert_allclose, assert_array_equal
from test_modflow_grids import write_model

from ldps_engine import InputError
from ldps_engine.formats.modflow_inputs import ModflowInputs, get_sample_prefix
from ldps_export.core.toml_file import convert_tables
from ldps_export.simulators import ModflowSimulator
from ldps_export.simulators.modflow.multipliers import templates
from ldps_export.simulators.parameters import ParameterSection
from support.aquifers import needs_mf6

pytestmark = needs_mf6

FREYBERG = Path(__file__).parents[3] / "shared/data/freyberg_transient"
RECHARGE = np.arange(1.0, 13.0).reshape(1, 3, 4) / 1000
CELL_FACTORS = np.linspace(0.5, 1.6, 12).reshape(1, 3, 4)  # north first


def build_table(target, per="model", **keys):
    package, variable = target.split()
    return {"package": package, "variable": variable, "sd_ln": 0.3, "per": per, **keys}


def load_simulator(directory, tables=None, **keys):
    sections = convert_tables(tables or {}, dict[str, ParameterSection], directory)
    table = {"kind": "modflow6", "folder": ".", **keys}
    return convert_tables(table, ModflowSimulator, directory).load(parameters=sections)


def simulate_heads(simulator, **values):
    return simulator.run(simulator.original_field, values)


def add_package(file_type, text, name=""):
    path = f"{name or 'm'}.{file_type}"
    entry = f"{file_type.upper()}6 {path} {name}"
    return [replace_text("m.nam", "OC6", f"{entry}\nOC6"), add_file(path, text)]


def add_recharge(records, *options):
    text = format_block("OPTIONS", "READASARRAYS", *options) + format_block("PERIOD 1", records)
    return add_package("rch", text)


def format_recharge(values):
    return f"RECHARGE\nINTERNAL\n{format_values(values)}"


def add_recharge_series(*arrays):
    series = format_block("ATTRIBUTES", "NAME Rain", "METHOD linear", "SFAC 0.5")
    series += "".join(map(format_block, ("TIME 0", "TIME 11"), arrays))
    edits = add_recharge("RECHARGE TimeArraySeries RAIN", "TAS6 FILEIN m.tas")
    return [*edits, add_file("m.tas", series)]


def apply_export(simulator, directory, values):
    """Copy a sample's files into the simulation, and follow the printed instructions."""
    inputs = ModflowInputs.from_arrays(simulator.site_arrays, simulator.grid.shape)
    for name, content in inputs.render_files(values, get_sample_prefix(7)).items():
        (directory / name).write_bytes(content)
    lines = inputs.describe_replacements(get_sample_prefix(7))
    for title, old, new in zip(lines[::4], lines[1::4], lines[3::4], strict=True):
        name_file = directory / title.split()[1].rstrip(",")
        assert old.strip() in name_file.read_text()
        name_file.write_text(name_file.read_text().replace(old.strip(), new.strip(), 1))
    return inputs


def write_site(parent, get_factor=None):
    return write_simulation(parent, [lambda files: files.update(site.build_site_files(get_factor))])


@pytest.mark.parametrize("seed", range(5))
def test_random_multipliers_on_every_package_equal_edited_input(tmp_path, seed):
    rng = np.random.default_rng(seed)
    zones = rng.choice([2, 5, 9], site.SHAPE)  # north first
    zones[:, 0, 1] = zones[0, 3, 3] = 0
    directory = write_site(tmp_path / "original")
    np.savetxt(directory / "zones.txt", zones.reshape(-1, site.SHAPE[2]), "%d")
    # Over the seeds each target has each `per`. A second parameter multiplies some of them again.
    choices = [(target, options[seed % len(options)]) for target, options in site.TARGETS.items()]
    choices += [(t, rng.choice(site.TARGETS[t]).item()) for t in site.TARGETS if rng.random() < 0.5]
    tables = {
        f"p{index}": build_table(target, per, **({"zones": "zones.txt"} if per == "zone" else {}))
        for index, (target, per) in enumerate(choices)
    }
    simulator = pickle.loads(pickle.dumps(load_simulator(directory, tables)))
    assert [parameter.name for parameter in simulator.parameters] == list(tables)
    values = {p.name: rng.uniform(0.85, 1.15, p.shape) for p in simulator.parameters}

    def get_factor(target, period, cell):
        factor = 1
        for parameter in simulator.parameters:
            if f"{parameter.package} {parameter.variable}" != target:
                continue
            value, index = values[parameter.name], cell and tuple(np.subtract(cell, 1))
            match parameter.per:
                case "model":
                    factor *= value
                case "layer":
                    factor *= value[index[0]]
                case "period":
                    factor *= value[period - 1]
                case "zone":
                    factor *= dict(zip(parameter.labels, value, strict=True)).get(zones[index], 1)
                case "cell":
                    factor *= value[:, ::-1][index]
        return factor

    original, expected = run_mf6(directory), run_mf6(write_site(tmp_path / "edited", get_factor))
    assert np.abs(expected - original).max() > 0.01
    assert_allclose(simulate_heads(simulator), original, rtol=0, atol=1e-8)
    assert_allclose(simulate_heads(simulator, **values), expected, rtol=0, atol=1e-8)

    inputs = apply_export(simulator, directory, values)
    arrays = inputs.compute_npf_arrays(site.K[:, ::-1], simulator.ratios, values)
    kept_text = (directory / "m.npf").read_text().partition("k22\n")[0]
    lines = [
        f"{name}\nINTERNAL\n{' '.join(map(str, array[:, ::-1].flat))}\n"
        for name, array in arrays.items()
    ]
    (directory / "m.npf").write_text("".join([kept_text, *lines, "END GRIDDATA\n"]))
    assert_allclose(run_mf6(directory), expected, rtol=0, atol=1e-8)


def test_boundaries_are_mapped_and_fixed_inputs_are_listed(tmp_path):
    tables = {"sy": build_table("STO6 Sy"), "q": build_table("wel q", sd_ln=0)}
    simulator = load_simulator(write_site(tmp_path), tables)
    assert [(p.name, p.sd_ln) for p in simulator.parameters] == [("recharge", 0.25), ("sy", 0.3)]
    assert {"sto ss", "wel q", "npf k33", "sfr inflow", "lak bedleak"} < {*simulator.fixed_inputs}
    assert not {"sto sy", "rch recharge"} & {*simulator.fixed_inputs}
    cells = {
        name: (np.argwhere(array[:, ::-1]) + 1).tolist()
        for name, array in simulator.site_arrays.items()
        if name.startswith("boundary_")
    }
    assert cells["boundary_wel"] == [[1, 1, 3], [2, 2, 2], [2, 3, 4]]
    assert cells["boundary_sfr"] == list(map(list, site.REACHES))
    assert cells["boundary_hfb"] == [[2, 3, 3], [2, 3, 4]]
    assert cells["boundary_maw"] == [[1, 3, 2], [2, 3, 2]]
    assert "boundary_rch" not in cells


RECHARGE_ROWS = [(1, row + 1, column + 1, r) for (_, row, column), r in np.ndenumerate(RECHARGE)]
RECHARGE_FORMS = {
    "factor": add_recharge(f"recharge\ninternal factor 5D-1 iprn 3\n{format_values(2 * RECHARGE)}"),
    "factor_zero": add_recharge(f"RECHARGE\nINTERNAL FACTOR 0.0\n{format_values(RECHARGE, ',')}"),
    "external": [
        *add_recharge("# 100% rain\nRECHARGE ! m/d\r\nOPEN/CLOSE '../my data/r 1.txt' IPRN 1"),
        add_file("../my data/r 1.txt", format_values(RECHARGE)),
    ],
    "binary": [
        *add_recharge("RECHARGE\nOPEN/CLOSE r.bin FACTOR 2 (binary)"),
        add_file("r.bin", encode_record(RECHARGE / 2)),
    ],
    "auxiliary": add_recharge(
        f"share\nINTERNAL\n12*0.25\n{format_recharge(4 * RECHARGE)}",
        "AUXILIARY Share",
        "AUXMULTNAME share",
    ),
    "array_series": add_recharge_series(
        "CONSTANT 0", f"INTERNAL FACTOR 2\n{format_values(RECHARGE / (8.5 / 11))}"
    ),
    "binary_list": [
        *add_package(
            "rch",
            format_block("DIMENSIONS", "MAXBOUND 12")
            + format_block("PERIOD 1", "OPEN/CLOSE r.bin (BINARY)"),
        ),
        add_file("r.bin", b"".join(struct.pack("=3id", *row) for row in RECHARGE_ROWS)),
    ],
    "external_list": [
        *add_package(
            "rch",
            format_block("DIMENSIONS", "MAXBOUND 12")
            + format_block("PERIOD 1", "OPEN/CLOSE r.txt"),
        ),
        add_file(
            "r.txt", "".join("# cell\r\n{},{},{},{}d0 ! 5%\r\n".format(*r) for r in RECHARGE_ROWS)
        ),
    ],
}


@pytest.fixture(scope="module")
def recharged_heads(tmp_path_factory):
    """The heads with RECHARGE multiplied, by `per`."""
    return {
        per: run_mf6(
            write_simulation(tmp_path_factory.mktemp(per), add_recharge(format_recharge(values)))
        )
        for per, values in {"model": RECHARGE * 0.7, "cell": RECHARGE * CELL_FACTORS}.items()
    }


@pytest.mark.parametrize("per", ["model", "cell"])
@pytest.mark.parametrize("form", RECHARGE_FORMS)
def test_every_form_of_recharge_is_multiplied_and_exported(tmp_path, recharged_heads, form, per):
    directory = write_simulation(tmp_path, RECHARGE_FORMS[form])
    simulator = load_simulator(
        directory, {"recharge": {"sd_ln": 0.2, "per": per}} if per == "cell" else {}
    )
    (parameter,) = simulator.parameters
    value = np.broadcast_to(CELL_FACTORS[:, ::-1] if per == "cell" else 0.7, parameter.shape)
    assert_allclose(
        simulate_heads(simulator, recharge=value), recharged_heads[per], rtol=0, atol=1e-8
    )
    apply_export(simulator, directory, {"recharge": value})
    assert_allclose(run_mf6(directory), recharged_heads[per], rtol=0, atol=1e-8)


def test_rows_that_share_a_time_series_have_their_own_multipliers(tmp_path):
    two_wells = [
        *add_time_series("../common/pumping rates.ts"),
        replace_text("m.wel", "MAXBOUND 1", "MAXBOUND 2"),
        replace_text("m.wel", "2 3 4 rate", "2 3 4 rate\n1 2 2 Rate"),
        replace_text("../common/pumping rates.ts", "METHOD linear", "METHOD linear\nSFAC 2"),
    ]
    directory = write_simulation(tmp_path / "original", two_wells)
    simulator = load_simulator(
        directory, {"a": build_table("wel q", "layer"), "b": build_table("wel q", "period")}
    )
    values = {"a": [0.5, 1.5], "b": [0.8, 0.3]}
    mean_rate = 2 * (-5 - 25 * 8.5 / 11)  # over the last step, from time 6 to 11
    rows = f"2 3 4 {mean_rate * 1.5 * 0.3}\n1 2 2 {mean_rate * 0.5 * 0.3}"
    edits = [two_wells[-3], replace_text("m.wel", "2 3 4 -20", rows)]
    expected = run_mf6(write_simulation(tmp_path / "edited", edits))
    assert_allclose(simulate_heads(simulator, **values), expected, rtol=0, atol=1e-8)
    apply_export(simulator, directory, values)
    assert_allclose(run_mf6(directory), expected, rtol=0, atol=1e-8)


def test_an_exported_sample_with_series_can_be_multiplied_again(tmp_path):
    directory = write_simulation(tmp_path, RECHARGE_FORMS["array_series"] + add_time_series("q.ts"))
    tables = {"q": build_table("wel q")}
    expected = simulate_heads(load_simulator(directory, tables), recharge=0.25, q=0.64)
    for _ in range(2):
        apply_export(load_simulator(directory, tables), directory, {"recharge": 0.5, "q": 0.8})
    assert_allclose(run_mf6(directory), expected, rtol=0, atol=1e-8)


def test_an_array_that_a_period_omits_keeps_its_values(tmp_path):
    def add_evapotranspiration(second_period):
        first = "SURFACE\nCONSTANT 28\nRATE\nCONSTANT 0.002\nDEPTH\nCONSTANT 9"
        periods = format_block("PERIOD 1", first) + format_block("PERIOD 2", second_period)
        return add_package("evt", format_block("OPTIONS", "READASARRAYS") + periods)

    directory = write_simulation(tmp_path / "original", add_evapotranspiration("DEPTH\nCONSTANT 7"))
    edits = add_evapotranspiration("RATE\nCONSTANT 0.003\nDEPTH\nCONSTANT 7")
    actual = simulate_heads(
        load_simulator(directory, {"et": build_table("evta rate", "period")}), et=[0.1, 1.5]
    )
    assert_allclose(actual, run_mf6(write_simulation(tmp_path / "edited", edits)), atol=1e-8)


def test_grid_arrays_keep_their_cells_without_a_boundary(tmp_path):
    def set_well(rate):
        rates = format_block("PERIOD 1", f"Q\nINTERNAL\n23*3e30 {rate}")
        options = format_block("OPTIONS", "READARRAYGRID") + format_block(
            "DIMENSIONS", "MAXBOUND 1"
        )
        return [add_file("m.wel", options + rates)]

    simulator = load_simulator(
        write_simulation(tmp_path / "original", set_well(-20)), {"q": build_table("wel q")}
    )
    expected = run_mf6(write_simulation(tmp_path / "edited", set_well(-30)))
    assert_allclose(simulate_heads(simulator, q=1.5), expected, rtol=0, atol=1e-8)
    assert np.argwhere(simulator.site_arrays["boundary_wel"]).tolist() == [[1, 0, 3]]


@pytest.mark.parametrize(
    ("edits", "ratio"),
    [([], 0.01 / K), ([set_k33("")], 1), (VARIANTS["overk_included"], 0.01)],
    ids=["given", "absent", "k33overk"],
)
def test_k33_is_its_ratio_to_the_new_k_times_the_multiplier(tmp_path, edits, ratio):
    directory = write_simulation(tmp_path / "original", edits)
    simulator = load_simulator(directory, {"vertical": build_table("npf k33", "layer")})
    k, factors = K[:, :, ::-1], np.array([0.5, 3.0])
    k33 = k * ratio * factors[:, None, None]
    arrays = f"ICELLTYPE\nCONSTANT 1\nK\nINTERNAL\n{format_values(k)}\nK33\nINTERNAL"
    npf = format_block("GRIDDATA", arrays, format_values(k33))
    expected = run_mf6(write_simulation(tmp_path / "edited", [add_file("m.npf", npf)]))
    actual = simulator.run(np.log(k[:, ::-1]), {"vertical": factors})
    assert_allclose(actual, expected, rtol=0, atol=1e-8)
    inputs = ModflowInputs.from_arrays(simulator.site_arrays, SHAPE)
    exported = inputs.compute_npf_arrays(k[:, ::-1], simulator.ratios, {"vertical": factors})
    is_ratio = edits is VARIANTS["overk_included"]
    assert_allclose(exported["k33"][:, ::-1], k33 / k if is_ratio else k33)


SECOND_WELL = add_package("wel", FILES["m.wel"].replace("2 3 4 -20", "1 2 2 -8"), "Town")


@pytest.mark.parametrize(
    ("package", "rates", "fixed"),
    [
        ("wel", (-40, -16), ()),
        ("TOWN", (-20, -16), ("wel-1 q",)),
        ("wel-1", (-40, -8), ("town q",)),
    ],
)
def test_a_package_is_selected_by_type_or_by_name(tmp_path, package, rates, fixed):
    entries = FILES["m.nam"].partition("PACKAGES\n")[2].partition("\nEND")[0]
    include = move_to_external_file("m.nam", entries.replace("OC6", "WEL6 Town.wel Town\nOC6"), "p")
    directory = write_simulation(tmp_path / "original", SECOND_WELL + include)
    simulator = load_simulator(directory, {"q": build_table(f"{package} q")})
    edits = [
        replace_text("m.wel", "-20", str(rates[0])),
        replace_text("Town.wel", "-8", str(rates[1])),
    ]
    expected = run_mf6(write_simulation(tmp_path / "edited", SECOND_WELL + edits))
    assert_allclose(simulate_heads(simulator, q=2), expected, rtol=0, atol=1e-8)
    assert tuple(label for label in simulator.fixed_inputs if label.endswith(" q")) == fixed


@pytest.mark.parametrize(("package", "edited_model"), [("wel", "m"), ("N/wel", "n")])
def test_a_file_that_two_models_share_is_multiplied_in_one(tmp_path, package, edited_model):
    directory = write_simulation(tmp_path / "original", SHARED_NPF)
    simulator = load_simulator(directory, {"q": build_table(f"{package} q")}, model="m")
    edits = [
        replace_text(f"{edited_model}.nam", "m.wel", "double.wel"),
        add_file("double.wel", FILES["m.wel"].replace("-20", "-40")),
    ]
    expected = run_mf6(write_simulation(tmp_path / "edited", SHARED_NPF + edits))
    assert_allclose(simulate_heads(simulator, q=2), expected, rtol=0, atol=1e-8)


def test_multipliers_apply_to_the_simulations_of_all_outputs(tmp_path):
    pumping_test = replace_text("m.wel", "-20", "-60")
    directory = write_simulation(tmp_path / "ambient", add_recharge(format_recharge(RECHARGE)))
    other = write_simulation(
        tmp_path / "test", [*add_recharge(format_recharge(RECHARGE)), pumping_test]
    )
    simulator = load_simulator(
        directory, outputs=[{"name": "a"}, {"name": "b", "folder": str(other)}]
    )
    halved = add_recharge(format_recharge(RECHARGE / 2))
    expected = [
        run_mf6(write_simulation(tmp_path / "a", halved)),
        run_mf6(write_simulation(tmp_path / "b", [*halved, pumping_test])),
    ]
    assert_allclose(
        simulate_heads(simulator, recharge=0.5), np.concatenate(expected), rtol=0, atol=1e-8
    )


def test_a_transport_models_array_is_multiplied(tmp_path):
    def add_transport(porosity):
        packages = "DIS6 m.dis", "IC6 t.ic", "MST6 t.mst", "ADV6 t.adv", "SSM6 t.ssm", "OBS6 t.obs"
        return [
            replace_text("mfsim.nam", "END MODELS", "GWT6 t.nam t\nEND MODELS"),
            replace_text("mfsim.nam", "END EXCHANGES", "GWF6-GWT6 t.exg m t\nEND EXCHANGES"),
            replace_text("mfsim.nam", "m.ims m", "m.ims m\nIMS6 t.ims t"),
            add_file("t.ims", FILES["m.ims"]),
            add_file("t.exg", ""),
            add_file("t.nam", format_block("PACKAGES", *packages)),
            add_file("t.ic", format_block("GRIDDATA", "STRT\nINTERNAL\n12*100 12*0")),
            add_file("t.mst", format_block("GRIDDATA", f"POROSITY {porosity}")),
            add_file("t.adv", format_block("OPTIONS")),
            add_file("t.ssm", format_block("SOURCES")),
            add_file("t.obs", format_block("CONTINUOUS FILEOUT t.csv", "c CONCENTRATION 2 3 4")),
        ]

    edited = write_simulation(tmp_path / "edited", add_transport("\nINTERNAL\n12*0.1 12*0.05"))
    run_mf6(edited)
    simulator = load_simulator(
        write_simulation(tmp_path / "original", add_transport("\nCONSTANT 0.2")),
        {"porosity": build_table("mst porosity", "layer")},
        outputs=[{"name": "c", "observation": "c"}],
    )
    expected = np.loadtxt(edited / "t.csv", delimiter=",", skiprows=1)[-1, 1]
    assert_allclose(simulate_heads(simulator, porosity=[0.5, 0.25])[-1], expected, rtol=1e-7)
    assert abs(simulate_heads(simulator)[-1] / expected - 1) > 0.5


@pytest.mark.parametrize(
    ("values", "tables", "names", "is_listed"),
    [
        (RECHARGE, {"recharge": {"sd_ln": 0}}, [], True),
        (RECHARGE, {"rain": build_table("RCHA Recharge")}, ["rain"], False),
        (0 * RECHARGE, {}, [], False),
    ],
    ids=["fixed", "renamed", "zero"],
)
def test_the_default_recharge_parameter_is_omitted(tmp_path, values, tables, names, is_listed):
    simulator = load_simulator(
        write_simulation(tmp_path, add_recharge(format_recharge(values))), tables
    )
    assert [parameter.name for parameter in simulator.parameters] == names
    assert ("rch recharge" in simulator.fixed_inputs) == is_listed
    assert ("input_text" in simulator.site_arrays) == bool(names)


def test_input_over_the_limit_is_rejected_unless_only_the_default_needs_it(tmp_path, monkeypatch):
    monkeypatch.setattr(templates, "MAX_TEMPLATE_BYTES", 50)
    directory = write_simulation(tmp_path, add_recharge(format_recharge(RECHARGE)))
    with pytest.raises(InputError, match=r"parameters.recharge.*exceeds"):
        load_simulator(directory, {"recharge": {"sd_ln": 0.25}})
    with pytest.warns(UserWarning, match="recharge is held fixed"):
        simulator = load_simulator(directory)
    assert (simulator.parameters, "rch recharge" in simulator.fixed_inputs) == ((), True)


@pytest.mark.parametrize("grid_type", ["disv", "bare"])
def test_cells_of_an_unstructured_grid_are_in_modflows_order(tmp_path, grid_type):
    model = write_model(tmp_path, grid_type, K)
    shape = (2, 12) if grid_type == "disv" else (1, 24)
    np.save(tmp_path / "zones.npy", np.arange(24).reshape(shape) % 3)  # the well is in zone 2
    tables = {
        "q": build_table("wel q", "zone", zones="zones.npy"),
        "k33": build_table("npf k33", "cell"),
    }
    factors = np.linspace(0.2, 3, 24)
    actual = simulate_heads(
        load_simulator(tmp_path, tables), q=[3, 0.5], k33=factors.reshape(shape)
    )
    cell = model.wel.stress_period_data.get_data(0)["cellid"][0]
    model.wel.stress_period_data = {0: [(cell, -10.0)]}
    model.npf.k33 = (0.1 * K.ravel() * factors).reshape(shape).squeeze()
    model.simulation.write_simulation(silent=True)
    assert_allclose(actual, run_mf6(tmp_path), rtol=0, atol=1e-6)


def test_k33_of_stacked_disu_cells_is_listed_as_fixed(tmp_path):
    write_model(tmp_path, "bare", K)
    assert "npf k33" in load_simulator(tmp_path).fixed_inputs


STEADY_STORAGE = add_package(
    "sto",
    format_block("GRIDDATA", "ICONVERT\nCONSTANT 0\nSS\nCONSTANT 1e-5")
    + format_block("PERIOD 1", "STEADY-STATE"),
)


@pytest.mark.parametrize(
    ("edits", "table", "message"),
    [
        ([], {"sd_ln": 0.3}, "needs its `package` and its `variable`"),
        ([], build_table("riv cond"), "no package 'riv'; it has ic, npf, chd, wel"),
        ([], build_table("wel rate"), "no real-valued variable 'rate'; it has q"),
        ([], build_table("npf icelltype"), "no real-valued variable 'icelltype'"),
        ([], build_table("npf k"), "K is the unknown field"),
        ([], build_table("dis top"), "geometry"),
        ([], build_table("npf angle1"), "would have no effect"),
        ([], build_table("npf k33", "period"), "is given in GRIDDATA"),
        ([], build_table("wel q", sd_ln=0, geometric_mean=2), "`geometric_mean` must be 1"),
        ([replace_text("m.wel", "-20", "0")], build_table("wel q"), "no Q other than 0"),
        (TVK, build_table("npf k33"), "TVK or TVS package replaces K33"),
        (STEADY_STORAGE, build_table("sto ss"), "every stress period is steady"),
        (VARIANTS["nested_lake_table"], build_table("lak rainfall", "cell"), "rows have no cell"),
        (RECHARGE_FORMS["factor"], build_table("rch recharge", "layer"), "without layers"),
        (add_package("wel", FILES["m.wel"], "wel"), build_table("wel q"), 'write "wel6".*"wel-2"'),
    ],
)
def test_a_parameter_that_cannot_be_applied_is_rejected(tmp_path, edits, table, message):
    with pytest.raises(InputError, match=f"`parameters.x`.*{message}"):
        load_simulator(write_simulation(tmp_path, edits), {"x": table})


@pytest.mark.skipif(not FREYBERG.exists(), reason="needs shared/data/freyberg_transient")
def test_an_exported_sample_scales_modflows_own_budget(tmp_path):
    tables = {"sy": build_table("sto sy"), "pumping": build_table("wel q", "period")}
    simulator = load_simulator(FREYBERG, tables)
    values = {"recharge": 0.8, "sy": 1.3, "pumping": np.linspace(0.5, 1, 25)}
    budgets = []
    for name in ("original", "exported"):
        directory = shutil.copytree(FREYBERG, tmp_path / name, copy_function=shutil.copyfile)
        directory.chmod(0o755)
        if name == "exported":
            apply_export(simulator, directory, values)
        heads = run_mf6(directory, "freyberg6_freyberg.hds")
        budgets.append(flopy.utils.Mf6ListBudget(directory / "freyberg6.lst").get_incremental())
    original, exported = budgets
    assert_allclose(exported["RCHA_IN"], 0.8 * original["RCHA_IN"], rtol=1e-5)
    assert_allclose(exported["WEL_OUT"], values["pumping"] * original["WEL_OUT"], rtol=1e-5)
    assert_array_equal(simulate_heads(simulator, **values), heads)
