"""Freyberg's aquifer: training, inversions checked in MODFLOW, and ES-MDA as the baseline.

python -m bench.sites.freyberg DATA           # trains if necessary, then compares
python -m bench.sites.freyberg DATA --time    # trains from scratch, and times both methods
python -m bench.sites.freyberg DATA --units   # the same aquifer on another datum, and in feet

The forward model is the flow solver, or with `--kind network` a network.
DATA holds FloPy's mf6-freyberg as model/, and pyEMU's hk.truth.ref and obs_rowcol.dat in truth/.
"""

import argparse
import os
import shutil
import statistics
import tempfile
import zlib
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from ldps_engine import Engine
from ldps_engine.core.arguments import resolve_thread_count
from ldps_engine.core.files import write_atomically
from ldps_engine.results.metrics import compute_coverage
from ldps_export.runs import run_all
from ldps_export.simulators.base import Array
from ldps_export.verify import compute_readings

from ..common.commands import run_ldps
from ..common.esmda import EsmdaSettings
from ..common.estimates import Estimate, Target, estimate_mean
from ..common.inversion import invert_with_fallback
from ..common.tables import Row, Table, format_tables
from ..common.timing import measure_median_seconds, measure_seconds
from . import esmda
from .freyberg_site import METRES, FreybergCase, FreybergSite, UnitSystem

MEMBER_COUNT = 100
BASELINE_RERUN_COUNT = 32  # members that are rerun in MODFLOW; of ldps, all are
CASE_COUNT = 20  # with the published wells
RANDOM_WELL_CASE_COUNT = 5
TRAINING_RUN_COUNT = 2200  # simulator runs for a network, including its checks
TIMING_ROUND_COUNT = 5  # of a native model, whose median is reported

