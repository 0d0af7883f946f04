"""`ldps demo`: the inversion of a bundled synthetic case."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from ..core.files import check_replaceable
from .common import (
    Backend,
    Overwrite,
    Precision,
    Samples,
    Seed,
    Threads,
    describe_hardware,
    load_engine,
    show_progress,
)


def run_demo(
    output_directory: Annotated[
        Path,
        Option("--output", "-o", metavar="DIRECTORY", help="Directory for demo.png and demo.nc."),
    ] = Path(),
    samples: Samples = 32,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    threads: Threads = None,
    backend: Backend = "auto",
    precision: Precision = "auto",
) -> None:
    """Recover a known 128 × 128 field from 128 noisy heads, and draw it."""
    from ..demo import MODEL, demo_case
    from ..results.metrics import compute_relative_error

    figure_path, result_path = output_directory / "demo.png", output_directory / "demo.nc"
    check_replaceable(figure_path, "figure", overwrite)
    check_replaceable(result_path, "result", overwrite)
    truth, wells = demo_case()
    engine = load_engine(MODEL, backend, precision, threads)
    with show_progress("Sampling") as progress:
        post = engine.invert(wells, samples=samples, seed=seed, progress=progress)
    post.save(result_path, overwrite=overwrite)
    post.plot(truth, figure_path, overwrite=overwrite)
    error = compute_relative_error(post.mean, truth)
    typer.echo(post.summary())
    typer.echo(f"Error of the mean: {error:.1%} of the true ln K (relative L2)")
    typer.echo(
        f"Time: {1000 * post.seconds / samples:,.0f} ms a sample on {describe_hardware(engine)}"
    )
    typer.echo(f"Wrote {figure_path} and {result_path}")
