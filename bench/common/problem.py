"""A case as a least-squares problem in the true Karhunen–Loève coefficients θ ~ N(0, I)."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Self

import msgspec
import numpy as np
from scipy.interpolate import make_interp_spline

from ldps_engine.model.grids import Grid
from ldps_export.darcy import Array, DarcySolution
from ldps_export.priors import GaussianPrior

from .cases import Case

# Ends on a complete group of equal eigenvalues. At length 0.23 it omits 2e-9 of the variance.
MODE_COUNT = 61
COARSE_GRID_SIZE = 32  # cells per side; a solve costs 1/40 of one at 128


@dataclass(eq=False)
class KleProblem:
    """The potential is the negative log posterior, ½‖(heads(θ) − d) / σ‖² + ½‖θ‖²."""

    case: Case
    grid: Grid
    modes: Array  # (MODE_COUNT, ny, nx)
    head_scale: Array | float = 1.0  # multiplies each well's predicted head

    def __post_init__(self) -> None:
        self.solve_count = 0

    @classmethod
    def from_case(cls, case: Case) -> Self:
        return cls(case, case.config.grid, _compute_modes(case.config.prior, case.config.grid))

    def compute_field(self, theta: Array) -> Array:
        return np.tensordot(theta, self.modes, 1)

    def project_field(self, field: Array) -> Array:
        """Return the coefficients θ of `field`."""
        return np.tensordot(self.modes, field) / np.sum(self.modes**2, axis=(1, 2))

    def predict_heads(self, theta: Array) -> Array:
        return self._interpolate_at_wells(self._solve_flow(theta).head)

    def compute_residuals(self, theta: Array) -> Array:
        """Return the whitened data residuals, followed by the prior's residuals `theta`."""
        return np.concatenate([self._compute_data_residuals(self._solve_flow(theta)), theta])

    def compute_jacobian(self, theta: Array) -> Array:
        """Return the Jacobian of `compute_residuals` at `theta`."""
        tangents = self._interpolate_at_wells(self._solve_flow(theta).jvp(self.modes))
        return np.vstack([(tangents / self.case.wells.sigma).T, np.eye(len(theta))])

    def compute_potential(self, theta: Array) -> float:
        return float(np.sum(self.compute_residuals(theta) ** 2)) / 2

    def compute_potential_and_gradient(self, theta: Array) -> tuple[float, Array]:
        solution = self._solve_flow(theta)
        residuals = self._compute_data_residuals(solution)
        row_weights, column_weights = self._interpolation_weights
        well_cotangent = residuals * self.head_scale / self.case.wells.sigma
        head_cotangent = row_weights.T * well_cotangent @ column_weights
        gradient = np.tensordot(self.modes, solution.vjp(head_cotangent)) + theta
        return float(residuals @ residuals + theta @ theta) / 2, gradient

    def compute_laplace_factor(self, theta: Array) -> Array:
        """Return S such that S Sᵀ is the inverse of the Gauss–Newton Hessian at `theta`."""
        return np.linalg.inv(np.linalg.qr(self.compute_jacobian(theta), mode="r"))

    def coarsen_grid(self, size: int = COARSE_GRID_SIZE) -> "KleProblem":
        """Return this problem on about `size` cells per side.

        Use it for starting points, preconditioners and proposals, never for a final result.
        """
        fine = self.grid
        y_factor, x_factor = max(fine.ny // size, 1), max(fine.nx // size, 1)
        ny, nx = fine.ny // y_factor, fine.nx // x_factor
        dy, dx = fine.dy * y_factor, fine.dx * x_factor
        modes = self.modes.reshape(-1, ny, y_factor, nx, x_factor).mean((2, 4))
        grid = msgspec.structs.replace(fine, ny=ny, nx=nx, dy=dy, dx=dx)
        return KleProblem(self.case, grid, modes)

    def match_heads(self, heads: Array, theta: Array) -> Self:
        """Return this problem, rescaled per well so that it predicts `heads` at `theta`."""
        return replace(self, head_scale=self.head_scale * heads / self.predict_heads(theta))

    def _solve_flow(self, theta: Array) -> DarcySolution:
        self.solve_count += 1
        return DarcySolution(self.compute_field(theta), self.grid)

    def _compute_data_residuals(self, solution: DarcySolution) -> Array:
        wells = self.case.wells
        return (self._interpolate_at_wells(solution.head) - wells.value) / wells.sigma

    def _interpolate_at_wells(self, heads: Array) -> Array:
        row_weights, column_weights = self._interpolation_weights
        return np.sum(row_weights @ heads * column_weights, axis=-1) * self.head_scale

    @cached_property
    def _interpolation_weights(self) -> tuple[Array, Array]:
        column, row = self.grid.to_cells(self.case.wells.x, self.case.wells.y)
        return (
            _compute_linear_weights(row, self.grid.ny),
            _compute_linear_weights(column, self.grid.nx),
        )


@cache
def _compute_modes(prior: GaussianPrior, grid: Grid) -> Array:
    return prior.karhunen_loeve(grid, MODE_COUNT)


def _compute_linear_weights(positions: Array, cell_count: int) -> Array:
    """Return weights (wells, cells) on the cell centres of one axis; the boundary head is zero."""
    knots = np.r_[0, np.arange(cell_count) + 0.5, cell_count]
    return make_interp_spline(knots, np.eye(cell_count + 2)[:, 1:-1], k=1)(positions)
