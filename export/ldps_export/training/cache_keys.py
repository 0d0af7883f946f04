"""The cache keys of the training stages."""

import hashlib
from pathlib import Path

from msgspec.structs import asdict
from torch import nn

from ldps_engine import _runtime
from ldps_engine.engine import Engine
from ldps_engine.model.archive import Model

from ..config import Config
from ..core.digests import compute_file_digest, get_grid_key
from ..core.workspace import Workspace
from ..simulators.base import compute_files_digest
from ..simulators.pairs import Pairs


def compute_weights_digest(*networks: nn.Module) -> str:
    """Return the SHA-256 of the weights of `networks`.

    Retraining with equal settings may give other weights, so results derived from them key on this.
    """
    hasher = hashlib.sha256()
    for network in networks:
        for tensor in network.state_dict().values():
            hasher.update(tensor.cpu().numpy().tobytes())
    return hasher.hexdigest()


def get_inference_key(engine: Engine) -> tuple[object, ...]:
    """Return what an inversion by `engine` depends on, except arguments and sampler settings."""
    model, manifest = engine.model, engine.model.manifest
    contents = model.graphs | {name: array.tobytes() for name, array in model.arrays.items()}
    layout = get_grid_key(manifest.grid), manifest.latent, manifest.unknown, manifest.outputs
    runtime = compute_file_digest(_runtime.__file__), engine.backend, engine.isa, engine.precision
    return compute_files_digest(contents), layout, runtime


def get_stage_path(config: Config, workspace: Workspace, stage: str) -> Path:
    """Return the cache file of `stage`, whose name changes with every setting it depends on."""
    site = config.site
    autoencoder_key = config.data.fields, config.autoencoder
    denoiser_key = autoencoder_key, config.denoiser
    runs_key: list[object] = list(denoiser_key) if _should_generate_fields(config) else []
    if site.source.retry_key:
        runs_key.append(site.source.retry_key)
    surrogate_settings = asdict(config.surrogate)
    del surrogate_settings["kind"]  # it selects the network, and does not change it
    if config.surrogate.start:
        surrogate_settings["start"] = Model.load(config.surrogate.start).digest
    if site.parameters:
        site_arrays = {name: array.tobytes() for name, array in site.source.site_arrays.items()}
        priors = [(prior.parameter, prior.variogram) for prior in site.parameter_priors]
        runs_key += [priors, compute_files_digest(site_arrays)]
    # The simulator's identity omits its own K, which `prior.mean = "model"` makes the mean.
    for array in site.cell_prior.offset, site.cell_prior.scale:
        if array is not None:
            runs_key.append(hashlib.sha256(array.tobytes()).hexdigest())
    stage_keys = {
        "autoencoder": autoencoder_key,
        "denoiser": denoiser_key,
        "surrogate": (site.source.identity, surrogate_settings, *runs_key),
    }
    common_key = *site.prior_identity, config.data.validation
    return workspace.get_path(stage, common_key, stage_keys[stage])


def _should_generate_fields(config: Config) -> bool:
    """Whether `surrogate.runs` exceeds the number of fields that the prior provides."""
    site, run_count = config.site, config.surrogate.runs
    return (
        not isinstance(site.source, Pairs)
        and site.count_available_fields("train", run_count) < run_count
    )
