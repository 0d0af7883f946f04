"""What a loaded simulator keeps of each simulation, to describe it as a flow problem."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ldps_engine.model.flow import Scaled

from ..multipliers import PackageScales
from ..multipliers.packages import Model, Package, list_models
from ..multipliers.scales import Scale
from ..obs_files import Observation
from ..run import Step
from ..snapshot import Snapshot, get_file_name
from ..syntax import find_setting
from ..timing import INITIAL_STEP, Timing


@dataclass(frozen=True, eq=False)
class FlowSource:
    snapshot: Snapshot
    name_file: str  # of the flow model
    timing: Timing
    scales: PackageScales

    @cached_property
    def model(self) -> Model:
        return next(m for m in list_models(self.snapshot) if m.name_file == self.name_file)

    @property
    def is_newton(self) -> bool:
        return find_setting(self.model.name_text, "OPTIONS", "NEWTON") is not None

    @cached_property
    def step_indices(self) -> dict[Step, int]:
        """The index of each time step, from 0, and −1 for the initial condition."""
        periods = range(1, self.timing.period_count + 1)
        steps = [step for period in periods for step in self.timing.compute_step_ends(period)]
        return {step: index for index, step in enumerate([INITIAL_STEP, *steps], -1)}

    @cached_property
    def periods(self) -> list[int]:
        """The stress period of each time step."""
        return [step.period for step in self.step_indices][1:]

    def list_packages(self, *types: str) -> list[Package]:
        return [package for package in self.model.packages if package.type in types]

    def find_package(self, observation: Observation) -> Package:
        """Return the package whose OBS file defines `observation`."""
        file = self.snapshot.references[observation.file].parent
        return next(p for p in self.model.packages if get_file_name(p.entry) == file)

    def list_scales(self, package: Package, *variables: str) -> list[Scale]:
        """Return the parameters that multiply any of `variables` in `package`."""
        scales = self.scales.get((package.type, package.number), {})
        return [scale for variable in variables for scale in scales.get(variable, ())]

    def apply_scales(
        self, values: ArrayLike, scales: list[Scale], cells: NDArray[np.integer], period: int = 0
    ) -> Scaled:
        """Return `values`, one for each of `cells`, times their multipliers in `period`."""
        field_size = np.prod(self.model.shape)
        indices = np.empty((len(cells), len(scales)), np.int32)
        for column, scale in enumerate(scales):
            indices[:, column] = scale.get_indices(period, cells)
        return Scaled(np.asarray(values, float), np.where(indices < 0, -1, field_size + indices))
