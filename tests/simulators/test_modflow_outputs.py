"""Outputs with a time axis, and those from OBS files, against FloPy's readers."""

import datetime
import shutil
from pathlib import Path

import flopy
import msgspec
import numpy as np
import pytest
from modflow_inputs import (
    K,
    add_file,
    add_option,
    add_package,
    format_block,
    replace_text,
    run_mf6,
    write_simulation,
)
from numpy.testing import assert_allclose, assert_array_equal

from ldps_engine import InputError
from ldps_engine.model.manifest import Clock
from ldps_export.core.toml_file import convert_tables
from ldps_export.simulators import RunDry, Simulator
from ldps_export.simulators.modflow.timing import INITIAL_STEP, Timing
from ldps_export.simulators.parameters import ParameterSection
from support.aquifers import needs_mf6

pytestmark = needs_mf6

FREYBERG = Path(__file__).parents[3] / "shared/data/freyberg_transient"
FIELD = np.log(K[:, ::-1])
ALL_HEADS = {"name": "head", "periods": "all"}


def format_obs(result_file, *lines):
    continuous = format_block(f"CONTINUOUS FILEOUT {result_file}", *lines)
    return format_block("OPTIONS", "DIGITS 15") + continuous


def add_storage(*states):
    arrays = "ICONVERT\nCONSTANT 1\nSS\nCONSTANT 1e-4\nSY\nCONSTANT 0.02"
    periods = [format_block(f"PERIOD {i}", state) for i, state in enumerate(states, 1) if state]
    return add_package("STO", format_block("GRIDDATA", arrays), *periods)


# Three periods, whose steps end at 1, at 3 and 7, and at 12. The well starts in the second.
BASE = [
    replace_text("m.tdis", "NPER 2", "NPER 3"),
    replace_text("m.tdis", "10 2 1", "6 2 2\n5 1 1"),
    replace_text("m.oc", "LAST", "ALL"),
    replace_text("m.wel", "PERIOD 1", "PERIOD 2"),
    replace_text("m.ic", "CONSTANT 25", "CONSTANT 26"),
]
OBSERVED = [
    *BASE,
    *add_package("OBS", format_obs("m.csv", "Well-1 HEAD 1 2 3 # upper", "dd DRAWDOWN 1 2 3")),
    replace_text(
        "m.chd", "BEGIN DIM", format_block("OPTIONS", "OBS6 FILEIN chd.obs") + "BEGIN DIM"
    ),
    add_file("chd.obs", format_obs("chd.csv", "q CHD 1 1 1", "river CHD 1 1 1")),
    add_option("m.wel", "OBS6 FILEIN wel.obs"),
    add_file("wel.obs", format_obs("wel.csv", "Q WEL 2 3 4")),
]
TRANSPORT = [
    replace_text("mfsim.nam", "GWF6 m.nam m", "GWF6 m.nam m\nGWT6 t.nam t"),
    replace_text("mfsim.nam", "END EXCHANGES", "GWF6-GWT6 t.exg m t\nEND EXCHANGES"),
    replace_text("mfsim.nam", "m.ims m", "m.ims m\nIMS6 t.ims t"),
    add_file("t.exg", ""),
    add_file("t.nam", format_block("PACKAGES")),
    lambda files: files.update({"t.ims": files["m.ims"], "t.dis": files["m.dis"]}),
    replace_text("t.nam", "END", "DIS6 t.dis\nEND"),
    *add_package("IC", format_block("GRIDDATA", "STRT LAYERED\nCONSTANT 1\nCONSTANT 0"), model="t"),
    *add_package("MST", format_block("GRIDDATA", "POROSITY\nCONSTANT 0.01"), model="t"),
    *add_package("ADV", format_block("OPTIONS"), model="t"),
    *add_package("SSM", format_block("SOURCES"), model="t"),
    *add_package("OBS", format_obs("t.csv", "tracer CONCENTRATION 2 3 4"), model="t"),
]
PARTICLE_TRACKING = [
    replace_text("mfsim.nam", "GWF6 m.nam m", "GWF6 m.nam m\nPRT6 p.nam p"),
    replace_text("mfsim.nam", "END EXCHANGES", "GWF6-PRT6 p.exg m p\nEND EXCHANGES"),
    replace_text("mfsim.nam", "m.ims m", "m.ims m\nEMS6 p.ems p"),
    lambda files: files.update({"p.exg": "", "p.ems": "", "p.dis": files["m.dis"]}),
    add_file("p.nam", format_block("PACKAGES", "DIS6 p.dis")),
    *add_package("MIP", format_block("GRIDDATA", "POROSITY\nCONSTANT 0.1"), model="p"),
    *add_package(
        "PRP",
        format_block("OPTIONS", "EXIT_SOLVE_TOLERANCE 1e-5"),
        format_block("DIMENSIONS", "NRELEASEPTS 1"),
        format_block("PACKAGEDATA", "1 1 2 2 75 60 15"),
        format_block("PERIOD 1", "FIRST"),
        model="p",
    ),
    *add_package("OC", format_block("OPTIONS", "TRACKCSV FILEOUT p.csv"), model="p"),
]


