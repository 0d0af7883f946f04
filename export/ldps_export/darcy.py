"""−∇·(κ∇u) = 1 with u = 0 on the boundary: cell-centred finite volumes, harmonic face means."""

from collections.abc import Callable
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ldps_engine.flow_solver import FlowSolution, FlowSolver
from ldps_engine.model.grids import Grid

from .darcy_problem import build_darcy_problem

Array = NDArray[np.float64]


class DarcySolution:
    """The head for one conductivity field, and its derivatives with respect to ln κ.

    The runtime's flow solver factorizes the flow matrix A(ln κ) in double precision. Each
    derivative then costs one sparse solve, and several are computed at once.

    Args:
        log_k: ln κ, (ny, nx).
        grid: Supplies the cell sizes. Without it the domain is the unit square.
        source: The right-hand side: a scalar, or (ny, nx).

    Attributes:
        head: The solution u, (ny, nx).

    Raises:
        numpy.linalg.LinAlgError: If κ is outside [1e-24, 1e24], or `source` is not finite.
    """

    def __init__(self, log_k: ArrayLike, grid: Grid | None = None, source: ArrayLike = 1.0) -> None:
        k = self._k = np.exp(np.asarray(log_k, dtype=float))
        if k.ndim != 2:
            raise ValueError(f"`log_k` has shape {k.shape}; expected (ny, nx)")
        ny, nx = k.shape
        self._solver = _create_solver((ny, nx), (grid.dy, grid.dx) if grid else (1 / ny, 1 / nx))
        self._theta = np.stack([k, np.broadcast_to(source, k.shape)]).reshape(1, -1)
        self._solution = self._solver.solve(self._theta)
        if self._solution.status[0] != "valid":
            raise np.linalg.LinAlgError(
                f"κ ranges from {k.min():.3g} to {k.max():.3g}; expected 1e-24 to 1e24, "
                "and a finite source"
            )
        self.head = self._solution.states.reshape(k.shape)

    def solve(self, sources: Array) -> Array:
        """Solve A u = s for several right-hand sides. A is symmetric.

        Args:
            sources: The right-hand sides s, (..., ny, nx).

        Returns:
            The solutions u, in the shape of `sources`.
        """
        return self._map_fields(
            lambda solution, rows: solution.jvp(np.hstack([np.zeros_like(rows), rows])), sources
        )

    def vjp(self, cotangent: Array) -> Array:
        """Compute vector-Jacobian products of the head with respect to ln κ.

        Args:
            cotangent: (..., ny, nx). The sensors' interpolation weights give the Jacobian's rows.

        Returns:
            The gradient of Σ cotangent · head for each cotangent, in the shape of `cotangent`.
        """
        k = self._k.ravel()
        return self._map_fields(
            lambda solution, rows: k * solution.vjp(rows)[:, : k.size], cotangent
        )

    def jvp(self, direction: Array) -> Array:
        """Compute Jacobian-vector products of the head with respect to ln κ.

        Args:
            direction: Perturbations of ln κ, (..., ny, nx).

        Returns:
            The head's derivative along each perturbation, in the shape of `direction`.
        """
        k = self._k.ravel()
        return self._map_fields(
            lambda solution, rows: solution.jvp(np.hstack([k * rows, np.zeros_like(rows)])),
            direction,
        )

    @cached_property
    def _solution_in_all_lanes(self) -> FlowSolution:
        return self._solver.solve(self._theta.repeat(self._solver.lane_count, axis=0))

    def _map_fields(self, function: Callable[[FlowSolution, Array], Array], fields: Array) -> Array:
        """Apply `function` to the flattened `fields`, in groups of one for each of its samples."""
        rows = fields.reshape(-1, self._k.size)
        solution = self._solution if len(rows) <= 1 else self._solution_in_all_lanes
        group_size, results = len(solution.states), np.empty(rows.shape)
        for start in range(0, len(rows), group_size):
            group = rows[start : start + group_size]
            padded = (
                np.resize(group, (group_size, self._k.size)) if len(group) < group_size else group
            )
            results[start : start + group_size] = function(solution, padded)[: len(group)]
        return results.reshape(fields.shape)


@lru_cache(maxsize=8)
def _create_solver(shape: tuple[int, int], spacing: tuple[float, float]) -> FlowSolver:
    """Return the solver of one grid, whose θ is κ followed by the source."""
    problem = build_darcy_problem(shape, spacing, "linear", has_source_field=True)
    return FlowSolver(problem, threads=1, precision="fp64")