# Both were tuned on other true fields. The first spends TRAINING_RUN_COUNT runs on each case. The
# second spends them on all cases together, which have the prior ensemble's runs in common.
ESMDA_PER_CASE_BUDGET = EsmdaSettings(TRAINING_RUN_COUNT // 4, 4, 3.0, correlation_taper=True)
ESMDA_TOTAL_BUDGET = EsmdaSettings(
    TRAINING_RUN_COUNT // (CASE_COUNT + 1), 2, 10.0, localization_radius=4000.0
)

# Of a native model. The error may exceed a network's 0.297 by less than its standard error.
NATIVE_TARGETS = {
    "error": Target(high=0.3),
    "coverage": Target(88, 93),
    "chi2": Target(high=1.2),
    "dry": Target(high=0),
    "seconds": Target(high=6),
    "first ratio": Target(low=5),
    "further ratio": Target(low=30),
}
NETWORK_TARGETS = {"coverage": Target(85, 95), "chi2": Target(high=2)}

UNIT_SYSTEMS = {
    "metres": METRES,
    "1,000 m higher": UnitSystem(datum=1000),
    "feet": UnitSystem("feet", 1 / 0.3048),
}

Method = Callable[[FreybergCase], Array]  # returns members (n, 1, ny, nx)


def train_engine(site: FreybergSite) -> Engine:
    """Run `ldps train` on `site`, which resumes from cached stages, and load the result."""
    run_ldps("train", site.config_path, "-o", site.model_file)
    return Engine(site.model_file)


def get_targets(engine: Engine) -> dict[str, Target]:
    return NETWORK_TARGETS if engine.model.flow is None else NATIVE_TARGETS


def get_method_name(engine: Engine) -> str:
    return "ldps, network" if engine.model.flow is None else "ldps, native"


def sample_with_engine(engine: Engine, case: FreybergCase) -> Array:
    seed = zlib.crc32(case.name.encode())
    posterior = invert_with_fallback(engine, case.wells, MEMBER_COUNT, seed)
    return posterior.get_finite_samples()[:, None].astype(float)


def sample_with_esmda(site: FreybergSite, settings: EsmdaSettings, case: FreybergCase) -> Array:
    """ES-MDA is slow, so its result and the runs of its prior ensemble are cached."""
    cache_directory = site.directory / "esmda" / "-".join(map(str, settings))
    path = cache_directory / f"{case.name}.npy"
    if not path.exists():
        initial_fields = site.draw_prior_fields("train", range(settings.member_count))
        rng, worker_count = (
            np.random.default_rng([1, *case.name.encode()]),
            resolve_thread_count(None),
        )
        result = esmda.sample_fields(
            site.simulator, initial_fields, case.wells, settings, rng, worker_count, cache_directory
        )
        with write_atomically(path) as temporary_path:
            np.save(temporary_path, result.fields)
    return np.load(path)


def score_ensembles(
    site: FreybergSite,
    cases: Sequence[FreybergCase],
    ensembles: Iterable[Array],
    targets: dict[str, Target],
    rerun_count: int = MEMBER_COUNT,
) -> Row:
    """Score one of `ensembles` per case: against the true field, and by its fit in MODFLOW."""
    errors, coverages, chi2_by_case, success_rates = [], [], [], []
    for case, ensemble in zip(cases, ensembles, strict=True):
        members = np.where(site.active, ensemble, case.truth.mean())
        values, truth = members[:, site.active], case.truth[site.active]
        errors.append(np.sqrt(np.mean((values.mean(axis=0) - truth) ** 2)))
        coverages.append(100 * compute_coverage(values, truth, 0.9))
        fields = members[:rerun_count]
        runs = run_all(site.simulator, fields, site.directory / "reruns")
        heads = compute_readings(site.simulator, case.wells, fields[runs.ok], runs.states[runs.ok])
        chi2 = np.full(len(fields), np.inf)  # stays infinite for members that go dry
        chi2[runs.ok] = np.mean(((heads - case.wells.value) / case.wells.sigma) ** 2, axis=1)
        chi2_by_case.append(chi2)
        success_rates.append(runs.ok.mean())
    return {
        "rms error of ln K": estimate_mean(errors, targets.get("error")),
        "90% coverage (%)": estimate_mean(coverages, targets.get("coverage")),
        "median χ²/N": Estimate(
            np.median(np.concatenate(chi2_by_case)), target=targets.get("chi2")
        ),
        "worst case, of wet members": max(np.median(chi2[chi2 < np.inf]) for chi2 in chi2_by_case),
        "dry (%)": Estimate(100 * (1 - np.mean(success_rates)), target=targets.get("dry")),
        "worst case (%)": 100 * (1 - min(success_rates)),
    }


def compare_methods(
    site: FreybergSite, engine: Engine, baselines: dict[str, Method]
) -> list[Table]:
    """Score `engine`, `baselines` and the unconditioned prior, in one table per set of cases."""
    prior_ensemble = site.draw_prior_fields("train", range(MEMBER_COUNT))
    main_cases = site.draw_cases(CASE_COUNT)
    random_well_cases = site.draw_cases(RANDOM_WELL_CASE_COUNT, use_published_wells=False)
    random_well_title = f"A second data set: {RANDOM_WELL_CASE_COUNT} other truths, at other wells"
    case_sets = {
        f"{CASE_COUNT} truths from the prior": main_cases,
        random_well_title: random_well_cases,
        "The published true field": [site.load_published_case()],
    }
    tables = []
    for title, cases in case_sets.items():
        ensembles = (sample_with_engine(engine, case) for case in cases)
        targets = get_targets(engine) if cases is main_cases else {}
        rows = [{"": get_method_name(engine), **score_ensembles(site, cases, ensembles, targets)}]
        for name, method in (baselines | {"the prior": lambda _: prior_ensemble}).items():
            scores = score_ensembles(site, cases, map(method, cases), {}, BASELINE_RERUN_COUNT)
            rows.append({"": name, **scores})
        tables.append(Table(title, rows))
    return tables


def compare_unit_systems(data_directory: Path, output_directory: Path, kind: str) -> Table:
    """Train each of UNIT_SYSTEMS separately, then invert the same truths, noise and seeds."""
    rows: list[Row] = []
    si_ensembles: list[Array] = []  # per unit system, (cases, members, 1, cells) in ln of m/s
    for name, unit_system in UNIT_SYSTEMS.items():
        site = FreybergSite(data_directory, output_directory, unit_system, kind)
        engine, cases = train_engine(site), site.draw_cases(CASE_COUNT)
        ensembles = [sample_with_engine(engine, case) for case in cases]
        scale = unit_system.units_per_metre
        si_ensembles.append(np.array(ensembles)[..., site.active] - np.log(scale))
        mean_shift = np.sqrt(np.mean((si_ensembles[-1] - si_ensembles[0]).mean(axis=1) ** 2))
        posterior_std = np.sqrt(si_ensembles[0].var(axis=1).mean())
        manifest = engine.model.manifest
        surrogate_error = manifest.validation.get("head_test_rms")  # None for a native model
        rows.append(
            {
                "": name,
                "verdict": manifest.verdict.text,
                "surrogate (m)": surrogate_error and surrogate_error / scale,
                **score_ensembles(site, cases, ensembles, get_targets(engine)),
                "shift of the mean (sd)": float(mean_shift / posterior_std),
            }
        )
    return Table("Datum and units", rows)


def time_commands(site: FreybergSite, case: FreybergCase) -> tuple[float, float]:
    """Return the seconds of `ldps train` from an empty cache, and of `ldps invert` on `case`."""
    shutil.rmtree(site.config_path.with_suffix(".work"), ignore_errors=True)
    table_path, result_path = site.directory / "wells.csv", site.directory / "post.nc"
    columns = np.column_stack([case.wells.x, case.wells.y, case.wells.value, case.wells.sigma])
    np.savetxt(table_path, columns, "%.10g", ",", header="x,y,value,sigma", comments="")
    options = "--model", site.model_file, "--samples", MEMBER_COUNT, "-o", result_path
    return (
        measure_seconds(run_ldps, "train", site.config_path, "-o", site.model_file),
        measure_seconds(run_ldps, "invert", table_path, *options),
    )


def time_methods(sites: dict[str, FreybergSite], baselines: dict[str, Method]) -> Table:
    """Time each of `sites` and `baselines` from empty caches. Ratios are to the first baseline.

    ldps's first data set takes both commands as subprocesses. Its further one, and both of a
    baseline, are in this process. For that one, ES-MDA reuses its runs of the prior.
    """
    first_site = next(iter(sites.values()))
    shutil.rmtree(first_site.directory / "esmda", ignore_errors=True)
    [first_case], [further_case] = (first_site.draw_cases(1, flag) for flag in (True, False))
    baseline_seconds = {
        name: [measure_seconds(method, case) for case in (first_case, further_case)]
        for name, method in baselines.items()
    }
    rows: list[Row] = []
    for label, site in sites.items():
        round_count = 1 if site.config.surrogate.kind == "network" else TIMING_ROUND_COUNT
        rounds = [time_commands(site, first_case) for _ in range(round_count)]
        train_seconds, invert_seconds = map(statistics.median, zip(*rounds, strict=True))
        first_seconds, engine = statistics.median(map(sum, rounds)), Engine(site.model_file)
        sample_with_engine(engine, first_case)
        [further_seconds] = measure_median_seconds(
            TIMING_ROUND_COUNT, partial(sample_with_engine, engine, further_case)
        )
        targets = get_targets(engine)
        row: Row = {
            "": f"{get_method_name(engine)}, {label}",
            "ldps train": train_seconds,
            "ldps invert": invert_seconds,
            "first data set": Estimate(first_seconds, target=targets.get("seconds")),
            "a further one": further_seconds,
        }
        for first, further in list(baseline_seconds.values())[:1]:
            row["times as fast: first"] = Estimate(
                first / first_seconds, target=targets.get("first ratio")
            )
            row["further"] = Estimate(
                further / further_seconds, target=targets.get("further ratio")
            )
        rows.append(row)
    for name, (first, further) in baseline_seconds.items():
        rows.append({"": name, "first data set": first, "a further one": further})
    return Table("Seconds", rows)


def measure_run_overhead(site: FreybergSite) -> Table:
    """Time a cached simulator run on one worker, and the part of it that MODFLOW itself takes."""
    fields = site.draw_prior_fields("train", range(MEMBER_COUNT))
    start_times = os.times()
    with tempfile.TemporaryDirectory() as directory:
        total_seconds = measure_seconds(run_all, site.simulator, fields, directory, workers=1)
    modflow_seconds = sum(os.times()[2:4]) - sum(start_times[2:4])  # children's user + system time
    row: Row = {
        "ms": 1000 * total_seconds / MEMBER_COUNT,
        "of them in mf6": 1000 * modflow_seconds / MEMBER_COUNT,
    }
    return Table("One run", [row])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--output-directory", type=Path, default=Path("build/freyberg"))
    parser.add_argument("--time", action="store_true")
    parser.add_argument("--units", action="store_true")
    parser.add_argument("--kind", choices=("auto", "native", "network"), default="auto")
    parser.add_argument("--no-esmda", action="store_true", help="omit the slow baselines")
    options = parser.parse_args()
    create_site = partial(FreybergSite, options.data, options.output_directory, kind=options.kind)
    site = create_site()
    esmda_settings = {"each": ESMDA_PER_CASE_BUDGET, "shared": ESMDA_TOTAL_BUDGET}
    baselines: dict[str, Method] = {
        f"ES-MDA, {name}": partial(sample_with_esmda, site, settings)
        for name, settings in esmda_settings.items()
        if not options.no_esmda
    }
    if options.time:
        sites = {"recharge fixed": site}
        if options.kind != "network":
            sites["recharge uncertain"] = create_site(is_recharge_fixed=False)
        tables = [time_methods(sites, baselines), measure_run_overhead(site)]
    elif options.units:
        tables = [compare_unit_systems(options.data, options.output_directory, options.kind)]
    else:
        tables = compare_methods(site, train_engine(site), baselines)
    print(format_tables(tables))


if __name__ == "__main__":
    main()
