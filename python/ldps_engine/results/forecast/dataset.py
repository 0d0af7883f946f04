"""The schema of a forecast's file."""

import re
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ...core.version import __version__
from ...formats.netcdf_grid import (
    NetcdfGrid,
    Variable,
    describe_grid,
    get_units_attribute,
    make_variable,
)
from ..dataset import assemble_dataset, cast_integers, encode_warnings
from ..observation_variables import make_time_variable
from .quantities import STATUSES, ForecastData, Quantity, list_quantile_levels

if TYPE_CHECKING:
    import xarray

_SUFFIXES = "", "_quantiles", "_prior", "_prior_quantiles"  # of a quantity's variables
_MAX_NAME_LENGTH = 200  # NetCDF allows 256 bytes, a suffix included


def build_dataset(forecast: ForecastData) -> "xarray.Dataset":
    """Return the dataset that is stored for `forecast`, with its CF attributes not decoded."""
    manifest, quantities = forecast.manifest, forecast.quantities.values()
    grid = describe_grid(manifest.grid)
    levels = np.array(list_quantile_levels(forecast.level))
    variables = {
        "sample": make_variable(("sample",), cast_integers(forecast.members), "ensemble member"),
        "quantile": make_variable(("quantile",), levels, "level of the quantile"),
        "run_status": _make_status_variable("sample", forecast.status),
        **(grid.variables if any(quantity.is_spatial for quantity in quantities) else {}),
    }
    if len(forecast.prior_status):
        variables["prior_run_status"] = _make_status_variable("prior_sample", forecast.prior_status)
    time_dims: dict[tuple[float, ...], tuple[str, ...]] = {(): ()}
    for times in (quantity.times for quantity in quantities):
        if times not in time_dims:
            name = f"time_{len(time_dims) - 1}".removesuffix("_0")
            time_dims[times] = (name,)
            variables[name] = make_time_variable((name,), np.array(times), manifest.clock)
    used_names = {*variables, *(dim for dims, _, _ in variables.values() for dim in dims)}
    for quantity in quantities:
        name = _choose_variable_name(quantity.name, used_names)
        used_names.update(name + suffix for suffix in _SUFFIXES)
        group = _build_variables(quantity, forecast.level, grid, time_dims[quantity.times])
        variables |= {name + suffix: item for suffix, item in zip(_SUFFIXES, group, strict=False)}
    attributes: dict[str, Any] = {
        "Conventions": grid.conventions,
        "source": f"ldps-engine {__version__}",
        "model": manifest.name,
        "scenario": forecast.scenario,
        "warnings": encode_warnings(forecast.warnings),
    }
    if forecast.last_reading_time is not None:
        attributes["last_reading_time"] = forecast.last_reading_time
    return assemble_dataset(variables, attributes)


def _make_status_variable(dim: str, status: NDArray[np.str_]) -> Variable:
    return make_variable(
        (dim,),
        np.array([STATUSES.index(name) for name in status], np.int8),
        "outcome of the simulator's run",
        flag_values=np.arange(len(STATUSES), dtype=np.int8),
        flag_meanings=" ".join(STATUSES),
    )


def _choose_variable_name(name: str, used_names: set[str]) -> str:
    """Return `name` in the characters that NetCDF allows, and numbered if it is in use."""
    stem = re.sub(r"[^\w.+@-]|^\W", "_", name, flags=re.ASCII)[:_MAX_NAME_LENGTH]
    candidates = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
    return next(
        candidate
        for candidate in candidates
        if used_names.isdisjoint(candidate + suffix for suffix in _SUFFIXES)
    )


def _build_variables(
    quantity: Quantity, level: float, grid: NetcdfGrid, time_dims: tuple[str, ...]
) -> list[Variable]:
    """Return the variables of `quantity`, in the order of `_SUFFIXES`."""
    attrs: dict[str, Any] = {"forecast": quantity.name, "_FillValue": np.float32(np.nan)}
    attrs |= get_units_attribute(quantity.units)
    if quantity.time is not None:
        attrs["simulation_time"] = quantity.time

    def describe_array(data: NDArray[Any], dim: str, long_name: str) -> Variable:
        dims, long_name = (dim, *time_dims), f"{long_name} of {quantity.name}"
        if not quantity.is_spatial:
            return make_variable(dims, data, long_name, **attrs)
        return grid.make_field(data, long_name, dims, **attrs)

    variables = []
    for label, dim, values in (
        ("posterior", "sample", quantity.posterior),
        ("prior", "prior_sample", quantity.prior),
    ):
        if len(values):
            interval = np.stack(quantity.compute_interval(level, prior=label == "prior"))
            variables.append(describe_array(values, dim, f"{label} samples"))
            variables.append(describe_array(interval, "quantile", f"{label} quantiles"))
    return variables
