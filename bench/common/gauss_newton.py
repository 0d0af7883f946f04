"""Gauss–Newton with Laplace samples in PyTorch, on a model's decoder and surrogate.

The unknowns are the coefficients θ ~ N(0, I) of the leading modes of the model's Gaussian prior.
The Jacobian is that of ln(head), which varies far less with θ than the head's. So the search can
start from the Jacobian at the prior mean, and take most steps with Broyden's updates.
"""

import os
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy import linalg
from torch import Tensor, nn

from ldps_engine import Model
from ldps_export.darcy import Array

from .cases import Case
from .networks import load_torch_networks
from .paths import CACHE_DIRECTORY

DIFFERENCE_STEP = 0.01  # in prior standard deviations
MAX_JACOBIAN_COUNT = 10
MAX_BROYDEN_STEPS = 20


class GaussNewtonSettings(NamedTuple):
    """Both tolerances are distances in posterior standard deviations."""

    mode_count: int = 29  # the coefficients of all other modes are drawn from the prior
    step_tolerance: float = 3.0  # a shorter step ends the Broyden iteration
    jacobian_tolerance: float = 10.0  # the Jacobian is recomputed if θ has moved further


class GaussNewtonSampler:
    """`mean` (C, h, w) and `modes` (rank, C, h, w), scaled by their std, define the prior."""

    def __init__(
        self,
        decoder: nn.Module,
        surrogate: nn.Module,
        mean: Tensor,
        modes: Tensor,
        settings: GaussNewtonSettings,
        use_torch_compile: bool,
    ) -> None:
        self._settings, self._mean, self._modes = settings, mean, modes.flatten(1)
        self._decoder = decoder
        self._forward_model = nn.Sequential(decoder, surrogate)
        self._forward_model.to(memory_format=torch.channels_last)
        mode_count = settings.mode_count
        self._offsets = DIFFERENCE_STEP * np.vstack([np.zeros(mode_count), np.eye(mode_count)])
        # This depends on no well, so it is not part of an inversion.
        self._initial_log_heads, self._initial_jacobian = self._linearize(
            np.zeros(mode_count), slice(None)
        )
        if use_torch_compile:
            os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(CACHE_DIRECTORY / "inductor"))
            self._forward_model = torch.compile(
                self._forward_model, fullgraph=True, dynamic=False, options={"cpp_wrapper": True}
            )

    @classmethod
    def from_model(
        cls, model: Model, settings: GaussNewtonSettings, use_torch_compile: bool
    ) -> Self:
        """Use the networks and the Gaussian fit of `model`, whose heads must be positive."""
        networks, shape = load_torch_networks(model), model.manifest.latent
        mean, basis, variance = (
            torch.tensor(model.arrays[f"latent_{name}"]) for name in ("mean", "basis", "variance")
        )
        modes = (variance.sqrt()[:, None] * basis).reshape(-1, *shape)
        decoder, surrogate = networks["decoder"], networks["surrogate"]
        return cls(decoder, surrogate, mean.reshape(shape), modes, settings, use_torch_compile)

    def draw_samples(self, case: Case, sample_count: int) -> Array:
        """Return `sample_count` fields from the Laplace approximation to `case`'s posterior."""
        theta, hessian_factor = self.find_map(case)
        thetas = case.create_rng("laplace").standard_normal((sample_count, len(self._modes)))
        leading = thetas[:, : len(theta)]
        leading[:] = theta + linalg.solve_triangular(hessian_factor, leading.T).T
        with torch.inference_mode():
            return self._decoder(self._to_latents(thetas))[:, 0].numpy()

    def find_map(self, case: Case) -> tuple[Array, Array]:
        """Return the MAP θ, and the upper Cholesky factor of the Gauss–Newton Hessian there."""
        theta = np.zeros(self._settings.mode_count)
        log_heads = self._initial_log_heads[case.cells]
        theta, _ = self._descend(case, theta, log_heads, self._initial_jacobian[case.cells])
        for _ in range(MAX_JACOBIAN_COUNT):
            previous_theta = theta
            theta, factor = self._descend(case, theta, *self._linearize(theta, case.cells))
            distance = np.linalg.norm(factor @ (theta - previous_theta))
            if distance < self._settings.jacobian_tolerance:
                break
        return theta, factor

    def _descend(
        self, case: Case, theta: Array, log_heads: Array, jacobian: Array
    ) -> tuple[Array, Array]:
        """Take Broyden steps from `theta`. Return the new θ and its Hessian's Cholesky factor."""
        value, sigma = case.wells.value, case.wells.sigma
        step_size = 1.0
        for _ in range(MAX_BROYDEN_STEPS):
            heads = np.exp(log_heads)
            residuals, whitened = (heads - value) / sigma, (heads / sigma)[:, None] * jacobian
            factor = linalg.cholesky(whitened.T @ whitened + np.eye(len(theta)))
            step = -step_size * linalg.cho_solve((factor, False), residuals @ whitened + theta)
            if np.linalg.norm(factor @ step) < self._settings.step_tolerance:
                return theta + step, factor
            trial_theta = theta + step
            [trial_log_heads] = self._predict_log_heads(trial_theta[None], case.cells)
            secant_error = trial_log_heads - log_heads - jacobian @ step
            jacobian = jacobian + np.outer(secant_error, step / (step @ step))
            trial_residuals = (np.exp(trial_log_heads) - value) / sigma
            trial_cost = trial_residuals @ trial_residuals + trial_theta @ trial_theta
            if trial_cost < residuals @ residuals + theta @ theta:
                theta, log_heads, step_size = trial_theta, trial_log_heads, min(2 * step_size, 1)
            else:
                step_size /= 2
        return theta, factor

    def _linearize(self, theta: Array, cells: Array | slice) -> tuple[Array, Array]:
        """Return ln(head) at `cells` and its Jacobian (cells, modes), by forward differences."""
        log_heads = self._predict_log_heads(theta + self._offsets, cells)
        return log_heads[0], (log_heads[1:] - log_heads[0]).T / DIFFERENCE_STEP

    def _predict_log_heads(self, thetas: Array, cells: Array | slice) -> Array:
        with torch.inference_mode():
            heads = self._forward_model(self._to_latents(thetas))
        return np.log(heads.flatten(1).numpy()[:, cells], dtype=float)

    def _to_latents(self, thetas: Array) -> Tensor:
        anomalies = torch.from_numpy(thetas).float() @ self._modes[: thetas.shape[1]]
        latents = self._mean + anomalies.reshape(-1, *self._mean.shape)
        return latents.contiguous(memory_format=torch.channels_last)
