"""Scores of ensembles in the simulator, with and without correction."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ldps_engine import Engine, Observations, Posterior
from ldps_engine.observations.resolve import resolve_observations
from ldps_engine.results.metrics import compute_coverage
from ldps_export.correction import SiteReadings, invert_with_site, load_model_simulator
from ldps_export.sample_runner import SampleRunner
from ldps_export.simulators.base import Array

from ..common.estimates import Estimate, Target, estimate_mean
from ..common.tables import Row, Table

SAMPLE_COUNT = 32


class Inversion(NamedTuple):
    post: Posterior
    truth: Array  # ln K, in the shape of a sample
    chi2: Array  # of each sample in the simulator, with the measurement noise; NaN if it is dry

    @property
    def run_count(self) -> int:
        """The simulator runs of the correction; 0 without one."""
        return 0 if self.post.run_counts is None else int(self.post.run_counts.sum())


class Corrector:
    """Inverts with the model of `engine`, and runs the simulator of the site file `site_path`."""

    def __init__(self, engine: Engine, site_path: Path) -> None:
        self.engine = engine
        self.simulator, self.cache_directory = load_model_simulator(site_path, engine.model)

    def invert_case(self, wells: Observations, truth: Array, seed: int) -> dict[str, Inversion]:
        """Return the ensemble without correction and with it. Their first runs are shared."""
        manifest = self.engine.model.manifest
        runner = SampleRunner(self.simulator, self.cache_directory)
        readings = SiteReadings(runner, resolve_observations(wells, manifest), manifest)
        posts = {
            "uncorrected": self.engine.invert(wells, SAMPLE_COUNT, seed),
            "corrected": invert_with_site(
                self.engine,
                wells,
                self.simulator,
                SAMPLE_COUNT,
                seed,
                cache_directory=self.cache_directory,
            ),
        }
        inversions = {}
        for name, post in posts.items():
            residuals = readings.run_batch(post.samples, post.parameters) - wells.value
            chi2 = np.mean((residuals / wells.sigma) ** 2, axis=1)
            inversions[name] = Inversion(post, truth.reshape(post.samples.shape[1:]), chi2)
        return inversions


def tabulate_fits(title: str, cases: Sequence[dict[str, Inversion]]) -> Table:
    """Compare the results of `Corrector.invert_case`."""
    rows = [{"": name, **_score_fits([case[name] for case in cases])} for name in cases[0]]
    return Table(f"{title}: {len(cases)} truths of {SAMPLE_COUNT} samples", rows)


def _score_fits(inversions: Sequence[Inversion]) -> Row:
    chi2 = np.array([inversion.chi2 for inversion in inversions])
    run_count = sum(inversion.run_count for inversion in inversions)
    errors, coverages = [], []
    for post, truth, _ in inversions:
        is_active = np.isfinite(post.mean)
        errors.append(np.sqrt(np.mean((post.mean - truth)[is_active] ** 2)))
        coverages.append(100 * compute_coverage(post.samples[:, is_active], truth[is_active], 0.9))

    def estimate_value(value: float, high: float) -> Estimate:
        return Estimate(value, target=Target(high=high) if run_count else None)

    return {
        "runs a sample": estimate_value(run_count / chi2.size, 4),
        "dry or failed (%)": estimate_value(100 * np.isnan(chi2).mean(), 0),
        "median χ²/N in MODFLOW": estimate_value(np.nanmedian(chi2), 1.3),
        "worst truth's": float(np.nanmax(np.nanmedian(chi2, axis=1))),
        "rms error of ln K": estimate_mean(errors),
        "90% coverage of ln K (%)": estimate_mean(coverages),
    }
