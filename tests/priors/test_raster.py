"""The raster of an irregular grid, and priors on it."""

import numpy as np
import pytest
import torch

from ldps_engine import InputError
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Field
from ldps_engine.model.mesh import Mesh
from ldps_export.core.raster import MIN_PIXEL_BUDGET, PIXELS_PER_CELL, build_raster
from ldps_export.networks.cells import CellsToRaster, RasterToCells
from ldps_export.priors import StackPrior, VariogramPrior
from ldps_export.priors.cells import build_cell_prior
from ldps_export.training.cell_autoencoder import CellDecoder


def make_rectilinear_grid(seed):
    rng = np.random.default_rng(seed)
    widths, heights = rng.uniform(10, 40, 7), rng.uniform(10, 60, 5)
    return Grid(
        *(7, 5, widths.mean(), heights.mean(), 2, (5e5, 4e6), 25.0),
        column_widths=tuple(widths.tolist()),
        row_heights=tuple(heights.tolist()),
    )


def make_mesh_grid(seed, level_count=1):
    """A jittered lattice of 8 × 4 centres, turned by 30°."""
    rng = np.random.default_rng(seed)
    column, row = np.indices((8, 4)).reshape(2, -1) + rng.uniform(-0.15, 0.15, (2, 32))
    points = np.tile(20 * (column + 1j * row) * np.exp(1j * np.pi / 6), level_count)
    levels = tuple(np.repeat(range(level_count), 32).tolist()) if level_count > 1 else ()
    mesh = Mesh(tuple(points.real.tolist()), tuple(points.imag.tolist()), levels=levels)
    return Grid(len(points), 1, 20, 20, 1 if levels else 2, mesh=mesh)


GRIDS = [
    *map(make_rectilinear_grid, range(3)),
    *map(make_mesh_grid, range(3)),
    make_mesh_grid(3, level_count=3),
]


@pytest.mark.parametrize("grid", GRIDS)
def test_a_round_trip_through_the_raster_keeps_cells_that_have_their_own_pixel(grid):
    raster = build_raster(grid)
    values = np.random.default_rng(0).standard_normal((3, *grid.shape))
    is_alone = np.bincount(raster.cell_pixels)[raster.cell_pixels] == 1
    assert is_alone.mean() > 0.9
    is_alone = is_alone.reshape(grid.shape[1:])
    restored = raster.to_cells(raster.to_raster(values))
    np.testing.assert_array_equal(restored[..., is_alone], values[..., is_alone])
    pixels = CellsToRaster(raster)(torch.tensor(values))
    np.testing.assert_array_equal(pixels, raster.to_raster(values))
    np.testing.assert_array_equal(RasterToCells(raster)(pixels), restored)


@pytest.mark.parametrize("grid", GRIDS)
def test_interpolation_reproduces_a_linear_function(grid):
    raster = build_raster(grid)

    def evaluate_plane(source):
        x, y = source.compute_cell_centers()
        return np.broadcast_to(x - grid.origin[0] - 2 * (y - grid.origin[1]), source.shape)

    actual = RasterToCells(raster, interpolate=True)(
        torch.tensor(evaluate_plane(raster.grid))[None]
    )
    errors = np.abs(actual[0].numpy() - evaluate_plane(grid))
    assert np.median(errors) < 1e-4 and errors.max() < 1  # the edge is extended by a constant


def test_a_strongly_refined_grid_stays_within_the_pixel_budget():
    sizes = tuple(np.geomspace(0.01, 1000, 100).tolist())
    grid = Grid(100, 100, np.mean(sizes), np.mean(sizes), column_widths=sizes, row_heights=sizes)
    assert MIN_PIXEL_BUDGET < build_raster(grid).mask.size <= PIXELS_PER_CELL * 100**2


def make_grid_with_narrow_columns():
    """Columns 4 to 6 share a pixel."""
    widths = 100.0, 100.0, 100.0, 90.0, 0.01, 0.01, 0.01, 100.0
    return Grid(8, 4, np.mean(widths), 100, 2, column_widths=widths)


def test_a_pixel_represents_the_cell_that_is_active_in_most_layers():
    grid = make_grid_with_narrow_columns()
    for column in 4, 5, 6:
        mask = np.ones(grid.shape, bool)
        mask[0, :, 4:7] = False
        mask[0, :, column] = True
        raster = build_raster(grid, mask)
        assert len(set(raster.cell_pixels[4:7])) == 1
        assert raster.to_cells(raster.mask)[mask].all()


