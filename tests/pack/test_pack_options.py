"""The options of `ldps pack`, from files as users save them."""

from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from ldps_engine import Engine, Model, Observations
from ldps_engine.cli import app
from ldps_engine.pack import build_schedule
from support.gaussian_priors import GaussianPrior, build_graph

PRIOR = GaussianPrior(8)
PACK_COMMAND = "pack --denoiser denoiser.onnx --surrogate surrogate.onnx -o packed.ldps --threads 1"
MASK = np.ones((8, 8), int)
MASK[:, 6:] = MASK[0, 0] = 0


@pytest.fixture(autouse=True)
def write_graphs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("denoiser.onnx").write_bytes(PRIOR.build_denoiser())
    Path("surrogate.onnx").write_bytes(PRIOR.build_surrogate())


def run_command(line, exit_code=0):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output


def test_options_reach_the_model_and_info_shows_them():
    Path("denoiser.onnx").write_bytes(PRIOR.build_denoiser("v", build_schedule("cosine", 400)))
    latents = PRIOR.draw_fields(600)
    np.savez("latents.npz", latents[:, 0])
    run_command(
        f"{PACK_COMMAND} --prediction-type v --schedule cosine --timesteps 400 "
        "--latents latents.npz --transform log10 --crs epsg:32614 --units m"
    )
    model = Model.load("packed.ldps")
    np.testing.assert_allclose(model.arrays["latent_mean"], latents.mean(0).ravel(), atol=1e-6)
    info = run_command("info packed.ldps")
    for line in ("CRS         EPSG:32614", "log10 K", "prediction_type: v", "400 steps"):
        assert line in info


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("mask.npy", lambda name: np.save(name, MASK > 0)),
        ("mask.npy", lambda name: np.save(name, 2.0 * MASK[None])),
        ("mask.npz", lambda name: np.savez(name, idomain=MASK, top=MASK * 0)),
        ("mask.txt", lambda name: np.savetxt(name, MASK)),
        ("mask.csv", lambda name: np.savetxt(name, MASK, "%d", ";", "\r\n", encoding="utf-8-sig")),
    ],
)
def test_a_mask_is_read_in_the_orientation_of_the_graphs(name, save):
    save(name)
    run_command(f"{PACK_COMMAND} --no-check --mask {name}")
    np.testing.assert_array_equal(Model.load("packed.ldps").arrays["mask"], [MASK])


def test_a_mask_keeps_inactive_cells_out_of_a_neighboring_well():
    surrogate = build_graph(
        "(float[1,1,8,8] x) => (float[1,1,8,8] y)",
        "head = Add(x, datum) y = Mul(head, mask)",
        datum=100,
        mask=MASK,
    )
    Path("surrogate.onnx").write_bytes(surrogate)
    np.save("mask.npy", MASK)
    run_command(f"{PACK_COMMAND} --no-natural-zero --mask mask.npy")
    wells = Observations([5.9 / 8], [4.5 / 8], [100.5], sigma=0.05)
    post = Engine("packed.ldps", "cpu", threads=1).invert(wells, 32)
    assert post.mean[4, 5] == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize(
    ("option", "array", "message"),
    [
        ("--mask", MASK[:4], "(4, 8)"),
        ("--mask", -MASK, "mask holds -1"),
        ("--mask", MASK / 2, "mask holds 0.5"),
        ("--mask", 0 * MASK, "no active cell"),
        ("--latents", np.ones((20, 4, 4)), "expected (n, 1, 8, 8)"),
        ("--latents", PRIOR.draw_fields(3), "at least 16"),
        ("--latents", np.full((20, 64), np.nan), "latents[0] holds NaN"),
        ("--latents", np.ones((20, 64)), "all equal"),
        ("--latents", np.array([{}]), "not a numeric"),
    ],
)
def test_an_invalid_array_is_rejected(option, array, message):
    np.save("array.npy", array)
    assert message in run_command(f"{PACK_COMMAND} {option} array.npy", 1)
    assert not Path("packed.ldps").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--crs nowhere", "not a coordinate reference system"),
        ("--crs EPSG:4326 --units m", "use a projected CRS"),
        ("--schedule sigmoid", "schedule must be one of"),
        ("--schedule cosine --beta 0.1 0.2", "--beta applies to the linear schedule"),
        ("--alpha-bar schedule.txt --timesteps 5", "of 2 steps"),
        ("--mask missing.npy", "missing.npy"),
        ("--latents missing.npy", "missing.npy"),
    ],
)
def test_an_invalid_option_is_rejected(options, message):
    Path("schedule.txt").write_text("0.9\n0.1\n")
    assert message in run_command(f"{PACK_COMMAND} {options}", 1)


def test_a_file_of_another_kind_is_replaced_only_with_overwrite():
    for command, name in (
        (f"{PACK_COMMAND} --no-check", "packed.ldps"),
        ("compile packed.ldps -o plan", "plan"),
    ):
        Path(name).write_text("field notes")
        assert "--overwrite" in run_command(command, 1)
        assert Path(name).read_text() == "field notes"
        run_command(f"{command} --overwrite")
        run_command(command)  # replaces a file of its own kind


def test_overwrite_never_replaces_an_input():
    np.save("mask.npy", MASK)
    assert "would overwrite" in run_command(
        f"{PACK_COMMAND} --mask mask.npy -o mask.npy --overwrite", 1
    )
