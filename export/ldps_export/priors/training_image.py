"""Windows of a training image, with a K for each of its facies."""

from pathlib import Path
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from ldps_engine.errors import InputError
from ldps_engine.formats import FirstRow, read_fields
from ldps_engine.model.constraints import Count, Positive
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Field

from ..core.toml_file import prefix_errors
from .base import (
    LN_K,
    Array,
    Axis,
    BasePrior,
    FieldSampler,
    Mask,
    Split,
    list_mirror_symmetries,
    mirror_field,
)

Pixel = Annotated[int, Meta(ge=0)]

MIN_WINDOWS = 100  # in the training split


class Region(Struct, frozen=True, forbid_unknown_fields=True):
    """Half-open pixel ranges [start, stop), counted from the image's south-west corner."""

    x: tuple[Pixel, Pixel]
    y: tuple[Pixel, Pixel]


class TrainingImagePrior(BasePrior, tag="training_image", frozen=True):
    """One pixel is one cell. No two of the three splits share a pixel."""

    path: Path
    k: Annotated[dict[str, Positive], Meta(min_length=2)]  # by facies code
    mirror: tuple[Axis, ...] = ()  # axes along which the image may be reversed
    validation: Region | None = None
    test: Region | None = None
    variable: str | None = None
    cells: tuple[Count, Count, Count] | None = None  # nx, ny, nz, if the file has no dimensions
    first_row: FirstRow | None = None

    def __post_init__(self) -> None:
        if (self.validation is None) != (self.test is None):
            raise ValueError("give both `validation` and `test`, or neither")
        try:
            codes = {int(code) for code in self.k}
        except ValueError:
            codes = set()
        if len(codes) < len(self.k):
            raise ValueError("the keys of `k` are facies codes, such as k = { 0 = 0.1, 1 = 10.0 }")
        if len(set(self.k.values())) < 2:
            raise ValueError("`k` gives every facies the same K")

    def get_symmetries(self, grid: Grid) -> tuple[int, ...]:
        return list_mirror_symmetries(self.mirror)

    def get_facies(self, unknown: Field = LN_K) -> tuple[float, ...]:
        return tuple(unknown.from_k(sorted(set(self.k.values()))).tolist())

    def read_image(self, unknown: Field = LN_K) -> Array:
        """Read the image (layers, ny, nx), and map its facies to values of `unknown`."""
        shape = None if self.cells is None else self.cells[::-1]
        with prefix_errors("`prior.path`"):
            images = read_fields(self.path, shape, self.variable, self.first_row)
        if len(images) > 1:
            raise InputError(
                f"`prior.path` holds {len(images)} images, not one: if they are the layers of one, "
                "give its nx, ny and nz as `prior.cells`"
            )
        codes, code_indices = np.unique(images[0], return_inverse=True)
        k_by_code = {int(code): k for code, k in self.k.items()}
        if missing := [code for code in codes.tolist() if code not in k_by_code]:
            listed_codes = ", ".join(f"{code:g}" for code in missing[:5]) + ", …" * (
                len(missing) > 5
            )
            raise InputError(f"`prior.k` has no K for the image's facies {listed_codes}")
        if len(codes) < 2:
            raise InputError("`prior.path`: the image has one facies only")
        return unknown.from_k([k_by_code[code] for code in codes.tolist()])[code_indices]

    def _create_sampler(self, grid: Grid, unknown: Field, split: Split, mask: Mask) -> FieldSampler:
        image, symmetries = self.read_image(unknown), self.get_symmetries(grid)
        if any(
            pixel_count < cell_count
            for pixel_count, cell_count in zip(image.shape, grid.shape, strict=True)
        ):
            sizes = [" × ".join(map(str, shape[::-1])) for shape in (image.shape, grid.shape)]
            raise InputError(
                f"`prior.path`: the image has {sizes[0]} pixels, too few for {sizes[1]} cells"
            )
        rows, columns = self._find_window_corners(image.shape[1:], grid)[split]

        def draw(rng: np.random.Generator, _: int) -> Array:
            corner_index, top_layer = (
                rng.integers(len(rows)),
                rng.integers(len(image) - grid.layers + 1),
            )
            window = image[top_layer:, rows[corner_index] :, columns[corner_index] :][
                : grid.layers, : grid.ny, : grid.nx
            ]
            return mirror_field(window, symmetries[rng.integers(len(symmetries))])

        return draw

    def _find_window_corners(
        self, shape: tuple[int, ...], grid: Grid
    ) -> dict[str, tuple[np.ndarray, ...]]:
        """Return, per split, the rows and columns at which a window for `grid` may start."""
        regions = self._get_regions(shape, grid)
        y, x = np.ogrid[: shape[0] - grid.ny + 1, : shape[1] - grid.nx + 1]
        corners, is_training_corner = {}, np.ones((y.size, x.size), bool)
        for name, region in regions.items():
            (west, east), (south, north) = region.x, region.y
            if east > shape[1] or north > shape[0]:
                raise InputError(f"`prior.{name}` leaves the {shape[1]} × {shape[0]} image")
            inside = (x >= west) & (x + grid.nx <= east) & (y >= south) & (y + grid.ny <= north)
            if not inside.any():
                raise InputError(f"`prior.{name}` must be at least {grid.nx} × {grid.ny} pixels")
            if (inside & ~is_training_corner).any():
                raise InputError("`prior.validation` and `prior.test` overlap")
            corners[name] = inside.nonzero()
            is_training_corner &= (
                (x + grid.nx <= west) | (x >= east) | (y + grid.ny <= south) | (y >= north)
            )
        if is_training_corner.sum() < MIN_WINDOWS:
            raise InputError(
                f"`prior.path`: beside the validation and test regions the image has room for "
                f"{is_training_corner.sum()} windows of {grid.nx} × {grid.ny} pixels, "
                f"and training needs {MIN_WINDOWS}: use a larger image or fewer cells"
            )
        return corners | {"train": is_training_corner.nonzero()}

    def _get_regions(self, shape: tuple[int, ...], grid: Grid) -> dict[str, Region]:
        """Return the held-out regions: by default, the halves of the image's eastern strip."""
        if self.validation and self.test:
            return {"validation": self.validation, "test": self.test}
        height, width = shape
        if height < 2 * grid.ny:
            raise InputError(
                f"`prior.path`: the image is less than twice as high as the grid ({grid.ny} "
                "cells), so set the regions `prior.validation` and `prior.test`"
            )
        strip = width - max(grid.nx, width // 5), width
        halves = {"validation": (0, height // 2), "test": (height // 2, height)}
        return {name: Region(strip, rows) for name, rows in halves.items()}
