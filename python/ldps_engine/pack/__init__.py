"""Builds a model from external ONNX graphs, without training data or PyTorch.

See docs/how-to/pack.md.
"""

import itertools
from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ..compiler.driver import compile_network
from ..core import arguments
from ..core.files import PathLike
from ..core.version import __version__
from ..errors import InputError
from ..model.archive import Model
from ..model.grids import Grid
from ..model.manifest import Field, Guidance, Manifest, Output
from ..model.validation import check_schedule
from .denoiser import Denoiser
from .denoiser_check import check_denoiser
from .gaussian_fit import fit_latents, fit_prior
from .graphs import GraphSource, compute_check_values, import_chain, import_graph, load_graph
from .inputs import load_latents, load_mask, validate_crs
from .prediction_types import PREDICTION_TYPES, PredictionType, convert_to_epsilon
from .schedules import build_default_schedule, build_linear_schedule, build_schedule

__all__ = ["build_linear_schedule", "build_schedule", "pack"]


def pack(
    denoiser: GraphSource,
    decoder: GraphSource | None,
    surrogate: GraphSource,
    *,
    name: str = "packed",
    size: tuple[float, float] = (1.0, 1.0),
    origin: tuple[float, float] = (0.0, 0.0),
    rotation: float = 0.0,
    units: str = "1",
    crs: str | None = None,
    mask: ArrayLike | PathLike | None = None,
    transform: Literal["ln", "log10", "linear"] = "ln",
    outputs: Sequence[str] | None = None,
    output_units: str | Sequence[str] | None = None,
    k_units: str = "1",
    natural_zero: bool = True,
    prediction_type: PredictionType = "epsilon",
    alpha_bar: ArrayLike | None = None,
    timesteps: int | None = None,
    latents: ArrayLike | PathLike | None = None,
    guidance: Guidance | None = None,
    check: bool = True,
    threads: int | None = None,
) -> Model:
    """Build a model from ONNX graphs, with check values and a Gaussian fit of the prior.

    Each graph is the path of an ONNX file, or a serialized ONNX model.

    Args:
        denoiser: The graph from a noisy latent and its step to the `prediction_type` target.
        decoder: The graph from a latent to the field, or None if the latent is the field.
        surrogate: The graph from the field to the outputs, on the same grid.
        name: The model's name.
        size: The width and the height of the domain.
        origin: The world coordinates of the outer corner of cell [0, 0].
        rotation: The grid's angle in degrees, anticlockwise about `origin`.
        units: The unit of length; "1" if undeclared.
        crs: The coordinate reference system, such as "EPSG:32614".
        mask: An array (layers, ny, nx), or its file: positive at active cells and 0 elsewhere.
        transform: The function of K that the field is.
        outputs: The names of the outputs, which divide the surrogate's channels equally.
        output_units: The units of all outputs, or of each. Default: `units` for an output named
            "head", and undeclared for any other.
        k_units: The units of K before the transform, such as "m/d"; "1" if undeclared.
        natural_zero: Whether an output of 0 has a physical meaning, as relative noise requires.
        prediction_type: What the denoiser returns: "epsilon", "v", "sample" or "edm".
        alpha_bar: The denoiser's noise schedule. Default: `build_schedule("linear")`, which the
            denoiser must confirm, or `build_schedule("karras")` for "edm".
        timesteps: The number of steps of the default schedule. Default: 1000.
        latents: Samples (n, C, h, w) of the prior, such as the training set, or their file.
        guidance: The step size constants of the paper's sampler. Default: the paper's.
        check: Whether to test the denoiser against `prediction_type` and `alpha_bar`. If false,
            the model stores a Gaussian fit only if there are `latents`.
        threads: The number of CPU threads. Default: the cores that the process may use.

    Returns:
        The model, which `Model.save` writes to a file.

    Raises:
        InputError: An option is invalid, or `latents` are not on the scale of the prior.
        ModelError: A graph is unreadable or unsupported, the graphs' shapes do not match, or the
            denoiser fails the check.
    """
    if not all(0 < length < np.inf for length in size):
        raise InputError(f"size (the domain's width and height) must be positive, not {size}")
    if not np.isfinite([*origin, rotation]).all():
        raise InputError(f"the origin and rotation must be finite, not {origin} and {rotation}")
    arguments.parse_choice("prediction_type", prediction_type, PREDICTION_TYPES)
    arguments.parse_choice("transform", transform, ("ln", "log10", "linear"))
    thread_count = arguments.resolve_thread_count(threads)
    crs = None if crs is None else validate_crs(crs, units)
    if alpha_bar is None:
        schedule = build_default_schedule(prediction_type, timesteps)
    else:
        schedule = np.array(alpha_bar, dtype=np.float64)
    check_schedule(schedule)
    if timesteps not in (None, len(schedule)):
        raise InputError(f"timesteps is {timesteps}, but alpha_bar has {len(schedule)} steps")
    sources = {"denoiser": denoiser, "decoder": decoder, "surrogate": surrogate}
    graphs = {
        role: load_graph(role, source) for role, source in sources.items() if source is not None
    }

    networks = import_chain(graphs, len(schedule))
    original_denoiser = graphs["denoiser"]
    if prediction_type != "epsilon":
        graphs["denoiser"] = convert_to_epsilon(original_denoiser, prediction_type, schedule)
        networks["denoiser"] = import_graph("denoiser", graphs, steps=len(schedule))
    _, channels, height, width = networks["denoiser"].x.shape
    _, layers, ny, nx = networks["surrogate"].x.shape
    channel_count = networks["surrogate"].y.shape[1]
    grid = Grid(nx, ny, size[0] / nx, size[1] / ny, layers, origin, rotation, units, crs)
    manifest = Manifest(
        name=name,
        grid=grid,
        latent=(channels, height, width),
        unknown=Field(transform, k_units),
        outputs=_build_outputs(outputs, output_units, channel_count, grid, natural_zero),
        guidance=guidance or Guidance(),
        provenance={"made_by": f"ldps pack {__version__}", "prediction_type": prediction_type},
    )
    arrays: dict[str, np.ndarray] = {"alpha_bar": schedule}
    arrays |= compute_check_values(networks, len(schedule))
    if mask is not None:
        arrays["mask"] = load_mask(mask, manifest.grid.shape)
    samples = None if latents is None else load_latents(latents, manifest.latent)
    Model(manifest, graphs, arrays)  # rejects invalid options before the slow check and fit

    if check:
        compiled = Denoiser(compile_network(networks["denoiser"]), schedule, thread_count)
        check_denoiser(
            compiled,
            original_denoiser,
            prediction_type,
            schedule,
            samples,
            is_schedule_stated=alpha_bar is not None,
        )
        arrays |= fit_prior(compiled, samples).to_arrays()
    elif samples is not None:
        arrays |= fit_latents(samples).to_arrays()
    return Model(manifest, graphs, arrays)


def _build_outputs(
    names: Sequence[str] | None,
    units: str | Sequence[str] | None,
    channel_count: int,
    grid: Grid,
    natural_zero: bool,
) -> tuple[Output, ...]:
    """Divide the surrogate's `channel_count` channels equally among the outputs in `names`."""
    if names is None:
        count = channel_count if channel_count % grid.layers else channel_count // grid.layers
        names = ["head"] if count == 1 else [str(index) for index in range(count)]
    if not names or channel_count % len(names):
        raise InputError(
            f"outputs has {len(names)} names; expected a divisor of the surrogate's "
            f"{channel_count} channels"
        )
    if units is None:
        units = [grid.units if name.casefold() == "head" else "1" for name in names]
    elif isinstance(units, str):
        units = [units]
    if len(units) not in (1, len(names)):
        raise InputError(
            f"output_units has {len(units)} entries; expected 1, or one for each of {list(names)}"
        )
    layer_count = channel_count // len(names)
    return tuple(
        Output(name, layer_count, text or "1", natural_zero)
        for name, text in zip(names, itertools.cycle(units))
    )
