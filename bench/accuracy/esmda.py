"""ES-MDA on a case's Karhunen–Loève coefficients, which is equivalent to updating its fields."""

from collections.abc import Callable

import numpy as np

from ldps_engine import Engine
from ldps_export.darcy import Array

from ..common.cases import Case
from ..common.esmda import EsmdaSettings, run_esmda
from ..common.problem import KleProblem

# Selected with the `tune-esmda` command, in which twice as many solver runs were no better.
TUNED_SETTINGS = EsmdaSettings(160, 5, 5.0)


def sample_coefficients(
    problem: KleProblem,
    settings: EsmdaSettings,
    rng: np.random.Generator,
    predict_heads: Callable[[Array], Array] | None = None,
) -> Array:
    """Return posterior coefficients (members, modes).

    `predict_heads` replaces the solver: it maps all members' coefficients to their readings.
    """

    def simulate_ensemble(thetas: Array, _: int) -> tuple[Array, Array]:
        heads = predict_heads(thetas) if predict_heads else [*map(problem.predict_heads, thetas)]
        return thetas, np.array(heads, float)

    prior_thetas = rng.standard_normal((len(problem.modes), settings.member_count)).T
    return run_esmda(simulate_ensemble, prior_thetas, problem.case.wells, settings, rng)


def sample_on_surrogate(engine: Engine, case: Case) -> Array:
    """Return posterior fields (members, ny, nx), with `engine`'s surrogate as the solver."""
    problem = KleProblem.from_case(case)
    modes = problem.modes.astype(np.float32)

    def compute_fields(thetas: Array) -> Array:
        return np.tensordot(thetas.astype(np.float32), modes, 1)

    def predict_heads(thetas: Array) -> Array:
        return engine.forward(compute_fields(thetas)).reshape(len(thetas), -1)[:, case.cells]

    rng = case.create_rng("esmda")
    return compute_fields(sample_coefficients(problem, TUNED_SETTINGS, rng, predict_heads))
