"""Defaults for the keys that a TOML file omits, chosen from the site's grid and prior."""

import math
from typing import Any

import numpy as np
from msgspec import structs
from scipy import fft

from ldps_engine.errors import InputError

from ..core.toml_file import Tables
from ..priors import (
    Array,
    BenchmarkPrior,
    GaussianPrior,
    MixedPrior,
    MultiscalePrior,
    VariogramPrior,
)
from ..simulators.pairs import Pairs
from ..simulators.well_cells import compute_max_well_count
from .sections import Config, SurrogateSection
from .site import Site

MAX_SPLIT_VALUES = 2**30  # in the fields or pairs of one split: 4 GiB of float32
MAX_TEMPORAL_MODES = 32  # of one output
MAX_PATCHES = 256  # of the grid, in a network's input
MAX_COUPLED_MODES = 1024  # cosine modes with a full covariance
MAX_LATENT_SIZE = 4096  # values of a learned latent
# Fraction of the variance that a latent's cosine modes may omit. A facies decoder restores it.
DROPPED_VARIANCE = {"linear": 1e-5, "compact": 0.01, "facies": 0.1}
MIXED_PRIOR_DEFAULTS = {
    "denoiser": {"network": {"preset": "mixture"}, "training": {"batch": 32, "average": 0.995}},
    "sampler": {"steps": 270, "relaxation": 0.3},
}
# A native model has no surrogate error to detect, and its report is most of the time of training.
NATIVE_REPORT_DEFAULTS = {"cases": 8, "samples": 20}


def apply_defaults(tables: Tables, site: Site) -> Tables:
    """Return `tables` with the defaults for `site` added."""
    well_count = min(16, compute_max_well_count(site))
    defaults: Tables = {"report": {"wells": well_count}}
    # The benchmarks use the defaults that the section classes declare.
    if not (site.scales_with_k and isinstance(site.prior, BenchmarkPrior)):
        defaults = _merge_tables(defaults, _choose_surrogate_defaults(site, tables))
        is_linear = _should_use_linear(tables, site)
        defaults = _merge_tables(
            defaults, _choose_linear_defaults(site) if is_linear else _choose_learned_defaults(site)
        )
    if isinstance(site.prior, MixedPrior):
        defaults = _merge_tables(defaults, MIXED_PRIOR_DEFAULTS)
    return _merge_tables(defaults, _resolve_surrogate_kind(tables))


def apply_native_defaults(config: Config) -> Config:
    """Return `config` with a smaller report and no calibration, unless its file sets them."""
    report_defaults = {
        key: value
        for key, value in NATIVE_REPORT_DEFAULTS.items()
        if f"report.{key}" not in config.explicit_keys
    }
    calibration = config.calibration
    if not config.has_explicit_keys("calibration"):
        calibration = structs.replace(calibration, cases=0)
    report = structs.replace(config.report, **report_defaults)
    native_config = structs.replace(config, report=report, calibration=calibration)
    vars(native_config).update(vars(config))  # the cached properties
    return native_config


def _resolve_surrogate_kind(tables: Tables) -> Tables:
    """Return `tables`, with `surrogate.kind` "network" for "auto" if they configure a network."""
    section = tables.get("surrogate")
    if not isinstance(section, dict):
        return tables
    keys = [key for key in section if key != "kind" and key in SurrogateSection.__struct_fields__]
    kind = section.get("kind", "auto")
    if keys and kind == "native":
        raise InputError(
            f'`surrogate.{keys[0]}` is a setting of a network, but `surrogate.kind` is "native": '
            "remove one of them"
        )
    if keys and kind == "auto":
        return tables | {"surrogate": section | {"kind": "network"}}
    return tables


def _merge_tables(base: Any, override: Any) -> Any:
    """Merge `override` into `base` recursively. A table with another `preset` replaces it."""
    if not (isinstance(base, dict) and isinstance(override, dict)):
        return override
    if override.get("preset", base.get("preset")) != base.get("preset"):
        return override
    return base | {key: _merge_tables(base.get(key), value) for key, value in override.items()}


def _should_use_linear(tables: Tables, site: Site) -> bool:
    """Return whether `tables` request the linear autoencoder, or else whether `site` suits it."""
    for stage in "autoencoder", "denoiser":
        match tables.get(stage):
            case {"network": {"preset": preset}}:
                return preset in ("linear", "exact")
    if site.facies or isinstance(site.prior, MixedPrior):
        return False
    is_gaussian = isinstance(site.prior, VariogramPrior | GaussianPrior | MultiscalePrior)
    return (is_gaussian and site.unknown.transform != "linear") or _is_nearly_gaussian(
        site.preview_fields
    )


def _is_nearly_gaussian(fields: Array) -> bool:
    """Test the skewness and kurtosis of `fields`, and of the differences between neighbours."""
    for values in fields, np.diff(fields, axis=-1), np.diff(fields, axis=-2):
        std = values.std(axis=0)
        if (varies := std > 0).any():
            z_scores = ((values - values.mean(axis=0))[:, varies] / std[varies]).ravel()
            if abs(np.mean(z_scores**3)) > 0.3 or abs(np.mean(z_scores**4) - 3) > 0.5:
                return False
    return True


def _choose_patch_size(site: Site) -> int:
    """Return the smallest patch side at which `MAX_PATCHES` patches cover the grid of `site`."""
    _, ny, nx = site.raster.grid.shape
    sides = range(2, max(ny, nx) + 2)
    return next(
        side for side in sides if math.ceil(ny / side) * math.ceil(nx / side) <= MAX_PATCHES
    )


