"""Neural operators: field -> state."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .layers import crop_to_size, init_to_zero, make_conv, pad_to_multiple
from .shapes import Shape, compute_downsampled_shape
from .spectral import CosineConv2d, SpectralConv2d


class FNO(nn.Module):
    """The standard Fourier neural operator at full resolution, with coordinates as extra inputs."""

    coordinates: Tensor

    def __init__(
        self,
        field_shape: Shape,
        out_channels: int,
        width: int,
        modes: int,
        depth: int,
        projection: int,
    ) -> None:
        super().__init__()
        layers, ny, nx = field_shape
        axes = torch.meshgrid(torch.linspace(0, 1, ny), torch.linspace(0, 1, nx), indexing="ij")
        self.register_buffer("coordinates", torch.stack(axes), persistent=False)
        mode_counts = min(modes, ny // 2), min(modes, nx // 2 + 1)
        self.lift = make_conv(layers + 2, width, 1)
        self.spectral = nn.ModuleList(
            SpectralConv2d(width, width, mode_counts) for _ in range(depth)
        )
        self.pointwise = nn.ModuleList(make_conv(width, width, 1) for _ in range(depth))
        self.project = nn.Sequential(
            make_conv(width, projection, 1), nn.GELU(), make_conv(projection, out_channels, 1)
        )

    def forward(self, field: Tensor) -> Tensor:
        x = self.lift(torch.cat([field, self.coordinates.expand(field.shape[0], -1, -1, -1)], 1))
        for spectral, pointwise in zip(self.spectral, self.pointwise, strict=True):
            x = F.gelu(spectral(x) + pointwise(x))
        return self.project(x)


class _GatedLayer(nn.Module):
    """Global linear mixing, then a local product, as flow couples ∇ ln K with ∇u.

    The gate is bounded, so a stack of layers grows only linearly far from the training set.
    """

    def __init__(self, width: int, hidden: int, grid_size: tuple[int, int], modes: int) -> None:
        super().__init__()
        self.spectral = CosineConv2d(width, grid_size, modes)
        self.value = make_conv(width, hidden)
        self.gate = make_conv(width, hidden, 1)
        self.project = make_conv(hidden, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.spectral(x)
        return x + self.project(self.value(x) * self.gate(x).tanh())


class PatchFNO(nn.Module):
    """A Fourier neural operator on patches, with a pixel shuffle back to the grid."""

    def __init__(
        self,
        field_shape: Shape,
        out_channels: int,
        patch: int,
        width: int,
        hidden: int,
        modes: int,
        depth: int,
    ) -> None:
        super().__init__()
        self.field_shape, self.patch = field_shape, patch
        shape = compute_downsampled_shape(field_shape, width, patch)
        self.lift = nn.Conv2d(field_shape[0], width, patch, patch)
        self.position = nn.Parameter(torch.zeros(shape))
        self.layers = nn.Sequential(
            *(_GatedLayer(width, hidden, shape[1:], modes) for _ in range(depth))
        )
        self.project = init_to_zero(make_conv(width, out_channels * patch**2, 1))

    def forward(self, field: Tensor) -> Tensor:
        x = self.layers(self.lift(pad_to_multiple(field, self.patch)) + self.position)
        return crop_to_size(F.pixel_shuffle(self.project(x), self.patch), *self.field_shape[1:])


class Surrogate(nn.Module):
    """Maps ln K to a positive state u, in physical units, where u(y + c) = e^(−c) u(y).

    The network takes y − mean(y) and returns ln(u / ū), where ū is the typical state at
    mean(y) = 0. So the scaling law is exact, and ū represents the boundary layer.
    """

    typical: Tensor  # ū
    field_gain: Tensor
    state_gain: Tensor

    def __init__(self, network: nn.Module, state_shape: tuple[int, ...]) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("typical", torch.ones(state_shape))
        self.register_buffer("field_gain", torch.tensor(1.0))
        self.register_buffer("state_gain", torch.tensor(1.0))

    def compute_loss(self, field: Tensor, state: Tensor) -> Tensor:
        return compute_mean_relative_error(self(field), state)

    def fit_normalization(self, fields: Tensor, states: Tensor) -> None:
        """Set ū and the input and output scaling from the pairs (`fields`, `states`)."""
        spatial_mean = _compute_spatial_mean(fields)
        log_states = states.log() + spatial_mean
        self.typical.copy_(log_states.mean(0).exp())
        self.field_gain.copy_(1 / (fields - spatial_mean).std())
        self.state_gain.copy_((log_states - log_states.mean(0)).std())

    def forward(self, field: Tensor) -> Tensor:
        spatial_mean = _compute_spatial_mean(field)
        log_ratio = self.state_gain * self.network((field - spatial_mean) * self.field_gain)
        return self.typical * (log_ratio - spatial_mean).exp()


def _compute_spatial_mean(field: Tensor) -> Tensor:
    return field.mean(dim=(1, 2, 3), keepdim=True)


def compute_mean_relative_error(estimate: Tensor, truth: Tensor) -> Tensor:
    """Return ‖estimate − truth‖ / ‖truth‖, averaged over the batch."""
    return ((estimate - truth).flatten(1).norm(dim=1) / truth.flatten(1).norm(dim=1)).mean()
