"""Commands that need `ldps_export`: training, calibration and verification."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ..core.extras import require_extra
from ..core.files import check_replaceable
from .common import (
    MODEL_HELP,
    Backend,
    ClusterAddress,
    ModelOutput,
    Overwrite,
    Precision,
    Threads,
    connect_cluster,
    load_engine,
    print_warnings,
    show_progress,
)

ResultPath = Annotated[Path, Argument(help="A NetCDF file from ldps invert.")]
Workers = Annotated[
    int | None, Option(min=1, help="Simulator runs at a time.", show_default="one per core")
]


def train_model(
    config: Annotated[Path, Argument(help="A TOML file: grid, prior, simulator and networks.")],
    output: ModelOutput,
    workers: Workers = None,
    cluster: ClusterAddress = None,
    overwrite: Overwrite = False,
) -> None:
    """Build a model, and train any network that it needs. An interrupted run resumes."""
    check_replaceable(output, "model", overwrite, [config])
    with require_extra("training", "simulators"), connect_cluster(cluster) as client:
        import ldps_export

        ldps_export.train(
            config, Path(output), workers=workers, cluster=client, overwrite=overwrite
        )
    typer.echo(f"Wrote {output}")


def calibrate_guidance(
    model: Annotated[str, Argument(help=MODEL_HELP)],
    output: ModelOutput,
    wells: Annotated[
        list[int] | None, Option(help="Wells of each output; repeat it.", show_default="64 and 256")
    ] = None,
    noise: Annotated[
        list[float] | None, Option(help="Relative noise; repeat it.", show_default="0.01 and 0.1")
    ] = None,
    cases: Annotated[int, Option(help="Fields to recover, drawn from the model's prior.")] = 16,
    steps: Annotated[
        int | None, Option(help="Steps that the constants are to suit.", show_default="all")
    ] = None,
    seed: Annotated[int, Option(help="Random seed of the fields, wells and noise.")] = 0,
    threads: Threads = None,
    backend: Backend = "auto",
    precision: Precision = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Fit the paper's sampler's ζ_max, ζ_min and c, and write a copy of the model with them."""
    from ..core.arguments import resolve_thread_count
    from ..model.archive import resolve_model_path

    check_replaceable(output, "model", overwrite, [resolve_model_path(model)])
    workers = resolve_thread_count(threads)
    with require_extra("calibrating", "simulators"):
        from ldps_export.training.guidance import calibrate_model

    def print_errors(zeta: float, errors: dict[tuple[int, float], float]) -> None:
        entries = (f"{error:.3f} ({count}, {gamma:g})" for (count, gamma), error in errors.items())
        typer.echo(f"ζ = {zeta:<8.3g}error (wells, noise): {'  '.join(entries)}")

    engine = load_engine(model, backend, precision, 1)  # each case takes a thread
    print_warnings(engine.model.manifest.warnings)
    calibrated_model = calibrate_model(
        engine, wells or (), noise or (), cases, steps, seed, workers, print_errors
    )
    calibrated_model.save(output, overwrite=overwrite)
    guidance = calibrated_model.manifest.guidance
    typer.echo(
        f"ζ_max = {guidance.zeta_max:.3g}, ζ_min = {guidance.zeta_min:.3g}, c = {guidance.c:.3g}"
    )
    if steps is not None:
        typer.echo(f"They suit --sampler ldps --steps {steps}, and no other number of steps")
    typer.echo(f"Wrote {output}")


def verify_result(
    result: ResultPath,
    site: Annotated[Path, Option(help="The TOML file whose simulator reruns the members.")],
    members: Annotated[
        int | None, Option(min=1, help="Rerun only this many, from the first.", show_default="all")
    ] = None,
    output: Annotated[
        str | None, Option("--output", "-o", metavar="FILE", help="Also write the table as CSV.")
    ] = None,
    workers: Workers = None,
    cluster: ClusterAddress = None,
    overwrite: Overwrite = False,
) -> None:
    """Rerun members in the true simulator. The exit status is 1 if they fail its tests."""
    from ..results.posterior import Posterior

    with require_extra("verifying", "simulators"), connect_cluster(cluster) as client:
        from ldps_export.verify import load_site_simulator, verify

        post = Posterior.load(result)
        print_warnings(post.warnings)
        simulator = load_site_simulator(site, post)
        if output is not None:
            check_replaceable(output, "verification", overwrite, [result, site, *simulator.files])
        with show_progress("Simulating", members or len(post.samples)) as progress:
            verification = verify(
                post, simulator, members, workers=workers, cluster=client, progress=progress
            )
    typer.echo(verification.summary())
    if output is not None:
        verification.save(output)
        typer.echo(f"Wrote {output}")
    if not verification.passed:
        raise typer.Exit(1)
