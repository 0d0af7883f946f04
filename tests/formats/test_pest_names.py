"""The exported ensemble against a PEST++ setup that pyEMU's PstFrom builds."""

import flopy
import numpy as np
import pandas
import pyemu
import pytest

from ldps_engine import InputError
from support.model_factories import SITE_GRID, make_posterior

MASK = np.arange(70).reshape(SITE_GRID.shape) % 9 != 4
PATTERN = "pname:hk_inst:{k}_ptype:gr_pstyle:d_i:{i}_j:{j}_x:{x}_y:{y:.2f}_zone:1"


def build_setup(directory, zones, par_style="direct"):
    """Return the control file and each layer's template. `zones` has its north row first."""
    (directory / "model").mkdir()
    model_grid = flopy.discretization.StructuredGrid(
        delc=np.full(5, 100.0), delr=np.full(7, 250.0), xoff=5e5, yoff=4.1e6, angrot=30
    )
    for layer in range(2):
        np.savetxt(directory / f"model/k{layer}.txt", np.ones((5, 7)))
    setup = pyemu.utils.PstFrom(
        directory / "model", directory / "pest", spatial_reference=model_grid
    )
    for layer in range(2):
        options = {"par_name_base": "hk", "par_style": par_style, "zone_array": zones[layer]}
        setup.add_parameters(f"k{layer}.txt", "grid", **options)
    return setup.build_pst("case.pst"), sorted((directory / "pest").glob("*.tpl"))


@pytest.mark.parametrize("source", ["names", "templates"])
def test_pyemu_writes_each_k_to_its_cell(tmp_path, monkeypatch, source):
    monkeypatch.chdir(tmp_path)  # for pyEMU's log
    active = MASK[:, ::-1]
    zones = active * (1 if source == "names" else 1 + np.arange(7) % 3)
    control, templates = build_setup(tmp_path, zones)
    post = make_posterior(SITE_GRID, 2, mask=MASK)
    post.export("start.csv", "pest", **{source: PATTERN if source == "names" else templates})

    ensemble = pandas.read_csv("start.csv", index_col=0)
    assert sorted(ensemble.columns) == sorted(control.adj_par_names)
    control.parameter_data["parval1"] = ensemble.loc[1]
    control.write_input_files(pst_path="pest")
    k = np.array([np.loadtxt(f"pest/{name}") for name in control.input_files])
    np.testing.assert_allclose(k[active], post.k[1][:, ::-1][active], rtol=1e-5)


def test_unsuitable_templates_are_rejected(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    _, templates = build_setup(tmp_path, MASK.astype(int), "multiplier")
    small = tmp_path / "small.tpl"
    small.write_text("ptf ~\n ~ pname:hk_inst:0_ptype:gr_pstyle:d_i:0_j:0 ~ 1.0\n")
    for paths, cause in (
        (templates, "multipliers"),
        (templates[:1], "one for each layer, 2"),
        ([small, small], "expected 5 rows of 7"),
        (["model/k0.txt"] * 2, "expected a template"),
        (["missing.tpl"] * 2, "cannot read missing.tpl"),
    ):
        with pytest.raises(InputError, match=cause):
            make_posterior(SITE_GRID).export("start.csv", "pest", templates=paths)
    assert not (tmp_path / "start.csv").exists()
