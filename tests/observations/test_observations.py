import numpy as np
import pytest

from ldps_engine import InputError, Observations

WELLS = {"x": [0.1, 0.2, 0.3], "y": [0.4, 0.5, 0.6], "value": [1.0, 7.0, -20.0]}
MIXED_KINDS = ["head", "Head", "ln K"]  # the heads' rms is 5


@pytest.mark.parametrize(
    ("arguments", "sigma"),
    [
        ({"noise": 0.1}, [0.1 * np.sqrt(150)] * 3),
        ({"noise": 0}, [0, 0, 0]),
        ({"sigma": 0}, [0, 0, 0]),
        ({"sigma": [1, 2, 3]}, [1, 2, 3]),
        ({"noise": 0.1, "sigma": 2, "kind": MIXED_KINDS}, [0.5, 0.5, 2]),
        ({"noise": 0.1, "sigma": [3, None, 2], "kind": MIXED_KINDS}, [3, 0.5, 2]),
    ],
)
def test_noise_becomes_an_absolute_sigma(arguments, sigma):
    wells = Observations(**WELLS, **arguments)
    np.testing.assert_allclose(wells.sigma, sigma)
    assert wells.noise == arguments.get("noise")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"noise": None}, "no noise level"),
        ({"noise": -0.1}, "noise must be"),
        ({"noise": np.nan}, "noise must be"),
        ({"noise": [0.1] * 3}, "noise must be one"),
        ({"sigma": 1}, "both noise and sigma"),
        ({"sigma": [1, 1, 1], "kind": MIXED_KINDS}, "both noise and sigma"),
        ({"noise": None, "sigma": np.inf}, "sigma must be"),
        ({"noise": None, "sigma": [1, -1, 1]}, "row 1: sigma must be"),
        ({"noise": None, "sigma": [1, 1, np.nan]}, "row 2: sigma is missing"),
        ({"kind": MIXED_KINDS}, "row 2: a log_k row needs a sigma"),
        ({"kind": "log_k"}, "there are none"),
        ({"kind": ["head", "flux", "head"]}, "row 1: kind is 'flux'"),
        ({"value": [1, np.nan, 3], "name": ["a", "b", "c"]}, "^b: value is missing"),
        ({"value": np.ma.masked_equal([1, -999, 3], -999)}, "row 1: value is missing"),
        ({"value": [1, 2, -1e30]}, "row 2: value is a no-data marker"),
        ({"value": ["1", "dry", "3"]}, "value must be numbers"),
        ({"value": np.ones(3) * 1j}, "value must be numbers"),
        ({"value": np.ones((3, 1))}, r"value has shape \(3, 1\)"),
        ({"x": 0.5}, r"x has shape \(1,\), not \(3,\)"),
        ({"name": ["a"]}, "name has shape"),
        ({"layer": [0, 1.5, -1]}, "row 1, row 2: layer must be an integer"),
        ({"x": [], "y": [], "value": []}, "no observations"),
        ({"value": np.ones(100_001)}, "limit is 100,000"),
    ],
)
def test_invalid_observations_are_rejected(changes, cause):
    with pytest.raises(InputError, match=cause):
        Observations(**WELLS | {"noise": 0.01} | changes)


def test_observations_are_a_read_only_copy():
    value = np.ones(3)
    wells = Observations(**WELLS | {"value": value}, sigma=1)
    value[0] = 9
    assert wells.value[0] == 1
    with pytest.raises(ValueError, match="read-only"):
        wells.sigma[0] = 9
    with pytest.raises(AttributeError):
        wells.noise = 0.1


def test_names_from_a_data_frame_become_plain_text():
    wells = Observations(**WELLS, sigma=1, name=[12.0, np.nan, " a\0b\n"])
    assert [wells.format_row_label(i) for i in range(3)] == ["12", "row 1", "a b"]