def load_simulator(directory, *outputs, parameters=None, **keys):
    table = {"kind": "modflow6", "folder": str(directory), **keys}
    table |= {"outputs": list(outputs)} if outputs else {}
    return convert_tables(table, Simulator, Path()).load(parameters=parameters or {})


def run_outputs(simulator):
    return simulator.state_layout.split(simulator.run(simulator.original_field))


def read_heads(directory, name="m.hds"):
    """Run plain mf6. Return the saved times, and their heads with row 0 in the south."""
    run_mf6(directory, name)
    with flopy.utils.HeadFile(directory / name) as file:
        return np.array(file.get_times()), file.get_alldata()[:, :, ::-1]


def read_observation(path, name):
    return flopy.utils.Mf6Obs(path, isBinary=False).get_data()[name]


def test_transient_heads_start_with_the_initial_heads(tmp_path):
    directory = write_simulation(tmp_path, [*BASE, *add_storage()])
    outputs = ALL_HEADS, {"name": "late", "periods": [2, 3]}, {"name": "first", "period": 1}
    drawdown = {"name": "drawdown", "periods": [2], "drawdown_from": "first"}
    simulator = load_simulator(directory, *outputs, drawdown)
    _, expected = read_heads(directory)
    times = [output.times for output in simulator.outputs]
    assert times == [(0, 1, 3, 7, 12), (1, 3, 7, 12), (), (1, 3, 7)]
    heads, late, first, drawdown = run_outputs(simulator)
    assert_array_equal(heads[0], 26)
    for actual in heads[1:], late:
        assert_allclose(actual, expected, atol=1e-8)
    assert_allclose(first, expected[:1], atol=1e-8)
    assert_allclose(drawdown, expected[0] - expected[:3], atol=1e-8)


def test_steady_heads_hold_throughout_their_period(tmp_path):
    storage = add_storage("STEADY-STATE", "TRANSIENT", "STEADY-STATE")
    directory = write_simulation(tmp_path, [*BASE, *storage])
    simulator = load_simulator(directory, ALL_HEADS)
    expected = read_heads(directory)[1][:, 1, 0, 3]
    heads = run_outputs(simulator)[0][:, 1, 0, 3]
    actual = np.interp([0, 0.5, 1, 3, 7, 7.01, 12], simulator.outputs[0].times, heads)
    assert abs(expected[3] - expected[2]) > 0.1
    assert_allclose(actual, expected[[0, 0, 0, 1, 2, 3, 3]], atol=1e-8)


def test_every_time_axis_increases_and_holds_the_end_of_each_step():
    generator = np.random.default_rng(0)
    for _ in range(100):
        is_steady = generator.random(generator.integers(1, 6)) < 0.5
        lengths = np.where(is_steady, generator.integers(0, 3, len(is_steady)), 2.5)
        counts = np.where(lengths > 0, generator.integers(1, 4, len(lengths)), 1)
        rows = [f"{length} {count} 1" for length, count in zip(lengths, counts, strict=True)]
        timing = Timing(
            (
                format_block("DIMENSIONS", f"NPER {len(rows)}") + format_block("PERIODDATA", *rows)
            ).encode()
        )
        periods, steady_periods = range(1, len(rows) + 1), set(np.flatnonzero(is_steady) + 1)
        times = list(timing.build_time_axis(periods, steady_periods, INITIAL_STEP))
        assert times[0] == 0 and (np.diff(times) > 0).all()
        ends = np.cumsum(np.repeat(lengths / counts, counts))
        assert np.abs(np.subtract.outer(ends, times)).min(axis=1).max() < 1e-12


def test_adaptive_steps_are_interpolated_to_those_of_tdis(tmp_path):
    ats = format_block("DIMENSIONS", "MAXATS 2")
    ats += format_block("PERIODDATA", "2 0.3 0.01 2 1.7 2", "3 1 0.01 2 2 2")
    edits = [add_option("m.tdis", "ATS6 FILEIN m.ats"), add_file("m.ats", ats)]
    directory = write_simulation(tmp_path, [*OBSERVED, *add_storage(), *edits])
    with pytest.warns(UserWarning, match="only the end of stress period 3"):
        simulator = load_simulator(directory, ALL_HEADS, {"name": "a", "observation": "well-1"})
    times, expected = read_heads(directory)
    assert np.abs(times - 3).min() > 0.01
    expected = np.interp([1, 3, 7, 12], times, expected[:, 0, 1, 2])
    heads, observed = run_outputs(simulator)
    assert_allclose([heads[1:, 0, 1, 2], observed.ravel()], [expected, expected], atol=1e-8)
    early = load_simulator(directory, {"name": "head", "periods": [1, 2]})
    assert_array_equal(run_outputs(early)[0], heads[:4])


