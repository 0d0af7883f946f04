"""Training, validation and test sets. Field i of a set depends on (seed, set, i) alone."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, get_args

import numpy as np
import torch
from rich.progress import Progress, TaskID
from scipy.ndimage import gaussian_filter
from torch import Tensor

from ldps_engine.errors import InputError
from ldps_engine.model.grids import Grid
from ldps_engine.model.layout import ParameterValues
from ldps_engine.model.manifest import Field

from .config import Config
from .config.site import Site
from .core.progress import make_progress_bar
from .core.workspace import Workspace
from .priors import Split
from .priors.base import FLIP_X, FLIP_Y, LN_K, TRANSPOSE, Array, BasePrior, FieldSampler, Mask
from .runs import run_all
from .simulators.pairs import Pairs
from .simulators.run_results import Runs, join_runs

MAX_CHUNK_VALUES = 2**26  # in the states of the runs that are in memory before compression
MIN_CHUNK_RUNS = 64  # enough to detect a broken simulator, and to occupy the workers
BLUR_STD_RANGE = 0.4, 4.0  # range of a blur's standard deviation, drawn log-uniformly
BLOB_WIDTH_RANGE = (
    1 / 16,
    1 / 4,
)  # likewise of a splice's smoothing, as a fraction of the grid's side


def draw_fields(
    prior: BasePrior,
    grid: Grid,
    seed: int,
    split: Split,
    indices: Sequence[int],
    blurred: float = 0.0,
    unknown: Field = LN_K,
    mask: Mask = None,
    spliced: float = 0.0,
) -> Tensor:
    """Draw the fields with these `indices` in `split`, as (n, layers, ny, nx).

    `blurred` is the fraction that is blurred, as a decoder's output is, and `spliced` the fraction
    that is passed through `splice_fields`.
    """
    draw = prior.create_sampler(grid, unknown, split, mask)
    return _draw_from_sampler(draw, grid, seed, split, indices, blurred, spliced)


def _draw_from_sampler(
    draw: FieldSampler,
    grid: Grid,
    seed: int,
    split: Split,
    indices: Sequence[int],
    blurred: float,
    spliced: float,
) -> Tensor:
    fields = torch.empty(len(indices), *grid.shape)
    for row, index in enumerate(indices):
        rng = np.random.default_rng([seed, get_args(Split).index(split), index])
        values = draw(rng, index)
        if spliced and rng.random() < spliced:
            values = splice_fields(values, draw(rng, index + 1), rng)
        field = torch.from_numpy(values).float()
        if rng.random() < blurred:
            field = blur_fields(field, np.exp(rng.uniform(*np.log(BLUR_STD_RANGE))))
        fields[row] = field
    return fields


def blur_fields(fields: Tensor, std_cells: float) -> Tensor:
    """Apply a Gaussian filter whose standard deviation is `std_cells` to each layer of `fields`."""
    if not std_cells:
        return fields
    return torch.from_numpy(gaussian_filter(fields.numpy(), std_cells, axes=(-2, -1)))


def splice_fields(field: Array, other: Array, rng: np.random.Generator) -> Array:
    """Return `field` with blobs of `other` in up to half of its cells.

    This cuts and joins facies bodies. A surrogate that is trained on unbroken channels only
    predicts flow through a broken one, and the sampler exploits that error.
    """
    width, centres = np.exp(rng.uniform(*np.log(BLOB_WIDTH_RANGE))), np.linspace(0, 1, 32)
    rows, columns = (
        np.exp(-(((np.linspace(0, 1, side)[:, None] - centres) / width) ** 2) / 2)
        for side in field.shape[1:]
    )
    smooth_noise = rows @ rng.standard_normal((len(centres), len(centres))) @ columns.T
    return np.where(smooth_noise > np.quantile(smooth_noise, rng.uniform(0.5, 0.95)), other, field)


def prior_fields(
    config: Config,
    split: Split,
    count: int | None = None,
    blurred: float = 0.0,
    spliced: float = 0.0,
    rows: slice = slice(None),
) -> Tensor:
    """Draw fields from the prior of a configuration. Equal arguments give equal fields.

    Args:
        config: The result of `load_config`.
        split: "train", "validation" or "test".
        count: The number of fields. The default is the split's size in the `[data]` table.
            A finite prior may have fewer.
        blurred: The fraction of the fields to blur.
        spliced: The fraction of the fields to splice with another.
        rows: Selects a part of the `count` fields; the others are not drawn.

    Returns:
        A float32 tensor (n, layers, ny, nx), in the transform and units of `config.field`. On an
        unstructured grid it is (n, layers, 1, cells).

    Raises:
        InputError: If a file of the prior has changed since `config` was loaded.
    """
    site, indices = config.site, _list_indices(config, split, count)[rows]
    if site.prior.is_on_cells() and not (blurred or spliced):
        draw = site.cell_prior.create_sampler(split)
        fields = _draw_from_sampler(draw, site.grid, site.seed, split, indices, 0, 0)
        site.check_prior_unchanged()
        return fields
    return convert_to_cells(site, draw_raster_fields(config, split, count, blurred, spliced, rows))


def draw_raster_fields(
    config: Config,
    split: Split,
    count: int | None = None,
    blurred: float = 0.0,
    spliced: float = 0.0,
    rows: slice = slice(None),
) -> Tensor:
    """Return the fields of `prior_fields` on the raster, as the prior's networks learn them."""
    site, indices = config.site, _list_indices(config, split, count)[rows]
    draw = site.cell_prior.create_sampler(split, on_raster=True)
    fields = _draw_from_sampler(draw, site.raster.grid, site.seed, split, indices, blurred, spliced)
    site.check_prior_unchanged()
    return fields


