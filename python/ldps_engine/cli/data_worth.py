"""`ldps data-worth`: where a new well would improve a forecast most."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from ..core.extras import require_extra
from ..core.files import check_figure_path, check_replaceable, check_writable
from .common import (
    Backend,
    ClusterAddress,
    Overwrite,
    Precision,
    Threads,
    connect_cluster,
    load_engine,
    show_progress,
)
from .inversion import Decimal, FirstLayer, ModelName
from .options import CacheDirectory, FigurePath, Scenario, check_site_options, format_written
from .site import ResultPath, Workers


def rank_candidates(
    result: ResultPath,
    model: ModelName,
    forecast: Annotated[
        str,
        Option(metavar="NAME", help="An output, a parameter, log_k or a well; or an OBS name."),
    ],
    forecast_at: Annotated[
        tuple[float, float] | None,
        Option(metavar="X Y", help="The forecast's position.", show_default="all cells"),
    ] = None,
    forecast_cell: Annotated[int | None, Option(min=1, help="Or its cell, from 1.")] = None,
    forecast_layer: Annotated[int | None, Option(min=1, help="Its layer, from 1.")] = None,
    forecast_time: Annotated[
        str | None,
        Option(metavar="TIME", help="Its simulation time or date.", show_default="the last"),
    ] = None,
    candidates: Annotated[
        str | None,
        Option(metavar="FILE", help="A table of positions.", show_default="every active cell"),
    ] = None,
    select: Annotated[int, Option(metavar="K", help="Pick the best set of K wells.")] = 1,
    measure: Annotated[
        str | None,
        Option(
            metavar="NAME", help="The output, or log_k, that a well reads.", show_default="as now"
        ),
    ] = None,
    reading_time: Annotated[
        list[str] | None,
        Option(
            metavar="TIME",
            help="When a well is read; repeat it.",
            show_default="when the others were",
        ),
    ] = None,
    sigma: Annotated[
        float | None, Option(help="A reading's noise.", show_default="the others' median")
    ] = None,
    bias_sigma: Annotated[
        float | None,
        Option(help="An error that a well's readings share.", show_default="the others' median"),
    ] = None,
    samples: Annotated[
        int | None, Option(help="Samples that screen the candidates.", show_default="256 to 4096")
    ] = None,
    confirm: Annotated[int, Option(help="Best candidates to confirm by inversion.")] = 3,
    truths: Annotated[int, Option(help="Simulated data sets that confirm each.")] = 16,
    seed: Annotated[int, Option(help="Random seed of the samples and the noise.")] = 0,
    output: Annotated[
        str, Option("--output", "-o", metavar="FILE", help="CSV file to write.")
    ] = "worth.csv",
    plot: FigurePath = None,
    site: Annotated[
        Path | None, Option(help="A TOML file whose simulator computes the forecast.")
    ] = None,
    scenario: Scenario = None,
    cache: CacheDirectory = None,
    workers: Workers = None,
    cluster: ClusterAddress = None,
    decimal: Decimal = None,
    first_layer: FirstLayer = None,
    threads: Threads = None,
    backend: Backend = "auto",
    precision: Precision = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Rank candidate wells by how much each would reduce a forecast's variance."""
    from ..data_worth import Target, rank_wells
    from ..model.archive import resolve_model_path
    from ..observations.positions import read_positions
    from ..results.posterior import Posterior

    check_site_options(site, scenario=scenario, cache=cache, workers=workers, cluster=cluster)
    inputs = [result, resolve_model_path(model), *filter(None, [candidates, site])]
    check_replaceable(output, "data_worth", overwrite, inputs)
    if plot is not None:
        check_figure_path(plot, overwrite, [*inputs, output])
    post = Posterior.load(result)
    table = None
    if candidates is not None:
        table = read_positions(candidates, decimal=decimal, first_layer=first_layer)
    x, y = forecast_at or (None, None)
    layer = forecast_layer and forecast_layer - 1
    target = Target(forecast, forecast_time, x, y, forecast_cell, layer)
    engine = load_engine(model, backend, precision, threads)
    with ExitStack() as stack:
        if site is not None:
            with require_extra("forecasting", "simulators"):
                from ldps_export.forecast.target import simulate_target

                target, input_files = simulate_target(
                    target,
                    post,
                    site,
                    scenario=scenario,
                    cache_directory=cache,
                    workers=workers,
                    cluster=stack.enter_context(connect_cluster(cluster)),
                )
            for path in filter(None, (output, plot)):
                check_writable(path, input_files)
        worth = rank_wells(
            engine,
            post,
            target,
            table,
            select=select,
            measure=measure,
            reading_times=reading_time or (),
            sigma=sigma,
            bias_sigma=bias_sigma,
            samples=samples,
            confirm=confirm,
            truths=truths,
            seed=seed,
            progress=stack.enter_context(show_progress("Sampling")),
        )
    worth.save(output, overwrite=overwrite)
    typer.echo(worth.summary())
    if plot is not None:
        worth.plot(plot, overwrite=overwrite)
    typer.echo(format_written(output, plot))