def test_series_of_two_simulations_give_a_drawdown(tmp_path):
    edits = [*BASE, *add_storage()]
    ambient = write_simulation(tmp_path / "a", edits)
    pumped = write_simulation(tmp_path / "b", [*edits, replace_text("m.wel", "-20", "-35")])
    test = {"name": "test", "periods": "all", "folder": str(pumped), "drawdown_from": "head"}
    drawdown = run_outputs(load_simulator(ambient, ALL_HEADS, test))[1]
    assert_allclose(drawdown[1:], read_heads(ambient)[1] - read_heads(pumped)[1], atol=1e-8)


def test_observations_equal_those_of_plain_mf6(tmp_path):
    directory = write_simulation(tmp_path, [*OBSERVED, *add_storage(), *TRANSPORT])
    simulator = load_simulator(
        directory,
        {"name": "head", "observation": "WELL-1"},
        {"name": "river", "observation": "River"},
        {"name": "rate", "observation": "wel.obs:q", "periods": [3]},
        {"name": "drawdown", "observation": "dd", "time": 3},
        {"name": "tracer", "observation": "tracer"},
    )
    assert [(o.units, o.natural_zero, o.times, o.is_spatial) for o in simulator.outputs] == [
        ("m", False, (1, 3, 7, 12), False),
        ("m3/d", True, (0, 1, 3, 7, 12), False),
        ("m3/d", True, (7, 12), False),
        ("m", True, (), False),
        ("1", True, (1, 3, 7, 12), False),
    ]
    run_mf6(directory)
    expected = [
        read_observation(directory / "m.csv", "WELL-1"),
        read_observation(directory / "chd.csv", "RIVER")[[0, 0, 1, 2, 3]],
        [-20, -20],
        read_observation(directory / "m.csv", "DD")[[1]],
        read_observation(directory / "t.csv", "TRACER"),
    ]
    assert np.ptp(expected[-1]) > 1e-3
    assert_allclose(simulator.run(FIELD), np.concatenate(expected), rtol=1e-9)


def test_an_observation_of_a_single_step_is_a_scalar_at_full_precision(tmp_path):
    obs = format_obs("m.csv", "a HEAD 2 3 4").replace("DIGITS 15", "DIGITS 2")
    edits = [replace_text("m.tdis", "NPER 2", "NPER 1"), replace_text("m.tdis", "10 2 1\n", "")]
    directory = write_simulation(tmp_path, [*edits, *add_package("OBS", obs)])
    simulator = load_simulator(directory, {"name": "a", "observation": "a"})
    assert simulator.outputs[0].times == ()
    assert_allclose(simulator.run(FIELD), [run_mf6(directory)[1, 0, 3]], rtol=1e-12)


@pytest.mark.parametrize(("option", "name"), [("", "dd"), ("NEWTON", "dd"), ("NEWTON", "well-1")])
def test_an_observation_in_a_dry_cell_makes_a_dry_run(tmp_path, option, name):
    bottoms = "INTERNAL\n10 10 10 10\n10 10 25.5 10\n10 10 10 10"
    edits = [*OBSERVED, add_option("m.nam", option), replace_text("m.dis", "CONSTANT 10", bottoms)]
    simulator = load_simulator(
        write_simulation(tmp_path, edits), {"name": "a", "observation": name}
    )
    with pytest.raises(RunDry):
        simulator.run(FIELD)


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ({"observation": "gauge"}, "'gauge', but the OBS files define q, river, Q, Well-1, dd"),
        ({"observation": "q"}, "several definitions: write one of chd.obs:q, wel.obs:Q"),
        ({"observation": "wel.obs:q"}, r"outputs\[1\].* has no value in stress period 1"),
        ({"observation": "dd", "drawdown_from": "head"}, "applies to heads"),
        ({"periods": [1, 3]}, "expected consecutive"),
        ({"periods": [3, 4]}, "last stress period is 3"),
        ({"periods": "all", "time": 3}, "not both"),
        ({"period": 2, "drawdown_from": "head"}, "which has other times"),
    ],
)
def test_an_invalid_output_is_rejected_with_its_cause(tmp_path, output, message):
    with pytest.raises((InputError, msgspec.ValidationError), match=message):
        load_simulator(write_simulation(tmp_path, OBSERVED), ALL_HEADS, {"name": "a", **output})


