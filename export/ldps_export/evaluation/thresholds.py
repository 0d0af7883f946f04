"""The statistical tests of `ldps verify` (docs/reference/reports.md)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri

Array = NDArray[np.float64]

SIGNIFICANCE = 1e-3  # of each test
MIN_CHI2_LIMIT = 2.0  # χ²/N that passes at any N, since a stated σ is approximate
MIN_ROW_LIMIT = 4.0  # squared difference of one row, in units of its noise, that always passes


def compute_chi2_limit(row_count: int) -> float:
    """Return the largest χ²/N of `row_count` independent residuals that passes."""
    return max(MIN_CHI2_LIMIT, float(chdtri(row_count, SIGNIFICANCE)) / row_count)


@dataclass(frozen=True, eq=False)
class Agreement:
    """The rms of (surrogate − simulator) / sigma_total, and its limits."""

    row_rms: Array  # (n,) over the members
    row_limit: Array  # (n,)
    rms: float  # over the members and the rows
    limit: float

    @property
    def failed_rows(self) -> list[int]:
        """The rows over their limit, worst first."""
        order = np.argsort(-self.row_rms / self.row_limit, kind="stable")
        return [int(row) for row in order if self.row_rms[row] > self.row_limit[row]]

    @property
    def passed(self) -> bool:
        return self.rms <= self.limit and not self.failed_rows


def compute_agreement(rms_difference: Array, noise_std: Array, model_std: Array) -> Agreement:
    """Test each row's `rms_difference` against sigma_total² = `noise_std`² + `model_std`².

    In a valid result a difference is N(0, `model_std`²). Members and rows may be fully correlated,
    so the limits use χ² with one degree of freedom, which has the longest tail of any correlation.
    The limit of a single row has a Bonferroni correction for the number of rows.
    """
    total_variance = noise_std**2 + model_std**2
    model_fraction = model_std**2 / total_variance
    mean_squares = rms_difference**2 / total_variance

    def compute_limit(noise_limit: float, significance: float) -> Array:
        return noise_limit * (1 - model_fraction) + chdtri(1, significance) * model_fraction

    return Agreement(
        row_rms=np.sqrt(mean_squares),
        row_limit=np.sqrt(compute_limit(MIN_ROW_LIMIT, SIGNIFICANCE / len(mean_squares))),
        rms=float(np.sqrt(mean_squares.mean())),
        limit=float(np.sqrt(compute_limit(MIN_CHI2_LIMIT, SIGNIFICANCE).mean())),
    )
