"""Each shipped model and sampler on a real GPU, from Python and from C, against the CPU."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import ldps_engine
from bench.speed.gpu_inversions import simulate_wells
from ldps_engine import Engine, Model, Observations
from ldps_engine.backends import cuda

pytestmark = pytest.mark.skipif(not cuda.is_usable(), reason="no GPU")

GAUSSIAN_MODELS = "darcy-gaussian", "darcy-multiscale"
SAMPLE_COUNT = 64


@pytest.fixture(scope="module")
def c_program(tmp_path_factory):
    program = tmp_path_factory.mktemp("ensemble") / "ensemble"
    native = Path(ldps_engine._runtime.__file__).parent / "native"
    source = Path(__file__).parents[1] / "c_api" / "ensemble.c"
    options = f"-I{native}/include", f"-L{native}/lib", f"-Wl,-rpath,{native}/lib", "-lldps"
    subprocess.run(["cc", source, "-o", program, *options], check=True)
    return program


class Case:
    def __init__(self, name, directory):
        self.name, self.directory, model = name, directory, Model.load(name)
        self.cpu, self.gpu = Engine(model, "cpu"), Engine(model, "cuda", "fp32")
        wells = simulate_wells(self.cpu)
        self.wells = Observations(wells.x, wells.y, wells.value, sigma=wells.sigma)
        np.array([wells.x, wells.y, wells.value, wells.sigma]).tofile(directory / "wells")
        (directory / "plan").write_bytes(self.cpu.plan())


@pytest.fixture(scope="module", params=[*GAUSSIAN_MODELS, "darcy-binary", "darcy-mixed"])
def case(request, tmp_path_factory):
    return Case(request.param, tmp_path_factory.mktemp(request.param))


def compute_rms(values, axis=None):
    return np.sqrt(np.mean(np.square(values), axis))


def assert_same_distribution(actual, expected):
    """The means differ by no more than those of independent ensembles, with a margin."""
    std = compute_rms(expected.std)
    assert compute_rms(actual.mean - expected.mean) < 1.6 * std * np.sqrt(2 / SAMPLE_COUNT)
    assert compute_rms(actual.std) == pytest.approx(std, rel=0.15)
    assert actual.chi2 == pytest.approx(expected.chi2, rel=0.1)


# Over many steps, facies and Markov chains amplify rounding errors into other, equally valid
# samples. So short runs are compared sample by sample, and long ones by their distributions.
@pytest.mark.parametrize(
    ("sampler", "steps"), [("rto", 6), ("ldps", 6), ("rto", None), ("ldps", 200), ("mcmc", None)]
)
def test_the_gpu_matches_the_cpu(case, c_program, sampler, steps):
    if sampler == "mcmc" and case.name not in GAUSSIAN_MODELS:
        pytest.skip("the prior has no density")
    expected, actual = (
        engine.invert(case.wells, SAMPLE_COUNT, sampler=sampler, steps=steps)
        for engine in (case.cpu, case.gpu)
    )
    differences = compute_rms(actual.samples - expected.samples, (1, 2)) / compute_rms(expected.std)
    print(f"{case.name}, {sampler}, {steps=}: median difference {np.median(differences):.1e} std")
    assert_same_distribution(actual, expected)
    if steps == 6:
        assert np.median(differences) < 0.02

    arguments = "plan", "cuda", sampler, str(steps or 0), str(SAMPLE_COUNT)
    subprocess.run([c_program, *arguments], cwd=case.directory, check=True)
    c_samples = np.fromfile(case.directory / "samples", np.float32)
    np.testing.assert_array_equal(c_samples, actual.samples.ravel())


def test_the_default_precision_keeps_the_distribution(case):
    engines = Engine(case.cpu.model, "cuda"), case.cpu
    assert_same_distribution(*(engine.invert(case.wells, SAMPLE_COUNT) for engine in engines))
