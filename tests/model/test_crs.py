import pytest
from pyproj import CRS

from ldps_engine import InputError
from ldps_engine.model.crs import normalize_crs


@pytest.mark.parametrize("text", ["EPSG:32614", " epsg:32614\n", "32614", CRS(32614).to_wkt()])
def test_a_registered_crs_becomes_its_code(text):
    assert normalize_crs(text) == "EPSG:32614"


def test_a_custom_crs_keeps_its_definition():
    text = "+proj=tmerc +lat_0=31 +lon_0=-97.3 +k=0.9999 +x_0=1234 +ellps=GRS80 +units=us-ft"
    normalized = normalize_crs(text)
    assert CRS(normalized) == CRS(text)
    assert normalize_crs(normalized) == normalized


@pytest.mark.parametrize("text", ["", "EPSG:0", "zone fourteen", "EPSG:5703", "EPSG:4978"])
def test_an_invalid_or_non_horizontal_crs_is_rejected(text):
    with pytest.raises(InputError, match=f"crs='{text}'"):
        normalize_crs(text)
