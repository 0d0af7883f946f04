"""The stored Gaussian fit, against known moments and closed-form posteriors."""

import numpy as np
import pytest

from ldps_engine import Engine, InputError, Model, Observations
from ldps_engine.compiler.driver import compile_model_networks
from ldps_engine.pack import build_linear_schedule, pack
from ldps_engine.pack.denoiser import Denoiser
from ldps_engine.pack.gaussian_fit import fit_prior
from support.gaussian_priors import GaussianPrior, build_graph


def pack_prior(prior, **options):
    graphs = prior.build_denoiser(), None, prior.build_surrogate()
    return pack(*graphs, alpha_bar=build_linear_schedule(), threads=1, **options)


def build_denoiser(model):
    return Denoiser(compile_model_networks(model)["denoiser"], model.arrays["alpha_bar"], 1)


def compute_covariance(arrays):
    basis, tail = arrays["latent_basis"].astype(float), arrays["latent_tail"]
    return (basis.T * (arrays["latent_variance"] - tail)) @ basis + tail * np.eye(basis.shape[1])


def assert_calibrated(model, prior, sample_count):
    wells, mean, std = prior.build_case()
    post = Engine(model, "cpu", "fp32", 1).invert(wells, sample_count)
    assert np.sqrt(np.mean((post.std / std) ** 2)) == pytest.approx(1, abs=0.03)
    # In standard errors of the ensemble's mean, so about 1.
    assert np.sqrt(sample_count * np.mean(((post.mean - mean) / std) ** 2)) < 1.3


@pytest.mark.parametrize(
    ("prior", "sample_count"),
    [
        (GaussianPrior(64, length=0.2), 32),
        (GaussianPrior(40, length=0.03), 32),
        (GaussianPrior(20, std=30, mean=-100), 128),
        (GaussianPrior(20, length=0.1, std=0.05, mean=-10), 96),
    ],
    ids=["4096 values", "slow decay", "large scale", "small scale"],
)
def test_the_posterior_matches_the_closed_form(prior, sample_count):
    assert_calibrated(pack_prior(prior), prior, sample_count)


@pytest.mark.parametrize("seed", range(6))
def test_the_fit_recovers_a_random_gaussian(seed):
    rng = np.random.default_rng(seed)
    std = 10 ** rng.uniform(-1, 1.5)
    prior = GaussianPrior(
        rng.integers(2, 14), rng.uniform(0.05, 0.6), rng.uniform(1, 2), std, std * rng.normal(0, 5)
    )
    arrays = pack_prior(prior).arrays
    expected = std**2 * np.kron(prior.correlation, prior.correlation)
    np.testing.assert_allclose(compute_covariance(arrays), expected, atol=0.01 * std**2)
    np.testing.assert_allclose(arrays["latent_mean"], prior.mean, atol=0.01 * std)
    assert (np.diff(arrays["latent_variance"]) <= 0).all()


def test_the_fit_of_a_bimodal_prior_includes_the_variance_between_its_modes():
    """Each value is ±1 + N(0, 0.1) independently, so the Jacobian is small at most latents."""
    alpha_bar = build_linear_schedule().reshape(-1, 1, 1, 1)
    total = 0.1 * alpha_bar + 1 - alpha_bar
    denoiser = build_graph(
        "(float[1,1,8,8] z, float[1] t) => (float[1,1,8,8] e)",
        """i = Cast<to=7>(t) a = Gather(signal, i) k = Gather(slope, i) g = Gather(gain, i)
        kz = Mul(k, z) mode = Tanh(kz) shift = Mul(a, mode) c = Sub(z, shift) e = Mul(g, c)""",
        signal=np.sqrt(alpha_bar),
        slope=np.sqrt(alpha_bar) / total,
        gain=np.sqrt(1 - alpha_bar) / total,
    )
    arrays = pack(denoiser, None, GaussianPrior(8).build_surrogate(), threads=1).arrays
    assert arrays["latent_variance"].mean() == pytest.approx(1.1, rel=0.03)
    np.testing.assert_allclose(arrays["latent_variance"], 1.1, rtol=0.35)
    assert np.abs(arrays["latent_mean"]).max() < 0.2


@pytest.mark.parametrize("name", ["darcy-gaussian", "darcy-binary"])
def test_the_fit_of_a_learned_prior_matches_that_of_its_training_set(name):
    model = Model.load(name)
    denoiser = build_denoiser(model)
    covariance = compute_covariance(fit_prior(denoiser).to_arrays())
    basis, expected = model.arrays["latent_basis"][:24], model.arrays["latent_variance"][:24]
    np.testing.assert_allclose(np.sum(basis @ covariance * basis, axis=1), expected, rtol=0.3)
    assert np.trace(covariance) == pytest.approx(np.trace(compute_covariance(model.arrays)), 0.08)
    assert denoiser.call_count < 7000


@pytest.mark.parametrize("count", [40, 600, 5000])
def test_any_number_of_latents_gives_a_calibrated_posterior(count):
    prior = GaussianPrior(24, length=0.15, mean=2)
    latents = prior.draw_fields(count, seed=7)
    model = pack_prior(prior, latents=latents)
    if count > 512:
        np.testing.assert_allclose(model.arrays["latent_mean"], latents.mean(0).ravel(), 1e-5)
    assert_calibrated(model, prior, 64)


def test_latents_alone_are_fitted_without_the_check():
    prior = GaussianPrior(20)
    arrays = pack_prior(prior, latents=prior.draw_fields(400) * 3, check=False).arrays
    assert np.trace(compute_covariance(arrays)) == pytest.approx(9 * 400, rel=0.1)


@pytest.mark.parametrize(("scale", "offset"), [(5.5, 0), (2, 0), (0.5, 0), (0.18, 0), (1, 8)])
def test_latents_on_another_scale_than_the_denoiser_are_rejected(scale, offset):
    prior = GaussianPrior()
    with pytest.raises(InputError, match="scale the latents"):
        pack_prior(prior, latents=scale * prior.draw_fields(64) + offset)


def test_a_stored_fit_is_not_computed_again(monkeypatch):
    prior = GaussianPrior()
    model = pack_prior(prior)
    monkeypatch.setattr("ldps_engine.engine.fit_prior", None)
    assert_calibrated(model, prior, 256)


def test_a_model_without_a_fit_gets_the_same_one_on_first_use():
    prior = GaussianPrior()
    model, wells = pack_prior(prior), prior.build_case()[0]
    model_without_fit = pack_prior(prior, check=False)
    assert not any(name.startswith("latent_") for name in model_without_fit.arrays)
    expected, actual = (
        Engine(source, "cpu", "fp32", 1).invert(wells, 4) for source in (model, model_without_fit)
    )
    np.testing.assert_array_equal(actual.samples, expected.samples)


def test_a_packed_model_rejects_data_that_its_prior_cannot_explain():
    prior = GaussianPrior()
    wells = prior.build_case()[0]
    shifted = Observations(wells.x, wells.y, wells.value + 8, sigma=0.05)
    with pytest.raises(InputError, match="prior cannot explain"):
        Engine(pack_prior(prior), "cpu", threads=1).invert(shifted, 2)
