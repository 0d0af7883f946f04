"""Converts a parsed table, and the options that complete it, to the arguments of `Observations`."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from .columns import broadcast_to_rows, parse_float_column, parse_floats, parse_texts
from .conventions import TableConventions
from .kinds import parse_kind
from .noise import combine_bias, combine_noise
from .table import Table


def check_first_layer(first_layer: object) -> None:
    """Raise `InputError` unless `first_layer` is None, 0 or 1."""
    if first_layer is not None and (isinstance(first_layer, bool) or first_layer not in (0, 1)):
        raise InputError(f"first_layer must be 0 or 1, not {first_layer!r}")


def build_table_arguments(
    table: Table,
    noise: float | None,
    sigma: ArrayLike | None,
    bias_sigma: ArrayLike | None,
    first_layer: int | None,
) -> tuple[dict[str, Any], TableConventions]:
    """Return the constructor's keyword arguments, in the table's units, and its conventions."""
    numbers, optional, row_count = table.numbers, table.optional, len(table.lines)
    if "cell" in optional.errors and "x" not in numbers:
        raise InputError(optional.errors["cell"])
    kinds = parse_texts("kind", table.texts.get("kind"), row_count)
    is_head_kind = {word: parse_kind(word) == "head" for word in set(kinds)}
    is_head = np.array([is_head_kind[kind] for kind in kinds])
    sigma_array = None if sigma is None else parse_floats("sigma", sigma)
    if sigma_array is not None and sigma_array.ndim:
        sigma_array = broadcast_to_rows("sigma", sigma_array, row_count)
    table_noise = combine_noise(table, is_head, noise, sigma_array)
    bias = None if bias_sigma is None else parse_float_column("bias_sigma", bias_sigma, row_count)
    bias, bias_units = combine_bias(table, is_head, bias)
    arguments = {
        **{key: numbers.get(key) for key in ("x", "y", "value", "layer")},
        **{key: table.texts.get(key) for key in ("name", "output")},
        "noise": table_noise.noise,
        "sigma": table_noise.sigma,
        "kind": kinds,
        "time": optional.time,
        "cell": optional.cell,
        "bias_sigma": bias,
        "lines": table.lines,
        "warnings": table.warnings + table_noise.warnings,
    }
    if first_layer is None and (table.has_layer_zero or 0 in numbers.get("layer", ())):
        first_layer = 0
    x_units, y_units, time_units = (table.units.get(key, "") for key in ("x", "y", "time"))
    return arguments, TableConventions(
        x_units or y_units,
        y_units or x_units,
        time_units,
        table_noise.value_units,
        table_noise.sigma_units,
        bias_units,
        first_layer,
        table.quote_optional_headings(),
        optional.errors,
    )
