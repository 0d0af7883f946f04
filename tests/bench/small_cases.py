"""Benchmark cases on small grids."""

from bench.common.cases import Case, CaseConfig, draw_case
from bench.common.settings import Setting
from ldps_engine.model.grids import Grid
from ldps_export.priors import GaussianPrior, Prior


def make_small_config(prior: Prior | None = None, nx: int = 32, ny: int = 24) -> CaseConfig:
    grid = Grid(nx, ny, 1 / nx, 1 / ny)
    return CaseConfig(name="small", seed=3, grid=grid, prior=prior or GaussianPrior())


def make_small_case(sensor_count: int, gamma: float, config: CaseConfig | None = None) -> Case:
    return draw_case(config or make_small_config(), "validation", 0, Setting(sensor_count, gamma))
