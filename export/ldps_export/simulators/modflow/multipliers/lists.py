"""Multipliers on the columns of a package's lists."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ldps_engine.errors import InputError
from ldps_engine.formats.modflow_inputs import SLOT

from .packages import Block, Package, Row, list_period_blocks, parse_integer, parse_number, unquote
from .scales import NO_DATA, Scale, record_effects, stack_indices
from .schema import Column
from .templates import Template, TemplateSet, join_indices
from .time_series import SeriesCopies

# In these, a row of a PERIOD block holds until another row replaces it. In other packages, a PERIOD
# block replaces the whole list.
_ADVANCED_TYPES = (
    *("sfr", "lak", "maw", "uzf"),
    *("sft", "lkt", "mwt", "uzt", "sfe", "lke", "mwe", "uze"),
)
_KEYWORD_VALUES = b"none", b"off"  # of BEDLEAK and HEAD_LIMIT


class ListWriter:
    """Writes the blocks of a package whose input is lists."""

    def __init__(
        self,
        package: Package,
        scales: dict[str, list[Scale]],  # by variable
        templates: TemplateSet,
    ) -> None:
        self._package, self._scales = package, scales
        self._columns = [column for column in package.schema.columns if column.name in scales]
        self._series = SeriesCopies(package, templates)

    def write_series(self) -> list[bytes]:
        """Write the time series that the blocks name. Return the lines that OPTIONS needs."""
        return self._series.write_files()

    def repeat_periods(self, period_count: int) -> Iterator[Block]:
        """Yield a block for every period, with all the rows that are scaled per period."""
        columns = [
            column
            for column in self._columns
            if any(scale.is_per_period for scale in self._scales[column.name])
        ]
        settings: dict[tuple[bytes, ...], Row] = {}
        previous = Block("period", b"", b"")
        for period, block in enumerate(list_period_blocks(self._package.blocks, period_count), 1):
            previous = block or previous
            if self._package.type in _ADVANCED_TYPES:
                rows = self._package.read_rows(block) if block else []
                updates = {
                    _get_key(row, column): row
                    for column in columns
                    for row in rows
                    if column.is_in(row)
                }
                held_rows = [row for key, row in settings.items() if key not in updates]
                previous = previous._replace(body=b"\n".join(map(b" ".join, held_rows + rows)))
                settings |= updates
            if block or previous.body:
                yield previous._replace(label=b"%d" % period)

    def estimate_bytes(self, block: Block) -> int:
        """Return the approximate size of `block` in a template, without parsing its rows."""
        if not any(column.block == block.name for column in self._columns):
            return 0
        return self._package.count_expanded_bytes(block)

    def write_block(self, block: Block, template: Template) -> None:
        columns = [column for column in self._columns if column.block == block.name]
        if not columns:
            template.append(block.format())
            return
        rows = self._package.read_rows(block)
        positions, originals, slot_indices = [], [], []
        for column in columns:
            scales = self._scales[column.name]
            row_indices = [index for index, row in enumerate(rows) if column.is_in(row)]
            selected_rows = [rows[index] for index in row_indices]
            indices = stack_indices(
                scales, block.period, self._find_cells(block, selected_rows, scales)
            )
            values, is_slot = np.zeros(len(indices)), np.zeros(len(indices), bool)
            for index, row in enumerate(selected_rows):
                if column.position >= len(row):
                    if column.name == "conn_length":  # optional
                        continue
                    line = b" ".join(row).decode("latin-1")
                    raise InputError(f"the row '{line}' has no {column.name.upper()}")
                token = row[column.position]
                number = parse_number(token)
                if number is None and unquote(token).lower() not in _KEYWORD_VALUES:
                    row[column.position], values[index] = self._series.copy(token, indices[index])
                elif number is not None and number != NO_DATA:
                    row[column.position], values[index], is_slot[index] = SLOT, number, True
                    positions.append((row_indices[index], column.position))
            record_effects(scales, values, indices)
            originals.append(values[is_slot])
            slot_indices.append(indices[is_slot])
        order = sorted(range(len(positions)), key=positions.__getitem__)
        template.append(
            block._replace(body=b"\n".join(map(b" ".join, rows))).format(),
            np.concatenate(originals)[order],
            join_indices(slot_indices)[order],
        )

    def _find_cells(
        self, block: Block, rows: Sequence[Row], scales: Sequence[Scale]
    ) -> NDArray[np.int64]:
        """Return the flat index of each row's cell, or −1 if it has none or `scales` need none."""
        if not any(scale.is_spatial for scale in scales):
            return np.full(len(rows), -1)
        if positions := self._package.schema.cell_positions[block.name]:
            cells = [self._package.model.parse_cell_id(row[positions[0]]) for row in rows]
        else:
            cells = [self._cells_by_feature.get(parse_integer(row[0]), -1) for row in rows]
        return np.array(cells, dtype=np.int64)

    @cached_property
    def _cells_by_feature(self) -> dict[int, int]:
        """The cell of each reach of SFR, or of each cell object of UZF."""
        package = self._package
        if not (positions := package.schema.cell_positions.get("packagedata")):
            raise InputError('its rows have no cell, so `per` must be "model" or "period"')
        return {
            parse_integer(row[0]): package.model.parse_cell_id(row[positions[0]])
            for block in package.blocks
            if block.name == "packagedata"
            for row in package.read_rows(block)
        }


def _get_key(row: Row, column: Column) -> tuple[bytes, ...]:
    """Return the feature and the setting of `row`, which a later row with the same key replaces."""
    return tuple(unquote(token).lower().lstrip(b"+0") for token in row[: column.key_length])
