"""Checks of a configuration that involve several keys, or a key and the site."""

import math

import msgspec

from ldps_engine.compiler.ir.build import MAX_ELEMENTS
from ldps_engine.errors import InputError
from ldps_engine.model.archive import Model, list_shipped_models
from ldps_engine.pack import build_linear_schedule

from ..networks.presets import (
    CompactAutoencoder,
    CompactDeepONet,
    CompactViT,
    ExactDenoiser,
    LinearPreset,
    MixturePreset,
)
from ..priors import MixedPrior
from ..simulators.well_cells import compute_max_well_count
from .defaults import MAX_SPLIT_VALUES, estimate_training_pair_size
from .sections import Config

MAX_COVARIANCE_SIZE = 8192  # rows of a dense covariance: of a learned latent, or of coupled modes


def validate_config(config: Config) -> None:
    """Raise `InputError` if the settings of `config` conflict or exceed a limit."""
    _check_networks(config)
    _check_surrogate(config)
    _check_start(config)
    _check_split_sizes(config)
    _check_calibration(config)
    _check_report(config)


def _check_networks(config: Config) -> None:
    network, layers = config.autoencoder.network, config.site.raster.grid.layers
    if isinstance(network, LinearPreset) != isinstance(config.denoiser.network, ExactDenoiser):
        raise InputError(
            "the linear `autoencoder.network` and the exact `denoiser.network` need each other"
        )
    if isinstance(config.denoiser.network, MixturePreset):
        if not isinstance(config.prior, MixedPrior):
            raise InputError('the mixture `denoiser.network` needs a `prior` of the kind "mixed"')
        min_field_count = 2 * len(config.prior.families)
        if min(config.data.fields, config.data.validation) < min_field_count:
            raise InputError(
                f"`data.fields` and `data.validation` must be {min_field_count} or more, "
                f"two per family, but are {config.data.fields} and {config.data.validation}"
            )
    size = math.prod(config.latent)
    if isinstance(network, LinearPreset):
        coupled_count = layers * math.prod(network.get_coupled_size(config.site.raster.grid.shape))
        if coupled_count > MAX_COVARIANCE_SIZE:
            raise InputError(
                f"`autoencoder.network.coupled` has {coupled_count:,} modes in all layers, "
                f"and the limit is {MAX_COVARIANCE_SIZE:,}"
            )
        if size < 2:
            raise InputError(f"`autoencoder.network.modes` keeps {size} mode; expected at least 2")
        return
    if isinstance(network, CompactAutoencoder) and network.channels > layers * network.patch**2:
        raise InputError(
            f"`autoencoder.network.channels` is {network.channels}; expected at most the number "
            f"of cells in a patch, {layers * network.patch**2}"
        )
    if size > MAX_COVARIANCE_SIZE:
        raise InputError(
            f"`autoencoder.network` has a latent of {size:,} values, "
            f"and the limit is {MAX_COVARIANCE_SIZE:,}"
        )
    if config.denoiser.rank >= size:
        raise InputError(
            f"`denoiser.rank` is {config.denoiser.rank}; "
            f"expected less than the latent's size, {size}"
        )


def _check_surrogate(config: Config) -> None:
    network = config.surrogate.network
    if not isinstance(network, CompactViT | CompactDeepONet):
        return
    if (size := network.get_max_tensor_size(config.site.raster.grid.shape)) > MAX_ELEMENTS:
        remedy = "raise `patch`" if isinstance(network, CompactViT) else "lower `width` or `basis`"
        raise InputError(
            f"`surrogate.network` has a tensor of {size:,} values on this grid, "
            f"and the limit is {MAX_ELEMENTS:,}: {remedy}"
        )


def _check_start(config: Config) -> None:
    name, shipped = config.surrogate.start, list_shipped_models()
    if name is None:
        return
    if name not in shipped:
        raise InputError(f"`surrogate.start` must be one of {', '.join(shipped)}, not '{name}'")
    manifest = Model.load(name).manifest
    if not config.site.scales_with_k or config.grid.shape != manifest.grid.shape:
        raise InputError(
            f"`surrogate.start` needs the darcy simulator, ln K, and the grid of {name}: "
            f"{manifest.grid.nx} × {manifest.grid.ny} cells"
        )
    network = manifest.surrogate_architecture
    if msgspec.to_builtins(config.surrogate.network) != network:
        sizes = ", ".join(f"{key} = {value!r}" for key, value in network.items())
        raise InputError(f"`surrogate.start` needs the `surrogate.network` of {name}: {sizes}")


def _check_split_sizes(config: Config) -> None:
    site, data = config.site, config.data
    cell_count = math.prod(site.raster.grid.shape)
    pair_size = math.prod(site.parameter_layout.shape) + site.state_layout.size
    run_count = config.surrogate.runs
    if config.pairs:
        run_count = 0  # the pairs are in memory already
        for key in "blurred", "spliced":
            if getattr(config.surrogate, key):
                raise InputError(f"`surrogate.{key}` needs a simulator to run the {key} fields")
    for key, count, values_per_item in (
        ("data.fields", site.count_available_fields("train", data.fields), cell_count),
        ("data.validation", site.count_available_fields("validation", data.validation), pair_size),
        ("data.test", site.count_available_fields("test", data.test), pair_size),
        ("surrogate.runs", run_count, estimate_training_pair_size(site)),
    ):
        if count * values_per_item > MAX_SPLIT_VALUES:
            raise InputError(
                f"`{key}` is {count:,}, and the limit on this grid is "
                f"{MAX_SPLIT_VALUES // values_per_item:,}: "
                f"a split holds at most {MAX_SPLIT_VALUES:,} values"
            )


def _check_calibration(config: Config) -> None:
    calibration = config.calibration
    if not calibration.cases:
        return
    if calibration.cases > config.data.validation:
        raise InputError(
            f"`calibration.cases` is {calibration.cases}; expected at most `data.validation`, "
            f"{config.data.validation}"
        )
    if calibration.steps > (max_steps := len(build_linear_schedule())):
        raise InputError(
            f"`calibration.steps` is {calibration.steps}; expected at most {max_steps}"
        )
    _check_well_count(config, "calibration.settings", max(calibration.settings)[0])


def _check_report(config: Config) -> None:
    names, sigma = [output.name for output in config.site.outputs], config.report.sigma
    if isinstance(sigma, dict) and (unknown_names := [name for name in sigma if name not in names]):
        raise InputError(
            f"`report.sigma` names '{unknown_names[0]}': the outputs are {', '.join(names)}"
        )
    if config.report.cases:
        _check_well_count(config, "report.wells", config.report.wells)


def _check_well_count(config: Config, key: str, count: int) -> None:
    max_count = compute_max_well_count(config.site)
    if count > max_count:
        raise InputError(
            f"`{key}` asks for {count} wells; expected at most {max_count}, "
            "the number of interior cells"
        )
