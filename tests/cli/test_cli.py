"""The options, output and error messages of each command."""

import os
import pty
import shutil
import signal
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import xarray

from ldps_engine import Engine, Model, Observations, Posterior, __version__
from ldps_engine.demo import demo_case
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Guidance, Output
from support.command_line import capture_error, run_ldps, snapshot_files
from support.model_factories import make_posterior
from support.onnx_graphs import save_graphs

WELLS = "name;x;y;head\nA;0,2;0,3;0,05\nB;0,7;0,6;0,06\nC;0,5;0,9;0,02\n"
INVERT = "invert wells.csv --model m.ldps --samples 2 --steps 5 --no-check"
PACK = "pack --no-check --denoiser denoiser.onnx --decoder decoder.onnx --surrogate surrogate.onnx"


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def input_files(tiny_model):
    shutil.copy(tiny_model, "m.ldps")
    Path("wells.csv").write_text(WELLS)


def start_process(line, *flags, **options):
    command = [sys.executable, *flags, "-m", "ldps_engine", *line.split()]
    return subprocess.Popen(command, stdout=subprocess.PIPE, **options)


def test_version():
    assert run_ldps("--version").stdout == f"ldps-engine {__version__}\n"


def test_invert_saves_what_the_python_interface_returns(input_files):
    options = "--sigma 0.01 --seed 7 --first-sample 3 --sampler ldps --threads 1 --precision fp32"
    output = run_ldps(f"{INVERT} {options} -o out.nc --plot out.pdf").stdout
    expected = Engine("m.ldps", precision="fp32").invert(
        Observations.read("wells.csv", sigma=0.01),
        samples=2,
        seed=7,
        first_sample=3,
        sampler="ldps",
        steps=5,
        check=False,
    )
    data = xarray.load_dataset("out.nc")
    np.testing.assert_array_equal(data.log_k, expected.samples)
    assert (data.seed, data.sample.values.tolist()) == (7, [3, 4])
    assert Path("out.pdf").read_bytes().startswith(b"%PDF")
    assert "χ²/N" in output and output.endswith("Wrote out.nc and out.pdf\n")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("", "no noise level"),
        ("--noise 0.1 --sigma 0.1", "give only one"),
        ("--noise 0.1 --decimal .", "line 2: x is '0,2'"),
        ("--noise 0.1 --model darcy", "unknown model 'darcy'"),
        ("--noise 0.1 --model cut.ldps", "truncated"),
        ("--noise 0.1 --samples 0", "samples"),
        ("--noise 0.1 --samples 1000000000000", "samples"),
        ("--noise 0.1 --sampler nuts", "nuts"),
        ("--noise 0.1 --backend tpu", "tpu"),
        # No noise level here: outputs are checked before anything else is read.
        ("-o missing/out.nc", "missing does not exist"),
        ("-o ./wells.csv", "would overwrite wells.csv"),
        ("-o m.ldps", "would overwrite m.ldps"),
        ("-o a.svg --plot a.svg", "would overwrite a.svg"),
        ("-o out.csv", "the result is NetCDF"),
        ("--plot a.doc", ".png"),
    ],
)
def test_an_invalid_inversion_prints_one_line_and_changes_no_file(input_files, options, cause):
    make_posterior().save("post.nc")
    Path("cut.ldps").write_bytes(Path("m.ldps").read_bytes()[:-50])
    assert cause in capture_error(f"{INVERT} {options}")


def test_a_well_outside_the_domain_is_named(input_files):
    Path("wells.csv").write_text(WELLS + "Far;1,5;0,5;0,01\n")
    assert "Far (line 5): the well at (1.5, 0.5) is outside" in capture_error(
        f"{INVERT} --noise 0.1"
    )


def test_invert_imports_no_unneeded_library_and_supports_an_ascii_terminal(input_files):
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    process = start_process(
        f"{INVERT} --noise 0.1", "-Ximporttime", stderr=subprocess.PIPE, env=environment
    )
    log = process.communicate()[1].decode()
    assert process.returncode == 0, log
    loaded_packages = {
        line.rpartition("|")[2].strip().partition(".")[0] for line in log.splitlines()
    }
    assert "h5netcdf" in loaded_packages
    assert not loaded_packages & {"torch", "dask", "scipy", "matplotlib", "ldps_export", "rich"}
    assert not loaded_packages & {"pyproj", "rasterio"}


