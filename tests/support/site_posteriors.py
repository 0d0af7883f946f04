"""Posteriors with every kind of parameter and observation, on every kind of grid."""

import numpy as np
from msgspec.structs import replace

from ldps_engine import Observations, Posterior
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Clock, Field, Manifest, Output, Parameter
from ldps_engine.model.mesh import Mesh
from ldps_engine.results.hydrographs import Hydrographs

UTM, ORIGIN = "EPSG:32614", (5e5, 4.1e6)
WIDTHS, HEIGHTS = (40.0, 10.0, 25.0, 5.0), (30.0, 6.0, 12.0)
# A square, a triangle and a pentagon, then two squares above them; anticlockwise.
VERTICES = (
    (0, 0),
    (10, 0),
    (20, 0),
    (40, 0),
    (0, 10),
    (10, 10),
    (40, 20),
    (25, 20),
    (0, 20),
    (10, 20),
)
CELLS = (0, 1, 5, 4), (1, 2, 5), (2, 3, 6, 7, 5), (4, 5, 9, 8), (5, 7, 9)


def make_mesh_grid(cells=CELLS, layers=1, levels=()):
    x, y = (np.array(VERTICES, float) + ORIGIN).T
    centres = [[float(axis[list(cell)].mean()) for cell in cells] for axis in (x, y)]
    mesh = Mesh(*map(tuple, [*centres, x.tolist(), y.tolist()]), cells, levels)
    return Grid(len(cells), 1, 10, 10, layers, units="m", crs=UTM, mesh=mesh)


RECTILINEAR = Grid(4, 3, 20, 16, 2, ORIGIN, 0, "m", UTM, WIDTHS, HEIGHTS)
GRIDS = {
    "regular": Grid(4, 3, 20, 16, 1, ORIGIN, 0, "m", UTM),
    "rectilinear": RECTILINEAR,
    "rotated": replace(RECTILINEAR, rotation=30),
    "disv": make_mesh_grid(layers=2),
    "disu": make_mesh_grid(CELLS + CELLS[1:3], levels=(0,) * 5 + (1,) * 2),
    "no_coordinates": Grid(5, 1, 1, 1, mesh=Mesh((0.0, 1.0, 2.0, 3.0, 4.0), (0.0,) * 5)),
}
MAPPED_GRIDS = [name for name, grid in GRIDS.items() if grid.has_coordinates]


def list_polygons(grid):
    """Return the complex vertices of each cell of a layer, without the geometry of `Grid`."""
    if grid.mesh:
        vertices = np.array(grid.mesh.vertex_x) + 1j * np.array(grid.mesh.vertex_y)
        return [vertices[list(cell)] for cell in grid.mesh.cell_vertices]
    x = np.cumsum([0, *(grid.column_widths or [grid.dx] * grid.nx)])
    y = np.cumsum([0, *(grid.row_heights or [grid.dy] * grid.ny)])
    return [
        complex(*grid.origin)
        + (x[[j, j + 1, j + 1, j]] + 1j * y[[i, i, i + 1, i + 1]])
        * np.exp(1j * np.radians(grid.rotation))
        for i, j in np.ndindex(grid.ny, grid.nx)
    ]


def make_site_posterior(grid, sample_count=6, **overrides):
    """Return a random posterior of a Python simulator. `overrides` replace its fields."""
    rng = np.random.default_rng(1)
    parameters = (
        Parameter("pumping", 0.3, 100),
        Parameter("storage", 0.5, per="period", shape=(2,), labels=(2, 5)),
        Parameter("recharge", 0.25, per="cell", shape=(1, grid.ny, grid.nx)),
        Parameter("leakance", 0.25, per="cell", shape=grid.shape),
    )
    outputs = (
        Output("head", grid.layers, "m", times=(1.0, 2.5, 4.0), modes=2),
        Output("outflow", is_spatial=False),
        Output("gauge/1", units="m3/d", times=(2.0, 4.0), is_spatial=False, modes=1),
    )
    manifest = Manifest(
        name="site",
        grid=grid,
        latent=(1, 1, 4),
        unknown=Field("ln", "m/d"),
        parameters=parameters,
        outputs=outputs,
        clock=Clock("d", "2020-01-01T00:00:00"),
    )
    wells = Observations(
        value=rng.normal(size=5),
        name=["gauge/1", "a", "a", "", "b"],
        output=["gauge/1", "head", "head", "outflow", "head"],
        cell=[0, 2, 2, 0, 1],
        layer=[None, 0, 0, None, 0],
        time=[3, 1, 2, None, 4],
        bias_sigma=[0, 0.1, 0.1, 0, 0],
        covariance=0.5 ** np.abs(np.subtract.outer(range(5), range(5))),
    )

    def draw_rows(*shape):
        return rng.lognormal(size=(sample_count, *shape)).astype(np.float32)

    mask = np.arange(np.prod(grid.shape)).reshape(grid.shape) % 7 != 3
    fields = {
        "samples": np.log(draw_rows(*grid.get_public_shape())),
        "predicted": wells.value + 0.1 * draw_rows(5),
        "observations": wells,
        "sigma": wells.sigma,
        "manifest": manifest,
        "settings": {"seed": 3, "sampler": "ldps", "model": "site"},
        "seconds": 1.5,
        "mask": mask,
        "latents": draw_rows(1, 1, 4),
        "parameters": {parameter.name: draw_rows(*parameter.shape) for parameter in parameters},
        "site_arrays": {"boundary_wel": mask & (rng.random(grid.shape) < 0.5)},
        "hydrographs": Hydrographs(
            np.array([0, 1, 1, -1, 2]), (draw_rows(2), draw_rows(3), draw_rows(3))
        ),
        "stored_chi2": draw_rows().astype(float),
    }
    return Posterior(**fields | overrides)
