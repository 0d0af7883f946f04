"""The worth of wells without linearisation: inversions of data that they could have measured."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..engine import Engine
from ..errors import InputError
from ..observations import Floats, Observations
from ..results.posterior import Posterior
from .candidates import Candidates
from .rows import Rows

MIN_TRUTHS = 4
_MIN_GROUP_SIZE, _MAX_GROUP_SIZE = 8, 32
_SIGNIFICANT_Z_SCORE = 2


class Confirmation(NamedTuple):
    """The fraction of the forecast's variance that each simulated data set removed."""

    reductions: Floats  # NaN where too few samples had a forecast

    @property
    def mean(self) -> float:
        return float(np.nanmean(self.reductions))

    @property
    def standard_error(self) -> float:
        count = np.count_nonzero(~np.isnan(self.reductions))
        return float(np.nanstd(self.reductions, ddof=1) / np.sqrt(count))

    def exceeds(self, other: "Confirmation") -> bool:
        """Whether this reduction is significantly larger, over the same truths."""
        difference = Confirmation(self.reductions - other.reductions)
        return difference.mean > _SIGNIFICANT_Z_SCORE * difference.standard_error


def get_group_size(sample_count: int) -> int:
    """Return the samples of each inversion, for a screening ensemble of `sample_count`."""
    return int(np.clip(sample_count // _MAX_GROUP_SIZE, _MIN_GROUP_SIZE, _MAX_GROUP_SIZE))


@dataclass(frozen=True, eq=False)
class Confirmer:
    """Takes samples of `ensemble` as truths, and inverts the existing data with their readings.

    Inversion j redraws group j of the ensemble's samples with the same random numbers. The group's
    variance before the new data is therefore a control variate, which removes most sampling noise.
    """

    engine: Engine
    ensemble: Posterior
    forecast: Floats  # (samples, values) of `ensemble`; NaN where a sample has none
    readings: NDArray[np.float32]  # (samples, rows) of `candidates`
    candidates: Candidates
    model_error: Floats
    compute_forecast: Callable[[Posterior], Floats]
    truth_count: int
    report_samples: Callable[[int], None]  # receives the size of each finished inversion

    def confirm_wells(self, indices: Sequence[int]) -> Confirmation:
        """Measure the worth of the candidates `indices` together."""
        ensemble, size = self.ensemble, get_group_size(len(self.forecast))
        seed, group_count = int(ensemble.settings["seed"]), len(self.forecast) // size
        variances = np.empty((2, self.truth_count))
        for truth in range(self.truth_count):
            first = truth % group_count * size
            # The truth lies in the next group, so it is independent of the samples that fit it.
            sample = (first + size + truth // group_count) % len(self.forecast)
            wells = self._simulate_wells(indices, sample, np.random.default_rng([seed, truth]))
            invert = partial(
                self.engine.invert, wells, size, seed, first_sample=first, start=ensemble.latents
            )
            try:  # the checks redraw the samples that fit poorly
                post = invert(check=ensemble.settings.get("check") != "off")
            except InputError:  # they also reject a few data sets by chance
                post = invert(check=False)
            forecasts = self.forecast[first : first + size], self.compute_forecast(post)
            variances[:, truth] = list(map(compute_variance, forecasts))
            self.report_samples(size)
        before, after = variances / compute_variance(self.forecast)
        if np.count_nonzero(is_finite := np.isfinite(before + after)) < MIN_TRUTHS:
            raise InputError("too few samples have a forecast to confirm the candidates")
        [[variance, covariance], _] = np.cov(before[is_finite], after[is_finite])
        slope = np.clip(covariance / variance, 0, 1) if variance > 0 else 0
        return Confirmation(1 - after + slope * (before - 1))

    def _simulate_wells(
        self, indices: Sequence[int], sample: int, rng: np.random.Generator
    ) -> Observations:
        """Return the fitted observations, and noisy readings of `sample` at the new wells."""
        manifest, candidates = self.ensemble.manifest, self.candidates
        existing = self.ensemble.observations.select_rows(~self.ensemble.excluded)
        values, names = [existing.value], [f"well {name}" * bool(name) for name in existing.name]
        for index in indices:
            rows = candidates.list_rows([index])
            covariance = candidates.build_covariance(rows, self.model_error)
            values.append(
                rng.multivariate_normal(self.readings[sample, rows], covariance, method="eigh")
            )
            names += [f"candidate {index}"] * len(rows)
        added = candidates.rows.select(candidates.list_rows(indices))
        joined = Rows.concatenate([Rows.from_observations(existing, manifest), added])
        covariance_matrix = None
        if existing.covariance is not None:
            covariance_matrix = np.diag(joined.sigma**2)
            covariance_matrix[: len(existing), : len(existing)] = existing.covariance
        return joined.to_observations(
            manifest, np.concatenate(values), name=names, covariance=covariance_matrix
        )


def compute_variance(forecast: Floats) -> float:
    """Return the mean variance of the columns of `forecast`, over the rows that are finite."""
    usable = forecast[np.isfinite(forecast).all(axis=1)]
    return float(usable.var(axis=0, ddof=1).mean()) if len(usable) > 1 else np.nan


def order_confirmed(confirmations: dict[int, Confirmation]) -> list[int]:
    """Keep the linear order of the keys, unless the inversions contradict it significantly."""
    pending, order = list(confirmations), []
    while pending:
        best = max(pending, key=lambda index: confirmations[index].mean)
        is_promoted = confirmations[best].exceeds(confirmations[pending[0]])
        order.append(best if is_promoted else pending[0])
        pending.remove(order[-1])
    return order
