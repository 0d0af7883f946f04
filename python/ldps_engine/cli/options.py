"""Options and checks that `ldps invert`, `ldps forecast` and `ldps data-worth` share."""

from pathlib import Path
from typing import Annotated

from typer import Option

from ..errors import InputError

_NON_NETCDF_SUFFIXES = {".csv", ".tsv", ".txt", ".xlsx", ".png", ".pdf", ".ldps"}

FigurePath = Annotated[
    str | None, Option(metavar="FILE", help="Also draw a figure: .png, .pdf or .svg.")
]
Scenario = Annotated[
    str | None, Option(metavar="DIR", help="A changed copy of the simulation, to run in its place.")
]
CacheDirectory = Annotated[
    str | None,
    Option(metavar="DIR", help="Where runs are stored.", show_default="site.work for site.toml"),
]


def check_netcdf_name(output: str, overwrite: bool) -> None:
    """Reject an `output` whose suffix names another format, unless `overwrite`."""
    if Path(output).suffix.lower() in _NON_NETCDF_SUFFIXES and not overwrite:
        raise InputError(
            f"cannot write {output}: the result is NetCDF, so end its name in .nc, "
            "or pass --overwrite"
        )


def check_site_options(site: Path | None, **options: object) -> None:
    """Reject any of `options` that is given without `site`."""
    for name, value in options.items():
        if site is None and value is not None:
            raise InputError(f"--{name.replace('_', '-')} needs --site")


def format_written(output: str, plot: str | None) -> str:
    return f"Wrote {output}" + (f" and {plot}" if plot else "")
