"""Small plans that between them hold every field of a manifest, as seeds for mutation."""

import numpy as np

from ldps_engine import Engine
from ldps_engine.model.grids import Grid
from support.joint_problem import JointProblem
from support.mesh_factories import build_mesh_grid, list_squares, make_grid_without_coordinates

# Each contains the point (0, 0) if it has coordinates.
JOINT_GRIDS = {
    "rectilinear": Grid(3, 2, 100, 100, 2, column_widths=(50, 200, 50), row_heights=(150, 50)),
    "stacked": build_mesh_grid(
        [*list_squares(2, 2), *list_squares(2, 1)], levels=[0] * 4 + [1] * 2
    ),
    "no_coordinates": make_grid_without_coordinates(4),
}


def build_joint_model(grid):
    """Return a model on `grid` with parameters, time axes, error modes and a mask."""
    state_shape = JointProblem(grid, timestep_count=20).model.manifest.state_shape
    arrays = {
        "surrogate_error": np.full(state_shape, 0.01),
        "error_modes_0": np.full((2, 4), 0.6),
        "mask": np.ones(grid.shape, bool),
    }
    return JointProblem(grid, arrays=arrays, timestep_count=20).model


def build_joint_plan(grid):
    return Engine(build_joint_model(grid), "cpu", threads=1).plan()
