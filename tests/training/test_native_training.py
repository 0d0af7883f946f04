"""`ldps train` with the flow solver: when it is chosen, and the model and report that it gives."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from msgspec import structs
from numpy.testing import assert_allclose

from ldps_engine import Engine, InputError, Model, Posterior, SamplingError
from ldps_engine.model.manifest import Guidance
from ldps_export import train, train_stage
from ldps_export.config import apply_native_defaults, load_config
from ldps_export.darcy import DarcySolution
from ldps_export.evaluation.report_figure import plot_native_report
from ldps_export.training.cache_keys import get_stage_path
from ldps_export.training.guidance import calibrate_model
from ldps_export.training.native.choice import NativeChoice, choose_forward_model
from support.aquifers import IDOMAIN, K, needs_mf6, simulate_heads, write_aquifer
from support.figure_cases import list_overlapping_texts

PRIOR = (
    'prior = { kind = "variogram", model = "exponential", length = 200, geometric_mean = 3, '
    "sd_ln = 0.5 }\n"
)
MODFLOW_SITE = f"""
name = "aquifer"
{PRIOR}
report = {{ wells = 6, sigma = 0.05 }}
simulator.kind = "modflow6"
simulator.folder = "model"
simulator.outputs = [{{ name = "head", periods = "all" }}]
"""
DARCY_SITE = f"""
name = "square"
grid = {{ nx = 8, ny = 6, dx = 50, dy = 50 }}
simulator.kind = "darcy"
{PRIOR}
"""
# Runs each command line of a JSON list, as if only the simulators extra were installed.
SCRIPT_WITHOUT_PYTORCH = """
import json, sys

sys.modules.update(dict.fromkeys(["torch", "onnxscript", "onnx_ir", "gstools"]))
from ldps_engine.cli import app

for command_line in json.loads(sys.argv[1]):
    if status := app(command_line.split(), standalone_mode=False):
        sys.exit(status)
