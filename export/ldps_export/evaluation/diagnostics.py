"""Statistics for the training report: of prior samples, and of inversions of test fields."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ldps_engine.engine import Engine
from ldps_engine.errors import InputError, SamplingError
from ldps_engine.model.layout import ParameterValues
from ldps_engine.results.metrics import compute_coverage
from ldps_engine.results.posterior import Posterior

from ..config import Config
from ..config.site import Site
from ..core.progress import make_progress_bar
from .synthetic import draw_synthetic_wells

COVERAGE_LEVELS = 0.5, 0.6, 0.7, 0.8, 0.9  # probabilities of the central intervals
PRIOR_SAMPLE_COUNT = 128  # of the training fields and of the draws that the report compares
DEFAULT_RELATIVE_NOISE = 0.1  # of an output's pooled std, where `report.sigma` is not set

FloatArray = NDArray[np.floating]


class Cases(Protocol):
    """Draws from the prior with their states, as NumPy arrays or PyTorch tensors."""

    @property
    def fields(self) -> Any: ...

    @property
    def states(self) -> Any: ...

    @property
    def parameters(self) -> ParameterValues: ...


class InversionScore(NamedTuple):
    """The accuracy of one inversion whose true field is known."""

    coverage: list[float]  # at each of COVERAGE_LEVELS
    chi2: float  # median χ²/N of the members
    posterior_mse: float  # mean squared error of the posterior mean
    prior_mse: float  # mean squared error of the prior mean
    parameter_coverage: dict[str, list[float]]  # by name, at each of COVERAGE_LEVELS


def compute_pooled_std(values: FloatArray) -> float:
    """Return the rms deviation of `values` (n, cells) from each cell's mean."""
    return float(np.sqrt(values.var(axis=0, ddof=1, dtype=float).mean()))


def compute_roughness(site: Site, fields: FloatArray) -> float:
    """Return the rms difference between active neighbours, after subtracting the mean field.

    It is measured on the site's raster, since a mesh's cells have no order.
    """
    anomalies = np.asarray(site.raster.to_raster(fields - fields.mean(axis=0)))
    if site.raster.mask is not None:
        anomalies = np.where(site.raster.mask, anomalies, np.nan)
    differences = [np.diff(anomalies, axis=axis).ravel() for axis in (-2, -1)]
    return float(np.sqrt(np.nanmean(np.square(np.concatenate(differences)))))


def round_to_facies(fields: FloatArray, facies: Sequence[float]) -> FloatArray:
    """Round `fields` to the nearest of the sorted values `facies`, if there are any."""
    if not facies:
        return fields
    values = np.array(facies, fields.dtype)
    return values[np.searchsorted((values[1:] + values[:-1]) / 2, fields)]


def break_facies_ties(
    fields: FloatArray, facies: Sequence[float], rng: np.random.Generator
) -> FloatArray:
    """Round `fields` to `facies`, if any, and add a jitter that orders equal values at random.

    With ties, almost any interval would contain the true value.
    """
    if not facies:
        return fields
    jitter = np.diff(facies).min() * rng.random(fields.shape)
    return round_to_facies(fields, facies) + jitter


def compute_noise_levels(config: Config, cases: Cases) -> list[float]:
    """Return each output's noise std: `report.sigma`, or a fraction of its std over `cases`."""
    site, report_sigma = config.site, config.report.sigma
    sigmas = []
    blocks, masks = map(site.state_layout.split, (np.asarray(cases.states), site.state_mask))
    for output, block, mask in zip(site.outputs, blocks, masks, strict=True):
        sigma = report_sigma.get(output.name) if isinstance(report_sigma, dict) else report_sigma
        sigmas.append(sigma or DEFAULT_RELATIVE_NOISE * compute_pooled_std(block[:, mask]))
    return sigmas


def compute_parameter_coverage(
    posterior: Posterior, true_values: Mapping[str, ArrayLike], active: NDArray[np.bool_]
) -> dict[str, list[float]]:
    """Return each parameter's coverage of `true_values` at each of `COVERAGE_LEVELS`.

    A parameter with one value per cell counts only the `active` cells.
    """
    coverages = {}
    for parameter in posterior.manifest.parameters:
        samples = posterior.parameters[parameter.name].reshape(-1, parameter.size)
        truth = np.asarray(true_values[parameter.name]).ravel()
        if parameter.per == "cell":
            cells = (active if parameter.shape == active.shape else active.any(axis=0)).ravel()
            samples, truth = samples[:, cells], truth[cells]
        coverages[parameter.name] = [
            compute_coverage(samples, truth, level) for level in COVERAGE_LEVELS
        ]
    return coverages


def invert_test_cases(
    config: Config,
    engine: Engine,
    cases: Cases,
    sigmas: Sequence[float],
    prior_mean: FloatArray,
    indices: range | None = None,
    worker_count: int = 1,
) -> list[InversionScore | str]:
    """Invert synthetic wells with noise `sigmas` for those of `indices` that `cases` has.

    The default is the first `report.cases`. `worker_count` cases are inverted at a time.
    Each result is a score, or the error message if `engine` rejected the case or failed on it.
    """
    site, settings = config.site, config.report
    varying_cells = site.active & (np.ptp(site.raster.to_cells(site.preview_fields), axis=0) > 0)

    def invert_case(index: int) -> InversionScore | str:
        rng = np.random.default_rng([config.seed, index, 2])
        state = np.asarray(cases.states[index])
        wells = draw_synthetic_wells(
            site, state, settings.wells, lambda output_index, _: sigmas[output_index], rng
        )
        try:
            posterior = engine.invert(wells, settings.samples, seed=index)
        except (InputError, SamplingError) as error:
            return str(error)
        samples = posterior.samples.reshape(-1, *site.grid.shape)[:, varying_cells]
        truth = np.asarray(cases.fields[index])[varying_cells]
        true_parameters = {name: values[index] for name, values in cases.parameters.items()}
        jittered_samples = break_facies_ties(samples, site.facies, rng)
        jittered_truth = break_facies_ties(truth, site.facies, rng)
        return InversionScore(
            [
                compute_coverage(jittered_samples, jittered_truth, level)
                for level in COVERAGE_LEVELS
            ],
            float(np.median(posterior.member_chi2)),
            float(np.mean((samples.mean(axis=0) - truth) ** 2)),
            float(np.mean((prior_mean[varying_cells] - truth) ** 2)),
            compute_parameter_coverage(posterior, true_parameters, site.active),
        )

    if indices is None:
        indices = range(settings.cases)
    indices, results = range(len(cases.fields))[indices.start : indices.stop], []
    with make_progress_bar() as progress, ThreadPoolExecutor(worker_count) as pool:
        task = progress.add_task("synthetic cases", total=len(indices), note="")
        # Only on the main thread can an inversion be interrupted.
        for result in (pool.map if worker_count > 1 else map)(invert_case, indices):
            results.append(result)
            progress.advance(task)
    return results
