"""Assertions that a posterior of a `JointProblem` is the closed-form one."""

import numpy as np


def get_theta(posterior):
    theta = posterior.manifest.parameter_layout.join(posterior.samples, posterior.parameters)
    return theta.reshape(len(theta), -1)


def assert_moments(theta, mean, covariance):
    """Assert that the rows of `theta` have these moments, to within their sampling error."""
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), (theta - mean).T).T
    standard_error = len(theta) ** -0.5
    assert np.abs(whitened.mean(axis=0)).max() < 4.5 * standard_error
    assert np.abs(np.cov(whitened.T) - np.eye(len(mean))).max() < 5.5 * standard_error


def assert_exact_posterior(problem, posterior, operator, noise_covariance, tolerance=1e-4):
    """Assert the moments, σ and χ² that `noise_covariance` implies without the excluded rows."""
    value, is_included = posterior.observations.value, ~posterior.excluded
    covariance = noise_covariance[np.ix_(is_included, is_included)]
    assert_moments(
        get_theta(posterior),
        *problem.compute_posterior(operator[is_included], value[is_included], covariance),
    )
    np.testing.assert_allclose(
        posterior.sigma, np.sqrt(np.diag(noise_covariance)), rtol=tolerance / 10
    )
    residual = (posterior.predicted - value)[:, is_included]
    chi2 = (residual * np.linalg.solve(covariance, residual.T).T).mean(axis=1)
    np.testing.assert_allclose(posterior.member_chi2, chi2, rtol=tolerance)
