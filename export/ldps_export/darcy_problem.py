"""The built-in Darcy problem as input of the runtime's flow solver."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ldps_engine.model import flow


def build_darcy_problem(
    shape: tuple[int, int],
    spacing: tuple[float, float],
    transform: Literal["linear", "ln", "log10"],
    has_source_field: bool = False,
) -> flow.FlowProblem:
    """Return −∇·(κ∇u) = s with u = 0 on the boundary, as a confined layer of unit thickness.

    Args:
        shape: (ny, nx).
        spacing: (dy, dx).
        transform: That of the field in θ, which starts with κ.
        has_source_field: Whether s follows κ in θ. Otherwise s = 1.
    """
    cells = np.arange(shape[0] * shape[1], dtype=np.int32)
    grid, (dy, dx) = cells.reshape(shape), spacing
    zeros, ones = np.zeros(cells.size), np.ones(cells.size)

    first, second, axis = list_grid_connections(shape)
    is_along_y = axis == 0
    half_length = np.where(is_along_y, dy, dx) / 2
    connections = flow.Connections(
        first, second, np.ones_like(first), half_length, half_length, np.where(is_along_y, dx, dy)
    )

    # The boundary is half a cell beyond the outermost centres, with the κ of these cells.
    outer_cells = np.r_[grid[0], grid[-1], grid[:, 0], grid[:, -1]]
    conductance = np.repeat([2 * dx / dy, 2 * dy / dx], [2 * shape[1], 2 * shape[0]])
    boundary = build_constant_boundary(
        "ghb",
        outer_cells,
        head=build_scaled([0 * conductance]),
        conductance=build_scaled([conductance], [outer_cells]),
    )
    rate = build_scaled([ones], [cells + cells.size] if has_source_field else None)

    nodes = flow.Nodes(
        top=ones,
        bottom=zeros,
        area=dx * dy * ones,
        is_convertible=np.zeros_like(cells),
        initial_head=build_scaled(zeros),
        k11=build_scaled(ones, cells),
    )
    boundaries = (boundary, build_constant_boundary("rch", cells, rate=rate))
    theta_size, zero_index = cells.size * (1 + has_source_field), np.zeros(1, np.int32)
    return flow.FlowProblem(
        theta_size=theta_size,
        field_size=theta_size,
        transform=transform,
        state_size=cells.size,
        simulations=(flow.Simulation(nodes, connections, np.zeros(1), boundaries),),
        readouts=(flow.Readout(0, "head", zero_index, zero_index, cells, cells, ones),),
    )


def list_grid_connections(shape: tuple[int, ...]) -> flow.Integers:
    """Return the rows (first cell, second cell, axis), with columns sorted by the first cell."""
    index = np.indices(shape).reshape(len(shape), -1).T
    first, axis = np.nonzero(index + 1 < shape)
    strides = np.cumprod((*shape[1:], 1)[::-1])[::-1]
    return np.array([first, first + strides[axis], axis], np.int32)


def build_scaled(value: ArrayLike, theta_index: ArrayLike | None = None) -> flow.Scaled:
    """Return `value`, with each entry multiplied by the factor of its `theta_index`, if any."""
    value = np.asarray(value, np.float64)
    if theta_index is None:
        return flow.Scaled(value, np.zeros((*value.shape, 0), np.int32))
    return flow.Scaled(value, np.asarray(theta_index, np.int32)[..., None])


def build_constant_boundary(
    kind: flow.BoundaryKind, nodes: flow.Integers, step_count: int = 1, **columns: flow.Scaled
) -> flow.Boundary:
    """Return a boundary whose `columns` have one row, which applies in all steps."""
    step_row = np.zeros(step_count, np.int32)
    return flow.Boundary(kind, nodes, step_row, np.ones_like(nodes)[None], columns)
