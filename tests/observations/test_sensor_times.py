"""Sensors on outputs with a time axis or without a position, and the optional columns."""

import msgspec
import numpy as np
import pytest
from scipy.interpolate import RegularGridInterpolator

from ldps_engine import InputError, Observations, _runtime
from ldps_engine.model.manifest import Manifest, Output
from ldps_engine.sensors import locate_from_manifest
from support.model_factories import SITE_GRID

TIMES = (1.0, 4.0, 5.0, 30.0)
OUTPUTS = (
    Output("outflow", is_spatial=False),
    Output("head", layers=2, times=TIMES),
    Output("gauge", times=(2.0, 12.0), is_spatial=False),
    Output("peak", times=(7.0,), is_spatial=False),
)
MANIFEST = Manifest(name="test", grid=SITE_GRID, latent=(1, 1, 1), outputs=OUTPUTS)


def draw_outputs():
    rng = np.random.default_rng(0)
    return [rng.normal(size=block) for block in MANIFEST.state_layout.blocks]


def test_heads_match_scipy_in_space_and_time():
    rng, outputs = np.random.default_rng(1), draw_outputs()
    column, row = rng.uniform(0, 7, 100), rng.uniform(0, 5, 100)
    time, layer = np.r_[TIMES, rng.uniform(1, 30, 96)], rng.integers(2, size=100)
    x, y = SITE_GRID.to_world(column, row)
    wells = Observations(x, y, np.ones(100), sigma=1, output="head", layer=layer, time=time)
    axes = TIMES, (0, 1), np.arange(5) + 0.5, np.arange(7) + 0.5
    interpolate = RegularGridInterpolator(axes, outputs[1], bounds_error=False, fill_value=None)
    sensors = locate_from_manifest(wells, MANIFEST)
    state, expected = MANIFEST.state_layout.join(outputs), interpolate((time, layer, row, column))
    assert sensors.index.shape == (100, 8)
    np.testing.assert_allclose(sensors.read(state), expected, atol=1e-5)
    np.testing.assert_allclose(sensors.read([state, -state]), [expected, -expected], atol=1e-5)


def test_scalars_and_series_need_no_position():
    outputs = draw_outputs()
    names, time = ["outflow", "gauge", "gauge", "peak"], [np.nan, 4.5, 12 + 1e-9, 7]
    sensors = locate_from_manifest(
        Observations(value=np.ones(4), sigma=1, output=names, time=time), MANIFEST
    )
    outflow, _, gauge, peak = map(np.ravel, outputs)
    expected = [outflow[0], 0.75 * gauge[0] + 0.25 * gauge[1], gauge[1], peak[0]]
    np.testing.assert_allclose(sensors.read(MANIFEST.state_layout.join(outputs)), expected)


@pytest.mark.parametrize(
    ("output", "time", "cause"),
    [
        ("gauge", np.nan, "no time is given; the output gauge has times from 2 to 12"),
        ("gauge", 1.999, "the time 1.999 is out of range"),
        ("gauge", 12.001, "the time 12.001 is out of range"),
        ("peak", 8, "the output peak has only the time 7"),
    ],
)
def test_a_row_that_its_output_cannot_predict_is_named(output, time, cause):
    columns = {"output": ["gauge", output], "time": [2, time]}
    wells = Observations(value=[1, 1], sigma=1, name=["good", "bad"], **columns)
    with pytest.raises(InputError, match=f"^bad: .*{cause}"):
        locate_from_manifest(wells, MANIFEST)


def make_native_wells(row_count, x=0.0, y=0.0, output=0, sigma=np.nan, **columns):
    """Return heads in layer 0 that reach the runtime unresolved, as those of the C library do."""
    labels = _runtime.Labels([""] * row_count, [])
    arrays = np.broadcast_arrays(x, y, np.ones(row_count), True, output, 0, sigma, 0)
    return _runtime.Wells(labels, *arrays, **columns)


def resolve_native_sigma(row_count=2, noise=None, **columns):
    return make_native_wells(row_count, **columns).compute_absolute_sigma(noise, None)


@pytest.mark.parametrize(
    ("output", "cell", "cause"),
    [
        (1, 2, "is not in cell 2"),
        (2, 29, "the output gauge has no position, so its cell must be blank"),
    ],
)
def test_the_runtime_rejects_a_cell_that_contradicts_its_row(output, cell, cause):
    x, y = SITE_GRID.to_world(0.5, 0.5)
    wells = make_native_wells(2, x, y, [1, output], time=[3, 3], cell=[29, cell])
    with pytest.raises(InputError, match=f"^row 1: .*{cause}"):
        _runtime.locate(wells, msgspec.json.encode(MANIFEST.to_runtime_dict()), ())


@pytest.mark.parametrize("sigma", [np.nan, (2, 3)])
def test_the_diagonal_of_a_covariance_gives_sigma(sigma):
    assert resolve_native_sigma(sigma=sigma, covariance=[4, 1, 1, 9]).tolist() == [2, 3]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"covariance": [4, 1, 1]}, "covariance has 3 entries; expected 2 × 2"),
        ({"covariance": [4, 1, 2, 9]}, r"symmetric, but covariance\[0, 1\] is 1 and"),
        ({"covariance": [4, np.nan, 1, 9]}, r"covariance\[0, 1\] is nan"),
        ({"covariance": [4, 1, 1, -9]}, "row 1: .*not negative"),
        ({"covariance": [4, 1, 1, 9], "sigma": 2}, "row 1: both sigma and covariance"),
        ({"covariance": [4, 1, 1, 9], "noise": 0.1}, "both noise and covariance"),
        ({"covariance": [1], "row_count": 4097}, "the limit with a covariance is 4,096"),
        ({"sigma": 1, "bias_sigma": [np.nan, -1]}, "^row 1: bias_sigma must be at least 0"),
        ({"sigma": 1, "bias_sigma": [0, np.inf]}, "^row 1: bias_sigma must be"),
        ({"sigma": 1, "time": [np.nan, np.inf]}, "^row 1: time is .*infinite"),
        ({"sigma": 1, "cell": [0, -2]}, "^row 1: cell is -2"),
        ({"sigma": 1, "time": [1]}, "has 1 entries; expected 2"),
    ],
)
def test_the_runtime_rejects_invalid_optional_columns(arguments, cause):
    with pytest.raises(InputError, match=cause):
        resolve_native_sigma(**arguments)
