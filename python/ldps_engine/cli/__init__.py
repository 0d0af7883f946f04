"""The `ldps` command. Each command imports what it needs, so that the others start quickly."""

import io
import sys
from collections.abc import Callable
from typing import Annotated, Any, NoReturn

import typer
from typer import Option
from typer.core import TyperGroup

from ..core.version import __version__
from ..errors import LdpsError
from . import batch, data_worth, demo, export, forecast, invert, models, pack, site
from .garbage_collection import defer_garbage_collection


class _CommandGroup(TyperGroup):
    """Reports each user error as one message, without a traceback."""

    def invoke(self, ctx: Any) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # not every locale can encode χ²
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with defer_garbage_collection():
                return super().invoke(ctx)
        except LdpsError as error:
            _exit_with_message(f"error: {error}", 1)
        except MemoryError:
            _exit_with_message("error: out of memory", 1)
        except KeyboardInterrupt:
            _exit_with_message("interrupted", 130)


def _exit_with_message(message: str, status: int) -> NoReturn:
    typer.echo(message, err=True)
    raise typer.Exit(status)


app = typer.Typer(
    cls=_CommandGroup,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"ldps-engine {__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Posterior ensembles of conductivity fields from well data, by latent diffusion."""


_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": demo.run_demo,
    "invert": invert.invert_table,
    "batch": batch.invert_tables,
    "train": site.train_model,
    "calibrate": site.calibrate_guidance,
    "verify": site.verify_result,
    "forecast": forecast.forecast_result,
    "data-worth": data_worth.rank_candidates,
    "export": export.export_result,
    "info": models.print_model_info,
    "profile": models.profile_model,
    "pack": pack.pack_model,
    "compile": models.compile_for_target,
    "config": models.print_library_directory,
}
for _name, _function in _COMMANDS.items():
    app.command(_name)(_function)
