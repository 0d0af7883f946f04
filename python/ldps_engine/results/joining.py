"""Joins results that hold different samples of one posterior."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..observations import Observations
from .ensemble import update_fit_warnings
from .posterior import Posterior

Settings = Mapping[str, str | int | float]

# These describe a run's extent, cost or measurements. Every other setting determines its samples.
_PER_RUN_SETTINGS = {
    "samples",
    "first_sample",
    "gradients",
    "nonlinearity",
    "moves",
    "replaced_samples",
    "invalid_draws",
}
_COMPARED_COLUMNS = (
    *("x", "y", "cell", "time", "value", "sigma", "bias_sigma", "covariance"),
    *("name", "kind", "output"),
)


def join_posteriors(parts: Sequence[Posterior]) -> Posterior:
    """Return the union of the samples of `parts`, ordered by their indices, which may have gaps.

    A sample that several parts hold is taken from the first. Raises `InputError` unless the parts
    have the same model, data, seed and settings.
    """
    first = parts[0]
    for part in parts[1:]:
        if difference := find_difference(first, part):
            raise InputError(f"the results cannot be joined: {difference}")
    indices = np.unique(np.concatenate([part.members for part in parts]))
    extent = {"samples": len(indices), "first_sample": int(indices[0])}

    def join_rows(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
        """Gather the rows of `indices` from `arrays`, which holds an array of each part."""
        rows = np.empty((len(indices), *arrays[0].shape[1:]), arrays[0].dtype)
        for part, array in zip(reversed(parts), reversed(arrays), strict=True):
            rows[np.searchsorted(indices, part.members)] = array
        return rows

    def join_optional_rows(arrays: Sequence[NDArray[Any] | None]) -> NDArray[Any] | None:
        present = [array for array in arrays if array is not None]
        return join_rows(present) if len(present) == len(parts) else None

    hydrographs = None
    all_series = [part.hydrographs.values for part in parts if part.hydrographs is not None]
    if first.hydrographs is not None and len(all_series) == len(parts):
        values = tuple(map(join_rows, zip(*all_series, strict=True)))
        hydrographs = dataclasses.replace(first.hydrographs, values=values)
    ordered_parts = sorted(parts, key=lambda part: int(part.members[0]))
    warnings = (warning for part in ordered_parts for warning in part.warnings)
    joined = dataclasses.replace(
        first,
        samples=join_rows([part.samples for part in parts]),
        predicted=join_rows([part.predicted for part in parts]),
        latents=join_optional_rows([part.latents for part in parts]),
        stored_chi2=join_optional_rows([part.stored_chi2 for part in parts]),
        run_counts=join_optional_rows([part.run_counts for part in parts]),
        parameters={
            name: join_rows([part.parameters[name] for part in parts]) for name in first.parameters
        },
        hydrographs=hydrographs,
        settings=first.settings | extent | _join_costs(parts),
        seconds=sum(part.seconds for part in parts),
        warnings=tuple(dict.fromkeys(warnings)),
        sample_indices=indices,
    )
    return update_fit_warnings(joined)


def _join_costs(parts: Sequence[Posterior]) -> dict[str, int | float]:
    """Return the mean "gradients" of all samples, the most "steps", and the total counts."""
    costs: dict[str, int | float] = {}
    if all("gradients" in part.settings for part in parts):  # per sample, set-up included
        gradients = [float(part.settings["gradients"]) for part in parts]
        weights = [len(part.samples) for part in parts]
        costs["gradients"] = float(np.average(gradients, weights=weights))
    if all("steps" in part.settings for part in parts):
        costs["steps"] = max(int(part.settings["steps"]) for part in parts)
    for name in "replaced_samples", "invalid_draws":
        if any(name in part.settings for part in parts):
            costs[name] = sum(int(part.settings.get(name, 0)) for part in parts)
    return costs


def is_divisible(sampler: object) -> bool:
    """Whether an ensemble of `sampler` can be drawn in parts. Markov chains stop together."""
    return sampler != "mcmc"


def find_difference(stored: Posterior, new: Posterior) -> str | None:
    """Describe why `new` does not sample the same posterior as `stored`; None if it does."""
    keys = dict.fromkeys([*stored.settings, *new.settings])
    settings = {key: new.settings.get(key, "not set") for key in keys}
    if difference := find_input_difference(stored, new.observations, settings):
        return difference
    if new.settings.get("initial_noise") == "given" or "physics" in new.settings:
        return "their initial_noise or physics is not recorded, so it cannot be compared"
    if not np.array_equal(stored.sigma, new.sigma, equal_nan=True):
        return "the data differ in sigma_total"
    return None


def find_input_difference(stored: Posterior, wells: Observations, settings: Settings) -> str | None:
    """As `find_difference`, from the resolved `wells` and the `settings` known before a run."""
    if settings.get("model_sha256") != stored.settings.get("model_sha256"):
        return "the model differs"
    for column in _COMPARED_COLUMNS:
        if not _are_equal(getattr(stored.observations, column), getattr(wells, column)):
            return f"the data differ in {column}"
    # A result file stores a blank layer as 0.
    if not np.array_equal(np.maximum(stored.observations.layer, 0), np.maximum(wells.layer, 0)):
        return "the data differ in layer"
    if not all(is_divisible(run.get("sampler")) for run in (stored.settings, settings)):
        return "the sampler mcmc does not draw an ensemble in parts"
    is_adaptive = "adaptive" in (stored.settings.get("stopping"), settings.get("stopping"))
    per_run_settings = _PER_RUN_SETTINGS | ({"steps"} if is_adaptive else set())
    for key, value in settings.items():
        stored_value = stored.settings.get(key, "not set")
        if key not in per_run_settings and stored_value != value:
            return f"{key} is {stored_value} in the existing result and {value} in the new one"
    return None


def _are_equal(first: object, second: object) -> bool:
    """Compare two columns of observations, in which NaN is a blank. Either may be None."""
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return np.array_equal(first, second, equal_nan=True)
    return type(first) is type(second) and first == second
