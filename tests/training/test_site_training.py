"""End-to-end training of a site whose simulator is linear, so its posterior has a closed form."""

import re
import runpy
import shutil

import numpy as np
import pytest
import torch

from ldps_engine import Engine, InputError, Model, Observations, Posterior
from ldps_export import train
from ldps_export.config import load_config
from ldps_export.core.workspace import Workspace
from ldps_export.data import prior_fields
from ldps_export.evaluation import diagnostics
from ldps_export.evaluation.synthetic import draw_synthetic_wells
from ldps_export.simulators import LoadedSimulator
from ldps_export.simulators.run_store import PROBE_COUNT
from ldps_export.training import stages, surrogate_stage
from ldps_export.training.cache_keys import get_stage_path

SITE_TOML = """
name = "terrace"
field = { transform = "log10", units = "m/d" }
data = { fields = 4000, validation = 30, test = 30 }
report = { cases = 8, wells = 6, sigma = { upper = 0.2, lower = 0.1 } }

[grid]
nx = 9
ny = 6
dx = 50
dy = 80
layers = 2
origin = [500000, 4100000]
rotation = 30
units = "m"
active = "active.npy"

[prior]
kind = "variogram"
model = "exponential"
length = 200
geometric_mean = [10, 1]
sd_log10 = 0.4
layer_correlation = 0.5

[simulator]
kind = "python"
file = "flow.py"
function = "heads"
outputs = [{ name = "upper", units = "m" }, { name = "lower", layers = 1, units = "m" }]

[surrogate]
runs = 400
network = { preset = "compact", width = 16, hidden = 8, depth = 1 }
training = { steps = 300, learning_rate = 0.01, validate_every = 100 }
"""
FLOW_SCRIPT = """
import numpy as np

def solve_linear(field):
    upper = 2 * field + np.roll(field, 1, axis=2)
    return {"upper": 1000 + upper, "lower": 1000 + field[1] - field[0]}

def heads(field):
    if field[0, 2, 2] > 1.7:
        raise RuntimeError("no convergence")
    state = solve_linear(field)
    if field[1, 3, 7] < -0.7:
        state["upper"][0, 1, 1] = -1e30
    return state
"""
ACTIVE = np.ones((2, 6, 9), bool)
ACTIVE[0, 4:, 8] = ACTIVE[:, 5, 8] = False


def write_site(directory, site=SITE_TOML, flow=FLOW_SCRIPT):
    np.save(directory / "active.npy", ACTIVE)
    (directory / "flow.py").write_text(flow)
    (directory / "site.toml").write_text(site)
    return directory / "site.toml"


@pytest.fixture(scope="module")
def trained_site_path(tmp_path_factory):
    """The site file, with its trained model, report and cache in the same directory."""
    path = write_site(tmp_path_factory.mktemp("site"))
    train(path, path.with_suffix(".ldps"), workers=1)
    return path


def test_model_records_site_grid_and_units_but_not_directory(trained_site_path):
    model = Model.load(trained_site_path.with_suffix(".ldps"))
    manifest = model.manifest
    assert (manifest.grid.origin, manifest.grid.rotation) == ((500000, 4100000), 30)
    assert manifest.unknown.label == "log10 K (K in m/d)"
    assert [(output.name, output.layers, output.natural_zero) for output in manifest.outputs] == [
        ("upper", 2, False),
        ("lower", 1, False),
    ]
    np.testing.assert_array_equal(model.arrays["mask"], ACTIVE)
    assert trained_site_path.parent.name not in str(manifest.provenance)


def test_posterior_matches_closed_form(trained_site_path):
    engine = Engine(trained_site_path.with_suffix(".ldps"))
    solve_linear = runpy.run_path(trained_site_path.with_name("flow.py"))["solve_linear"]
    layer, row, column = np.indices(ACTIVE.shape).reshape(3, -1)
    distance = np.hypot(50 * (column[:, None] - column), 80 * (row[:, None] - row))
    covariance = 0.4**2 * np.exp(-distance / 200) * 0.5 ** abs(layer[:, None] - layer)
    mean, rng = 1.0 - layer, np.random.default_rng(0)
    truth = rng.multivariate_normal(mean, covariance)
    observed_cells = rng.choice(np.flatnonzero(ACTIVE), 15, replace=False)
    basis_fields = np.eye(ACTIVE.size).reshape(-1, *ACTIVE.shape)
    responses = np.array([solve_linear(field)["upper"].ravel() - 1000 for field in basis_fields])
    jacobian = responses[:, observed_cells].T
    value = jacobian @ truth + 0.2 * rng.standard_normal(15)
    data_covariance = jacobian @ covariance @ jacobian.T + 0.2**2 * np.eye(15)
    gain = covariance @ jacobian.T @ np.linalg.inv(data_covariance)

    x, y = engine.model.manifest.grid.to_world(
        column[observed_cells] + 0.5, row[observed_cells] + 0.5
    )
    wells = Observations(x, y, 1000 + value, sigma=0.2, output="upper", layer=layer[observed_cells])
    post, is_active = engine.invert(wells, 300), ACTIVE.ravel()
    expected_std = np.sqrt(np.diag(covariance - gain @ jacobian @ covariance))
    z_scores = (post.mean.ravel() - mean - gain @ (value - jacobian @ mean)) / expected_std
    assert np.sqrt(np.mean(z_scores[is_active] ** 2)) < 0.15
    np.testing.assert_allclose(post.std[ACTIVE], expected_std[is_active], rtol=0.2)


