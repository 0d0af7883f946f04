"""A prior of several families, against the exact posterior of a Gaussian mixture."""

import dataclasses

import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import multivariate_normal
from torch import nn

from ldps_engine import Engine, InputError, Model, ModelError, Observations
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Manifest
from ldps_export import export_onnx
from ldps_export.networks.denoiser import LatentGaussian
from ldps_export.networks.diffusion import ALPHA_BAR
from ldps_export.networks.mixture import MixtureDenoiser

POINTS = np.indices((4, 6)).reshape(2, -1).T
SQUARED_DISTANCES = ((POINTS[:, None] - POINTS) ** 2).sum(-1)
# A broad and smooth family, a narrow and rough one, and one far from both.
MEANS = [np.zeros(24), np.full(24, 0.8), np.full(24, 9.0)]
COVARIANCES = [
    np.exp(-SQUARED_DISTANCES / 30) + 1e-3 * np.eye(24),
    0.09 * np.eye(24),
    0.25 * np.eye(24),
]
CELLS, SIGMA = np.array([0, 8, 23]), 0.3


def make_latent_gaussian(mean, covariance):
    variance, eigenvectors = np.linalg.eigh(covariance)
    parts = mean, eigenvectors.T[:0:-1], variance[:0:-1], variance[0]
    return LatentGaussian(*(torch.tensor(np.array(part)).float() for part in parts))


GAUSSIANS = list(map(make_latent_gaussian, MEANS, COVARIANCES))


@pytest.fixture(scope="module")
def model():
    z = torch.zeros(1, 1, 4, 6)
    graphs = {
        "denoiser": export_onnx(MixtureDenoiser(GAUSSIANS, {}), z, torch.zeros(1)),
        "surrogate": export_onnx(nn.Hardtanh(-99, 99), z),
    }
    parts = zip(LatentGaussian._fields, zip(*GAUSSIANS, strict=True), strict=True)
    arrays = {f"latent_{name}": np.stack(part) for name, part in parts}
    arrays["gaussian_families"] = np.array([True, True, False])  # the last is annealed
    manifest = Manifest(name="mixture", grid=Grid(6, 4, 1, 1), latent=(1, 4, 6))
    return Model(manifest, graphs, {"alpha_bar": ALPHA_BAR.numpy(), **arrays})


def make_wells(value):
    y, x = POINTS[CELLS].T + 0.5
    return Observations(x=x, y=y, value=value, sigma=SIGMA)


def compute_exact_posterior(value):
    """Return each family's posterior probability and mean, given the readings `value`."""
    log_evidence, means = [], []
    for mean, covariance in zip(MEANS, COVARIANCES, strict=True):
        data_covariance = covariance[np.ix_(CELLS, CELLS)] + SIGMA**2 * np.eye(len(CELLS))
        log_evidence.append(multivariate_normal(mean[CELLS], data_covariance).logpdf(value))
        means.append(
            mean + covariance[:, CELLS] @ np.linalg.solve(data_covariance, value - mean[CELLS])
        )
    return softmax(log_evidence), np.array(means)


@pytest.mark.parametrize("t", [0, 60, 400, 999])
def test_the_denoiser_is_the_mixtures_score(t):
    a, generator = ALPHA_BAR[t], torch.Generator().manual_seed(t)
    z = (0.6 + 0.1 * torch.randn(8, 24, generator=generator, dtype=float)).requires_grad_()
    log_densities = [
        torch.distributions.MultivariateNormal(
            a.sqrt() * torch.tensor(mean), a * torch.tensor(covariance) + (1 - a) * torch.eye(24)
        ).log_prob(z)
        for mean, covariance in zip(MEANS, COVARIANCES, strict=True)
    ]
    (score,) = torch.autograd.grad(torch.stack(log_densities).logsumexp(0).sum(), z)
    epsilon = MixtureDenoiser(GAUSSIANS, {})(z.detach().float(), torch.full((8,), t))
    assert epsilon.numpy() == pytest.approx(-(1 - a).sqrt() * score, abs=1e-4)


@pytest.mark.parametrize("value", [(0.1, 0.2, 0.3), (1.0, 0.6, 0.9), (-1, -1, 0), (9, 8.5, 9)])
def test_family_probabilities_match_the_exact_posterior(model, value):
    probabilities, means = compute_exact_posterior(np.array(value))
    posterior = Engine(model).invert(make_wells(value), 600, steps=40)
    assert [dict(posterior.families)[f"family {k}"] for k in range(3)] == pytest.approx(
        probabilities, abs=0.01
    )
    samples = posterior.samples.reshape(-1, 24)
    log_densities = [
        multivariate_normal(mean, covariance).logpdf(samples)
        for mean, covariance in zip(MEANS, COVARIANCES, strict=True)
    ]
    frequencies = np.bincount(np.argmax(log_densities, axis=0), minlength=3) / len(samples)
    assert frequencies == pytest.approx(probabilities, abs=0.04)
    assert samples.mean(axis=0) == pytest.approx(probabilities @ means, abs=0.1)


@pytest.mark.parametrize("backend", ["cpu", "onnxruntime"])
def test_the_family_of_a_sample_does_not_depend_on_its_batch(model, backend):
    if backend != "cpu":
        pytest.importorskip(backend)  # it runs all samples in one batch
    wells = make_wells((0.1, 0.2, 0.3))
    batched_samples = Engine(model, backend).invert(wells, 8, steps=20).samples
    engine = Engine(model)
    single_samples = [
        engine.invert(wells, 1, steps=20, first_sample=i).samples[0] for i in range(8)
    ]
    assert batched_samples == pytest.approx(np.array(single_samples), abs=0.02)


def test_data_that_no_family_explains_are_rejected(model):
    with pytest.raises(InputError, match="cannot explain"):
        Engine(model).invert(make_wells((-9, 9, -9)))


def test_every_statistic_has_a_row_for_each_family(model):
    with pytest.raises(ModelError, match=r"latent_mean has shape \(2, 24\), not \(3, 24\)"):
        dataclasses.replace(model, arrays=model.arrays | {"latent_mean": np.zeros((2, 24))})
