"""Options and helpers that several commands share."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from ..core.text import format_count
from ..errors import ResultWarning

if TYPE_CHECKING:
    from ..engine import Engine

MODEL_HELP = "A shipped model's name, or a model file."
Samples = Annotated[int, Option(help="Number of samples in the ensemble.")]
Seed = Annotated[int, Option(help="Sample i depends on the seed and i alone.")]
Threads = Annotated[int | None, Option(help="CPU threads.", show_default="all cores")]
Backend = Annotated[str, Option(help="The backend that runs the networks; auto picks the fastest.")]
Precision = Annotated[
    str, Option(help="Floating-point precision; auto is the lowest that stays accurate.")
]
# Outputs are strings: Path would drop the final "/" that marks a directory.
ModelOutput = Annotated[str, Option("--output", "-o", metavar="FILE", help="Model file to write.")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace an existing file even if it is of another kind.")
]
ClusterAddress = Annotated[
    str | None,
    Option("--cluster", metavar="ADDRESS", help="A Dask scheduler, such as tcp://head-node:8786."),
]


def load_engine(
    model: Any, backend: str, precision: str, threads: int | None, isa: str | None = None
) -> "Engine":
    from ..engine import Engine

    return Engine(model, backend=backend, precision=precision, threads=threads, isa=isa)


def print_warnings(warnings: Iterable[ResultWarning], source: object = None) -> None:
    """Print each warning to standard error, after the name of its `source` if there is one."""
    prefix = "" if source is None else f"{source}: "
    for warning in warnings:
        typer.echo(f"{prefix}Warning: {warning.message}", err=True)


def connect_cluster(address: str | None) -> AbstractContextManager[Any]:
    """Return a context with a client of the scheduler at `address`, or None without one."""
    from ..core.cluster import open_client

    return nullcontext() if address is None else open_client(address)


def describe_hardware(engine: "Engine") -> str:
    details = [engine.isa, engine.precision, format_count(engine.threads, "thread")]
    return f"{engine.backend} ({', '.join(filter(None, details))})"


@contextmanager
def show_progress(title: str, total: int = 1) -> Iterator[Callable[[float], None] | None]:
    """Yield a callback that sets a progress bar, or None if standard error is not a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task(title, total=total)
        yield lambda completed: bar.update(task, completed=completed)
