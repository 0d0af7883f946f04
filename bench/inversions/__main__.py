"""The command line. Tables go to standard output and to build/bench-results."""

from typing import Annotated

from typer import Option

from ldps_engine import _runtime
from ldps_engine.core.arguments import resolve_thread_count

from ..common.cli import CasesOption, SplitOption, create_app, run_app
from ..common.paths import CACHE_DIRECTORY, RESULTS_DIRECTORY
from ..common.result_cache import ResultCache
from ..common.tables import Table, report_tables
from . import facies, gaussian, rows, warm_start
from .measurement import RunOptions
from .revision import build_revision

RELEASED_REVISION = "57b03b0"

RevisionOption = Annotated[str, Option(help="The git revision to compare with. It is built once.")]
ModelsOption = Annotated[list[str], Option("--model", help="A shipped model. May be repeated.")]
ThreadsOption = Annotated[
    int | None, Option(min=1, help="Threads of every method.", show_default="all cores")
]

app = create_app()


@app.command("gaussian", help=gaussian.__doc__)
def _run_gaussian(
    split: SplitOption = "test",
    cases: CasesOption = 12,
    paper_cases: Annotated[int, Option(min=0, help="Cases for the paper's slow sampler.")] = 2,
    rounds: Annotated[int, Option(min=1, help="Timed runs per case; the median counts.")] = 3,
    revision: RevisionOption = RELEASED_REVISION,
    torch_compile: Annotated[bool, Option(help="Compile Gauss–Newton's networks.")] = True,
    threads: ThreadsOption = None,
) -> None:
    options = RunOptions(split, cases, resolve_thread_count(threads))
    build = build_revision(revision, CACHE_DIRECTORY)
    tables = gaussian.run_benchmark(options, build, rounds, paper_cases, torch_compile)
    _report_tables("gaussian", options, tables)


@app.command("facies", help=facies.__doc__)
def _run_facies(
    split: SplitOption = "test",
    cases: CasesOption = 24,
    timed_cases: Annotated[
        int, Option(min=0, help="Cases timed side by side. The revision's other scores are cached.")
    ] = 6,
    models: ModelsOption = facies.MODELS,
    revision: RevisionOption = RELEASED_REVISION,
    threads: ThreadsOption = None,
) -> None:
    options = RunOptions(split, cases, resolve_thread_count(threads))
    build, cache = build_revision(revision, CACHE_DIRECTORY), ResultCache(CACHE_DIRECTORY)
    tables = facies.run_benchmark(options, build, cache, models, timed_cases)
    _report_tables("facies", options, tables)


@app.command("warm-start", help=warm_start.__doc__)
def _run_warm_start(
    split: SplitOption = "test",
    cases: CasesOption = 12,
    models: ModelsOption = warm_start.MODELS,
    threads: ThreadsOption = None,
) -> None:
    options = RunOptions(split, cases, resolve_thread_count(threads))
    _report_tables("warm-start", options, warm_start.run_benchmark(options, models))


@app.command("rows", help=rows.__doc__)
def _run_rows(
    split: SplitOption = "test",
    cases: CasesOption = 3,
    models: ModelsOption = rows.MODELS,
    row_counts: Annotated[
        list[int], Option("--rows", min=1, help="A number of observations. May be repeated.")
    ] = rows.ROW_COUNTS,
    timeout: Annotated[float, Option(min=0, help="Seconds allowed for one inversion.")] = 60,
    threads: ThreadsOption = None,
) -> None:
    options = RunOptions(split, cases, resolve_thread_count(threads))
    _report_tables("rows", options, rows.run_benchmark(options, models, row_counts, timeout))


def _report_tables(command_name: str, options: RunOptions, tables: list[Table]) -> None:
    RESULTS_DIRECTORY.mkdir(parents=True, exist_ok=True)
    path = RESULTS_DIRECTORY / f"inversions-{command_name}-{options.split}.json"
    report_tables(tables, {**vars(options), "isa": _runtime.isas()[0]}, path)


if __name__ == "__main__":
    run_app(app)
