"""The training stage that fits the guidance constants of the paper's sampler."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ldps_engine.engine import Engine
from ldps_engine.model.manifest import Guidance

from ..config import Config
from ..core.progress import make_progress_bar
from ..evaluation.diagnostics import Cases
from .guidance import GuidanceTrials

# Takes a trial's cache key and the function that computes its error, and returns that error.
TrialRunner = Callable[[tuple[object, ...], Callable[[], float]], float]


def fit_guidance_to_cases(
    config: Config,
    engine: Engine,
    cases: Cases,
    run_trial: TrialRunner = lambda _, compute_error: compute_error(),
) -> Guidance:
    """Fit the guidance rule to the errors on `cases` at each ζ and setting of the calibration."""
    calibration = config.calibration
    fields, states = (
        np.asarray(array[: calibration.cases]) for array in (cases.fields, cases.states)
    )
    trials = GuidanceTrials(engine, config.site, fields, states, calibration.steps, config.seed)

    errors = np.empty((len(calibration.settings), len(calibration.zetas)))
    with make_progress_bar() as progress:
        task = progress.add_task("calibration", total=errors.size, note="")
        for row, column in np.ndindex(errors.shape):
            setting, zeta = calibration.settings[row], calibration.zetas[column]
            trial_key = (setting, zeta), calibration.cases, calibration.steps
            compute_error = partial(trials.compute_mean_error, setting, zeta)
            errors[row, column] = run_trial(trial_key, compute_error)
            progress.update(task, advance=1, note=f"error {errors[row, column]:.3g}")

    return trials.fit(calibration.settings, calibration.zetas, errors)
