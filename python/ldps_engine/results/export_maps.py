"""Export of a posterior's statistics as maps: GeoTIFF for a GIS, or VTK for ParaView."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from ..core.files import PathLike, check_replaceable, write_atomically
from ..errors import InputError
from ..formats.geotiff import encode_geotiff
from ..formats.parameter_table import ParameterTable, get_active_values
from ..formats.raster import build_raster
from ..formats.vtk import encode_vtu
from .ensemble import Ensemble
from .export_files import get_mask, register_file, write_directory_files
from .statistics import Fields, compute_mean, compute_quantiles, compute_std
from .summary import format_interval

MapFormat = Literal["geotiff", "vtk"]

_SUFFIXES = {"geotiff": (".tif", ".tiff"), "vtk": (".vtu",)}
_VTK_FILE_NAME = "posterior.vtu"


def export_maps(
    post: Ensemble, path: PathLike, format: MapFormat, levels: Sequence[float], overwrite: bool
) -> list[Path]:
    """Write one file of all statistics if `path` has the suffix of `format`, else a directory."""
    grid, suffix = post.manifest.grid, Path(path).suffix.lower()
    if not grid.has_coordinates:
        raise InputError(
            f"the grid has no coordinates, so it has no maps in {format}: give its DISU package "
            "VERTICES and CELL2D, or export to modflow or pest"
        )
    is_single_file = suffix in _SUFFIXES[format]
    if is_single_file:
        check_replaceable(path, format, overwrite)
    elif suffix in (".vtk", ".vtu", ".tif", ".tiff"):
        raise InputError(
            f"cannot write {path}: for {format}, name a directory or a {_SUFFIXES[format][0]} file"
        )
    fields, tags = _compute_statistics(post, levels), _build_tags(post)
    if format == "vtk":
        tables = {
            f"parameter_{parameter.name}": post.parameters[parameter.name]
            for parameter in post.manifest.parameters
            if parameter.per != "cell"
        }
        files = {_VTK_FILE_NAME: encode_vtu(fields, grid, get_mask(post), tables, tags)}
    else:
        raster, tags = build_raster(grid), tags | _build_parameter_tags(post)
        groups = {"all": fields} if is_single_file else {key: {key: fields[key]} for key in fields}
        files = {f"{key}.tif": encode_geotiff(groups[key], raster, tags) for key in groups}
    if not is_single_file:
        return write_directory_files(post, path, files.items(), overwrite)
    [content] = files.values()
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
    return register_file(post, path)


def _compute_statistics(post: Ensemble, levels: Sequence[float]) -> dict[str, Fields]:
    """Return the statistics of the field and of each per-cell parameter; NaN where inactive."""
    sources = {"log_k": (post.samples, get_mask(post))} | {
        f"parameter_{parameter.name}": (
            post.parameters[parameter.name],
            get_active_values(parameter, post.mask),
        )
        for parameter in post.manifest.parameters
        if parameter.per == "cell"
    }
    fields = {}
    for name, (samples, active) in sources.items():
        statistics = {"mean": compute_mean(samples), "std": compute_std(samples)}
        for level, field in zip(levels, compute_quantiles(samples, levels), strict=True):
            statistics[f"q{100 * level:02.10g}"] = field
        for key, field in statistics.items():
            fields[f"{name}_{key}"] = np.where(active, field.reshape(active.shape), np.nan)
    return fields


def _build_tags(post: Ensemble) -> dict[str, str]:
    tags = {"quantity": post.manifest.unknown.label, "samples": str(len(post.samples))}
    return tags | {f"warning_{i}": warning.message for i, warning in enumerate(post.warnings, 1)}


def _build_parameter_tags(post: Ensemble) -> dict[str, str]:
    """Return the median and the 90% interval of each parameter value that has no map."""
    parameters = [parameter for parameter in post.manifest.parameters if parameter.per != "cell"]
    table = ParameterTable(parameters, post.manifest.grid, post.mask)
    rows = [table.build_row(post.get_sample_parameters(i)) for i in range(len(post.samples))]
    return {
        f"parameter_{name}": format_interval(column)
        for name, column in zip(table.names, np.transpose(rows), strict=True)
    }
