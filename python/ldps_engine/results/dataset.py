"""The schema of a result file: conversion between an ensemble and an xarray dataset."""

from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from ..core.version import __version__
from ..errors import ModelError, ResultWarning
from ..formats.netcdf_grid import (
    NetcdfGrid,
    Variable,
    describe_grid,
    get_units_attribute,
    make_variable,
)
from ..model.grids import Grid
from ..model.manifest import ANISOTROPY_ARRAYS, FORMAT_VERSION, Manifest
from ..model.manifest_json import decode_manifest
from ..model.mesh import Mesh
from .ensemble import Ensemble, update_fit_warnings
from .observation_variables import (
    build_hydrograph_variables,
    build_observation_variables,
    parse_hydrographs,
    parse_observations,
    parse_stored_chi2,
)

if TYPE_CHECKING:
    import xarray

# Every other global attribute is an entry of `Ensemble.settings`.
_METADATA_ATTRIBUTES = {
    *("Conventions", "source", "format", "manifest", "warnings", "seconds", "noise"),
    *("transform", "k_units", "origin_x", "origin_y", "rotation"),
}
_LATENT_DIMENSIONS = "sample", "latent_channel", "latent_height", "latent_width"
_BOUNDARY_PREFIX, _INPUT_PREFIX = "boundary_", "input_"  # of the names in `site_arrays`


def build_dataset(post: Ensemble) -> "xarray.Dataset":
    """Return the dataset that is stored for `post`, with its CF attributes not decoded."""
    grid = describe_grid(post.manifest.grid)
    variables = {
        **_build_field_variables(post, grid),
        **_build_parameter_variables(post, grid),
        **build_observation_variables(post),
        **build_hydrograph_variables(post),
        **_build_site_variables(post, grid),
    }
    if post.latents is not None:
        variables["latents"] = make_variable(
            _LATENT_DIMENSIONS, post.latents, "the member's latent, for a warm start"
        )
    return assemble_dataset(variables, _build_attributes(post, grid.conventions))


def assemble_dataset(
    variables: dict[str, Variable], attributes: dict[str, Any]
) -> "xarray.Dataset":
    """Return a dataset in which only the `variables` that declare a fill value have one."""
    import xarray

    encoded = {key: _encode_attribute(value) for key, value in attributes.items()}
    dataset = xarray.Dataset(variables, attrs=encoded)
    for variable in dataset.variables.values():
        if "_FillValue" not in variable.attrs:
            variable.encoding["_FillValue"] = None  # else xarray adds one to all floats
    return dataset


def parse_dataset[EnsembleType: Ensemble](
    cls: type[EnsembleType], dataset: "xarray.Dataset"
) -> EnsembleType:
    """Invert `build_dataset`: construct a `cls` from `dataset`, of format 1 or later."""
    attributes = {key: np.asarray(value).item() for key, value in dataset.attrs.items()}
    format_number = attributes.get("format", 1)
    if format_number > FORMAT_VERSION:
        raise ModelError(
            f"the result has format {format_number} and this ldps-engine reads format "
            f"{FORMAT_VERSION}: upgrade ldps-engine"
        )
    manifest = _parse_manifest(dataset)
    warnings = manifest.warnings
    if "warnings" in attributes:
        warnings = msgspec.json.decode(attributes["warnings"], type=tuple[ResultWarning, ...])
    grid_shape, sample_shape = manifest.grid.shape, manifest.grid.get_public_shape()
    post = cls(
        samples=dataset["log_k"].values.reshape(dataset.sizes["sample"], *sample_shape),
        predicted=dataset["predicted"].values,
        observations=parse_observations(dataset, attributes.get("noise")),
        sigma=dataset["sigma_total"].values,
        manifest=manifest,
        settings={
            key: value for key, value in attributes.items() if key not in _METADATA_ATTRIBUTES
        },
        seconds=attributes["seconds"],
        mask=dataset["active"].values.reshape(grid_shape) > 0 if "active" in dataset else None,
        ratios={
            name: dataset[key].values.reshape(grid_shape)
            for name in ANISOTROPY_ARRAYS
            if (key := f"{name}_ratio") in dataset
        },
        warnings=warnings,
        sample_indices=dataset["sample"].values.astype(np.uint64),
        latents=dataset["latents"].values if "latents" in dataset else None,
        parameters={
            parameter.name: dataset[f"parameter_{parameter.name}"].values
            for parameter in manifest.parameters
        },
        site_arrays=_parse_site_arrays(dataset, manifest.grid),
        hydrographs=parse_hydrographs(dataset, manifest),
        stored_chi2=parse_stored_chi2(dataset),
        run_counts=dataset["simulator_runs"].values if "simulator_runs" in dataset else None,
    )
    return update_fit_warnings(post) if format_number == 1 else post  # format 1 has no warnings


