"""Resolves observations against a model: their outputs, times, positions, units and noise."""

import numpy as np
from numpy.typing import NDArray

from .. import _runtime
from ..core.units import get_conversion_factor
from ..errors import InputError, ResultWarning
from ..model.manifest import Manifest
from .columns import Floats
from .conventions import TableConventions
from .coordinates import resolve_positions, resolve_times
from .dataset import NO_LAYER, Observations
from .kinds import fold_name
from .units import SURVEY_FOOT, UNDECLARED, Conversion, find_conversion, is_length, normalize_units


def resolve_observations(wells: Observations, manifest: Manifest) -> Observations:
    """Return `wells` in the model's units and simulation time, with layers from 0 and absolute σ.

    Idempotent. Raises InputError if a unit, a layer, a date or an output does not fit the model.
    """
    unknown = manifest.unknown
    if other_transforms := set(wells.transform) - {"", unknown.transform}:
        wells.reject_rows(
            [transform in other_transforms for transform in wells.transform],
            f"the kind names another transform than the model's, which is {unknown.label}",
            "convert the value and its sigma, and use the kind log_k",
        )
    wells = _select_outputs_by_name(wells, manifest)
    output_indices = np.array(get_output_indices(wells, manifest))
    if len(manifest.outputs) == 1:
        output_indices[:] = 0
    names = ", ".join(output.name for output in manifest.outputs)
    is_unnamed = wells.is_head & (output_indices == _runtime.BLANK)
    wells.reject_rows(is_unnamed, "no output is named", f"the model's outputs are {names}")
    wells = resolve_times(wells, manifest, output_indices)
    wells = resolve_positions(wells, manifest, output_indices)
    if (conventions := wells.conventions) is not None:
        wells = _resolve_layers(wells, conventions, manifest, output_indices)
        wells = _convert_positions(wells, conventions, manifest)
        table_sigma = wells.sigma
        wells = _convert_heads(wells, conventions, manifest, output_indices)
        wells = _convert_field_rows(wells, conventions, manifest).replace(conventions=None)
        if wells.covariance is not None:  # its diagonal is σ², so it converts as σ does
            scale = np.divide(wells.sigma, table_sigma, np.ones(len(wells)), where=table_sigma > 0)
            wells = wells.replace(covariance=wells.covariance * np.outer(scale, scale))
    if wells.is_relative.any():
        sigma = wells.compute_sigma(output_indices)
        if not np.array_equal(sigma, wells.sigma):
            wells = wells.replace(sigma=sigma)
    return wells


def get_output_indices(wells: Observations, manifest: Manifest) -> list[int]:
    """Return each row's index in `manifest.outputs`; negative if the row names no output."""
    names = [output.name for output in manifest.outputs]
    indices = {fold_name(name): index for index, name in enumerate(names)}
    indices |= {name: index for index, name in enumerate(names)}  # an exact match takes precedence
    index_by_name = {
        name: indices.get(name, indices.get(fold_name(name), _runtime.BLANK))
        for name in dict.fromkeys(wells.output)
    }
    for name, index in index_by_name.items():
        if name and index == _runtime.BLANK:
            rows = wells.is_head & [output == name for output in wells.output]
            remedy = f"the model's outputs are {', '.join(names)}"
            wells.reject_rows(rows, f"unknown output '{name}'", remedy)
    return [index_by_name[name] for name in wells.output]


def _select_outputs_by_name(wells: Observations, manifest: Manifest) -> Observations:
    """Fill each blank `output` whose row has the name of an output without a position."""
    names = {fold_name(out.name): out.name for out in manifest.outputs if not out.is_spatial}
    if not names or all(wells.output):
        return wells
    selected = {name: names.get(fold_name(name), "") for name in set(wells.name)}
    rows = zip(wells.output, wells.name, wells.is_head, strict=True)
    outputs = tuple(output or (selected[name] if is_head else "") for output, name, is_head in rows)
    return wells if outputs == wells.output else wells.replace(output=outputs)


def _resolve_layers(
    wells: Observations,
    conventions: TableConventions,
    manifest: Manifest,
    output_indices: NDArray[np.int64],
) -> Observations:
    """Return `wells` with layers counted from 0, inferring the table's numbering if necessary."""
    has_layer = wells.layer != NO_LAYER
    if not has_layer.any() or conventions.first_layer == 0:
        return wells
    output_layers = np.array([output.layers for output in manifest.outputs])
    layer_counts = np.where(wells.is_head, output_layers[output_indices], manifest.grid.layers)
    if manifest.grid.layers == 1:  # the layer selects among any stacked cells
        layer_counts = np.maximum(layer_counts, manifest.grid.level_count)
    if conventions.first_layer is None:
        if np.all(wells.layer < layer_counts):
            numbers = ", ".join(map(str, np.unique(wells.layer[has_layer])))
            raise InputError(
                f"the layer column holds {numbers} and the model has {layer_counts.max()} layers, "
                "so it could count from 0 or from 1: give --first-layer 1 if it counts as MODFLOW "
                "does, or --first-layer 0 (first_layer= in Python)"
            )
        message = "the layer column is read as counting from 1, as it does not fit the model from 0"
        wells = wells.replace(
            layer=np.where(has_layer, wells.layer - 1, NO_LAYER),
            warnings=(*wells.warnings, ResultWarning("first_layer", message)),
        )
    if (is_out_of_range := wells.layer >= layer_counts).any():
        wells.reject_rows(
            is_out_of_range, f"unknown layer; the model has {layer_counts[is_out_of_range][0]}"
        )
    return wells


