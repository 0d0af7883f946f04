"""`ldps invert`: the inversion of one table."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from ..core.extras import require_extra
from ..core.files import check_figure_path, check_writable
from .common import show_progress
from .inversion import InversionOptions, format_ranges
from .option_groups import expand_option_group
from .options import (
    CacheDirectory,
    FigurePath,
    check_netcdf_name,
    check_site_options,
    format_written,
)
from .site import Workers

_DEFAULT_MAX_RUNS = 4


@expand_option_group
def invert_table(
    wells: Annotated[
        str, Argument(help="A table, as text or .xlsx: value (or head), x and y or cell, and time.")
    ],
    options: InversionOptions,
    output: Annotated[
        str, Option("--output", "-o", metavar="FILE", help="NetCDF file to write.")
    ] = "post.nc",
    plot: FigurePath = None,
    start: Annotated[
        str | None,
        Option(metavar="FILE", help="An earlier result to warm-start from. It may be the output."),
    ] = None,
    site: Annotated[
        Path | None, Option(help="A TOML file in whose simulator each sample is corrected.")
    ] = None,
    max_runs: Annotated[
        int | None,
        Option(
            min=1,
            help="Simulator runs that may correct a sample.",
            show_default=str(_DEFAULT_MAX_RUNS),
        ),
    ] = None,
    cache: CacheDirectory = None,
    workers: Workers = None,
) -> None:
    """Turn a well table into an ensemble of fields."""
    from ..cases import invert_on
    from ..results.posterior import Posterior
    from ..results.warm_start import parse_start

    check_site_options(site, max_runs=max_runs, cache=cache, workers=workers)
    if site is not None:
        max_runs = max_runs or _DEFAULT_MAX_RUNS
    result_file = options.make_result_file(output, wells, *filter(None, [site]))
    check_writable(output, result_file.inputs)
    check_netcdf_name(output, options.overwrite)
    if plot is not None:
        protected_paths = [*result_file.inputs, output, *filter(None, [start])]
        check_figure_path(plot, options.overwrite, protected_paths)
    result_file.check_path()
    observations = options.read_table(wells)
    engine = options.load_engine()
    latents = None if start is None else parse_start(Posterior.load(start), engine.model)
    options.check_appendable(result_file, engine, observations, latents, max_runs)
    invert: Callable[..., Any] = engine.invert
    if site is not None:
        with require_extra("correcting", "simulators"):
            from ldps_export.correction import invert_with_site, load_model_simulator

            simulator, default_directory = load_model_simulator(site, engine.model)
        for path in filter(None, (output, plot)):
            check_writable(path, simulator.files)
        invert = partial(
            invert_with_site,
            engine,
            site=simulator,
            cache_directory=cache or default_directory,
            workers=workers,
            cluster=options.cluster,
            max_runs=max_runs,
        )
    elif options.cluster is not None:
        invert = partial(invert_on, options.cluster, engine)
    with show_progress("Sampling") as progress, _import_in_background("xarray", "h5netcdf"):
        post = invert(
            observations, start=latents, progress=progress, **options.get_sampling_arguments()
        )
    post = result_file.save(post)
    typer.echo(post.summary())
    if len(post.samples) > options.samples:
        typer.echo(f"Appended: {output} now holds samples {format_ranges(post.members.tolist())}")
    if plot is not None:
        post.plot(path=plot, overwrite=options.overwrite)
    typer.echo(format_written(output, plot))


@contextmanager
def _import_in_background(*module_names: str) -> Iterator[None]:
    """Import modules in a thread during the block, in which the sampler releases the GIL.

    A failure is ignored here, and raised by the later `import` statement.
    """
    with ThreadPoolExecutor(1) as executor:
        for name in module_names:
            executor.submit(import_module, name)
        yield
