"""Export of a posterior: its samples for a simulator, or maps of their statistics."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import cast, get_args

import numpy as np
from numpy.typing import NDArray

from ..core.arguments import parse_choice
from ..core.files import PathLike, check_replaceable
from ..core.units import get_conversion_factor
from ..errors import InputError
from ..formats import FirstRow, get_default_units, pest
from ..formats.ensemble_files import (
    Member,
    NamedContent,
    encode_grdecl_files,
    encode_modflow_arrays,
    format_griddata_lines,
)
from ..formats.modflow_inputs import ModflowInputs, get_sample_prefix
from ..formats.parameter_table import ParameterTable
from .ensemble import Ensemble
from .export_files import get_mask, register_file, write_directory_files
from .export_maps import MapFormat, export_maps

FORMATS = ("modflow", "pest", "grdecl", "geotiff", "vtk")
DEFAULT_QUANTILES = (0.05, 0.5, 0.95)


def export_ensemble(
    post: Ensemble,
    path: PathLike,
    format: str,
    units: str | None,
    names: str | None,
    keyword: str,
    first_row: FirstRow | None,
    templates: Sequence[PathLike],
    quantiles: Sequence[float] | None,
    overwrite: bool,
) -> list[Path]:
    """Implement `Posterior.export`, which documents the parameters."""
    parse_choice("format", format, FORMATS)
    for option, is_set, valid_formats in (
        ("names", names is not None, ["pest"]),
        ("templates", len(templates) > 0, ["pest"]),
        ("keyword", keyword != "PERMX", ["grdecl"]),
        ("quantiles", quantiles is not None, ["geotiff", "vtk"]),
    ):
        if is_set and format not in valid_formats:
            raise InputError(f"{option} is for the {' or '.join(valid_formats)} format only")
    if format in get_args(MapFormat):
        if units is not None or first_row is not None:
            raise InputError(f"units and first_row do not apply to the {format} format")
        levels = DEFAULT_QUANTILES if quantiles is None else quantiles
        return export_maps(post, path, cast(MapFormat, format), levels, overwrite)
    if post.manifest.grid.mesh and format == "grdecl":
        raise InputError(
            "grdecl needs rows and columns, and the grid is unstructured: "
            "export to modflow, pest or vtk"
        )
    if post.manifest.grid.mesh and first_row is not None:
        raise InputError("first_row does not apply: the grid is unstructured, and has no rows")

    default_side = "south" if format == "grdecl" else "north"
    side = parse_choice("first_row", first_row or default_side, get_args(FirstRow))
    rows = slice(None, None, -1 if side == "north" else 1)
    units = units or get_default_units(f".{format}", post.manifest.simulator_k_units)
    factor = get_conversion_factor(post.manifest.unknown.units, units)
    members = _iterate_members(post, factor)
    if format == "pest":
        check_replaceable(path, "pest", overwrite, templates)
        _write_pest_ensemble(post, path, members, rows, names, templates)
        return register_file(post, path)
    if format == "modflow":
        files = _encode_modflow_files(post, members, rows)
    elif re.fullmatch(r"[A-Za-z]\w{0,7}", keyword, re.ASCII):
        note = f"J from the {side}" + (f", in {' '.join(units.split())}" if units != "1" else "")
        members = ((sample_index, k[:, rows]) for sample_index, k in members)
        files = encode_grdecl_files(members, keyword.upper(), note)
    else:
        raise InputError(f"keyword must be a word of at most 8 characters, not {keyword!r}")
    return write_directory_files(post, path, files, overwrite)


def describe_modflow_changes(post: Ensemble, directory: PathLike) -> list[str]:
    """Return the instructions that make a simulation read the first sample in `directory`."""
    inputs = _parse_modflow_inputs(post)
    sample_index, k = next(_iterate_members(post, 1))
    arrays = _compute_npf_arrays(post, inputs, 0, k)
    pattern = Path(directory, f"*_{sample_index:04}_*")
    return [
        f"To run sample {sample_index}, copy {pattern} to the directory of mfsim.nam.",
        "In the GRIDDATA block of the NPF file, replace these arrays, or add any that it lacks:",
        *(f"    {line}" for line in format_griddata_lines(sample_index, arrays, len(k))),
        *(inputs.describe_replacements(get_sample_prefix(sample_index)) if inputs else ()),
    ]


def _write_pest_ensemble(
    post: Ensemble,
    path: PathLike,
    members: Iterator[Member],
    rows: slice,
    pattern: str | None,
    templates: Sequence[PathLike],
) -> None:
    """Write a column for K in each active cell, then one for each value of the parameters."""
    grid = post.manifest.grid
    if templates and pattern is not None:
        raise InputError("names and templates both name the parameters: give only one")
    if templates:
        cell_parameters = pest.read_parameters(templates, grid)
    else:
        cell_parameters = pest.format_parameters(pattern, get_mask(post)[:, rows], grid, rows)
    names, cells = zip(*cell_parameters, strict=True)
    index = tuple(np.transpose(cells))
    table = ParameterTable(post.manifest.parameters, grid, post.mask, rows)
    records = (
        (sample_index, np.append(k[:, rows][index], table.build_row(post.get_sample_parameters(i))))
        for i, (sample_index, k) in enumerate(members)
    )
    pest.write_ensemble(path, [*names, *table.names], records)


def _encode_modflow_files(
    post: Ensemble, members: Iterator[Member], rows: slice
) -> Iterator[NamedContent]:
    """Yield each sample's arrays of NPF, and its packages with their multipliers applied."""
    inputs = _parse_modflow_inputs(post)
    for position, (sample_index, k) in enumerate(members):
        for name, values in _compute_npf_arrays(post, inputs, position, k).items():
            yield from encode_modflow_arrays(
                name, sample_index, values[:, rows], post.manifest.grid
            )
        if inputs:
            prefix = get_sample_prefix(sample_index)
            yield from inputs.render_files(post.get_sample_parameters(position), prefix).items()


