"""The horizontal geometry of an unstructured grid."""

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray


class Mesh(Struct, frozen=True, omit_defaults=True):
    """The cells of one layer of an unstructured grid, in MODFLOW's order and world coordinates.

    Attributes:
        center_x: The x of each cell's centre. A mesh without vertices has no coordinates, and its
            centres only reproduce the distances along its connections.
        center_y: The y of each cell's centre.
        vertex_x: The x of each vertex, or empty.
        vertex_y: The y of each vertex, or empty.
        cell_vertices: The vertex indices of each cell, anticlockwise and not closed; or empty.
        levels: The number of cells above each cell, if cells are stacked as in a DISU grid of
            several layers; otherwise empty.
    """

    center_x: tuple[float, ...]
    center_y: tuple[float, ...]
    vertex_x: tuple[float, ...] = ()
    vertex_y: tuple[float, ...] = ()
    cell_vertices: tuple[tuple[int, ...], ...] = ()
    levels: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        cell_count, vertex_count = len(self.center_x), len(self.vertex_x)
        lengths = len(self.center_y), len(self.cell_vertices) or cell_count
        if {*lengths, len(self.levels) or cell_count} != {cell_count}:
            raise ValueError(f"the mesh's arrays must each have {cell_count} cells")
        if len(self.vertex_y) != vertex_count or bool(vertex_count) != bool(self.cell_vertices):
            raise ValueError("the mesh needs all or none of vertex_x, vertex_y and cell_vertices")
        for cell, vertices in enumerate(self.cell_vertices):
            if len(vertices) < 3 or min(vertices) < 0 or max(vertices) >= vertex_count:
                raise ValueError(
                    f"cell {cell + 1} needs 3 or more vertex indices from 0 to {vertex_count - 1}"
                )
        if self.levels and not 0 <= min(self.levels) <= max(self.levels) < cell_count:
            raise ValueError(f"the mesh's levels must be from 0 to {cell_count - 1}")

    def pad_cell_vertices(self, fill: int | None = None) -> NDArray[np.int64]:
        """Return `cell_vertices` as a matrix, padded with `fill` or with each row's last index."""
        width = max(map(len, self.cell_vertices))
        return np.array(
            [
                (*row, *[row[-1] if fill is None else fill] * (width - len(row)))
                for row in self.cell_vertices
            ]
        )
