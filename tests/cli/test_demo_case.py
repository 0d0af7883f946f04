"""The packaged demonstration case. Run this file as a script to regenerate it."""

import numpy as np
from threadpoolctl import threadpool_limits

from ldps_engine import demo
from ldps_engine.model.grids import Grid
from ldps_engine.sensors import draw_well_positions
from ldps_export.darcy import DarcySolution
from ldps_export.priors import GaussianPrior

SEED = 260626592  # no training configuration uses it


def generate_case():
    grid, rng = Grid(128, 128, 1 / 128, 1 / 128), np.random.default_rng(SEED)
    log_k = GaussianPrior().create_layer_sampler(grid)(rng).astype(np.float32)
    x, y = draw_well_positions(grid, 128, rng)
    with threadpool_limits(1):  # multithreaded LAPACK is slow when the cores are in use
        head = DarcySolution(log_k).head[(y * 128).astype(int), (x * 128).astype(int)]
    head += demo.RELATIVE_NOISE * np.sqrt(np.mean(head**2)) * rng.standard_normal(len(head))
    return {"log_k": log_k, "x": x, "y": y, "head": head}


def test_the_case_is_a_prior_draw_solved_by_finite_volumes():
    truth, wells = demo.demo_case()
    expected = generate_case()
    np.testing.assert_allclose(truth, expected["log_k"], atol=1e-6)
    np.testing.assert_array_equal([wells.x, wells.y], [expected["x"], expected["y"]])
    np.testing.assert_allclose(wells.value, expected["head"], rtol=1e-5)


if __name__ == "__main__":
    np.savez_compressed(demo.CASE_PATH, **generate_case())
