"""The forward model of Aristoff and Bangerth (SIAM Review 65(4), 2023), with its adjoint.

−∇·(a ∇u) = 10 on the unit square with u = 0 on its edge, by Q1 elements on 32 × 32 cells. The
coefficient a = θ is constant on each of 8 × 8 blocks, with rows from the bottom.

Static condensation eliminates the interior nodes of each block exactly, which leaves a banded
system in the 385 nodes on the blocks' edges.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from ldps_export.darcy import Array

BLOCKS_PER_SIDE = 8
CELLS_PER_BLOCK_SIDE = 4
CELLS_PER_SIDE = BLOCKS_PER_SIDE * CELLS_PER_BLOCK_SIDE
SOURCE = 10.0
# Reading 13 i + j is u(x, y) at x = SENSOR_POSITIONS[i] and y = SENSOR_POSITIONS[j].
SENSOR_POSITIONS = np.arange(1, 14) / 14


class CondensedBlock:
    """One block with a = 1: its nodal values are `extension @ edge_values + bubble`."""

    def __init__(self) -> None:
        size = CELLS_PER_BLOCK_SIDE + 1
        difference = np.diff(np.eye(size), axis=0)
        stiffness_1d = difference.T @ difference
        mass_1d = (abs(stiffness_1d) + np.diag(stiffness_1d.diagonal())) / 6
        stiffness = np.kron(stiffness_1d, mass_1d) + np.kron(mass_1d, stiffness_1d)
        load = np.kron(mass_1d, mass_1d).sum(axis=1) * SOURCE / CELLS_PER_SIDE**2
        is_interior = np.pad(np.ones((size - 2, size - 2), bool), 1).ravel()
        interior_inverse = np.linalg.inv(stiffness[np.ix_(is_interior, is_interior)])

        self.is_edge = ~is_interior
        self.extension = np.eye(size**2)[:, self.is_edge]
        self.extension[is_interior] = -interior_inverse @ stiffness[is_interior][:, self.is_edge]
        self.bubble = np.zeros(size**2)
        self.bubble[is_interior] = interior_inverse @ load[is_interior]
        self.stiffness = self.extension.T @ stiffness @ self.extension
        self.load = self.extension.T @ load


class PoissonSolver:
    """A `Physics` function from ln θ (8, 8) to the 169 readings."""

    def __init__(self) -> None:
        block = CondensedBlock()
        row, column = np.indices((CELLS_PER_SIDE + 1,) * 2).reshape(2, -1)
        is_unknown = (row % CELLS_PER_BLOCK_SIDE == 0) | (column % CELLS_PER_BLOCK_SIDE == 0)
        is_unknown &= (row % CELLS_PER_SIDE > 0) & (column % CELLS_PER_SIDE > 0)
        size = int(is_unknown.sum())
        # The domain's edge has the index `size`, at which a padded solution is 0.
        unknown_index = np.where(is_unknown, is_unknown.cumsum() - 1, size)
        windows = np.lib.stride_tricks.sliding_window_view(
            np.arange(len(row)).reshape(CELLS_PER_SIDE + 1, -1), (CELLS_PER_BLOCK_SIDE + 1,) * 2
        )
        block_count = BLOCKS_PER_SIDE**2
        nodes = windows[::CELLS_PER_BLOCK_SIDE, ::CELLS_PER_BLOCK_SIDE].reshape(block_count, -1)
        edges = self._edge_indices = unknown_index[nodes[:, block.is_edge]]
        self._block_stiffness = block.stiffness
        self._load = np.bincount(edges.ravel(), np.tile(block.load, block_count))[:size]

        # The stiffness matrix is linear in θ: `_assembly` maps θ to LAPACK's lower band storage.
        i, j, block_index, value = np.broadcast_arrays(
            edges[:, :, None],
            edges[:, None],
            np.arange(block_count)[:, None, None],
            block.stiffness,
        )
        is_stored = (j <= i) & (i < size)
        band_height = (i - j)[is_stored].max() + 1
        self._assembly = sparse.csc_array(
            (value[is_stored], ((j * band_height + i - j)[is_stored], block_index[is_stored])),
            shape=(size * band_height, block_count),
        )

        # The readings are linear in the state [unknowns, 0, 1 / θ].
        nodal_values = np.zeros((len(row), size + 1 + block_count))
        nodal_values[nodes[:, :, None], edges[:, None]] = block.extension
        nodal_values[nodes, size + 1 + np.arange(block_count)[:, None]] = block.bubble
        distances = SENSOR_POSITIONS[:, None] * CELLS_PER_SIDE - np.arange(CELLS_PER_SIDE + 1)
        hats = (1 - abs(distances)).clip(0)
        interpolation = (hats[:, None, column] * hats[None, :, row]).reshape(-1, len(row))
        self._observation = sparse.csr_array(interpolation @ nodal_values)
        self._observation_transposed = self._observation.T.tocsr()

    def __call__(self, log_theta: Array) -> tuple[Array, Callable[[Array], Array]]:
        """Return the readings and their VJP, which are NaN if the factorisation fails."""
        size, shape = len(self._load), log_theta.shape
        with np.errstate(over="ignore", divide="ignore"):
            theta = np.exp(log_theta).ravel()
            inverse_theta = 1 / theta
        band = (self._assembly @ theta).reshape(size, -1).T
        factor, unknowns, status = lapack.dpbsv(band, self._load, lower=True, overwrite_ab=True)
        state = np.concatenate([unknowns, [0], inverse_theta])
        if status or not np.isfinite(state).all():
            return np.full(self._observation.shape[0], np.nan), lambda _: np.full(shape, np.nan)

        def compute_vjp(cotangent: Array) -> Array:
            adjoint = self._observation_transposed @ cotangent
            adjoint[:size] = lapack.dpbtrs(factor, adjoint[:size], lower=True)[0]
            adjoint[size] = 0
            fluxes = state[self._edge_indices] @ self._block_stiffness
            energies = np.vecdot(adjoint[self._edge_indices], fluxes)
            return -(theta * energies + inverse_theta * adjoint[size + 1 :]).reshape(shape)

        return self._observation @ state, compute_vjp
