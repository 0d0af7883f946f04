"""The diffusion process: its noise schedule, forward noising and DDIM sampling."""

from collections.abc import Callable

import torch
from torch import Tensor

from ldps_engine.pack import build_linear_schedule

ALPHA_BAR = torch.from_numpy(build_linear_schedule())
DDIM_STEP_COUNT = 50


def add_noise(clean: Tensor, t: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Return (z, ε) with z = √ᾱ · `clean` + √(1 − ᾱ) · ε at the diffusion steps `t`."""
    alpha_bar = ALPHA_BAR[t.long(), None, None, None]
    epsilon = torch.randn(clean.shape, generator=generator)
    return (alpha_bar.sqrt() * clean + (1 - alpha_bar).sqrt() * epsilon).float(), epsilon


def draw_denoising_batch(
    clean: Tensor, generator: torch.Generator
) -> tuple[Tensor, Tensor, Tensor]:
    """Return (z, t, ε) for the latents `clean`, at uniformly drawn diffusion steps t."""
    t = torch.randint(len(ALPHA_BAR), (len(clean),), generator=generator).float()
    z, epsilon = add_noise(clean, t, generator)
    return z, t, epsilon


def sample_ddim(denoiser: Callable[[Tensor, Tensor], Tensor], z: Tensor) -> Tensor:
    """Return the clean latents that deterministic DDIM reaches from the Gaussian noise `z`."""
    steps = torch.linspace(len(ALPHA_BAR) - 1, 0, DDIM_STEP_COUNT).round()
    alpha_bars = [*ALPHA_BAR[steps.long()].tolist(), 1.0]
    for t, alpha_bar, next_alpha_bar in zip(steps, alpha_bars, alpha_bars[1:], strict=False):
        epsilon = denoiser(z, t.expand(len(z)).to(z))
        signal = z - (1 - alpha_bar) ** 0.5 * epsilon
        z = (next_alpha_bar / alpha_bar) ** 0.5 * signal + (1 - next_alpha_bar) ** 0.5 * epsilon
    return z
