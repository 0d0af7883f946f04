"""Synthetic inverse problems whose true fields are a model's held-out fields."""

from dataclasses import dataclass
from typing import Self, get_args

import msgspec
import numpy as np
from numpy.typing import NDArray

from ldps_engine import Model, ModelError, Observations
from ldps_engine.model.grids import Grid
from ldps_export.config import Config, load_config
from ldps_export.darcy import Array, DarcySolution
from ldps_export.data import Split, draw_fields
from ldps_export.evaluation.synthetic import draw_readings
from ldps_export.priors import Prior

from .paths import ROOT
from .settings import Setting


class CaseConfig(msgspec.Struct, frozen=True):
    """The part of a training configuration that defines its held-out fields."""

    name: str
    seed: int
    grid: Grid
    prior: Prior

    @classmethod
    def from_config(cls, config: Config) -> Self:
        return cls(config.name, config.seed, config.grid, config.prior)


@dataclass(frozen=True, eq=False)
class Case:
    config: CaseConfig
    split: Split
    index: int
    setting: Setting
    truth: Array  # ln K, (ny, nx)
    wells: Observations
    cells: NDArray[np.int64]  # the flat index of each well's cell
    head: Array  # the Darcy solution for `truth`, (ny, nx)

    def compute_chi2(self, log_k: Array) -> float:
        """Return χ² per observation of the Darcy solution for `log_k`."""
        heads = DarcySolution(log_k, self.config.grid).head.ravel()[self.cells]
        return float(np.mean(((heads - self.wells.value) / self.wells.sigma) ** 2))

    def create_rng(self, purpose: str) -> np.random.Generator:
        """Return a generator seeded by this case and `purpose`, independent of truth and wells."""
        return _create_rng(self.config, self.split, self.index, self.setting, purpose)


def load_shipped_config(model_name: str) -> Config:
    """Load the training configuration of the shipped model `model_name` from configs/."""
    return load_config(ROOT / "configs" / f"{model_name}.toml")


def get_case_config(model: Model) -> CaseConfig:
    """Return the configuration that training recorded in `model`."""
    if not (recorded := model.manifest.provenance.get("config")):
        raise ModelError(
            f"model {model.manifest.name!r} has no test cases; expected a model from `ldps train`"
        )
    return msgspec.convert(recorded, CaseConfig)


def make_case(model_name: str, split: Split, index: int, sensor_count: int, gamma: float) -> Case:
    """Return case `index` of the shipped model `model_name`. Tune on "validation" only."""
    config = CaseConfig.from_config(load_shipped_config(model_name))
    return draw_case(config, split, index, Setting(sensor_count, float(gamma)))


def draw_case(config: CaseConfig, split: Split, index: int, setting: Setting) -> Case:
    """Return case `index` of `split`. `setting` changes its wells and noise, but not its truth."""
    grid, rng = config.grid, _create_rng(config, split, index, setting, "wells")
    truth = draw_fields(config.prior, grid, config.seed, split, [index])[0, 0].double().numpy()
    head = DarcySolution(truth, grid).head
    wells, cells = draw_wells(grid, head, setting, rng)
    return Case(config, split, index, setting, truth, wells, cells, head)


def draw_wells(
    grid: Grid, head: Array, setting: Setting, rng: np.random.Generator
) -> tuple[Observations, NDArray[np.int64]]:
    """Return noisy readings of `head` (ny, nx) at random cells, and those cells' flat indices."""
    drawn = draw_readings(
        grid,
        head[None],
        setting.sensor_count,
        lambda exact: setting.gamma * compute_rms(exact),
        rng,
    )
    wells = Observations(x=drawn.x, y=drawn.y, value=drawn.value, noise=setting.gamma)
    return wells, drawn.row * grid.nx + drawn.column


def compute_rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))


def get_case_key(config: CaseConfig, split: Split, index: int, setting: Setting) -> object:
    """Return a cache key with everything that determines the result of `draw_case`."""
    return config.prior, config.grid, config.seed, split, index, setting


def _create_rng(
    config: CaseConfig, split: Split, index: int, setting: Setting, purpose: str
) -> np.random.Generator:
    case_seed = config.seed, get_args(Split).index(split), index
    setting_seed = setting.sensor_count, round(setting.gamma * 1e6)
    return np.random.default_rng([*case_seed, *setting_seed, *purpose.encode()])
