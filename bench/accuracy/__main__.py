"""The command line. Tables go to standard output and to build/bench-results."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

from threadpoolctl import threadpool_limits
from typer import Argument, Option

from ldps_engine import Engine, InputError
from ldps_engine.core.arguments import resolve_thread_count
from ldps_engine.core.files import check_writable
from ldps_export.priors import BinaryPrior, GaussianPrior

from ..common.cases import CaseConfig, get_case_config, load_shipped_config
from ..common.cli import CasesOption, HeldOutSplit, SplitOption, create_app, run_app
from ..common.paths import CACHE_DIRECTORY, RESULTS_DIRECTORY
from ..common.tables import Table, report_tables
from .commands import (
    aristoff,
    binary,
    calibration,
    compare,
    mcmc_comparison,
    networks,
    rejections,
    surrogate_error,
    tune_esmda,
)
from .references import References
from .suite import Suite

DEFAULT_MODEL = "darcy-gaussian"

MembersOption = Annotated[int, Option(min=2, help="Ensemble size. Coverage needs at least 19.")]
ModelOption = Annotated[str, Option(help="A shipped model's name, or a model file.")]
WorkersOption = Annotated[
    int | None, Option(min=1, help="Number of concurrent cases.", show_default="all cores")
]

app = create_app()


@app.command("networks", help=networks.__doc__)
def _run_networks(
    model: ModelOption = DEFAULT_MODEL,
    split: SplitOption = "test",
    cases: CasesOption = 100,
    workers: WorkersOption = None,
) -> None:
    _run_with_engine("networks", networks.run_benchmark, model, split, workers, case_count=cases)


@app.command("calibration", help=calibration.__doc__)
def _run_calibration(
    model: ModelOption = DEFAULT_MODEL,
    split: SplitOption = "test",
    cases: CasesOption = 50,
    members: MembersOption = 32,
    workers: WorkersOption = None,
) -> None:
    counts = {"case_count": cases, "member_count": members}
    _run_with_engine(
        "calibration", calibration.run_benchmark, model, split, workers, GaussianPrior, **counts
    )


@app.command("surrogate-error", help=surrogate_error.__doc__)
def _run_surrogate_error(
    model: ModelOption = DEFAULT_MODEL,
    split: SplitOption = "test",
    cases: CasesOption = 20,
    members: MembersOption = 32,
    workers: WorkersOption = None,
) -> None:
    counts = {"case_count": cases, "member_count": members}
    _run_with_engine(
        "surrogate-error", surrogate_error.run_benchmark, model, split, workers, **counts
    )


@app.command("mcmc", help=mcmc_comparison.__doc__)
def _run_mcmc(
    model: ModelOption = DEFAULT_MODEL,
    split: SplitOption = "test",
    cases: Annotated[
        int,
        Option(min=1, max=len(mcmc_comparison.CASE_IDS), help="Number of cases, one per setting."),
    ] = 5,
    members: MembersOption = 256,
    workers: WorkersOption = None,
) -> None:
    counts = {"case_count": cases, "member_count": members}
    _run_with_engine(
        "mcmc", mcmc_comparison.run_benchmark, model, split, workers, GaussianPrior, **counts
    )


@app.command("binary", help=binary.__doc__)
def _run_binary(
    model: ModelOption = "darcy-binary",
    split: SplitOption = "test",
    cases: CasesOption = 30,
    members: MembersOption = 32,
    workers: WorkersOption = None,
) -> None:
    counts = {"case_count": cases, "member_count": members}
    _run_with_engine("binary", binary.run_benchmark, model, split, workers, BinaryPrior, **counts)


@app.command("compare", help=compare.__doc__)
def _run_compare(
    model: ModelOption = DEFAULT_MODEL,
    split: SplitOption = "test",
    cases: CasesOption = 6,
    members: MembersOption = 32,
    workers: WorkersOption = None,
) -> None:
    counts = {"case_count": cases, "member_count": members}
    _run_with_engine(
        "compare", compare.run_benchmark, model, split, workers, GaussianPrior, **counts
    )


@app.command("rejections", help=rejections.__doc__)
def _run_rejections(
    model: ModelOption = DEFAULT_MODEL,
    split: SplitOption = "test",
    cases: Annotated[int, Option(min=1, help="Number of valid cases, over all settings.")] = 1000,
    members: Annotated[int, Option(min=1, help="Ensemble size.")] = 1,
    workers: WorkersOption = None,
) -> None:
    counts = {"case_count": cases, "member_count": members}
    _run_with_engine("rejections", rejections.run_benchmark, model, split, workers, **counts)


@app.command("aristoff", help=aristoff.__doc__)
def _run_aristoff(
    data_directory: Annotated[Path, Argument(help=f"Holds {' and '.join(aristoff.DATA_FILES)}.")],
    sampler: Annotated[Literal["rto", "mcmc"] | None, Option(show_default="both")] = None,
    seed: Annotated[int, Option(min=0, help="The samplers' random seed.")] = 0,
) -> None:
    path = RESULTS_DIRECTORY / f"aristoff-{sampler or 'both'}.json"
    _report_to_file(
        path, {"seed": seed}, lambda: aristoff.run_benchmark(data_directory, sampler, seed)
    )


@app.command("tune-esmda", help=tune_esmda.__doc__)
def _run_tune_esmda(cases: CasesOption = 6, workers: WorkersOption = None) -> None:
    config = CaseConfig.from_config(load_shipped_config(DEFAULT_MODEL))
    suite = _create_suite(config, "validation", workers)
    _run_and_report(
        "tune-esmda", suite, {"case_count": cases}, lambda: tune_esmda.run_benchmark(suite, cases)
    )


def _run_with_engine(
    command_name: str,
    run_benchmark: Callable[..., list[Table]],
    model: str,
    split: HeldOutSplit,
    workers: int | None,
    prior_type: type = object,
    **counts: int,
) -> None:
    """Call `run_benchmark(suite, engine, **counts)` for `model`, which must have `prior_type`."""
    engine = Engine(model, threads=1)
    suite = _create_suite(get_case_config(engine.model), split, workers)
    if not isinstance(suite.config.prior, prior_type):
        raise InputError(
            f"model {model!r} has a {type(suite.config.prior).__name__}; "
            f"`{command_name}` expects a {prior_type.__name__}"
        )
    metadata = {"model_sha256": engine.model.digest, "isa": engine.isa, **counts}
    _run_and_report(command_name, suite, metadata, lambda: run_benchmark(suite, engine, **counts))


def _create_suite(config: CaseConfig, split: HeldOutSplit, workers: int | None) -> Suite:
    return Suite(config, split, References(CACHE_DIRECTORY), resolve_thread_count(workers))


def _run_and_report(
    command_name: str,
    suite: Suite,
    metadata: dict[str, object],
    compute_tables: Callable[[], list[Table]],
) -> None:
    path = RESULTS_DIRECTORY / f"{command_name}-{suite.config.name}-{suite.split}.json"
    metadata = {"model": suite.config.name, "split": suite.split, **metadata}
    _report_to_file(path, metadata, compute_tables)


def _report_to_file(
    path: Path, metadata: dict[str, object], compute_tables: Callable[[], list[Table]]
) -> None:
    path.parent.mkdir(exist_ok=True)
    check_writable(path)
    with threadpool_limits(1):  # one thread per case, so that thread CPU time is the case's time
        tables = compute_tables()
    report_tables(tables, metadata, path)


if __name__ == "__main__":
    run_app(app)