def estimate_training_pair_size(site: Site) -> int:
    """Return a bound on the values of one training pair, whose outputs are held as modes."""
    blocks = site.state_layout.blocks
    state_size = sum(min(times, MAX_TEMPORAL_MODES) * math.prod(shape) for times, *shape in blocks)
    return math.prod(site.parameter_layout.shape) + state_size


def _choose_surrogate_defaults(site: Site, tables: Tables) -> Tables:
    """Return the defaults of the data, the surrogate and the calibration."""
    cell_count, patch = site.raster.mask.size, _choose_patch_size(site)
    pair_size = estimate_training_pair_size(site)
    output_layers = sum(output.layers for output in site.outputs if output.is_spatial)
    channels = max(site.grid.layers, output_layers) * site.raster.level_count
    width = 32 if channels * patch**2 <= 32 else 48 if channels * patch**2 <= 128 else 64
    network = {"preset": "compact", "patch": patch, "width": width, "hidden": width}
    match tables.get("surrogate"):
        case {"network": {"preset": "vit" | "paper-vit" | "deeponet" as preset}}:
            network = {"preset": preset, "patch": patch}
    pair_count = len(site.source.fields) if isinstance(site.source, Pairs) else 0
    return {
        "data": {"fields": min(8000, MAX_SPLIT_VALUES // 4 // cell_count)},
        "surrogate": {
            "runs": pair_count or min(2000, MAX_SPLIT_VALUES // 2 // pair_size),
            # The sampler evaluates the surrogate on fields with broken facies bodies.
            "spliced": 0.5 if site.facies and not pair_count else 0.0,
            "network": network,
            "training": {"steps": 4000, "learning_rate": 0.004},
        },
        "calibration": {"cases": 0},
    }


def choose_linear_modes(fields: Array) -> dict[str, list[int]]:
    """Return the `modes` and `coupled` of a linear autoencoder that reproduces `fields`."""
    std = fields.std(axis=0)
    anomalies = (fields - fields.mean(axis=0)) / np.where(std > 0, std, 1)
    power = np.square(fft.dctn(anomalies, axes=(-2, -1), norm="ortho")).sum(axis=(0, 1))
    # Element (i, j) is the fraction of the variance in the modes [: i + 1, : j + 1].
    variance_fraction = power.cumsum(axis=0).cumsum(axis=1) / power.sum()
    sizes = fields.shape[1] * np.outer(
        *(np.arange(1, side + 1) for side in variance_fraction.shape)
    )
    is_sufficient = (variance_fraction >= 1 - DROPPED_VARIANCE["linear"]) & (sizes > 1)
    modes = np.unravel_index(
        np.where(is_sufficient, sizes, np.inf).argmin(), variance_fraction.shape
    )
    coupled = np.unravel_index(
        np.where(sizes <= MAX_COUPLED_MODES, variance_fraction, 0).argmax(), variance_fraction.shape
    )
    return {"modes": [int(i) + 1 for i in modes], "coupled": [int(i) + 1 for i in coupled]}


def _choose_linear_defaults(site: Site) -> Tables:
    """Return the defaults of the linear autoencoder and its exact denoiser."""
    network = choose_linear_modes(site.preview_fields)
    return {
        "autoencoder": {"network": {"preset": "linear", **network}},
        "denoiser": {"network": {"preset": "exact"}},
        "sampler": {"steps": 60},
    }


def _choose_learned_defaults(site: Site) -> Tables:
    """Return the defaults of a trained autoencoder and denoiser."""
    preset, patch = "facies" if len(site.facies) == 2 else "compact", _choose_patch_size(site)
    patches = math.prod(math.ceil(side / patch) for side in site.raster.grid.shape[1:])
    channels = min(
        _count_latent_channels(site.preview_fields, patch, DROPPED_VARIANCE[preset]),
        MAX_LATENT_SIZE // patches,
    )
    channels = max(channels, 2)
    facies_defaults = {"softness": 0.4, "mixed": 0.2} if site.facies else {}
    return {
        "autoencoder": {
            "kl_weight": 1e-4,
            **facies_defaults,
            "network": {"preset": preset, "channels": channels, "patch": patch, "blocks": 2},
            "training": {"steps": 2000, "learning_rate": 0.003},
        },
        "denoiser": {
            "rank": min(
                256, channels * patches // 2, site.count_available_fields("train", 1024) // 4
            ),
            "network": {"preset": "compact", "widths": [32, 32, 48]},
            "training": {"steps": 4000, "batch": 32, "patience": 4, "average": 0.995},
        },
        "sampler": {"steps": 270, "relaxation": 0.3},
        "report": {"cases": 8, "samples": 20},
    }


def _count_latent_channels(fields: Array, patch: int, dropped_fraction: float) -> int:
    """Count the lowest cosine modes of a patch that omit at most `dropped_fraction` of variance."""
    count, layers, ny, nx = fields.shape
    margins = (0, 0), (0, 0), (0, -ny % patch), (0, -nx % patch)
    padded = np.pad(fields - fields.mean(), margins, mode="edge")
    patches = padded.reshape(count, layers, -1, patch, padded.shape[-1] // patch, patch)
    power = np.square(fft.dctn(patches, axes=(1, 3, 5), norm="ortho")).sum(axis=(0, 2, 4))
    order = np.square(np.indices(power.shape)).sum(axis=0).argsort(axis=None, kind="stable")
    variance_fraction = power.ravel()[order].cumsum() / power.sum()
    return int(np.searchsorted(variance_fraction, 1 - dropped_fraction)) + 1
