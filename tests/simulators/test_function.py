import pickle
import shutil
from textwrap import dedent

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ldps_engine import InputError
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Field, Output
from ldps_export.core.toml_file import convert_tables
from ldps_export.darcy import DarcySolution
from ldps_export.simulators import (
    DarcySimulator,
    LoadedFunctionSimulator,
    RunDry,
    RunFailed,
    Simulator,
)

GRID = Grid(4, 3, 1.0, 2.0)
FIELD = np.arange(12.0).reshape(1, 3, 4) / 10


def load_simulator(directory, source, grid=GRID, mask=None, **keys):
    (directory / "flow.py").write_text(dedent(source))
    table = {"kind": "python", "file": "flow.py", "function": "solve", **keys}
    return convert_tables(table, Simulator, directory).load(grid, Field(), mask)


def wrap_function(function, mask=None):
    return LoadedFunctionSimulator(
        grid=GRID, outputs=(Output("head"),), identity="", function=function, mask=mask
    )


def test_named_outputs_come_in_the_declared_order_without_inactive_cells(tmp_path):
    grid, field = Grid(4, 3, 1.0, 2.0, layers=2), np.concatenate([FIELD, -FIELD])
    mask = np.ones(grid.shape, bool)
    mask[:, 0, 0] = mask[1, 2, 3] = False
    source = "def solve(y): return {'extra': 0, 'top': y[0] + 5, 'head': 2 * y}"
    outputs = [{"name": "head", "units": "m"}, {"name": "top", "layers": 1}]
    simulator = load_simulator(tmp_path, source, grid, mask, outputs=outputs)
    assert simulator.outputs == (Output("head", 2, "m", False), Output("top", 1, "1", False))
    expected = np.where([*mask, mask[0]], [*(2 * field), field[0] + 5], np.nan)
    assert_array_equal(simulator.run(field), expected)


def test_a_pickled_script_contains_its_modules_and_data_and_its_key_covers_them(tmp_path):
    source = """
        from pathlib import Path
        from site_constants import SLOPE
        def solve(y):
            return SLOPE * y + float((Path(__file__).parent / "data/datum.txt").read_text())
    """
    simulators = []
    for slope in (2, 3):
        directory = tmp_path / "scripts"
        (directory / "data").mkdir(parents=True)
        (directory / "data/datum.txt").write_text("100")
        (directory / "site_constants.py").write_text(f"SLOPE = {slope}")
        simulators.append(load_simulator(directory, source, files=["data", "site_constants.py"]))
        shutil.rmtree(directory)
    assert simulators[0].identity != simulators[1].identity
    for slope, simulator in zip((2, 3), simulators, strict=True):
        assert_array_equal(pickle.loads(pickle.dumps(simulator)).run(FIELD), slope * FIELD + 100)


@pytest.mark.parametrize(
    ("source", "keys", "message"),
    [
        ("def other(y): pass", {}, "flow.py has no function solve"),
        ("def solve(y:", {}, "does not import: SyntaxError"),
        ("import unlisted_module", {}, "list your modules and data in `simulator.files`"),
        ("", {"files": ["absent.txt"]}, "cannot read .*absent.txt"),
        ("", {"files": ["../other.txt"]}, "is outside"),
        ("", {"grid": None}, "`grid` is missing"),
        ("def solve(y): return y.T", {}, r"shape \(4, 3\), and \(layers, ny, nx\) is \(1, 3, 4\)"),
        ("def solve(y): return {'h': y}", {}, r"dict of \['head'\], not \['h'\]"),
    ],
)
def test_an_invalid_setup_raises_input_error_and_not_run_failed(tmp_path, source, keys, message):
    with pytest.raises(InputError, match=message):
        load_simulator(tmp_path, source, **keys).run(FIELD)


@pytest.mark.parametrize("value", [-1e30, 1e30, np.nan, -np.inf])
def test_no_data_markers_in_active_cells_make_a_run_unusable(value):
    def insert_marker(y):
        return np.where(y > 1, value, y)

    with pytest.raises(RunFailed) as caught:
        wrap_function(insert_marker).run(FIELD)
    assert isinstance(caught.value, RunDry) == (value == -1e30)
    assert_array_equal(
        wrap_function(insert_marker, FIELD <= 1).run(FIELD), np.where(FIELD > 1, np.nan, FIELD)
    )


def test_an_exception_is_a_failed_run_that_names_its_line(tmp_path):
    with pytest.raises(RunFailed, match=r"ZeroDivisionError.*\(flow.py:2\)"):
        load_simulator(tmp_path, "def solve(y):\n    return 1 // 0").run(FIELD)


@pytest.mark.parametrize("transform", ["ln", "log10", "linear"])
def test_darcy_takes_any_transform(transform):
    field = {"ln": FIELD, "log10": FIELD / np.log(10), "linear": np.exp(FIELD)}[transform]
    state = DarcySimulator().load(GRID, Field(transform)).run(field)
    assert_allclose(state[0], DarcySolution(FIELD[0], GRID).head)


def test_relative_paths_reach_the_listed_files_only(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rate.txt").write_text("5")
    source = "import numpy as np\ndef solve(y): return y * np.loadtxt('rate.txt')"
    assert_array_equal(load_simulator(tmp_path, source, files=["rate.txt"]).run(FIELD), 5 * FIELD)
    with pytest.raises(InputError, match=r"rate\.txt.*simulator\.files"):
        load_simulator(tmp_path, source).run(FIELD)
    assert tmp_path.cwd() == tmp_path


def test_a_listed_program_can_be_run(tmp_path):
    (tmp_path / "solver").write_text("#!/bin/sh\necho 3")
    (tmp_path / "solver").chmod(0o755)
    source = "import subprocess\ndef solve(y): return y * int(subprocess.check_output('./solver'))"
    assert_array_equal(load_simulator(tmp_path, source, files=["solver"]).run(FIELD), 3 * FIELD)
