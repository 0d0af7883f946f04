"""Options and settings that the benchmarks' command lines share."""

import sys
from typing import Annotated, Literal

from typer import Option, Typer

from ldps_engine import LdpsError

HeldOutSplit = Literal["test", "validation"]
CasesOption = Annotated[int, Option(min=1, help="Number of cases per table row.")]
SplitOption = Annotated[HeldOutSplit, Option(help="Tune on validation cases only.")]


def create_app() -> Typer:
    return Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )


def run_app(app: Typer) -> None:
    """Run `app`, and report an `LdpsError` without a traceback."""
    try:
        app()
    except LdpsError as error:
        sys.exit(f"error: {error}")
