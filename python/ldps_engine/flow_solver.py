"""The runtime's groundwater flow solver, on NumPy arrays (docs/explanation/flow.md)."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ldps_engine import _runtime
from ldps_engine.core.arguments import resolve_thread_count
from ldps_engine.model.flow import FlowProblem

_STATUS_NAMES = np.array(["valid", "dry", "failed"])


class FlowSolution:
    """The solutions for n values of θ, and their derivatives.

    Attributes:
        states: Shape (n, state_size). Finite, but meaningful only where `status` is "valid".
        status: Shape (n,): "valid", "dry" or "failed".
        wetness: Shape (n,): the least saturated fraction of a cell that must stay wet.
    """

    def __init__(self, batch: "_runtime.FlowBatch") -> None:
        self._batch = batch
        self.states: NDArray[np.float64] = batch.states
        self.status: NDArray[np.str_] = _STATUS_NAMES[batch.status]
        self.wetness: NDArray[np.float64] = batch.wetness

    def vjp(self, cotangents: ArrayLike) -> NDArray[np.float64]:
        """Return (∂states/∂θ)ᵀ `cotangents` for each sample: (n, state_size) to (n, theta_size)."""
        return self._batch.vjp(np.asarray(cotangents, np.float64))

    def jvp(self, tangents: ArrayLike) -> NDArray[np.float64]:
        """Return (∂states/∂θ) `tangents` for each sample: (n, theta_size) to (n, state_size)."""
        return self._batch.jvp(np.asarray(tangents, np.float64))


class FlowSolver:
    """Solves one flow problem for many values of θ.

    Args:
        problem: The problem, or the result of its `to_bytes`.
        threads: The most threads to use. The default is one for each available core.
        precision: That of the matrix factors. Heads and residuals are always in fp64.
        isa: The instruction set. The default is the fastest that the processor has.

    Raises:
        ModelError: If `problem` is invalid.
    """

    def __init__(
        self,
        problem: FlowProblem | bytes,
        threads: int | None = None,
        precision: Literal["fp32", "fp64"] = "fp32",
        isa: str | None = None,
    ) -> None:
        data = problem if isinstance(problem, bytes) else problem.to_bytes()
        is_fp64 = _runtime.parse_choice("precision", precision, ("fp32", "fp64")) == "fp64"
        self._solver = _runtime.FlowSolver(data, resolve_thread_count(threads), is_fp64, isa or "")
        self.theta_size: int = self._solver.theta_size
        self.state_size: int = self._solver.state_size
        self.lane_count: int = self._solver.lane_count
        self.estimated_flops: float = self._solver.estimated_flops  # of one sample's gradient
        self.estimated_bytes: int = self._solver.estimated_bytes  # for `lane_count` samples

    def solve(self, theta: ArrayLike) -> FlowSolution:
        """Solve for each row of `theta`, of shape (n, theta_size), independently of other calls."""
        return FlowSolution(self._solver.solve(np.asarray(theta, np.float64)))
