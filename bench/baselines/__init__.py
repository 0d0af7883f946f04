"""The paper's four baselines (docs/benchmarks/baselines.md)."""

from collections.abc import Callable
from pathlib import Path

from ldps_engine.core.arguments import parse_choice
from ldps_engine.core.files import PathLike

from . import cldm, full_space, inverse_fno, kle_map
from .context import BaselineContext, Estimator
from .sizes import SIZES, BaselineSizes

__all__ = ["Estimator", "prepare"]

_BUILDERS: dict[str, Callable[[BaselineContext], Estimator]] = {
    "kle-map": kle_map.build_estimator,
    "inverse-fno": inverse_fno.build_estimator,
    "cldm": cldm.build_estimator,
    "full-space": full_space.build_estimator,
}


def prepare(name: str, model: PathLike, size: str | BaselineSizes, folder: PathLike) -> Estimator:
    """Train and tune a baseline on the prior of a model.

    Args:
        name: "kle-map", "inverse-fno", "cldm" or "full-space".
        model: A shipped model's name, or a model file from `ldps train`.
        size: "compact", "paper", or custom network sizes and budgets.
        folder: The directory that caches the training stages. A later call resumes from it.

    Returns:
        A function from a case's wells to fields of ln K.

    Raises:
        InputError: `name` or `size` is unknown.
        ModelError: `model` has no training configuration, or no denoiser that the baseline needs.
    """
    build_estimator = _BUILDERS[parse_choice("baseline", name, tuple(_BUILDERS))]
    if isinstance(size, str):
        size = SIZES[parse_choice("size", size, tuple(SIZES))]
    return build_estimator(BaselineContext(model, size, Path(folder)))
