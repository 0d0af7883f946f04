"""Posterior ensembles of conductivity fields from well data, by latent diffusion."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .core.version import __version__
from .errors import DeviceError, InputError, LdpsError, ModelError, ResultWarning, SamplingError

if TYPE_CHECKING:
    from .engine import Engine
    from .model.archive import Model
    from .observations import Observations
    from .results.posterior import Posterior

__all__ = [
    "DeviceError",
    "Engine",
    "InputError",
    "LdpsError",
    "Model",
    "ModelError",
    "Observations",
    "Posterior",
    "ResultWarning",
    "SamplingError",
    "__version__",
]

# Imported on first use, so that each command loads only the libraries that it needs.
_LAZY_EXPORTS = {
    "Engine": ".engine",
    "Model": ".model.archive",
    "Observations": ".observations",
    "Posterior": ".results.posterior",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY_EXPORTS[name], __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
