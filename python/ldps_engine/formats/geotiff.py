"""GeoTIFF rasters. A rotated regular grid keeps its cells, under a rotated geotransform."""

from collections.abc import Mapping
from itertools import count, product

import numpy as np
from numpy.typing import NDArray

from ..core.file_kinds import GEOTIFF_MARKER
from .georeference import get_georeference
from .raster import Raster


def encode_geotiff(
    fields: Mapping[str, NDArray[np.floating]], raster: Raster, tags: Mapping[str, str]
) -> bytes:
    """Encode a float32 GeoTIFF with a band for each layer of each field, in order. NaN is nodata.

    `fields` maps a band description to an array (layers, ny, nx) on the grid of `raster`. Each
    level of stacked cells counts as a layer. `tags` become the file's metadata.
    """
    import rasterio

    crs = get_georeference(raster.grid).crs
    level_count, height, width = raster.cells.shape
    profile = {
        "driver": "GTiff",
        "width": width,
        "height": height,
        "count": level_count * sum(map(len, fields.values())),
        "dtype": "float32",
        "nodata": np.nan,
        "crs": None if crs is None else crs.to_wkt(),
        "transform": rasterio.Affine.from_gdal(*raster.transform),
        "compress": "deflate",
        "interleave": "band",
        "bigtiff": "if_safer",
    }
    with rasterio.MemoryFile() as memory:
        with memory.open(**profile) as file:
            file.update_tags(TIFFTAG_SOFTWARE=GEOTIFF_MARKER, **tags)
            bands = count(1)
            for name, field in fields.items():
                layers = list(product(field, range(level_count)))
                for layer, (values, level) in enumerate(layers, start=1):
                    file.write(raster.sample_layer(values, level), band := next(bands))
                    suffix = f", layer {layer}" if len(layers) > 1 else ""
                    file.set_band_description(band, name + suffix)
        return bytes(memory.read())
