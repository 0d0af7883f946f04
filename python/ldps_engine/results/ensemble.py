"""The data and statistics of a posterior, from which its figures and files are derived."""

from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _runtime
from ..errors import InputError, ResultWarning
from ..formats.georeference import get_georeference
from ..model.grids import fill_inactive_cells
from ..model.layout import ParameterValues
from ..model.manifest import Manifest
from ..model.validation import MAX_FAMILIES
from ..observations import Floats, Observations
from ..sensors import get_output_indices
from .statistics import Fields, compute_mean, compute_quantiles, compute_std

if TYPE_CHECKING:
    from .hydrographs import Hydrographs


@dataclass(frozen=True, eq=False, repr=False)
class Ensemble:
    """The base class of `Posterior`, which documents the fields and adds input and output."""

    samples: Fields
    predicted: NDArray[np.floating]
    observations: Observations
    sigma: NDArray[np.floating]
    manifest: Manifest
    settings: dict[str, str | int | float]
    seconds: float
    mask: NDArray[np.bool_] | None = None
    ratios: dict[str, NDArray[np.floating]] = field(default_factory=dict)
    warnings: tuple[ResultWarning, ...] = ()
    sample_indices: NDArray[np.uint64] | None = None
    latents: Fields | None = None
    _: KW_ONLY
    parameters: ParameterValues = field(default_factory=dict)
    site_arrays: dict[str, NDArray[Any]] = field(default_factory=dict)
    hydrographs: "Hydrographs | None" = None
    stored_chi2: Floats | None = None
    run_counts: NDArray[np.integer] | None = None

    def __post_init__(self) -> None:
        self._check_row_counts()
        object.__setattr__(self, "parameters", self._reshape_parameters())
        with suppress(InputError):  # an unusable CRS is an error only in an export of maps
            grid_warnings = get_georeference(self.manifest.grid).warnings
            missing = (warning for warning in grid_warnings if warning not in self.warnings)
            object.__setattr__(self, "warnings", (*missing, *self.warnings))
        if np.array_equal(self.members, self._get_consecutive_indices()):
            object.__setattr__(self, "sample_indices", None)
        if self.mask is not None and not self.mask.all():
            # In place if possible: an ensemble may occupy most of the memory.
            samples = np.require(self.samples, requirements="W")
            np.copyto(samples, np.nan, where=~self.mask.reshape(samples.shape[1:]))
            object.__setattr__(self, "samples", samples)

    @property
    def members(self) -> NDArray[np.uint64]:
        """The index of each sample, (S,). The seed and the index reproduce a sample."""
        if self.sample_indices is not None:
            return self.sample_indices
        return self._get_consecutive_indices()

    @property
    def families(self) -> list[tuple[str, float]]:
        """The name and posterior probability of each family of a mixed prior; otherwise empty."""
        return [
            (self.manifest.get_family_name(index), float(probability))
            for index in range(MAX_FAMILIES)
            if (probability := self.settings.get(f"family_{index}")) is not None
        ]

    @property
    def r_hat(self) -> float | None:
        """R-hat of the chains of the sampler "mcmc", near 1 once they agree; otherwise None."""
        return self._get_optional_float("r_hat")

    @property
    def ess(self) -> float | None:
        """The effective sample size that the sampler "mcmc" reached; otherwise None."""
        return self._get_optional_float("ess")

    @property
    def k(self) -> Floats:
        """The samples as K, in the model's units."""
        return self.manifest.unknown.to_k(self.samples)

    @cached_property
    def mean(self) -> Fields:
        """The mean of each cell, with the shape of one sample."""
        return compute_mean(self.samples)

    @cached_property
    def std(self) -> Fields:
        """The standard deviation of each cell, with S − 1 in the denominator; 0 if S is 1."""
        return compute_std(self.samples)

    def quantile(self, q: ArrayLike) -> Fields:
        """Compute quantiles of each cell.

        Args:
            q: A level from 0 to 1, or a sequence of levels.

        Returns:
            An array with the shape of one sample, after a leading axis if `q` is a sequence.

        Raises:
            InputError: A level is not a number from 0 to 1.
        """
        return compute_quantiles(self.samples, q)

    def get_finite_samples(self, count: int | None = None) -> Fields:
        """Copy samples for a simulator, which may not accept NaN in inactive cells.

        Args:
            count: The number of samples to copy, from the first; by default all.

        Returns:
            The samples, with the median of each sample's active cells in its inactive cells.
        """
        samples = self.samples[:count]
        return samples.copy() if self.mask is None else fill_inactive_cells(samples, self.mask)

    def get_sample_parameters(self, index: int) -> ParameterValues:
        """Return the parameters of one sample, as a simulator takes them beside its field.

        Args:
            index: The sample's position in `samples`.

        Returns:
            The values by name. Those of a per-cell parameter have the shape (layers, ny, nx).
        """
        return {
            parameter.name: self.parameters[parameter.name][index].reshape(parameter.shape)
            for parameter in self.manifest.parameters
        }

    @cached_property
    def units(self) -> tuple[str, ...]:
        """The units of each observation, (n,); "1" if it has none."""
        outputs, unknown = self.manifest.outputs, self.manifest.unknown
        field_units = unknown.units if unknown.transform == "linear" else "1"
        output_indices = get_output_indices(self.observations, self.manifest)
        return tuple(
            outputs[max(index, 0)].units if is_head else field_units
            for is_head, index in zip(self.observations.is_head, output_indices, strict=True)
        )

    @cached_property
    def residuals(self) -> Floats:
        """Each observed value minus the ensemble's mean prediction, (n,), in the data's units."""
        return self.observations.value - self.predicted.mean(axis=0, dtype=np.float64)

    @cached_property
    def normalised_residuals(self) -> Floats:
        """`residuals` divided by `sigma`, (n,); NaN where `sigma` is 0."""
        return self.residuals / np.where(self.sigma > 0, self.sigma, np.nan)

    @cached_property
    def excluded(self) -> NDArray[np.bool_]:
        """Whether each observation is a gross outlier that was not fitted, (n,)."""
        outliers = (warning for warning in self.warnings if warning.code == "outlier")
        rows = [row for warning in outliers for row in warning.rows]
        return np.isin(np.arange(len(self.observations)), rows)

    @cached_property
    def member_chi2(self) -> Floats:
        """Each sample's χ² per fitted observation with σ > 0, (S,); NaN if there is none."""
        if self.stored_chi2 is not None:
            return self.stored_chi2
        observed, sigma = self.observations.value, np.where(self.excluded, 0, self.sigma)
        return np.array([_runtime.chi2(observed, sigma, predicted) for predicted in self.predicted])

    @property
    def chi2(self) -> float:
        """The mean of `member_chi2`: near 1 if the samples fit the data to within σ."""
        return self.member_chi2.mean()

    def find_largest_residuals(self, count: int = 3) -> list[int]:
        """Find the observations with the largest residuals, in σ unless some `sigma` is 0.

        Args:
            count: The maximum number of observations to return.

        Returns:
            Their indices, in descending order of the absolute residual.
        """
        scores = self.normalised_residuals if (self.sigma > 0).all() else self.residuals
        return np.argsort(-np.abs(scores), kind="stable")[:count].tolist()

    def _check_row_counts(self) -> None:
        arrays = [(key, getattr(self, key)) for key in ("latents", "stored_chi2", "run_counts")]
        arrays += [(f"parameters['{name}']", values) for name, values in self.parameters.items()]
        if self.hydrographs is not None:
            arrays += [("hydrographs", values) for values in self.hydrographs.values]
        for name, array in arrays:
            if array is not None and len(array) != len(self.samples):
                raise InputError(
                    f"{name} has {len(array)} rows, and samples has {len(self.samples)}"
                )

    def _reshape_parameters(self) -> ParameterValues:
        """Return `parameters` in the manifest's order and in their public shapes."""
        names = [parameter.name for parameter in self.manifest.parameters]
        if set(names) != set(self.parameters):
            raise InputError(f"parameters has the names {list(self.parameters)}; expected {names}")
        reshaped = {}
        for parameter in self.manifest.parameters:
            values, shape = np.asarray(self.parameters[parameter.name]), parameter.shape
            if parameter.per == "cell":
                shape = self.manifest.grid.get_public_shape(shape[0])
            if values.size != len(values) * parameter.size:
                raise InputError(
                    f"parameters['{parameter.name}'] has shape {values.shape}; "
                    f"expected {(len(values), *shape)}"
                )
            reshaped[parameter.name] = values.reshape(len(values), *shape)
        return reshaped

    def _get_optional_float(self, key: str) -> float | None:
        return float(self.settings[key]) if key in self.settings else None

    def _get_consecutive_indices(self) -> NDArray[np.uint64]:
        first = np.uint64(self.settings.get("first_sample", 0))
        return first + np.arange(len(self.samples), dtype=np.uint64)


