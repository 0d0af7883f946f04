"""The annealing in PyTorch: the specification of csrc/samplers/annealing.cpp.

Names follow the equations of docs/explanation/annealing.md. x is the flattened latent minus its
mean.
"""

import numpy as np
import torch


def make_schedule(alpha_bar, covariance, step_count, is_continuation):
    """Return the denoiser's timestep for each step."""
    rms_std = covariance.diag().mean().sqrt().item()
    max_relative_rho = max(torch.linalg.eigvalsh(covariance)[-1].sqrt().item() / rms_std, 5)
    if is_continuation:
        knots = {0: 1, 0.75: 0.35, 1: 0.04}
    else:
        knots = {0: max_relative_rho, 0.12: 1.3, 0.85: 0.35, 1: 0.04}
    step_fractions = np.arange(1, step_count + 1) / step_count
    log_rho = np.interp(step_fractions, list(knots), np.log(list(knots.values())))
    rho = rms_std * 1.2 ** np.round(log_rho / np.log(1.2))
    return np.searchsorted(-alpha_bar.numpy()[:-1], -1 / (1 + rho**2)).tolist()


def run_annealing(
    x, b, *, denoise, optimize, alpha_bar, covariance, jacobian, steps, k, noises, is_continuation
):
    """Return x after `steps` steps, with k = 1 − relaxation.

    `denoise(noisy_x, t)` returns m, and `optimize(proximal_center, precision)` returns the next x.
    `covariance` is C₀, `jacobian` is A, and `noises` iterates over standard normal latents.
    """
    identity = torch.eye(len(x), dtype=x.dtype)
    nu, noise_sum, previous_tau, drift = 0, 0, 0, x
    for t in make_schedule(alpha_bar, covariance, steps, is_continuation):
        tau = (alpha_bar[t] / (1 - alpha_bar[t])).item()
        precision = covariance.inverse() + tau * identity
        level_covariance = precision.inverse()  # C
        is_gibbs_step = is_continuation and previous_tau == 0

        noise = (tau - k**2 * previous_tau) ** 0.5 * next(noises)
        nu = k * nu + (tau - k * previous_tau) * drift + noise
        noise_sum = tau**0.5 * next(noises) if is_gibbs_step else k * noise_sum + noise
        previous_tau = tau

        m, compute_vjp = torch.func.vjp(lambda noisy_x, t=t: denoise(noisy_x, t), nu / tau)
        proximal_center = m + level_covariance @ (b - noise_sum)
        length_over_radius = (8 * level_covariance.trace() / covariance.trace()).sqrt().item()
        needs_iterations = is_gibbs_step and length_over_radius > 1.2
        for _ in range(int(np.ceil(1.25 * length_over_radius)) if needs_iterations else 1):
            x = optimize(proximal_center, precision)
        if is_gibbs_step:
            b, noise_sum = b - noise_sum + (nu - tau * x), nu - tau * x

        w = torch.linalg.solve(level_covariance + 0.01 / tau * identity, x - proximal_center)
        c_w, sigma_w = level_covariance @ w, compute_vjp(w)[0] / tau
        s = (jacobian @ level_covariance @ jacobian.T).trace()
        kappa = min(3, (1 + s) * w @ c_w / max(w @ c_w + s * w @ sigma_w, 1e-20))
        drift = x - c_w + kappa * sigma_w
    return x
