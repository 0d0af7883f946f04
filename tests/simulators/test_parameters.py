"""Parameter tables, and the arguments, scalars and series of Python simulators."""

import datetime
from textwrap import dedent

import msgspec
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ldps_engine import InputError
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Clock, Field, Parameter
from ldps_export.core.toml_file import convert_tables
from ldps_export.simulators import Simulator
from ldps_export.simulators.parameters import ParameterSection
from support.mesh_factories import make_triangular_grid

GRID = Grid(4, 3, 1.0, 2.0, layers=2)
FIELD = np.arange(24.0).reshape(GRID.shape) / 10
ZONES = np.arange(24).reshape(GRID.shape) % 5 * 2
PUMPING = {"pumping": {"sd_ln": 0.3, "geometric_mean": 100}}


def load_simulator(directory, source, tables=None, grid=GRID, **keys):
    (directory / "flow.py").write_text(dedent(source))
    table = {"kind": "python", "file": "flow.py", "function": "solve", **keys}
    sections = convert_tables(tables or {}, dict[str, ParameterSection], directory)
    return convert_tables(table, Simulator, directory).load(grid, Field(), None, sections)


def test_values_are_passed_by_keyword_and_default_to_their_geometric_means(tmp_path):
    source = """
        def solve(log_k, *, pumping, datum, leakage, porosity):
            assert type(pumping) is float
            porosity += 1
            return pumping * log_k + datum + leakage[:, None, None] * porosity
    """
    tables = PUMPING | {
        "datum": {"sd_ln": 0, "geometric_mean": 7},
        "leakage": {"sd_ln": 0.1, "per": "layer"},
        "porosity": {"sd_ln": 0.2, "geometric_mean": 0.25, "per": "cell"},
    }
    simulator = load_simulator(tmp_path, source, tables)
    assert simulator.parameters == (
        Parameter("pumping", 0.3, 100),
        Parameter("leakage", 0.1, per="layer", shape=(2,), labels=(1, 2)),
        Parameter("porosity", 0.2, 0.25, "cell", GRID.shape),
    )
    assert simulator.fixed_inputs == ("datum",)
    assert_allclose(simulator.run(FIELD), 100 * FIELD + 7 + 1.25)
    actual = simulator.run(FIELD, {"pumping": 3, "leakage": [2, 5], "porosity": FIELD + 1})
    assert_allclose(actual, 3 * FIELD + 7 + np.reshape([2, 5], (2, 1, 1)) * (FIELD + 2))


def test_the_identity_covers_keywords_and_fixed_values_but_not_priors(tmp_path):
    tables = [
        {},
        *({"q": {"sd_ln": sd, "geometric_mean": mean}} for sd in (0, 1) for mean in (1, 2)),
    ]
    source = "def solve(y, q=5): return q * y"
    identities = [
        msgspec.json.encode(load_simulator(tmp_path, source, table).identity) for table in tables
    ]
    assert len(set(identities[:4])) == 4
    assert identities[3] == identities[4]


def test_scalars_series_and_fields_with_times_are_joined_in_order(tmp_path):
    source = """
        import numpy as np
        def solve(y):
            return {"total": y.sum(), "gauge": [1, 2, 3], "top": [y[0], -y[0]], "head": [y, 2 * y]}
    """
    outputs = [
        {"name": "head", "times": [0, 2.5]},
        {"name": "total", "shape": []},
        {"name": "gauge", "shape": [], "times": [1, 2, 4]},
        {"name": "top", "layers": 1, "times": [1, 2]},
    ]
    start_date = datetime.date(2024, 1, 31)
    simulator = load_simulator(
        tmp_path, source, outputs=outputs, time_units="d", start_date=start_date
    )
    assert simulator.clock == Clock("d", "2024-01-31T00:00:00")
    assert [output.is_spatial for output in simulator.outputs] == [True, False, False, True]
    assert simulator.outputs[2].times == (1, 2, 4)
    blocks = [FIELD, 2 * FIELD, FIELD.sum(), [1, 2, 3], FIELD[0], -FIELD[0]]
    assert_array_equal(simulator.run(FIELD), np.concatenate(list(map(np.ravel, blocks))))


def test_a_function_on_a_mesh_gets_layers_by_cells(tmp_path):
    grid = make_triangular_grid()
    source = (
        f"def solve(y, s):\n assert y.shape == s.shape == {(grid.layers, grid.nx)}\n return y * s"
    )
    simulator = load_simulator(tmp_path, source, {"s": {"sd_ln": 1, "per": "cell"}}, grid)
    field = np.random.default_rng(0).uniform(1, 2, grid.shape)
    assert_array_equal(simulator.run(field, {"s": field}), field**2)


