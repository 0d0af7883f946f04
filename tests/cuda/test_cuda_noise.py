"""Correlated noise on a GPU, against the CPU backend."""

import numpy as np
import pytest
from gpus import needs_gpu

from ldps_engine import Engine
from support.joint_problem import JointProblem

pytestmark = needs_gpu

COVARIANCE = 0.04 * 0.5 ** abs(np.arange(14)[:, None] - np.arange(14))


@pytest.mark.parametrize(
    "columns",
    [{"bias_sigma": 1}, {"bias_sigma": 100}, {"covariance": COVARIANCE}],
    ids=["bias", "large_bias", "covariance"],
)
def test_samples_match_the_cpu(columns):
    problem = JointProblem()
    wells = problem.make_case(**columns)[0]
    expected = Engine(problem.model, "cpu").invert(wells, 3)
    posterior = Engine(problem.model, "cuda", "fp32").invert(wells, 3)
    np.testing.assert_allclose(posterior.samples, expected.samples, atol=5e-3)
    np.testing.assert_allclose(posterior.member_chi2, expected.member_chi2, rtol=1e-2)
