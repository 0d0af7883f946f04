"""A Python simulator's results depend only on files that are in its key."""

import importlib
import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ldps_engine import InputError
from ldps_engine.model.grids import Grid
from ldps_export.runs import run_all
from ldps_export.simulators import PythonSimulator

FIELDS = np.arange(24.0).reshape(4, 1, 2, 3)
EAGER = "import limits\ndef solve(y): return y + limits.HEAD"
LAZY = "def solve(y):\n    from limits import HEAD\n    return y + HEAD"
# The source of flow.py, the file that defines HEAD, and other files.
LAYOUTS = {
    "eager": (EAGER, "limits.py", {}),
    "lazy": (LAZY, "limits.py", {}),
    "package": (
        EAGER,
        "limits/east/heads.py",
        {"limits/__init__.py": "from .east import HEAD"}
        | {"limits/east/__init__.py": "from ..east.heads import HEAD"},
    ),
    "namespace package": (
        "def solve(y):\n    from limits import east\n    return y + east.HEAD",
        "limits/east.py",
        {},
    ),
    "import_module": (
        "import importlib\ndef solve(y): return y + importlib.import_module('limits').HEAD",
        "limits.py",
        {},
    ),
}


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def load_simulator(directory, **keys):
    keys = {key: tuple(directory / name for name in names) for key, names in keys.items()}
    return PythonSimulator(directory / "flow.py", "solve", **keys).load(Grid(3, 2, 1.0, 1.0))


def assert_offset(simulator, store, expected_offset, **options):
    runs = run_all(simulator, FIELDS, store, **{"workers": 1} | options)
    assert_array_equal(runs.states, FIELDS + expected_offset)


@pytest.fixture(autouse=True)
def remove_imported_modules():
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] == "limits"]:
        del sys.modules[name]


