"""No command loses a file or leaves a misleading one, and each shows a result's warnings."""

import dataclasses
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import xarray
from msgspec.structs import replace

from ldps_engine import InputError, Model, Observations, Posterior, ResultWarning
from ldps_engine.cli.compile_targets import compile_model
from ldps_engine.core.files import check_replaceable
from ldps_engine.model.manifest import Verdict
from ldps_engine.results.joining import join_posteriors
from ldps_engine.results.result_file import ResultFile
from support.command_line import capture_error, run_ldps, snapshot_files
from support.model_factories import make_posterior

TABLE = "name,x,y,head\nA,0.2,0.3,0.05\nB,0.7,0.6,0.06\n"
OPTIONS = "-m m.ldps --sigma 5 --sampler ldps --steps 3 --threads 1 --precision fp32"
INVERT = f"invert a.csv {OPTIONS} -o a.nc"
BATCH = f"batch a.csv {OPTIONS} -o ."


@pytest.fixture(autouse=True)
def _create_input_files(tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.ldps").write_bytes(tiny_model.read_bytes())
    Path("a.csv").write_text(TABLE)


def save_model(path, **changes):
    model = Model.load("m.ldps")
    dataclasses.replace(model, manifest=replace(model.manifest, **changes)).save(path)


def make_part(first, count, **changes):
    samples = np.arange(first, first + count, dtype=np.float32)[:, None, None] * np.ones((12, 16))
    settings = {"model": "test", "seed": 3, "first_sample": first, "samples": count}
    return make_posterior(members=count, samples=samples, settings=settings, **changes)


@pytest.mark.parametrize("command", [INVERT, BATCH])
def test_appended_runs_equal_one_run(command):
    run_ldps(f"invert a.csv {OPTIONS} --samples 7 -o single.nc")
    run_ldps(f"{command} --samples 2 --first-sample 5")
    assert "samples 0 to 1, 5 to 6" in run_ldps(f"{command} --samples 2 --first-sample 0").output
    names = [path.name for path in Posterior.load("a.nc").export("k", "modflow")]
    assert names == [f"k_000{index}_layer1.txt" for index in (0, 1, 5, 6)]
    run_ldps(f"{command} --samples 4 --first-sample 1")  # fills the gap, and overlaps sample 1
    joined, single_run = (xarray.load_dataset(path) for path in ("a.nc", "single.nc"))
    xarray.testing.assert_identical(
        joined.assign_attrs(seconds=0), single_run.assign_attrs(seconds=0)
    )
    run_ldps(f"{command} --samples 1")
    assert Posterior.load("a.nc").members.tolist() == [0]


@pytest.mark.parametrize(
    ("command", "change", "cause"),
    [
        (INVERT, "--seed 1", "seed is 0 in the existing result and 1"),
        (INVERT, "--steps 4", "steps is 3"),
        (INVERT, "--zeta 0.123", "zeta"),
        (INVERT, "--sigma 4", "data differ in sigma"),
        (INVERT, "-m other.ldps", "model differs"),
        (INVERT.replace("a.csv", "b.csv"), "", "data differ in value"),
        (BATCH, "--seed 1", "seed is 0"),
        (BATCH, "--sampler ldps:dps", "sampler is ldps"),
    ],
)
def test_a_result_that_does_not_match_is_not_replaced(command, change, cause):
    save_model("other.ldps", name="other")
    Path("b.csv").write_text(TABLE.replace("0.06", "0.061"))
    run_ldps(f"{INVERT} --samples 2")
    before, line = snapshot_files(), f"{command} --samples 2 --first-sample 2 {change}"
    assert cause in run_ldps(line, exit_code=1).output and snapshot_files() == before
    run_ldps(f"{line} --overwrite")
    assert Posterior.load("a.nc").members.tolist() == [2, 3]


def test_concurrent_appends_lose_no_sample():
    result_file = ResultFile("a.nc", append=True, overwrite=False)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(result_file.save, [make_part(2 * i, 2) for i in range(4)]))
    assert Posterior.load("a.nc").samples[:, 0, 0].tolist() == list(range(8))
    assert sorted(os.listdir()) == ["a.csv", "a.nc", "m.ldps"]


