"""Prediction types, and the check of a denoiser against its declared type and schedule."""

import itertools
import re

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

from ldps_engine import InputError, Model, ModelError
from ldps_engine.compiler.driver import compile_model_networks
from ldps_engine.pack import build_linear_schedule, build_schedule, pack
from ldps_engine.pack.denoiser import Denoiser
from ldps_engine.pack.denoiser_check import check_denoiser
from ldps_engine.pack.prediction_types import PREDICTION_TYPES
from ldps_export.onnx.export import export_onnx
from support.gaussian_priors import GaussianPrior, build_graph

PRIOR = GaussianPrior(8, std=1.5, mean=-2)


def pack_denoiser(graph, **options):
    return pack(graph, None, PRIOR.build_surrogate(), threads=1, **options)


def run_graph(graph, z, step):
    session = onnxruntime.InferenceSession(graph)
    names = [value.name for value in session.get_inputs()]
    return session.run(None, dict(zip(names, (z, np.float32([step])), strict=True)))[0]


@pytest.mark.parametrize("prediction_type", PREDICTION_TYPES)
def test_each_type_is_stored_as_the_exact_epsilon_denoiser(prediction_type):
    model = pack_denoiser(PRIOR.build_denoiser(prediction_type), prediction_type=prediction_type)
    exact = PRIOR.build_denoiser(alpha_bar=model.arrays["alpha_bar"])
    z = PRIOR.draw_fields(1).astype(np.float32)
    for step in (0, 40, 500, 999):
        actual = run_graph(model.graphs["denoiser"], z, step)
        np.testing.assert_allclose(actual, run_graph(exact, z, step), atol=2e-3)
    expected = np.sort(PRIOR.spectrum[0], axis=None)[::-1]
    np.testing.assert_allclose(model.arrays["latent_variance"], expected, rtol=0.01)


@pytest.mark.parametrize("prior", [PRIOR, GaussianPrior(8, length=0.01)], ids=["smooth", "white"])
@pytest.mark.parametrize(("actual", "declared"), list(itertools.permutations(PREDICTION_TYPES, 2)))
def test_a_wrong_type_is_rejected_and_the_right_one_named(prior, actual, declared):
    with pytest.raises(ModelError, match=f"'{declared}'.*--prediction-type {actual}\\)"):
        pack_denoiser(prior.build_denoiser(actual), prediction_type=declared)


@pytest.mark.parametrize("prediction_type", ["epsilon", "v"])
@pytest.mark.parametrize(
    ("actual", "declared"),
    [("cosine", "linear"), ("scaled-linear", "linear"), ("linear", "cosine")],
)
def test_a_wrong_schedule_is_rejected_and_the_right_one_named(prediction_type, actual, declared):
    graph = PRIOR.build_denoiser(prediction_type, build_schedule(actual))
    options = {"prediction_type": prediction_type}
    with pytest.raises(ModelError, match=f"--schedule {actual}"):
        pack_denoiser(graph, alpha_bar=build_schedule(declared), **options)
    arrays = pack_denoiser(graph, alpha_bar=build_schedule(actual), **options).arrays
    np.testing.assert_allclose(arrays["latent_mean"], PRIOR.mean, atol=0.01)


@pytest.mark.parametrize(
    ("actual", "declared"),
    [(0.01, None), (0.012, None), (0.015, None), (0.03, None), (0.025, 0.015), (0.025, 0.035)],
)
def test_another_last_beta_is_rejected_with_its_estimate(actual, declared, caplog):
    alpha_bar = build_linear_schedule(last=actual)
    graph = GaussianPrior(8).build_denoiser(alpha_bar=alpha_bar)
    pack_denoiser(graph, alpha_bar=alpha_bar)
    assert not caplog.text
    with pytest.raises(ModelError) as raised:
        pack_denoiser(graph, alpha_bar=declared and build_linear_schedule(last=declared))
    estimate = float(re.search(r"--beta 0.0001 ([\d.]+)", str(raised.value))[1])
    assert estimate == pytest.approx(actual, rel=0.1)


@pytest.mark.parametrize("last_beta", [0.015, 0.03])
def test_a_mildly_wrong_schedule_is_rejected_for_white_latents(last_beta):
    graph = GaussianPrior(8, length=0.01).build_denoiser()
    with pytest.raises(ModelError, match="--schedule linear"):
        pack_denoiser(graph, alpha_bar=build_linear_schedule(last=last_beta))


