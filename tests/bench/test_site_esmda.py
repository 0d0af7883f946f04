"""ES-MDA on a site's simulator, against the closed-form posterior of a linear problem."""

import numpy as np
import pytest

from bench.common.esmda import EsmdaSettings
from bench.sites.esmda import sample_fields
from ldps_engine import Observations
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Output
from ldps_export.simulators import LoadedFunctionSimulator

GRID = Grid(12, 1, 1.0, 1.0)
WELL_CELLS = [2, 7]
COVARIANCE = np.exp(-np.abs(np.subtract.outer(range(12), range(12))) / 2)
WELLS = Observations(np.add(WELL_CELLS, 0.5), [0.5, 0.5], [2.0, -1.0], sigma=0.5)
SIMULATOR = LoadedFunctionSimulator(
    grid=GRID, outputs=(Output("head"),), identity="", function=lambda y: 2 * y
)


@pytest.mark.parametrize(
    "localization", [{}, {"correlation_taper": True}, {"localization_radius": 20.0}]
)
def test_linear_problem_matches_kalman_update(localization):
    rng = np.random.default_rng(0)
    initial_fields = rng.multivariate_normal(np.zeros(12), COVARIANCE, (2000, 1, 1))
    settings = EsmdaSettings(2000, 3, **localization)
    result = sample_fields(SIMULATOR, initial_fields, WELLS, settings, rng)
    jacobian = 2 * np.eye(12)[WELL_CELLS]
    innovation_covariance = jacobian @ COVARIANCE @ jacobian.T + np.eye(2) / 4
    gain = COVARIANCE @ jacobian.T @ np.linalg.inv(innovation_covariance)
    fields = result.fields.reshape(-1, 12)
    assert result.run_count == 6000
    np.testing.assert_allclose(fields.mean(axis=0), gain @ WELLS.value, atol=0.1)
    expected_variance = np.diag(COVARIANCE - gain @ jacobian @ COVARIANCE)
    np.testing.assert_allclose(fields.var(axis=0), expected_variance, rtol=0.15)
