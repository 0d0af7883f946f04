"""Multipliers on a package's arrays."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ldps_engine.errors import InputError
from ldps_engine.formats.modflow_inputs import SLOT, Indices

from ..syntax import ArrayDefinition, compile_line_filter, parse_statements
from .array_reader import ArrayReader
from .packages import Block, Package, list_period_blocks, parse_number, split_rows, unquote
from .scales import NO_DATA, Scale, list_cells, record_effects, stack_indices
from .templates import Template, TemplateSet

_CONTROL_RECORD = re.compile(rb"(?im)^(?=[ \t,]*(?:CONSTANT|INTERNAL|OPEN/CLOSE)\b)")
_VALUES_PER_LINE = 10


class NamedArray(NamedTuple):
    """An array in a block: a line with its name, and the lines up to the next array."""

    name: str  # lower case
    options: list[str]  # the words after the name, in upper case
    text: bytes
    records: bytes  # `text` without its first line

    @property
    def series_name(self) -> bytes | None:
        """The name of the time-array series that supplies it, if any."""
        is_series = self.options[:1] == ["TIMEARRAYSERIES"]
        return "".join(self.options[1:2]).encode("latin-1") if is_series else None

    def get_definition(self) -> ArrayDefinition:
        if "NETCDF" in self.options[:2]:
            raise InputError(f"{self.name.upper()} is NetCDF input: store it as text or binary")
        return ArrayDefinition(self.options[:1] == ["LAYERED"], self.records, 0, 0)


def iterate_arrays(package: Package) -> Iterator[NamedArray]:
    for block in package.blocks:
        yield from split_arrays(package, block)


def split_arrays(package: Package, block: Block) -> list[NamedArray]:
    names = [array.name for array in package.schema.arrays if array.block == block.name]
    if not names:
        return []
    body = package.expand_body(block)
    line_filter = compile_line_filter(*(re.escape(name) for name in names if name.isascii()))
    headers = [
        statement
        for statement in parse_statements(body, line_filter, block.name)
        if statement.keyword.lower() in names
    ]
    starts = [header.start for header in headers]
    return [
        NamedArray(
            header.keyword.lower(),
            header.words[1:],
            body[start:end].rstrip(b"\r\n") + b"\n",
            body[header.end : end].strip(b"\r\n"),
        )
        for header, (start, end) in zip(headers, pairwise([*starts, len(body)]), strict=True)
    ]


class ArrayWriter:
    """Writes the blocks of a package whose input is arrays."""

    def __init__(
        self,
        package: Package,
        scales: dict[str, list[Scale]],  # by variable
        templates: TemplateSet,
        reader: ArrayReader,
    ) -> None:
        self.options: list[bytes] = []  # the lines that OPTIONS needs for new files
        self.block_names = {array.block for array in package.schema.arrays}
        self._package, self._scales, self._templates = package, scales, templates
        self._reader = reader
        self._series_names: dict[tuple[bytes, bytes], bytes] = {}  # by original name and indices

    def repeat_periods(self, period_count: int) -> Iterator[Block]:
        """Yield a block for every period, which defines each array that is scaled per period."""
        names = [
            name for name, scales in self._scales.items() if any(s.is_per_period for s in scales)
        ]
        current: dict[str, NamedArray] = {}
        previous = None
        for period, block in enumerate(list_period_blocks(self._package.blocks, period_count), 1):
            if block:
                arrays = {array.name: array for array in split_arrays(self._package, block)}
                omitted = [current[name] for name in names if name in current.keys() - arrays]
                if omitted and self._package.variant.endswith("g"):
                    omitted = []  # with READARRAYGRID, a block replaces every boundary
                if any(array.series_name for array in omitted):
                    raise InputError(
                        f"PERIOD {period} omits {omitted[0].name.upper()}, which was a time-array "
                        "series: define it in every PERIOD block"
                    )
                # MODFLOW resets an auxiliary array that a block omits.
                auxiliary_names = self._package.settings.get("auxiliary", ())
                texts = [array.text for array in omitted if array.name not in auxiliary_names]
                body = b"\n".join([self._package.expand_body(block), *texts])
                previous = block._replace(body=body)
                current |= arrays
            if previous:
                yield previous._replace(label=b"%d" % period)

    def write_block(self, block: Block, template: Template) -> None:
        arrays = split_arrays(self._package, block)
        if not any(array.name in self._scales for array in arrays):
            template.append(block.format())
            return
        template.append(block.format_start())
        has_layers = {array.name: array.has_layers for array in self._package.schema.arrays}
        for array in arrays:
            if not (scales := self._scales.get(array.name)):
                template.append(array.text)
                continue
            layers, ny, nx = self._package.model.shape
            cells = list_cells((layers if has_layers[array.name] else 1, ny, nx))
            indices = stack_indices(scales, block.period, cells)
            header = array.name.upper().encode("latin-1")
            if array.series_name is not None:
                series_name = self._copy_series(array.series_name, scales, indices)
                template.append(b"%s TIMEARRAYSERIES %s\n" % (header, series_name))
                continue
            definition = array.get_definition()
            template.append(header + b" LAYERED" * definition.layered + b"\n")
            self._write_records(definition, scales, indices, template)
        template.append(block.format_end())

    def _write_records(
        self,
        definition: ArrayDefinition,
        scales: Sequence[Scale],
        indices: Indices,  # (layers, ny, nx, scales)
        template: Template,
    ) -> None:
        """Write each control record with a slot as its factor, or with a slot for each cell."""
        shape = indices.shape[0], indices.shape[1], indices.shape[2]
        records = _CONTROL_RECORD.split(definition.records.replace(b"\r", b"\n"))[1:]
        if len(records) != (shape[0] if definition.layered else 1):
            raise InputError(
                f"an array has {len(records)} CONSTANT, INTERNAL or OPEN/CLOSE records; expected "
                f"{shape[0] if definition.layered else 1}"
            )
        has_no_data = self._package.variant.endswith("g")
        record_indices = indices.reshape(len(records), -1, len(scales))
        is_uniform = (record_indices == record_indices[:, :1]).all(axis=(1, 2)) & (not has_no_data)
        values = np.empty((len(records), 0))
        if not (is_uniform.all() and all(scale.has_effect for scale in scales)):
            values = self._reader.read(definition, shape).reshape(len(records), -1)
            if has_no_data:
                record_indices = np.where((values == NO_DATA)[..., None], -1, record_indices)
            record_effects(scales, values, record_indices)
        for index, record in enumerate(records):
            if is_uniform[index]:
                template.append(*_insert_factor_slot(record), record_indices[index, 0])
            else:
                text = _format_slots(record_indices.shape[1] // shape[2], shape[2])
                template.append(b"INTERNAL\n" + text, values[index], record_indices[index])

    def _copy_series(self, name: bytes, scales: Sequence[Scale], indices: Indices) -> bytes:
        """Return the name of a copy of the time-array series `name` with the given multipliers."""
        is_uniform = (indices == indices[0, 0, 0]).all()
        key = name.lower(), (indices[0, 0, 0] if is_uniform else indices).tobytes()
        if key in self._series_names:
            return self._series_names[key]
        tag = self._package.series_tag
        copy_name = self._series_names[key] = f"ldps_{tag}_{len(self._series_names)}".encode()
        template = self._templates.create_template(tag, "tas")
        self.options.append(b"TAS6 FILEIN " + template.reference)
        for block in self._find_series(name):
            if block.name == "time":
                template.append(block.format_start())
                # The values of a series are read row by row, as a layered array's are.
                definition = ArrayDefinition(True, block.body, 0, 0)
                self._write_records(definition, scales, indices, template)
                template.append(block.format_end())
            else:
                rows = [row for row in split_rows(block.body) if row[0].lower() != b"name"]
                lines = [b"NAME " + copy_name, *map(b" ".join, rows)]
                template.append(block._replace(body=b"\n".join(lines)).format())
        return copy_name

    def _find_series(self, name: bytes) -> list[Block]:
        for blocks in self._package.read_option_files(b"tas6"):
            for row in split_rows(b"".join(block.body for block in blocks[:1])):
                if [unquote(token).lower() for token in row[:2]] == [b"name", name.lower()]:
                    return blocks
        raise InputError(f"no TAS6 file defines the series '{name.decode('latin-1')}'")


def _insert_factor_slot(record: bytes) -> tuple[bytes, float]:
    """Return `record` with a slot as its constant or its FACTOR, and the slot's original value."""
    line, _, data = record.partition(b"\n")
    row = next(split_rows(line))
    words = [token.lower() for token in row]
    if words[0] == b"constant":
        return b"CONSTANT %s\n" % SLOT, _parse_argument(row, 0)
    start = 2 if words[0] == b"open/close" else 1
    has_factor = b"factor" in words[start:]
    factor = _parse_argument(row, words.index(b"factor", start)) if has_factor else 1.0
    control = [*row[:start], b"FACTOR", SLOT, *[b"(BINARY)"] * (b"(binary)" in words[start:])]
    # MODFLOW does not apply a FACTOR of 0.
    return b" ".join(control) + b"\n" + data.rstrip(b"\n") + b"\n", factor or 1.0


def _parse_argument(row: Sequence[bytes], index: int) -> float:
    value = parse_number(row[index + 1]) if index + 1 < len(row) else None
    if value is None:
        raise InputError(f"expected a number after {row[index].decode().upper()}")
    return value


def _format_slots(row_count: int, column_count: int) -> bytes:
    """Return a slot for each cell. Each row of the grid starts a line."""
    lines = [
        b" ".join([SLOT] * min(_VALUES_PER_LINE, column_count - start)) + b"\n"
        for start in range(0, column_count, _VALUES_PER_LINE)
    ]
    return b"".join(lines) * row_count