def test_a_multiplier_applies_to_every_simulation(tmp_path):
    edits = [*BASE, *add_storage()]
    ambient = write_simulation(tmp_path / "a", edits)
    pumped = write_simulation(tmp_path / "b", [*edits, replace_text("m.wel", "-20", "-40")])
    outputs = {"name": "test", "folder": str(pumped)}, ALL_HEADS
    simulator = load_simulator(ambient, *outputs, parameters={"q": ParameterSection(1, "wel", "q")})
    test, _ = simulator.state_layout.split(simulator.run(FIELD, {"q": 0.5}))
    _, heads = simulator.state_layout.split(simulator.run(FIELD, {"q": 2}))
    assert_allclose(test[0], run_mf6(ambient), atol=1e-8)
    assert_allclose(heads[-1], run_mf6(pumped), atol=1e-8)


@pytest.mark.parametrize("package", ["ic", "m/ic"])
def test_a_multiplier_on_initial_heads_is_rejected_if_an_output_holds_them(tmp_path, package):
    directory = write_simulation(tmp_path, [*BASE, *add_storage()])
    parameters = {"h": ParameterSection(1, package, "strt")}
    with pytest.raises(InputError, match="multiplies STRT, which an output holds at time 0"):
        load_simulator(directory, ALL_HEADS, parameters=parameters)


def test_a_simulation_with_particle_tracking_loads(tmp_path):
    directory = write_simulation(tmp_path, [*BASE, *PARTICLE_TRACKING])
    [heads] = run_outputs(load_simulator(directory, {"name": "head", "period": 2}))
    assert_allclose(heads[0], read_heads(directory)[1][2], atol=1e-8)
    with pytest.raises(InputError, match=r"no package 'riv'; it has .*p/prp"):
        load_simulator(directory, parameters={"c": ParameterSection(1, "riv", "cond")})


def test_each_selection_has_its_own_identity(tmp_path):
    directory = write_simulation(tmp_path, OBSERVED)
    outputs = {}, {"periods": [3]}, {"observation": "dd"}, {"observation": "well-1"}
    identities = [
        msgspec.json.encode(load_simulator(directory, {"name": "a", **output}).identity)
        for output in outputs
    ]
    assert len(set(identities)) == len(outputs)
    assert identities[0].endswith(b',[[0,[3,null],null]],"discard"]')  # as in stored runs


def test_the_clock_comes_from_tdis_or_from_the_start_date(tmp_path):
    def load_clock(tdis_date, **keys):
        directory = write_simulation(
            tmp_path, [add_option("m.tdis", f"START_DATE_TIME {tdis_date}")]
        )
        return load_simulator(directory, ALL_HEADS, **keys).clock

    assert load_clock("2015-12-31t06:00:00") == Clock("d", "2015-12-31T06:00:00")
    with pytest.warns(UserWarning, match="'1-2-1970', which is not in ISO 8601"):
        assert load_clock("1-2-1970") == Clock("d")
    start_date = datetime.date(2020, 3, 1)
    assert load_clock("1-2-1970", start_date=start_date) == Clock("d", "2020-03-01T00:00:00")
    with pytest.raises(msgspec.ValidationError, match="`start_date` is '1/3/2020'"):
        load_clock("2015-12-31", start_date="1/3/2020")


@pytest.mark.skipif(not FREYBERG.exists(), reason="needs ../shared/data/freyberg_transient")
def test_freyberg_gives_the_heads_and_gauge_flows_of_plain_mf6(tmp_path):
    simulator = load_simulator(FREYBERG, ALL_HEADS, {"name": "gauge", "observation": "gage-1"})
    directory = shutil.copytree(FREYBERG, tmp_path / "model", copy_function=shutil.copyfile)
    directory.chmod(0o755)
    times, expected = read_heads(directory, "freyberg6_freyberg.hds")
    heads, gauge = run_outputs(simulator)
    assert [output.times for output in simulator.outputs] == [(0, *times)] * 2
    assert_allclose(heads[1:], np.where(expected < 1e30, expected, np.nan), atol=1e-7)
    assert_allclose(gauge.ravel()[1:], read_observation(directory / "sfr.csv", "GAGE-1"), rtol=1e-8)


def test_an_output_of_one_time_records_when_it_applies(tmp_path):
    directory = write_simulation(tmp_path, BASE + add_storage("STEADY-STATE", "TRANSIENT"))
    outputs = {"name": "final"}, {"name": "steady", "period": 1}, {"name": "early", "time": 3}
    simulator = load_simulator(directory, *outputs, ALL_HEADS)
    assert [output.time_span for output in simulator.outputs] == [(12, 12), (0, 1), (3, 3), None]


def test_the_output_of_one_steady_period_applies_at_any_time(tmp_path):
    edits = [replace_text("m.tdis", "NPER 2", "NPER 1"), replace_text("m.tdis", "\n10 2 1", "")]
    assert load_simulator(write_simulation(tmp_path, edits)).outputs[0].time_span is None