def _parse_modflow_inputs(post: Ensemble) -> ModflowInputs | None:
    inputs = ModflowInputs.from_arrays(post.site_arrays, post.manifest.grid.shape)
    names = [parameter.name for parameter in post.manifest.parameters if parameter.package]
    if names and inputs is None:
        raise InputError(
            f"the result has multipliers ({', '.join(names)}), but not the MODFLOW input that they "
            "multiply (its input_* variables): invert again, or export to pest"
        )
    return inputs


def _compute_npf_arrays(
    post: Ensemble, inputs: ModflowInputs | None, position: int, k: NDArray[np.float64]
) -> dict[str, NDArray[np.float64]]:
    """Return `k` of the sample at `position`, and the other arrays of NPF that vary by sample."""
    if inputs is None:
        return {"k": k} | {name: k * ratio for name, ratio in post.ratios.items()}
    values = post.get_sample_parameters(position)
    return {"k": k} | inputs.compute_npf_arrays(k, post.ratios, values)


def _iterate_members(post: Ensemble, factor: float) -> Iterator[Member]:
    """Yield the index of each sample, and its K times the unit conversion `factor`."""
    active = get_mask(post)
    for sample_index, field in zip(post.members.tolist(), post.samples, strict=True):
        with np.errstate(over="ignore"):
            k = factor * post.manifest.unknown.to_k(field).reshape(active.shape)
        if invalid_count := int((active & ~((k > 0) & np.isfinite(k))).sum()):
            raise InputError(
                f"sample {sample_index} has no positive, finite K in {invalid_count:,} active "
                "cells; a model with the ln or log10 transform keeps K positive"
            )
        # Simulators ignore inactive cells, but some check every value.
        yield sample_index, np.where(active, k, np.median(k[active]))
