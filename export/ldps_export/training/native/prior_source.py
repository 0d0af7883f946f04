"""The prior of a native model: written directly if it is Gaussian, and otherwise trained."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np

from ldps_engine.core.extras import require_extra

from ...config import Config
from ...priors import Array, Split
from ...priors.gaussian_graphs import NotGaussian, build_gaussian_prior
from ..model_parts import ExportedPrior


class PriorSource(NamedTuple):
    """A prior that gives draws before anything is trained."""

    draw_theta: Callable[[Split, int], Array]  # up to that many, (n, *parameter_layout.shape)
    export: Callable[[Path], ExportedPrior]  # takes the directory of the cached stages
    is_trained: bool


def open_prior(config: Config) -> PriorSource:
    """Return the prior of `config`. Raise `InputError` if it needs PyTorch, which is missing."""
    try:
        return _open_gaussian_prior(config)
    except NotGaussian as error:
        reason = str(error)
    with require_extra(f"{reason}, so the prior is a network. Training it", "train"):
        from . import learned_prior

    return PriorSource(
        lambda split, count: learned_prior.draw_theta(config, split, count),
        lambda directory: learned_prior.export_prior(config, directory),
        is_trained=True,
    )


def _open_gaussian_prior(config: Config) -> PriorSource:
    for table in "autoencoder", "denoiser":
        if config.has_explicit_keys(table):
            raise NotGaussian(f"the site file has settings under `{table}`")
    site = config.site
    prior = build_gaussian_prior(site.cell_prior, site.parameter_priors)

    def draw_theta(split: Split, count: int) -> Array:
        rng = np.random.default_rng([config.seed, get_args(Split).index(split), 0, 3])
        latents = rng.standard_normal((count, math.prod(prior.latent_shape)))
        theta = prior.decode(latents.reshape(count, *prior.latent_shape))
        return theta.reshape(count, *site.parameter_layout.shape)

    exported = ExportedPrior(prior.graphs, prior.latent_shape, prior.arrays, {}, {})
    return PriorSource(draw_theta, lambda _: exported, is_trained=False)
