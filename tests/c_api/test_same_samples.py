"""C, Fortran and Python give the same numbers, bit for bit."""

import numpy as np
import pytest
from hosts import build_program, run_checked
from layered_model import make_layered_wells

from ldps_engine import Engine, Observations, __version__
from ldps_engine.demo import demo_case
from ldps_engine.model.manifest import Guidance
from ldps_engine.sensors import locate


@pytest.fixture(scope="module", params=["samples.c", "samples.f90"])
def program(request, tmp_path_factory):
    is_fortran = request.param.endswith("f90")
    trap_flags = ["-ffpe-trap=invalid,zero,overflow", "-fcheck=bounds"] if is_fortran else []
    return build_program(request.param, tmp_path_factory.mktemp("samples"), *trap_flags)


@pytest.fixture(scope="module", params=["layered", "shipped"])
def case(request):
    if request.param == "layered":
        model, wells = request.getfixturevalue("layered_model_path"), make_layered_wells()
    else:
        model, (_, demo_wells) = "darcy-gaussian", demo_case()
        value = demo_wells.value[:24] * np.where(np.arange(24) == 9, 10, 1)  # with an outlier
        wells = Observations(
            demo_wells.x[:24], demo_wells.y[:24], value, sigma=2 * demo_wells.sigma[:24]
        )
    engine = Engine(model, "cpu", threads=1)
    z = np.random.default_rng(0).standard_normal((2, *engine.model.manifest.latent), np.float32)
    is_drawdown = [name == "drawdown" for name in wells.output]
    inputs = {
        "z": z,
        "reals": np.array([wells.x, wells.y, wells.value, wells.sigma]),
        "ints": np.array([~wells.is_head, is_drawdown, wells.layer], np.int32),
    }
    plan = request.getfixturevalue(f"{request.param}_plan")
    return plan, engine, inputs, compute_expected_arrays(engine, wells, z)


def compute_expected_arrays(engine, wells, z):
    well_count = len(wells)

    def evaluate_physics(field):
        a, b = field.ravel()[:well_count], field.ravel()[well_count : 2 * well_count]
        zero_padding = np.zeros(field.size - 2 * well_count)

        def compute_vjp(cotangent):
            gradient = np.r_[cotangent + cotangent * b, cotangent * a, zero_padding]
            return gradient.reshape(field.shape)

        return a + a * b, compute_vjp

    sensors, short_options = locate(wells, engine.model), {"first_sample": 3, "steps": 7}
    posterior = engine.invert(wells, 2, 5, first_sample=3)
    warm_posterior = engine.invert(wells, 2, 6, first_sample=3, start=posterior)
    prior = engine.sample_prior(2, 5, **short_options)
    ldps_options = {"sampler": "ldps", "guidance": Guidance(0.25, 0.125, 10), "initial_noise": z}
    diffstategrad_options = ldps_options | {"sampler": "ldps:diffstategrad"}
    misfit, gradient = engine.misfit_gradient(z, 11, wells)
    if engine.model.manifest.name == "darcy-gaussian":
        model_arrays = {
            "warning_code": np.frombuffer(b"outlier", np.uint8),
            "warning_message": np.frombuffer(posterior.warnings[0].message.encode(), np.uint8),
            "warning_rows": np.array([9], np.int64),
        }
    else:
        chains = engine.invert(wells, 2, 5, sampler="mcmc", ess=100)
        model_arrays = {"mcmc": chains.samples, "chains": np.array([chains.r_hat, chains.ess])}
    return model_arrays | {
        "index": sensors.index,
        "weight": sensors.weight,
        "rto": posterior.samples,
        "predicted": posterior.predicted,
        "sigma": posterior.sigma,
        "chi2": posterior.member_chi2,
        "gradients": np.array(posterior.settings["gradients"]),
        "latents": posterior.latents,
        "warm": warm_posterior.samples,
        "warm_latents": warm_posterior.latents,
        "prior": prior,
        "state": engine.forward(prior),
        "misfit": misfit,
        "gradient": gradient,
        "ldps": engine.invert(wells, 2, 5, **short_options, **ldps_options).samples,
        "rule": engine.invert(wells, 2, 5, **short_options, **diffstategrad_options).samples,
        "physics": engine.invert(
            wells, 2, 5, **short_options, check=False, physics=evaluate_physics
        ).samples,
        "physics_gradient": engine.misfit_gradient(z, None, wells, physics=evaluate_physics)[1],
    }


def test_every_call_matches_python(program, case, tmp_path):
    plan, engine, inputs, expected = case
    for name, array in inputs.items():
        array.tofile(tmp_path / name)
    manifest, alpha_bar = engine.model.manifest, engine.model.arrays["alpha_bar"]
    expected_info = (
        __version__,
        manifest.name,
        engine.isa,
        "fp32",
        len(manifest.outputs),
        len(alpha_bar),
    )
    expected_info += int(manifest.grid.origin[1]), manifest.grid.rotation
    assert run_checked(program, plan, cwd=tmp_path).split() == list(map(str, expected_info))
    for name, array in expected.items():
        assert np.any(array), name
        actual = np.fromfile(tmp_path / name, array.dtype).reshape(array.shape)
        assert np.isfinite(actual).all(), name
        if (
            name in ("rto", "warm", "mcmc", "ldps", "rule", "physics")
            and "mask" in engine.model.arrays
        ):
            actual[:, ~engine.model.arrays["mask"]] = np.nan  # as a Posterior does
        np.testing.assert_array_equal(actual, array, name)
