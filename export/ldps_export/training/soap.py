"""SOAP (Vyas et al., arXiv:2409.11321): Adam in the eigenbasis of the gradients' covariance.

On these small regressions it reaches a given error in several times fewer steps than Adam.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

BETA1 = 0.95  # decay rate of the first moment
BETA2 = 0.99  # decay rate of the second moment and of the covariances
BASIS_UPDATE_INTERVAL = 40  # steps between updates of the eigenbases


class Soap(torch.optim.Optimizer):
    """SOAP for matrices, convolution kernels and stacks of matrices; Adam for other parameters."""

    def __init__(self, parameters: Iterable[Tensor], lr: float) -> None:
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                gradient = parameter.grad.flatten(1) if parameter.ndim == 4 else parameter.grad
                direction = _compute_direction(gradient, self.state[parameter])
                parameter.sub_(direction.reshape(parameter.shape), alpha=group["lr"])


def _compute_direction(gradient: Tensor, state: dict[str, Any]) -> Tensor:
    """Update one parameter's optimiser `state` with `gradient`, and return the step direction."""
    if not state:
        state.update(step=0, first=torch.zeros_like(gradient), second=torch.zeros_like(gradient))
    state["step"] += 1
    step = int(state["step"])
    first_moment = state["first"].lerp_(gradient, 1 - BETA1)
    is_rotated = gradient.ndim in (2, 3)
    if is_rotated:
        # Early bases are estimated from few gradients, so also update them at steps 1, 2, 4, ...
        update_bases = step % BASIS_UPDATE_INTERVAL == 0 or step.bit_count() == 1
        _update_covariances(gradient, state, update_bases)
        gradient, first_moment = (
            state["left"].mT @ matrix @ state["right"] for matrix in (gradient, first_moment)
        )
    second_moment = state["second"].lerp_(gradient.square(), 1 - BETA2)
    bias_correction = (1 - BETA2**step) ** 0.5 / (1 - BETA1**step)
    # After a change of basis the second moment can be stale, hence the clamp.
    direction = (first_moment * bias_correction / (second_moment.sqrt() + 1e-15)).clamp_(-1, 1)
    return state["left"] @ direction @ state["right"].mT if is_rotated else direction


def _update_covariances(gradient: Tensor, state: dict[str, Any], update_bases: bool) -> None:
    """Add `gradient` to both covariances in `state`, and optionally recompute their eigenbases."""
    for side, factor in ("left", gradient), ("right", gradient.mT):
        outer_product = factor @ factor.mT
        covariance = state.setdefault(f"{side}_covariance", outer_product)
        covariance.lerp_(outer_product, 1 - BETA2)
        if update_bases:
            # Sorted eigenvalues keep each direction near the index of its second moment.
            state[side] = torch.linalg.eigh(covariance.double())[1].to(gradient).contiguous()
