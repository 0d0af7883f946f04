"""Network sizes. Each preset is a table of the configuration and builds its networks.

A network's module is imported when it is built, so that a configuration loads without PyTorch.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, Struct

from ldps_engine.model.constraints import Count

from .shapes import Shape, compute_downsampled_shape

if TYPE_CHECKING:
    from torch import nn

    from .linear import LinearDecoder

NonNegativeInt = Annotated[int, Meta(ge=0)]
Widths = Annotated[tuple[Count, ...], Meta(min_length=1)]


class _Preset(Struct, frozen=True, forbid_unknown_fields=True, tag_field="preset"):
    pass


class CompactAutoencoder(_Preset, tag="compact", frozen=True):
    channels: Count = 4
    patch: Count = 8
    width: Count = 32
    blocks: NonNegativeInt = 1

    def get_latent_shape(self, field_shape: Shape) -> Shape:
        return compute_downsampled_shape(field_shape, self.channels, self.patch)

    def build_encoder(self, field_shape: Shape) -> nn.Module:
        from .autoencoder import PatchEncoder

        return PatchEncoder(field_shape, self.channels, self.patch, self.width, self.blocks)

    def build_decoder(self, field_shape: Shape) -> nn.Module:
        from .autoencoder import PatchDecoder

        return PatchDecoder(field_shape, self.channels, self.patch, self.width, self.blocks)


class FaciesAutoencoder(CompactAutoencoder, tag="facies", frozen=True):
    def build_decoder(self, field_shape: Shape) -> nn.Module:
        from .autoencoder import FaciesDecoder

        return FaciesDecoder(field_shape, self.channels, self.patch, self.width, self.blocks)


class PaperAutoencoder(_Preset, tag="paper", frozen=True):
    channels: Count = 4
    widths: Widths = (128, 128, 64, 32)
    blocks: NonNegativeInt = 3
    groups: NonNegativeInt = 8

    def get_latent_shape(self, field_shape: Shape) -> Shape:
        return compute_downsampled_shape(field_shape, self.channels, 2 ** (len(self.widths) - 1))

    def build_encoder(self, field_shape: Shape) -> nn.Module:
        from .autoencoder import ConvEncoder

        return ConvEncoder(field_shape, self.channels, self.widths, self.blocks, self.groups)

    def build_decoder(self, field_shape: Shape) -> nn.Module:
        from .autoencoder import ConvDecoder

        return ConvDecoder(field_shape, self.channels, self.widths, self.blocks, self.groups)


class LinearPreset(_Preset, tag="linear", frozen=True):
    """`modes` and `coupled` are counts along (y, x), and are clipped to the grid's size."""

    modes: tuple[Count, Count] = (512, 512)
    coupled: tuple[Count, Count] = (32, 32)

    def get_latent_shape(self, field_shape: Shape) -> Shape:
        return (
            field_shape[0],
            min(self.modes[0], field_shape[1]),
            min(self.modes[1], field_shape[2]),
        )

    def get_coupled_size(self, field_shape: Shape) -> tuple[int, int]:
        _, rows, columns = self.get_latent_shape(field_shape)
        return min(self.coupled[0], rows), min(self.coupled[1], columns)

    def build_decoder(self, field_shape: Shape) -> LinearDecoder:
        from .linear import LinearDecoder

        return LinearDecoder(
            field_shape, self.get_latent_shape(field_shape)[1:], self.get_coupled_size(field_shape)
        )


class ExactDenoiser(_Preset, tag="exact", frozen=True):
    def build(self, latent_shape: Shape, rank: int = 0) -> nn.Module:
        from .linear import WhiteDenoiser

        return WhiteDenoiser()


class CompactDenoiser(_Preset, tag="compact", frozen=True):
    widths: Widths = (16, 16)
    groups: NonNegativeInt = 0
    attention: bool = False

    def build(self, latent_shape: Shape, rank: int) -> nn.Module:
        from .denoiser import GaussianDenoiser

        return GaussianDenoiser(latent_shape, rank, self.widths, self.groups, self.attention)


class MixturePreset(CompactDenoiser, tag="mixture", frozen=True):
    widths: Widths = (32, 32, 48)

    def build(self, latent_shape: Shape, rank: int) -> nn.Module:
        """Return the denoiser of one non-Gaussian family."""
        from .mixture import FamilyDenoiser

        return FamilyDenoiser(latent_shape, rank, self.widths, self.groups, self.attention)


class PaperDenoiser(_Preset, tag="paper", frozen=True):
    widths: Widths = (64, 128, 256)
    groups: NonNegativeInt = 8
    attention: bool = False

    def build(self, latent_shape: Shape, rank: int = 0) -> nn.Module:
        """Return a plain UNet. It has no Gaussian term, so `rank` is ignored."""
        from .denoiser import UNet

        return UNet(latent_shape[0], latent_shape[0], self.widths, self.groups, self.attention)


class CompactSurrogate(_Preset, tag="compact", frozen=True):
    patch: Count = 8
    width: Count = 32
    hidden: Count = 64
    modes: Count = 8
    depth: Count = 4

    def build(self, field_shape: Shape, out_channels: int = 1) -> nn.Module:
        from .surrogate import PatchFNO

        return PatchFNO(
            field_shape, out_channels, self.patch, self.width, self.hidden, self.modes, self.depth
        )


class PaperSurrogate(_Preset, tag="paper", frozen=True):
    width: Count = 32
    modes: Count = 16
    depth: Count = 4
    projection: Count = 128

    def build(self, field_shape: Shape, out_channels: int = 1) -> nn.Module:
        from .surrogate import FNO

        return FNO(field_shape, out_channels, self.width, self.modes, self.depth, self.projection)


class CompactViT(_Preset, tag="vit", frozen=True):
    patch: Count = 8
    width: Count = 64
    heads: Count = 4
    hidden: Count = 128
    depth: Count = 3

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise ValueError(
                f"`width` is {self.width}; expected a multiple of `heads` ({self.heads})"
            )

    def get_max_tensor_size(self, field_shape: Shape) -> int:
        """Return the element count of the largest activation on a grid of `field_shape`."""
        _, rows, columns = compute_downsampled_shape(field_shape, 1, self.patch)
        return rows * columns * max(self.heads * rows * columns, 3 * self.width, self.hidden)

    def build(self, field_shape: Shape, out_channels: int = 1) -> nn.Module:
        from .vit import ViT

        return ViT(
            field_shape, out_channels, self.patch, self.width, self.heads, self.hidden, self.depth
        )


class PaperViT(CompactViT, tag="paper-vit", frozen=True):
    width: Count = 288
    heads: Count = 6
    hidden: Count = 1152
    depth: Count = 6


class CompactDeepONet(_Preset, tag="deeponet", frozen=True):
    patch: Count = 8
    channels: Count = 8
    width: Count = 128
    depth: Count = 2
    basis: Count = 64

    def get_max_tensor_size(self, field_shape: Shape) -> int:
        return field_shape[1] * field_shape[2] * max(self.width, self.basis)

    def build(self, field_shape: Shape, out_channels: int = 1) -> nn.Module:
        from .deeponet import DeepONet

        sizes = self.patch, self.channels, self.width, self.depth, self.basis
        return DeepONet(field_shape, out_channels, *sizes)


class PaperDeepONet(CompactDeepONet, tag="paper-deeponet", frozen=True):
    patch: Count = 4
    channels: Count = 32
    width: Count = 256
    depth: Count = 4
    basis: Count = 256


SurrogatePreset = (
    CompactSurrogate | PaperSurrogate | CompactViT | PaperViT | CompactDeepONet | PaperDeepONet
)
