"""Gauss–Newton with Laplace samples, against the same approximation with the true solver."""

import numpy as np
import pytest

from bench.common.cases import make_case
from bench.common.gauss_newton import GaussNewtonSampler, GaussNewtonSettings
from bench.common.limit import compute_true_map
from bench.common.problem import KleProblem
from ldps_engine import Model


def test_samples_match_the_true_solvers_laplace_approximation():
    case = make_case("darcy-gaussian", "validation", 0, 128, 0.01)
    problem, true_map = KleProblem.from_case(case), compute_true_map(case)
    factor = problem.coarsen_grid().compute_laplace_factor(problem.project_field(true_map))
    expected_std = np.linalg.norm(problem.compute_field(factor.T), axis=0)

    sampler = GaussNewtonSampler.from_model(
        Model.load("darcy-gaussian"), GaussNewtonSettings(), use_torch_compile=False
    )
    samples = sampler.draw_samples(case, 200)

    assert np.linalg.norm(samples.mean(axis=0) - true_map) < 0.35 * np.linalg.norm(expected_std)
    assert np.mean(samples.std(axis=0) / expected_std) == pytest.approx(1, abs=0.1)
