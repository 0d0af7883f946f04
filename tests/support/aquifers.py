"""Small MODFLOW 6 simulations, written and read by FloPy as an independent reference."""

import flopy
import numpy as np
import pytest

from ldps_engine import InputError
from ldps_export.simulators.modflow.run import find_program

try:
    MF6 = find_program("mf6")
except InputError:
    MF6 = None
needs_mf6 = pytest.mark.skipif(MF6 is None, reason="needs mf6: conda-forge's modflow6")

SHAPE = 2, 5, 7
IDOMAIN = np.ones(SHAPE, int)
IDOMAIN[:, 0, 4:] = IDOMAIN[1, 3, 2] = 0  # the north-east corner, and one deep cell
K = np.exp(np.random.default_rng(0).normal(1, 0.5, SHAPE))


def write_aquifer(
    directory,
    k=K,
    rate=-40.0,
    datum=0.0,
    length_scale=1.0,
    bottom=0.0,
    newton=None,
    delr=100.0,
    npf=None,
):
    """Write a two-layer simulation, unconfined over confined: steady, then pumped for three steps.

    Arrays have row 0 in the north. `length_scale` is the number of length units in a metre.
    """
    simulation = flopy.mf6.MFSimulation(sim_ws=directory, exe_name=MF6 or "mf6", verbosity_level=0)
    flopy.mf6.ModflowTdis(simulation, time_units="days", nper=2, perioddata=[(1, 1, 1), (14, 3, 2)])
    flopy.mf6.ModflowIms(
        simulation,
        outer_dvclose=1e-9,
        inner_dvclose=1e-10,
        linear_acceleration="bicgstab",
        outer_maximum=200,
    )
    model = flopy.mf6.ModflowGwf(simulation, modelname="site", newtonoptions=newton)
    top, middle, base, river = ((height + datum) * length_scale for height in (30, bottom, -20, 20))
    flopy.mf6.ModflowGwfdis(
        model,
        length_units="meters" if length_scale == 1 else "feet",
        xorigin=5e5 * length_scale,
        yorigin=4e6 * length_scale,
        angrot=25,
        **dict(zip(("nlay", "nrow", "ncol"), SHAPE, strict=True)),
        delr=delr * length_scale,
        delc=60 * length_scale,
        top=top,
        botm=[middle, base],
        idomain=IDOMAIN,
    )
    flopy.mf6.ModflowGwfic(model, strt=top)
    k = k * length_scale
    anisotropy = {"k22": 0.5 * k, "k33": k * np.linspace(0.05, 0.2, SHAPE[2])}
    flopy.mf6.ModflowGwfnpf(model, icelltype=[1, 0], k=k, **(anisotropy if npf is None else npf))
    flopy.mf6.ModflowGwfsto(
        model,
        iconvert=[1, 0],
        ss=1e-4 / length_scale,
        sy=0.05,
        steady_state={0: True},
        transient={1: True},
    )
    flopy.mf6.ModflowGwfchd(model, stress_period_data=[(1, row, 0, river) for row in range(5)])
    flopy.mf6.ModflowGwfrcha(model, recharge=2e-4 * length_scale)
    flopy.mf6.ModflowGwfwel(model, stress_period_data={1: [(1, 1, 5, rate * length_scale**3)]})
    flopy.mf6.ModflowGwfoc(model, head_filerecord="site.hds", saverecord=[("HEAD", "ALL")])
    simulation.write_simulation(silent=True)
    return simulation


def simulate_heads(simulation):
    """Run `simulation`. Return {time: (layers, ny, nx)}, south first, NaN in inactive cells."""
    assert simulation.run_simulation(silent=True)[0]
    with flopy.utils.HeadFile(simulation.sim_path / "site.hds") as file:
        return {
            round(time, 6): np.where(IDOMAIN, file.get_data(totim=time), np.nan)[:, ::-1]
            for time in file.get_times()
        }
