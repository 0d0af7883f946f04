"""The trained autoencoder of raster fields, applied to a site's cells."""

import torch
from torch import Tensor, nn

from ..networks.autoencoder import Autoencoder
from ..networks.cells import RasterToCells
from ..networks.linear import LinearAutoencoder
from ..networks.saturation import FaciesSaturation
from ..priors.cells import CellPrior


class CellDecoder(nn.Module):
    """A decoder of raster fields, followed by `CellPrior.to_cells`."""

    offset: Tensor | None
    scale: Tensor | None

    def __init__(self, decoder: nn.Module, prior: CellPrior) -> None:
        super().__init__()
        self.decoder, self.to_cells = decoder, RasterToCells(prior.raster)
        self.min_value = prior.min_raster_value
        for name, array in ("offset", prior.offset), ("scale", prior.scale):
            self.register_buffer(name, None if array is None else torch.tensor(array).float())

    def forward(self, z: Tensor) -> Tensor:
        field = self.to_cells(self.decoder(z))
        field = field if self.min_value is None else field.clamp(min=self.min_value)
        field = field if self.scale is None else field * self.scale
        return field if self.offset is None else field + self.offset


class CellAutoencoder(nn.Module):
    """An autoencoder of raster fields, as one of fields on the cells.

    If there are two `saturated_facies`, the decoder draws its fields towards those values.
    """

    def __init__(
        self,
        autoencoder: Autoencoder | LinearAutoencoder,
        prior: CellPrior,
        saturated_facies: tuple[float, ...] = (),
    ) -> None:
        super().__init__()
        self.autoencoder, self.prior = autoencoder, prior
        decoder: nn.Module = autoencoder.decoder
        if len(saturated_facies) == 2 and prior.offset is None and prior.scale is None:
            decoder = nn.Sequential(decoder, FaciesSaturation(*sorted(saturated_facies)))
        self.decoder = decoder if prior.is_identity else CellDecoder(decoder, prior)

    def encode(self, field: Tensor) -> Tensor:
        """Return the mean latent of each `field`."""
        raster_field = torch.from_numpy(self.prior.to_raster(field.numpy())).float()
        return self.autoencoder.encode(raster_field)[0]

    def forward(self, field: Tensor) -> Tensor:
        return self.decoder(self.encode(field))
