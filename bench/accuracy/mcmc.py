"""Exact posterior samples: Hamiltonian Monte Carlo with delayed acceptance.

Trajectories run on the coarse grid, in coordinates whitened by the Laplace approximation. A second
Metropolis test with the true solver (Christen and Fox, 2005) removes the coarse grid's error.
"""

import math

import numpy as np
from arviz_stats.base import array_stats

from ldps_export.darcy import Array

from ..common.limit import find_map
from ..common.problem import KleProblem

CHAIN_COUNT = 4
WARMUP_LENGTH = 60  # trajectories per chain, on the coarse grid only
TARGET_ACCEPTANCE = 0.85  # the warm-up adapts the step size to this rate
INTEGRATION_TIME_RANGE = 1.2, 2.2  # around π/2, which decorrelates a standard normal
MAX_LEAPFROG_STEPS = 200
MAX_ENERGY_ERROR = 1000.0  # a divergent trajectory is rejected before ln K can overflow
PROBE_GRID_SIZE = 12  # cells per side at which the Monte Carlo error is estimated


def sample_chains(
    problem: KleProblem, coarse: KleProblem, draw_count: int, rng: np.random.Generator
) -> Array:
    """Return coefficients (CHAIN_COUNT, draw_count, modes). The true field is not used."""
    map_theta = find_map(problem, coarse, np.zeros(len(problem.modes)))
    coarse = coarse.match_heads(problem.predict_heads(map_theta), map_theta)
    laplace_factor = coarse.compute_laplace_factor(map_theta)
    starts = map_theta + rng.standard_normal((CHAIN_COUNT, len(map_theta))) @ laplace_factor.T
    return np.array(
        [_run_chain(problem, coarse, laplace_factor, start, draw_count, rng) for start in starts]
    )


def compute_diagnostics(problem: KleProblem, chains: Array) -> dict[str, float]:
    """Return the worst mode's split R-hat and bulk ESS, and the relative MCSE of the cells' std."""
    stride = max(problem.grid.nx // PROBE_GRID_SIZE, 1)
    probe_values = chains @ problem.modes[:, ::stride, ::stride].reshape(len(problem.modes), -1)
    axes = {"chain_axis": 0, "draw_axis": 1}
    mcse = array_stats.mcse(probe_values, method="sd", **axes)
    return {
        "r_hat": float(array_stats.rhat(chains, **axes).max()),
        "ess": float(array_stats.ess(chains, **axes).min()),
        "std_error": float(np.linalg.norm(mcse) / np.linalg.norm(probe_values.std(axis=(0, 1)))),
    }


def _run_chain(
    problem: KleProblem,
    coarse: KleProblem,
    laplace_factor: Array,
    theta: Array,
    draw_count: int,
    rng: np.random.Generator,
) -> Array:
    """Adapt the step size from the start `theta`, then return `draw_count` draws."""

    def compute_coarse_error(point: Array) -> float:
        return problem.compute_potential(point) - coarse.compute_potential(point)

    step_size = 0.1
    for iteration in range(WARMUP_LENGTH):
        proposal, acceptance = _simulate_trajectory(coarse, laplace_factor, theta, step_size, rng)
        if rng.random() < acceptance:
            theta = proposal
        step_size *= math.exp((acceptance - TARGET_ACCEPTANCE) * 3 / math.sqrt(iteration + 9))

    draws, coarse_error = [], compute_coarse_error(theta)
    for _ in range(draw_count):
        proposal, acceptance = _simulate_trajectory(coarse, laplace_factor, theta, step_size, rng)
        if rng.random() < acceptance:
            proposal_coarse_error = compute_coarse_error(proposal)
            if rng.exponential() > proposal_coarse_error - coarse_error:
                theta, coarse_error = proposal, proposal_coarse_error
        draws.append(theta)
    return np.array(draws)


def _simulate_trajectory(
    problem: KleProblem,
    laplace_factor: Array,
    theta: Array,
    step_size: float,
    rng: np.random.Generator,
) -> tuple[Array, float]:
    """Leapfrog from `theta` with new momentum; return the end and its acceptance probability."""
    momentum = rng.standard_normal(len(theta))
    potential, gradient = problem.compute_potential_and_gradient(theta)
    initial_energy = potential + momentum @ momentum / 2
    step_count = math.ceil(rng.uniform(*INTEGRATION_TIME_RANGE) / step_size)
    for _ in range(min(step_count, MAX_LEAPFROG_STEPS)):
        momentum = momentum - step_size / 2 * gradient @ laplace_factor
        theta = theta + step_size * laplace_factor @ momentum
        potential, gradient = problem.compute_potential_and_gradient(theta)
        momentum = momentum - step_size / 2 * gradient @ laplace_factor
        energy_error = potential + momentum @ momentum / 2 - initial_energy
        if not energy_error < MAX_ENERGY_ERROR:
            return theta, 0.0
    return theta, math.exp(min(-energy_error, 0))