"""


def write_site(directory, text):
    (directory / "site.toml").write_text(text)
    return directory / "site.toml"


def run_without_pytorch(directory, *command_lines):
    command = [sys.executable, "-c", SCRIPT_WITHOUT_PYTORCH, json.dumps(command_lines)]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True)


@pytest.fixture(scope="module")
def native_site(tmp_path_factory):
    """The directory of a site after four commands, and FloPy's heads by time for `K`."""
    directory = tmp_path_factory.mktemp("native")
    simulation = write_aquifer(directory / "model")
    heads, grid = simulate_heads(simulation), simulation.get_model().modelgrid
    write_site(directory, MODFLOW_SITE)
    rows = [
        f"{grid.xcellcenters[row, column]},{grid.ycellcenters[row, column]},0,{time},"
        f"{heads[time][0, -1 - row, column]},0.05"
        for row, column in ((1, 2), (2, 5), (3, 3))
        for time in (1, 15)
    ]
    (directory / "wells.csv").write_text("\n".join(["x,y,layer,time,value,sigma", *rows]))
    process = run_without_pytorch(
        directory,
        "train site.toml -o site.ldps",
        "invert wells.csv --model site.ldps --samples 8 -o post.nc",
        "verify post.nc --site site.toml",
        "export post.nc --to modflow -o k",
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return directory, heads


@needs_mf6
def test_site_goes_from_training_to_export_without_pytorch(native_site):
    directory, _ = native_site
    model = Model.load(directory / "site.ldps")
    assert model.flow and sorted(model.graphs) == ["decoder", "denoiser"]
    assert not (directory / "site.work").exists()
    assert Posterior.load(directory / "post.nc").parameters["recharge"].shape == (8,)
    assert len(list((directory / "k").glob("k_*_layer1.txt"))) == 8


@needs_mf6
def test_native_model_reproduces_flopy_heads_at_every_time(native_site):
    directory, heads = native_site
    engine = Engine(directory / "site.ldps")
    [output] = engine.model.manifest.outputs
    assert_allclose(output.times, [0, *heads])
    expected = np.stack(list(heads.values()))
    actual = engine.forward(np.log(K[None, :, ::-1])).reshape(-1, *K.shape)[1:]
    active = IDOMAIN[:, ::-1] > 0
    assert_allclose(actual[:, active], expected[:, active], atol=1e-4 * np.ptp(expected[:, active]))


@needs_mf6
def test_invalid_field_without_its_parameters_gets_a_hint(native_site):
    engine = Engine(native_site[0] / "site.ldps")
    with pytest.raises(SamplingError, match=r"no valid flow solution.*sample_joint_prior"):
        engine.forward(np.full((1, *K.shape), 100.0))


@needs_mf6
def test_native_report_has_its_checks_and_the_fixed_inputs(native_site):
    directory, _ = native_site
    title, _, *lines = (directory / "site.report.txt").read_text().splitlines()
    assert title == "aquifer: fit to use"
    names = [line[6:].partition(":")[0] for line in lines if line.startswith("ok")]
    assert names == ["Flow solver", "Runs", "Fit", "Coverage", "Coverage of recharge"]
    assert "Forward model: the flow solver" in lines
    assert "sto sy" in lines[lines.index("Held fixed:") + 1]
    assert (directory / "site.report.png").read_bytes().startswith(b"\x89PNG")


@needs_mf6
def test_fallback_without_pytorch_gives_reason_and_install_command(tmp_path):
    write_aquifer(tmp_path / "model", npf={"xt3doptions": True})
    write_site(tmp_path, MODFLOW_SITE)
    process = run_without_pytorch(tmp_path, "train site.toml -o site.ldps")
    assert process.returncode != 0 and not (tmp_path / "site.ldps").exists()
    assert "XT3D" in process.stderr and 'pip install ".[train]"' in process.stderr


@needs_mf6
def test_native_kind_raises_for_an_unsupported_option(tmp_path):
    write_aquifer(tmp_path / "model", npf={"xt3doptions": True})
    path = write_site(tmp_path, MODFLOW_SITE + 'surrogate.kind = "native"')
    with pytest.raises(InputError, match=r'`surrogate.kind` is "native", but .*XT3D'):
        train(path, tmp_path / "site.ldps")


@needs_mf6
def test_solver_is_rejected_if_its_heads_differ(tmp_path, monkeypatch):
    write_aquifer(tmp_path / "model")
    config = load_config(write_site(tmp_path, MODFLOW_SITE))
    problem = config.site.source.build_flow_problem()
    [simulation] = problem.simulations
    nodes = structs.replace(simulation.nodes, area=1.05 * simulation.nodes.area)
    problem = structs.replace(problem, simulations=(structs.replace(simulation, nodes=nodes),))
    monkeypatch.setattr(type(config.site.source), "build_flow_problem", lambda _: problem)
    assert "differ" in choose_forward_model(config, 1).reason


def test_auto_weighs_cost_and_native_does_not(tmp_path):
    def choose(kind):
        settings = f'surrogate.kind = "{kind}"'
        return choose_forward_model(load_config(write_site(tmp_path, DARCY_SITE + settings)), 1)

    assert isinstance(choose("auto"), NativeChoice)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ldps_export.training.native.cost.SOLVER_FLOPS_PER_SECOND", 1e4)
        assert "times as long for 10 data sets" in choose("auto").reason
        assert isinstance(choose("native"), NativeChoice)
    assert choose("network").reason is None


@pytest.mark.parametrize("setting", ["runs = 100", "network.depth = 2", "training.steps = 5"])
def test_network_setting_selects_a_network_and_conflicts_with_native(tmp_path, setting):
    text = f"{DARCY_SITE}[surrogate]\n{setting}\n"
    for suffix in "", 'kind = "auto"':
        assert load_config(write_site(tmp_path, text + suffix)).surrogate.kind == "network"
    with pytest.raises(InputError, match=r'is a setting of a network.*"native"'):
        load_config(write_site(tmp_path, text + 'kind = "native"'))


def test_kind_is_no_part_of_a_cache_key(tmp_path, workspace):
    paths = {
        get_stage_path(load_config(write_site(tmp_path, DARCY_SITE + line)), workspace, "surrogate")
        for line in ("", 'surrogate.kind = "network"')
    }
    assert len(paths) == 1


def test_shipped_configurations_select_networks():
    paths = sorted((Path(__file__).parents[2] / "configs").glob("*.toml"))
    assert [load_config(path).surrogate.kind for path in paths] == ["network"] * 4


def test_native_defaults_keep_the_explicit_keys(tmp_path):
    config = load_config(write_site(tmp_path, DARCY_SITE + "report.samples = 33"))
    native_config = apply_native_defaults(config)
    assert (native_config.report.cases, native_config.report.samples) == (8, 33)
    assert native_config.site is config.site


@pytest.mark.parametrize(("settings", "case_count"), [("", 0), ("calibration.steps = 50", 16)])
def test_calibration_settings_are_not_ignored(tmp_path, settings, case_count):
    text = (Path(__file__).parents[2] / "configs/darcy-gaussian.toml").read_text()
    tables = [table for table in re.split(r"(?m)^(?=\[)", text) if "[calibration]" not in table]
    config = load_config(write_site(tmp_path, settings + "\n" + "".join(tables)))
    assert apply_native_defaults(config).calibration.cases == case_count


@needs_mf6
def test_calibration_solves_each_field_with_its_own_parameters(native_site, monkeypatch):
    """With other parameters, a field from the prior may be dry."""
    engine, calls = Engine(native_site[0] / "site.ldps"), []
    forward = engine.forward
    monkeypatch.setattr(engine, "forward", lambda *args: calls.append(args) or forward(*args))
    calibrate_model(engine, [4], [0.1], 2, 5, 0, 1, lambda *_: None)
    _, expected = engine.sample_joint_prior(2, steps=5, first_sample=1)
    assert_allclose(calls[0][1]["recharge"], expected["recharge"])


@pytest.mark.parametrize(("settings", "case_count"), [("", 40), ("report.cases = 3", 3)])
def test_failed_check_is_confirmed_on_more_cases_by_default(
    tmp_path, monkeypatch, settings, case_count
):
    def reject_data(*_, **__):
        raise InputError("the data are rejected")

    monkeypatch.setattr(Engine, "invert", reject_data)
    model = train(write_site(tmp_path, DARCY_SITE + settings), tmp_path / "site.ldps")
    assert model.manifest.verdict.failed
    assert f"FAIL  Fit: 0 of {case_count} synthetic" in (tmp_path / "site.report.txt").read_text()


def test_stages_of_a_gaussian_native_model_do_nothing(tmp_path, capsys):
    path = write_site(tmp_path, DARCY_SITE)
    for stage in "denoiser", "surrogate":
        train_stage(path, tmp_path / "site.ldps", stage)
        assert f"no {stage} to train" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [path]


def test_only_the_prior_is_trained_if_the_site_configures_it(tmp_path):
    settings = """
    autoencoder.network.preset = "linear"
    data = { fields = 500, validation = 8, test = 8 }
    report = { cases = 2, wells = 4 }
    calibration = { cases = 1, settings = [[4, 0.1]], zetas = [0.001, 0.01], steps = 20 }
    """
    path, model_path = write_site(tmp_path, DARCY_SITE + settings), tmp_path / "site.ldps"
    train_stage(path, model_path, "denoiser")
    [stage_path] = (tmp_path / "site.work").iterdir()
    model = train(path, model_path, workers=1)
    assert list((tmp_path / "site.work").iterdir()) == [stage_path]
    assert model.flow and "torch" in model.manifest.provenance
    assert model.manifest.guidance != Guidance()
    assert "ok    Reconstruction" in (tmp_path / "site.report.txt").read_text()
    engine = Engine(model)
    [log_k] = engine.sample_prior(1)
    assert_allclose(
        engine.forward(log_k[None])[0], DarcySolution(log_k, model.manifest.grid).head, rtol=1e-4
    )


@pytest.mark.parametrize(("nx", "ny", "row_count"), [(40, 4, 1), (4, 40, 2)])
def test_native_figure_has_no_overlapping_texts(tmp_path, nx, ny, row_count):
    text = DARCY_SITE.replace("nx = 8, ny = 6", f"nx = {nx}, ny = {ny}")
    site = load_config(write_site(tmp_path, text)).site
    examples = dict.fromkeys(["training fields", "draws"][-row_count:], site.preview_fields)
    assert list_overlapping_texts(plot_native_report(site, examples, [])) == []
