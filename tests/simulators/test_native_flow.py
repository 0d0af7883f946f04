"""MODFLOW simulations as flow problems, against mf6 and finite differences."""

import pickle

import pytest
from modflow_inputs import (
    VARIANTS,
    add_file,
    add_option,
    add_package,
    format_block,
    replace_text,
    set_k33,
    write_simulation,
)
from msgspec import structs

from bench.sites.native_flow import compute_gradient_error, draw_thetas
from bench.sites.random_simulations import RandomSimulation
from ldps_engine.flow_solver import FlowSolver
from ldps_export.simulators import ModflowSimulator, ParameterSection
from ldps_export.simulators.base import UnsupportedFlow
from ldps_export.simulators.flow_comparison import compare_flow
from ldps_export.simulators.modflow.outputs import OutputSection
from support.aquifers import MF6, needs_mf6

pytestmark = needs_mf6

OBSERVED = {"outputs": (OutputSection("reading", observation="reading"),)}


def load_simulator(directory, edits=(), parameters=None, **settings):
    section = ModflowSimulator(write_simulation(directory, edits), "m", **settings)
    return section.load(parameters=parameters or {})


def compare_draws(simulator, problem=None):
    problem = problem or simulator.build_flow_problem()
    return compare_flow(simulator, problem, draw_thetas(simulator, 3))


def add_observation(file, definition):
    text = format_block("CONTINUOUS FILEOUT readings.csv", f"reading {definition}")
    return [add_option(file, "OBS6 FILEIN m.obs"), add_file("m.obs", text)]


def add_stream(*settings, option=""):
    return add_package(
        "SFR",
        format_block("OPTIONS", "TIME_CONVERSION 86400", option),
        format_block("DIMENSIONS", "NREACHES 1"),
        format_block("PACKAGEDATA", "1 1 2 2 50 2 0.001 24 0.5 0.1 0.03 0 1 0"),
        format_block("CONNECTIONDATA", "1"),
        format_block("PERIOD 1", "1 INFLOW 100", *settings),
    )


@pytest.mark.parametrize("seed", range(6))  # each grid type in each formulation
def test_a_random_simulation_matches_modflow_and_finite_differences(tmp_path, seed):
    simulator = RandomSimulation(seed, tmp_path).load()
    problem, thetas = simulator.build_flow_problem(), draw_thetas(simulator, 3)
    comparison = compare_flow(simulator, problem, thetas)
    assert (comparison.mismatch, comparison.draw_count) == (None, 3)
    assert 0 < comparison.head_error < 1e-4
    assert 0 < comparison.flow_error < 1e-3
    assert compute_gradient_error(simulator, problem, thetas) < 1e-3


@pytest.mark.parametrize("variant", ["packages_included", "nested_time_series", "second_solution"])
def test_any_arrangement_of_files_matches_modflow(tmp_path, variant):
    simulator = load_simulator(tmp_path, VARIANTS[variant])
    assert compare_draws(pickle.loads(pickle.dumps(simulator))).mismatch is None


def test_a_drawdown_between_two_simulations_matches_modflow(tmp_path):
    other = write_simulation(tmp_path / "test", [replace_text("m.wel", "-20", "-50")])
    outputs = (
        OutputSection("drawdown", folder=other, drawdown_from="ambient", periods="all"),
        OutputSection("ambient", period=1),
    )
    parameters = {"pumping": ParameterSection(0.2, "wel", "q", per="period")}
    simulator = load_simulator(tmp_path, parameters=parameters, outputs=outputs)
    assert compare_draws(simulator).mismatch is None


UNSUPPORTED = {
    "package LAK": (VARIANTS["nested_lake_table"], {}),
    "exchange GWF6-GWF6": (VARIANTS["shared_npf"], {}),
    "option REWET of NPF": (VARIANTS["rewetting"], {}),
    "option THICKSTRT of NPF": (VARIANTS["thickstrt_included"], {}),
    "option TVK6 of NPF": (VARIANTS["tvk"], {}),
    "option XT3D of NPF": ([add_option("m.npf", "XT3D")], {}),
    "option VARIABLECV of NPF": ([add_option("m.npf", "VARIABLECV")], {}),
    "option PERCHED of NPF": ([add_option("m.npf", "PERCHED")], {}),
    "option MOVER of WEL": ([add_option("m.wel", "MOVER")], {}),
    "array ANGLE2": (
        [set_k33("\nCONSTANT 1\n".join(["K22", "K33", "ANGLE1", "ANGLE2", "ANGLE3", ""]))],
        {},
    ),
    "parameter on ANGLE1": (
        VARIANTS["anisotropy"],
        {"parameters": {"angle": ParameterSection(0.1, "npf", "angle1")}},
    ),
    "adaptive time steps": (
        [
            add_option("m.tdis", "ATS6 FILEIN m.ats"),
            add_file(
                "m.ats",
                format_block("DIMENSIONS", "MAXATS 1") + format_block("PERIODDATA", "2 5 1 10 2 5"),
            ),
        ],
        {},
    ),
    "option STORAGE of SFR": (add_stream(option="STORAGE"), {}),
    "EVAPORATION in SFR": (add_stream("1 EVAPORATION 0.01"), {}),
    "STATUS of SIMPLE": (add_stream("1 STATUS SIMPLE", "1 STAGE 25"), {}),
    "RUNOFF or RAINFALL": (
        add_stream("1 RUNOFF 5", "1 RAINFALL 0.01"),
        {"parameters": {"runoff": ParameterSection(0.1, "sfr", "runoff")}},
    ),
    "'reading' of the type STAGE": (add_stream() + add_observation("m.sfr", "stage 1"), OBSERVED),
}


