"""The accuracy limit: the MAP estimate in the true basis, with the true solver."""

import numpy as np
from scipy.optimize import least_squares, minimize

from ldps_export.darcy import Array

from .cases import Case
from .problem import KleProblem

# On the whitened gradient's norm, which is the distance to the optimum in posterior std.
GRADIENT_TOLERANCE = 0.01


def compute_true_map(case: Case) -> Array:
    """Return `case`'s MAP field. The search starts at the truth, to avoid poor local optima."""
    problem = KleProblem.from_case(case)
    theta = find_map(problem, problem.coarsen_grid(), problem.project_field(case.truth))
    return problem.compute_field(theta)


def find_map(problem: KleProblem, coarse: KleProblem, initial_theta: Array) -> Array:
    """Run Gauss–Newton on `coarse`, then BFGS on `problem`, whitened by the coarse Hessian."""
    coarse = coarse.match_heads(problem.predict_heads(initial_theta), initial_theta)
    coarse_map = least_squares(
        coarse.compute_residuals, initial_theta, coarse.compute_jacobian, ftol=1e-4
    ).x
    laplace_factor = coarse.compute_laplace_factor(coarse_map)

    def evaluate_whitened(step: Array) -> tuple[float, Array]:
        theta = coarse_map + laplace_factor @ step
        potential, gradient = problem.compute_potential_and_gradient(theta)
        return potential, gradient @ laplace_factor

    options = {"gtol": GRADIENT_TOLERANCE, "norm": 2}
    result = minimize(
        evaluate_whitened, np.zeros(len(initial_theta)), jac=True, method="BFGS", options=options
    )
    if not (gradient_norm := np.linalg.norm(result.jac)) <= GRADIENT_TOLERANCE:
        raise RuntimeError(
            f"the MAP did not converge: its whitened gradient norm is {gradient_norm:.3g}; "
            f"expected at most {GRADIENT_TOLERANCE}"
        )
    return coarse_map + laplace_factor @ result.x
