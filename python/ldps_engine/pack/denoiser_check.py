"""Tests that a denoiser behaves as its declared prediction type and schedule.

See docs/explanation/packing.md.

A least-squares estimate is orthogonal to its error: E[ε̂ · (ε̂ − ε)] = 0 at every noise level, when
ε is added to samples of the prior. A wrong type or schedule violates this on the network's draws.
"""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from ..compiler.driver import compile_network
from ..compiler.importer import import_network
from ..errors import InputError, ModelError, SamplingError
from .denoiser import Denoiser, Float64Array
from .gaussian_fit import draw_pilot_latents
from .prediction_types import PREDICTION_TYPES, convert_to_epsilon
from .schedules import SCHEDULES, build_default_schedule, build_linear_schedule, build_schedule

NOISE_LEVELS = (0.3, 0.6, 1.2, 2.5, 5, 10)  # ρ over the latents' standard deviation
MAX_DEFECT = 0.25  # of |E[ε̂ · (ε̂ − ε)]| per value; briefly trained networks reach 0.13
MAX_NOISE_GAIN = 1.12  # of E[ε̂ · ε] per value; above 1 the posterior variance is negative
SUSPECT_DEFECT = 0.05  # above it, a network that no alternative fits gets a warning
# Another type or schedule contradicts the declared one if it reduces the defect to a third and
# below CONSISTENT_DEFECT, or to half and below ACCURATE_DEFECT.
CONSISTENT_DEFECT = 0.015
ACCURATE_DEFECT = 0.01  # about the most that the draws' own error causes
BETA_RESOLUTION = 1.12  # schedules whose ln ᾱ differ by a smaller factor count as equal
# The default schedule, whose last β is 0.02, is compared with these and the standard schedules.
LOWER_BETA, HIGHER_BETA = 0.015, 0.0267
CONFIRMATION_RATIO = 1.5  # the smallest ratio of two defects that counts as a difference
BETA_SEARCH_STEPS = 8  # enough to locate the last β of a linear schedule within about 3%
# The limit on the ratio of the rms of the user's latents to that of the draws. Sampling error
# raises it from the minimum up to the maximum.
MIN_LATENT_SCALE_LIMIT = 1.5
MAX_LATENT_SCALE_LIMIT = 2.5


class Diagnosis(NamedTuple):
    """The result of testing a denoiser under one prediction type and schedule."""

    defect: float  # the largest |E[ε̂ · (ε̂ − ε)]| per value, over the noise levels
    problem: str  # completes the sentence "the denoiser ..."; empty if there is none
    draws: Float64Array | None = None  # (n, D) samples of its prior


def check_denoiser(
    denoiser: Denoiser,
    graph: bytes,
    prediction_type: str,
    alpha_bar: Float64Array,
    latents: Float64Array | None = None,
    *,
    is_schedule_stated: bool = True,
) -> None:
    """Raise `ModelError` unless `denoiser`, made from the user's `graph`, behaves as declared.

    Unless `is_schedule_stated`, `alpha_bar` is a default, which the denoiser must also confirm.
    Raise `InputError` if `latents` (n, D) are not on the scale of its prior.
    """
    declared = diagnose_denoiser(denoiser, prediction_type)
    diagnose = partial(_diagnose_graph, graph, denoiser.threads)
    if declared.problem or declared.defect > ACCURATE_DEFECT:
        alternatives = _diagnose_alternatives(diagnose, prediction_type, alpha_bar)
        alternative = _select_alternative(alternatives, _compute_alternative_limit(declared))
        if declared.problem or alternative:
            raise ModelError(
                f"{_describe_mismatch(declared, prediction_type, alternative)}. "
                "To time untrained weights, use check=False (--no-check)"
            )
    if not is_schedule_stated and prediction_type != "edm":
        _confirm_default_schedule(declared, partial(diagnose, prediction_type), alpha_bar)
    if declared.defect > SUSPECT_DEFECT:
        logging.getLogger(__name__).warning(
            "Warning: %s. The posterior's standard deviation may be wrong",
            _describe_mismatch(declared, prediction_type, ""),
        )
    if latents is not None and declared.draws is not None:
        _check_latents(latents, declared.draws)


