"""Fits the guidance constants (ζ_max, ζ_min, c) of the paper's sampler, without PyTorch."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import msgspec
import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import PchipInterpolator
from scipy.optimize import differential_evolution

from ldps_engine.core import arguments
from ldps_engine.engine import Engine
from ldps_engine.errors import InputError, SamplingError
from ldps_engine.model.archive import Model
from ldps_engine.model.manifest import Guidance
from ldps_engine.observations import Observations
from ldps_engine.results.metrics import compute_relative_error

from ..evaluation.synthetic import Layout, ModelLayout, draw_synthetic_wells
from ..simulators.well_cells import compute_max_well_count

Setting = tuple[int, float]  # well count of each output, and relative noise γ

C_RANGE = 1e-2, 1e5
DEFAULT_WELL_COUNTS = 64, 256
DEFAULT_NOISE_LEVELS = 0.01, 0.1
# The step size grid is ζ = 0.5 · 2.5ᵏ. The initial exponents k are always measured.
INITIAL_EXPONENTS = range(-4, 1)
MIN_EXPONENT, MAX_EXPONENT = -9, 6
# The grid extends downwards while the smallest ζ has at most this fraction of any other's error.
MAX_ERROR_RATIO = 0.99
DIVERGED_ERROR = 1e6  # replaces an infinite error in the interpolation


@dataclass(frozen=True)
class GuidanceTrials:
    """Test problems for ζ: recover each of `fields` from wells in its state, with one sample."""

    engine: Engine
    layout: Layout
    fields: NDArray[np.float32]
    states: NDArray[np.float32]
    steps: int | None
    seed: int
    workers: int | None = None

    def draw_wells(self, setting: Setting, case_index: int) -> Observations:
        """Return the observations of case `case_index`, which do not depend on ζ."""
        well_count, gamma = setting

        def compute_sigma(output_index: int, exact_values: NDArray[np.float64]) -> float:
            output = self.engine.model.manifest.outputs[output_index]
            rms = np.sqrt(np.mean(exact_values**2))
            return gamma * (rms if output.natural_zero else output.spread or exact_values.std())

        rng = np.random.default_rng([self.seed, case_index, well_count, 1])
        state = self.states[case_index]
        return draw_synthetic_wells(self.layout, state, well_count, compute_sigma, rng)

    def compute_error(self, setting: Setting, zeta: float, case_index: int) -> float:
        """Return the relative error of one sample at step size `zeta`; infinity if it diverges."""
        # Every ζ gets the same data and noise, so the error curves are smooth with few cases.
        try:
            posterior = self.engine.invert(
                self.draw_wells(setting, case_index),
                samples=1,
                seed=case_index,
                sampler="ldps",
                steps=self.steps,
                check=False,
                guidance=Guidance(zeta_max=zeta, zeta_min=zeta),
            )
        except SamplingError:
            return math.inf
        if any(warning.code == "redrawn" for warning in posterior.warnings):
            return math.inf
        truth, active = self.fields[case_index], self.layout.active
        return compute_relative_error(posterior.samples.reshape(truth.shape)[active], truth[active])

    def compute_mean_error(self, setting: Setting, zeta: float) -> float:
        """Return the mean of `compute_error` over all cases, on `workers` threads."""
        with ThreadPoolExecutor(arguments.resolve_thread_count(self.workers)) as pool:
            errors = pool.map(partial(self.compute_error, setting, zeta), range(len(self.fields)))
            return float(np.mean(list(errors)))

    def fit(
        self,
        settings: Sequence[Setting],
        zetas: Sequence[float],
        errors: NDArray[np.float64],
        zeta_range: tuple[float, float] | None = None,
    ) -> Guidance:
        """Call `fit_guidance` with the engine's step size rule for each of `settings`."""
        rules = [
            self.engine.make_step_size_function(self.draw_wells(setting, 0)) for setting in settings
        ]
        return fit_guidance(zetas, errors, rules, zeta_range)


