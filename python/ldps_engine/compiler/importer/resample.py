"""Resize and the discrete Fourier transform, as constant matrices."""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from ...errors import ModelError
from ..ir import AnyArray, Node, Shape, build
from .call import Call, register_rule

# Nearest-neighbour indices depend on how a coordinate at a pixel's edge is rounded, so they are
# computed as the runtimes compute them, in float32. This is ONNX Runtime's tolerance for a tie.
_TIE_TOLERANCE = 1e-6
_ROUNDINGS: dict[str, Callable[[AnyArray], AnyArray]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5 - _TIE_TOLERANCE),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5 + _TIE_TOLERANCE),
    "floor": np.floor,
    "ceil": np.ceil,
}
_TORCH_SMALL_IMAGE = 128  # the largest output height + width of PyTorch's kernel for small images


def _restore_fraction(scale: float) -> float:
    """Return the simple fraction, such as 1/3, that rounds to the float32 `scale`, else `scale`."""
    fraction = float(Fraction(scale).limit_denominator(1000))
    return fraction if np.float32(fraction) == np.float32(scale) else scale


def _read_target_sizes(call: Call, axes: Shape, follows_torch: bool) -> list[tuple[int, float]]:
    """Return the output size and the scale of each of `axes`."""
    input_sizes = [call[0].shape[axis] for axis in axes]
    scales, sizes = call.get_constant(2, []).reshape(-1).tolist(), call.get_integers(3, [])
    policy = call.get_choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if bool(scales) == bool(sizes):
        raise ModelError(f"exactly one of scales and sizes must be given: {scales=}, {sizes=}")
    if scales and follows_torch:
        return [
            (int(size * scale), scale)
            for size, scale in zip(input_sizes, map(_restore_fraction, scales), strict=True)
        ]
    if scales:  # in float32, like the scale itself: 10 × 0.7 must give 7
        return [
            (int(np.float32(size * scale)), scale)
            for size, scale in zip(input_sizes, scales, strict=True)
        ]
    scales = [output_size / size for output_size, size in zip(sizes, input_sizes, strict=True)]
    if policy == "stretch":
        return list(zip(sizes, scales, strict=True))
    scale = min(scales) if policy == "not_larger" else max(scales)
    return [(math.floor(size * scale + 0.5), scale) for size in input_sizes]


def _compute_sources(
    mode: str, input_size: int, output_size: int, scale: float, roi: AnyArray
) -> AnyArray:
    """Compute the input coordinate of each output pixel, in the precision of `roi`."""
    float_type = roi.dtype.type
    pixels, factor, (start, end) = np.arange(output_size, dtype=float_type), float_type(scale), roi
    match mode:
        case "half_pixel":
            sources = (pixels + 0.5) / factor - 0.5
        case "pytorch_half_pixel":
            sources = ((pixels + 0.5) / factor - 0.5) * (output_size > 1)
        case "half_pixel_symmetric":
            offset = input_size / 2 * (1 - output_size / (factor * input_size))
            sources = (offset + (np.arange(output_size) + 0.5) / factor - 0.5).astype(float_type)
        case "align_corners":
            sources = pixels * (input_size - 1) / max(output_size - 1, 1)
        case "asymmetric":
            sources = pixels / factor
        case "tf_crop_and_resize" if output_size > 1:
            last_index = input_size - 1
            sources = start * last_index + pixels * (end - start) * last_index / (output_size - 1)
        case "tf_crop_and_resize":
            sources = np.full(output_size, 0.5 * (start + end) * (input_size - 1))
        case _:
            raise ModelError(f"coordinate_transformation_mode={mode!r} is not supported")
    return sources.astype(np.float64).round(9)  # float64's rounding error must not cross an edge


def _compute_torch_sources(
    input_size: int, output_size: int, scale: float, is_small_image: bool
) -> AnyArray:
    """Compute the source coordinates of PyTorch's nearest mode, which multiplies by 1 / `scale`."""
    # PyTorch's kernel for small images ignores `scale` at these sizes.
    if is_small_image and output_size in (input_size, 2 * input_size):
        scale = output_size / input_size
    return np.arange(output_size, dtype=np.float32) * np.float32(1 / scale)


def _build_interpolation_matrix(
    call: Call, mode: str, rounding: str, sources: AnyArray, input_size: int, scale: float
) -> AnyArray:
    """Build the matrix that interpolates an axis of `input_size` at the coordinates `sources`."""
    a, antialias = call.get_attribute("cubic_coeff_a", -0.75), call.get_attribute("antialias", 0)
    exclude_outside = call.get_attribute("exclude_outside", 0)
    if mode == "nearest":
        indices = _ROUNDINGS[rounding](sources).clip(0, input_size - 1)
        return (indices[:, None] == np.arange(input_size)).astype(np.float32)
    filter_scale = max(1 / scale, 1) if antialias else 1
    radius = math.ceil(filter_scale * (1 if mode == "linear" else 2))
    taps = np.floor(sources).astype(np.int64)[:, None] + np.arange(-radius, radius + 1)
    distance = np.abs(taps - sources[:, None]) / filter_scale
    if mode == "linear":
        weights = np.maximum(1 - distance, 0)
    else:
        near = ((a + 2) * distance - a - 3) * distance * distance + 1
        far = a * (((distance - 5) * distance + 8) * distance - 4)
        weights = np.where(distance < 1, near, far) * (distance < 2) * (distance != 1)
    if exclude_outside:
        weights *= (taps >= 0) & (taps < input_size)
    matrix = np.zeros((len(sources), input_size))
    np.add.at(matrix, (np.arange(len(sources))[:, None], taps.clip(0, input_size - 1)), weights)
    return matrix / matrix.sum(1, keepdims=True)


