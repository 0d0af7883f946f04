"""A denoiser on the CPU in the variance-exploding variables y = z / √ᾱ = x + ρ ε.

x is the clean latent, flattened, and ρ = √((1 − ᾱ) / ᾱ) is the noise level.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from .. import _runtime
from ..compiler.codegen.plan import write_plan
from ..compiler.ir import Network

Float64Array = NDArray[np.float64]

MIN_NOISE_LEVEL = 1e-3  # below it, float32 cannot resolve the noise in a latent of order 1


def compute_noise_levels(alpha_bar: Float64Array) -> Float64Array:
    """Return ρ at each step of the schedule `alpha_bar`."""
    return np.sqrt((1 - alpha_bar) / alpha_bar)


class Denoiser:
    """Evaluates an ε-prediction `network`, which has its VJP, in float32."""

    def __init__(self, network: Network, alpha_bar: Float64Array, threads: int) -> None:
        plan = write_plan({"denoiser": network}, alpha_bar, {})
        self._runtime = _runtime.Runtime(plan, threads, _runtime.isas()[0], _runtime.Precision.fp32)
        self._sqrt_alpha_bar = np.sqrt(alpha_bar)
        self.noise_levels = np.maximum(compute_noise_levels(alpha_bar), 1e-12)
        self.size = int(np.prod(network.x.shape))
        self.threads = threads
        self.call_count = 0  # forward passes and VJPs, of one latent each

    def find_step(self, noise_level: float) -> int:
        """Return the first step whose ρ is at least `noise_level`, or the last step."""
        level = max(noise_level, MIN_NOISE_LEVEL)
        return int(np.searchsorted(self.noise_levels[:-1], level))

    def select_steps(self, highest: float, lowest: float, count: int) -> list[int]:
        """Return at most `count` distinct steps, uniform in ln ρ from `highest` to `lowest`."""
        top, bottom = self.noise_levels[[self.find_step(highest), self.find_step(lowest)]]
        levels = np.geomspace(top, bottom, count) * (1 - 1e-9)
        return sorted({self.find_step(level) for level in levels}, reverse=True)

    def predict_noise(self, y: Float64Array, step: int) -> Float64Array:
        """Return ε for the noisy latents `y` (n, D). Raise `SamplingError` if it is not finite."""
        self.call_count += len(y)
        return self._runtime.forward("denoiser", self._sqrt_alpha_bar[step] * y, step).astype(float)

    def predict_clean(self, y: Float64Array, step: int) -> Float64Array:
        """Return Tweedie's estimate x̂ = y − ρ ε."""
        return y - self.noise_levels[step] * self.predict_noise(y, step)

    def apply_jacobian(self, y: Float64Array, step: int, directions: Float64Array) -> Float64Array:
        """Multiply each row of `directions` (n, D) by ∂x̂/∂y, at the one noisy latent `y` (D,)."""
        self.call_count += 1 + len(directions)
        programs = self._runtime.open(1)
        programs.forward("denoiser", self._sqrt_alpha_bar[step] * y[None], step)
        products = np.vstack([programs.vjp("denoiser", row[None]) for row in directions])
        return directions - self.noise_levels[step] * self._sqrt_alpha_bar[step] * products.astype(
            float
        )

    def integrate_flow(
        self,
        y: Float64Array,
        steps: list[int],
        predict_clean: Callable[[Float64Array, int], Float64Array] | None = None,
    ) -> Float64Array:
        """Integrate the probability flow ODE from `y` at `steps[0]` to clean latents.

        The solver is DPM-Solver++(2M). `predict_clean`, if not None, replaces the network.
        """
        predict = predict_clean or self.predict_clean
        intervals = -np.diff(np.log(self.noise_levels[steps]))
        previous = current = predict(y, steps[0])
        for index, interval in enumerate(intervals):
            # The weight is bounded where a coarse schedule makes the intervals uneven.
            weight = min(interval / intervals[index - 1], 2) / 2 if index else 0
            target = current + weight * (current - previous)
            y = target + np.exp(-interval) * (y - target)
            previous, current = current, predict(y, steps[index + 1])
        return current