def calibrate_model(
    engine: Engine,
    well_counts: Sequence[int] = (),
    noise_levels: Sequence[float] = (),
    cases: int = 16,
    steps: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    report_errors: Callable[[float, dict[Setting, float]], None] = lambda zeta, errors: None,
) -> Model:
    """Return the model of `engine` with guidance constants fitted to `cases` synthetic problems.

    The problems come from the model's prior and surrogate, for each combination of `well_counts`
    and `noise_levels`. `report_errors` is called with each ζ and its errors, once measured.
    """
    model, layout = engine.model, ModelLayout(engine.model)
    settings = _list_settings(layout, well_counts, noise_levels)
    cases, seed = arguments.parse_integer("cases", cases, 1, 1000), arguments.parse_seed(seed)
    # Each inversion starts from the noise of sample 0, so no true field may use that noise.
    fields, parameters = engine.sample_joint_prior(cases, seed, steps=steps, first_sample=1)
    states = engine.forward(fields, parameters).reshape(cases, *model.manifest.state_shape)
    fields = fields.reshape(cases, *layout.grid.shape)
    trials = GuidanceTrials(engine, layout, fields, states, steps, seed, workers)

    def measure_errors(zeta: float) -> NDArray[np.float64]:
        errors = {setting: trials.compute_mean_error(setting, zeta) for setting in settings}
        report_errors(zeta, errors)
        return np.array(list(errors.values()))

    zetas, errors = bracket_step_size(measure_errors)
    # A few settings hardly constrain ζ_max, yet noiseless data and most rules use it directly.
    best_zetas = [zetas[index] for index in errors.argmin(axis=1)]
    guidance = trials.fit(settings, zetas, errors, (min(best_zetas), max(best_zetas)))
    options = {"settings": settings, "cases": cases, "steps": steps, "seed": seed}
    provenance = model.manifest.provenance | {"calibration": options}
    manifest = msgspec.structs.replace(model.manifest, guidance=guidance, provenance=provenance)
    return dataclasses.replace(model, manifest=manifest)


def _list_settings(
    layout: Layout, well_counts: Sequence[int], noise_levels: Sequence[float]
) -> list[Setting]:
    """Return all combinations of `well_counts` and `noise_levels`; an empty one takes defaults."""
    max_count = compute_max_well_count(layout)
    well_counts = well_counts or [
        min(count, math.ceil(max_count * count / max(DEFAULT_WELL_COUNTS)))
        for count in DEFAULT_WELL_COUNTS
    ]
    counts = {arguments.parse_integer("wells", count, 1, max_count) for count in well_counts}
    for gamma in noise_levels:
        if not 0 <= gamma <= 1:
            raise InputError(f"noise must be from 0 to 1, not {gamma}")
    gammas = set(noise_levels or DEFAULT_NOISE_LEVELS)
    return list(itertools.product(sorted(counts), sorted(gammas)))


def bracket_step_size(
    measure_errors: Callable[[float], NDArray[np.float64]],
) -> tuple[list[float], NDArray[np.float64]]:
    """Return a grid of ζ that brackets each setting's optimum, and the errors (settings, zetas).

    `measure_errors(zeta)` returns one error per setting. The best ζ grows with the latent's size
    and scale, so no fixed grid suits every model.
    """

    def compute_zeta(exponent: int) -> float:
        return 0.5 * 2.5**exponent

    errors = {exponent: measure_errors(compute_zeta(exponent)) for exponent in INITIAL_EXPONENTS}
    searches = (INITIAL_EXPONENTS[0], -1, MIN_EXPONENT), (INITIAL_EXPONENTS[-1], 1, MAX_EXPONENT)
    for end, direction, limit in searches:
        while end != limit:
            best_other = np.min(
                [errors[exponent] for exponent in errors if exponent != end], axis=0
            )
            if direction > 0:
                # Any improvement counts: all ζ far below the optimum give about the prior's error.
                is_improving = errors[end] < best_other
            else:
                is_improving = errors[end] <= MAX_ERROR_RATIO * best_other
            if not is_improving.any():
                break
            end += direction
            errors[end] = measure_errors(compute_zeta(end))
    exponents = sorted(errors)
    step_size_grid = [compute_zeta(exponent) for exponent in exponents]
    return step_size_grid, np.transpose([errors[exponent] for exponent in exponents])


def fit_guidance(
    zetas: Sequence[float],
    errors: NDArray[np.float64],
    rules: Sequence[Callable[[Guidance], float]],
    zeta_range: tuple[float, float] | None = None,
) -> Guidance:
    """Return the constants that minimise the geometric mean of the interpolated `errors`.

    `errors` has shape (settings, zetas), and `rules[i]` maps constants to the ζ of setting i.
    ζ_min and ζ_max stay within `zeta_range`, by default the range of `zetas`.
    """
    if np.isinf(errors).all(axis=1).any():
        raise SamplingError(f"the paper's sampler diverges at every ζ down to {zetas[0]:.3g}")
    log_errors = np.log(errors.clip(max=DIVERGED_ERROR))
    curves = [PchipInterpolator(np.log(zetas), row) for row in log_errors]

    def make_guidance(log_constants: NDArray[np.float64]) -> Guidance:
        zeta_min, zeta_max = np.exp(np.sort(log_constants[:2]))
        return Guidance(float(zeta_max), float(zeta_min), float(np.exp(log_constants[2])))

    def compute_cost(log_constants: NDArray[np.float64]) -> float:
        guidance = make_guidance(log_constants)
        return sum(curve(np.log(rule(guidance))) for curve, rule in zip(curves, rules, strict=True))

    zeta_range = zeta_range or (zetas[0], zetas[-1])
    bounds = np.log([zeta_range, zeta_range, C_RANGE])
    return make_guidance(differential_evolution(compute_cost, bounds, seed=0, tol=0, atol=1e-5).x)
