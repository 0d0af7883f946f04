"""The command line."""

import dataclasses
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from ldps_engine import LdpsError
from ldps_engine.backends import cuda
from ldps_engine.core.arguments import parse_choice, resolve_thread_count
from ldps_engine.core.files import write_atomically

from ..common.paths import BUILD_DIRECTORY
from ..common.result_cache import ResultCache
from ..common.tables import report_tables
from .evaluation import Evaluator
from .experiment import Experiment, StudyResult
from .profiles import PROFILES
from .studies import (
    binary,
    cost,
    latent,
    main,
    mixed,
    priors,
    reconstruction,
    rules,
    surrogates,
    sweep,
)

STUDIES: dict[str, Callable[[Experiment], StudyResult]] = {
    module.__name__.rpartition(".")[2]: module.run_study
    for module in (
        main,
        sweep,
        latent,
        reconstruction,
        surrogates,
        rules,
        priors,
        binary,
        mixed,
        cost,
    )
}

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.command()
def run_studies(
    studies: Annotated[
        list[str] | None, Argument(help=f"Any of {', '.join(STUDIES)}.", show_default="all")
    ] = None,
    profile: Annotated[
        Literal["two-cores", "gpu"],
        Option(help="two-cores uses the shipped networks; gpu first trains the paper's sizes."),
    ] = "two-cores",
    cases: Annotated[int | None, Option(min=2, help="Maximum number of cases per result.")] = None,
    split: Annotated[
        Literal["test", "validation"], Option(help="Tune on validation cases only.")
    ] = "test",
    backend: Annotated[str | None, Option(help="Overrides the profile's backend.")] = None,
    workers: Annotated[
        int | None, Option(min=1, help="Number of concurrent cases.", show_default="all cores")
    ] = None,
    output_directory: Annotated[
        Path, Option(help="For networks, results, tables and figures.", show_default="build/paper")
    ] = BUILD_DIRECTORY / "paper",
) -> None:
    """Reproduce the paper's comparisons. A second run resumes where the first one stopped."""
    study_names = [parse_choice("study", name, tuple(STUDIES)) for name in studies or STUDIES]
    run_profile = PROFILES[profile].limit_case_counts(cases)
    run_profile = dataclasses.replace(run_profile, backend=backend or run_profile.backend)
    if run_profile.backend == "cuda":
        cuda.get_device_name()  # raises without a GPU, rather than training on the CPU for days
    evaluator = Evaluator(
        ResultCache(output_directory / "results"), split, resolve_thread_count(workers)
    )
    experiment = Experiment(run_profile, evaluator, output_directory)
    report_directory = output_directory / f"{profile}-{split}"
    report_directory.mkdir(exist_ok=True)
    for name in study_names:
        evaluator.devices_used.clear()
        print(f"\n## {name}\n", flush=True)
        tables, figure = STUDIES[name](experiment)
        metadata = {"profile": profile, "split": split, "hardware": sorted(evaluator.devices_used)}
        report_tables(tables, metadata, report_directory / f"{name}.json")
        if figure:
            with write_atomically(report_directory / f"{name}.png") as temporary_path:
                figure.savefig(temporary_path, dpi=110, format="png")
    print(f"\nThe tables and figures are in {report_directory}")


if __name__ == "__main__":
    try:
        app()
    except LdpsError as error:
        sys.exit(f"error: {error}")
