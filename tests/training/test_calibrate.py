"""`ldps calibrate`, and the fit that it shares with training."""

import dataclasses
import subprocess
import sys
from functools import partial

import msgspec
import numpy as np
import pytest
import torch
from torch import nn
from typer.testing import CliRunner

from ldps_engine import Engine, Model, Observations, SamplingError
from ldps_engine.cli import app
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Guidance, Manifest, Output
from ldps_export import export_onnx
from ldps_export.networks.diffusion import ALPHA_BAR
from ldps_export.training.guidance import bracket_step_size, calibrate_model, fit_guidance


def test_fit_recovers_constants_from_error_curves():
    def compute_zeta(gamma, guidance):
        zeta_span = guidance.zeta_max - guidance.zeta_min
        return guidance.zeta_min + zeta_span / (1 + 100 * guidance.c * gamma**2)

    rules = [partial(compute_zeta, gamma) for gamma in (0, 0.01, 0.03, 0.1, 1)]
    truth = Guidance(0.7, 0.03, 20)
    zetas = np.geomspace(0.01, 2, 60)
    errors = np.array([1 + np.log(zetas / rule(truth)) ** 2 for rule in rules])
    fitted = fit_guidance(zetas, errors, rules)
    assert (fitted.zeta_max, fitted.zeta_min, fitted.c) == pytest.approx((0.7, 0.03, 20), rel=0.15)


@pytest.mark.parametrize(
    ("optima", "expected_grid_size"), [((0.03, 0.2), 5), ((0.002, 3), 11), ((1e-9, 1), 12)]
)
def test_step_size_grid_extends_until_it_brackets_optima(optima, expected_grid_size):
    zetas, errors = bracket_step_size(lambda zeta: 1 + np.log(zeta / np.array(optima)) ** 2)
    assert zetas == sorted(zetas) and errors.shape == (2, expected_grid_size)
    best_zetas = np.array(zetas)[errors.argmin(axis=1)]
    assert best_zetas == pytest.approx(np.maximum(optima, zetas[0]), rel=0.6)


def test_step_size_grid_extends_upwards_across_error_plateau():
    zetas, errors = bracket_step_size(lambda zeta: np.array([1.4 - zeta / 100 + (zeta / 100) ** 2]))
    assert zetas[errors.argmin()] == pytest.approx(50, rel=0.1)


def test_step_size_grid_extends_downwards_until_samples_are_finite():
    zetas, errors = bracket_step_size(lambda zeta: np.array([np.inf if zeta > 0.001 else 1 - zeta]))
    assert zetas[errors.argmin()] == pytest.approx(0.0008, rel=0.1)
    with pytest.raises(SamplingError, match="diverges at every ζ"):
        fit_guidance(
            *bracket_step_size(lambda zeta: np.array([np.inf])),
            [lambda guidance: guidance.zeta_max],
        )


class NarrowGaussianDenoiser(nn.Module):
    """The exact denoiser of N(0, 0.05² I)."""

    def forward(self, z, t):
        alpha_bar = ALPHA_BAR.float()[t.long(), None, None, None]
        return (1 - alpha_bar).sqrt() * z / (0.05**2 * alpha_bar + 1 - alpha_bar)


class SquareRootSurrogate(nn.Module):
    def forward(self, field):
        return (0.25 + field).sqrt()


def test_constants_stay_within_best_step_sizes_without_decoder():
    """Large step sizes take the field out of this surrogate's domain."""
    z = torch.zeros(1, 1, 6, 8)
    graphs = {
        "denoiser": export_onnx(NarrowGaussianDenoiser(), z, torch.zeros(1)),
        "surrogate": export_onnx(SquareRootSurrogate(), z),
    }
    manifest = Manifest(name="narrow", grid=Grid(8, 6, 1 / 8, 1 / 6), latent=(1, 6, 8))
    engine, errors_by_zeta = Engine(Model(manifest, graphs, {"alpha_bar": ALPHA_BAR.numpy()})), {}
    options = {"cases": 4, "steps": 200, "report_errors": errors_by_zeta.__setitem__}
    guidance = calibrate_model(engine, **options).manifest.guidance
    assert np.isinf(list(errors_by_zeta[0.5].values())).any()
    best_zetas = [
        min(errors_by_zeta, key=lambda zeta: errors_by_zeta[zeta][setting])
        for setting in errors_by_zeta[0.5]
    ]
    assert (
        0.999 * min(best_zetas) < guidance.zeta_min <= guidance.zeta_max < 1.001 * max(best_zetas)
    )

    errors_by_zeta.clear()
    guidance = calibrate_model(engine, [24], [0.01], **options).manifest.guidance
    best_zeta = min(errors_by_zeta, key=lambda zeta: errors_by_zeta[zeta][24, 0.01])
    assert (guidance.zeta_min, guidance.zeta_max) == pytest.approx((best_zeta, best_zeta))