def test_ctrl_c_during_sampling_exits_cleanly(input_files):
    before = snapshot_files()
    reader, terminal = pty.openpty()
    line = f"{INVERT} --noise 0.1 --sampler ldps --steps 100 --samples 100000 --threads 1"
    with start_process(line, stderr=terminal, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(terminal)
        try:
            terminal_output = b""
            while terminal_output.count(b"Sampling") < 2:  # the bar's second frame
                terminal_output += os.read(reader, 4096)
            process.send_signal(signal.SIGINT)
            assert process.wait(20) == 130
        finally:
            process.kill()
    final_output = os.read(reader, 65536)
    os.close(reader)
    assert b"Traceback" not in final_output and snapshot_files() == before


def test_info_describes_the_model(input_files):
    rows = {line[:12].strip(): line[12:] for line in run_ldps("info m.ldps").stdout.splitlines()}
    assert rows["Grid"].startswith("16 × 12 cells")
    assert rows["Domain"] == "x from 0 to 1 and y from 0 to 1"
    assert rows["Digest"] == Model.load("m.ldps").digest
    assert "surrogate" in rows["GFLOP"]


def test_the_demo_recovers_its_field():
    output = run_ldps("demo --samples 4").stdout
    truth, _ = demo_case()
    mean = xarray.load_dataset("demo.nc").log_k_mean
    error = np.linalg.norm(mean - truth) / np.linalg.norm(truth)
    assert error < 0.1 and f"Error of the mean: {error:.1%}" in output
    assert Path("demo.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("command", ["invert wells.csv -o wells.nc", "batch wells.csv -o ."])
def test_a_guidance_rule_and_its_step_size_reach_the_sampler(input_files, command):
    run_ldps(f"{command} -m m.ldps --noise 0.1 --samples 2 --steps 5 --sampler ldps:dps --zeta 0.2")
    expected = Engine("m.ldps").invert(
        Observations.read("wells.csv", 0.1), 2, sampler="ldps:dps", steps=5, guidance=Guidance(0.2)
    )
    post = Posterior.load("wells.nc")
    np.testing.assert_array_equal(post.samples, expected.samples)
    assert (post.settings["sampler"], post.settings["zeta"]) == ("ldps:dps", 0.2)


def test_pack_records_its_options():
    save_graphs(Path())
    grid_options = "--size 100 30 --origin 5 -7 --rotation 10 --units m"
    other_options = "--no-natural-zero --outputs level --output-units ft --k-units m/d"
    other_options += " --timesteps 2 --beta 0.5 0.75 --guidance 3 2 1"
    run_ldps(f"{PACK} -o custom.ldps {grid_options} {other_options}")
    model = Model.load("custom.ldps")
    assert model.manifest.grid == Grid(10, 6, 10, 5, 1, (5, -7), 10, "m")
    assert model.manifest.unknown.units == "m/d"
    assert model.manifest.outputs == (Output("level", units="ft", natural_zero=False),)
    assert (model.manifest.name, model.manifest.guidance) == ("custom", Guidance(3, 2, 1))
    assert model.arrays["alpha_bar"].tolist() == [0.5, 0.125]

    Path("schedule.txt").write_text("0.9\n0.3\n0.1\n")
    run_ldps(f"{PACK} -o custom.ldps --alpha-bar schedule.txt")
    assert Model.load("custom.ldps").arrays["alpha_bar"].tolist() == [0.9, 0.3, 0.1]


@pytest.mark.parametrize("target", ["decoder.onnx", "surrogate.onnx.data"])
def test_pack_does_not_overwrite_its_inputs(target):
    save_graphs(Path())
    assert "would overwrite" in capture_error(f"{PACK} -o {target}")


def test_train_passes_its_arguments_to_the_trainer(monkeypatch):
    calls = []
    trainer = types.SimpleNamespace(train=lambda *paths, **options: calls.append((paths, options)))
    monkeypatch.setitem(sys.modules, "ldps_export", trainer)
    assert "does not exist" in capture_error("train site.toml -o missing/site.ldps")
    run_ldps("train site.toml -o site.ldps --workers 3")
    options = {"workers": 3, "cluster": None, "overwrite": False}
    assert calls == [((Path("site.toml"), Path("site.ldps")), options)]


def test_train_without_pytorch_names_the_extra():
    Path("site.toml").write_text(
        'name = "a"\nprior.kind = "gaussian"\nsurrogate.kind = "network"\n'
        "grid = { nx = 64, ny = 64, dx = 0.03, dy = 0.03 }\n"
    )
    # With `python -c`, the working directory precedes site-packages.
    Path("torch.py").write_text("raise ModuleNotFoundError(name='torch')")
    script = "import ldps_engine.__main__"
    command = [sys.executable, "-c", script, "train", "site.toml", "-o", "site.ldps"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1 and 'pip install ".[train]"' in result.stderr


def test_profile_percentages_are_sorted_and_sum_to_100(input_files):
    _, *rows, total = run_ldps("profile m.ldps --steps 2").stdout.splitlines()
    percentages = [float(row.split()[1].rstrip("%")) for row in rows]
    assert percentages == sorted(percentages, reverse=True) and sum(percentages) == pytest.approx(
        100, abs=1
    )
    assert any("convolution 5×5 1→5" in row for row in rows) and "ms a step on" in total


def test_a_result_does_not_replace_another_table(input_files):
    Path("last-year.csv").write_text(WELLS)
    assert "end its name in .nc" in capture_error(f"{INVERT} --noise 0.01 -o last-year.csv")
