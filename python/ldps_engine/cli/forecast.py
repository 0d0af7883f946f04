"""`ldps forecast`: a posterior and its prior in the simulation or in a scenario."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from ..core.extras import require_extra
from ..core.files import check_figure_path, check_replaceable, check_writable
from .common import ClusterAddress, Overwrite, connect_cluster, show_progress
from .inversion import Decimal, FirstLayer
from .options import CacheDirectory, FigurePath, Scenario, check_netcdf_name, format_written
from .site import ResultPath, Workers


def forecast_result(
    result: ResultPath,
    site: Annotated[Path, Option(help="The TOML file with the simulator and the prior.")],
    scenario: Scenario = None,
    forecast: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="An output or OBS name; repeat it.", show_default="all"),
    ] = None,
    wells: Annotated[
        str | None, Option(metavar="FILE", help="A table of positions at which to read heads.")
    ] = None,
    time: Annotated[
        list[str] | None,
        Option(
            "--time",
            metavar="TIME",
            help="A simulation time or a date; repeat it.",
            show_default="each series' own",
        ),
    ] = None,
    level: Annotated[float, Option(help="The probability of the intervals.")] = 0.9,
    prior_samples: Annotated[
        int | None,
        Option(min=0, help="Samples of the prior.", show_default="the posterior's count"),
    ] = None,
    output: Annotated[
        str, Option("--output", "-o", metavar="FILE", help="NetCDF file to write.")
    ] = "forecast.nc",
    plot: FigurePath = None,
    decimal: Decimal = None,
    first_layer: FirstLayer = None,
    cache: CacheDirectory = None,
    workers: Workers = None,
    cluster: ClusterAddress = None,
    overwrite: Overwrite = False,
) -> None:
    """Run a result's samples, and the prior's, in the simulator, and give intervals."""
    from ..observations.positions import read_positions
    from ..results.posterior import Posterior

    inputs = [result, site, *map(Path, filter(None, [wells]))]
    check_replaceable(output, "forecast", overwrite, inputs)
    check_netcdf_name(output, overwrite)
    if plot is not None:
        check_figure_path(plot, overwrite, [*inputs, output])
    post = Posterior.load(result)
    positions = None
    if wells is not None:
        positions = read_positions(wells, decimal=decimal, first_layer=first_layer)
    with require_extra("forecasting", "simulators"), connect_cluster(cluster) as client:
        from ldps_export.forecast import Forecaster

        forecaster = Forecaster(
            post, site, forecast or (), scenario, positions, time or (), cache, workers
        )
        for path in filter(None, (output, plot)):
            check_writable(path, forecaster.input_files)
        prior_count = len(post.samples) if prior_samples is None else prior_samples
        with show_progress("Simulating", len(post.samples) + prior_count) as progress:
            forecaster.runner.cluster, forecaster.runner.progress = client, progress
            values = forecaster.run_ensembles(prior_count, level)
    values.save(output, overwrite=overwrite)
    typer.echo(values.summary())
    if plot is not None:
        values.plot(plot, overwrite=overwrite)
    typer.echo(format_written(output, plot))
