"""`ldps export`: a result in another program's format."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from ..core.files import check_writable
from ..core.text import format_count
from .common import Overwrite, print_warnings


def export_result(
    result: Annotated[Path, Argument(help="A NetCDF file from ldps invert.")],
    to: Annotated[
        str,
        Option(
            help="modflow: input files. pest: a PEST++ ensemble. grdecl: Eclipse. geotiff: maps. "
            "vtk: ParaView."
        ),
    ],
    output: Annotated[
        str,
        Option(
            "--output",
            "-o",
            metavar="PATH",
            help="A CSV file for pest, else a directory. For maps, also one .tif or .vtu file.",
        ),
    ],
    units: Annotated[
        str | None, Option(help="Units of K, such as m/d.", show_default="the simulator's")
    ] = None,
    names: Annotated[
        str | None, Option(help="Pattern of PEST++ parameter names: k_{layer}_{row}_{column}.")
    ] = None,
    template: Annotated[
        list[Path] | None,
        Option(help="pyEMU's template file that names a layer's parameters; one for each layer."),
    ] = None,
    keyword: Annotated[str, Option(help="The GRDECL keyword.")] = "PERMX",
    first_row: Annotated[
        Literal["north", "south"] | None,
        Option(help="The side at which rows start.", show_default="north; south for grdecl"),
    ] = None,
    quantile: Annotated[
        list[float] | None,
        Option(help="A level to map; repeat it.", show_default="0.05, 0.5 and 0.95"),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write the members' K and parameters for a simulator, or maps of their statistics."""
    from ..results.export import describe_modflow_changes
    from ..results.posterior import Posterior

    if Path(output).is_file():
        check_writable(output, [result])
    post = Posterior.load(result)
    paths = post.export(
        output,
        to,
        units,
        names,
        keyword,
        first_row,
        templates=template or (),
        quantiles=quantile or None,
        overwrite=overwrite,
    )
    print_warnings(post.warnings)
    typer.echo(f"Wrote {output} ({format_count(len(paths), 'file')})")
    if to == "modflow":
        typer.echo("\n".join(describe_modflow_changes(post, output)))