def _compute_alternative_limit(declared: Diagnosis) -> float:
    """Return the defect below which another type or schedule contradicts the `declared` one."""
    if declared.problem:
        return MAX_DEFECT
    defect = declared.defect
    return max(min(CONSISTENT_DEFECT, defect / 3), min(ACCURATE_DEFECT, defect / 2))


def _confirm_default_schedule(
    default: Diagnosis, diagnose: Callable[[Float64Array], Diagnosis], alpha_bar: Float64Array
) -> None:
    """Raise `ModelError` unless `HIGHER_BETA` is worse than `default`, and no schedule is better.

    An inaccurate network's defect is flat below its true β, so `LOWER_BETA` need not be worse.
    """
    lower, higher = (
        build_linear_schedule(len(alpha_bar), last=beta) for beta in (LOWER_BETA, HIGHER_BETA)
    )
    better_limit = default.defect / CONFIRMATION_RATIO
    comparisons = [
        (f"--beta 0.0001 {HIGHER_BETA}", higher, default.defect * CONFIRMATION_RATIO),
        (f"--beta 0.0001 {LOWER_BETA}", lower, better_limit),
    ]
    for name, schedule in _list_other_schedules(alpha_bar):
        comparisons.append((f"--schedule {name}", schedule, better_limit))
    for option, schedule, limit in comparisons:
        if (diagnosis := diagnose(schedule)).defect < limit and not diagnosis.problem:
            raise ModelError(
                "no noise schedule was stated, and the denoiser does not confirm the default "
                f"(linear, β from 0.0001 to 0.02): {option} fits as well or better. State the one "
                "that it was trained with, as alpha_bar (--schedule, --beta or --alpha-bar). If "
                "that is the default, pass alpha_bar=build_schedule('linear') (--schedule linear)"
            )


def _select_alternative(alternatives: Iterator[tuple[str, Diagnosis]], limit: float) -> str:
    """Return the description of the best of `alternatives` with a defect below `limit`, or ""."""
    best_description = ""
    for description, diagnosis in alternatives:
        if not diagnosis.problem and diagnosis.defect < limit:
            limit, best_description = diagnosis.defect, description
            if limit < CONSISTENT_DEFECT:
                break
    return best_description


def _describe_mismatch(declared: Diagnosis, prediction_type: str, alternative: str) -> str:
    advice = "No other type or standard schedule fits: check the schedule and t"
    if alternative:
        advice = f"It behaves as {alternative}"
    return (
        f"the denoiser does not behave as prediction type '{prediction_type}' with the "
        f"declared schedule: it {declared.problem or _describe_defect(declared.defect)}. {advice}"
    )


