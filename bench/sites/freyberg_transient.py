"""The PEST++ tutorial's Freyberg model: K, recharge and specific yield from heads and gauge flows.

python -m bench.sites.freyberg_transient DATA             # trains if necessary, then scores
python -m bench.sites.freyberg_transient DATA --esmda     # also runs ES-MDA on the first truths
python -m bench.sites.freyberg_transient DATA --kind network       # in place of the flow solver
python -m bench.sites.freyberg_transient DATA --split validation   # other truths, for tuning

DATA holds models/monthly_model_files_1lyr_newstress from gmdsi/GMDSI_notebooks.
"""

import argparse
import itertools
import json
import re
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ldps_engine import Engine, Observations
from ldps_engine.results.metrics import compute_coverage
from ldps_export.config import load_config
from ldps_export.data import Split, draw_parameters, prior_fields
from ldps_export.runs import run_all
from ldps_export.simulators.base import Array
from ldps_export.verify import compute_readings

from ..common.esmda import EsmdaSettings, run_esmda
from ..common.estimates import Target, estimate_mean
from ..common.tables import Row, Table, format_tables
from ..common.timing import measure_seconds

MEMBER_COUNT = 100
CASE_COUNT, ESMDA_CASE_COUNT, LOW_RECHARGE_CASE_COUNT = 20, 3, 10
FIRST_TRUTH_INDEX = 1000  # beyond the fields of a split that training uses
LOW_RECHARGE = 0.8
HEAD_SIGMA, GAUGE_SIGMA = 0.1, 100.0  # m, and m³/d
READING_TIMES = slice(2, 14)  # of the outputs' times: the year after time 0 and the spin-up period
# As many runs as `ldps train` makes, with the settings that were best on the steady model.
ESMDA_SETTINGS = EsmdaSettings(550, 4, 3.0, correlation_taper=True)

# Recharge is uncertain by default, so the file does not mention it.
SITE_TEMPLATE = """\
name = "freyberg-transient"
report = {{ wells = 13, sigma = {{ head = {head_sigma}, gauge = {gauge_sigma} }} }}
prior = {{ kind = "variogram", model = "exponential", length = 2500, mean = "model", sd_ln = 0.5 }}
surrogate.kind = "{kind}"
parameters.sy = {{ package = "sto", variable = "sy", sd_ln = 0.3 }}

[simulator]
kind = "modflow6"
folder = {folder}
outputs = [{{ name = "head", periods = "all" }}, {{ name = "gauge", observation = "gage-1" }}]
"""


class Case(NamedTuple):
    seed: int
    theta: Array  # ln K, then the logarithm of each multiplier
    wells: Observations


