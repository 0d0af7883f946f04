"""The argument `start` of an inversion: the latents from which its samples start."""

import hashlib

import numpy as np
from numpy.typing import ArrayLike

from ..core.arguments import parse_batch
from ..errors import InputError
from ..model.archive import Model
from .ensemble import Ensemble
from .statistics import Fields

Start = Ensemble | ArrayLike


def parse_start(start: Start | None, model: Model) -> Fields | None:
    """Return the latents (n, C, h, w) of `start`, a posterior of `model` or an array."""
    if start is None:
        return None
    if not isinstance(start, Ensemble):
        return np.ascontiguousarray(parse_batch("start", start, model.manifest.latent))
    if start.latents is None:
        raise InputError(
            "start has no latents, as in a result of an earlier version: invert once without start"
        )
    check_same_model(start, model, "start")
    return parse_start(start.latents, model)


def check_same_model(post: Ensemble, model: Model, subject: str) -> None:
    """Raise `InputError` about `subject` unless `post` is a result of `model`."""
    digest = str(post.settings.get("model_sha256", "unknown"))
    if digest != model.digest:
        raise InputError(
            f"{subject} is a result of another model: {post.manifest.name} (digest "
            f"{digest[:12]}), not {model.manifest.name} (digest {model.digest[:12]})"
        )


def build_start_settings(latents: Fields | None) -> dict[str, str]:
    """Return the settings that identify the `latents` from `parse_start`; none for a cold start."""
    return {} if latents is None else {"start_sha256": hashlib.sha256(latents.data).hexdigest()}
