"""The parts of a model that are the same with a network and with the flow solver."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from numpy.typing import NDArray

from ldps_engine import __version__
from ldps_engine.model.archive import Model
from ldps_engine.model.manifest import Manifest, Output

from ..config import Config
from ..config.site import Site
from ..priors import MixedPrior


class ExportedPrior(NamedTuple):
    """The prior's part of a model file."""

    graphs: dict[str, bytes]  # the decoder and the denoiser
    latent_shape: tuple[int, int, int]
    arrays: dict[str, NDArray[Any]]  # with every check value but `check_state`
    errors: dict[str, float]  # of the decoder, for `Manifest.validation`
    provenance: dict[str, str]


def collect_site_arrays(site: Site) -> dict[str, NDArray[Any]]:
    """Return the mask, the anisotropy ratios, and the arrays that exports and figures need."""
    return {
        **({} if site.mask is None else {"mask": site.mask}),
        **{f"{name}_ratio": ratio for name, ratio in site.source.ratios.items()},
        **site.source.site_arrays,
    }


def build_manifest(
    config: Config,
    prior: ExportedPrior,
    outputs: tuple[Output, ...],
    errors: dict[str, float],
    is_native: bool = False,
) -> Manifest:
    """Return the manifest. `outputs` and `errors` are measured on the forward model."""
    site = config.site
    families = config.prior.families if isinstance(config.prior, MixedPrior) else ()
    # Model files are distributed, so record file names without their directories.
    tables = msgspec.to_builtins(config, enc_hook=lambda path: Path(path).name)
    tables["grid"]["mesh"] = None  # it is large, and the manifest's grid has it
    if is_native:
        tables["surrogate"] = {"kind": "native"}
    return Manifest(
        name=config.name,
        grid=site.grid,
        latent=prior.latent_shape,
        unknown=site.unknown,
        parameters=site.parameters,
        outputs=outputs,
        clock=site.source.clock,
        sampler=config.sampler,
        validation=prior.errors | errors,
        family_names=tuple(str(family.__struct_config__.tag) for family in families),
        simulator_k_units=site.source.k_units,
        surrogate_architecture=tables["surrogate"].get("network", {}),
        provenance={
            "made_by": f"ldps train {__version__}",
            **prior.provenance,
            "simulator_k_units": site.source.k_units,
            "config": tables,
        },
    )


def replace_manifest(model: Model, **changes: Any) -> Model:
    """Return `model` with `changes` to the attributes of its manifest."""
    return dataclasses.replace(model, manifest=msgspec.structs.replace(model.manifest, **changes))
