"""Measures the surrogate's error on held-out runs, for the likelihood."""

from collections.abc import Callable
from typing import NamedTuple

import msgspec
import numpy as np
import torch
from torch import Tensor

from ldps_engine import _runtime
from ldps_engine.model.manifest import Manifest, Output

from ..data import SimulatedPairs
from ..simulators.base import Array
from .chunks import apply_in_chunks
from .error_correlation import fit_spatial_correlation
from .error_scale import fit_error_scale
from .temporal_modes import TemporalModes, fit_error_modes

# The surrogate errs more on posterior samples, which the decoder makes, than on the prior's fields.
# This ratio was measured on validation cases of darcy-gaussian.
SAMPLE_ERROR_RATIO = 1.15

SurrogateFunction = Callable[[Tensor], Tensor]  # from θ to the coefficients of the temporal modes


class SurrogateErrors(NamedTuple):
    outputs: tuple[Output, ...]  # with their modes and standard deviations
    arrays: dict[str, Tensor]  # surrogate_error, typical_state and error_*


def predict_states(modes: TemporalModes, surrogate: SurrogateFunction, theta: Tensor) -> Tensor:
    return modes.expand(apply_in_chunks(surrogate, theta))


def measure_surrogate_errors(
    modes: TemporalModes, surrogate: SurrogateFunction, cases: SimulatedPairs
) -> SurrogateErrors:
    """Return maps of the rms error and state over `cases`, and the error's scale and correlation.

    The maps are relative to each case's rms for an output with a natural zero, and otherwise to
    the output's standard deviation.
    """
    site, layout = modes.site, modes.site.state_layout
    residuals = predict_states(modes, surrogate, cases.theta).sub_(cases.states)
    blocks = map(layout.split, (cases.states, residuals, torch.tensor(site.state_mask)))
    outputs, error_maps, state_maps, arrays = [], [], [], {}
    for index, (output, states, errors, active) in enumerate(
        zip(modes.outputs, *blocks, strict=True)
    ):
        values = states[:, active]
        outputs.append(msgspec.structs.replace(output, spread=float(values.std())))
        scale = _compute_magnitudes(outputs[-1], values)
        if not output.natural_zero:
            states = states - values.mean()
        del values
        error_maps.append(compute_rms(errors.div_(scale), 0) * active)
        state_maps.append(compute_rms(states / scale, 0) * active)
        if len(output.times) > 1:
            errors *= torch.where(error_maps[-1] > 0, 1 / error_maps[-1], 0)
            arrays[f"error_modes_{index}"] = fit_error_modes(errors.flatten(2))
    for name, maps in ("surrogate_error", error_maps), ("typical_state", state_maps):
        arrays[name] = torch.cat([values.flatten() for values in maps]).reshape(layout.shape)
    del residuals, errors
    arrays |= fit_error_structure(
        modes, surrogate, cases, tuple(outputs), arrays["surrogate_error"]
    )
    return SurrogateErrors(tuple(outputs), arrays)


def fit_error_structure(
    modes: TemporalModes,
    surrogate: SurrogateFunction,
    cases: SimulatedPairs,
    outputs: tuple[Output, ...],
    error_map: Tensor,
) -> dict[str, Tensor]:
    """Return the arrays error_scale_*, error_correlation_* and error_layer_distance.

    They describe the errors in `cases` relative to `error_map`, the array surrogate_error, and to
    the standard deviations in `outputs`.
    """
    site, reference = modes.site, cases.theta.mean(0)
    results = apply_in_chunks(surrogate, cases.theta)
    features = _compute_features(modes, surrogate, reference, cases.theta, results)
    residuals = modes.expand(results).sub_(cases.states)
    blocks = map(
        site.state_layout.split, (cases.states, residuals, error_map, torch.tensor(site.state_mask))
    )
    arrays, regressions, layer_distances = {}, [], np.zeros(len(outputs))
    for index, (output, states, errors, rms_errors, active) in enumerate(
        zip(outputs, *blocks, strict=True)
    ):
        has_error = rms_errors > 0
        errors /= _compute_magnitudes(output, states[:, active])
        errors *= torch.where(has_error, 1 / rms_errors, 0)
        sizes = errors.flatten(1).norm(dim=1) / max(int(has_error.sum()), 1) ** 0.5
        sample_sizes = SAMPLE_ERROR_RATIO * sizes.double().numpy()
        regressions.append(fit_error_scale(features[:, index], sample_sizes))
        if output.is_spatial:
            errors /= torch.from_numpy(regressions[-1].held_out_scales).reshape(-1, 1, 1, 1, 1)
            arrays[f"error_correlation_{index}"], layer_distances[index] = fit_spatial_correlation(
                site.grid, errors.flatten(0, 1).numpy()
            )
    arrays |= {
        "error_scale_weights": np.array([regression.weights for regression in regressions]),
        "error_scale_limits": np.array([regression.limits for regression in regressions]),
        "error_scale_reference": reference.numpy(),
        "error_layer_distance": layer_distances,
    }
    return {name: torch.from_numpy(array).float() for name, array in arrays.items()}


def _compute_features(
    modes: TemporalModes,
    surrogate: SurrogateFunction,
    reference: Tensor,
    theta: Tensor,
    results: Tensor,
) -> Array:
    """Return the features (cases, outputs, n) of `theta`, as an inversion computes them."""
    site = modes.site
    manifest = Manifest(
        name="",
        grid=site.grid,
        latent=(1, 1, 1),
        parameters=site.parameters,
        outputs=modes.outputs,
    )
    tensors = reference, apply_in_chunks(surrogate, reference[None]), theta, results
    features = _runtime.compute_error_features(
        msgspec.json.encode(manifest.to_runtime_dict()),
        site.active,
        *(tensor.numpy() for tensor in tensors),
    )
    return features.reshape(len(theta), len(modes.outputs), -1)


def _compute_magnitudes(output: Output, values: Tensor) -> Tensor:
    """Return what the errors of `output` are relative to, given its `values` (cases, n)."""
    spread = output.spread or float(values.std())
    if not output.natural_zero:
        return torch.tensor(spread)
    return compute_rms(values, 1).clamp(min=1e-6 * spread).reshape(-1, 1, 1, 1, 1)


def compute_rms(values: Tensor, axis: int | None = None) -> Tensor:
    return values.square().mean(axis, dtype=torch.float64).sqrt().float()
