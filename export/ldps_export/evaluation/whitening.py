"""χ² of residuals whose measurement errors may be correlated."""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve

from ldps_engine.observations import Observations
from ldps_engine.observations.kinds import fold_name

Array = NDArray[np.float64]


def compute_chi2(
    residuals: Array, wells: Observations, sigma: Array, rows: NDArray[np.bool_]
) -> Array:
    """Return rᵀ C⁻¹ r for each r of `residuals` (members, n), over `rows`.

    C is `wells.covariance` or diag(`sigma`²), plus b bᵀ for each well, with b its `bias_sigma`.
    """
    residuals, bias = residuals[:, rows], wells.bias_sigma[rows]
    groups = _group_by_well(wells)[rows]
    chi2: Array
    if wells.covariance is not None:
        shared = np.outer(bias, bias) * (groups[:, None] == groups)
        covariance = wells.covariance[np.ix_(rows, rows)] + shared
        chi2 = np.sum(residuals.T * solve(covariance, residuals.T, assume_a="pos"), axis=0)
        return chi2
    # The Sherman–Morrison formula for each well, which takes time and memory linear in n.
    scores, bias = residuals / sigma[rows], bias / sigma[rows]
    projections = np.array([np.bincount(groups, bias * member) for member in scores])
    chi2 = np.sum(scores**2, axis=1) - projections**2 @ (1 / (1 + np.bincount(groups, bias**2)))
    return chi2


def _group_by_well(wells: Observations) -> NDArray[np.int64]:
    """Number the rows' wells, for each output: by name, or if unnamed by position and layer."""
    columns = wells.x, wells.y, wells.cell, np.maximum(wells.layer, 0)
    positions = np.nan_to_num(np.column_stack(columns), nan=np.inf).tolist()
    # A blank output is valid only if the model has one output.
    outputs = wells.output if all(np.compress(wells.is_head, wells.output)) else [""] * len(wells)
    keys = (
        (is_head, fold_name(output) if is_head else "", name or tuple(position))
        for is_head, output, name, position in zip(
            wells.is_head, outputs, wells.name, positions, strict=True
        )
    )
    indices: dict[object, int] = {}
    return np.array([indices.setdefault(key, len(indices)) for key in keys])
