"""Training with parameters, a time axis and a series, on a simulator whose posterior is known."""

import runpy

import numpy as np
import pytest
import torch

from ldps_engine import Engine, InputError, Observations
from ldps_export import train
from ldps_export.config import load_config
from ldps_export.core import progress as progress_module
from ldps_export.networks.denoiser import LatentGaussian
from ldps_export.networks.diffusion import ALPHA_BAR
from ldps_export.networks.joint import extend_gaussian
from ldps_export.onnx.export import export_onnx
from ldps_export.training.joint_prior import build_joint_prior
from ldps_export.training.temporal_modes import TemporalModes, fit_error_modes

TIMES = np.arange(10.0)
SITE_TOML = f"""
name = "joint"
data = {{ fields = 4000, validation = 40, test = 30 }}
report = {{ cases = 2, wells = 4, sigma = {{ head = 0.2, outflow = 0.2 }} }}
prior = {{ kind = "variogram", model = "exponential", length = 60, geometric_mean = 1, sd_ln = 1 }}
parameters.pumping = {{ geometric_mean = 100, sd_ln = 0.5 }}
grid = {{ nx = 6, ny = 4, dx = 15, dy = 10, column_widths = [30, 10, 10, 10, 10, 20] }}

[simulator]
kind = "python"
file = "flow.py"
function = "solve"
outputs = [
  {{ name = "outflow", shape = [], times = {TIMES.tolist()} }},
  {{ name = "head", times = {TIMES.tolist()} }},
]

[surrogate]
runs = 300
network = {{ preset = "compact", width = 16, hidden = 8, depth = 1 }}
training = {{ steps = 300, learning_rate = 0.01, validate_every = 100 }}
"""
FLOW_SCRIPT = """
import numpy as np

def solve(log_k, pumping):
    time, stress = np.arange(10.0), np.log(pumping / 100)
    head = 500 + log_k + (np.sin(time) + stress * time / 5)[:, None, None, None]
    return {"head": head, "outflow": 3 + log_k.mean() * time / 5 - stress}
"""


def write_site(directory, site=SITE_TOML):
    (directory / "flow.py").write_text(FLOW_SCRIPT)
    (directory / "site.toml").write_text(site)
    return directory / "site.toml"


def test_the_joint_posterior_matches_the_closed_form(tmp_path):
    model = train(write_site(tmp_path), tmp_path / "site.ldps", workers=1)
    assert [output.modes for output in model.manifest.outputs] == [2, 3]
    solve, grid = runpy.run_path(tmp_path / "flow.py")["solve"], model.manifest.grid
    x, y = (centers.ravel() for centers in grid.compute_cell_centers())
    cells, times = np.repeat([2, 9, 16], 3), np.tile([0.5, 4.0, 8.25], 3)

    def predict(theta):
        state = solve(theta[:-1].reshape(1, 4, 6), 100 * np.exp(theta[-1]))
        series = [*state["head"].reshape(10, -1).T[cells], state["outflow"]]
        return np.array(
            [np.interp(t, TIMES, row) for t, row in zip([*times, 7], series, strict=True)]
        )

    offset = predict(np.zeros(25))
    jacobian = np.array([predict(unit) - offset for unit in np.eye(25)]).T
    covariance = np.diag(np.full(25, 0.25))
    covariance[:-1, :-1] = np.exp(-np.hypot(x - x[:, None], y - y[:, None]) / 60)
    rng = np.random.default_rng(0)
    value = predict(rng.multivariate_normal(np.zeros(25), covariance)) + rng.normal(0, 0.3, 10)
    data_covariance = jacobian @ covariance @ jacobian.T + 0.3**2 * np.eye(10)
    gain = covariance @ jacobian.T @ np.linalg.inv(data_covariance)
    expected_std = np.sqrt(np.diag(covariance - gain @ jacobian @ covariance))

    wells = Observations(
        [*x[cells], np.nan],
        [*y[cells], np.nan],
        value,
        sigma=0.3,
        time=[*times, 7],
        output=["head"] * 9 + ["outflow"],
    )
    post = Engine(model).invert(wells, 400)
    theta = np.column_stack(
        [post.samples.reshape(400, -1), np.log(post.parameters["pumping"] / 100)]
    )
    z_scores = (theta.mean(axis=0) - gain @ (value - offset)) / expected_std
    assert np.sqrt(np.mean(z_scores**2)) < 0.2 and abs(z_scores[-1]) < 0.25
    np.testing.assert_allclose(theta.std(axis=0), expected_std, rtol=0.2)