@pytest.mark.parametrize("reason", UNSUPPORTED)
def test_an_unsupported_feature_is_named(tmp_path, reason):
    edits, settings = UNSUPPORTED[reason]
    simulator = load_simulator(tmp_path, edits, **settings)
    with pytest.raises(UnsupportedFlow, match=reason):
        simulator.build_flow_problem()


def test_a_missing_library_is_named(tmp_path):
    wrapper = tmp_path / "bin" / "mf6"
    wrapper.parent.mkdir()
    wrapper.write_text(f'#!/bin/sh\nexec "{MF6}"\n')
    wrapper.chmod(0o755)
    simulator = load_simulator(tmp_path, executable=str(wrapper))
    with pytest.raises(UnsupportedFlow, match=r"libmf6, which reads the simulation, is not in"):
        simulator.build_flow_problem()
    (wrapper.parent / "libmf6.so").write_text("not a library")
    with pytest.raises(UnsupportedFlow, match=r"libmf6.so cannot read the simulation"):
        simulator.build_flow_problem()


def test_loose_closure_criteria_are_no_mismatch(tmp_path):
    edits = [replace_text("m.ims", "1e-10", "1"), replace_text("m.ims", "1e-11", "1")]
    simulator = load_simulator(tmp_path, edits)
    [loose, tight] = (
        item.run(simulator.original_field) for item in (simulator, simulator.list_references()[0])
    )
    assert abs(loose - tight).max() > 1e-3
    assert compare_draws(simulator).mismatch is None


def scale_readouts(problem, factor):
    readouts = (structs.replace(item, weight=factor * item.weight) for item in problem.readouts)
    return structs.replace(problem, readouts=tuple(readouts))


def test_other_heads_are_a_mismatch(tmp_path):
    simulator = load_simulator(tmp_path)
    problem = scale_readouts(simulator.build_flow_problem(), 1.0001)
    assert "'head' of the flow solver differs" in compare_draws(simulator, problem).mismatch


def test_other_flows_are_a_mismatch(tmp_path):
    simulator = load_simulator(tmp_path, add_observation("m.wel", "wel 2 3 4"), **OBSERVED)
    comparison = compare_draws(simulator, scale_readouts(simulator.build_flow_problem(), 1.01))
    assert "0.01 of the inflow" in comparison.mismatch


def test_a_flow_far_below_the_inflow_is_compared_with_its_own_magnitude(tmp_path):
    edits = [
        replace_text("m.wel", "MAXBOUND 1", "MAXBOUND 2"),
        replace_text("m.wel", "2 3 4 -20", "2 3 4 -20\n2 2 2 -0.005"),
        *add_observation("m.wel", "wel 2 2 2"),
    ]
    simulator = load_simulator(tmp_path, edits, **OBSERVED)
    assert compare_draws(simulator).mismatch is None
    problem = scale_readouts(simulator.build_flow_problem(), -1)
    assert "'reading' of the flow solver differs" in compare_draws(simulator, problem).mismatch


def test_draws_that_are_dry_in_both_are_no_evidence(tmp_path):
    wet = load_simulator(tmp_path / "wet")
    dry = load_simulator(tmp_path / "dry", [replace_text("m.wel", "2 3 4 -20", "1 3 4 -2000")])
    dry_problem = dry.build_flow_problem()
    assert set(FlowSolver(dry_problem).solve(draw_thetas(dry, 3)).status) == {"dry"}
    assert "only 0 of 3 draws" in compare_draws(dry, dry_problem).mismatch
    assert "flow solver has dry cells" in compare_draws(wet, dry_problem).mismatch
    assert "simulator has dry cells" in compare_draws(dry, wet.build_flow_problem()).mismatch
