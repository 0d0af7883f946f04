"""One Hamiltonian Monte Carlo move in NumPy: the specification of csrc/samplers/hmc.cpp.

Names follow docs/explanation/mcmc.md.
"""

import numpy as np

FIRST_DRAW_INDEX = 2**24
STEP_SIZE_JITTER = 0.3


def apply_move(compute_potential, u, center, scale, step_size, step_count, move_index, draw_normal):
    """Return the state that follows `u`, for the metric N(center, scale²).

    `compute_potential(u)` returns the negative log density and its gradient, and
    `draw_normal(draw_index, count)` returns a sample's normal deviates.
    """

    def evaluate(w):
        potential, gradient = compute_potential(center + scale @ w)
        return potential, scale @ gradient - w

    draw_index = FIRST_DRAW_INDEX + 3 * move_index
    p = draw_normal(draw_index, len(u))
    epsilon = step_size * np.exp(STEP_SIZE_JITTER * draw_normal(draw_index + 1, 1)[0])
    w = np.linalg.solve(scale, u - center)
    potential, force = evaluate(w)
    initial_energy = potential + p @ p / 2
    for _ in range(step_count):
        p = p - epsilon / 2 * force
        w, p = np.cos(epsilon) * w + np.sin(epsilon) * p, np.cos(epsilon) * p - np.sin(epsilon) * w
        potential, force = evaluate(w)
        p = p - epsilon / 2 * force
    exponential_deviate = np.sum(draw_normal(draw_index + 2, 2) ** 2) / 2
    is_accepted = potential + p @ p / 2 - initial_energy < exponential_deviate
    return center + scale @ w if is_accepted else u
