"""Freyberg's aquifer as a site: its TOML file, wells and true fields, in any units and datum."""

import itertools
from pathlib import Path
from typing import NamedTuple

import flopy
import numpy as np

from ldps_engine import Observations
from ldps_engine.sensors import draw_well_positions
from ldps_export.config import load_config
from ldps_export.data import Split, draw_fields
from ldps_export.simulators import RunFailed
from ldps_export.simulators.base import Array
from ldps_export.verify import compute_readings

WELL_COUNT = 13
HEAD_SIGMA = 0.1  # m
GEOMETRIC_MEAN_K = 7.1e-5  # m/s, of the published simulation's K
CORRELATION_LENGTH = 2500  # m
FIRST_TRUTH_INDEX = 1000  # in the test split, beyond the fields that the training report uses
SECONDS_PER_DAY = 86400

SITE_TEMPLATE = """\
name = "freyberg"
simulator = {{ kind = "modflow6", folder = "model" }}
surrogate.kind = "{kind}"
{parameters}
report = {{ wells = {well_count}, sigma = {sigma} }}

[prior]
kind = "variogram"
model = "exponential"
length = {length}
geometric_mean = {mean}
sd_ln = 0.5
"""


class UnitSystem(NamedTuple):
    length_units: str = "meters"
    units_per_metre: float = 1.0
    datum: float = 0.0  # added to every elevation


METRES = UnitSystem()


class FreybergCase(NamedTuple):
    name: str
    truth: Array  # ln K, (1, ny, nx)
    wells: Observations


class FreybergSite:
    """Writes the simulation in `unit_system`, and its TOML file, below `output_directory`.

    `kind` is the site file's `surrogate.kind`. Sites that differ only in it or in
    `is_recharge_fixed` have their own files in one directory, and the same cases.
    """

    def __init__(
        self,
        data_directory: Path,
        output_directory: Path,
        unit_system: UnitSystem = METRES,
        kind: str = "network",
        is_recharge_fixed: bool = True,
    ) -> None:
        self.data_directory, self.unit_system = data_directory, unit_system
        self.directory = output_directory / f"{unit_system.length_units}-{unit_system.datum:g}"
        stem = "site" if kind == "network" else f"site-{kind}"
        stem += "" if is_recharge_fixed else "-recharge"
        self.config_path = self.directory / f"{stem}.toml"
        self.model_file = self.directory / f"{stem}.ldps"
        _convert_simulation(data_directory / "model", self.directory / "model", unit_system)
        scale = unit_system.units_per_metre
        self.config_path.write_text(
            SITE_TEMPLATE.format(
                kind=kind,
                parameters="parameters.recharge.sd_ln = 0" if is_recharge_fixed else "",
                well_count=WELL_COUNT,
                sigma=HEAD_SIGMA * scale,
                length=CORRELATION_LENGTH * scale,
                mean=GEOMETRIC_MEAN_K * scale,
            )
        )
        self.config = load_config(self.config_path)
        self.simulator, self.active = self.config.site.source, self.config.site.active

    def draw_prior_fields(self, split: Split, indices: range) -> Array:
        site = self.config.site
        fields = draw_fields(site.prior, site.grid, site.seed, split, indices, 0, site.unknown)
        return fields.double().numpy()

    def draw_cases(self, case_count: int, use_published_wells: bool = True) -> list[FreybergCase]:
        """Return cases at the published wells or at random ones. Failed runs are skipped."""
        cases: list[FreybergCase] = []
        for index in itertools.count(FIRST_TRUTH_INDEX * (1 if use_published_wells else 2)):
            if len(cases) == case_count:
                break
            [truth] = self.draw_prior_fields("test", range(index, index + 1))
            try:
                cases.append(self._simulate_case(str(index), truth, use_published_wells))
            except RunFailed:
                continue
        return cases

    def load_published_case(self) -> FreybergCase:
        k = np.loadtxt(self.data_directory / "truth" / "hk.truth.ref")[None, ::-1] / SECONDS_PER_DAY
        k = np.where(self.active, k, GEOMETRIC_MEAN_K) * self.unit_system.units_per_metre
        return self._simulate_case("published", np.log(k), use_published_wells=True)

    def _simulate_case(self, name: str, truth: Array, use_published_wells: bool) -> FreybergCase:
        """Simulate `truth` and add noise to the heads at the wells. `name` seeds the generator."""
        grid, rng = self.simulator.grid, np.random.default_rng(list(name.encode()))
        if use_published_wells:
            table_path = self.data_directory / "truth" / "obs_rowcol.dat"
            row, column = np.loadtxt(table_path, skiprows=1, usecols=(1, 2), unpack=True)
            x, y = grid.to_world(column - 0.5, grid.ny - row + 0.5)
        else:
            x, y = draw_well_positions(grid, WELL_COUNT, rng, self.active)
        sigma, state = HEAD_SIGMA * self.unit_system.units_per_metre, self.simulator.run(truth)
        locations = Observations(x, y, np.ones(len(x)), sigma=sigma)
        [exact_heads] = compute_readings(self.simulator, locations, truth[None], state[None])
        noisy_heads = exact_heads + sigma * rng.standard_normal(len(x))
        return FreybergCase(name, truth, Observations(x, y, noisy_heads, sigma=sigma))


def _convert_simulation(source: Path, destination: Path, unit_system: UnitSystem) -> None:
    """Write the simulation in `source`, which is in metres, to `destination` in `unit_system`."""
    simulation = flopy.mf6.MFSimulation.load(sim_ws=source, verbosity_level=0)
    model, scale = simulation.get_model(), unit_system.units_per_metre

    def convert_elevation(metres: Array) -> Array:
        return metres * scale + unit_system.datum

    model.dis.length_units = unit_system.length_units
    for array in model.dis.top, model.dis.botm, model.ic.strt:
        array.set_data(convert_elevation(array.array))
    for array in model.dis.delr, model.dis.delc, model.npf.k:
        array.set_data(array.array * scale)
    model.rch.recharge.set_data({0: model.rch.recharge.get_data(0) * scale})
    for package, elevation_columns, length_exponents in (
        (model.chd, ["head"], {}),
        (model.riv, ["stage", "rbot"], {"cond": 2}),
        (model.wel, [], {"q": 3}),
    ):
        records = package.stress_period_data.get_data(0).copy()
        for column in elevation_columns:
            records[column] = convert_elevation(records[column])
        for column, exponent in length_exponents.items():
            records[column] *= scale**exponent
        package.stress_period_data.set_data({0: records})
    simulation.set_all_data_internal()
    simulation.set_sim_path(destination)
    simulation.simulation_data.write_headers = False  # headers contain a timestamp
    simulation.write_simulation(silent=True)
