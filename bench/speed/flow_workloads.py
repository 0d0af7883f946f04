"""Flow problems of any size, for `bench.speed.flow`."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter

from ldps_engine.model import flow
from ldps_export.darcy import Array
from ldps_export.darcy_problem import build_constant_boundary, build_scaled, list_grid_connections

# In metres and days. Recharge raises the heads a few metres above those at the two edges.
DOMAIN_WIDTH, TOP, EDGE_HEAD, MEAN_K, RECHARGE = 2000.0, 100.0, 90.0, 1.0, 1e-3
STEP_LENGTH, SPECIFIC_STORAGE, SPECIFIC_YIELD, STEPS_PER_READOUT = 10.0, 1e-4, 0.1, 10


@dataclass(frozen=True)
class FlowWorkload:
    """A square aquifer with recharge, and general-head boundaries on two edges. θ is ln K.

    The state is the head in all cells: steady, or after every tenth step.
    """

    side: int  # cells
    layer_count: int = 1
    is_unconfined: bool = False  # the top layer, in the NEWTON formulation
    step_count: int = 0  # transient steps; 0 for steady flow

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.layer_count, self.side, self.side

    @property
    def name(self) -> str:
        grid = f"{self.side}²" + (f" × {self.layer_count}" if self.layer_count > 1 else "")
        steps = f"{self.step_count} steps" if self.step_count else "steady"
        return f"{grid}, {'unconfined' if self.is_unconfined else 'confined'}, {steps}"

    def draw_fields(self, count: int, rng: np.random.Generator) -> Array:
        """Return (count, cells) values of ln K, correlated within layers, with a std of 1."""
        length = self.side / 20
        fields = gaussian_filter(rng.normal(size=(count, *self.shape)), (0, 0, length, length))
        return math.log(MEAN_K) + fields.reshape(count, -1) / fields.std()

    def build_problem(self) -> flow.FlowProblem:
        grid = np.arange(math.prod(self.shape), dtype=np.int32).reshape(self.shape)
        cells, ones = grid.ravel(), np.ones(grid.size)
        is_top_layer = (cells < grid[0].size).astype(np.int32)
        width, thickness = DOMAIN_WIDTH / self.side, TOP / self.layer_count
        top = TOP - thickness * (cells // grid[0].size)
        nodes = flow.Nodes(
            top=top,
            bottom=top - thickness,
            area=width**2 * ones,
            is_convertible=is_top_layer * self.is_unconfined,
            initial_head=build_scaled(EDGE_HEAD * ones),
            k11=build_scaled(ones, cells),
        )

        first, second, axis = list_grid_connections(self.shape)
        is_horizontal = axis > 0
        length = np.where(is_horizontal, width, thickness) / 2
        face = np.where(is_horizontal, width, width**2)
        kind = is_horizontal.astype(np.int32)
        connections = flow.Connections(first, second, kind, length, length, face)

        step_count = max(self.step_count, 1)
        edge_cells, top_cells = grid[..., [0, -1]].ravel(), grid[0].ravel()
        edge_ones = np.ones((1, edge_cells.size))
        edges = build_constant_boundary(
            "ghb",
            edge_cells,
            step_count,
            head=build_scaled(EDGE_HEAD * edge_ones),
            conductance=build_scaled(2 * MEAN_K * thickness * edge_ones),
        )
        rate = build_scaled(np.full((1, top_cells.size), RECHARGE))
        storage = flow.Storage(
            nodes.is_convertible,
            build_scaled(SPECIFIC_STORAGE * ones),
            build_scaled(SPECIFIC_YIELD * ones),
        )
        simulation = flow.Simulation(
            nodes,
            connections,
            step_length=np.full(step_count, STEP_LENGTH if self.step_count else 0.0),
            boundaries=(edges, build_constant_boundary("rch", top_cells, step_count, rate=rate)),
            storage=storage if self.step_count else None,
            is_newton=self.is_unconfined,
        )

        steps = np.arange(step_count, dtype=np.int32)[::-STEPS_PER_READOUT][::-1]
        offsets = grid.size * np.arange(steps.size, dtype=np.int32)
        return flow.FlowProblem(
            theta_size=grid.size,
            field_size=grid.size,
            transform="ln",
            state_size=grid.size * steps.size,
            simulations=(simulation,),
            readouts=(flow.Readout(0, "head", steps, offsets, cells, cells, ones),),
        )