def test_samples_avoid_the_fields_that_fail_or_run_dry(trained_site_path):
    """About 8% of the prior's fields do, and one noisy well changes that little."""
    engine = Engine(trained_site_path.with_suffix(".ldps"))
    x, y = engine.model.manifest.grid.to_world([0.5], [0.5])
    fields = engine.invert(Observations(x, y, [999], sigma=10, output="lower"), 300).samples
    assert np.mean((fields[:, 0, 2, 2] > 1.7) | (fields[:, 1, 3, 7] < -0.7)) <= 0.01


def test_report_counts_unusable_runs_and_passes_model(trained_site_path):
    fields = prior_fields(load_config(trained_site_path), "train", 400)
    failed = fields[:, 0, 2, 2] > 1.7
    dry = ~failed & (fields[:, 1, 3, 7] < -0.7)
    assert min(dry.sum(), failed.sum()) > 5
    text = trained_site_path.with_suffix(".report.txt").read_text()
    assert text.startswith("terrace: fit to use")
    assert f"of 400 runs usable: {dry.sum()} dry, {failed.sum()} failed" in text
    assert "no convergence" in text
    assert trained_site_path.with_suffix(".report.png").read_bytes().startswith(b"\x89PNG")


def test_changed_crs_updates_model_without_retraining(trained_site_path, tmp_path, monkeypatch):
    shutil.copytree(trained_site_path.with_suffix(".work"), tmp_path / "site.work")
    site = write_site(tmp_path, SITE_TOML.replace("[grid]", '[grid]\ncrs = "epsg:32614"'))
    for owner, name in (stages, "fit_network"), (Engine, "invert"):
        monkeypatch.delattr(owner, name)
    fields, run = [], LoadedSimulator.run
    monkeypatch.setattr(LoadedSimulator, "run", lambda self, y: fields.append(y) or run(self, y))
    (tmp_path / "site.report.txt").write_text("field notes")
    train(site, tmp_path / "site.ldps", workers=1, overwrite=True)
    assert Model.load(tmp_path / "site.ldps").manifest.grid.crs == "EPSG:32614"
    assert len(fields) == 2 * PROBE_COUNT  # before and after the stages
    assert (tmp_path / "site.report.txt").read_text().startswith("terrace: fit to use")


def test_rejected_synthetic_cases_fail_report(trained_site_path, tmp_path, monkeypatch):
    def read_shifted_state(site, state, *arguments):
        return draw_synthetic_wells(site, state + 100, *arguments)

    shutil.copytree(trained_site_path.with_suffix(".work"), tmp_path / "site.work")
    monkeypatch.setattr(diagnostics, "draw_synthetic_wells", read_shifted_state)
    site = write_site(tmp_path, SITE_TOML.replace("cases = 8", "cases = 2"))
    assert train(site, tmp_path / "site.ldps", workers=1).manifest.verdict.failed
    assert "FAIL  Fit: 0 of 2 synthetic cases" in (tmp_path / "site.report.txt").read_text()


@pytest.mark.parametrize("name", ["site.ldps", "site.report.txt", "site.report.png"])
def test_training_does_not_replace_other_file_kinds(tmp_path, name):
    (tmp_path / name).write_text("field notes")
    with pytest.raises(InputError, match=f"{name}.*--overwrite"):
        train(write_site(tmp_path), tmp_path / "site.ldps")
    assert (tmp_path / name).read_text() == "field notes"
    assert not (tmp_path / "site.work").exists()


def test_report_fails_inaccurate_model_and_names_config_keys(trained_site_path, tmp_path):
    undersized_autoencoder = '[autoencoder]\nnetwork = { preset = "linear", modes = [1, 1] }\n'
    site_path = write_site(
        tmp_path, SITE_TOML.replace("steps = 300", "steps = 1") + undersized_autoencoder
    )
    model = train(site_path, tmp_path / "site.ldps", workers=1)
    assert model.manifest.verdict.failed
    assert model.manifest.verdict.text.startswith("not fit to use")
    text = (tmp_path / "site.report.txt").read_text()
    for check in "Reconstruction", "Prior draws", "Surrogate of upper", "Coverage":
        assert f"FAIL  {check}" in text
    assert "`autoencoder.network.modes`" in text
    assert "`surrogate.runs`" in text
    x, y = model.manifest.grid.to_world([2.5], [2.5])
    wells = Observations(x, y, [999.0], sigma=0.01, output="lower")
    Engine(model).invert(wells, 2, check=False).save(tmp_path / "post.nc")
    summary = Posterior.load(tmp_path / "post.nc").summary()
    assert "not fit to use" in summary and "times the data's own" in summary


