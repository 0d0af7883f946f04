"""`ldps pack`: a model file from a user's ONNX graphs."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from ..core.files import check_replaceable
from .common import ModelOutput, Overwrite, Threads


def pack_model(
    denoiser: Annotated[
        Path, Option(help="ONNX graph: (z, t) to ε, or as --prediction-type says.")
    ],
    surrogate: Annotated[Path, Option(help="ONNX graph: ln K to the state.")],
    output: ModelOutput,
    decoder: Annotated[
        Path | None, Option(help="ONNX graph: z to ln K. Without one, z is ln K.")
    ] = None,
    name: Annotated[str | None, Option(help="The model's name.", show_default="the file's")] = None,
    size: Annotated[tuple[float, float], Option(help="The domain's width and height.")] = (1, 1),
    origin: Annotated[tuple[float, float], Option(help="Outer corner of cell [0, 0].")] = (0, 0),
    rotation: Annotated[float, Option(help="Degrees anticlockwise about the origin.")] = 0,
    units: Annotated[str, Option(help="Units of length.")] = "1",
    outputs: Annotated[
        str | None, Option(help="Names of the surrogate's outputs in order, with commas between.")
    ] = None,
    output_units: Annotated[
        str | None,
        Option(
            help="Units of the outputs: one for all, or one for each, with commas between.",
            show_default="--units for an output named head",
        ),
    ] = None,
    k_units: Annotated[str, Option(help="Units of K before the transform, such as m/d.")] = "1",
    natural_zero: Annotated[
        bool, Option(help="Whether 0 is the natural origin of heads, as relative noise needs.")
    ] = True,
    crs: Annotated[
        str | None, Option(help="Coordinate reference system of the origin, such as EPSG:32614.")
    ] = None,
    mask: Annotated[
        Path | None,
        Option(help="Array (layers, ny, nx) that is 1 at active cells and 0 elsewhere."),
    ] = None,
    transform: Annotated[
        Literal["ln", "log10", "linear"], Option(help="The field is this function of K.")
    ] = "ln",
    prediction_type: Annotated[
        Literal["epsilon", "v", "sample", "edm"],
        Option(help="What the denoiser returns: ε, v, the clean latent, or that from (x, σ)."),
    ] = "epsilon",
    schedule: Annotated[
        str | None,
        Option(
            help="The denoiser's noise schedule: linear, scaled-linear, cosine or karras.",
            show_default="linear, if the denoiser confirms it; karras for edm",
        ),
    ] = None,
    timesteps: Annotated[
        int | None, Option(help="Steps of that schedule.", show_default="1000")
    ] = None,
    beta: Annotated[
        tuple[float, float] | None,
        Option(help="First and last β of a linear schedule.", show_default="0.0001, 0.02"),
    ] = None,
    alpha_bar: Annotated[
        Path | None, Option(help="Any other schedule: ᾱ as text, one number a line.")
    ] = None,
    latents: Annotated[
        Path | None, Option(help="Samples (n, C, h, w) of the prior's latents, as .npy or .npz.")
    ] = None,
    guidance: Annotated[
        tuple[float, float, float] | None,
        Option(help="ζ_max, ζ_min and c of the paper's sampler.", show_default="the paper's"),
    ] = None,
    check: Annotated[
        bool, Option(help="Test the denoiser and fit its prior. Skip to time untrained weights.")
    ] = True,
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Make a model file from your own ONNX graphs."""
    from ..model.manifest import Guidance
    from ..pack import pack
    from ..pack.graphs import list_weight_files
    from ..pack.schedules import select_schedule

    graphs = [path for path in (denoiser, decoder, surrogate) if path]
    weights = [file for path in graphs for file in list_weight_files(path)]
    array_files = [path for path in (alpha_bar, mask, latents) if path]
    check_replaceable(output, "model", overwrite, [*graphs, *weights, *array_files])
    model = pack(
        denoiser,
        decoder,
        surrogate,
        name=name or Path(output).stem,
        size=size,
        origin=origin,
        rotation=rotation,
        units=units,
        crs=crs,
        mask=mask,
        transform=transform,
        outputs=_split_list(outputs),
        output_units=_split_list(output_units),
        k_units=k_units,
        natural_zero=natural_zero,
        prediction_type=prediction_type,
        alpha_bar=select_schedule(schedule, timesteps, beta, alpha_bar),
        timesteps=timesteps,
        latents=latents,
        guidance=Guidance(*guidance or ()),
        check=check,
        threads=threads,
    )
    model.save(output, overwrite=overwrite)
    typer.echo(f"Wrote {output}")


def _split_list(text: str | None) -> list[str] | None:
    return None if text is None else [item.strip() for item in text.split(",")]
