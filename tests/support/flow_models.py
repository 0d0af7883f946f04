"""A small unconfined aquifer with a pumping well, as a model that solves its flow exactly."""

import numpy as np

from ldps_engine import Model, Observations
from ldps_engine.flow_solver import FlowSolver
from ldps_engine.model import flow
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Manifest, Output
from ldps_engine.pack import build_linear_schedule
from support.flow_problems import build_boundary, build_constant, build_grid, build_problem
from support.gaussian_priors import GaussianPrior

SIDE = 4
PUMPED_CELL = 11


class PumpedAquifer:
    """The western column is fixed at the aquifer's top. A high `rate` dries the pumped cell.

    With `times`, the flow is transient. Without `is_gaussian`, the prior counts as learned.
    """

    prior = GaussianPrior(SIDE, length=1.0, std=0.5)

    def __init__(self, rate, times=(), is_gaussian=True):
        nodes, connections = build_grid((1, SIDE, SIDE), is_convertible=True)
        step_count, cell_count = max(len(times), 1), SIDE**2
        boundaries = (
            build_boundary("chd", np.arange(0, cell_count, SIDE), step_count, head=10.0),
            build_boundary("wel", PUMPED_CELL, step_count, rate=-rate),
        )
        storage = flow.Storage(
            np.ones(cell_count, int),
            build_constant(np.full(cell_count, 1e-4)),
            build_constant(np.full(cell_count, 0.1)),
        )
        step_length = np.diff([0.0, *times]) if times else np.zeros(1)
        simulation = flow.Simulation(
            nodes, connections, step_length, boundaries, storage if times else None
        )
        problem = build_problem(simulation)
        self.solver = FlowSolver(problem, threads=1)
        variance, vectors = np.linalg.eigh(np.kron(*[self.prior.correlation] * 2))
        arrays = {
            "alpha_bar": build_linear_schedule(),
            "latent_mean": np.zeros(cell_count),
            "latent_basis": vectors.T[:0:-1],
            "latent_variance": self.prior.std**2 * variance[:0:-1],
            "latent_tail": self.prior.std**2 * variance[0],
            "gaussian_families": np.array(is_gaussian),
        }
        manifest = Manifest(
            name="pumped",
            grid=Grid(SIDE, SIDE, 100, 100),
            latent=(1, SIDE, SIDE),
            outputs=(Output("head", natural_zero=False, spread=1, times=times, modes=len(times)),),
        )
        graphs = {"denoiser": self.prior.build_denoiser()}
        self.model = Model(manifest, graphs, arrays, flow=problem.to_bytes())

    def solve(self, fields):
        return self.solver.solve(np.reshape(fields, (len(fields), -1)))

    def make_wells(self, cells, value, sigma, **columns):
        row, column = np.divmod(cells, SIDE)
        return Observations(100 * column + 50, 100 * row + 50, value, sigma=sigma, **columns)