def convert_to_cells(site: Site, raster_fields: Tensor) -> Tensor:
    return torch.from_numpy(site.cell_prior.to_cells(raster_fields.numpy())).float()


def draw_parameters(site: Site, split: Split, indices: Sequence[int]) -> ParameterValues:
    """Draw the parameters that accompany the fields with these `indices` in `split`."""
    return {
        prior.parameter.name: prior.draw_values(site.seed, split, indices)
        for prior in site.parameter_priors
    }


def _list_indices(config: Config, split: Split, count: int | None) -> range:
    count = count or (config.data.fields if split == "train" else getattr(config.data, split))
    return range(config.site.count_available_fields(split, count))


class SimulatedPairs(NamedTuple):
    """The usable (input, state) pairs of a split, with zero in the states' inactive cells."""

    fields: Tensor
    states: Tensor
    run_count: int  # includes the unusable runs
    summary: str
    parameters: ParameterValues
    theta: Tensor  # the fields and the parameters, as the surrogate takes them
    unusable_theta: Tensor  # of the runs that were dry or failed


def simulate_pairs(
    config: Config,
    workspace: Workspace,
    split: Split,
    draw_extra_fields: Callable[[int], Tensor] | None = None,
    *,
    spliced: bool = False,
    compress: Callable[[Tensor], Tensor] | None = None,
) -> SimulatedPairs:
    """Run the simulator on the fields of `split`. Runs are cached, so an interrupted call resumes.

    If a finite prior has too few fields, `draw_extra_fields(count)` supplies the remainder.
    The validation and test splits use the prior's fields unchanged, or all spliced if `spliced`.
    `compress` is applied to chunks of the states, so that all of them are never in memory.
    """
    site, is_training = config.site, split == "train"
    count = config.surrogate.runs if is_training else getattr(config.data, split)
    if isinstance(site.source, Pairs):
        pair_fields, pair_runs = site.source.select_split(split, count)
        fields, parameters = torch.from_numpy(pair_fields).float(), {}
        chunks: Iterable[Runs] = [pair_runs]
    else:
        stage = config.surrogate
        fractions = (stage.blurred, stage.spliced) if is_training else (0.0, float(spliced))
        fields = prior_fields(config, split, count, *fractions)
        if draw_extra_fields and len(fields) < count:
            fields = torch.cat([fields, draw_extra_fields(count - len(fields))])
        parameters = draw_parameters(site, split, range(len(fields)))
        chunks = _iter_runs(site, workspace, split, fields, parameters)
    parts = []
    for chunk in chunks:
        usable_states = torch.from_numpy(chunk.states[chunk.ok]).nan_to_num_(0)
        # Without its states, a chunk still has its outcomes.
        outcomes = dataclasses.replace(chunk, states=np.empty((len(chunk.states), 0), np.float32))
        parts.append((compress(usable_states) if compress else usable_states, outcomes))
    runs = join_runs([outcomes for _, outcomes in parts])
    if runs.ok.sum() < 2:
        raise InputError(
            f"the {split} set has too few pairs; expected at least 2: {runs.summary()}"
        )
    states = torch.cat([part for part, _ in parts])
    if split == "validation":
        site.check_outputs_vary(states)
    theta = fields
    if parameters:
        theta = torch.from_numpy(site.parameter_layout.join(fields.numpy(), parameters))
    is_usable = torch.from_numpy(runs.ok)
    unusable_theta = theta[~is_usable]
    if not runs.ok.all():
        fields = fields[is_usable]
        theta = theta[is_usable] if parameters else fields
        parameters = {name: values[runs.ok] for name, values in parameters.items()}
    return SimulatedPairs(
        fields, states, len(runs.ok), runs.summary(), parameters, theta, unusable_theta
    )


