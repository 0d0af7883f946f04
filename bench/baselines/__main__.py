"""Trains and tunes one baseline, and prints its error on validation cases."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from ldps_engine import Model
from ldps_engine.results.metrics import compute_relative_error

from ..common.cases import draw_case, get_case_config
from ..common.columns import make_setting_columns
from ..common.estimates import estimate_mean
from ..common.paths import BUILD_DIRECTORY
from ..common.settings import BASE_SETTING, Setting
from ..common.tables import Row, Table
from . import prepare


def main(
    name: str,
    model: str = "darcy-gaussian",
    size: str = "compact",
    output_directory: Path = BUILD_DIRECTORY / "paper" / "baselines",
    sensors: int = BASE_SETTING.sensor_count,
    gamma: float = BASE_SETTING.gamma,
    cases: Annotated[int, Option(min=1)] = 20,
    samples: Annotated[int, Option(min=1, help="Number of samples whose mean is scored.")] = 1,
) -> None:
    estimator = prepare(name, model, size, output_directory)
    config, setting = get_case_config(Model.load(model)), Setting(sensors, gamma)
    errors = []
    for index in range(cases):
        case = draw_case(config, "validation", index, setting)
        mean_field = estimator(case.wells, samples, index).mean(0)
        errors.append(compute_relative_error(mean_field, case.truth))
    row: Row = {"Baseline": name, **make_setting_columns(setting), "Error": estimate_mean(errors)}
    print(Table(f"{config.name}, {cases} validation cases", [row]).to_markdown())


if __name__ == "__main__":
    typer.run(main)