@pytest.mark.parametrize("seed", range(5))
def test_joining_keeps_each_sample_and_warning_once(seed):
    ranges = np.random.default_rng(seed).integers(1, 12, (4, 2)).tolist()
    common, specific = ResultWarning("a", "all"), [ResultWarning("b", str(i)) for i in range(4)]
    parts = [make_part(*ranges[i], warnings=(common, specific[i])) for i in range(4)]
    joined = join_posteriors(parts)
    expected = sorted({index for first, count in ranges for index in range(first, first + count)})
    assert joined.members.tolist() == joined.samples[:, 0, 0].tolist() == expected
    assert sorted(warning.message for warning in joined.warnings if warning.code in "ab") == [
        *"0123",
        "all",
    ]


def test_a_joined_result_has_the_fit_warning_of_one_run():
    options = f"{OPTIONS} --sigma 1e-5"
    run_ldps(f"invert a.csv {options} --samples 3 -o single.nc")
    for first in (1, 0):
        run_ldps(f"invert a.csv {options} --samples 2 --first-sample {first} -o a.nc")
    warnings = Posterior.load("a.nc").warnings
    assert warnings == Posterior.load("single.nc").warnings
    assert [warning.code for warning in warnings].count("poor_fit") == 1


def test_an_invalid_table_stops_no_other_and_its_result_becomes_stale(monkeypatch):
    bad_tables = {
        "dry": b"name,x,y,head\nA,0.2,0.3,dry\n",
        "binary": bytes(range(256)),
        "outside": b"x,y,head\n9,9,1\n",
        "crash": TABLE.encode(),
    }
    read = Observations.read

    def read_or_crash(path, *arguments, **options):
        return 1 / 0 if path == "crash.csv" else read(path, *arguments, **options)

    monkeypatch.setattr(Observations, "read", read_or_crash)
    for name, content in bad_tables.items():
        Path(f"{name}.csv").write_bytes(content)
    Path("directory.csv").mkdir()
    names = [*bad_tables, "directory", "missing"]
    Path("out").mkdir()
    make_posterior().save("out/dry.nc.stale")
    old_result = Path("out/dry.nc.stale").read_bytes()
    for name in names:
        Path(f"out/{name}.nc").write_bytes(old_result)
    Path("foreign.csv").write_text(TABLE)
    Path("out/foreign.nc").write_text("another program's file")

    tables = " ".join(f"{name}.csv" for name in [*names, "foreign", "a"])
    output = run_ldps(f"batch {tables} {OPTIONS} --samples 2 -o out", exit_code=1).output
    assert "7 of 8 cases failed" in output and all(f"{name}.csv: " in output for name in names)
    assert sorted(path.name for path in Path("out").glob("*.nc")) == ["a.nc", "foreign.nc"]
    assert len(Posterior.load("out/a.nc").samples) == 2
    assert Path("out/foreign.nc").read_text() == "another program's file"
    assert [path.read_bytes() for path in Path("out").glob("*.stale*")] == [old_result] * 7


@pytest.mark.parametrize(
    ("command", "path"),
    [
        (f"{INVERT} --samples 1", "a.nc"),
        (f"{INVERT} --samples 1 --first-sample 1", "a.nc"),
        (f"{INVERT} --samples 1 --plot a.svg", "a.svg"),
        (f"{BATCH} --samples 1", "a.nc"),
        ("export post.nc --to pest -o wells.csv", "wells.csv"),
        ("export post.nc --to geotiff -o dem.tif", "dem.tif"),
    ],
)
def test_another_kind_of_file_is_replaced_only_with_overwrite(command, path):
    make_posterior().save("post.nc")
    Path(path).write_text(TABLE)
    before = snapshot_files()
    assert "--overwrite" in run_ldps(command, exit_code=1).output and snapshot_files() == before
    run_ldps(f"{command} --overwrite")
    assert Path(path).read_bytes() != TABLE.encode()
    run_ldps(command)  # the file is now of the right kind