def test_a_learned_prior_and_a_per_cell_parameter_share_one_latent(tmp_path, workspace):
    tables = """
[parameters.leakance]
sd_ln = 0.7
per = "cell"
variogram = { model = "gaussian", length = 40 }

[autoencoder]
network = { preset = "compact", patch = 2, channels = 2, width = 4, blocks = 0 }
training.steps = 2

[denoiser]
rank = 4
network = { preset = "compact", widths = [4] }
training.steps = 2
"""
    path = write_site(tmp_path, SITE_TOML.replace("fields = 4000", "fields = 1500") + tables)
    (tmp_path / "flow.py").write_text(FLOW_SCRIPT.replace("pumping):", "pumping, leakance):"))
    config = load_config(path)
    prior, field_size = build_joint_prior(config, workspace), np.prod(config.latent)
    z = torch.randn(4000, *prior.latent_shape, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        _, values = config.site.parameter_layout.split(prior.decoder(z).numpy())
        epsilon = prior.denoiser(z[:2], torch.tensor([300.0, 300.0]))
    pumping, leakance = np.log(values["pumping"]), np.log(values["leakance"]).reshape(4000, -1)
    np.testing.assert_allclose([pumping.mean(), pumping.std()], [np.log(100), 0.5], atol=0.03)
    x, y = (centers.ravel() for centers in config.site.grid.compute_cell_centers())
    expected = 0.7**2 * np.exp(-(np.hypot(x - x[:, None], y - y[:, None]) ** 2) / 40**2)
    assert np.sqrt(np.mean((np.cov(leakance.T) - expected) ** 2)) < 0.05
    expected_epsilon = (1 - ALPHA_BAR[300]).sqrt().float() * z[:2, ..., field_size:]
    torch.testing.assert_close(epsilon[..., field_size:], expected_epsilon)
    assert export_onnx(prior.denoiser, z, torch.zeros(2)) and export_onnx(prior.decoder, z)


@pytest.mark.parametrize("families", [(), (2,)])
def test_the_extended_gaussian_is_block_diagonal(families):
    def compute_covariance(gaussian):
        basis, tail = gaussian.basis, gaussian.tail[..., None, None]
        variance = gaussian.variance[..., None] - tail
        return basis.mT @ (variance * basis) + tail * torch.eye(basis.shape[-1])

    latents = (
        torch.randn(50, 6, generator=torch.Generator().manual_seed(0)) * torch.arange(1, 7) / 3
    )
    gaussian = LatentGaussian.fit(latents, 3)
    gaussian = LatentGaussian(*(moment.expand((*families, *moment.shape)) for moment in gaussian))
    extended = extend_gaussian(gaussian, torch.tensor([True, False]))
    expected = torch.eye(8).repeat(*families, 1, 1)
    expected[..., :6, :6] = compute_covariance(gaussian)
    torch.testing.assert_close(compute_covariance(extended), expected)
    assert (extended.variance.diff() <= 0).all()


@pytest.mark.parametrize("seed", range(3))
def test_temporal_modes_reproduce_states_on_a_high_datum(tmp_path, seed):
    site, rng = load_config(write_site(tmp_path)).site, np.random.default_rng(seed)
    patterns = rng.standard_normal((3, 10))
    heads = 3000 + rng.standard_normal((40, 24, 3)) @ patterns + rng.standard_normal(10)
    states = [site.state_layout.join([rng.standard_normal(10), case.T]) for case in heads]
    states = torch.tensor(np.array(states)).float()
    modes = TemporalModes.fit(site, states)
    assert [output.modes for output in modes.outputs] == [10, 5]
    torch.testing.assert_close(modes.expand(modes.project(states)), states, atol=2e-3, rtol=0)


def test_error_modes_reproduce_a_constant_correlation():
    generator = torch.Generator().manual_seed(0)
    shared, independent = (torch.randn(200, n, 30, generator=generator) for n in (1, 6))
    factor = fit_error_modes(0.995 * shared + 0.1 * independent)
    assert factor.shape == (1, 6) and (factor.square().sum(0) < 1).all()
    torch.testing.assert_close(factor.T @ factor, torch.full((6, 6), 0.99), atol=0.03, rtol=0)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('per = "cell"', 'variogram` and per = "cell" need each other'),
        ('per = "cell", variogram = { model = "cubic", length = 1 }', "pumping.variogram.length"),
        ('per = "cell", variogram = { model = "cubic", length = 40, sd_ln = 2 }', "no `sd_ln`"),
    ],
)
def test_an_invalid_parameter_variogram_is_rejected(tmp_path, table, message):
    path = write_site(tmp_path, SITE_TOML.replace("sd_ln = 0.5", f"sd_ln = 0.5, {table}"))
    with pytest.raises(InputError, match=message):
        load_config(path)


def test_progress_is_written_as_lines_to_a_file(monkeypatch, capsys):
    monkeypatch.setattr(progress_module, "FIRST_LINE_SECONDS", 0)
    with progress_module.make_progress_bar() as progress:
        task = progress.add_task("surrogate", total=3, note="")
        for step in 1, 2, 3:
            progress.update(task, completed=step, note="loss [b]")
    assert capsys.readouterr().err == "surrogate 1/3 (loss [b])\nsurrogate 3/3 (loss [b])\n"