def predict_test_states(directory, site=SITE_TOML, flow=FLOW_SCRIPT):
    """Briefly train a surrogate in `directory`, and return its states for the test fields."""
    directory.mkdir()
    short_site = site.replace("steps = 300", "steps = 30").replace("runs = 400", "runs = 60")
    config = load_config(write_site(directory, short_site, flow))
    network = surrogate_stage.run_surrogate_stage(config, Workspace(directory / "work", workers=1))
    with torch.no_grad():
        return network(prior_fields(config, "test"))[:, config.site.state_mask].double()


def test_surrogate_training_is_invariant_to_units_and_datum(tmp_path):
    site = SITE_TOML.replace("[10, 1]", "[100, 10]").replace(
        "learning_rate", 'optimizer = "adam", learning_rate'
    )
    flow = FLOW_SCRIPT.replace("def heads(field):", "def metres(field):") + (
        "def heads(field):\n"
        "    return {name: (u - 1000) / 0.3048 for name, u in metres(field - 1).items()}\n"
    )
    metres = predict_test_states(tmp_path / "m", site.replace("[100, 10]", "[10, 1]"))
    feet = predict_test_states(tmp_path / "ft", site, flow)
    assert metres.std(dim=0).mean() > 0.2
    np.testing.assert_allclose(1000 + 0.3048 * feet, metres, rtol=0, atol=0.002)


def test_constant_output_is_rejected(tmp_path):
    flow = FLOW_SCRIPT.replace("field[1] - field[0]", "0 * field[0]")
    with pytest.raises(InputError, match="'lower' is the same for every field"):
        predict_test_states(tmp_path / "site", flow=flow)


def test_stage_keys_depend_on_file_content_but_not_location(tmp_path):
    def get_stage_paths(directory, flow=FLOW_SCRIPT, mask=ACTIVE):
        directory.mkdir()
        path = write_site(directory, flow=flow)
        np.save(directory / "active.npy", mask)
        config, workspace = load_config(path), Workspace(tmp_path / "work")
        return [get_stage_path(config, workspace, stage) for stage in ("denoiser", "surrogate")]

    original = get_stage_paths(tmp_path / "original")
    assert get_stage_paths(tmp_path / "copy") == original
    denoiser_path, surrogate_path = get_stage_paths(
        tmp_path / "edited", flow=FLOW_SCRIPT.replace("2 *", "3 *")
    )
    assert denoiser_path == original[0] and surrogate_path != original[1]
    assert set(original).isdisjoint(get_stage_paths(tmp_path / "masked", mask=ACTIVE[::-1]))


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ("[simulator]", "[simulater]", "unknown key `simulater`"),
        ('"log10"', '"log"', "field.transform"),
        ("transform =", "transfrom =", "transfrom"),
        ('"active.npy"', '"absent.npy"', "`grid.active`: cannot read"),
        ("nx = 9", "nx = 8", "`grid.active`"),
        ("nx = 9", "nx = 90000", "`grid` has 1,080,000 cells"),
        ("nx = 9", "nx = 9000", "`grid.nx` is 9,000"),
        ("layers = 1,", "layers = 80000,", "`simulator.outputs` have"),
        ("runs = 400", "runs = 400_000_000", "`surrogate.runs` is 400,000,000"),
        ("fields = 4000", "fields = 40_000_000", "`data.fields`"),
        ("wells = 6", "wells = 60", "`report.wells`"),
        ("lower = 0.1", "loewr = 0.1", "`report.sigma` names 'loewr'"),
        ("length = 200", "length = 0.2", "`prior.length`"),
        ("[surrogate]", "[denoiser]\nnetwork = 3\n[surrogate]", "denoiser.network"),
        ("[surrogate]", "[denoiser]\nsteps = 3\n[surrogate]", "steps"),
        ("[surrogate]", "[pairs]\npath = 'a.npy'\noutputs = [{name = 'u'}]\n[surrogate]", "both"),
    ],
)
def test_config_error_names_its_key_before_training(tmp_path, old, new, expected_message):
    path = write_site(tmp_path, SITE_TOML.replace(old, new, 1))
    with pytest.raises(InputError, match=rf"site\.toml: .*{re.escape(expected_message)}"):
        train(path, tmp_path / "site.ldps")
    assert not (tmp_path / "site.work").exists()


def test_mask_is_selected_from_file_with_several_arrays(tmp_path):
    flags = " ".join(map(str, ACTIVE.ravel().astype(int)))
    (tmp_path / "grid.grdecl").write_text(f"PERMX\n{ACTIVE.size}*50 /\nACTNUM\n{flags} /\n")
    path = write_site(tmp_path, SITE_TOML.replace("active.npy", "grid.grdecl"))
    np.testing.assert_array_equal(load_config(path).site.mask, ACTIVE)


def test_model_cannot_overwrite_site_input_file(tmp_path):
    path = write_site(tmp_path)
    for name in "flow.py", "active.npy":
        with pytest.raises(InputError, match="would overwrite"):
            train(path, tmp_path / name)
