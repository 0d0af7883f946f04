"""`ldps verify` with MODFLOW 6 as the simulator."""

import csv
import dataclasses
import subprocess
import sys

import msgspec
import numpy as np
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

from ldps_engine import InputError, Observations, Posterior
from ldps_engine.cli import app
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Field, Manifest, Output, Parameter
from ldps_export.simulators import ModflowSimulator
from ldps_export.verify import verify
from support.aquifers import IDOMAIN, SHAPE, needs_mf6, simulate_heads, write_aquifer

pytestmark = needs_mf6

GRID = Grid(7, 5, 100, 60, 2, (5e5, 4e6), 25, "m")
SITE_TOML = """
field = { transform = "log10" }

[simulator]
kind = "modflow6"
folder = "model"
outputs = [{ name = "ambient", period = 1 }, { name = "pumped" }]
"""
# Cell centres, counted from the south; the second is next to inactive cells.
LAYER, ROW, COLUMN = [0, 1, 1], [0, 3, 3], [2, 5, 5]
TIMES = 1, 1, 15  # simulation time of each reading
BIAS = np.array([0.3, 0, 0])


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    """(site directory, posterior, true readings); the predictions are 0.3 m high at one well."""
    directory = tmp_path_factory.mktemp("case")
    write_aquifer(directory / "model")
    (directory / "site.toml").write_text(SITE_TOML)
    k = np.exp(np.random.default_rng(2).normal(1, 0.1, (3, *SHAPE)))
    true_readings = []
    for member in k:
        state = simulate_heads(write_aquifer(directory / "reference", member))
        locations = zip(TIMES, LAYER, ROW, COLUMN, strict=True)
        true_readings.append([state[time][*cell] for time, *cell in locations])
    true_readings = np.array(true_readings)
    x, y = GRID.to_world(np.add(COLUMN, 0.5), np.add(ROW, 0.5))
    wells = Observations(
        x,
        y,
        true_readings.mean(axis=0) + BIAS,
        sigma=0.1,
        layer=LAYER,
        name=["=A1+1", "deep", "deep"],
        output=["ambient", "ambient", "pumped"],
    )
    outputs = tuple(Output(name, 2, "m", False) for name in ("ambient", "pumped"))
    manifest = Manifest(
        name="site", grid=GRID, latent=(1, 1, 1), unknown=Field("log10", "m/s"), outputs=outputs
    )
    mask = IDOMAIN[:, ::-1] > 0
    fields = np.where(mask, np.log10(k[:, :, ::-1] / 86400), np.nan).astype(np.float32)
    ratios = ModflowSimulator(directory / "model").load().ratios
    post = Posterior(
        fields, true_readings + BIAS, wells, wells.sigma, manifest, {}, 1.0, mask, ratios
    )
    post.save(directory / "post.nc")
    return directory, post, true_readings


def test_simulator_residuals_reveal_surrogate_bias(case):
    directory, post, true_readings = case
    verification = verify(post, directory / "site.toml")
    assert_allclose(verification.simulator, true_readings, atol=1e-4)
    assert_allclose(verification.columns["simulator_residual"], BIAS, atol=1e-4)
    assert_allclose(verification.columns["surrogate_residual"], 0, atol=1e-4)
    expected_chi2 = np.mean((true_readings - post.observations.value) ** 2, axis=1) / 0.01
    assert_allclose(verification.simulator_chi2, expected_chi2, rtol=1e-2)
    assert "fit worse in the simulator" in verification.summary()
    with_large_sigma = dataclasses.replace(verification, sigma=np.ones(3))
    assert "members fit the wells" in with_large_sigma.summary()
    misfit_in_both = dataclasses.replace(
        verification, surrogate=true_readings, sigma=np.full(3, 0.05)
    )
    assert "miss the wells in both" in misfit_in_both.summary()
    assert (verification.passed, with_large_sigma.passed, misfit_in_both.passed) == (
        False,
        True,
        False,
    )