class TransientSite:
    def __init__(self, data_directory: Path, directory: Path, kind: str = "network") -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.directory, self.config_path = directory, directory / "site.toml"
        self.model_file = directory / "site.ldps"
        folder = json.dumps(str(data_directory.absolute()))
        self.config_path.write_text(
            SITE_TEMPLATE.format(
                kind=kind, folder=folder, head_sigma=HEAD_SIGMA, gauge_sigma=GAUGE_SIGMA
            )
        )
        self.config = load_config(self.config_path)
        self.site = self.config.site
        self.locations = self._read_locations(data_directory / "freyberg6.obs")

    def train(self) -> None:
        command = sys.executable, "-m", "ldps_engine", "train", self.config_path
        subprocess.run([*command, "-o", self.model_file], check=True)

    def draw_theta(self, split: Split, indices: range) -> Array:
        fields = prior_fields(self.config, split, indices.stop, rows=slice(indices.start, None))
        parameters = draw_parameters(self.site, split, indices)
        return self.site.parameter_layout.join(fields.double().numpy(), parameters)

    def simulate(self, theta: Array, is_cached: bool = True) -> tuple[Array, Array]:
        """Return the rows of `theta` whose runs are usable, and their readings."""
        simulator, (fields, parameters) = self.site.source, self.site.parameter_layout.split(theta)
        store = self.directory / "reruns" if is_cached else None
        runs = run_all(simulator, fields, store, parameters=parameters)
        readings = compute_readings(
            simulator, self.locations, fields[runs.ok], runs.states[runs.ok]
        )
        return theta[runs.ok], readings

    def draw_cases(self, split: Split, count: int, recharge: float | None = None) -> list[Case]:
        """Return truths from the prior, with `recharge` if given. Unusable runs are skipped."""
        cases: list[Case] = []
        for index in itertools.count(FIRST_TRUTH_INDEX * (1 if recharge is None else 2)):
            if len(cases) == count:
                break
            theta = self.draw_theta(split, range(index, index + 1))
            if recharge is not None:
                theta[:, self.get_column("recharge")] = np.log(recharge)
            for truth, readings in zip(*self.simulate(theta), strict=True):
                noise = self.locations.sigma * np.random.default_rng(index).normal(
                    size=len(readings)
                )
                cases.append(Case(index, truth, self._make_wells(readings + noise)))
        return cases

    def get_column(self, name: str) -> int:
        """Return the index in θ of the scalar parameter `name`."""
        names = [parameter.name for parameter in self.site.parameters]
        return self.site.parameter_layout.slices[1 + names.index(name)].start

    def select_active_cells(self, theta: Array) -> Array:
        return theta[..., np.flatnonzero(self.site.active)]

    def _read_locations(self, path: Path) -> Observations:
        """Return monthly rows for the wells of the OBS file `path`, and for the gauge."""
        grid, times = self.site.grid, self.site.outputs[0].times[READING_TIMES]
        rows = [
            (name, *grid.to_world(int(column) - 0.5, grid.ny - int(row) + 0.5), "head", HEAD_SIGMA)
            for name, row, column in re.findall(r"(\S+) +HEAD +1 (\d+) (\d+)", path.read_text())
        ]
        rows.append(("gauge", np.nan, np.nan, "gauge", GAUGE_SIGMA))
        columns = (np.repeat(column, len(times)) for column in zip(*rows, strict=True))
        self._columns = dict(zip(("name", "x", "y", "output", "sigma"), columns, strict=True))
        self._columns["time"] = np.tile(times, len(rows))
        return self._make_wells(np.ones(len(rows) * len(times)))

    def _make_wells(self, value: Array) -> Observations:
        return Observations(value=value, **self._columns)


def sample_with_engine(engine: Engine, wells: Observations, seed: int) -> Array:
    posterior, layout = (
        engine.invert(wells, MEMBER_COUNT, seed),
        engine.model.manifest.parameter_layout,
    )
    return layout.join(posterior.get_finite_samples().astype(float), posterior.parameters)


def sample_with_esmda(site: TransientSite, case: Case) -> Array:
    """The prior ensemble's runs are cached, so only the first case pays for them."""
    ensemble = site.draw_theta("train", range(ESMDA_SETTINGS.member_count))
    return run_esmda(
        lambda theta, step: site.simulate(theta, is_cached=not step),
        ensemble,
        case.wells,
        ESMDA_SETTINGS,
        np.random.default_rng([1, case.seed]),
    )