def test_fitted_constants_reduce_error_on_held_out_cases(tiny_model, tmp_path):
    """The command runs in a subprocess, which must not import PyTorch."""
    script = (
        "import sys; from ldps_engine.cli import app; app(standalone_mode=False);"
        "assert 'torch' not in sys.modules"
    )
    options = f"calibrate {tiny_model} -o new.ldps --steps 100 --cases 8"
    command = [sys.executable, "-c", script, *options.split()]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    original, calibrated = Engine(tiny_model), Engine(tmp_path / "new.ldps")
    assert calibrated.model.graphs == original.model.graphs
    assert f"ζ_max = {calibrated.model.manifest.guidance.zeta_max:.3g}" in result.stdout
    assert "suit --sampler ldps --steps 100" in result.stdout

    truths, rng = original.sample_prior(30, seed=99), np.random.default_rng(5)
    errors = np.zeros(2)
    for truth, state in zip(truths, original.forward(truths), strict=True):
        row, column = np.divmod(rng.choice(192, 100, replace=False), 16)
        exact = state[row, column]
        value = exact + 0.01 * np.sqrt(np.mean(exact**2)) * rng.standard_normal(100)
        wells = Observations((column + 0.5) / 16, (row + 0.5) / 12, value, noise=0.01)
        for index, engine in enumerate((original, calibrated)):
            post = engine.invert(wells, 1, sampler="ldps", steps=100)
            errors[index] += np.linalg.norm(post.mean - truth)
    assert errors[1] < 0.9 * errors[0]


def test_output_replaces_other_file_kinds_only_with_overwrite(tiny_model, tmp_path):
    (output := tmp_path / "wells.csv").write_text("x,y,head\n")
    command_line = f"calibrate {tiny_model} -o {output} --wells 4 --noise 0.1 --cases 1 --steps 5"
    assert "--overwrite" in CliRunner().invoke(app, command_line.split()).stderr
    assert output.read_text() == "x,y,head\n"
    assert CliRunner().invoke(app, [*command_line.split(), "--overwrite"]).exit_code == 0
    assert Model.load(output).manifest.provenance["calibration"]["steps"] == 5


def test_masked_model_without_natural_zero_gets_noisy_wells_in_active_cells(tiny_model):
    model, mask = Model.load(tiny_model), np.zeros((1, 12, 16), bool)
    mask[:, 2:6, 3:9] = True
    outputs = (Output("level", natural_zero=False),)
    manifest = msgspec.structs.replace(model.manifest, outputs=outputs)
    model = dataclasses.replace(model, manifest=manifest, arrays=model.arrays | {"mask": mask})
    errors_by_zeta = {}
    calibrate_model(
        Engine(model),
        noise_levels=[0, 1],
        cases=3,
        steps=30,
        report_errors=errors_by_zeta.__setitem__,
    )
    assert list(errors_by_zeta[0.5]) == [(6, 0), (6, 1), (24, 0), (24, 1)]
    noiseless_errors = [errors[24, 0] for errors in errors_by_zeta.values()]
    noisy_errors = [errors[24, 1] for errors in errors_by_zeta.values()]
    assert min(noiseless_errors) < min(noisy_errors)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ("--wells 141", "wells must be an integer from 1 to 140"),
        ("--noise nan", "noise must be"),
        ("--cases 0", "cases must be"),
        ("--steps 1001", "steps must be"),
        ("--threads 0", "threads must be"),
        ("-o {model}", "would overwrite"),
    ],
)
def test_invalid_options_are_rejected(tiny_model, tmp_path, options, expected_message):
    command_line = (
        f"calibrate {tiny_model} -o {tmp_path}/new.ldps {options.format(model=tiny_model)}"
    )
    result = CliRunner().invoke(app, command_line.split(), catch_exceptions=False)
    assert result.exit_code == 1 and expected_message in result.stderr
    assert not list(tmp_path.iterdir())
