"""The shapes of the networks' tensors, which a configuration needs without PyTorch."""

import math

Shape = tuple[int, int, int]  # channels, rows, columns


def compute_downsampled_shape(field_shape: Shape, channels: int, factor: int) -> Shape:
    """Return the shape with `channels` channels after downsampling by `factor`, rounding up."""
    return channels, math.ceil(field_shape[1] / factor), math.ceil(field_shape[2] / factor)