def test_overwrite_never_replaces_an_input():
    make_posterior().save("post.nc")
    assert (
        "would overwrite"
        in run_ldps("export post.nc --to pest -o post.nc --overwrite", exit_code=1).output
    )
    assert "would overwrite" in run_ldps(f"{INVERT} -o m.ldps --overwrite", exit_code=1).output


def test_the_demo_does_not_replace_another_kind_of_file():
    Path("demo.png").write_text(TABLE)
    assert (
        "--overwrite" in run_ldps("demo", exit_code=1).output
        and Path("demo.png").read_text() == TABLE
    )


def test_file_kinds_are_detected_by_content(monkeypatch):
    from matplotlib.figure import Figure
    from PIL import Image

    post = make_posterior()
    post.save("result")
    post.export("ensemble", "pest")
    post.export("map.tif", "geotiff")
    compile_model("m.ldps", "plan", "plan")
    compile_model("m.ldps", "onnx", ".")
    kinds = {"result": "result", "ensemble": "pest", "map.tif": "geotiff", "m.ldps": "model"}
    kinds |= {"plan": "plan", "denoiser.onnx": "graph"}
    savefig = Figure.savefig
    with monkeypatch.context() as patch:  # an empty figure is quicker, and has the same metadata
        patch.setattr(
            Figure, "savefig", lambda _, *args, **kwargs: savefig(Figure(), *args, **kwargs)
        )
        patch.setattr(Figure, "draw_without_rendering", lambda _: None)
        for suffix in ("png", "pdf", "svg", "eps", "jpg", "tif"):
            post.plot(path=f"figure.{suffix}")
            kinds[f"figure.{suffix}"] = "figure"
    xarray.Dataset({"log_k": ("x", [1.0])}).to_netcdf("other.nc", engine="h5netcdf")
    Image.new("L", (2, 2)).save("photo.png")
    Path("user.onnx").write_bytes(Model.load("m.ldps").graphs["denoiser"])

    for path in [*kinds, "other.nc", "photo.png", "user.onnx", "a.csv"]:
        for kind in set(kinds.values()):
            if kinds.get(path) == kind:
                check_replaceable(path, kind, overwrite=False)
            else:
                with pytest.raises(InputError, match="--overwrite"):
                    check_replaceable(path, kind, overwrite=False)
    os.replace("user.onnx", "denoiser.onnx")
    with pytest.raises(InputError, match=r"denoiser\.onnx: it exists"):
        compile_model("m.ldps", "onnx", ".")


def test_every_command_shows_the_verdict_of_an_unfit_model():
    save_model("m.ldps", verdict=Verdict(True, "not fit to use: coverage is low"))
    message = "not fit to use: coverage is low"
    assert message in run_ldps(f"{BATCH} --samples 1").output
    assert (
        run_ldps(f"{INVERT} --samples 1 --first-sample 1 --plot a.svg").output.count(message) == 1
    )
    assert message in Path("a.svg").read_text()
    for format in ("modflow", "pest", "grdecl", "geotiff"):
        assert message in run_ldps(f"export a.nc --to {format} -o {format}").output


@pytest.mark.parametrize("command", [INVERT, BATCH])
def test_first_layer_reaches_the_table_reader(command):
    Path("a.csv").write_text("x,y,layer,head\n0.2,0.3,1,0.05\n")
    run_ldps(f"{command} --samples 1 --first-layer 1")
    assert Posterior.load("a.nc").observations.layer.tolist() == [0]
    assert "layer" in run_ldps(f"{command} --samples 1 --first-layer 0", exit_code=1).output


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--sampler typo", "typo"),
        ("--sampler ldps:typo", "typo"),
        ("--steps 0", "steps"),
        ("--zeta -1", "guidance"),
        ("--sigma -1", "sigma"),
        ("--noise -1", "noise"),
        ("--decimal ;", "decimal"),
    ],
)
def test_an_invalid_batch_option_changes_no_result(option, cause):
    for path in ("a.nc", "missing.nc"):
        make_posterior().save(path)
    assert cause in capture_error(f"{BATCH} missing.csv {option}")
