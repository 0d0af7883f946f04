"""The cost of a variogram's closed-form decoder: `python -m bench.speed.prior [MAX_CELLS]`.

Times are CPU times on one core, so set OMP_NUM_THREADS=1.
"""

import math
import sys
import time

import numpy as np

from ldps_engine import _runtime
from ldps_engine.compiler.codegen.plan import write_plan
from ldps_engine.compiler.driver import compile_network
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Field
from ldps_export.core.raster import build_raster
from ldps_export.priors import VariogramPrior
from ldps_export.priors.cells import CellPrior
from ldps_export.priors.gaussian_graphs import build_gaussian_prior

VARIOGRAM = VariogramPrior(model="exponential", length=0.25, geometric_mean=1, sd_ln=1)
MIN_TIMED_SECONDS = 0.5


def make_grid(nx: int, ny: int, is_regular: bool) -> Grid:
    """Return the unit square. An irregular grid's cells grow sixfold from west to east."""
    widths = np.geomspace(1, 6, nx)
    column_widths = () if is_regular else tuple((widths / widths.sum()).tolist())
    return Grid(nx, ny, 1 / nx, 1 / ny, column_widths=column_widths)


def measure_decoder(grid: Grid) -> str:
    """Return a table row of the costs of `VARIOGRAM` on `grid`."""
    cell_prior = CellPrior(VARIOGRAM, build_raster(grid), Field())
    start = time.process_time()
    prior = build_gaussian_prior(cell_prior)
    build_end = time.process_time()
    plan = write_plan({"denoiser": compile_network(prior.decoder)}, [1.0], {})
    stream = _runtime.Runtime(plan, 1, _runtime.isas()[0], _runtime.Precision.fp32).open(1)
    load_end, pass_count = time.process_time(), 0
    while (elapsed := time.process_time() - load_end) < MIN_TIMED_SECONDS:
        stream.vjp("denoiser", stream.forward("denoiser", prior.arrays["check_z"][0], 0))
        pass_count += 1
    return (
        f"| {grid.nx} × {grid.ny}{'' if grid.is_regular else ', irregular'} "
        f"| {math.prod(prior.latent_shape):,} | {len(prior.graphs['decoder']) / 2**20:.1f} "
        f"| {build_end - start:.2f} | {load_end - build_end:.2f} "
        f"| {1e3 * elapsed / pass_count:.3g} |"
    )


def main(max_cells: int = 2**18) -> None:
    print(
        "| Grid | Latent | MiB | Build, s | Compile, s | Decoder and VJP, ms |\n" + "|---" * 6 + "|"
    )
    for is_regular in True, False:
        for nx, ny in (20, 35), (64, 64), (128, 128), (256, 256), (512, 512):
            if nx * ny <= max_cells:
                print(measure_decoder(make_grid(nx, ny, is_regular)), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
