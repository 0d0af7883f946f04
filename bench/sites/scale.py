"""Time and memory at ten times the typical numbers of wells, realisations, members and cells.

    python -m bench.sites.scale gaussian    # or another key of SCENARIOS, or reading

All settings are the defaults, except that each network trains for only TRAINING_STEP_COUNT steps
and the simulator is trivial. The full training time is extrapolated from each network's last
TIMED_STEP_COUNT steps. Each row runs in a separate process.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.fft import idctn

from ldps_engine import Engine, Observations
from ldps_engine.formats import read_fields
from ldps_engine.model.grids import Grid
from ldps_engine.sensors import draw_well_positions

from ..common.tables import Row, Table, format_tables
from ..common.timing import measure_seconds

TRAINING_STEP_COUNT, TIMED_STEP_COUNT = 30, 20
SITE_WIDTH, SITE_HEIGHT, CORRELATION_LENGTH = 4000, 2500, 500
READINGS_PER_WELL = 12  # on a site with a time axis
STAGE_NAMES = "autoencoder", "denoiser", "surrogate"

SITE_TEMPLATE = """\
name = "scale"
grid = {{ nx = {grid.nx}, ny = {grid.ny}, dx = {grid.dx}, dy = {grid.dy} }}
prior = {{ kind = "stack", path = "stack.npy", transform = "ln" }}
simulator = {{ kind = "python", file = "flow.py", function = "compute_heads" }}
report.cases = 0
"""
SIMULATOR_SOURCE = """\
import numpy as np

def compute_heads(field):
    resistance = np.exp(-field)
    return resistance.cumsum(-1) / resistance.sum(-1, keepdims=True)
"""


TRANSIENT_TEMPLATE = """\
name = "scale"
grid = {{ nx = {grid.nx}, ny = {grid.ny}, dx = {grid.dx}, dy = {grid.dy}, layers = {grid.layers} }}
parameters = {{ recharge.sd_ln = 0.25, storage.sd_ln = 0.3 }}
report.cases = 0

[prior]
kind = "variogram"
model = "exponential"
length = 1000
geometric_mean = 1
sd_ln = 0.5

[simulator]
kind = "python"
file = "flow.py"
function = "compute_heads"
outputs = [{{ name = "head", times = {times} }}]
"""
# Each cell approaches a seasonal cycle, with its own time constant.
TRANSIENT_SOURCE = """\
import numpy as np

def compute_heads(field, recharge, storage):
    resistance = np.exp(-field).astype(np.float32)
    steady = np.float32(recharge) * resistance.cumsum(-1) / resistance.shape[-1]
    lag = np.float32(2 * storage) * resistance
    time = np.arange({time_count}, dtype=np.float32).reshape(-1, 1, 1, 1)
    season = np.sin(time * np.float32(np.pi / 6) - np.arctan(lag)) / np.hypot(1, lag)
    return steady * (1 - np.exp(-time / lag) + season)
