"""Data worth: how much a new well would reduce the variance of a forecast."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core import arguments
from ..engine import Engine
from ..errors import InputError, ResultWarning
from ..observations import Floats, Observations
from ..results.posterior import Posterior
from ..results.warm_start import check_same_model
from .candidates import Candidates, build_candidates, compute_medians
from .confirmation import MIN_TRUTHS, Confirmer, compute_variance, get_group_size, order_confirmed
from .result import DataWorth, build_result
from .rows import Readout, Rows, iter_vectors
from .screening import LinearScreen
from .target import ResolvedTarget, Target, resolve_target

__all__ = ["DataWorth", "Target", "rank_wells"]

MIN_SAMPLES, MAX_SAMPLES, MAX_SELECTED, MAX_TRUTHS = 32, 2**20, 64, 4096
_DEFAULT_SAMPLE_RANGE = 256, 4096
# The budgets of the default screening ensemble. Its size must not depend on the machine's speed.
_DEFAULT_GRADIENTS, _DEFAULT_FLOPS, _DEFAULT_BYTES = 2**17, 8e12, 2**31
_DEFAULT_EXTERNAL_SAMPLES = 512


def rank_wells(
    engine: Engine,
    post: Posterior,
    forecast: str | Target,
    candidates: Observations | None = None,
    *,
    select: int = 1,
    measure: str | None = None,
    reading_times: ArrayLike = (),
    sigma: float | None = None,
    bias_sigma: float | None = None,
    samples: int | None = None,
    confirm: int = 3,
    truths: int = 16,
    seed: int = 0,
    progress: Callable[[float], None] | None = None,
) -> DataWorth:
    """Rank candidate wells by the fraction of a forecast's variance that each would remove.

    A large ensemble is drawn for the observations of `post`, and every candidate is screened by
    linear regression over it. The best are then confirmed by inverting simulated data.

    Args:
        engine: The engine of the model that produced `post`.
        post: The present posterior. Only its observations are used, so its size does not matter.
        forecast: A `Target`, or its name alone.
        candidates: The wells, as `read_positions` returns them. Rows that share a name, or that
            have none and share a position, are one well. Default: every active cell.
        select: The number of wells in the best set.
        measure: The spatial output, or "log_k", that a candidate reads unless its row names one.
            Default: the spatial output that has the most readings.
        reading_times: The simulation times of a candidate's readings, unless its rows have times.
            Default: up to 24 of those at which its output has been read.
        sigma: The noise of a reading that has none. Default: the median of its output's readings.
        bias_sigma: The error that a candidate's readings share. Default: likewise the median.
        samples: The size of the screening ensemble. Default: 256 to 4,096, by their cost.
        confirm: The number of best candidates to confirm, beside the best set; 0 for none.
        truths: The number of simulated data sets that confirm each.
        seed: The random seed.
        progress: A function that receives the completed fraction, from 0 to 1.

    Returns:
        The candidates in order of worth, and the best set.

    Raises:
        InputError: An argument is invalid, `post` is of another model, a candidate or the forecast
            does not fit the model, or the forecast does not vary.
    """
    model = engine.model
    if not isinstance(post, Posterior):
        raise InputError(f"post must be a Posterior, not {type(post).__name__}")
    if not isinstance(forecast, str | Target):
        raise InputError(f"forecast must be a name or a Target, not {type(forecast).__name__}")
    check_same_model(post, model, "the posterior")
    target = resolve_target(
        Target(forecast) if isinstance(forecast, str) else forecast, model, post
    )
    wells = build_candidates(model, post, candidates, measure, reading_times, sigma, bias_sigma)
    select = arguments.parse_integer("select", select, 1, min(len(wells), MAX_SELECTED))
    confirm = min(arguments.parse_integer("confirm", confirm, 0, 2**31), len(wells))
    truths = arguments.parse_integer("truths", truths, MIN_TRUTHS, MAX_TRUTHS)
    sample_count = _resolve_sample_count(samples, engine, post, target, wells)
    readout = Readout(wells.rows, model)
    confirmation_count = confirm + (confirm > 0 and select > 1)
    total_count = sample_count + confirmation_count * truths * get_group_size(sample_count)
    finished_count = sample_count

    def report_fraction(fraction: float) -> None:
        if progress:
            progress(fraction * finished_count / total_count)

    def report_samples(count: int) -> None:
        nonlocal finished_count
        finished_count += count
        report_fraction(1)

    check = post.settings.get("check") != "off"
    ensemble = engine.invert(
        post.observations, sample_count, seed, check=check, progress=report_fraction
    )
    readings = np.empty((sample_count, len(readout)), np.float32)
    values = _compute_forecast(engine, target, ensemble, readout, readings)
    is_usable = _find_usable_samples(values, target)
    model_error = _estimate_model_error(ensemble, wells.rows)
    usable_readings = readings if is_usable.all() else readings[is_usable]
    screen = LinearScreen(values[is_usable], usable_readings, wells, model_error)
    reductions = screen.compute_reductions()
    order = np.argsort(-reductions, kind="stable")
    compute_forecast = partial(_compute_forecast, engine, target)
    confirmer = Confirmer(
        engine,
        ensemble,
        values,
        readings,
        wells,
        model_error,
        compute_forecast,
        truths,
        report_samples,
    )
    confirmations = {index: confirmer.confirm_wells([index]) for index in order[:confirm].tolist()}
    order[:confirm] = order_confirmed(confirmations)
    if select == 1:
        selected, set_reductions = [int(order[0])], reductions[order[:1]]
        set_confirmation = confirmations.get(selected[0])
    else:
        selected, set_reductions = screen.select_set(select)
        set_confirmation = confirmer.confirm_wells(selected) if confirm else None
    warnings = (*post.warnings, *wells.warnings)
    if unusable_count := np.count_nonzero(~is_usable):
        message = (
            f"{unusable_count:,} of {sample_count:,} samples have no forecast, and are omitted"
        )
        warnings += (ResultWarning("unusable_posterior_runs", message),)
    return build_result(
        post,
        target,
        wells,
        order,
        reductions,
        screen.estimate_standard_errors(reductions),
        confirmations,
        selected,
        set_reductions,
        set_confirmation,
        std=float(np.sqrt(compute_variance(values))),
        sample_count=int(is_usable.sum()),
        is_every_cell=candidates is None,
        warnings=warnings,
    )


def _resolve_sample_count(
    samples: int | None, engine: Engine, post: Posterior, target: ResolvedTarget, wells: Candidates
) -> int:
    """Return `samples`, or by default a power of 2 that suits the cost and the size of a sample."""
    # The readings are held twice, and the forecast in double precision with two copies.
    forecast_size = len(target.readout) if target.readout else 1
    sample_bytes = 4 * (2 * len(wells.rows) + 6 * forecast_size + 2 * post.samples[0].size)
    if samples is None:
        gradients = min(_DEFAULT_GRADIENTS, _DEFAULT_FLOPS / max(sum(engine.flops.values()), 1))
        affordable = gradients / max(float(post.settings.get("gradients", 128)), 1)
        if target.is_external:
            affordable = min(affordable, _DEFAULT_EXTERNAL_SAMPLES)
        count = np.clip(min(affordable, _DEFAULT_BYTES / sample_bytes), *_DEFAULT_SAMPLE_RANGE)
        samples = 2 ** int(np.log2(count))
    samples = arguments.parse_integer("samples", samples, MIN_SAMPLES, MAX_SAMPLES)
    arguments.check_memory(
        samples * sample_bytes,
        f"{samples:,} samples of {len(wells.rows):,} readings",
        "give fewer candidates, reading times or samples",
    )
    return samples


def _compute_forecast(
    engine: Engine,
    target: ResolvedTarget,
    post: Posterior,
    readout: Readout | None = None,
    readings: NDArray[np.float32] | None = None,
) -> Floats:
    """Return the forecast (samples, values) of `post`. The same pass fills any `readings`."""
    if target.readout is None:
        values = target.call_function(post.samples, post.parameters)
    else:
        values = np.empty((len(post.samples), len(target.readout)))
    pairs = [(target.readout, values), (readout, readings)]
    outputs = [(source, array) for source, array in pairs if source and array is not None]
    if size := sum(len(source) for source, _ in outputs):
        for chunk, vectors in iter_vectors(engine, post.samples, post.parameters, size):
            for source, array in outputs:
                array[chunk] = source.read(vectors)
    return values


def _find_usable_samples(values: Floats, target: ResolvedTarget) -> NDArray[np.bool_]:
    """Return whether each sample has a forecast. Reject one that is too rare, or constant."""
    is_usable: NDArray[np.bool_] = np.isfinite(values).all(axis=1)
    if is_usable.sum() < MIN_SAMPLES:
        raise InputError(
            f"only {is_usable.sum()} of {len(values):,} samples have a value of {target.label}; "
            f"expected at least {MIN_SAMPLES}"
        )
    if not np.ptp(values[is_usable], axis=0).any():
        raise InputError(f"{target.label} is the same in every sample, so no well can improve it")
    return is_usable


def _estimate_model_error(ensemble: Posterior, rows: Rows) -> Floats:
    """Return the surrogate's error at `rows`: its median at the readings of the same output."""
    wells = ensemble.observations
    variance = np.square(ensemble.sigma, dtype=float) - wells.sigma**2 - wells.bias_sigma**2
    existing = Rows.from_observations(wells, ensemble.manifest)
    return np.nan_to_num(compute_medians(np.sqrt(variance.clip(0)), existing, rows))
