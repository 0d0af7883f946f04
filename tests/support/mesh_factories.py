"""Small rectilinear and unstructured grids."""

import numpy as np
from scipy.spatial import Delaunay

from ldps_engine.model.grids import Grid
from ldps_engine.model.mesh import Mesh

RECTILINEAR_GRID = Grid(
    5,
    4,
    100,
    50,
    layers=2,
    origin=(5e5, 4.1e6),
    rotation=30,
    units="m",
    column_widths=(200, 40, 10, 100, 150),
    row_heights=(20, 100, 30, 50),
)


def build_mesh_grid(polygons, layers=1, levels=()):
    """Return the grid of `polygons`, each (k, 2) and anticlockwise. No two share a vertex index."""
    centers = np.array([np.mean(polygon, axis=0) for polygon in polygons])
    vertices = np.concatenate(polygons).astype(float)
    ends = np.cumsum([len(polygon) for polygon in polygons]).tolist()
    mesh = Mesh(
        *map(tuple, centers.T.tolist()),
        *map(tuple, vertices.T.tolist()),
        tuple(tuple(range(start, end)) for start, end in zip([0, *ends], ends, strict=False)),
        tuple(levels),
    )
    size = float(np.sqrt(np.ptp(vertices, axis=0).prod() / len(polygons)))
    return Grid(len(polygons), 1, size, size, layers, units="m", mesh=mesh)


def list_squares(nx, ny, size=100.0, origin=(0, 0)):
    """Return the polygons (ny · nx, 4, 2) of a block of squares, with the southern row first."""
    corners = np.indices((ny, nx))[::-1].reshape(2, -1).T[:, None]
    return origin + size * (corners + np.array([(0, 0), (1, 0), (1, 1), (0, 1)]))


def make_triangular_grid(side=4, layers=1, origin=(0, 0), seed=0):
    """Return 2 · side² irregular triangles that cover a square of 100 · `side` from `origin`."""
    points = np.indices((side + 1, side + 1)).reshape(2, -1).T.astype(float)
    is_interior = ((points > 0) & (points < side)).all(axis=1)
    points[is_interior] += np.random.default_rng(seed).uniform(-0.3, 0.3, (is_interior.sum(), 2))
    return build_mesh_grid(origin + 100 * points[Delaunay(points).simplices], layers)


def make_nested_grid():
    """Return 3 × 3 squares of 300, with the middle one divided into the last 9 cells."""
    coarse_cells = np.delete(list_squares(3, 3, 300), 4, axis=0)
    return build_mesh_grid([*coarse_cells, *list_squares(3, 3, 100, (300, 300))])


def make_stacked_grid():
    """Return a DISU grid of 4 × 3 squares of 100 at level 0, above 3 × 3 at level 1."""
    return build_mesh_grid([*list_squares(4, 3), *list_squares(3, 3)], levels=[0] * 12 + [1] * 9)


def make_grid_without_coordinates(cell_count=12):
    """Return a DISU grid whose cells form a chain."""
    centers = tuple(100.0 * cell for cell in range(cell_count))
    return Grid(cell_count, 1, 100, 100, mesh=Mesh(centers, (0.0,) * cell_count))