@pytest.mark.parametrize("transform", ["ln", "linear"])
@pytest.mark.parametrize("fault_column", [4, 5, 6])
def test_a_stack_keeps_a_fault_that_is_narrower_than_a_pixel(tmp_path, transform, fault_column):
    grid, unknown = make_grid_with_narrow_columns(), Field(transform)
    rng = np.random.default_rng(0)
    stack = rng.normal(0, 1, (80, 2, 4, 1)) + rng.normal(0, 0.05, (80, *grid.shape))
    stack[..., fault_column] -= 9
    np.save(tmp_path / "stack.npy", stack)
    prior = StackPrior(tmp_path / "stack.npy", "ln")
    cell_prior = build_cell_prior(prior, build_raster(grid), unknown, None)
    restored = cell_prior.to_cells(cell_prior.to_raster(unknown.from_k(np.exp(stack))))
    np.testing.assert_allclose(np.log(unknown.to_k(restored)), stack, atol=0.4)


@pytest.mark.parametrize("grid", [GRIDS[0], GRIDS[3]])
@pytest.mark.parametrize("transform", ["ln", "log10", "linear"])
def test_the_variogram_holds_between_cells_around_the_simulation_k(grid, transform):
    unknown, rng = Field(transform), np.random.default_rng(1)
    lengths, sds = (50.0, 150.0), (0.5, 1.0)
    prior = VariogramPrior(model="exponential", length=lengths, sd_ln=sds, mean="model")
    k = rng.lognormal(0, 2, grid.shape)
    cell_prior = build_cell_prior(prior, build_raster(grid), unknown, unknown.from_k(k))
    draw = cell_prior.create_sampler("train")
    anomalies = np.log(unknown.to_k([draw(rng, i) for i in range(1200)]) / k).reshape(1200, 2, -1)
    x, y = (centers.ravel() for centers in grid.compute_cell_centers())
    distances = np.hypot(x - x[:, None], y - y[:, None])
    for layer, (length, sd) in enumerate(zip(lengths, sds, strict=True)):
        moments = anomalies[:, layer].T @ anomalies[:, layer] / 1200 / sd**2
        assert np.sqrt(np.mean((moments - np.exp(-distances / length)) ** 2)) < 0.06


def test_layers_of_different_lengths_keep_their_correlation_and_variance():
    prior = VariogramPrior(
        model="exponential", length=(4.0, 5.0), sd_ln=1, geometric_mean=1, layer_correlation=0.6
    )
    draw, rng = prior.create_sampler(Grid(12, 10, 1, 1, 2)), np.random.default_rng(0)
    layers = np.stack([draw(rng, i) for i in range(600)], axis=1).reshape(2, -1)
    np.testing.assert_allclose(np.cov(layers), [[1, 0.6], [0.6, 1]], atol=0.06)


def test_invalid_per_layer_values_and_means_are_rejected():
    grid = Grid(12, 10, 1, 1, 3)
    with pytest.raises(InputError, match=r"`prior.sd_ln` has 2 values"):
        VariogramPrior(model="cubic", length=4, sd_ln=(1, 2), geometric_mean=1).create_sampler(grid)
    with pytest.raises(ValueError, match="give one of `geometric_mean`"):
        VariogramPrior(model="cubic", length=4, sd_ln=1, geometric_mean=1, mean="model")
    prior = VariogramPrior(model="cubic", length=4, sd_ln=1, mean="model")
    with pytest.raises(InputError, match="needs a MODFLOW simulation"):
        build_cell_prior(prior, build_raster(grid), Field(), None)


def test_a_networks_linear_k_is_positive_around_the_models_k():
    grid, model_k = make_rectilinear_grid(0), 1e-5
    variogram = VariogramPrior(model="exponential", length=60, mean="model", sd_ln=1.5)
    raster = build_raster(grid)
    prior = build_cell_prior(variogram, raster, Field("linear"), np.full(grid.shape, model_k))
    decoder = CellDecoder(torch.nn.Identity(), prior)
    draw = prior.create_sampler("train", on_raster=True)(np.random.default_rng(0), 0)[None]
    np.testing.assert_allclose(decoder(torch.tensor(draw)), prior.to_cells(draw), rtol=1e-6)
    np.testing.assert_allclose(decoder(torch.tensor(-draw)), model_k * np.exp(-9), rtol=1e-6)
