"""Inverts the demonstration case with the exact Darcy solver instead of the surrogate."""

from collections.abc import Callable

import numpy as np

from ldps_engine import Engine, Model, Observations
from ldps_engine.demo import MODEL, demo_case
from ldps_engine.observations import Floats
from ldps_engine.physics import Physics
from ldps_engine.sensors import locate
from ldps_export.darcy import DarcySolution


def build_darcy_physics(wells: Observations, model: Model) -> Physics:
    """Return the Darcy solver on `model`'s grid, as a map from ln K to the heads at `wells`."""
    sensors = locate(wells, model)

    def predict_heads(log_k: Floats) -> tuple[Floats, Callable[[Floats], Floats]]:
        solution = DarcySolution(log_k, model.manifest.grid)

        def compute_vjp(cotangent: Floats) -> Floats:
            cell_cotangents = cotangent[:, None] * sensors.weight
            sources = np.bincount(sensors.index.ravel(), cell_cotangents.ravel(), log_k.size)
            return solution.vjp(sources.reshape(log_k.shape))

        return sensors.read(solution.head), compute_vjp

    return predict_heads


def main() -> None:
    engine = Engine(MODEL)
    truth, wells = demo_case()
    for name, physics in (
        ("surrogate", None),
        ("exact solver", build_darcy_physics(wells, engine.model)),
    ):
        post = engine.invert(wells, samples=4, physics=physics)
        error = np.linalg.norm(post.mean - truth) / np.linalg.norm(truth)
        print(f"{name:>12}: error {error:.3f}, chi2/N {post.chi2:.2f}, {post.seconds:.1f} s")


if __name__ == "__main__":
    main()
