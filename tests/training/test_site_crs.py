"""The `grid.crs` key of a site file."""

import pytest
from pyproj import CRS

from ldps_engine import InputError
from ldps_engine.model.grids import Grid
from ldps_export.config import load_config
from ldps_export.core.site_crs import apply_crs, split_crs

SITE_TEMPLATE = """
name = "site"
grid = {{ nx = 8, ny = 8, dx = 10, dy = 10, units = "m", crs = {} }}
prior = {{ kind = "variogram", model = "exponential", length = 20, geometric_mean = 1, sd_ln = 1 }}
simulator = {{ kind = "darcy" }}
"""


@pytest.mark.parametrize("crs_literal", ['"EPSG:32614"', '"epsg:32614"', "32614"])
def test_crs_is_normalized_and_stored_in_grid(tmp_path, crs_literal):
    (tmp_path / "site.toml").write_text(SITE_TEMPLATE.format(crs_literal))
    config = load_config(tmp_path / "site.toml")
    assert config.site.grid.crs == config.grid.crs == "EPSG:32614"


@pytest.mark.parametrize("crs_literal", ['"UTM somewhere"', '""', "[1]", "4326"])
def test_invalid_crs_error_names_its_key(tmp_path, crs_literal):
    (tmp_path / "site.toml").write_text(SITE_TEMPLATE.format(crs_literal))
    with pytest.raises(InputError, match=r"site\.toml: `grid\.crs`"):
        load_config(tmp_path / "site.toml")


def test_grid_table_may_contain_only_crs():
    assert split_crs({"name": "a", "grid": {"crs": 32614}}) == ({"name": "a"}, "EPSG:32614")


def test_site_crs_must_equal_simulation_crs():
    grid = Grid(2, 2, 1.0, 1.0, crs=CRS(32614).to_wkt())
    assert apply_crs(grid, None) == grid
    assert apply_crs(grid, "EPSG:32614").crs == "EPSG:32614"
    with pytest.raises(InputError, match="but the simulation's CRS is"):
        apply_crs(grid, "EPSG:32615")
