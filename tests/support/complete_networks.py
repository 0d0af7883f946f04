"""Small complete networks, written as third-party PyTorch code typically is."""

import math

import torch
from torch import nn
from torch.nn import functional as F


def mix_channels(x, weight):
    return torch.einsum("bixy,ioxy->boxy", x, weight)


def multiply_complex(real, imag, weight):
    """Mix channels per mode on (`real`, `imag`) pairs, because a complex einsum does not export."""
    return mix_channels(real, weight[..., 0]) - mix_channels(imag, weight[..., 1]), mix_channels(
        real, weight[..., 1]
    ) + mix_channels(imag, weight[..., 0])


class FourierLayer(nn.Module):
    """A Fourier layer. `variant` selects how the two corners are written to the full spectrum."""

    def __init__(self, width, modes, variant):
        super().__init__()
        self.modes, self.variant = modes, variant
        self.low = nn.Parameter(torch.randn(width, width, modes, modes, 2) / width)
        self.high = nn.Parameter(torch.randn(width, width, modes, modes, 2) / width)

    def forward(self, x):
        modes, (batch_size, channels, height, width) = self.modes, x.shape
        spectrum = torch.fft.rfft2(x)
        if self.variant == "separate":  # the real and imaginary parts never share a tensor
            real = x.new_zeros(batch_size, channels, height, width // 2 + 1)
            imag = x.new_zeros(batch_size, channels, height, width // 2 + 1)
            for rows, weight in ((slice(modes), self.low), (slice(-modes, None), self.high)):
                parts = spectrum.real[:, :, rows, :modes], spectrum.imag[:, :, rows, :modes]
                real[:, :, rows, :modes], imag[:, :, rows, :modes] = multiply_complex(
                    *parts, weight
                )
            return torch.fft.irfft2(torch.complex(real, imag), s=(height, width))
        if self.variant == "concat":
            corners = [
                torch.view_as_real(spectrum[:, :, rows, :modes])
                for rows in (slice(modes), slice(-modes, height))
            ]
        else:
            corners = [
                torch.view_as_real(spectrum)[:, :, rows, :modes]
                for rows in (slice(modes), slice(-modes, height))
            ]
        low, high = (
            torch.stack(multiply_complex(corner[..., 0], corner[..., 1], weight), -1)
            for corner, weight in zip(corners, (self.low, self.high), strict=True)
        )
        if self.variant == "assign":
            out = x.new_zeros(batch_size, channels, height, width // 2 + 1, 2)
            out[:, :, :modes, :modes] = low
            out[:, :, -modes:, :modes] = high
        elif self.variant == "pad":
            out = F.pad(low, (0, 0, 0, width // 2 + 1 - modes, 0, height - modes))
            out = out + F.pad(high, (0, 0, 0, width // 2 + 1 - modes, height - modes, 0))
        else:
            out = torch.cat(
                [low, x.new_zeros(batch_size, channels, height - 2 * modes, modes, 2), high], 2
            )
            out = F.pad(out, (0, 0, 0, width // 2 + 1 - modes))
        return torch.fft.irfft2(torch.view_as_complex(out), s=(height, width))


class FNO(nn.Module):
    def __init__(self, width=4, modes=3, layers=2, hidden=6, variant="assign"):
        super().__init__()
        self.lift = nn.Linear(3, width)
        self.spectral = nn.ModuleList(FourierLayer(width, modes, variant) for _ in range(layers))
        self.local = nn.ModuleList(nn.Conv2d(width, width, 1) for _ in range(layers))
        self.project = nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, 1))

    def forward(self, x):
        batch_size, _, height, width = x.shape
        rows = (
            torch.linspace(0, 1, height)
            .reshape(1, 1, height, 1)
            .expand(batch_size, 1, height, width)
        )
        columns = (
            torch.linspace(0, 1, width).reshape(1, 1, 1, width).expand(batch_size, 1, height, width)
        )
        x = self.lift(torch.cat([x, rows, columns], 1).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        for spectral, local in zip(self.spectral, self.local, strict=True):
            x = F.gelu(spectral(x) + local(x))
        return self.project(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class ResidualBlock(nn.Module):
    def __init__(self, input_channels, output_channels, embedding=0):
        super().__init__()
        self.first = nn.Sequential(
            nn.GroupNorm(2, input_channels),
            nn.SiLU(),
            nn.Conv2d(input_channels, output_channels, 3, padding=1),
        )
        self.second = nn.Sequential(
            nn.GroupNorm(2, output_channels),
            nn.SiLU(),
            nn.Conv2d(output_channels, output_channels, 3, padding=1),
        )
        self.skip = (
            nn.Conv2d(input_channels, output_channels, 1)
            if input_channels != output_channels
            else nn.Identity()
        )
        self.time_projection = nn.Linear(embedding, output_channels) if embedding else None

    def forward(self, x, embedding=None):
        hidden = self.first(x)
        if self.time_projection is not None:
            hidden = hidden + self.time_projection(F.silu(embedding))[:, :, None, None]
        return self.second(hidden) + self.skip(x)


class SelfAttention(nn.Module):
    def __init__(self, width, heads=2):
        super().__init__()
        self.heads = heads
        self.norm = nn.GroupNorm(2, width)
        self.qkv = nn.Conv2d(width, 3 * width, 1)
        self.out = nn.Conv2d(width, width, 1)

    def forward(self, x):
        batch_size, channels, height, width = x.shape
        qkv = self.qkv(self.norm(x)).reshape(
            batch_size, 3 * self.heads, channels // self.heads, height * width
        )
        query, key, value = qkv.transpose(2, 3).chunk(3, 1)
        mixed = F.scaled_dot_product_attention(query, key, value)
        return x + self.out(mixed.transpose(2, 3).reshape(batch_size, channels, height, width))


class UNet(nn.Module):
    def __init__(self, channels=3, width=6):
        super().__init__()
        self.width = width
        self.time_projection = nn.Sequential(
            nn.Linear(2 * width, width), nn.SiLU(), nn.Linear(width, width)
        )
        self.stem = nn.Conv2d(channels, width, 3, padding=1)
        self.fine = ResidualBlock(width, width, width)
        self.down = nn.Conv2d(width, 2 * width, 3, stride=2)
        self.coarse = ResidualBlock(2 * width, 2 * width, width)
        self.attention = SelfAttention(2 * width)
        self.up = nn.ConvTranspose2d(2 * width, width, 4, stride=2, padding=1)
        self.merge = ResidualBlock(2 * width, width, width)
        self.head = nn.Conv2d(width, channels, 3, padding=1)

    def forward(self, z, t):
        angles = t[:, None] * torch.exp(-math.log(1e4) * torch.arange(self.width) / self.width)
        embedding = self.time_projection(torch.cat([angles.sin(), angles.cos()], 1))
        fine = self.fine(self.stem(z), embedding)
        coarse = self.coarse(self.down(F.pad(fine, (0, 1, 0, 1))), embedding)
        merged = torch.cat([self.up(self.attention(coarse)), fine], 1)
        return self.head(self.merge(merged, embedding))


def build_decoder(channels=3, width=6):
    return nn.Sequential(
        nn.Conv2d(channels, width, 3, padding=1),
        ResidualBlock(width, width),
        nn.Upsample(scale_factor=2),
        nn.Conv2d(width, width, 3, padding=1),
        ResidualBlock(width, 4),
        nn.PixelShuffle(2),
    )


class ViT(nn.Module):
    def __init__(self, tokens, width=8, patch=2):
        super().__init__()
        self.patch = patch
        self.embed = nn.Conv2d(1, width, patch, stride=patch)
        self.position = nn.Parameter(torch.randn(1, tokens + 1, width))
        self.token = nn.Parameter(torch.randn(1, 1, width))
        self.block = nn.TransformerEncoderLayer(
            width, 2, 2 * width, activation="gelu", batch_first=True, norm_first=True
        )
        self.head = nn.Linear(width, patch * patch)

    def forward(self, x):
        patches = self.embed(x)
        batch_size, _, height, width = patches.shape
        tokens = torch.cat(
            [self.token.expand(batch_size, -1, -1), patches.flatten(2).transpose(1, 2)], 1
        )
        pixels = self.head(self.block(tokens + self.position)[:, 1:])
        return F.pixel_shuffle(
            pixels.transpose(1, 2).reshape(batch_size, -1, height, width), self.patch
        )


class DeepONet(nn.Module):
    def __init__(self, cells, width=7):
        super().__init__()
        self.branch = nn.Sequential(nn.Linear(cells, width), nn.Tanh(), nn.Linear(width, width))
        self.trunk = nn.Sequential(nn.Linear(2, width), nn.Tanh(), nn.Linear(width, width))
        self.register_buffer("points", torch.rand(cells, 2))

    def forward(self, x):
        values = torch.einsum("bk,pk->bp", self.branch(x.flatten(1)), self.trunk(self.points))
        return values.view_as(x)