def test_members_run_with_their_own_recharge(case, tmp_path):
    directory, post, _ = case
    recharge = Parameter("recharge", 0.25, package="rch", variable="recharge")
    manifest = msgspec.structs.replace(post.manifest, parameters=(recharge,))
    post = dataclasses.replace(
        post, manifest=manifest, parameters={"recharge": np.array([1.5, 1, 1])}
    )
    simulation = write_aquifer(tmp_path, 86400 * 10.0 ** post.get_finite_samples()[0, :, ::-1])
    simulation.get_model().rcha.recharge = 1.5 * 2e-4
    simulation.write_simulation(silent=True)
    expected_head = simulate_heads(simulation)[15][LAYER[2], ROW[2], COLUMN[2]]
    [readings] = verify(post, directory / "site.toml", members=1).simulator
    assert readings[2] == pytest.approx(expected_head, abs=1e-4)


def test_unusable_members_are_counted_and_excluded(case):
    directory, post, true_readings = case
    samples = post.samples.copy()
    samples[0] = 400  # K overflows
    post = dataclasses.replace(post, samples=samples, settings={"first_sample": 7})
    verification = verify(post, directory / "site.toml")
    assert "2 of 3 runs usable: 0 dry, 1 failed" in verification.summary()
    assert "\nUnusable members: 7\n" in verification.summary()
    assert "Too many members" in dataclasses.replace(verification, sigma=np.ones(3)).summary()
    assert_allclose(
        [verification.simulator, verification.surrogate],
        [true_readings[1:], post.predicted[1:]],
        atol=1e-4,
    )
    with pytest.raises(InputError, match="no member can be compared"):
        verify(post, directory / "site.toml", members=1)


def test_command_needs_no_pytorch_and_escapes_formulas_in_names(case):
    case_directory = case[0]
    script = "import sys; sys.modules['torch'] = None; import ldps_engine.__main__"
    arguments = "verify", "post.nc", "--site", "site.toml", "-o", "table.csv"
    process = subprocess.run(
        [sys.executable, "-c", script, *arguments], cwd=case_directory, capture_output=True
    )
    assert process.returncode == 1 and b"3 of 3 runs usable" in process.stdout, process.stderr
    with (case_directory / "table.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["name"] for row in rows] == ["'=A1+1", "deep", "deep"]
    assert float(rows[0]["simulator_residual"]) == pytest.approx(0.3, abs=1e-4)


def test_exported_arrays_reproduce_member_heads_in_modflow(case, tmp_path):
    directory, _, true_readings = case
    arguments = ["export", str(directory / "post.nc"), "--to", "modflow", "--units", "m/d"]
    assert CliRunner().invoke(app, [*arguments, "-o", str(tmp_path / "k")]).exit_code == 0
    k, k22, k33 = (
        np.array([np.loadtxt(tmp_path / f"k/{name}_0002_layer{layer}.txt") for layer in (1, 2)])
        for name in ("k", "k22", "k33")
    )
    state = simulate_heads(write_aquifer(tmp_path / "model", k, npf={"k22": k22, "k33": k33}))
    assert state[15][LAYER[2], ROW[2], COLUMN[2]] == pytest.approx(true_readings[-1, 2], abs=1e-4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SITE_TOML.replace("pumped", "later"), "the result's are ambient .*, pumped"),
        ("[pairs]\nfields = 'a.npz'", "no simulator"),
        (SITE_TOML.replace("[simulator]", "[simulater]"), "`simulator` is missing"),
        (SITE_TOML.replace("log10", "ln"), "`field` is ln K"),
        ("grid = { nx = 7, ny = 5, dx = 1, dy = 1 }" + SITE_TOML, "`grid` is"),
        (SITE_TOML + "folders = 1", "unknown field `folders`"),
        (
            SITE_TOML + "[parameters.sy]\npackage = 'sto'\nvariable = 'sy'\nsd_ln = 1",
            r"recharge \(rch recharge\), sy \(sto sy\), but the result's are none",
        ),
    ],
)
def test_mismatched_site_file_is_rejected(case, text, message):
    directory, post, _ = case
    (directory / "other.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        verify(post, directory / "other.toml")


def test_mismatched_grid_or_mask_is_rejected(case):
    directory, post, _ = case
    unrotated = msgspec.structs.replace(
        post.manifest, grid=msgspec.structs.replace(GRID, rotation=0)
    )
    for changes, message in (
        ({"manifest": unrotated}, "rotation"),
        ({"mask": None}, "active cells"),
    ):
        with pytest.raises(InputError, match=message):
            verify(dataclasses.replace(post, **changes), directory / "site.toml")