def _convert_positions(
    wells: Observations, conventions: TableConventions, manifest: Manifest
) -> Observations:
    """Return `wells` with x and y in the grid's units."""
    if np.isnan(wells.x).all():
        return wells
    positions = {}
    for key, units in (("x", conventions.x_units), ("y", conventions.y_units)):
        # Simulators write "ft" for survey feet too, and converting by their difference of 2 ppm
        # would move a map coordinate by several feet.
        if units == SURVEY_FOOT and normalize_units(manifest.grid.units) == "ft":
            continue
        scale, _ = _find_model_conversion(key, units, manifest.grid.units)
        positions[key] = getattr(wells, key) * scale
    return wells.replace(**positions)


def _convert_heads(
    wells: Observations,
    conventions: TableConventions,
    manifest: Manifest,
    output_indices: NDArray[np.int64],
) -> Observations:
    """Return `wells` with the value, σ and bias of each head row in the units of its output."""
    value, sigma, bias_sigma = wells.value.copy(), wells.sigma.copy(), wells.bias_sigma.copy()
    for index, output in enumerate(manifest.outputs):
        for value_units, sigma_units, rows in conventions.group_rows(
            wells.is_head & (output_indices == index)
        ):
            try:
                scale, offset = _find_model_conversion("value", value_units, output.units)
                value[rows] = value[rows] * scale + offset
                sigma_units = sigma_units or value_units
                sigma[rows] *= _find_model_conversion("sigma", sigma_units, output.units).scale
                for units in set(conventions.bias_units[rows]):
                    bias = _find_model_conversion("bias_sigma", units or value_units, output.units)
                    bias_sigma[rows & (conventions.bias_units == units)] *= bias.scale
            except InputError as error:
                wells.reject_rows(rows, str(error))
    return wells.replace(value=value, sigma=sigma, bias_sigma=bias_sigma)


def _convert_field_rows(
    wells: Observations, conventions: TableConventions, manifest: Manifest
) -> Observations:
    """Convert the log_k rows that state units of K. A unit of length is meant for the heads."""
    unknown = manifest.unknown
    is_linear = unknown.transform == "linear"
    value: Floats = wells.value.copy()
    sigma: Floats = wells.sigma.copy()
    bias_sigma: Floats = wells.bias_sigma.copy()
    wells.reject_rows(
        ~wells.is_head & (conventions.bias_units != ""),
        "a log_k row takes bias_sigma in its value's units, but the column has others",
    )
    is_unconverted = np.zeros(len(wells), bool)
    for value_units, sigma_units, rows in conventions.group_rows(~wells.is_head):
        is_unconverted |= rows & (is_length(value_units) or is_length(sigma_units))
        try:
            factor = 1.0
            if value_units and not is_length(value_units):
                factor = get_conversion_factor(value_units, unknown.units)
                bias_sigma[rows] *= factor if is_linear else 1
                shift = unknown.from_k(factor)
                value[rows] = value[rows] * factor if is_linear else value[rows] + shift
            if sigma_units and not is_length(sigma_units):
                if not is_linear:
                    raise InputError(f"σ of {unknown.label} has no units, but is in {sigma_units}")
                factor = get_conversion_factor(sigma_units, unknown.units)
            sigma[rows] *= factor if is_linear else 1
        except InputError as error:
            wells.reject_rows(rows, str(error))
    warnings = wells.warnings
    if is_unconverted.any():
        message = f"units of length do not apply to log_k rows, which are read as {unknown.label}"
        indices = tuple(np.flatnonzero(is_unconverted).tolist())
        warnings += (ResultWarning("units_not_applied", message, indices),)
    return wells.replace(value=value, sigma=sigma, bias_sigma=bias_sigma, warnings=warnings)


def _find_model_conversion(key: str, units: str, model_units: str) -> Conversion:
    """Return the conversion of column `key` from the table's `units`, if it states any."""
    if not units:
        return Conversion()
    if model_units == UNDECLARED or not normalize_units(model_units):
        raise InputError(
            f"cannot convert {key} from '{units}': the model declares no units for it; "
            "if the numbers are in the model's units, remove the unit from the table"
        )
    try:
        return find_conversion(units, normalize_units(model_units))
    except InputError as error:
        raise InputError(
            f"cannot convert {key} from '{units}' to the model's '{model_units}': {error}; "
            "convert the numbers to the model's units, and remove the unit from the table"
        ) from error