@pytest.mark.parametrize(
    ("source", "output", "message"),
    [
        ("y[0, 0]", {"shape": []}, r"shape \(4,\), and it is a scalar"),
        ("None", {"shape": []}, "returned None"),
        ("[1, 2]", {"shape": [], "times": [1, 2, 3]}, r"\(times\) is \(3,\)"),
        ("y", {"times": [1, 2]}, r"\(times, layers, ny, nx\) is \(2, 2, 3, 4\)"),
    ],
)
def test_a_result_of_another_shape_is_rejected(tmp_path, source, output, message):
    outputs = [{"name": "a", **output}]
    simulator = load_simulator(tmp_path, f"def solve(y): return {source}", outputs=outputs)
    with pytest.raises(InputError, match=message):
        simulator.run(FIELD)


@pytest.mark.parametrize(
    ("arguments", "tables", "keys", "message"),
    [
        ("y", PUMPING, {}, r"solve\(log_k, pumping=...\).*unexpected keyword argument 'pumping'"),
        ("y, rate", {}, {}, "missing a required argument: 'rate'"),
        ("y, **k", {"well rate": {"sd_ln": 1}}, {}, "must be a letter followed by"),
        ("y, **k", {"q": {"sd_ln": 1}, "Q": {"sd_ln": 1}}, {}, "twice, ignoring case"),
        ("y, q", {"q": {"sd_ln": 1, "package": "wel"}}, {}, "only to a modflow6 simulator"),
        ("y, q", {"q": {"sd_ln": 1, "per": "period"}}, {}, "no stress periods"),
        ("y, q", {"q": {"sd_ln": 1, "per": "zone"}}, {}, "each need the other"),
        ("y, q", {"q": {"sd_ln": 1, "variogram": {}}}, {}, "`variogram` needs"),
        ("y", {}, {"start_date": "2024-01-31"}, "needs `time_units`"),
        ("y", {}, {"outputs": [{"name": "a", "shape": [3]}]}, r"expected \[\] for a scalar"),
        ("y", {}, {"outputs": [{"name": "a", "shape": [], "layers": 1}]}, "has no `layers`"),
        ("y", {}, {"outputs": [{"name": "a", "times": [2, 2]}]}, "increasing"),
        ("y", {}, {"outputs": [{"name": "a", "times": []}]}, "one or more"),
    ],
)
def test_an_invalid_table_is_rejected_on_loading(tmp_path, arguments, tables, keys, message):
    with pytest.raises((InputError, msgspec.ValidationError), match=message):
        load_simulator(tmp_path, f"def solve({arguments}): return y", tables, **keys)


def write_zones(path, values):
    if path.suffix == ".npy":
        np.save(path, values)
    else:
        np.savetxt(path, values.reshape(-1, 4), "%g", delimiter=", ", newline="\r\n")


@pytest.mark.parametrize("layers", [slice(None), 0])
@pytest.mark.parametrize(
    ("name", "first_row", "row_step"),
    [("z.npy", None, 1), ("z.npy", "north", -1), ("z.txt", None, -1), ("z.txt", "south", 1)],
)
def test_zones_are_read_for_all_layers_or_for_one(tmp_path, name, first_row, row_step, layers):
    write_zones(tmp_path / name, ZONES[layers, ::row_step])
    section = ParameterSection(1, per="zone", zones=tmp_path / name, first_row=first_row)
    assert_array_equal(section.read_zones(GRID), np.broadcast_to(ZONES[layers], GRID.shape))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (ZONES + 0.5, r"holds 6\.5; expected integers"),
        (ZONES - 1, "holds -1; expected integers"),
        (ZONES[:, 1:], "has 16 values; expected 12 for each of 2 layers"),
        (0 * ZONES, "only zone 0"),
    ],
)
def test_invalid_zones_are_rejected(tmp_path, values, message):
    write_zones(tmp_path / "z.txt", values)
    tables = {"q": {"sd_ln": 1, "per": "zone", "zones": "z.txt"}}
    with pytest.raises(InputError, match=f"`parameters.q`.*{message}"):
        load_simulator(tmp_path, "def solve(y, q): return y", tables)


def test_an_error_in_a_zone_file_names_the_file(tmp_path):
    (path := tmp_path / "z.txt").write_text("1;2;3;4\n")
    with pytest.raises(InputError, match=r"z\.txt: '1;2;3;4' is not a number"):
        ParameterSection(1, per="zone", zones=path).read_zones(GRID)
