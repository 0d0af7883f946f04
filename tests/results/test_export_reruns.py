"""An exported sample, installed as `ldps export` instructs, gives the simulator's heads in mf6."""

import flopy
import numpy as np
import pytest
from flopy.utils.gridutil import get_disu_kwargs

from bench.sites.exported_sample import apply_instructions, simulate_final_heads
from ldps_engine import Observations, Posterior
from ldps_engine.model.manifest import Field, Manifest
from ldps_export.simulators import ModflowSimulator
from ldps_export.simulators.parameters import ParameterSection
from support.aquifers import needs_mf6
from support.command_line import run_ldps

pytestmark = needs_mf6

GEOMETRY = 2, 3, 4, np.array([10.0, 20, 30, 50]), np.array([15.0, 25, 40]), 30.0, [10.0, 0.0]
SHAPES = {"dis": (2, 3, 4), "disv": (2, 12), "disu": (24,)}
PARAMETERS = {
    "recharge": ParameterSection(0.3, per="cell"),
    "pumping": ParameterSection(0.3, "wel", "q", per="period"),
    "storage": ParameterSection(0.3, "sto", "sy"),
    "vertical": ParameterSection(0.3, "npf", "k33", per="cell"),
}


def build_disv_geometry():
    x, y = np.cumsum([0, *GEOMETRY[3]]), -np.cumsum([0, *GEOMETRY[4]])
    cells = [
        (x[j : j + 2].mean(), y[i : i + 2].mean(), 4, *(5 * i + j + np.array([0, 1, 6, 5])))
        for i, j in np.ndindex(3, 4)
    ]
    return {
        "vertices": [(5 * i + j, x[j], y[i]) for i, j in np.ndindex(4, 5)],
        "cell2d": [(index, *cell) for index, cell in enumerate(cells)],
    }


def write_simulation(directory, grid_type):
    """Write two periods on unequal cells. The DISU grid has no vertices, and NPF has no K33."""
    mf6, shape = flopy.mf6, SHAPES[grid_type]
    simulation = mf6.MFSimulation(sim_ws=directory, verbosity_level=0)
    mf6.ModflowTdis(simulation, time_units="days", nper=2, perioddata=[(5, 1, 1)] * 2)
    mf6.ModflowIms(simulation, outer_dvclose=1e-10, inner_dvclose=1e-11)
    model = mf6.ModflowGwf(simulation, modelname="m")
    options = {"idomain": (np.arange(24) != 18).reshape(shape) * 1, "length_units": "meters"}
    cells = [tuple(map(int, np.unravel_index(index, shape))) for index in range(24)]
    k = np.linspace(1, 4, 24).reshape(shape)
    if grid_type == "disu":
        arrays = get_disu_kwargs(*GEOMETRY)
        arrays.pop("angldegx", None)
        mf6.ModflowGwfdisu(model, **arrays, **options)
        mf6.ModflowGwfnpf(model, icelltype=1, k=k)
        mf6.ModflowGwfrch(model, stress_period_data=[(cell, 5e-3) for cell in cells[1:12]])
    else:
        if grid_type == "disv":
            options |= build_disv_geometry()
            mf6.ModflowGwfdisv(model, nlay=2, ncpl=12, top=30.0, botm=[10.0, 0.0], **options)
        else:
            keys = "nlay", "nrow", "ncol", "delr", "delc", "top", "botm"
            mf6.ModflowGwfdis(model, **dict(zip(keys, GEOMETRY, strict=True)), **options)
        mf6.ModflowGwfnpf(model, icelltype=1, k=k, k22=k**2 / 4, k33=k**0.5 / 50)
        mf6.ModflowGwfrcha(model, recharge=5e-3)
    mf6.ModflowGwfic(model, strt=25.0)
    mf6.ModflowGwfsto(model, iconvert=1, sy=0.05, transient={0: True})
    mf6.ModflowGwfchd(model, stress_period_data=[(cells[0], 25.0)])
    mf6.ModflowGwfwel(model, stress_period_data=[(cells[23], -60.0)])
    mf6.ModflowGwfoc(model, head_filerecord="m.hds", saverecord=[("HEAD", "LAST")])
    simulation.write_simulation(silent=True)


def draw_posterior(simulator):
    """Return two random samples, numbered 7 and 8, with the metadata that a model would carry."""
    rng, grid = np.random.default_rng(0), simulator.grid
    manifest = Manifest(
        name="site",
        grid=grid,
        latent=(1, 1, 1),
        unknown=simulator.unknown,
        parameters=simulator.parameters,
        simulator_k_units=simulator.k_units,
    )
    field = simulator.original_field.reshape(grid.get_public_shape())
    return Posterior(
        (field + rng.normal(0, 0.2, (2, *field.shape))).astype(np.float32),
        np.zeros((2, 1)),
        Observations(value=[0], sigma=1, cell=1, layer=0),
        np.ones(1),
        manifest,
        {"first_sample": 7},
        1.0,
        simulator.mask,
        simulator.ratios,
        parameters={
            parameter.name: rng.lognormal(0, 0.3, (2, *parameter.shape)).astype(np.float32)
            for parameter in simulator.parameters
        },
        site_arrays=simulator.site_arrays,
    )


@pytest.mark.parametrize("grid_type", SHAPES)
def test_an_exported_sample_reruns_to_the_simulators_heads(tmp_path, monkeypatch, grid_type):
    monkeypatch.chdir(tmp_path)
    write_simulation(directory := tmp_path / "model", grid_type)
    simulator = ModflowSimulator(directory).load(
        unknown=Field("log10", "ft/d"), parameters=PARAMETERS
    )
    post = draw_posterior(simulator)
    post.save("post.nc")
    text = run_ldps("export post.nc --to modflow -o out").stdout
    apply_instructions(text.replace("_0007_", "_0008_"), directory)

    field = post.get_finite_samples()[1]
    expected = simulator.run(field, post.get_sample_parameters(1))
    np.testing.assert_allclose(simulate_final_heads(directory), expected, atol=1e-6)
    assert np.nanmax(np.abs(simulator.run(field) - expected)) > 0.01