@pytest.mark.parametrize("is_listed", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_edit_takes_effect_though_the_caller_has_imported_the_module(
    tmp_path, monkeypatch, layout, is_listed
):
    source, head_file, others = LAYOUTS[layout]
    write_files(tmp_path, {"flow.py": source, head_file: "HEAD = 100", **others})
    monkeypatch.syspath_prepend(tmp_path)
    module_name = head_file.removesuffix(".py").replace("/", ".")
    caller_module, caller_path = importlib.import_module(module_name), sys.path[:]
    files = [head_file.split("/")[0]] * is_listed
    for head in 100, 200:
        write_files(tmp_path, {head_file: f"HEAD = {head}"})
        assert_offset(load_simulator(tmp_path, files=files), tmp_path / "work", head)
    assert sys.modules[module_name] is caller_module and caller_module.HEAD == 100
    assert sys.path == caller_path


@pytest.mark.parametrize("workers", [1, 2])
def test_an_edit_after_loading_does_not_reach_the_stored_runs(tmp_path, monkeypatch, workers):
    write_files(tmp_path, {"flow.py": LAZY, "limits.py": "HEAD = 100"})
    monkeypatch.syspath_prepend(tmp_path)
    simulator = load_simulator(tmp_path)
    write_files(tmp_path, {"limits.py": "HEAD = 200"})
    assert_offset(simulator, tmp_path / "work", 100, workers=workers)
    assert_offset(load_simulator(tmp_path), tmp_path / "work", 200, workers=workers)


def test_a_listed_directory_on_the_import_path_hides_the_callers_module(tmp_path, monkeypatch):
    source = f"import sys\nsys.path.insert(0, 'lib')\n{LAZY}"
    write_files(tmp_path, {"flow.py": source, "lib/limits.py": "HEAD = 100"})
    monkeypatch.syspath_prepend(tmp_path / "lib")
    importlib.import_module("limits")
    write_files(tmp_path, {"lib/limits.py": "HEAD = 200"})
    assert_offset(load_simulator(tmp_path, files=["lib"]), None, 200)


@pytest.mark.parametrize("source", [EAGER, LAZY], ids=["eager", "lazy"])
def test_a_module_from_another_directory_is_hashed(tmp_path, monkeypatch, source):
    write_files(tmp_path, {"site/flow.py": source, "lib/limits.py": "HEAD = 100"})
    monkeypatch.syspath_prepend(tmp_path / "lib")
    importlib.import_module("limits")
    simulators = []
    for head in 100, 200:
        write_files(tmp_path, {"lib/limits.py": f"HEAD = {head}"})
        os.utime(tmp_path / "lib/limits.py", (0, 0))  # bytecode cannot detect this edit
        simulators.append(load_simulator(tmp_path / "site"))
        assert_offset(simulators[-1], tmp_path / "work", head)
    with pytest.raises(InputError, match=r"limits\.py.* has changed"):
        pickle.loads(pickle.dumps(simulators[0])).run(FIELDS[0])


def test_data_at_an_absolute_path_must_be_hashed_and_unchanged(tmp_path):
    data_path, site, store = tmp_path / "head.txt", tmp_path / "site", tmp_path / "work"
    source = f"import numpy as np\ndef solve(y): return y + np.loadtxt({str(data_path)!r})"
    write_files(tmp_path, {"site/flow.py": source, "head.txt": "100"})
    with pytest.raises(InputError, match=r"head\.txt.*`simulator\.external_files`"):
        run_all(load_simulator(site), FIELDS, store, workers=1)

    simulator = load_simulator(site, external_files=[data_path])
    data_path.write_text("200")
    with pytest.raises(InputError, match=r"head\.txt.* has changed"):
        run_all(simulator, FIELDS, store, workers=1)
    assert not list(store.glob("runs-*/[!.]*"))
    for head in 200, 100:
        data_path.write_text(str(head))
        assert_offset(load_simulator(site, external_files=[data_path]), store, head)


def test_the_original_of_a_listed_file_must_equal_its_copy(tmp_path):
    data_path = str(tmp_path / "head.txt")
    source = f"import numpy as np\ndef solve(y): return y + np.loadtxt({data_path!r})"
    write_files(tmp_path, {"flow.py": source, "head.txt": "100"})
    simulator = load_simulator(tmp_path, files=["head.txt"])
    assert_offset(simulator, None, 100)
    write_files(tmp_path, {"head.txt": "200"})
    with pytest.raises(InputError, match="has changed"):
        simulator.run(FIELDS[0])


def test_scratch_files_tracebacks_and_libraries_are_not_inputs(tmp_path):
    source = """
import linecache, pathlib, subprocess, tempfile, traceback

def solve(y):
    import colorsys, scipy.special
    linecache.clearcache()
    traceback.format_stack()
    with tempfile.TemporaryDirectory() as directory:
        subprocess.run("echo 7 > head.txt", shell=True, cwd=directory)
        return y + int(pathlib.Path(directory, "head.txt").read_text())
"""
    write_files(tmp_path, {"flow.py": source})
    assert_offset(load_simulator(tmp_path), None, 7)


def test_files_that_no_run_imports_are_not_in_the_key(tmp_path):
    source = f"{EAGER}\nif __name__ == '__main__':\n    import plots"
    identities = []
    for text in "A = 1", "A = 2":
        write_files(tmp_path, {"flow.py": source, "limits.py": "HEAD = 1", "plots.py": text})
        identities.append(load_simulator(tmp_path).identity)
    assert identities[0] == identities[1]


def test_threads_run_two_simulators_with_modules_of_the_same_name(tmp_path):
    simulators = []
    for head in 0, 1:
        write_files(tmp_path / str(head), {"flow.py": LAZY, "limits.py": f"HEAD = {head}"})
        simulators.append(load_simulator(tmp_path / str(head)))
    with ThreadPoolExecutor(4) as pool:
        heads = pool.map(lambda i: simulators[i % 2].run(FIELDS[0])[0, 0, 0], range(20))
        assert list(heads) == [0, 1] * 10


def test_symlinked_and_empty_directories_are_copied(tmp_path):
    source = """
from pathlib import Path

def solve(y):
    Path("output/log.txt").write_text("done")
    return y + int(Path("data/link/head.txt").read_text())
"""
    site = tmp_path / "site"
    write_files(tmp_path, {"site/flow.py": source, "real/head.txt": "0"})
    for name in "data", "output":
        (site / name).mkdir()
    (site / "data/link").symlink_to("../../real")
    (site / "data/cycle").symlink_to(".")
    for head in 100, 200:
        write_files(tmp_path, {"real/head.txt": str(head)})
        assert_offset(load_simulator(site, files=["data", "output"]), tmp_path / "work", head)
    external_files = load_simulator(site, external_files=["data"]).function.external_files
    assert list(external_files) == [str(tmp_path / "real/head.txt")]


@pytest.mark.parametrize(
    "statement",
    [
        "Path('head.txt').write_text(str(2 * head))",
        "os.system('echo 9 > new.txt; mv new.txt head.txt')",
        "os.remove('head.txt')",
    ],
)
def test_a_run_that_modifies_a_listed_file_does_not_affect_later_runs(tmp_path, statement):
    source = f"""
import os
from pathlib import Path

Path("head.txt").write_text(str(1 + int(Path("head.txt").read_text())))

def solve(y):
    head = int(Path("head.txt").read_text())
    {statement}
    return y + head
"""
    write_files(tmp_path, {"flow.py": source, "head.txt": "1"})
    assert_offset(load_simulator(tmp_path, files=["head.txt"]), None, 2)
    assert (tmp_path / "head.txt").read_text() == "1"


def test_concurrent_runs_must_not_modify_a_listed_file(tmp_path):
    source = """
import pathlib, threading

barrier = threading.Barrier(2, timeout=30)

def solve(y):
    barrier.wait()
    pathlib.Path("head.txt").write_text("2")
    return y
"""
    write_files(tmp_path, {"flow.py": source, "head.txt": "1"})
    simulator = load_simulator(tmp_path, files=["head.txt"])
    with ThreadPoolExecutor(2) as pool, pytest.raises(InputError, match=r"modified .*head\.txt"):
        list(pool.map(simulator.run, FIELDS[:2]))


# An expression that is 0 if an optional file is absent, and the path to list for it.
OPTIONAL_READS = {
    "len(configparser.ConfigParser().read('flow.ini'))": "flow.ini",
    "os.path.exists('flow.ini')": "flow.ini",
    "Path('wells/a.txt').is_file()": "wells",
    "len(list(Path(__file__).parent.glob('wells/*.txt')))": "wells",
    "len(list(Path().rglob('*.txt')))": "wells",
    "len(glob.glob('*.ini'))": "flow.ini",
    "len(list(os.walk('wells')))": "wells",
    "bool(importlib.util.find_spec('limits'))": "limits.py",
}


@pytest.mark.parametrize("is_on_import", [False, True])
@pytest.mark.parametrize(("expression", "path"), OPTIONAL_READS.items())
def test_an_unlisted_optional_file_is_an_error(tmp_path, expression, path, is_on_import):
    source = "import configparser, glob, importlib.util, os\nfrom pathlib import Path\n"
    if is_on_import:
        source += f"OFFSET = {expression}\ndef solve(y): return y + OFFSET"
    else:
        source += f"def solve(y): return y + {expression}"
    write_files(tmp_path, {"flow.py": source})
    assert_offset(load_simulator(tmp_path), None, 0)
    write_files(tmp_path, {"flow.ini": "", "wells/a.txt": "", "limits.py": ""})
    with pytest.raises(InputError, match=rf"looked for {path}.*`simulator\.files`"):
        load_simulator(tmp_path).run(FIELDS[0])
    assert_offset(load_simulator(tmp_path, files=[path]), None, 1)


def test_outputs_of_a_manual_run_are_not_unlisted_inputs(tmp_path):
    source = """
import glob, os, shutil

def solve(y):
    for name in glob.glob("*.out"):
        os.remove(name)
    if not os.path.isdir("scratch"):
        os.mkdir("scratch")
    os.system("echo 7 > head.out")
    with open("head.out") as file:
        head = int(file.read())
    os.remove("head.out")
    shutil.rmtree("scratch")
    return y + head
"""
    write_files(tmp_path, {"flow.py": source, "head.out": "1", "scratch/log.txt": ""})
    assert_offset(load_simulator(tmp_path), None, 7)
