"""Inversion that scores every case, including those that the engine's checks reject."""

import logging
from functools import partial
from typing import Any

from ldps_engine import Engine, InputError, Observations, Posterior, SamplingError


def invert_with_fallback(
    engine: Engine,
    wells: Observations,
    member_count: int,
    seed: int,
    sampler: str | None = None,
    **options: Any,
) -> Posterior:
    """Invert `wells` with the default checks; if they fail, warn and repeat with `check=False`.

    Omitting a rejected case would bias the scores in the engine's favour. `options` are further
    arguments of `Engine.invert`.
    """
    invert = partial(engine.invert, wells, member_count, seed, sampler=sampler, **options)
    try:
        return invert()
    except (InputError, SamplingError) as error:
        posterior = invert(check=False)
        logging.getLogger(__name__).warning("Scoring seed=%d with check=False: %s", seed, error)
        return posterior


def is_rejected(posterior: Posterior) -> bool:
    """Whether `invert_with_fallback` had to disable the checks to obtain `posterior`."""
    return posterior.settings.get("check") == "off"
