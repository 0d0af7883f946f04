"""One training loop for every network: cosine schedule, early stopping, exact resumption."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ldps_engine.errors import InputError

from ..config import TrainingSection
from ..core.progress import make_progress_bar
from ..core.workspace import load_state, save_state
from .soap import Soap

WARMUP_FRACTION = 0.02  # of the training steps
MAX_GRADIENT_NORM = 1.0


def get_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def make_generator(*key: int) -> torch.Generator:
    """Return a random number generator whose seed is derived from the integers in `key`."""
    return torch.Generator().manual_seed(int(np.random.SeedSequence(key).generate_state(1)[0]))


@contextmanager
def seed_initialization(seed: int) -> Iterator[None]:
    """Seed the global generator, which initialises weights, and restore its state on exit."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def get_checkpoint_path(result_path: Path) -> Path:
    return result_path.with_suffix(".checkpoint")


def compute_learning_rate(settings: TrainingSection, step: int) -> float:
    """Return the rate at `step`, counted from 1: linear warm-up times cosine decay to zero."""
    warmup = min(1.0, step / (WARMUP_FRACTION * settings.steps))
    cosine = math.cos(math.pi * (step - 1) / settings.steps)
    return settings.learning_rate * warmup * (1 + cosine) / 2


def fit_network[Network: nn.Module](
    name: str,
    network: Network,
    compute_loss: Callable[[Network, torch.Generator], Tensor],
    compute_validation_loss: Callable[[Network], Tensor],
    settings: TrainingSection,
    seed: int,
    checkpoint_path: Path,
) -> None:
    """Train `network`, and leave it on the CPU with the weights of lowest validation loss.

    `compute_loss` must take all its randomness from its generator, which depends only on
    (`seed`, step). A run that resumes from `checkpoint_path` then ends with the same weights as an
    uninterrupted one. `name` is the stage's table in the configuration.
    """
    network.to(get_device())
    averaged = copy.deepcopy(network) if settings.average else network
    optimizer_class = Soap if settings.optimizer == "soap" else torch.optim.Adam
    optimizer = optimizer_class(network.parameters(), lr=settings.learning_rate)
    components: dict[str, Any] = {"network": network, "averaged": averaged, "optimizer": optimizer}
    history: list[tuple[int, float]] = []  # (step, validation loss)
    best_weights: dict[str, Tensor] = {}

    def validate_and_checkpoint(step: int) -> None:
        with torch.no_grad():
            validation_loss = _require_finite(compute_validation_loss(averaged), name, step)
        if all(validation_loss < previous_loss for _, previous_loss in history):
            best_weights.update(copy.deepcopy(averaged.state_dict()))
        history.append((step, validation_loss))
        states = {key: component.state_dict() for key, component in components.items()}
        save_state({**states, "history": history, "best": best_weights}, checkpoint_path)

    def should_stop_early() -> bool:
        losses = [loss for _, loss in history]
        return len(losses) - 1 - losses.index(min(losses)) >= settings.patience

    if checkpoint_path.exists():
        checkpoint = load_state(checkpoint_path)
        history, best_weights = checkpoint["history"], checkpoint["best"]
        for key, component in components.items():
            component.load_state_dict(checkpoint[key])
    else:
        validate_and_checkpoint(0)

    step = history[-1][0]
    with make_progress_bar() as progress:
        task = progress.add_task(name, total=settings.steps, completed=step, note="")
        while step < settings.steps and not should_stop_early():
            step += 1
            optimizer.param_groups[0]["lr"] = compute_learning_rate(settings, step)
            optimizer.zero_grad()
            loss = compute_loss(network, make_generator(seed, step))
            loss.backward()
            gradient_norm = nn.utils.clip_grad_norm_(network.parameters(), MAX_GRADIENT_NORM)
            _require_finite(loss.detach() + gradient_norm, name, step)
            optimizer.step()
            if settings.average:
                _update_moving_average(averaged, network, min(settings.average, step / (step + 9)))
            if step % settings.validate_every == 0 or step == settings.steps:
                validate_and_checkpoint(step)
            progress.update(task, completed=step, note=f"validation loss {history[-1][1]:.3g}")
    network.cpu().load_state_dict(best_weights)


@torch.no_grad()
def _update_moving_average(averaged: nn.Module, network: nn.Module, decay: float) -> None:
    for average, current in zip(averaged.parameters(), network.parameters(), strict=True):
        average.lerp_(current, 1 - decay)


def _require_finite(value: Tensor, name: str, step: int) -> float:
    if not value.isfinite():
        raise InputError(
            f"the {name}'s loss is not finite at step {step} ({float(value)}): "
            f"lower `{name}.training.learning_rate`"
        )
    return float(value)
