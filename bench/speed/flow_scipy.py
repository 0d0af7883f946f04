"""The baseline of `bench.speed.flow`: steady confined flow and its adjoint with SciPy's splu."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu

from ldps_engine.model.flow import FlowProblem
from ldps_export.darcy import Array

# Keyword arguments of `compute_gradient`. The first gives the reference for the others' accuracy.
SETTINGS: list[dict[str, Any]] = [
    {"dtype": dtype, "panel_size": panel_size, "relax": relax}
    for dtype in (np.float64, np.float32)
    for panel_size, relax in ((None, None), (4, 1), (1, 1))
]


class ScipyFlow:
    """Solves the problem of a steady, confined `FlowWorkload`.

    The minimum-degree order and the matrix's pattern are computed once, and nothing is pivoted.
    """

    def __init__(self, problem: FlowProblem) -> None:
        (simulation,) = problem.simulations
        nodes, connections = simulation.nodes, simulation.connections
        edges, recharge = simulation.boundaries
        node_count, first, second = nodes.top.size, connections.first, connections.second
        self._first, self._second = first, second
        thickness = np.where(connections.kind, (nodes.top - nodes.bottom)[first], 1)
        self._shape_factor = connections.width * thickness / connections.first_length
        self._edge_conductance = np.bincount(
            edges.node, edges.columns["conductance"].value[0], node_count
        )
        # All edges have one head, which is the datum.
        self._datum = edges.columns["head"].value[0, 0]
        rate = np.bincount(recharge.node, recharge.columns["rate"].value[0], node_count)
        self._inflow = rate * nodes.area

        diagonal = np.arange(node_count)
        rows, columns = np.r_[first, second, diagonal], np.r_[second, first, diagonal]
        matrix = sparse.csc_array((self._list_entries(self._shape_factor), (rows, columns)))
        self._position = _factorize(matrix, "MMD_AT_PLUS_A").perm_c
        self._order = np.argsort(self._position)
        self._entry_indices = sparse.csc_array(
            (np.arange(rows.size), (self._position[rows], self._position[columns]))
        )

    def compute_gradient(
        self, log_k: Array, cotangent: Array, dtype: type = np.float64, **options: Any
    ) -> tuple[Array, Array]:
        """Return the heads, and the gradient of `cotangent` · heads with respect to `log_k`."""
        first, second, pattern = self._first, self._second, self._entry_indices
        resistance = np.exp(-log_k)
        conductance = self._shape_factor / (resistance[first] + resistance[second])
        entries = self._list_entries(conductance)[pattern.data].astype(dtype)
        matrix = sparse.csc_array((entries, pattern.indices, pattern.indptr), pattern.shape)
        right_sides: Array = np.stack([self._inflow[self._order], cotangent[self._order]]).astype(
            dtype
        )
        solutions = _factorize(matrix, "NATURAL", **options).solve(right_sides.T)
        head, adjoint = (solution[self._position].astype(float) for solution in solutions.T)
        weight = (head[first] - head[second]) * (adjoint[second] - adjoint[first])
        weight *= conductance**2 / self._shape_factor
        return self._datum + head, resistance * self._sum_at_nodes(weight)

    def _list_entries(self, conductance: Array) -> Array:
        diagonal = self._edge_conductance + self._sum_at_nodes(conductance)
        return np.concatenate([-conductance, -conductance, diagonal])

    def _sum_at_nodes(self, values: Array) -> Array:
        size = self._inflow.size
        return np.bincount(self._first, values, size) + np.bincount(self._second, values, size)


def _factorize(matrix: sparse.csc_array, order: str, **options: Any) -> SuperLU:
    flags = {"SymmetricMode": True, "Equil": False}
    return splu(matrix, order, diag_pivot_thresh=0, options=flags, **options)
