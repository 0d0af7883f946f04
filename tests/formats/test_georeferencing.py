"""GDAL reads each map back, and finds every cell's value at its known coordinates."""

import numpy as np
import pytest
import rasterio
import xarray
from msgspec.structs import replace

from ldps_engine import InputError, Posterior, ResultWarning
from ldps_engine.formats import read_fields
from ldps_engine.model.grids import Grid
from support.model_factories import SITE_GRID, make_posterior

UTM = "EPSG:32614"


def compute_centres(grid, scale=1):
    """Return the cell centres on the map, by complex arithmetic instead of `Grid.to_world`."""
    row, column = np.indices((grid.ny, grid.nx)).reshape(2, -1) + 0.5
    local = column * grid.dx + 1j * row * grid.dy
    points = scale * (complex(*grid.origin) + local * np.exp(1j * np.radians(grid.rotation)))
    return list(zip(points.real, points.imag, strict=True))


def sample_raster(path, grid, scale=1):
    with rasterio.open(path) as raster:
        assert np.isnan(raster.nodata)
        assert (raster.crs.to_epsg() if raster.crs else None) == (grid.crs and int(grid.crs[5:]))
        values = np.array(list(raster.sample(compute_centres(grid, scale))))
    return values.T.reshape(-1, *grid.shape)


def check_maps(directory, grid, scale):
    mask = np.arange(np.prod(grid.shape)).reshape(grid.shape) % 4 != 2
    post = make_posterior(grid, mask=mask)
    post.save(directory / "post.nc")
    Posterior.load(directory / "post.nc").export(directory / "maps", "geotiff")
    expected = np.where(mask, post.samples.mean(axis=0).reshape(grid.shape), np.nan)
    for path in (f"netcdf:{directory}/post.nc:log_k_mean", directory / "maps/log_k_mean.tif"):
        np.testing.assert_allclose(sample_raster(path, grid, scale)[0], expected, atol=1e-6)


@pytest.mark.parametrize("rotation", [0, 30])
@pytest.mark.parametrize(
    ("units", "crs", "scale"),
    [
        ("m", UTM, 1),
        ("1", UTM, 1),
        ("ft", UTM, 0.3048),
        ("feet", UTM, 0.3048),
        ("m", "EPSG:2277", 3937 / 1200),
        ("ft", "EPSG:2277", 1),  # US survey feet: 2e-6 of the northing is several of these cells
        ("m", "EPSG:31467", 1),  # northing is its first axis
        ("m", None, 1),
    ],
)
def test_maps_are_in_the_units_of_the_crs(tmp_path, rotation, units, crs, scale):
    origin = 5e5 / scale, 4.1e6 / scale
    check_maps(tmp_path, Grid(7, 5, 2.5, 1, 2, origin, rotation, units, crs), scale)


@pytest.mark.parametrize("rotation", [0, 30])
@pytest.mark.parametrize(
    ("origin", "map_origin", "message"),
    [
        ((5e5 / 0.3048, 4.1e6 / 0.3048), (5e5, 4.1e6), None),
        ((5e5, 4.1e6), (5e5, 4.1e6), "to be in m, as only that"),
        ((7e5, 4e6), (7e5 * 0.3048, 4e6 * 0.3048), "to be in ft, which"),  # both are in the zone
        ((100, 200), (30.48, 60.96), "to be in ft, which"),  # neither is
    ],
)
def test_the_area_of_use_decides_the_units_of_the_origin(
    tmp_path, rotation, origin, map_origin, message
):
    post = make_posterior(Grid(7, 5, 250, 100, 1, origin, rotation, "ft", UTM))
    post.save(tmp_path / "post.nc")
    post.export(tmp_path / "all.tif", "geotiff")
    grid_in_metres = Grid(7, 5, 76.2, 30.48, 1, map_origin, rotation, "m", UTM)
    for path in (f"netcdf:{tmp_path}/post.nc:log_k_mean", tmp_path / "all.tif"):
        np.testing.assert_array_equal(sample_raster(path, grid_in_metres)[0, 0], post.mean)
    warnings = Posterior.load(tmp_path / "post.nc").warnings
    assert [warning.code for warning in warnings] == (["origin_units"] if message else [])
    assert all(message in warning.message for warning in warnings)


