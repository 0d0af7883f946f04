"""Consistency checks of a model's manifest, graphs and arrays (docs/reference/model-format.md)."""

import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import ModelError
from .manifest import ANISOTROPY_ARRAYS, Manifest

GRAPH_NAMES = ("denoiser", "decoder", "surrogate")
MAX_CELLS = 2**28  # of a latent, a field or a state; sensors index them with int32
MAX_STEPS = 100_000
MAX_FAMILIES = 8  # an inversion repeats its set-up for each family
ERROR_FEATURE_COUNT = 8  # as in csrc/core/error_features.h
# Of the arrays that describe where a surrogate errs, apart from its map surrogate_error.
SURROGATE_ERROR_PREFIXES = (
    "error_modes_",
    "error_scale_",
    "error_correlation_",
    "error_layer_distance",
    "wet_margin_",
)
# The valid `dtype.kind` codes of each array. The default is "f".
_DTYPE_KINDS = {"mask": "b", "gaussian_families": "b", "check_t": "fiu", "wet_margin_indices": "iu"}


def check_structure(
    manifest: Manifest, graphs: dict[str, bytes], flow: bytes | None = None
) -> None:
    """Raise `ModelError` for missing or unknown `graphs`, or inconsistent shapes in `manifest`."""
    if flow is not None:
        _check_flow(manifest, graphs, flow)
    for name in sorted({"denoiser", *graphs, *(["surrogate"] if flow is None else [])}):
        if name not in GRAPH_NAMES:
            raise ModelError(f"unknown graph '{name}': a model has {', '.join(GRAPH_NAMES)}")
        if not isinstance(graphs.get(name), bytes) or not graphs[name]:
            raise ModelError(f"the model has no {name} graph")
    if "decoder" not in graphs and (manifest.latent != manifest.grid.shape or manifest.parameters):
        raise ModelError(
            f"without a decoder the latent {manifest.latent} must be the grid {manifest.grid.shape}"
        )
    names = [output.name for output in manifest.outputs]
    if not names or not all(names) or len(set(names)) < len(names):
        raise ModelError(f"the outputs need distinct names, not {names}")
    for output in manifest.outputs:
        if not (np.diff(output.times) > 0).all():
            raise ModelError(f"the times of the output '{output.name}' must increase")
        if not min(len(output.times), 1) <= output.modes <= len(output.times):
            raise ModelError(
                f"the output '{output.name}' has {output.modes} temporal modes "
                f"for {len(output.times)} times"
            )
        if not output.is_spatial and output.layers != 1:
            raise ModelError(f"the output '{output.name}' has no position, so it needs 1 layer")
    names = [parameter.name for parameter in manifest.parameters]
    if not all(names) or len(set(names)) < len(names):
        raise ModelError(f"the parameters need distinct names, not {names}")
    for shape in (manifest.latent, manifest.parameter_layout.shape, manifest.state_shape):
        if math.prod(shape) > MAX_CELLS:
            raise ModelError(f"the shape {shape} is over the limit of {MAX_CELLS:,} values")


def _check_flow(manifest: Manifest, graphs: dict[str, bytes], flow: bytes) -> None:
    if not isinstance(flow, bytes) or not flow:
        raise ModelError("flow must be the bytes that FlowProblem.to_bytes() returns, or None")
    if "surrogate" in graphs:
        raise ModelError("a model has a surrogate graph or a flow problem, but not both")
    for output in manifest.outputs:
        if output.modes != len(output.times):
            raise ModelError(
                f"the output '{output.name}' has {output.modes} temporal modes, and a flow problem "
                f"needs one for each of its {len(output.times)} times"
            )