@register_rule("Resize")
def _import_resize(call: Call) -> Node:
    x = call[0]
    axes = call.normalize_axes(call.get_attribute("axes", range(len(x.shape))))
    mode = call.get_choice("mode", "nearest", "linear", "cubic")
    rounding = call.get_choice("nearest_mode", *_ROUNDINGS)
    transformation = call.get_attribute("coordinate_transformation_mode", "half_pixel")
    is_crop, roi = transformation == "tf_crop_and_resize", call.get_constant(1, [])
    fill_value = call.get_attribute("extrapolation_value", 0.0)
    regions = roi.reshape(2, len(axes)).T if is_crop else np.zeros((len(axes), 2))
    regions = regions.astype(np.float32 if mode == "nearest" or is_crop else np.float64)

    # PyTorch exports these attributes. Where it differs from ONNX Runtime, follow PyTorch, in which
    # the weights were trained.
    follows_torch = (mode, transformation, rounding) == ("nearest", "asymmetric", "floor")
    targets = _read_target_sizes(call, axes, follows_torch)
    output_shape = build.replace_sizes(
        x.shape, zip(axes, (output_size for output_size, _ in targets), strict=True)
    )
    is_small_image = len(output_shape) == 4 and sum(output_shape[2:]) <= _TORCH_SMALL_IMAGE
    is_copy = output_shape == x.shape and not is_crop  # both runtimes then ignore the scales
    in_bounds = build.make_constant(1)
    for axis, (output_size, scale), region in zip(axes, targets, regions, strict=True):
        input_size = x.shape[axis]
        build.check_size((output_size, input_size), build.MAX_MATRIX_ELEMENTS, "resampling matrix")
        if follows_torch:
            sources = _compute_torch_sources(input_size, output_size, scale, is_small_image)
        else:
            scale = 1 if is_copy else scale
            sources = _compute_sources(transformation, input_size, output_size, scale, region)
        matrix = _build_interpolation_matrix(
            call, mode, rounding, sources.clip(-1, input_size), input_size, scale
        )
        x = build.make_linear(x, [axis], matrix)
        if is_crop:
            shape = build.replace_sizes((1,) * len(x.shape), [(axis, output_size)])
            axis_in_bounds = ((sources >= 0) & (sources <= input_size - 1)).reshape(shape)
            in_bounds = build.apply_op("mul", in_bounds, build.make_constant(axis_in_bounds))
    return build.apply_op("where", in_bounds, x, fill_value)


@register_rule("DFT")
def _import_dft(call: Call) -> Node:
    x = call[0]
    inverse = call.get_attribute("inverse", 0)
    onesided = call.get_attribute("onesided", 0)
    (axis,) = call.normalize_axes(
        call.get_integers(2, -2) if call.opset >= 20 else [call.get_attribute("axis", 1)]
    )
    size, component_count, last_axis = x.shape[axis], x.shape[-1], len(x.shape) - 1
    to_real = inverse and onesided
    if axis == last_axis or component_count not in (1, 2):
        raise ModelError(f"the last axis of {x.shape} must hold the real and imaginary parts")
    (length,) = call.get_integers(1, 2 * (size - 1) if to_real else size)
    if length < 1:
        raise ModelError(f"a transform cannot have length {length}; expected at least 1")
    onesided_length = length // 2 + 1
    output_length = onesided_length if onesided and not inverse else length
    build.check_size((output_length, 2, size, 2), build.MAX_MATRIX_ELEMENTS, "Fourier matrix")

    indices = np.arange(size)
    weights = np.where(indices < (onesided_length if to_real else length), 1, 0)
    if to_real:  # each bin also represents its conjugate, except the zero and Nyquist bins
        weights[(indices > 0) & (2 * indices != length)] *= 2
    roots = np.exp((2j if inverse else -2j) * np.pi * np.arange(length) / length).round(15)
    basis = (
        roots[np.arange(output_length)[:, None] * indices % length]
        * weights
        / (length if inverse else 1)
    )
    matrix = np.array([[basis.real, -basis.imag], [basis.imag, basis.real]])
    return build.make_linear(
        x, [last_axis, axis], matrix[: 1 if to_real else 2, :component_count].swapaxes(1, 2)
    )
