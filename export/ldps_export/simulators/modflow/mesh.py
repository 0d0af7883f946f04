"""The `Mesh` of a DISV or DISU package."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ldps_engine.errors import InputError
from ldps_engine.model.mesh import Mesh

from ..base import Array
from .probe import GridRecords, Probe
from .syntax import find_arrays

_DISU_ARRAYS = "top", "bot", "area", "idomain"
_CONNECTION_ARRAYS = "iac", "ja", "ihc", "cl12", "hwva", "angldegx"


class Connections(NamedTuple):
    """The connections of a DISU package, each from both ends, with those of inactive cells."""

    cell: NDArray[np.int64]  # from 0
    neighbor: NDArray[np.int64]
    is_vertical: NDArray[np.bool_]
    face_distance: Array  # CL12: from the centre of `cell` to the shared face

    def find_stacked_pairs(self) -> NDArray[np.int64]:
        """Return the upper and the lower cell of each vertical connection, (2, n), by lower cell.

        MODFLOW takes the cell with the lower number as the upper one.
        """
        return np.array([self.neighbor, self.cell])[
            :, self.is_vertical & (self.neighbor < self.cell)
        ]


def read_connections(disu_text: bytes, cell_count: int, probe: Probe) -> Connections:
    """The grid file is not enough: it has no IHC, and omits the connections of inactive cells."""
    definitions = find_arrays(disu_text, _CONNECTION_ARRAYS, "CONNECTIONDATA")
    entry_counts = probe.read_integer_vector(definitions["iac"], cell_count)
    cell, entry_count = np.repeat(np.arange(cell_count), entry_counts), int(entry_counts.sum())
    neighbor = np.abs(probe.read_integer_vector(definitions["ja"], entry_count)) - np.int64(1)
    is_vertical = probe.read_integer_vector(definitions["ihc"], entry_count) == 0
    distance = probe.read_real_array(definitions["cl12"], (1, 1, entry_count)).ravel()
    index = np.flatnonzero(np.diff(cell) == 0) + 1  # a cell's first entry is the cell itself
    return Connections(cell[index], neighbor[index], is_vertical[index], distance[index])


def build_mesh(
    text: bytes, records: GridRecords, connections: Connections | None, probe: Probe
) -> tuple[Mesh, float]:
    """Return the mesh of the package `text`, and the size of a typical cell.

    `records` are those of its binary grid file. `connections` is None for DISV.
    """
    if connections is None:
        return _build_polygon_mesh(records, ())
    cell_count = records["NODES"].item()
    levels = _compute_levels(connections, cell_count)
    if "VERTICES" in records:
        return _build_polygon_mesh(records, levels)
    areas = probe.read_real_array(find_arrays(text, _DISU_ARRAYS)["area"], (1, 1, cell_count))
    cell_size = _compute_typical_size(areas)
    x, y = _embed_cells(connections, areas.ravel(), cell_size).T.tolist()
    return Mesh(tuple(x), tuple(y), levels=levels), cell_size


def _build_polygon_mesh(records: GridRecords, levels: tuple[int, ...]) -> tuple[Mesh, float]:
    points, offsets = records["VERTICES"].reshape(-1, 2), (records["IAVERT"] - 1).tolist()
    indices = (records["JAVERT"] - 1).tolist()
    # Without repeated vertices, such as the one that closes a polygon.
    rings = [tuple(dict.fromkeys(indices[start:stop])) for start, stop in pairwise(offsets)]
    for cell, ring in enumerate(rings):
        if len(ring) < 3:
            raise InputError(
                f"cell {cell + 1} of CELL2D has {len(ring)} vertices; expected 3 or more"
            )
    areas = _compute_signed_areas(points, rings)
    rings = [ring[::-1] if area < 0 else ring for ring, area in zip(rings, areas, strict=True)]
    centers = _transform_to_world(records["CELLX"], records["CELLY"], records)
    vertices = _transform_to_world(points[:, 0], points[:, 1], records)
    return Mesh(*centers, *vertices, tuple(rings), levels), _compute_typical_size(np.abs(areas))


def _compute_signed_areas(points: Array, rings: list[tuple[int, ...]]) -> Array:
    """Return the area of each polygon, which is negative if its vertices are clockwise."""
    cell = np.repeat(np.arange(len(rings)), [len(ring) for ring in rings])
    first = points[[ring[0] for ring in rings]][cell]
    start = points[[index for ring in rings for index in ring]] - first
    end = points[[index for ring in rings for index in (*ring[1:], ring[0])]] - first
    return np.bincount(cell, start[:, 0] * end[:, 1] - start[:, 1] * end[:, 0]) / np.float64(2)


def _compute_typical_size(areas: Array) -> float:
    if not (areas > 0).any():
        raise InputError("no cell of the grid has a positive area")
    return float(np.sqrt(np.median(areas[areas > 0])))


def _transform_to_world(
    x: Array, y: Array, records: GridRecords
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    angle = np.radians(records["ANGROT"].item())
    world_x = np.cos(angle) * x - np.sin(angle) * y + records["XORIGIN"].item()
    world_y = np.sin(angle) * x + np.cos(angle) * y + records["YORIGIN"].item()
    return tuple(world_x.tolist()), tuple(world_y.tolist())


def _compute_levels(connections: Connections, cell_count: int) -> tuple[int, ...]:
    """Return the number of cells above each cell, or () if none is above another."""
    levels = [0] * cell_count
    for upper, lower in connections.find_stacked_pairs().T.tolist():
        levels[lower] = max(levels[lower], levels[upper] + 1)
    return tuple(levels) if any(levels) else ()


def _embed_cells(connections: Connections, areas: Array, cell_size: float) -> Array:
    """Return positions (cells, 2) at which connected cells are the sum of their CL12 apart."""
    from .embedding import Edges, compute_embedding  # SciPy is slow to import

    cell, neighbor, is_vertical, face_distances = connections
    pairs, first_entry, edge = np.unique(
        np.sort([cell, neighbor], axis=0), axis=1, return_index=True, return_inverse=True
    )
    lengths = np.bincount(edge.ravel(), face_distances)
    is_vertical = is_vertical[first_entry]
    horizontal, vertical = (
        Edges(pairs[0, selected], pairs[1, selected], lengths[selected])
        for selected in (~is_vertical, is_vertical)
    )
    return compute_embedding(horizontal, vertical, areas, cell_size)
