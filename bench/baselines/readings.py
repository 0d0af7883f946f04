"""The input of the amortised baselines: batches of cases that have the same setting."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ldps_engine import InputError, Observations
from ldps_engine.model.grids import Grid
from ldps_export.data import Split, draw_batch
from ldps_export.training.trainer import get_device

from ..common.settings import Setting
from .context import BaselineContext

SETTINGS_PER_BATCH = 4


class ReadingBatch(NamedTuple):
    cells: Tensor  # (cases, wells), flat indices
    heads: Tensor  # (cases, wells)
    gamma: float

    @property
    def setting(self) -> Setting:
        return Setting(self.cells.shape[1], self.gamma)

    @classmethod
    def from_wells(cls, wells: Observations, grid: Grid, settings: Sequence[Setting]) -> Self:
        """Return a batch of one case. `wells` must be cell-centred, at one of `settings`."""
        if (len(wells), wells.noise) not in settings:
            raise InputError(
                f"this baseline is not trained for {len(wells)} wells with noise={wells.noise}; "
                f"expected one of {[tuple(setting) for setting in settings]}"
            )
        column, row = np.floor(grid.to_cells(wells.x, wells.y)).astype(np.int64)
        cells, heads = torch.tensor(row * grid.nx + column), torch.tensor(wells.value).float()
        return cls(
            cells[None].to(get_device()), heads[None].to(get_device()), float(wells.noise or 0)
        )

    @classmethod
    def from_heads(cls, heads: Tensor, setting: Setting, generator: torch.Generator) -> Self:
        """Return noisy readings of `heads` (cases, 1, ny, nx) at random interior cells."""
        shape, (ny, nx) = (len(heads), setting.sensor_count), heads.shape[-2:]
        row, column = (torch.randint(1, size - 1, shape, generator=generator) for size in (ny, nx))
        cells = (row * nx + column).to(heads.device)
        exact = heads.flatten(1).gather(1, cells)
        noise = torch.randn(shape, generator=generator).to(exact)
        return cls(cells, exact + setting.gamma * compute_row_rms(exact) * noise, setting.gamma)


def draw_examples(
    context: BaselineContext, split: Split, count: int, generator: torch.Generator
) -> tuple[Tensor, list[ReadingBatch]]:
    """Return at least `count` random fields of `split`, and new readings at random settings."""
    pairs, batch_size = context.load_pairs(split), -(-count // SETTINGS_PER_BATCH)
    field_batches, reading_batches = [], []
    for _ in range(SETTINGS_PER_BATCH):
        fields, heads = draw_batch(pairs, batch_size, context.symmetries, generator)
        setting_index = int(torch.randint(len(context.settings), (), generator=generator))
        setting = context.settings[setting_index]
        field_batches.append(fields.to(get_device()))
        reading_batches.append(ReadingBatch.from_heads(heads.to(get_device()), setting, generator))
    return torch.cat(field_batches), reading_batches


def compute_row_rms(rows: Tensor) -> Tensor:
    return rows.square().mean(1, keepdim=True).sqrt()
