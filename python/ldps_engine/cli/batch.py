"""`ldps batch`: the inversion of many tables with one model."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from ..core.files import check_directory, wrap_write_errors
from ..errors import InputError, LdpsError
from .common import print_warnings
from .inversion import InversionOptions, format_ranges
from .option_groups import expand_option_group

if TYPE_CHECKING:
    from ..observations import Observations
    from ..results.result_file import ResultFile


@expand_option_group
def invert_tables(
    # Strings: with paths, Typer would reject the command because of one unreadable table.
    tables: Annotated[list[str], Argument(help="Well tables, one for each case.")],
    output_directory: Annotated[
        Path,
        Option("--output", "-o", metavar="DIRECTORY", help="Receives NAME.nc for each table NAME."),
    ],
    options: InversionOptions,
) -> None:
    """Invert many well tables with one model. A case that fails does not stop the others."""
    from ..cases import invert_cases

    _validate_table_options(options)
    result_files = {
        table: options.make_result_file(path, table)
        for path, table in _map_result_paths(tables, output_directory).items()
    }
    engine = options.load_engine()
    cases: dict[str, Observations] = {}
    read_errors: dict[str, Exception] = {}
    for table, result_file in result_files.items():
        try:
            if output_directory.exists():
                result_file.check_path()
            wells = options.read_table(table)
            options.check_appendable(result_file, engine, wells)
            cases[table] = wells
        except Exception as error:  # no error in one table may stop the others
            read_errors[table] = error
    # This validates the sampler's options, so it precedes any renaming of an earlier result.
    results = invert_cases(
        engine, list(cases.values()), cluster=options.cluster, **options.get_sampling_arguments()
    )
    for table, read_error in read_errors.items():
        _report_failure(table, result_files[table], read_error)
    valid_tables, failure_count = list(cases), len(read_errors)
    for index, result in results:
        table = valid_tables[index]
        try:
            if isinstance(result, Exception):
                raise result
            with wrap_write_errors(output_directory):
                output_directory.mkdir(exist_ok=True)
            post = result_files[table].save(result)
        except LdpsError as error:
            failure_count += 1
            _report_failure(table, result_files[table], error)
            continue
        details = f"χ²/N = {post.chi2:.2f}"
        if len(post.samples) > options.samples:
            details += f"; appended, now samples {format_ranges(post.members.tolist())}"
        typer.echo(f"Wrote {result_files[table].path} ({details})")
        print_warnings(post.warnings, table)
    if failure_count:
        raise InputError(f"{failure_count:,} of {len(tables):,} cases failed, and were not written")


def _validate_table_options(options: InversionOptions) -> None:
    """Raise `InputError` for a decimal mark or a noise level that no table could be read with."""
    from ..core.arguments import parse_choice
    from ..observations import Observations
    from ..observations.covariance import read_covariance

    if options.decimal is not None:
        parse_choice("decimal", options.decimal, (".", ","))
    if options.noise is not None:
        Observations(x=[0], y=[0], value=[1], noise=options.noise)
    if options.sigma is not None:
        Observations(x=[0], y=[0], value=[1], sigma=options.sigma)
    if options.bias_sigma is not None:
        Observations(x=[0], y=[0], value=[1], sigma=1, bias_sigma=options.bias_sigma)
    if options.covariance is not None:
        read_covariance(options.covariance, options.decimal)


def _map_result_paths(tables: list[str], directory: Path) -> dict[Path, str]:
    """Map the path of each result in `directory` to its table. Two tables may not share one."""
    check_directory(directory)
    sources: dict[Path, str] = {}
    for table in tables:
        path = directory / f"{Path(table).stem}.nc"
        if path in sources:
            raise InputError(f"{sources[path]} and {table} would both be written to {path}")
        sources[path] = table
    return sources


def _report_failure(table: str, result_file: "ResultFile", error: Exception) -> None:
    """Print why a case failed, and mark its earlier result as stale."""
    cause = str(error) if isinstance(error, LdpsError) else f"{type(error).__name__}: {error}"
    messages = [cause.removeprefix(f"{table}: ")]
    try:
        if stale_path := result_file.mark_stale():
            messages.append(f"its earlier result was renamed to {stale_path}")
        elif Path(result_file.path).exists():
            messages.append(f"{result_file.path} is unchanged")
    except InputError as rename_error:
        messages.append(f"{result_file.path} is from an earlier run ({rename_error})")
    for message in messages:
        typer.echo(f"{table}: {message}", err=True)
