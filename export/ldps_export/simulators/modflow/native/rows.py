"""The distinct lists that a package has over the time steps, as a table of fixed entries."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ldps_engine.model.flow import Integers, Scaled

from ..multipliers.packages import Package
from .aquifer import Aquifer, Indices


class Row(NamedTuple):
    """A package's list in one step."""

    keys: Indices  # an item is the same entry as that of another row with the same key
    columns: dict[str, Scaled]


class Table(NamedTuple):
    """All rows, with a column for each entry, in the order of `keys`."""

    keys: Indices
    is_active: Integers
    columns: dict[str, Scaled]


def find_rows(
    package: Package, aquifer: Aquifer, addresses: Sequence[str]
) -> tuple[list[int], Integers]:
    """Return the first step of each distinct row, and the row of each step."""
    source = aquifer.source
    scales = source.scales.get((package.type, package.number), {})
    is_per_period = any(scale.is_per_period for group in scales.values() for scale in group)
    first_steps: dict[object, int] = {}
    steps = [
        first_steps.setdefault((version, source.periods[step] * is_per_period), step)
        for step, version in enumerate(aquifer.memory.list_versions(addresses))
    ]
    row_steps, step_row = np.unique(steps, return_inverse=True)
    return row_steps.tolist(), step_row.astype(np.int32)


def merge_rows(rows: Sequence[Row]) -> Table:
    """Give each key as many entries as it has items in any one row."""
    ranks = [_rank_duplicates(row.keys) for row in rows]
    stride = 1 + max(int(rank.max(initial=0)) for rank in ranks)
    row_ids = [row.keys * stride + rank for row, rank in zip(rows, ranks, strict=True)]
    entry_ids = np.unique(np.concatenate(row_ids))
    shape = len(rows), len(entry_ids)
    is_active = np.zeros(shape, np.int32)
    columns = {
        name: Scaled(np.zeros(shape), np.full((*shape, column.theta_index.shape[1]), -1, np.int32))
        for name, column in rows[0].columns.items()
    }
    for index, (row, ids) in enumerate(zip(rows, row_ids, strict=True)):
        entries = np.searchsorted(entry_ids, ids)
        is_active[index, entries] = 1
        for name, column in row.columns.items():
            columns[name].value[index, entries] = column.value
            columns[name].theta_index[index, entries] = column.theta_index
    return Table(entry_ids // stride, is_active, columns)


def _rank_duplicates(keys: Indices) -> Indices:
    """Return, for each of `keys`, the number of equal keys before it."""
    order = np.argsort(keys, kind="stable")
    ranks = np.empty_like(keys)
    ranks[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return ranks
