"""Data worth on the steady Freyberg model: does the first choice beat a random well?

python -m bench.sites.data_worth DATA                  # DATA as for bench.sites.freyberg
python -m bench.sites.data_worth DATA --kind network

For each truth, every cell is ranked from the 13 published wells. The chosen well, and each of
several random ones, is then read in MODFLOW with noise, and inverted together with the 13.
"""

import argparse
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

import ldps_export
from ldps_engine import Engine, Observations, Posterior
from ldps_engine.data_worth import DataWorth, Target, rank_wells
from ldps_export.simulators.base import Array
from ldps_export.verify import compute_readings

from ..common import estimates
from ..common.tables import Row, Table, format_tables
from .freyberg_site import HEAD_SIGMA, FreybergCase, FreybergSite

SAMPLE_COUNT, RANDOM_WELL_COUNT = 128, 8
SCREENING_SAMPLE_COUNT = 1024  # a quarter of the default, to shorten the 40 rankings
FORECAST_X, FORECAST_Y = 625.0, 5125.0  # row 20, column 3: in the west, far from every well
MIN_DISTANCE = 1000  # m, from the forecast's cell to a well that may not be drilled beside it


class Experiment:
    """The error of the posterior mean of the heads, after one more well."""

    def __init__(self, site: FreybergSite, engine: Engine, case: FreybergCase) -> None:
        self._site, self._engine, self._case = site, engine, case
        self._state, self._seed = site.simulator.run(case.truth), int(case.name)

    def compute_squared_errors(self, position: tuple[float, float] | None = None) -> Array:
        """Return the squared error (ny, nx) with a further well at `position`, or with none."""
        wells = self._case.wells
        if position is not None:
            well = Observations(*position, [1.0], sigma=HEAD_SIGMA)
            arrays = self._case.truth[None], self._state[None]
            noise = HEAD_SIGMA * np.random.default_rng([2, self._seed]).standard_normal()
            value = compute_readings(self._site.simulator, well, *arrays)[0] + noise
            pairs = (wells.x, well.x), (wells.y, well.y), (wells.value, value)
            x, y, value = map(np.concatenate, pairs)
            wells = Observations(x, y, value, sigma=HEAD_SIGMA)
        post = self._engine.invert(wells, SAMPLE_COUNT, self._seed)
        heads = self._engine.forward(post.samples, post.parameters).mean(axis=0, dtype=float)
        return (heads - self._state[0]) ** 2


def list_positions(worth: DataWorth, min_distance: float = 0) -> list[tuple[float, float]]:
    """Return the candidates that are `min_distance` from the forecast's cell, the best first."""
    x, y = worth.columns["x"], worth.columns["y"]
    is_allowed = np.hypot(x - FORECAST_X, y - FORECAST_Y) >= min_distance
    return list(zip(x[is_allowed].tolist(), y[is_allowed].tolist(), strict=True))


def time_ranking(engine: Engine, post: Posterior, target: Target) -> Row:
    start_time, start_cpu_time = time.perf_counter(), time.process_time()
    worth = rank_wells(engine, post, target)
    return {
        "cells": str(len(worth.reduction)),
        "samples": str(worth.sample_count),
        "seconds": estimates.Estimate(
            time.perf_counter() - start_time, target=estimates.Target(high=60)
        ),
        "CPU seconds": time.process_time() - start_cpu_time,
    }


def tabulate_errors(errors: dict[str, list[tuple[float, ...]]]) -> Table:
    """`errors` has the squared errors with no, a random and the chosen well, for each truth."""
    rows: list[Row] = []
    for name, values in errors.items():
        before, random, chosen = np.transpose(values)
        columns = {"no well": before, "a random well": random, "the first choice": chosen}
        row: Row = {"forecast": name}
        row |= {f"{key} (m)": float(np.sqrt(item.mean())) for key, item in columns.items()}
        row["first choice ÷ random"] = estimates.estimate_statistic(
            lambda a, b: np.sqrt(a.mean() / b.mean()),
            chosen,
            random,
            target=estimates.Target(high=1),
        )
        rows.append(row | {"truths where it wins": f"{(chosen < random).sum()} of {len(chosen)}"})
    return Table("The rms error of a forecast", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--output-directory", type=Path, default=Path("build/freyberg"))
    parser.add_argument("--kind", choices=["native", "network"], default="native")
    parser.add_argument("--cases", type=int, default=20)
    options = parser.parse_args()
    site = FreybergSite(options.data, options.output_directory, kind=options.kind)
    if not site.model_file.exists():
        ldps_export.train(site.config_path, site.model_file)
    engine, errors, times = Engine(site.model_file), defaultdict(list), list[Row]()
    cell = int(site.simulator.grid.locate_cells(FORECAST_X, FORECAST_Y))
    for case in site.draw_cases(options.cases):
        seed, experiment = int(case.name), Experiment(site, engine, case)
        post, target = (
            engine.invert(case.wells, seed=seed),
            Target("head", None, FORECAST_X, FORECAST_Y),
        )
        times = times or [time_ranking(engine, post, target)]
        point_worth, field_worth = (
            rank_wells(engine, post, forecast, samples=SCREENING_SAMPLE_COUNT, confirm=0, seed=seed)
            for forecast in (target, "head")
        )
        positions = sorted(list_positions(field_worth))
        choices = np.random.default_rng([3, seed]).choice(len(positions), RANDOM_WELL_COUNT, False)
        before = experiment.compute_squared_errors()
        random = np.mean([experiment.compute_squared_errors(positions[i]) for i in choices], axis=0)
        for name, position, cells in (
            ("head in one cell", list_positions(point_worth)[0], cell),
            (
                f"the same, from {MIN_DISTANCE} m away",
                list_positions(point_worth, MIN_DISTANCE)[0],
                cell,
            ),
            ("head in all cells", list_positions(field_worth)[0], np.flatnonzero(site.active)),
        ):
            maps = before, random, experiment.compute_squared_errors(position)
            errors[name].append(tuple(float(np.mean(item.take(cells))) for item in maps))
    print(format_tables([tabulate_errors(errors), Table("One ranking, with its defaults", times)]))


if __name__ == "__main__":
    main()
