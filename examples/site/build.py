"""Write the tutorial's model/, wells.csv, truth.npy and site.png to the current directory.

The wells are read from a second simulation with a heterogeneous K, the synthetic truth.
"""

import tempfile

import flopy
import numpy as np
from matplotlib.figure import Figure

from ldps_export.simulators.modflow.run import find_program

ROW_COUNT, COLUMN_COUNT, CELL_SIZE = 24, 36, 50.0
PUMP_CELLS = (7, 10), (16, 24)  # row and column, from 0
SIGMA = {"ambient": 0.05, "drawdown": 0.02}  # metres

row, column = np.indices((ROW_COUNT, COLUMN_COUNT))
active = (row + 0.6 * column > 5) & (np.hypot(row - 23, (column - 13) / 1.6) > 4.5)


def write_simulation(directory: str, k: np.ndarray | float) -> flopy.mf6.MFSimulation:
    """Write a simulation with hydraulic conductivity `k` to `directory`.

    The aquifer is unconfined, between hills and a river: steady, then pumped for 60 days.
    """
    simulation = flopy.mf6.MFSimulation(sim_ws=directory, exe_name=find_program("mf6"))
    flopy.mf6.ModflowTdis(
        simulation, time_units="days", nper=2, perioddata=[(1, 1, 1), (60, 4, 1.5)]
    )
    flopy.mf6.ModflowIms(simulation, outer_dvclose=1e-4, inner_dvclose=1e-5)
    model = flopy.mf6.ModflowGwf(simulation, modelname="valley")
    flopy.mf6.ModflowGwfdis(
        model,
        length_units="meters",
        xorigin=452_000,
        yorigin=5_410_000,
        angrot=20,
        nrow=ROW_COUNT,
        ncol=COLUMN_COUNT,
        delr=CELL_SIZE,
        delc=CELL_SIZE,
        top=345,
        botm=285,
        idomain=active[None].astype(int),
    )
    flopy.mf6.ModflowGwfic(model, strt=315)
    flopy.mf6.ModflowGwfnpf(model, icelltype=1, k=k)
    flopy.mf6.ModflowGwfsto(
        model, iconvert=1, ss=1e-5, sy=0.02, steady_state={0: True}, transient={1: True}
    )
    flopy.mf6.ModflowGwfrcha(model, recharge=5e-4)
    hills = [(0, i, 0, 318.0, 100.0) for i in range(ROW_COUNT) if active[i, 0]]
    flopy.mf6.ModflowGwfghb(model, stress_period_data=hills)
    river = [(0, i, COLUMN_COUNT - 1, 312 - 0.04 * i, 500.0, 308.0) for i in range(ROW_COUNT)]
    flopy.mf6.ModflowGwfriv(model, stress_period_data=river)
    flopy.mf6.ModflowGwfwel(
        model, stress_period_data={1: [(0, *cell, -500.0) for cell in PUMP_CELLS]}
    )
    flopy.mf6.ModflowGwfoc(model, head_filerecord="valley.hds", saverecord=[("HEAD", "LAST")])
    simulation.write_simulation(silent=True)
    return simulation


def draw_log_k(x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw ln K at the map coordinates `x` and `y` from the prior of site.toml."""
    points = (x + 1j * y).ravel() * np.exp(-1j * np.radians(20))  # the major axis is now real
    lags = points[:, None] - points
    covariance = 0.7**2 * np.exp(-np.hypot(lags.real / 500, lags.imag / 250))
    anomaly = np.linalg.cholesky(covariance) @ rng.standard_normal(len(points))
    return np.log(10) + anomaly.reshape(x.shape)


def plot_site(
    model: flopy.mf6.ModflowGwf, states: dict[str, np.ndarray], wells: np.ndarray
) -> None:
    """Plot `states` with the boundaries and `wells` (row, column), and save site.png."""
    figure, grid = Figure(figsize=(10, 4), layout="constrained"), model.modelgrid
    for axes, (name, state) in zip(figure.subplots(1, 2, sharey=True), states.items(), strict=True):
        view = flopy.plot.PlotMapView(model, ax=axes)
        image = view.plot_array(np.where(active, state, np.nan), cmap="Blues")
        figure.colorbar(image, label="m")
        for package, colour in (("GHB", "tan"), ("RIV", "teal"), ("WEL", "red")):
            view.plot_bc(package, kper=int(package == "WEL"), color=colour)
        axes.plot(grid.xcellcenters[*wells.T], grid.ycellcenters[*wells.T], "wo", mec="k")
        axes.set(title=name, aspect="equal")
        axes.ticklabel_format(style="plain", useOffset=False)
    figure.savefig("site.png")


def main() -> None:
    model = write_simulation("model", 10.0).get_model()
    x, y = model.modelgrid.xcellcenters, model.modelgrid.ycellcenters
    log_k = draw_log_k(x, y, np.random.default_rng(1))
    np.save("truth.npy", log_k[::-1])  # rows from south to north, as in results

    with tempfile.TemporaryDirectory() as directory:
        true_simulation = write_simulation(directory, np.exp(log_k)[None])
        if not true_simulation.run_simulation(silent=True)[0]:
            raise SystemExit("MODFLOW did not converge")
        with flopy.utils.HeadFile(f"{directory}/valley.hds") as file:
            ambient, pumped = file.get_alldata()[:, 0]

    rng = np.random.default_rng(0)
    is_candidate = active & (row % 3 == 2) & (column % 3 == 1)
    wells = rng.choice(np.argwhere(is_candidate), 20, replace=False)
    states = {"ambient": ambient, "drawdown": ambient - pumped}
    with open("wells.csv", "w") as file:
        print("name,x,y,output,value,sigma", file=file)
        for number, (i, j) in enumerate(wells, 1):
            for output, state in states.items():
                value = state[i, j] + SIGMA[output] * rng.normal()
                position = f"{x[i, j]:.1f},{y[i, j]:.1f}"
                print(f"MW-{number:02},{position},{output},{value:.3f},{SIGMA[output]}", file=file)
    plot_site(model, states, wells)


if __name__ == "__main__":
    main()