def test_timesteps_sets_the_length_of_the_default_schedule():
    alpha_bar = build_linear_schedule(800)
    graph = PRIOR.build_denoiser(alpha_bar=alpha_bar)
    np.testing.assert_array_equal(
        pack_denoiser(graph, timesteps=800).arrays["alpha_bar"], alpha_bar
    )
    with pytest.raises(InputError, match="timesteps is 500, but alpha_bar has 800 steps"):
        pack_denoiser(graph, timesteps=500, alpha_bar=alpha_bar)


@pytest.mark.parametrize("operation", ["Tanh(z)", "Sub(z, z)", "Exp(z)"])
def test_an_untrained_denoiser_packs_only_without_the_check(operation):
    graph = build_graph("(float[1,1,8,8] z, float[1] t) => (float[1,1,8,8] e)", f"e = {operation}")
    with pytest.raises(ModelError, match="--no-check"):
        pack_denoiser(graph)
    assert "latent_mean" not in pack_denoiser(graph, check=False).arrays


def test_white_latents_whose_epsilon_equals_the_input_at_step_0_are_accepted():
    prior = GaussianPrior(8, length=0.01, std=0.1)
    variance = pack_denoiser(prior.build_denoiser()).arrays["latent_variance"]
    np.testing.assert_allclose(variance, 0.01, rtol=0.02)


@pytest.mark.parametrize("name", ["darcy-gaussian", "darcy-binary"])
def test_shipped_denoisers_pass_as_epsilon_and_fail_as_v(name):
    model = Model.load(name)
    graph, alpha_bar = model.graphs["denoiser"], model.arrays["alpha_bar"]
    check_denoiser(
        Denoiser(compile_model_networks(model)["denoiser"], alpha_bar, 1),
        graph,
        "epsilon",
        alpha_bar,
        is_schedule_stated=False,
    )
    with pytest.raises(ModelError, match="--prediction-type epsilon"):
        pack(*model.graphs.values(), prediction_type="v", threads=1)


class SmallDenoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(1, 16), nn.SiLU(), nn.Linear(16, 32))
        self.first, self.last = nn.Conv2d(1, 16, 3, padding=1), nn.Conv2d(16, 1, 3, padding=1)

    def forward(self, z, t):
        scale, shift = self.embed(t[:, None] / 250 - 1)[..., None, None].chunk(2, dim=1)
        return self.last(nn.functional.silu(self.first(z) * (1 + scale) + shift))


def train_briefly(prediction_type):
    """Return the graph of a network after 500 steps on the default schedule."""
    fields = torch.from_numpy(GaussianPrior(8, length=0.2).draw_fields(4000)).float()
    alpha_bar = torch.from_numpy(build_linear_schedule()).float()
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = SmallDenoiser()
        optimizer = torch.optim.Adam(network.parameters(), 0.01)
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 500)
        for _ in range(500):
            x, t = fields[torch.randint(4000, (32,))], torch.randint(1000, (32,))
            noise, step_alpha_bar = torch.randn_like(x), alpha_bar[t, None, None, None]
            z = step_alpha_bar.sqrt() * x + (1 - step_alpha_bar).sqrt() * noise
            targets = {
                "epsilon": noise,
                "v": step_alpha_bar.sqrt() * noise - (1 - step_alpha_bar).sqrt() * x,
                "sample": x,
            }
            optimizer.zero_grad()
            nn.functional.mse_loss(network(z, t.float()), targets[prediction_type]).backward()
            optimizer.step()
            scheduler.step()
    return export_onnx(network.eval(), z[:2], t[:2].float())


def scale_timesteps(graph, factor):
    """Return `graph` with `factor` · t as its step, as if trained with `factor`² times the β."""
    model = onnx.load_from_string(graph)
    step = model.graph.input[1]
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(factor), "factor"))
    model.graph.node.insert(0, onnx.helper.make_node("Mul", ["step", "factor"], [step.name]))
    step.name = "step"
    return model.SerializeToString()


def test_a_briefly_trained_network_is_accepted_only_on_its_own_schedule():
    graph = train_briefly("epsilon")
    assert pack_denoiser(graph).arrays["latent_variance"].mean() == pytest.approx(1, rel=0.5)
    for last_beta in 0.015, 0.03:
        with pytest.raises(ModelError, match="schedule"):
            pack_denoiser(scale_timesteps(graph, np.sqrt(last_beta / 0.02)))


def test_a_network_that_fits_several_schedules_is_accepted_once_its_schedule_is_stated():
    graph = train_briefly("sample")
    with pytest.raises(ModelError, match=r"no noise schedule was stated.*--schedule linear"):
        pack_denoiser(graph, prediction_type="sample")
    model = pack_denoiser(graph, prediction_type="sample", alpha_bar=build_schedule("linear"))
    assert model.arrays["latent_variance"].mean() == pytest.approx(1, rel=0.5)