def _build_field_variables(post: Ensemble, grid: NetcdfGrid) -> dict[str, Variable]:
    """Return the sample indices, the grid's coordinates, and the variables on the grid."""
    unknown, label = post.manifest.unknown, post.manifest.unknown.label
    attrs: dict[str, Any] = {"_FillValue": post.samples.dtype.type(np.nan)}
    attrs |= get_units_attribute(unknown.units if unknown.transform == "linear" else "1")
    variables = {
        "sample": make_variable(("sample",), cast_integers(post.members), "ensemble member"),
        **grid.variables,
        "log_k": grid.make_field(post.samples, label, ("sample",), **attrs),
        "log_k_mean": grid.make_field(post.mean, f"mean of {label}", **attrs),
        "log_k_std": grid.make_field(post.std, f"standard deviation of {label}", **attrs),
    }
    if post.mask is not None:
        variables["active"] = grid.make_field(
            post.mask.astype(np.int8), "1 where the cell is active"
        )
    for name, ratio in post.ratios.items():
        variables[f"{name}_ratio"] = grid.make_field(ratio, f"{name.upper()} over K")
    if mesh := post.manifest.grid.mesh:  # too large for an attribute, which `ncdump -h` prints
        data = np.frombuffer(msgspec.msgpack.encode(mesh), np.uint8)
        variables["manifest_mesh"] = make_variable(
            ("manifest_mesh_byte",), data, "the manifest's grid.mesh, as MessagePack"
        )
    return variables


def _build_parameter_variables(post: Ensemble, grid: NetcdfGrid) -> dict[str, Variable]:
    variables = {}
    for parameter in post.manifest.parameters:
        key, values = f"parameter_{parameter.name}", post.parameters[parameter.name]
        long_name = parameter.name
        if parameter.package:
            long_name = f"multiplier of {parameter.package} {parameter.variable}"
        attrs: dict[str, Any] = {
            "prior_geometric_mean": parameter.geometric_mean,
            "prior_sd_ln": parameter.sd_ln,
        }
        if parameter.per == "cell":
            variables[key] = grid.make_field(values, long_name, ("sample",), **attrs)
            continue
        dims = () if parameter.per == "model" else (f"{parameter.per}_of_{parameter.name}",)
        variables[key] = make_variable(("sample", *dims), values, long_name, **attrs)
        for dim in dims:
            variables[dim] = make_variable(
                dims, np.array(parameter.labels), f"{parameter.per}, as MODFLOW counts it"
            )
    return variables


def _build_site_variables(post: Ensemble, grid: NetcdfGrid) -> dict[str, Variable]:
    variables = {}
    for name, array in post.site_arrays.items():
        if name.startswith(_BOUNDARY_PREFIX):
            long_name = f"1 in the cells of {name.removeprefix(_BOUNDARY_PREFIX).upper()}"
            variables[name] = grid.make_field(array.astype(np.int8), long_name)
        else:
            dims = tuple(f"axis{axis}_of_{name}" for axis in range(array.ndim))
            variables[name] = make_variable(dims, array, "the simulation's input, for ldps export")
    return variables


def _parse_site_arrays(dataset: "xarray.Dataset", grid: Grid) -> dict[str, NDArray[Any]]:
    arrays = {}
    for name in map(str, dataset.data_vars):
        if name.startswith(_BOUNDARY_PREFIX):
            arrays[name] = dataset[name].values.reshape(-1, grid.ny, grid.nx) > 0
        elif name.startswith(_INPUT_PREFIX):
            arrays[name] = dataset[name].values
    return arrays


def _parse_manifest(dataset: "xarray.Dataset") -> Manifest:
    manifest = decode_manifest(dataset.attrs["manifest"])
    if "manifest_mesh" not in dataset:
        return manifest
    mesh = msgspec.msgpack.decode(dataset["manifest_mesh"].values.tobytes(), type=Mesh)
    return structs.replace(manifest, grid=structs.replace(manifest.grid, mesh=mesh))


def _build_attributes(post: Ensemble, conventions: str) -> dict[str, Any]:
    manifest, noise = post.manifest, post.observations.noise
    stored_manifest = structs.replace(
        manifest,
        grid=structs.replace(manifest.grid, mesh=None),
        provenance={},
        surrogate_architecture={},
    )
    return {
        "Conventions": conventions,
        "source": f"ldps-engine {__version__}",
        "format": FORMAT_VERSION,
        "model": manifest.name,
        "transform": manifest.unknown.transform,
        "k_units": manifest.unknown.units,
        "origin_x": manifest.grid.origin[0],
        "origin_y": manifest.grid.origin[1],
        "rotation": manifest.grid.rotation,
        "manifest": msgspec.json.encode(stored_manifest).decode(),
        "warnings": encode_warnings(post.warnings),
        "seconds": post.seconds,
        **({} if noise is None else {"noise": noise}),
        **post.settings,
    }


def encode_warnings(warnings: tuple[ResultWarning, ...]) -> str:
    """Encode `warnings` as a JSON list of objects with the keys code, message and rows."""
    records = [
        {
            "code": warning.code,
            "message": _encode_attribute(warning.message),
            "rows": list(map(int, warning.rows)),
        }
        for warning in warnings
    ]
    return msgspec.json.encode(records).decode()


def _encode_attribute(value: Any) -> Any:
    if isinstance(value, str):  # a file's name need not be valid Unicode
        return value.encode(errors="backslashreplace").decode()
    return cast_integers(np.array(int(value)))[()] if isinstance(value, int) else value


def cast_integers(array: NDArray[Any]) -> NDArray[Any]:
    """Cast to int64, which more readers support, unless a seed or an index needs all 64 bits."""
    return array.astype(np.int64) if array.max() < 2**63 else array
