"""A vision transformer as a surrogate: maps patches of the field to patches of the state."""

from torch import Tensor, nn
from torch.nn import functional as F

from .layers import compute_fourier_features, crop_to_size, init_to_zero, pad_to_multiple
from .shapes import Shape, compute_downsampled_shape

POSITION_FREQUENCY_COUNT = 4  # along each axis


class _TransformerBlock(nn.Module):
    """A pre-norm transformer block: self-attention and an MLP, each with a residual connection."""

    def __init__(self, width: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.project = nn.Linear(width, width)
        self.perceptron = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        qkv = self.qkv(x).unflatten(2, (3 * self.heads, -1)).transpose(1, 2).chunk(3, dim=1)
        x = x + self.project(F.scaled_dot_product_attention(*qkv).transpose(1, 2).flatten(2))
        return x + self.perceptron(x)


class ViT(nn.Module):
    """A vision transformer with a linear output layer for each patch.

    The position embeddings are initialised from Fourier features, so they encode distance from the
    first step. No normalisation precedes the last layer, as it would remove the state's amplitude.
    """

    def __init__(
        self,
        field_shape: Shape,
        out_channels: int,
        patch: int,
        width: int,
        heads: int,
        hidden: int,
        depth: int,
    ) -> None:
        super().__init__()
        self.field_shape, self.patch = field_shape, patch
        self.patch_grid_size = compute_downsampled_shape(field_shape, width, patch)[1:]
        self.lift = nn.Conv2d(field_shape[0], width, patch, patch)
        features = compute_fourier_features(*self.patch_grid_size, POSITION_FREQUENCY_COUNT)
        self.position = nn.Parameter(nn.Linear(features.shape[1], width)(features).detach())
        self.blocks = nn.Sequential(
            *(_TransformerBlock(width, heads, hidden) for _ in range(depth))
        )
        self.project = init_to_zero(nn.Linear(width, out_channels * patch**2))

    def forward(self, field: Tensor) -> Tensor:
        tokens = self.lift(pad_to_multiple(field, self.patch)).flatten(2).transpose(1, 2)
        pixels = self.project(self.blocks(tokens + self.position))
        state = F.pixel_shuffle(
            pixels.transpose(1, 2).unflatten(2, self.patch_grid_size), self.patch
        )
        return crop_to_size(state, *self.field_shape[1:])
