"""The paper's sampler under each guidance rule, against the rule's formula in PyTorch."""

from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from ldps_engine import Engine, InputError, Model, Observations, SamplingError
from ldps_engine.demo import MODEL, demo_case
from ldps_engine.engine import GUIDANCE_RULES
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Guidance, Manifest
from ldps_export import export_onnx
from ldps_export.networks.diffusion import ALPHA_BAR
from reference import reference_samplers
from support.backend_parity import compute_relative_error

GRID = Grid(16, 12, 1 / 16, 1 / 12)


def draw_noise(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(2))


def make_head_wells(gamma, unit_scale=1):
    x, y, value = np.random.default_rng(1).random((3, 9))
    return Observations(x=x, y=y, value=0.1 * unit_scale * value, noise=gamma)


def build_engine(networks, latent=(2, 3, 4), grid=GRID):
    """Return an engine for the PyTorch `networks`, with N(0, I) as its Gaussian fit."""
    z, size = torch.zeros(1, *latent), np.prod(latent)
    field = torch.zeros(1, *grid.shape)
    inputs = {"denoiser": (z, torch.zeros(1)), "decoder": (z,), "surrogate": (field,)}
    arrays = {
        "alpha_bar": ALPHA_BAR.numpy(),
        "latent_mean": np.zeros(size),
        "latent_basis": np.eye(2, size),
        "latent_variance": np.ones(2),
        "latent_tail": np.array(1.0),
    }
    graphs = {name: export_onnx(network, *inputs[name]) for name, network in networks.items()}
    return Engine(Model(Manifest(name="rules", grid=grid, latent=latent), graphs, arrays))


@pytest.fixture(scope="module")
def engine(tiny_networks):
    return build_engine(tiny_networks)


def sample_engine_and_reference(engine, networks, wells, sampler, rule, z, steps, **options):
    """Return the samples of the engine's `sampler` and the reference `rule`, both from `z`."""
    posterior = engine.invert(
        wells, len(z), sampler=sampler, steps=steps, initial_noise=z, check=False, **options
    )
    expected = reference_samplers.sample_ldps(
        reference_samplers.ReferenceModel(networks, engine.model, wells), z, steps, rule
    )
    return posterior.samples, expected.numpy().reshape(posterior.samples.shape)


@pytest.mark.parametrize("gamma", [0, 0.005, 0.03])
@pytest.mark.parametrize("name", [name for name in GUIDANCE_RULES if name != "japs"])
def test_a_rule_with_a_step_size_matches_the_reference(engine, tiny_networks, name, gamma):
    wells, eta = make_head_wells(gamma), 9 / 192
    rule, zeta = {
        "adaptive": (
            reference_samplers.compute_normalized_correction,
            0.1 + 0.2 * eta / (eta + 20 * gamma**2),
        ),
        "constant": (reference_samplers.compute_normalized_correction, 0.3),
        "dps": (reference_samplers.compute_dps_correction, 0.3),
        "bayesian": (
            reference_samplers.compute_normalized_correction,
            0.3 / 9 if gamma == 0.03 else 0.3,
        ),
        "diffstategrad": (reference_samplers.compute_diffstategrad_correction, 0.3),
    }[name]
    rule = partial(rule, zeta=zeta, weights=1 / np.sqrt(np.mean(wells.value**2)))
    arguments = wells, f"ldps:{name}", rule, draw_noise(3, 2, 3, 4), 7
    assert (
        compute_relative_error(
            *sample_engine_and_reference(
                engine, tiny_networks, *arguments, guidance=Guidance(0.3, 0.1, 20)
            )
        )
        < 1e-4
    )


class StandardNormalDenoiser(nn.Module):
    """The exact denoiser of N(0, I)."""

    def forward(self, z, t):
        return (1 - ALPHA_BAR).sqrt().float()[t.long(), None, None, None] * z


@pytest.mark.parametrize("latent", [(2, 16, 16), (1, 21, 5), (1, 5, 21), (2, 1, 9)])
def test_diffstategrad_projects_on_states_of_any_shape_and_rank(latent):
    torch.manual_seed(0)
    layers, ny, nx = latent
    networks = {
        "denoiser": StandardNormalDenoiser(),
        "surrogate": nn.Conv2d(layers, 1, 3, padding=1),
    }
    engine = build_engine(networks, latent, Grid(nx, ny, 1 / nx, 1 / ny, layers))
    z = draw_noise(4, *latent)
    z[1] = z[1, :, :, :1] * z[1, :, :1]
    z[2] = z[2] * 0.5 ** torch.arange(nx)
    z[3] = 0
    rule = partial(reference_samplers.compute_diffstategrad_correction, zeta=0.5, weights=1.0)
    result, expected = sample_engine_and_reference(
        engine, networks, make_head_wells(0.01), "ldps:diffstategrad", rule, z, 1
    )
    unguided = ALPHA_BAR[-1].sqrt().item() * z.numpy().reshape(result.shape)
    assert compute_relative_error(result - unguided, expected - unguided) < 1e-2
    assert not result[3].any()