"""


class SiteSize(NamedTuple):
    nx: int = 80
    ny: int = 50
    realization_count: int = 300
    has_facies: bool = False  # facies require a trained autoencoder and denoiser
    time_count: int = 0  # if positive, the site has a variogram, two parameters and a time axis
    layers: int = 1

    @property
    def grid(self) -> Grid:
        return Grid(self.nx, self.ny, SITE_WIDTH / self.nx, SITE_HEIGHT / self.ny, self.layers)


# Maps each site to the (well count, member count) of its inversions.
Scenario = dict[SiteSize, list[tuple[int, int]]]

TYPICAL_INVERSION = 100, 32
SCENARIOS: dict[str, Scenario] = {
    "gaussian": {
        SiteSize(): [TYPICAL_INVERSION, (1000, 32), (100, 320)],
        SiteSize(realization_count=3000): [],
        SiteSize(250, 160): [TYPICAL_INVERSION],
        SiteSize(250, 160, 3000): [(1000, 32)],
    },
    "facies": {
        SiteSize(has_facies=True): [TYPICAL_INVERSION],
        SiteSize(250, 160, 3000, has_facies=True): [(1000, 32)],
    },
    # Here the first number of an inversion counts readings, READINGS_PER_WELL at each well.
    "transient": {
        SiteSize(40, 20, time_count=25): [(168, 100), (1680, 100)],
        SiteSize(125, 64, time_count=25): [(168, 100)],
        SiteSize(40, 20, time_count=250): [(168, 100)],
        SiteSize(40, 20, time_count=14, layers=3): [(168, 32)],
    },
    "transient-large": {SiteSize(125, 64, time_count=250): [(1680, 100)]},
    "limit": {SiteSize(512, 512, 1024): [TYPICAL_INVERSION]},
}


def write_site(directory: Path, size: SiteSize) -> Row:
    """Write a site whose fields have an exponential variogram, so that no mode is negligible."""
    if size.time_count:
        times = list(range(size.time_count))
        (directory / "flow.py").write_text(TRANSIENT_SOURCE.format(time_count=size.time_count))
        (directory / "site.toml").write_text(TRANSIENT_TEMPLATE.format(grid=size.grid, times=times))
        return {}
    ky, kx = np.ogrid[: size.ny, : size.nx]
    squared_wavenumber = (kx / SITE_WIDTH) ** 2 + (ky / SITE_HEIGHT) ** 2
    amplitude = (1 + (np.pi * CORRELATION_LENGTH) ** 2 * squared_wavenumber) ** -0.75
    shape = size.realization_count, *amplitude.shape
    stack = np.random.default_rng(0).standard_normal(shape, np.float32)
    stack *= amplitude / np.sqrt(np.mean(amplitude**2))
    stack = idctn(stack, axes=(1, 2), norm="ortho")
    np.save(directory / "stack.npy", np.sign(stack) if size.has_facies else stack)
    (directory / "flow.py").write_text(SIMULATOR_SOURCE)
    (directory / "site.toml").write_text(SITE_TEMPLATE.format(grid=size.grid))
    return {}


def measure_training(directory: Path) -> Row:
    # Imported here, so that PyTorch does not count in the other processes' peak memory.
    from torch.optim.optimizer import register_optimizer_step_post_hook

    from ldps_export import train
    from ldps_export.config import load_config

    config_path, short_config_path = directory / "site.toml", directory / "short.toml"
    model_file = directory / "site.ldps"
    overrides = "".join(f"{name}.training.steps = {TRAINING_STEP_COUNT}\n" for name in STAGE_NAMES)
    short_config_path.write_text(overrides + config_path.read_text())
    step_end_times: list[float] = []
    register_optimizer_step_post_hook(lambda *_: step_end_times.append(time.perf_counter()))
    seconds = _measure_rounded_seconds(lambda: train(short_config_path, model_file, workers=1))
    step_durations = np.diff(np.reshape(step_end_times, (-1, TRAINING_STEP_COUNT)))
    seconds_per_step = step_durations[:, -TIMED_STEP_COUNT:].mean(axis=1)  # of each stage
    config = load_config(config_path)
    skipped_step_counts = [
        getattr(config, name).training.steps - TRAINING_STEP_COUNT
        for name in STAGE_NAMES[-len(seconds_per_step) :]  # a Gaussian prior trains only the last
    ]
    return {
        "s": seconds,
        "ms a step": ", ".join(f"{1000 * duration:.0f}" for duration in seconds_per_step),
        "all steps, min": round(float(seconds + seconds_per_step @ skipped_step_counts) / 60, 1),
        "model, MB": round(model_file.stat().st_size / 1e6, 1),
    }


def measure_inversion(directory: Path, well_count: int, member_count: int) -> Row:
    """The surrogate generates the data, because it is too briefly trained to fit the simulator."""
    engine, rng = Engine(directory / "site.ldps"), np.random.default_rng(0)
    grid = engine.model.manifest.grid
    if times := engine.model.manifest.outputs[0].times:
        positions = draw_well_positions(grid, well_count // READINGS_PER_WELL, rng)
        x, y = np.repeat(positions, READINGS_PER_WELL, axis=1)
        time_index = rng.integers(1, len(times), well_count)
        columns, truth = {"time": np.take(times, time_index), "layer": 0}, engine.sample_prior(1, 1)
    else:
        (x, y), time_index, columns = draw_well_positions(grid, well_count, rng), 0, {}
        truth = np.load(directory / "stack.npy", mmap_mode="r")[:1]
    column, row = np.array(grid.to_cells(x, y), int)
    heads = engine.forward(truth).reshape(-1, *grid.shape)[time_index, 0, row, column]
    sigma = 0.05 if times else 0.01
    wells = Observations(x, y, heads + rng.normal(0, sigma, well_count), sigma=sigma, **columns)
    posterior = engine.invert(wells, member_count, check=False)
    return {
        "invert, s": round(posterior.seconds, 2),
        "save, s": _measure_rounded_seconds(lambda: posterior.save(directory / "post.nc")),
        "MODFLOW arrays, s": _measure_rounded_seconds(
            lambda: posterior.export(directory / "k", "modflow")
        ),
    }


def write_stack_files(directory: Path) -> Row:
    """Write 3,000 realisations to `directory` in each readable format."""
    import xarray

    size = SiteSize(realization_count=3000)
    stack = np.random.default_rng(0).random((size.realization_count, size.ny, size.nx), np.float32)
    np.save(directory / "k.npy", stack)
    xarray.DataArray(stack, dims=("real", "y", "x"), name="k").to_netcdf(directory / "k.nc")
    lines = ("%.5e\n" * stack[0].size) % tuple(stack[0].ravel())
    (directory / "k.gslib").write_text("stack\n1\nk\n" + lines * len(stack))
    (directory / "k.grdecl").write_text(f"PERMX\n{lines}/\n" * len(stack))
    return {}


def measure_file_read(path: Path) -> Row:
    seconds = _measure_rounded_seconds(lambda: read_fields(path, SiteSize().grid.shape))
    return {"file": path.suffix, "MB": round(path.stat().st_size / 1e6), "s": seconds}


def run_scenario(scenario: Scenario) -> list[Table]:
    training_rows, inversion_rows = [], []
    for size, inversions in scenario.items():
        prior_name = "facies" if size.has_facies else "Gaussian"
        site_columns: Row = {"prior": prior_name, "cells": size.layers * size.nx * size.ny}
        if size.time_count:
            site_columns["times"] = size.time_count
        with tempfile.TemporaryDirectory() as directory:
            _run_in_subprocess(write_site, Path(directory), size)
            training_rows.append(
                site_columns
                | {"realisations": size.realization_count}
                | _run_in_subprocess(measure_training, Path(directory))
            )
            for well_count, member_count in inversions:
                inversion_rows.append(
                    site_columns
                    | {"wells": well_count, "members": member_count}
                    | _run_in_subprocess(
                        measure_inversion, Path(directory), well_count, member_count
                    )
                )
    return [
        Table(f"Training, {TRAINING_STEP_COUNT} steps a network", training_rows),
        Table("Inversion", inversion_rows),
    ]


def run_reading_benchmark() -> list[Table]:
    with tempfile.TemporaryDirectory() as directory:
        _run_in_subprocess(write_stack_files, Path(directory))
        paths = sorted(Path(directory).iterdir())
        rows = [_run_in_subprocess(measure_file_read, path) for path in paths]
    return [Table("Reading 3,000 realisations of 4,000 cells", rows)]


def _measure_rounded_seconds(function: Callable[[], object]) -> float:
    return round(measure_seconds(function), 2)


def _add_peak_memory(function: Callable[..., Row], *args: object) -> Row:
    row = function(*args)
    return row | {"peak MiB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10}


def _run_in_subprocess(function: Callable[..., Row], *args: object) -> Row:
    """Return the row of `function(*args)` from a new process, with that process's peak memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_add_peak_memory, function, *args).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scenario", choices=[*SCENARIOS, "reading"])
    name = parser.parse_args().scenario
    tables = run_scenario(SCENARIOS[name]) if name in SCENARIOS else run_reading_benchmark()
    print(format_tables(tables))


if __name__ == "__main__":
    main()
