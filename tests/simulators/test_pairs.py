import numpy as np
import pytest
from flopy.discretization import StructuredGrid
from numpy.testing import assert_allclose

from ldps_engine import InputError, Observations
from ldps_export.config import load_config
from ldps_export.verify import compute_readings

SITE = """
name = "archive"
field = { transform = "ln" }

[grid]
nx = 7
ny = 5
dx = 100
dy = 60
origin = [5e5, 4e6]
rotation = 25
active = "active.npy"
first_row = "north"

[pairs]
path = "k.npy"
first_row = "north"
outputs = [{ name = "head", path = "head.npy" }]
"""


def test_wells_on_the_map_read_modflows_arrays_on_a_rotated_grid(tmp_path):
    cells = StructuredGrid(np.full(5, 60.0), np.full(7, 100.0), xoff=5e5, yoff=4e6, angrot=25)
    active = np.ones((5, 7), bool)
    active[0, 4:] = False
    k, head = np.random.default_rng(0).normal(size=(2, 50, 5, 7))
    for name, array in {"active": active, "k": k, "head": np.where(active, head, 1e30)}.items():
        np.save(tmp_path / f"{name}.npy", array)
    (tmp_path / "site.toml").write_text(SITE)
    pairs = load_config(tmp_path / "site.toml").site.source
    x, y = cells.xcellcenters[active], cells.ycellcenters[active]
    for kind, expected in ("log_k", k), ("head", head):
        wells = Observations(x, y, np.zeros(len(x)), sigma=1, kind=kind)
        actual = compute_readings(pairs, wells, pairs.fields, pairs.states)
        assert_allclose(actual, expected[:, active], atol=1e-5)


def test_facies_masks_are_rejected_as_k_and_accepted_as_ln_k(tmp_path):
    masks = np.random.default_rng(0).random((50, 5, 7)) > 0.5
    for name, array in {"active": np.ones((5, 7)), "k": masks, "head": masks.cumsum(1)}.items():
        np.save(tmp_path / f"{name}.npy", array)
    path = tmp_path / "site.toml"
    path.write_text(SITE.replace('"ln"', '"linear"'))
    with pytest.raises(InputError, match=r'masks of 0 and 1.*transform = "ln"'):
        load_config(path)
    path.write_text(SITE)
    assert load_config(path).site.facies == (0, 1)
