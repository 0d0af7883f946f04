"""Aristoff and Bangerth's nonlinear benchmark, through `physics=`."""

from functools import partial
from pathlib import Path

import numpy as np
import onnx.parser
from onnx.numpy_helper import from_array

from ldps_engine import Engine, InputError, Model, Observations, Posterior
from ldps_engine.pack import build_linear_schedule, pack
from ldps_export.darcy import Array

from ...common.estimates import Estimate, Target
from ...common.tables import Row, Table
from ..aristoff_solver import BLOCKS_PER_SIDE, SENSOR_POSITIONS, PoissonSolver

PRIOR_MEAN, PRIOR_STD = 4.0, 2.0  # of ln θ, independently in each block
SIGMA = 0.05
DEFAULT_SAMPLE_COUNT, DEFAULT_SCORE_TARGET = 200, Target(high=0.5)
MCMC_SCORE_TARGET, MCMC_GRADIENT_TARGET = Target(high=0.2), Target(high=1_000_000)
# The mean of θ is dominated by its upper tail, so it needs most of the allowed gradients.
MCMC_ESS, MCMC_SAMPLE_COUNT = 8000, 56_000
SUBSET_COUNT = 200
DATA_FILES = "z_hat.txt", "posterior_means.csv"


def run_benchmark(data_directory: Path, sampler: str | None, seed: int) -> list[Table]:
    """Run `sampler` ("rto" or "mcmc"), or both if it is None."""
    readings, reference_means = load_data(data_directory)
    engine, wells = Engine(pack_model(), threads=1), make_wells(readings)
    invert = partial(engine.invert, wells, seed=seed, physics=PoissonSolver())
    rows = []
    if sampler != "mcmc":
        posterior = invert(DEFAULT_SAMPLE_COUNT)
        rows.append(_make_row(posterior, reference_means, DEFAULT_SCORE_TARGET))
    if sampler != "rto":
        posterior = invert(MCMC_SAMPLE_COUNT, sampler="mcmc", ess=MCMC_ESS)
        rows.append(_make_row(posterior, reference_means, MCMC_SCORE_TARGET, MCMC_GRADIENT_TARGET))
        rows.append(_make_subset_row(posterior, reference_means))
    return [Table("Aristoff and Bangerth", rows)]


def _make_row(
    posterior: Posterior,
    reference_means: Array,
    score_target: Target,
    gradient_target: Target | None = None,
) -> Row:
    settings, sample_count = posterior.settings, len(posterior.samples)
    return {
        "Sampler": settings["sampler"],
        "Samples": sample_count,
        "Score": Estimate(compute_score(posterior.samples, reference_means), target=score_target),
        "Gradients": Estimate(float(settings["gradients"]) * sample_count, target=gradient_target),
        "Nonlinearity": settings.get("nonlinearity"),
        "Moves": settings.get("moves"),
        "R-hat": posterior.r_hat,
        "ESS": posterior.ess,
        "Warnings": ", ".join(warning.code for warning in posterior.warnings),
        "Seconds": posterior.seconds,
    }


def _make_subset_row(posterior: Posterior, reference_means: Array) -> Row:
    """Score random subsets of the chains' draws: the Monte Carlo error of an exact sampler."""
    rng = np.random.default_rng(0)
    scores = [
        compute_score(rng.choice(posterior.samples, DEFAULT_SAMPLE_COUNT), reference_means)
        for _ in range(SUBSET_COUNT)
    ]
    return {
        "Sampler": "random subsets of mcmc's draws (mean ± standard deviation)",
        "Samples": DEFAULT_SAMPLE_COUNT,
        "Score": Estimate(float(np.mean(scores)), float(np.std(scores))),
    }


def compute_score(log_theta: Array, reference_means: Array) -> float:
    """Return the rms over blocks of ln(mean θ ÷ reference), for samples `log_theta` (n, 8, 8)."""
    means = np.exp(log_theta, dtype=float).mean(axis=0).ravel()
    return float(np.sqrt(np.mean(np.log(means / reference_means) ** 2)))


def load_data(directory: Path) -> tuple[Array, Array]:
    """Return the 169 readings and the 64 reference means of θ."""
    for name in DATA_FILES:
        if not (directory / name).is_file():
            raise InputError(f"data_directory {str(directory)!r} has no file {name!r}")
    readings_path, means_path = (directory / name for name in DATA_FILES)
    return np.loadtxt(readings_path), np.genfromtxt(means_path, delimiter=",", names=True)["mean"]


def make_wells(readings: Array) -> Observations:
    x, y = np.meshgrid(SENSOR_POSITIONS, SENSOR_POSITIONS, indexing="ij")
    return Observations(x=x.ravel(), y=y.ravel(), value=readings, sigma=SIGMA)


def pack_model() -> Model:
    """Pack the prior's exact denoiser. The surrogate is a placeholder that `physics=` replaces."""
    alpha_bar = build_linear_schedule().reshape(-1, 1, 1, 1)
    denoiser = _build_graph(
        ", float[1] t",
        """step = Cast<to=7>(t) mean = Gather(means, step) gain = Gather(gains, step)
        centered = Sub(x, mean) y = Mul(centered, gain)""",
        means=np.sqrt(alpha_bar) * PRIOR_MEAN,
        gains=np.sqrt(1 - alpha_bar) / (alpha_bar * PRIOR_STD**2 + 1 - alpha_bar),
    )
    return pack(denoiser, None, _build_graph("", "y = Neg(x)"), name="aristoff", threads=1)


def _build_graph(extra_inputs: str, body: str, **weights: Array) -> bytes:
    """Return a serialized ONNX graph from a field `x` to a field `y`."""
    field_type = f"float[1,1,{BLOCKS_PER_SIDE},{BLOCKS_PER_SIDE}]"
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["" : 20]>
        main ({field_type} x{extra_inputs}) => ({field_type} y) {{ {body} }}"""
    )
    model.graph.initializer.extend(
        from_array(value.astype(np.float32), name) for name, value in weights.items()
    )
    return model.SerializeToString()