def score_ensembles(
    site: TransientSite, cases: Sequence[Case], ensembles: Sequence[Array], with_targets: bool
) -> Row:
    pairs = [(ensemble, case.theta) for ensemble, case in zip(ensembles, cases, strict=True)]
    fields = [tuple(map(site.select_active_cells, pair)) for pair in pairs]
    row: Row = {
        "rms error of ln K": estimate_mean(
            [np.sqrt(np.mean((samples.mean(axis=0) - truth) ** 2)) for samples, truth in fields]
        ),
        "90% coverage (%)": estimate_mean(
            [100 * compute_coverage(samples, truth, 0.9) for samples, truth in fields],
            Target(85, 95) if with_targets else None,
        ),
    }
    for name in "recharge", "sy":
        column = site.get_column(name)
        scalars = [(samples[:, [column]], truth[[column]]) for samples, truth in pairs]
        hit_count = round(sum(compute_coverage(*pair, 0.9) for pair in scalars))
        errors = [samples.mean() - truth[0] for samples, truth in scalars]
        row[f"{name} inside"] = f"{hit_count} of {len(cases)}"
        row[f"rms error of ln {name}"] = float(np.sqrt(np.mean(np.square(errors))))
    chi2 = [
        np.mean(((site.simulate(ensemble[:8])[1] - case.wells.value) / case.wells.sigma) ** 2, 1)
        for ensemble, case in zip(ensembles, cases, strict=True)
    ]
    return row | {"median χ²/N in MODFLOW": float(np.median(np.concatenate(chi2)))}


def measure_recharge_bias(site: TransientSite, engine: Engine, split: Split) -> Table:
    """Count the truths whose mean ln K is within 2 standard deviations of its estimate."""
    cases, rows = site.draw_cases(split, LOW_RECHARGE_CASE_COUNT, LOW_RECHARGE), []
    for label, outputs in ("heads", ["head"]), ("heads and gauge", ["head", "gauge"]):
        z_scores = []
        for case in cases:
            wells = case.wells.select_rows(np.isin(case.wells.output, outputs))
            means = site.select_active_cells(sample_with_engine(engine, wells, case.seed)).mean(1)
            bias = means.mean() - site.select_active_cells(case.theta).mean()
            z_scores.append(abs(bias) / means.std(ddof=1))
        count = f"{np.count_nonzero(np.less(z_scores, 2))} of {len(cases)}"
        rows.append({"data": label, "within 2 sd": count, "largest (sd)": float(max(z_scores))})
    return Table(f"Bias of mean ln K, with recharge × {LOW_RECHARGE}", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--output-directory", type=Path, default=Path("build/freyberg-transient"))
    parser.add_argument("--split", choices=["validation", "test"], default="test")
    parser.add_argument("--esmda", action="store_true")
    parser.add_argument("--kind", choices=["auto", "network"], default="auto")
    options = parser.parse_args()
    site = TransientSite(options.data, options.output_directory / options.kind, options.kind)
    times: list[Row] = []
    if not site.model_file.exists():
        times.append({"": "ldps train", "seconds": measure_seconds(site.train)})
    engine, cases = Engine(site.model_file), site.draw_cases(options.split, CASE_COUNT)
    ensembles, seconds = [], []
    for case in cases:
        start_time = time.perf_counter()
        ensembles.append(sample_with_engine(engine, case.wells, case.seed))
        seconds.append(time.perf_counter() - start_time)
    times.append(
        {"": f"ldps, {MEMBER_COUNT} samples, median", "seconds": float(np.median(seconds))}
    )
    times.append({"": f"ldps, {MEMBER_COUNT} samples, longest", "seconds": max(seconds)})
    rows = [{"": "ldps", **score_ensembles(site, cases, ensembles, with_targets=True)}]
    tables = [
        Table(f"{CASE_COUNT} truths", rows),
        measure_recharge_bias(site, engine, options.split),
    ]
    if options.esmda:
        cases, baseline = cases[:ESMDA_CASE_COUNT], []
        for case in cases:
            start_time = time.perf_counter()
            baseline.append(sample_with_esmda(site, case))
            times.append(
                {"": f"ES-MDA, truth {case.seed}", "seconds": time.perf_counter() - start_time}
            )
        methods = {"ldps": ensembles[:ESMDA_CASE_COUNT], "ES-MDA": baseline}
        rows = [
            {"": name, **score_ensembles(site, cases, members, with_targets=False)}
            for name, members in methods.items()
        ]
        tables.append(Table(f"The first {ESMDA_CASE_COUNT} truths", rows))
    print(format_tables([*tables, Table("Time", times)]))


if __name__ == "__main__":
    main()