def check_arrays(
    manifest: Manifest, arrays: dict[str, NDArray[Any]], has_flow: bool = False
) -> None:
    """Raise `ModelError` unless the shapes, types and values of `arrays` suit `manifest`.

    With `has_flow`, the forward model is exact, and its time bases are the identity.
    """

    def get_length(name: str) -> int:
        return len(np.atleast_1d(arrays.get(name, ())))

    if "alpha_bar" not in arrays:
        raise ModelError("the model has no noise schedule (the array alpha_bar)")
    step_count, check_count = get_length("alpha_bar"), get_length("check_z")
    family_shape = np.shape(arrays.get("latent_tail", 0))[:1]  # () unless the prior is a mixture
    rank_shape = np.shape(arrays.get("latent_basis", ()))[-2:-1] or (1,)
    if family_shape and not 1 <= family_shape[0] <= MAX_FAMILIES:
        raise ModelError(f"latent_tail has {family_shape[0]} families, not 1 to {MAX_FAMILIES}")
    size, output_count = math.prod(manifest.latent), len(manifest.outputs)
    margin_shape = (
        get_length("wet_margin_offsets"),
        np.atleast_1d(arrays.get("wet_margin_weights", ())).shape[-1],
    )
    expected_shapes = {
        "alpha_bar": (step_count,),
        "check_z": (check_count, *manifest.latent),
        "check_t": (check_count,),
        "check_epsilon": (check_count, *manifest.latent),
        "check_log_k": (check_count, *manifest.parameter_layout.shape),
        "check_state": (check_count, *manifest.surrogate_layout.shape),
        "latent_mean": (*family_shape, size),
        "latent_basis": (*family_shape, *rank_shape, size),
        "latent_variance": (*family_shape, *rank_shape),
        "latent_tail": family_shape,
        "gaussian_families": family_shape,
        "surrogate_error": manifest.state_shape,
        "typical_state": manifest.state_shape,
        "error_scale_weights": (output_count, ERROR_FEATURE_COUNT),
        "error_scale_limits": (output_count, 2),
        "error_scale_reference": manifest.parameter_layout.shape,
        "error_layer_distance": (output_count,),
        **{
            (name := f"error_correlation_{index}"): (get_length(name), 2)
            for index in range(output_count)
        },
        "wet_margin_offsets": margin_shape[:1],
        "wet_margin_weights": margin_shape,
        "wet_margin_indices": margin_shape,
        "decoder_error": (),
        "mask": manifest.grid.shape,
        **{f"{name}_ratio": manifest.grid.shape for name in ANISOTROPY_ARRAYS},
    }
    for name in arrays if has_flow else ():
        if name == "surrogate_error" or name.startswith(("time_basis_", *SURROGATE_ERROR_PREFIXES)):
            raise ModelError(f"the array {name} describes a surrogate, but this model solves flow")
    for index, output in enumerate(manifest.outputs):
        if has_flow or not output.times:
            continue
        basis_name, error_name = f"time_basis_{index}", f"error_modes_{index}"
        if basis_name not in arrays:
            raise ModelError(f"the output '{output.name}' has times, and needs {basis_name}")
        expected_shapes[basis_name] = output.modes, len(output.times)
        expected_shapes[error_name] = get_length(error_name), len(output.times)
    for prefix in ("check_", "latent_", "error_scale_", "wet_margin_"):
        group = {name for name in expected_shapes if name.startswith(prefix)}
        if group & arrays.keys() and (missing := group - arrays.keys()):
            raise ModelError(
                f"the {prefix}* arrays are incomplete: add {', '.join(sorted(missing))}"
            )
    for name, array in arrays.items():
        if not re.fullmatch(r"[\w-][\w.-]*", name, re.ASCII) or array.dtype.hasobject:
            raise ModelError(f"the array {name!r} needs a plain name and no Python objects")
        if name not in expected_shapes:
            continue
        if array.shape != expected_shapes[name]:
            raise ModelError(
                f"the array {name} has shape {array.shape}, not {expected_shapes[name]}"
            )
        if array.dtype.kind not in _DTYPE_KINDS.get(name, "f"):
            raise ModelError(f"the array {name} cannot have the type {array.dtype}")
        if not np.isfinite(array).all():
            raise ModelError(f"the array {name} holds a value that is not finite")
    _check_ranges(arrays)


def check_schedule(alpha_bar: NDArray[Any]) -> None:
    """Raise `ModelError` unless `alpha_bar` is a non-increasing sequence in (0, 1]."""
    if alpha_bar.ndim != 1 or not 1 <= len(alpha_bar) <= MAX_STEPS:
        raise ModelError(f"alpha_bar has shape {alpha_bar.shape}, not 1 to {MAX_STEPS:,} steps")
    if not (alpha_bar[0] <= 1 and alpha_bar[-1] > 0 and (np.diff(alpha_bar) <= 0).all()):
        raise ModelError(
            "alpha_bar must fall monotonically from at most 1 to above 0; "
            f"it starts at {alpha_bar[0]:g} and ends at {alpha_bar[-1]:g}"
        )


def _check_ranges(arrays: dict[str, NDArray[Any]]) -> None:
    alpha_bar = arrays["alpha_bar"]
    check_schedule(alpha_bar)
    if not np.isin(arrays.get("check_t", 0), np.arange(len(alpha_bar))).all():
        raise ModelError(f"check_t must hold step indices, from 0 to {len(alpha_bar) - 1}")
    for name in (
        "latent_variance",
        "latent_tail",
        "surrogate_error",
        "typical_state",
        "decoder_error",
    ):
        if name in arrays and (arrays[name] < 0).any():
            raise ModelError(f"the array {name} holds a negative value")
    if "mask" in arrays and not arrays["mask"].any():
        raise ModelError("the mask leaves no active cell")
