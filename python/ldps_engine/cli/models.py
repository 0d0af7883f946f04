"""Commands that inspect or compile a model, and that locate the C library."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ..errors import InputError
from .common import (
    MODEL_HELP,
    Backend,
    Overwrite,
    Precision,
    Threads,
    describe_hardware,
    load_engine,
)


def print_model_info(model: Annotated[str, Argument(help=MODEL_HELP)]) -> None:
    """Describe a model, and check that this machine can run it."""
    from ..model.archive import Model
    from .model_info import describe_model

    loaded_model = Model.load(model)
    rows = describe_model(loaded_model)
    engine = load_engine(loaded_model, "auto", "auto", None)
    cost = ", ".join(f"{name} {flops / 1e9:.3g}" for name, flops in engine.flops.items())
    rows |= {"GFLOP": f"{cost} (forward and VJP)", "Runs on": describe_hardware(engine)}
    for key, text in rows.items():
        typer.echo(f"{key:<12}{text}".replace("\n", "\n" + " " * 12))


def profile_model(
    model: Annotated[str, Argument(help=MODEL_HELP)],
    steps: Annotated[int, Option(help="Guided steps to average over.")] = 20,
    threads: Threads = None,
    backend: Backend = "auto",
    precision: Precision = "auto",
) -> None:
    """Time each kernel of a guided step of one sample."""
    from .profiling import format_profile

    engine = load_engine(model, backend, precision, threads)
    typer.echo(f"{format_profile(engine, steps)} on {describe_hardware(engine)}")


def compile_for_target(
    model: Annotated[str, Argument(help=MODEL_HELP)],
    output: Annotated[
        str, Option("--output", "-o", metavar="PATH", help="A file for a plan, else a directory.")
    ],
    target: Annotated[
        str, Option(help="plan: for the C library. onnx: graphs. tensorrt: engines for this GPU.")
    ] = "plan",
    precision: Annotated[str, Option(help="For TensorRT engines: fp32, fp16 or bf16.")] = "fp32",
    overwrite: Overwrite = False,
) -> None:
    """Compile a model for the C library or for another runtime."""
    from .compile_targets import compile_model

    compile_model(model, target, output, precision, overwrite)
    typer.echo(f"Wrote {output}")


def print_library_directory(
    cmake_dir: Annotated[bool, Option("--cmake-dir", help="For CMake's -Dldps_DIR=.")] = False,
    pkg_config_dir: Annotated[
        bool, Option("--pkg-config-dir", help="For PKG_CONFIG_PATH.")
    ] = False,
    include_dir: Annotated[
        bool, Option("--include-dir", help="Directory of ldps.h and the Fortran modules.")
    ] = False,
    lib_dir: Annotated[bool, Option("--lib-dir", help="Directory of libldps.")] = False,
) -> None:
    """Print where one part of the C and Fortran library is installed."""
    from .. import _runtime

    directories = {
        "lib/cmake/ldps": cmake_dir,
        "lib/pkgconfig": pkg_config_dir,
        "include": include_dir,
        "lib": lib_dir,
    }
    selected = [directory for directory, is_selected in directories.items() if is_selected]
    if len(selected) != 1:
        raise InputError("give one of --cmake-dir, --pkg-config-dir, --include-dir and --lib-dir")
    # Beside the extension module: an editable installation keeps its Python files elsewhere.
    typer.echo(Path(_runtime.__file__).resolve().with_name("native") / selected[0])
