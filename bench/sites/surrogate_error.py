"""What MODFLOW says of a network's samples on both Freyberg models, with no correction.

python -m bench.sites.surrogate_error steady DATA       # the samples that run dry
python -m bench.sites.surrogate_error transient DATA    # χ² with the σ that the result states

DATA is as for bench.sites.freyberg and bench.sites.freyberg_transient. A missing model is trained.
"""

import argparse
from pathlib import Path

import numpy as np

from ldps_engine import Engine, Observations
from ldps_engine.results.metrics import compute_coverage
from ldps_export.runs import run_all
from ldps_export.simulators.base import Array

from ..common.error_models import make_error_model_variants
from ..common.estimates import Estimate, Target, estimate_mean
from ..common.inversion import invert_with_fallback
from ..common.tables import Row, Table, format_tables
from .freyberg import train_engine
from .freyberg_site import FreybergSite
from .freyberg_transient import Case, TransientSite

CASE_COUNT, MEMBER_COUNT = 20, 32
TRANSIENT_RUN_COUNT = 4  # members of each case that are rerun
NOISE_FACTORS = 1.0, 0.1  # on the transient site's σ; at the second the surrogate's error counts
DRY_TARGET, WORST_DRY_TARGET = Target(high=1), Target(high=10)  # percent
CHI2_RATIO_TARGET = Target(0.667, 1.5)


def measure_dry_samples(site: FreybergSite, case_count: int) -> Table:
    engine = Engine(site.model_file) if site.model_file.exists() else train_engine(site)
    cases, rows = site.draw_cases(case_count), []
    for label, variant in make_error_model_variants(engine).items():
        dry_percentages, scores = [], []
        for case in cases:
            posterior = invert_with_fallback(variant, case.wells, MEMBER_COUNT, int(case.name))
            fields = posterior.get_finite_samples()[:, None]
            runs = run_all(site.simulator, fields, site.directory / "reruns")
            dry_percentages.append(100 * (1 - runs.ok.mean()))
            scores.append(_score_fields(fields[:, site.active], case.truth[site.active]))
        targets = (DRY_TARGET, WORST_DRY_TARGET) if variant is engine else (None, None)
        row: Row = {
            "Likelihood": label,
            "dry (%)": estimate_mean(dry_percentages, targets[0]),
            "worst truth (%)": Estimate(max(dry_percentages), target=targets[1]),
        }
        rows.append(row | _make_accuracy_columns(scores))
    return Table(f"Steady Freyberg, {case_count} truths of {MEMBER_COUNT} samples", rows)


def measure_transient_chi2(site: TransientSite, case_count: int) -> Table:
    if not site.model_file.exists():
        site.train()
    engine, cases, rows = Engine(site.model_file), site.draw_cases("test", case_count), []
    for noise_factor in NOISE_FACTORS:
        for label, variant in make_error_model_variants(engine).items():
            columns = _score_transient_cases(site, variant, cases, noise_factor, variant is engine)
            rows.append({"σ ×": noise_factor, "Likelihood": label} | columns)
    return Table(f"Transient Freyberg, {case_count} truths of {MEMBER_COUNT} samples", rows)


def _score_transient_cases(
    site: TransientSite, engine: Engine, cases: list[Case], noise_factor: float, has_target: bool
) -> Row:
    reported, simulated, scores = [], [], []
    for case in cases:
        [exact] = site.simulate(case.theta[None])[1]
        wells = _scale_noise(case.wells, exact, noise_factor)
        posterior = invert_with_fallback(engine, wells, MEMBER_COUNT, case.seed)
        fields = posterior.get_finite_samples().astype(float)
        theta = site.site.parameter_layout.join(fields, posterior.parameters)
        readings = site.simulate(theta[:TRANSIENT_RUN_COUNT])[1]
        reported.append(posterior.member_chi2[:TRANSIENT_RUN_COUNT].mean())
        simulated.append(np.mean(((readings - wells.value) / posterior.sigma) ** 2))
        scores.append(_score_fields(*map(site.select_active_cells, (theta, case.theta))))
    ratios = np.divide(simulated, reported)
    return {
        "reported χ²/N": estimate_mean(reported),
        "in MODFLOW": estimate_mean(simulated),
        "ratio": estimate_mean(ratios, CHI2_RATIO_TARGET if has_target else None),
        "range over the truths": f"{ratios.min():.2f} to {ratios.max():.2f}",
    } | _make_accuracy_columns(scores)


def _scale_noise(wells: Observations, exact: Array, factor: float) -> Observations:
    """Return `wells` with their errors from `exact`, and their σ, multiplied by `factor`."""
    columns = {name: getattr(wells, name) for name in ("name", "x", "y", "output", "time")}
    value = exact + factor * (wells.value - exact)
    return Observations(value=value, sigma=factor * wells.sigma, **columns)


def _score_fields(samples: Array, truth: Array) -> tuple[float, float]:
    """Return the rms error of the mean of `samples`, and the percent coverage of 90% intervals."""
    error = float(np.sqrt(np.mean((samples.mean(axis=0) - truth) ** 2)))
    return error, 100 * compute_coverage(samples, truth, 0.9)


def _make_accuracy_columns(scores: list[tuple[float, float]]) -> Row:
    errors, coverages = np.transpose(scores)
    return {
        "rms error of ln K": estimate_mean(errors),
        "90% coverage (%)": estimate_mean(coverages),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("site", choices=["steady", "transient"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--output-directory", type=Path, help="default: that of the site's command")
    parser.add_argument("--cases", type=int, default=CASE_COUNT)
    options = parser.parse_args()
    if options.site == "steady":
        directory = options.output_directory or Path("build/freyberg")
        table = measure_dry_samples(FreybergSite(options.data, directory), options.cases)
    else:
        directory = options.output_directory or Path("build/freyberg-transient/network")
        table = measure_transient_chi2(TransientSite(options.data, directory), options.cases)
    print(format_tables([table]))


if __name__ == "__main__":
    main()