def update_fit_warnings[EnsembleType: Ensemble](post: EnsembleType) -> EnsembleType:
    """Return a copy of `post` whose "poor_fit" warnings describe exactly its samples.

    They stay as the runs wrote them if the surrogate's error may be correlated in time or in space,
    since a result does not hold that correlation.
    """
    has_times = any(output.times for output in post.manifest.outputs)
    if post.stored_chi2 is not None and (has_times or "error_scale_0" in post.settings):
        return post
    output_indices = np.maximum(get_output_indices(post.observations, post.manifest), 0)
    wells = post.observations.to_native(output_indices)
    sigma = np.where(post.excluded, 0, post.sigma)  # the runtime skips rows whose σ is 0
    gaps = np.flatnonzero(np.diff(post.members) > 1) + 1
    runs = zip(np.split(post.predicted, gaps), np.split(post.members, gaps), strict=True)
    fit_warnings = (
        _runtime.find_misfit(wells, sigma, predicted, int(indices[0]))
        for predicted, indices in runs
    )
    model_warnings = [warning for warning in post.warnings if warning in post.manifest.warnings]
    other_warnings = [
        warning
        for warning in post.warnings
        if warning.code != "poor_fit" and warning not in model_warnings
    ]
    return replace(post, warnings=(*other_warnings, *filter(None, fit_warnings), *model_warnings))