@pytest.mark.parametrize(
    "grid",
    [
        Grid(7, 5, 0.25, 0.1, origin=(-99, 40), crs="EPSG:4326"),
        Grid(7, 5, 0.25, 0.1, origin=(-99, 40), rotation=10, units="degrees", crs="EPSG:4326"),
        Grid(7, 5, 10, 10, origin=(200, 40)),  # x is not a longitude
        Grid(7, 1, 10, 20, origin=(5e5, 4e6), units="m", crs=UTM),
        Grid(1, 5, 10, 20, origin=(5e5, 4e6), units="m", crs=UTM),
    ],
)
def test_unusual_grids_are_georeferenced(tmp_path, grid):
    check_maps(tmp_path, grid, 1)


@pytest.mark.parametrize("seed", range(6))
def test_random_grids_are_georeferenced(tmp_path, seed):
    rng = np.random.default_rng(seed)
    shape, size = rng.integers(2, 7, 3).tolist(), rng.uniform(1, 500, 2).tolist()
    origin, rotation = tuple(rng.uniform(1e5, 9e5, 2).tolist()), rng.uniform(-360, 360)
    check_maps(tmp_path, Grid(*shape[:2], *size, shape[2], origin, rotation, "m", UTM), 1)


def test_each_statistic_is_a_file_or_a_range_of_bands(tmp_path):
    grid = replace(SITE_GRID, crs=UTM)
    post = make_posterior(grid, 9, warnings=(ResultWarning("poor_fit", "χ² is <large>"),))
    quantiles = np.quantile(post.samples, [0.05, 0.5, 0.95], axis=0)
    expected = [post.samples.mean(axis=0), post.samples.std(axis=0, ddof=1), *quantiles]
    paths = post.export(tmp_path / "maps", "geotiff")
    assert [path.stem[6:] for path in paths] == ["mean", "std", "q05", "q50", "q95"]
    separate = np.concatenate([sample_raster(path, grid) for path in paths])
    np.testing.assert_allclose(separate, expected, atol=1e-6)

    post.export(tmp_path / "all.tif", "geotiff")
    np.testing.assert_allclose(sample_raster(tmp_path / "all.tif", grid), expected, atol=1e-6)
    post.export(tmp_path / "all.tif", "geotiff", quantiles=[0.025])
    with rasterio.open(tmp_path / "all.tif") as raster:
        assert raster.descriptions[3:5] == ("log_k_std, layer 2", "log_k_q2.5, layer 1")
        assert raster.tags()["warning_1"] == "χ² is <large>"


def test_the_grid_mapping_follows_cf(tmp_path):
    post = make_posterior(replace(SITE_GRID, crs=UTM))
    post.save(tmp_path / "post.nc")
    data = xarray.load_dataset(tmp_path / "post.nc")
    xarray.testing.assert_identical(data, post.to_xarray())
    mapping = data[data.log_k_std.grid_mapping]
    assert mapping.grid_mapping_name == "transverse_mercator"
    assert mapping.longitude_of_central_meridian == -99
    assert data.easting.standard_name == "projection_x_coordinate"
    np.testing.assert_array_equal(read_fields(tmp_path / "post.nc", None, "log_k"), post.samples)


def test_a_grid_incompatible_with_its_crs_is_saved_without_it(tmp_path):
    post = make_posterior(replace(SITE_GRID, rotation=0, crs="EPSG:4326"))
    post.save(tmp_path / "post.nc")
    assert "crs" not in xarray.load_dataset(tmp_path / "post.nc")
    with pytest.raises(InputError, match=r"'m' cannot be converted.*degree"):
        post.export(tmp_path / "maps", "geotiff")
    assert [path.name for path in tmp_path.iterdir()] == ["post.nc"]
