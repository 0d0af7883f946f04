"""A few temporal modes for each output, so that the surrogate's cost is independent of time."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from msgspec import structs
from torch import Tensor

from ldps_engine.model.layout import StateLayout
from ldps_engine.model.manifest import Output

from ..config.defaults import MAX_TEMPORAL_MODES
from ..config.site import Site
from .chunks import CHUNK_SIZE

FIT_CASE_COUNT = 200
TRUNCATION_ERROR = 0.003  # rms, as a fraction of an output's standard deviation between cases
MAX_ERROR_MODES = 8
ERROR_VARIANCE_FRACTION = 0.98  # that the modes of the surrogate's error explain


@dataclass(frozen=True, eq=False)
class TemporalModes:
    """An orthonormal basis (modes, times) for each output of `site`; [[1]] if it has no times."""

    site: Site
    bases: Sequence[Tensor]

    @classmethod
    def fit(cls, site: Site, states: Tensor) -> Self:
        """Return the modes that reproduce `states` to `TRUNCATION_ERROR`."""
        blocks = site.state_layout.split(states[:FIT_CASE_COUNT])
        return cls(site, [_fit_basis(block.flatten(2)) for block in blocks])

    @cached_property
    def outputs(self) -> tuple[Output, ...]:
        """The site's outputs, with their numbers of modes."""
        return tuple(
            structs.replace(output, modes=len(basis)) if output.times else output
            for output, basis in zip(self.site.outputs, self.bases, strict=True)
        )

    @cached_property
    def layout(self) -> StateLayout:
        return StateLayout.from_outputs(self.site.grid, self.outputs, use_modes=True)

    @property
    def active(self) -> Tensor:
        """The active coefficients."""
        masks = self.site.state_layout.split(torch.tensor(self.site.state_mask))
        parts = [
            mask[:1].expand(block) for mask, block in zip(masks, self.layout.blocks, strict=True)
        ]
        return torch.cat([part.flatten() for part in parts]).reshape(self.layout.shape)

    def project(self, states: Tensor) -> Tensor:
        """Return the coefficients of the batch `states`."""
        return self._transform(states, self.site.state_layout, self.bases, self.layout)

    def expand(self, coefficients: Tensor) -> Tensor:
        """Return the states of the batch `coefficients`."""
        matrices = [basis.T for basis in self.bases]
        return self._transform(coefficients, self.layout, matrices, self.site.state_layout)

    def _transform(
        self, batch: Tensor, source: StateLayout, matrices: Sequence[Tensor], target: StateLayout
    ) -> Tensor:
        if not any(output.times for output in self.outputs):
            return batch
        result = torch.empty(len(batch), *target.shape)
        for chunk, destination in zip(
            batch.split(CHUNK_SIZE), result.split(CHUNK_SIZE), strict=True
        ):
            blocks = zip(source.split(chunk), matrices, target.split(destination), strict=True)
            for block, matrix, output in blocks:
                # In double precision, since heads may be on a high datum.
                output.copy_((matrix.double() @ block.flatten(2).double()).reshape(output.shape))
        return result


def _fit_basis(values: Tensor) -> Tensor:
    """Return the basis for `values` (cases, times, cells), ordered by variance between cases."""
    time_count = values.shape[1]
    if time_count == 1:
        return torch.ones(1, 1)
    mean = values.mean(0, dtype=torch.float64)
    covariance = sum(_compute_gram(case - mean) for case in values) / len(values)
    assert isinstance(covariance, Tensor)
    # The constant mode holds any datum exactly. The others must also represent the mean's changes.
    constant = torch.full((time_count, 1), time_count**-0.5, dtype=torch.float64)
    moments = covariance + _compute_gram(mean - mean.mean(0))
    for _ in range(2):
        moments = (moments - moments.mean(0)).T
    energies, vectors = torch.linalg.eigh(moments)  # ascending
    is_needed = energies.cumsum(0) > TRUNCATION_ERROR**2 * covariance.trace()
    count = min(int(is_needed.sum()), MAX_TEMPORAL_MODES - 1, time_count - 1)
    span = torch.linalg.qr(torch.cat([constant, vectors[:, time_count - count :]], 1)).Q
    rotation = torch.linalg.eigh(span.T @ covariance @ span).eigenvectors.flip(1)
    return (span @ rotation).T.float().contiguous()


def fit_error_modes(errors: Tensor) -> Tensor:
    """Return F (q, times) such that FᵀF is most of the correlation in time of `errors`.

    `errors` is (cases, times, cells), with a mean square of 1 or 0 at each time and cell.
    """
    moments = sum(map(_compute_gram, errors))
    assert isinstance(moments, Tensor)
    gain = moments.diagonal().clamp(min=1e-30).rsqrt()
    energies, vectors = torch.linalg.eigh(gain[:, None] * moments * gain)
    energies, vectors = energies.flip(0).clamp(min=0), vectors.flip(1)
    count = int((energies.cumsum(0) < ERROR_VARIANCE_FRACTION * energies.sum()).sum()) + 1
    factor = (vectors * energies.sqrt()).T[: min(count, MAX_ERROR_MODES)]
    # An independent part remains at every time, so that noiseless readings cannot be singular.
    return (ERROR_VARIANCE_FRACTION**0.5 * factor).float().contiguous()


def _compute_gram(rows: Tensor) -> Tensor:
    return rows.double() @ rows.double().T
