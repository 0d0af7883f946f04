"""A DeepONet as a surrogate: u(x) = Σₖ branchₖ(field) · trunkₖ(x)."""

import itertools
import math

from torch import Tensor, nn

from .layers import compute_fourier_features, init_to_zero, make_conv, pad_to_multiple
from .shapes import Shape, compute_downsampled_shape

TRUNK_FREQUENCY_COUNT = 8  # along each axis
MAX_FLATTENED_SIDE = 4  # the branch downsamples until no side has more cells than this


def _add_activation(layer: nn.Linear | nn.Conv2d) -> list[nn.Module]:
    """Return `layer`, with Kaiming initialisation, followed by a GELU.

    Without residual connections, PyTorch's default initialisation makes activations vanish.
    """
    nn.init.kaiming_normal_(layer.weight)
    return [layer, nn.GELU()]


def _make_mlp_layers(in_features: int, width: int, depth: int) -> list[nn.Module]:
    sizes = itertools.pairwise([in_features, *[width] * depth])
    return [layer for pair in sizes for layer in _add_activation(nn.Linear(*pair))]


class Trunk(nn.Module):
    """The basis functions at the cell centres, (cells, basis). The compiler constant-folds them."""

    def __init__(self, grid_size: tuple[int, int], width: int, depth: int, basis: int) -> None:
        super().__init__()
        self.grid_size = grid_size
        self.layers = nn.Sequential(
            *_make_mlp_layers(4 * TRUNK_FREQUENCY_COUNT, width, depth), nn.Linear(width, basis)
        )

    def forward(self) -> Tensor:
        return self.layers(
            compute_fourier_features(
                *self.grid_size, TRUNK_FREQUENCY_COUNT, next(self.parameters()).device
            )
        )


class DeepONet(nn.Module):
    """The branch is strided convolutions and an MLP. All output channels use one trunk."""

    def __init__(
        self,
        field_shape: Shape,
        out_channels: int,
        patch: int,
        channels: int,
        width: int,
        depth: int,
        basis: int,
    ) -> None:
        super().__init__()
        self.field_shape, self.out_channels, self.patch = field_shape, out_channels, patch
        layers: list[nn.Module] = [nn.Conv2d(field_shape[0], channels, patch, patch)]
        shape = compute_downsampled_shape(field_shape, channels, patch)
        while max(shape[1:]) > MAX_FLATTENED_SIDE:
            downsampled_shape = compute_downsampled_shape(shape, min(2 * shape[0], 4 * channels), 2)
            layers += _add_activation(make_conv(shape[0], downsampled_shape[0], stride=2))
            shape = downsampled_shape
        self.branch = nn.Sequential(
            *layers,
            nn.Flatten(),
            *_make_mlp_layers(math.prod(shape), width, depth),
            init_to_zero(nn.Linear(width, out_channels * basis)),
        )
        self.trunk = Trunk(field_shape[1:], width, depth, basis)

    def forward(self, field: Tensor) -> Tensor:
        coefficients = self.branch(pad_to_multiple(field, self.patch)).unflatten(
            1, (self.out_channels, -1)
        )
        return (coefficients @ self.trunk().T).unflatten(2, self.field_shape[1:])
