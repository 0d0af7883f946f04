"""The offline side: priors, simulators, networks, training and ONNX export."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .networks.spectral import SpectralConv2d
    from .onnx.export import export_onnx
    from .training.pipeline import train, train_stage

__all__ = ["SpectralConv2d", "export_onnx", "train", "train_stage"]

# PyTorch's idle threads spin for milliseconds, which makes training tens of times slower once
# another program takes a core. OpenMP reads this variable once, when it is loaded.
os.environ.setdefault("GOMP_SPINCOUNT", "2000")

# Imported on first use, so that the priors and the solver import without PyTorch.
_LAZY_MODULES = {
    "SpectralConv2d": ".networks.spectral",
    "export_onnx": ".onnx.export",
    "train": ".training.pipeline",
    "train_stage": ".training.pipeline",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY_MODULES[name], __name__), name)
