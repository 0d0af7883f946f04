"""The benchmarks' forward model: the built-in solver."""

import numpy as np

from ldps_engine.errors import InputError
from ldps_engine.model.flow import FlowProblem
from ldps_engine.model.grids import Grid
from ldps_engine.model.layout import ParameterValues
from ldps_engine.model.manifest import Field, Output

from ..darcy import DarcySolution
from ..darcy_problem import build_darcy_problem
from ..priors.base import LN_K
from .base import Array, LoadedSimulator, Mask, RunFailed, SimulatorSection, require_grid


class LoadedDarcySimulator(LoadedSimulator):
    is_symmetric = True

    def build_flow_problem(self) -> FlowProblem:
        grid = self.grid
        return build_darcy_problem((grid.ny, grid.nx), (grid.dy, grid.dx), self.unknown.transform)

    def _solve(self, field: Array, parameters: ParameterValues) -> Array:
        if self.unknown.transform != "ln":
            k = self.unknown.to_k(field)
            if not (k > 0).all():
                raise RunFailed("K is not positive in every cell")
            field = np.log(k)
        try:
            return DarcySolution(field[0], self.grid).head[None]
        except np.linalg.LinAlgError as error:
            raise RunFailed(str(error)) from error


class DarcySimulator(SimulatorSection, frozen=True, tag="darcy"):
    def load(
        self, grid: Grid | None = None, unknown: Field = LN_K, mask: Mask | None = None
    ) -> LoadedSimulator:
        grid = require_grid(grid, "darcy")
        if grid.layers != 1:
            raise InputError(f"`grid.layers` is {grid.layers}; the darcy simulator requires 1")
        if not grid.is_regular:
            raise InputError("`grid`: the darcy simulator requires equal cells")
        if mask is not None and not mask.all():
            raise InputError("`grid.active`: the darcy simulator has no inactive cells")
        return LoadedDarcySimulator(
            grid=grid,
            outputs=(Output("head"),),
            identity=self,
            unknown=unknown,
            k_units=unknown.units,
        )


def get_default_simulator(prior_kind: object) -> DarcySimulator:
    """Return the built-in solver for a benchmark's `prior_kind`; no site has its boundaries."""
    if prior_kind not in ("gaussian", "multiscale", "binary", "mixed"):
        raise InputError('`simulator` is missing; the built-in solver is { kind = "darcy" }')
    return DarcySimulator()
