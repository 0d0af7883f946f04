"""Fits the scale and the correlation of a shipped surrogate's error, without training it again.

python -m bench.shipped_errors [MODEL ...]    # rewrites the files; by default, all of them
"""

import argparse
import dataclasses

import torch
from msgspec import structs

from ldps_engine import Engine, Model
from ldps_engine.model.archive import list_shipped_models, resolve_model_path
from ldps_export.core.workspace import Workspace
from ldps_export.data import simulate_pairs
from ldps_export.training.surrogate_errors import fit_error_structure
from ldps_export.training.surrogate_stage import fit_temporal_modes

from .common.cases import load_shipped_config
from .common.paths import CACHE_DIRECTORY

CASE_COUNT = 400  # of the validation split


def refit_model(name: str) -> Model:
    """Return the shipped model `name` with new error arrays. Its maps are unchanged."""
    config, engine = load_shipped_config(name), Engine(name, "cpu")
    config = structs.replace(config, data=structs.replace(config.data, validation=CASE_COUNT))
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    model, workspace = engine.model, Workspace(CACHE_DIRECTORY / "shipped-errors")
    arrays = fit_error_structure(
        fit_temporal_modes(config, workspace),
        lambda fields: torch.from_numpy(engine.forward(fields[:, 0].numpy()))[:, None],
        simulate_pairs(config, workspace, "validation", spliced=bool(config.surrogate.spliced)),
        model.manifest.outputs,
        torch.tensor(model.arrays["surrogate_error"]),
    )
    new_arrays = {key: tensor.numpy() for key, tensor in arrays.items()}
    return dataclasses.replace(model, arrays=model.arrays | new_arrays)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", choices=list_shipped_models())
    for name in parser.parse_args().models or list_shipped_models():
        model = refit_model(name)
        model.save(resolve_model_path(name))
        lower, upper = model.arrays["error_scale_limits"][0]
        print(f"{name}: the error's scale ranges from {lower:.2f} to {upper:.2f}")


if __name__ == "__main__":
    main()
