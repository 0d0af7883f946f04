"""Building blocks that the networks share."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def make_conv(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1
) -> nn.Conv2d:
    """Return a convolution whose zero padding preserves the size at `stride` 1."""
    return nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding=kernel_size // 2)


def init_to_zero[Layer: nn.Module](layer: Layer) -> Layer:
    """Zero the parameters of `layer` and return it, so that its branch initially outputs zero."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def make_group_norm(channels: int, groups: int) -> nn.Module:
    """Return a GroupNorm with gcd(`groups`, `channels`) groups, or the identity for `groups` 0."""
    return nn.GroupNorm(math.gcd(groups, channels), channels) if groups else nn.Identity()


def crop_to_size(x: Tensor, rows: int, columns: int) -> Tensor:
    return x if x.shape[-2:] == (rows, columns) else x[..., :rows, :columns]


def pad_to_multiple(x: Tensor, multiple: int) -> Tensor:
    """Repeat the last row and column of `x` until both sides are divisible by `multiple`."""
    rows, columns = (-int(size) % multiple for size in x.shape[-2:])
    return F.pad(x, (0, columns, 0, rows), mode="replicate") if rows or columns else x


def compute_cosine_basis(mode_count: int, cell_count: int) -> Tensor:
    """Return the first `mode_count` rows of the orthonormal DCT-II matrix of size `cell_count`."""
    angles = (torch.arange(cell_count) + 0.5) * math.pi / cell_count
    return F.normalize(torch.outer(torch.arange(mode_count), angles).cos(), dim=1)


def compute_fourier_features(
    rows: int, columns: int, frequency_count: int, device: torch.device | None = None
) -> Tensor:
    """Return the positional encoding (rows · columns, 4 · frequency_count) of the cell centres.

    It is sin(kπx) and cos(kπx) for k = 1 to `frequency_count` and both coordinates x in (0, 1).
    """
    centres = ((torch.arange(side, device=device) + 0.5) / side for side in (rows, columns))
    positions = torch.stack(torch.meshgrid(*centres, indexing="ij"), dim=-1).reshape(-1, 2, 1)
    phase = (positions * math.pi * torch.arange(1, frequency_count + 1, device=device)).flatten(1)
    return torch.cat([phase.sin(), phase.cos()], dim=1)


class ResidualBlock(nn.Module):
    """Two stages of normalisation, SiLU and 3×3 convolution, with a skip connection.

    If `embedding_size` is positive, a projection of the embedding is added between the stages.
    """

    def __init__(
        self, in_channels: int, out_channels: int, groups: int, embedding_size: int = 0
    ) -> None:
        super().__init__()

        def make_stage(channels: int) -> nn.Sequential:
            norm = make_group_norm(channels, groups)
            return nn.Sequential(norm, nn.SiLU(), make_conv(channels, out_channels))

        self.first = make_stage(in_channels)
        self.shift = nn.Linear(embedding_size, out_channels) if embedding_size else None
        self.second = make_stage(out_channels)
        self.skip = (
            nn.Identity()
            if in_channels == out_channels
            else make_conv(in_channels, out_channels, 1)
        )

    def forward(self, x: Tensor, embedding: Tensor | None = None) -> Tensor:
        hidden = self.first(x)
        if self.shift is not None:
            hidden = hidden + self.shift(embedding)[:, :, None, None]
        return self.skip(x) + self.second(hidden)


class Attention(nn.Module):
    """Single-head self-attention over all cells, with a residual connection."""

    def __init__(self, channels: int, groups: int) -> None:
        super().__init__()
        self.norm = make_group_norm(channels, groups)
        self.qkv = make_conv(channels, 3 * channels, 1)
        self.project = make_conv(channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        tokens = self.qkv(self.norm(x)).flatten(2).transpose(1, 2)[:, None]
        attended = F.scaled_dot_product_attention(*tokens.chunk(3, dim=-1))
        return x + self.project(attended[:, 0].transpose(1, 2).reshape(x.shape))