def test_japs_matches_the_published_formula_on_a_linear_model(tiny_networks):
    torch.manual_seed(0)
    networks = {
        "denoiser": tiny_networks["denoiser"],
        "decoder": nn.Sequential(nn.Conv2d(2, 16, 3, padding=1), nn.PixelShuffle(4)),
        "surrogate": nn.Conv2d(1, 1, 5, padding=2),
    }
    wells = make_head_wells(0.2)
    rule = partial(
        reference_samplers.compute_japs_correction,
        zeta=0.7,
        weights=1 / wells.sigma[0],
        iterations=1,
    )
    arguments = wells, "ldps:japs", rule, draw_noise(3, 2, 3, 4), 12
    assert (
        compute_relative_error(
            *sample_engine_and_reference(
                build_engine(networks), networks, *arguments, guidance=Guidance(0.7)
            )
        )
        < 1e-3
    )


def test_japs_matches_the_converged_proximal_step_on_a_nonlinear_model(engine, tiny_networks):
    wells, z = make_head_wells(0.5), draw_noise(1, 2, 3, 4)
    rule = partial(
        reference_samplers.compute_japs_correction, zeta=1, weights=1 / wells.sigma[0], iterations=5
    )
    result, expected = sample_engine_and_reference(
        engine, tiny_networks, wells, "ldps:japs", rule, z, 50
    )
    unguided = engine.invert(
        wells, 1, sampler="ldps", steps=50, initial_noise=z, check=False, guidance=Guidance(0, 0)
    )
    assert compute_relative_error(result, expected) < 0.1 * compute_relative_error(
        unguided.samples, expected
    )


@pytest.mark.parametrize("name", GUIDANCE_RULES)
def test_a_sample_is_independent_of_ensemble_size_and_units(engine, name):
    def draw_samples(unit_scale, *arguments, **options):
        def evaluate_physics(field):
            zero_padding = np.zeros(field.size - 9)
            return unit_scale * field.flat[:9], lambda cotangent: np.r_[
                unit_scale * cotangent, zero_padding
            ].reshape(field.shape)

        options |= {
            "sampler": f"ldps:{name}",
            "steps": 5,
            "check": False,
            "physics": evaluate_physics,
        }
        return engine.invert(make_head_wells(0.1, unit_scale), *arguments, **options).samples

    last_sample = draw_samples(1, 3)[2:]
    np.testing.assert_array_equal(draw_samples(1, 1, first_sample=2), last_sample)
    assert compute_relative_error(draw_samples(1024, 1, first_sample=2), last_sample) < 1e-5


@pytest.fixture(scope="module")
def nan_engine(tiny_networks):
    class NanDenoiser(nn.Module):
        def forward(self, z, t):
            return z + 1e-3 * (t[:, None, None, None] - 500).log()

    return build_engine(tiny_networks | {"denoiser": NanDenoiser()})


@pytest.mark.parametrize("name", GUIDANCE_RULES)
def test_a_nan_is_an_error_that_names_its_step(nan_engine, name):
    with pytest.raises(SamplingError, match=r"sample 0 .* at step 6 of 10"):
        nan_engine.invert(make_head_wells(0.1), 1, sampler=f"ldps:{name}", steps=10, check=False)


@pytest.mark.parametrize("name", GUIDANCE_RULES)
def test_every_rule_recovers_the_demo_field(name):
    truth, wells = demo_case()
    posterior = Engine(MODEL).invert(wells, 1, sampler=f"ldps:{name}", steps=250)
    assert posterior.settings["sampler"] == f"ldps:{name}"
    assert (
        compute_relative_error(posterior.samples[0], truth) < 0.4
    )  # a draw of the prior gives about 1.4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": "ldps:jabs"}, f"one of {', '.join(GUIDANCE_RULES)}, not 'jabs'"),
        ({"sampler": "ldps:"}, "guidance rule must be one of"),
        ({"sampler": "rto:dps"}, "only the sampler ldps"),
        ({"sampler": "ldps:dps", "guidance": Guidance(-1)}, "not negative"),
    ],
)
def test_invalid_names_and_constants_are_rejected(engine, options, message):
    with pytest.raises(InputError, match=message):
        engine.invert(make_head_wells(0.1), **options)
