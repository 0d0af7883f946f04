"""Randomise-then-optimise in PyTorch: the specification of csrc/samplers/initial_fit.cpp.

Names follow the equations of docs/explanation/method.md. x is the flattened latent minus its mean.
"""

import numpy as np
import torch


class LbfgsSolver:
    """Minimises ½ (x − proximal_center)ᵀ precision (x − proximal_center) + misfit_weight · misfit.

    The preconditioner is (precision + misfit_weight · AᵀA)⁻¹, where A is `jacobian`.
    """

    def __init__(self, compute_misfit, initial_x, jacobian, trust_radius):
        self.evaluate_misfit = torch.func.grad_and_value(compute_misfit)
        self.x, self.hessian, self.trust_radius = initial_x, jacobian.T @ jacobian, trust_radius
        self.misfit_gradient, self.misfit = self.evaluate_misfit(initial_x)
        self.max_step_scale = 1.0
        self.history = []  # (step, change in the misfit's gradient), oldest first

    def iterate(self, proximal_center, precision, misfit_weight=1, tolerance=0):
        """Accept or reject one step. Return False instead if x is within `tolerance`."""
        prior_gradient = precision @ (self.x - proximal_center)
        pairs = [(s, misfit_weight * misfit_y + precision @ s) for s, misfit_y in self.history[-8:]]
        pairs = [(s, y) for s, y in pairs if s @ y > 0.2 * s @ precision @ s + 1e-5]

        # The two-loop recursion.
        direction = gradient = prior_gradient + misfit_weight * self.misfit_gradient
        alphas = []
        for s, y in reversed(pairs):
            alphas.insert(0, s @ direction / (s @ y))
            direction = direction - alphas[0] * y
        direction = torch.linalg.solve(precision + misfit_weight * self.hessian, direction)
        for (s, y), alpha in zip(pairs, alphas, strict=True):
            direction = direction + s * (alpha - y @ direction / (s @ y))
        if gradient @ direction < tolerance:
            return False

        step = -direction * min(self.max_step_scale, self.trust_radius / direction.norm())
        trial_gradient, trial_misfit = self.evaluate_misfit(self.x + step)
        self.history.append((step, trial_gradient - self.misfit_gradient))
        prior_change = step @ (prior_gradient + precision @ step / 2)
        is_accepted = misfit_weight * (trial_misfit - self.misfit) + prior_change < 0.1
        self.max_step_scale = min(1, self.max_step_scale * (2 if is_accepted else 0.5))
        if is_accepted:
            self.x, self.misfit_gradient, self.misfit = self.x + step, trial_gradient, trial_misfit
        return True


def run_initial_fit(
    compute_residual, covariance, map_point, jacobian, row_basis, *, z, xi, steps, is_fixed
):
    """Return one sample's x, and its start: "accepted", "laplace" or "tempered".

    `covariance` is C₀. `jacobian` is A and `row_basis` is B, at `map_point`. `z` and `xi` are the
    standard normal draws that randomise the prior's mean and the data.
    """
    variance, eigenvectors = torch.linalg.eigh(covariance)
    precision, rank = eigenvectors / variance @ eigenvectors.T, len(jacobian)
    center = eigenvectors * variance.sqrt() @ eigenvectors.T @ z
    map_residual, compute_vjp = torch.func.vjp(compute_residual, map_point)
    (map_gradient,) = compute_vjp(map_residual)

    offset = torch.linalg.solve(
        precision + jacobian.T @ jacobian,
        precision @ (center - map_point) + jacobian.T @ row_basis @ xi - map_gradient,
    )
    linear_residual = map_residual + row_basis.T @ jacobian @ offset
    nonlinearity = (compute_residual(map_point + offset) - linear_residual).square().sum() / rank
    signal_variance = torch.linalg.eigvalsh(jacobian @ covariance @ jacobian.T)
    informed_fraction = (signal_variance / (1 + signal_variance)).mean()
    if nonlinearity < 0.125 * informed_fraction and not is_fixed:
        return map_point + offset, "accepted"

    is_tempered = nonlinearity >= 1
    solver = LbfgsSolver(
        lambda x: (compute_residual(x) - xi).square().sum() / 2,
        map_point if is_tempered else map_point + offset,
        jacobian,
        trust_radius=variance.sum().sqrt() / 2,
    )
    initial_weight = min(1, 25**2 / (solver.hessian @ covariance).trace().item())
    for step in range(1, steps + 1):
        exponent = np.interp(step / min(steps, 24), [0.25, 0.85], [1, 0])
        weight = initial_weight**exponent if is_tempered else 1
        tolerance = 0 if is_fixed or weight < 1 else 0.003 * rank
        if not solver.iterate(center, precision, weight, tolerance):
            break
    return solver.x, "tempered" if is_tempered else "laplace"