def _iter_runs(
    site: Site, workspace: Workspace, split: Split, fields: Tensor, parameters: ParameterValues
) -> Iterator[Runs]:
    """Yield the runs of `fields` in order, in chunks of at most `MAX_CHUNK_VALUES` values."""
    source = site.source
    chunk_size = max(MAX_CHUNK_VALUES // site.state_layout.size, MIN_CHUNK_RUNS)
    with make_progress_bar(transient=True) as progress:
        task = progress.add_task("simulator", total=len(fields), note=split)
        for start in range(0, len(fields), chunk_size):
            rows = slice(start, start + chunk_size)
            yield run_all(
                source,
                fields[rows].numpy(),
                workspace.directory,
                parameters={name: values[rows] for name, values in parameters.items()},
                workers=workspace.workers,
                cluster=workspace.cluster,
                progress=partial(_report_progress, progress, task, start),
                validate=source not in workspace.validated_simulators,
            )
            workspace.validated_simulators.add(source)


def _report_progress(progress: Progress, task: TaskID, start: int, finished_count: int) -> None:
    progress.update(task, completed=start + finished_count)


def apply_symmetry(fields: Tensor, symmetry: int) -> Tensor:
    """Flip and transpose `fields` as the bits of `symmetry` specify."""
    flipped = fields.flip([axis for bit, axis in ((FLIP_X, -1), (FLIP_Y, -2)) if symmetry & bit])
    return flipped.mT.contiguous() if symmetry & TRANSPOSE else flipped


def draw_batch(
    sets: Iterable[Tensor], size: int, symmetries: Sequence[int], generator: torch.Generator
) -> list[Tensor]:
    """Return the same `size` random rows of each of `sets`, under one of `symmetries`."""
    sets = list(sets)
    rows = torch.randint(len(sets[0]), (size,), generator=generator)
    symmetry = symmetries[int(torch.randint(len(symmetries), (), generator=generator))]
    return [apply_symmetry(fields[rows], symmetry) for fields in sets]


def blend_batches(
    batches: list[Tensor], fraction: float, mean: float, generator: torch.Generator
) -> list[Tensor]:
    """Replace a `fraction` of each batch by the same random combinations of its rows.

    The sampler's intermediate states are such combinations, so the decoder is trained on them.
    """
    size = len(batches[0])
    count = round(fraction * size)
    if not count:
        return batches
    weights = torch.randn(count, size, generator=generator) / size**0.5
    weights *= torch.rand(count, 1, generator=generator)
    # Add a random part of the row itself, so that blends range from nearly clean to fully Gaussian.
    weights[:, :count] += torch.diag(torch.rand(count, generator=generator))
    return [
        torch.cat([mean + torch.tensordot(weights, batch - mean, 1), batch[count:]])
        for batch in batches
    ]
