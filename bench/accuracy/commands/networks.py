"""The networks' errors and FLOP counts."""

from ldps_engine import Engine
from ldps_engine.results.metrics import compute_relative_error
from ldps_export.priors import GaussianPrior

from ...common.cases import Case
from ...common.estimates import Estimate, Target, estimate_mean
from ...common.settings import NOISELESS_SETTING
from ...common.tables import Table
from ..suite import Suite

GAUSSIAN_PRIOR_TARGETS = {
    "decoder": Target(high=0.3),  # percent error
    "surrogate": Target(high=0.4),  # percent error
    "decoder + surrogate": Target(high=0.2),  # GFLOP
    "guided step": Target(high=0.4),  # GFLOP
}


def run_benchmark(suite: Suite, engine: Engine, case_count: int) -> list[Table]:
    targets = GAUSSIAN_PRIOR_TARGETS if isinstance(suite.config.prior, GaussianPrior) else {}

    def compute_percent_error(case: Case) -> float:
        return 100 * compute_relative_error(engine.forward(case.truth[None])[0], case.head)

    recorded = engine.model.manifest.validation
    errors = {
        f"{name}, as recorded in training": Estimate(100 * recorded[key], target=targets.get(name))
        for name in ("decoder", "surrogate")
        if (key := f"{name}_{suite.split}_error") in recorded
    }
    errors[f"surrogate in the engine, {case_count} cases"] = estimate_mean(
        suite.map_setting(compute_percent_error, NOISELESS_SETTING, case_count),
        targets.get("surrogate"),
    )

    gflop = {name: flop_count / 1e9 for name, flop_count in engine.flops.items()}
    totals = {
        "decoder + surrogate": gflop.get("decoder", 0) + gflop["surrogate"],
        "guided step": sum(gflop.values()),
    }
    costs = gflop | {
        name: Estimate(total, target=targets.get(name)) for name, total in totals.items()
    }
    return [
        Table("Relative error", [{"Network": name, "%": error} for name, error in errors.items()]),
        Table(
            "Forward and VJP", [{"Network": name, "GFLOP": cost} for name, cost in costs.items()]
        ),
    ]
