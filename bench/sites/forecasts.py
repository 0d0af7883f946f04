"""Correction and forecasts on the transient Freyberg model, beside ES-MDA with as many runs.

python -m bench.sites.forecasts DATA   # DATA as for bench.sites.freyberg_transient
python -m bench.sites.forecasts DATA --split validation --cases 4   # other truths, for tuning

The forecasts are a year after the last reading. They are outputs of a second site file, so a
sample's last run of the correction is also its forecast.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ldps_engine import Engine, Posterior
from ldps_engine.results.forecast.quantities import compute_interval
from ldps_export.config import load_config
from ldps_export.forecast import run_forecast
from ldps_export.runs import run_all
from ldps_export.simulators.base import Array

from ..common.esmda import run_esmda
from ..common.estimates import Target, estimate_mean
from ..common.tables import Row, Table, format_tables
from .corrected_cases import SAMPLE_COUNT, Corrector, tabulate_fits
from .freyberg_transient import ESMDA_SETTINGS, Case, TransientSite

FORECASTS = "headwater", "tailwater", "trgw-0-9-1"  # the PEST++ tutorial's


class ForecastSite(TransientSite):
    def __init__(self, data_directory: Path, directory: Path) -> None:
        super().__init__(data_directory, directory)
        self.forecast_path = directory / "forecast.toml"
        outputs = "".join(f', {{ name = "{name}", observation = "{name}" }}' for name in FORECASTS)
        text = self.config_path.read_text().rstrip().removesuffix("]")
        self.forecast_path.write_text(f"{text}{outputs}]\n")
        self._simulator = load_config(self.forecast_path).site.source

    def simulate_forecasts(self, theta: Array) -> Array:
        """Return the forecasts (n, 3) of `theta`; NaN if a run is not usable."""
        fields, parameters = self.site.parameter_layout.split(theta)
        store = self.forecast_path.with_suffix(".work")
        runs = run_all(self._simulator, fields, store, parameters=parameters)
        outputs = self._simulator.state_layout.split(runs.states)[-len(FORECASTS) :]
        return np.column_stack([output[:, -1].ravel() for output in outputs])

    def forecast_posterior(self, post: Posterior) -> Array:
        forecast = run_forecast(post, self.forecast_path, FORECASTS, prior_samples=0)
        return np.column_stack([forecast[name].posterior[:, -1] for name in FORECASTS])

    def forecast_with_esmda(self, case: Case, run_count: int, assimilation_count: int) -> Array:
        """Return the forecasts of an ensemble that takes `run_count` runs, theirs included."""
        member_count = -(-run_count // (assimilation_count + 1))
        settings = ESMDA_SETTINGS._replace(
            member_count=member_count, assimilation_count=assimilation_count
        )
        theta = run_esmda(
            lambda theta, _: self.simulate(theta),
            self.draw_theta("train", range(member_count)),
            case.wells,
            settings,
            np.random.default_rng([1, case.seed]),
        )
        return self.simulate_forecasts(theta)


def score_forecasts(ensembles: Sequence[Array], truths: Array, target: Target | None = None) -> Row:
    """Score an ensemble (samples, 3) of each case against the rows of `truths`."""
    low, median, high = np.stack([compute_interval(values, 0.9) for values in ensembles], axis=1)
    is_inside = (low <= truths) & (truths <= high)
    row: Row = {"inside the 90% interval (%)": estimate_mean(100 * is_inside.mean(axis=1), target)}
    for index, name in enumerate(FORECASTS):
        row[f"{name}: inside"] = f"{is_inside[:, index].sum()} of {len(truths)}"
        row[f"{name}: rms error"] = float(np.sqrt(np.mean((median - truths)[:, index] ** 2)))
        row[f"{name}: width"] = float(np.mean((high - low)[:, index]))
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "--output-directory", type=Path, default=Path("build/freyberg-transient/network")
    )
    parser.add_argument("--split", choices=["validation", "test"], default="test")
    parser.add_argument("--cases", type=int, default=40)
    parser.add_argument("--esmda-cases", type=int, default=10)
    options = parser.parse_args()
    site = ForecastSite(options.data, options.output_directory)
    if not site.model_file.exists():
        site.train()
    corrector = Corrector(Engine(site.model_file), site.forecast_path)
    cases = site.draw_cases(options.split, options.cases)
    theta = np.array([case.theta for case in cases])
    fields, truths = site.site.parameter_layout.split(theta)[0], site.simulate_forecasts(theta)
    inversions = [
        corrector.invert_case(case.wells, field, case.seed)
        for case, field in zip(cases, fields, strict=True)
    ]
    forecasts = {
        name: [site.forecast_posterior(case[name].post) for case in inversions]
        for name in inversions[0]
    }
    rows = [
        {"": name, **score_forecasts(values, truths, Target(82, 97))}
        for name, values in forecasts.items()
    ]
    tables = [tabulate_fits("Transient Freyberg", inversions), Table("Forecasts", rows)]
    if count := min(options.esmda_cases, len(cases)):
        run_counts = [case["corrected"].run_count for case in inversions]
        budgets = {  # the runs of each case, and the number of assimilations
            "ES-MDA, as many runs": (run_counts[:count], 2),
            "ES-MDA, 4 runs a sample": ([4 * SAMPLE_COUNT] * count, 3),
        }
        scores = score_forecasts(forecasts["corrected"][:count], truths[:count])
        rows = [{"": "ldps, corrected", "runs": float(np.mean(run_counts[:count])), **scores}]
        for name, (counts, assimilation_count) in budgets.items():
            ensembles = [
                site.forecast_with_esmda(case, run_count, assimilation_count)
                for case, run_count in zip(cases, counts, strict=False)
            ]
            scores = score_forecasts(ensembles, truths[:count])
            rows.append({"": name, "runs": float(np.mean(counts)), **scores})
        tables.append(
            Table(f"The first {count} truths; the runs of training are not counted", rows)
        )
    print(format_tables(tables))


if __name__ == "__main__":
    main()
