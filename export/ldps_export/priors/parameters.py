"""The priors of the parameters beside K: log-normal, with a variogram for one value a cell."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, get_args

import msgspec
import numpy as np
from msgspec import structs

from ldps_engine.errors import InputError
from ldps_engine.model.manifest import Parameter

from ..core.raster import Raster
from .base import Array, FieldSampler, Split
from .variogram import VariogramPrior

MAX_SCALAR_VALUES = 1024  # of all parameters that are not per cell
_SUPPLIED_KEYS = "kind", "mean", "geometric_mean", "sd_ln", "sd_log10"


@dataclass(frozen=True, eq=False)
class ParameterPrior:
    """ln(value) = ln(geometric_mean) + sd_ln · ξ, where ξ is standard normal in each entry.

    The entries of ξ are independent, unless `variogram` correlates them on `raster`.
    """

    parameter: Parameter
    raster: Raster
    variogram: VariogramPrior | None = None

    def create_standard_sampler(self) -> FieldSampler:
        """Return a function that draws ξ. For one value a cell, it is on the raster."""
        if self.variogram is None:
            return lambda rng, _: rng.standard_normal(self.parameter.shape)
        layers = self.parameter.shape[0] * self.raster.level_count
        return self.variogram.create_sampler(structs.replace(self.raster.grid, layers=layers))

    def draw_standard(self, seed: int, split: Split, indices: Sequence[int]) -> Array:
        """Return ξ for each of `indices`. It depends on no other parameter, nor on the field."""
        draw, name_key = self.create_standard_sampler(), zlib.crc32(self.parameter.name.encode())
        key = seed, get_args(Split).index(split)
        return np.array([draw(np.random.default_rng([*key, i, 1, name_key]), i) for i in indices])

    def draw_values(self, seed: int, split: Split, indices: Sequence[int]) -> Array:
        """Return the values (n, *parameter.shape) of the cases `indices` of `split`."""
        standard = self.draw_standard(seed, split, indices)
        if self.variogram is not None:
            standard = self.raster.to_cells(standard)
        return np.exp(math.log(self.parameter.geometric_mean) + self.parameter.sd_ln * standard)


def build_parameter_priors(
    parameters: Sequence[Parameter], variograms: dict[str, dict[str, Any] | None], raster: Raster
) -> tuple[ParameterPrior, ...]:
    """Return the prior of each of `parameters`. `variograms` has the site file's tables by name."""
    count = sum(parameter.size for parameter in parameters if parameter.per != "cell")
    if count > MAX_SCALAR_VALUES:
        raise InputError(
            f"`parameters` have {count:,} values, and the limit is {MAX_SCALAR_VALUES:,} "
            'apart from those with per = "cell"'
        )
    return tuple(
        _build_prior(parameter, variograms.get(parameter.name), raster) for parameter in parameters
    )


def _build_prior(
    parameter: Parameter, table: dict[str, Any] | None, raster: Raster
) -> ParameterPrior:
    key = f"parameters.{parameter.name}.variogram"
    if (table is None) == (parameter.per == "cell"):
        raise InputError(f'`{key}` and per = "cell" need each other')
    if table is None:
        return ParameterPrior(parameter, raster)
    if supplied := [name for name in _SUPPLIED_KEYS if name in table]:
        raise InputError(f"`{key}` takes no `{supplied[0]}`: the parameter's table sets the scale")
    try:
        variogram = msgspec.convert(table | {"geometric_mean": 1, "sd_ln": 1}, VariogramPrior)
        prior = ParameterPrior(parameter, raster, variogram)
        prior.create_standard_sampler()  # validates the variogram against the grid
    except msgspec.ValidationError as error:
        raise InputError(f"`{key}`: {error}") from error
    except InputError as error:
        raise InputError(str(error).replace("`prior.", f"`{key}.")) from error
    return prior
