"""Noise schedules, as ᾱ at each step."""

from pathlib import Path

import numpy as np

from ..core.files import PathLike
from ..errors import InputError
from ..model.validation import MAX_STEPS
from .denoiser import Float64Array

SCHEDULES = ("linear", "scaled-linear", "cosine", "karras")


def build_linear_schedule(
    steps: int = 1000, first: float = 1e-4, last: float = 0.02
) -> Float64Array:
    """Return ᾱ at each of `steps` steps, for β linear from `first` to `last`."""
    _check_step_count(steps)
    if not (0 < first < 1 and 0 < last < 1):
        raise InputError(f"a schedule needs β between 0 and 1, not {first} and {last}")
    return np.cumprod(1 - np.linspace(first, last, steps), dtype=np.float64)


def build_schedule(name: str, steps: int = 1000) -> Float64Array:
    """Build a standard noise schedule.

    Args:
        name: "linear", "scaled-linear" (Stable Diffusion's), "cosine" or "karras".
        steps: The number of diffusion steps.

    Returns:
        ᾱ at each step, for the `alpha_bar` argument of `pack`.

    Raises:
        InputError: `name` is unknown, or `steps` is out of range.
    """
    _check_step_count(steps)
    if name == "linear":
        return build_linear_schedule(steps)
    if name == "scaled-linear":  # Stable Diffusion's: √β is linear
        return np.cumprod(1 - np.linspace(0.00085**0.5, 0.012**0.5, steps) ** 2)
    if name == "cosine":  # Nichol and Dhariwal's, with β at most 0.999
        curve = np.cos((np.linspace(0, 1, steps + 1) + 0.008) / 1.008 * np.pi / 2) ** 2
        return np.cumprod(np.maximum(curve[1:] / curve[:-1], 0.001))
    if name == "karras":  # σ^(1/7) is linear, for σ from 0.002 to 80
        return 1 / (1 + np.linspace(0.002 ** (1 / 7), 80 ** (1 / 7), steps) ** 14)
    raise InputError(f"schedule must be one of {', '.join(SCHEDULES)}, not {name!r}")


def build_default_schedule(prediction_type: str, steps: int | None = None) -> Float64Array:
    name = "karras" if prediction_type == "edm" else "linear"
    return build_schedule(name, 1000 if steps is None else steps)


def select_schedule(
    name: str | None = None,
    steps: int | None = None,
    beta: tuple[float, float] | None = None,
    path: PathLike | None = None,
) -> Float64Array | None:
    """Return ᾱ from the options of `ldps pack`, or None if they do not state a schedule."""
    if path is not None:
        alpha_bar = read_schedule(path)
        if name or beta or steps not in (None, len(alpha_bar)):
            raise InputError(
                f"--alpha-bar defines the schedule, of {len(alpha_bar)} steps: "
                "remove --schedule, --beta and --timesteps"
            )
        return alpha_bar
    steps = 1000 if steps is None else steps
    if beta is None:
        return None if name is None else build_schedule(name, steps)
    if name not in (None, "linear"):
        raise InputError(f"--beta applies to the linear schedule, not to --schedule {name}")
    return build_linear_schedule(steps, *beta)


def read_schedule(path: PathLike) -> Float64Array:
    try:
        return np.array(Path(path).read_text(encoding="utf-8-sig").split(), dtype=np.float64)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read ᾱ, one number per line, from {path}: {error}") from error


def _check_step_count(steps: int) -> None:
    if not 1 <= steps <= MAX_STEPS:
        raise InputError(f"a schedule needs 1 to {MAX_STEPS:,} steps, not {steps}")