def diagnose_denoiser(denoiser: Denoiser, prediction_type: str) -> Diagnosis:
    """Test `denoiser`, which was converted from `prediction_type`, on its own draws."""
    try:
        with np.errstate(all="ignore"):
            draws = draw_pilot_latents(denoiser, 2 * np.clip(8192 // denoiser.size, 8, 128))
            return Diagnosis(*_find_problem(denoiser, prediction_type, draws), draws)
    except (SamplingError, np.linalg.LinAlgError):
        return Diagnosis(np.inf, "diverges when it draws from its prior")


def _find_problem(
    denoiser: Denoiser, prediction_type: str, draws: Float64Array
) -> tuple[float, str]:
    """Return the `defect` and the `problem` of a `Diagnosis`, measured on `draws` (n, D)."""
    rng = np.random.default_rng(2)
    std = _compute_rms(draws - draws.mean(axis=0))
    lowest_level = denoiser.noise_levels[denoiser.find_step(0)]
    collapse_problem = f"draws nearly the same latent every time (standard deviation {std:.2g})"
    if not std > 0.1 * lowest_level:
        return np.inf, collapse_problem

    def measure_moments(step: int) -> tuple[float, float]:
        """Return E[ε̂ · ε] and E[ε̂²] per value, over antithetic pairs of noise."""
        noise = rng.standard_normal(draws.shape)
        noise = np.stack([noise, -noise]) / _compute_rms(noise)
        noisy = draws + denoiser.noise_levels[step] * noise
        predicted = np.stack([denoiser.predict_noise(y, step) for y in noisy])
        return np.mean(predicted * noise), np.mean(predicted**2)

    steps = sorted({denoiser.find_step(level * std) for level in (*NOISE_LEVELS, np.inf)})
    gains, mean_squares = np.array([measure_moments(step) for step in steps]).T
    defect = float(np.abs(mean_squares - gains).max())
    # Half of the gain for a white prior of unit variance.
    if gains[-1] < 0.5 / (1 + denoiser.noise_levels[-1] ** -2):
        return defect, f"recovers only {max(0, gains[-1]):.0%} of the noise at the last step"
    if std < 3 * lowest_level and defect > MAX_DEFECT / 2:
        return defect, collapse_problem
    if not (defect <= MAX_DEFECT and abs(mean_squares[-1] - gains[-1]) <= MAX_DEFECT / 2):
        return defect, _describe_defect(defect)
    if gains.max() > MAX_NOISE_GAIN:
        return defect, f"predicts {gains.max():.2f} times the noise at t = {steps[gains.argmax()]}"
    return defect, _check_low_noise(denoiser, prediction_type, draws, std)


def _check_low_noise(
    denoiser: Denoiser, prediction_type: str, draws: Float64Array, std: float
) -> str:
    """Return a problem, or "". At low noise a network returns its input iff it predicts x."""
    first_step = denoiser.find_step(0)
    level = denoiser.noise_levels[first_step]
    if prediction_type in ("sample", "edm"):
        change = _compute_rms(denoiser.predict_clean(draws, first_step) - draws)
        is_identity = change <= 0.4 * std + 2 * level
        return "" if is_identity else "does not return its input at the lowest noise level"
    # ε = ρ y / (λ + ρ²) also equals y for a white prior of variance λ ≈ ρ, but only at that ρ.
    steps = (
        [first_step, denoiser.find_step(3 * level)] if 0.5 < std**2 / level < 2 else [first_step]
    )
    change = max(_compute_rms(denoiser.predict_noise(draws, step) - draws) for step in steps)
    return "returns its input at low noise levels" if change < 0.4 * std and std > level else ""


def _describe_defect(defect: float) -> str:
    return f"has predictions of ε that correlate with their errors (by {defect:.2g}; expected 0)"


def _diagnose_graph(
    graph: bytes, threads: int, prediction_type: str, alpha_bar: Float64Array
) -> Diagnosis:
    try:
        converted = convert_to_epsilon(graph, prediction_type, alpha_bar)
        network = compile_network(import_network(converted, steps=len(alpha_bar)))
        return diagnose_denoiser(Denoiser(network, alpha_bar, threads), prediction_type)
    except ModelError:  # such as a lookup by t that σ puts out of range
        return Diagnosis(np.inf, "cannot be compiled")


def _is_equivalent(schedule: Float64Array, alpha_bar: Float64Array) -> bool:
    """Return whether the schedules' ln ᾱ are within a factor of `BETA_RESOLUTION` at every step."""
    logarithms = -np.log([schedule, alpha_bar])
    return bool(np.all(logarithms.max(axis=0) <= BETA_RESOLUTION * logarithms.min(axis=0)))


def _list_other_schedules(alpha_bar: Float64Array) -> Iterator[tuple[str, Float64Array]]:
    """Yield the name and ᾱ of each standard schedule that differs from `alpha_bar`."""
    for name in SCHEDULES:
        schedule = build_schedule(name, len(alpha_bar))
        if schedule[-1] > 0 and not _is_equivalent(schedule, alpha_bar):
            yield name, schedule


def _diagnose_alternatives(
    diagnose: Callable[[str, Float64Array], Diagnosis], declared_type: str, alpha_bar: Float64Array
) -> Iterator[tuple[str, Diagnosis]]:
    """Yield the description and the diagnosis of each other prediction type, then of each schedule.

    The last schedule is the linear one that fits best, unless it is equivalent to `alpha_bar`.
    """
    is_default = np.array_equal(alpha_bar, build_default_schedule(declared_type))
    for name in PREDICTION_TYPES:
        if name != declared_type:
            diagnosis = diagnose(name, build_default_schedule(name) if is_default else alpha_bar)
            yield f"prediction_type='{name}' (--prediction-type {name})", diagnosis
    if declared_type == "edm":  # it takes σ itself, so any schedule is consistent
        return
    for schedule_name, schedule in _list_other_schedules(alpha_bar):
        description = f"if trained on the {schedule_name} schedule (--schedule {schedule_name})"
        yield description, diagnose(declared_type, schedule)
    beta, diagnosis = _fit_last_beta(partial(diagnose, declared_type), len(alpha_bar))
    if not _is_equivalent(build_linear_schedule(len(alpha_bar), last=beta), alpha_bar):
        yield f"if trained on a linear schedule (about --beta 0.0001 {beta:.2g})", diagnosis


def _fit_last_beta(
    diagnose: Callable[[Float64Array], Diagnosis], step_count: int
) -> tuple[float, Diagnosis]:
    """Minimize the defect over the last β of a linear schedule, by golden-section search."""

    def diagnose_at(log_beta: float) -> tuple[float, Diagnosis]:
        return log_beta, diagnose(build_linear_schedule(step_count, last=np.exp(log_beta)))

    # Schedules of fewer or more steps than 1000 may scale β in inverse proportion.
    scale = 1000 / step_count
    low, high = np.log([0.005 * min(1, scale), min(0.05 * max(1, scale), 0.5)])
    best_log_beta, best = diagnose_at(low + (3 - np.sqrt(5)) / 2 * (high - low))
    for _ in range(BETA_SEARCH_STEPS):
        log_beta, trial = diagnose_at(low + high - best_log_beta)
        if trial.defect < best.defect:
            log_beta, best_log_beta, best = best_log_beta, log_beta, trial
        low, high = (log_beta, high) if log_beta < best_log_beta else (low, log_beta)
    return float(np.exp(best_log_beta)), best


def _check_latents(latents: Float64Array, draws: Float64Array) -> None:
    """Raise `InputError` unless `latents` have the mean and the scale of the denoiser's `draws`."""
    center = draws.mean(axis=0)
    expected_std, std = _compute_rms(draws - center), np.sqrt(latents.var(axis=0).mean())
    distance = np.hypot(std, _compute_rms(latents.mean(axis=0) - center))
    # The standard error of ln(std / expected_std). Antithetic draws count half.
    squared_norms = np.sum((draws - center) ** 2, axis=1)
    variation = squared_norms.std() / squared_norms.mean()
    standard_error = variation / 2 * np.sqrt(2 / len(draws) + 1 / len(latents))
    limit = min(MIN_LATENT_SCALE_LIMIT * np.exp(2 * standard_error), MAX_LATENT_SCALE_LIMIT)
    if std < expected_std / limit or distance > expected_std * limit:
        raise InputError(
            f"latents have mean {latents.mean():.3g} and standard deviation {std:.3g}, but the "
            f"denoiser's draws have {center.mean():.3g} and {expected_std:.3g}: scale the latents "
            "as they were scaled to train the denoiser"
        )


def _compute_rms(values: Float64Array) -> float:
    return float(np.sqrt(np.mean(values**2)))
