"""Models and posteriors for tests that never run a network."""

import numpy as np

from ldps_engine import Model, Observations, Posterior
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Manifest

SQUARE_GRID = Grid(16, 12, 1 / 16, 1 / 12)
SITE_GRID = Grid(7, 5, 250, 100, layers=2, origin=(5e5, 4.1e6), rotation=30, units="m")


def make_model(grid=SQUARE_GRID, arrays=(), **manifest_fields):
    """Return a valid model whose graphs are placeholder bytes."""
    graphs = {name: name.encode() * 20 for name in ("denoiser", "decoder", "surrogate")}
    arrays = {"alpha_bar": np.linspace(0.99, 0.01, 10), **dict(arrays)}
    return Model(
        Manifest(name="test", grid=grid, latent=(2, 3, 4), **manifest_fields), graphs, arrays
    )


def make_posterior(grid=SQUARE_GRID, members=5, sigma=0.5, names=None, **overrides):
    """Return a random posterior of six wells. `overrides` replace its constructor's arguments."""
    rng = np.random.default_rng(0)
    x, y = grid.to_world(rng.uniform(0, grid.nx, 6), rng.uniform(0, grid.ny, 6))
    wells = Observations(x, y, rng.normal(size=6), sigma=sigma, name=names, layer=0)
    shape = grid.shape if grid.layers > 1 else grid.shape[1:]
    fields = {
        "samples": rng.normal(size=(members, *shape)).astype(np.float32),
        "predicted": wells.value + rng.normal(size=(members, 6)),
        "observations": wells,
        "sigma": wells.sigma,
        "manifest": make_model(grid).manifest,
        "settings": {"seed": 3, "sampler": "ldps"},
        "seconds": 1.5,
    }
    return Posterior(**fields | overrides)
