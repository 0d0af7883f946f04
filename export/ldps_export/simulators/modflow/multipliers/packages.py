"""The packages of a simulation's models: their blocks, and the rows of their lists."""

import math
import os
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from ldps_engine.errors import InputError
from ldps_engine.formats.modflow_inputs import remove_markers

from ..snapshot import SIMULATION_NAME_FILE, Snapshot, get_file_name
from ..syntax import (
    COMMENT_PREFIXES,
    Statement,
    compile_line_filter,
    parse_block,
    parse_real,
    parse_statements,
)
from .schema import Schema, build_schema

Row = list[bytes]  # its tokens, with their quotes

_TOKEN = re.compile(rb"""'[^']*'?|"[^"]*"?|[^ \t,]+""")
_NUMBER = re.compile(rb"(?i)[+-]?(?:\d+\.?\d*|\.\d+)(?:[deq][+-]?\d+|[+-]\d+)?")
_INCLUDE = re.compile(rb"(?im)^[ \t,]*OPEN/CLOSE.*")
_ARRAY_VARIANTS = {"readasarrays": "a", "readarraygrid": "g"}  # option: suffix of the type
_CELL_ID_DIMENSIONS = {
    "dis": ("nlay", "nrow", "ncol"),
    "disv": ("nlay", "ncpl"),
    "disu": ("nodes",),
}


class Block(NamedTuple):
    name: str  # lower case
    label: bytes  # what follows the name, such as a period's number
    body: bytes

    @property
    def period(self) -> int:
        """The stress period, or 0 if this is not a PERIOD block."""
        return parse_integer(self.label) if self.name == "period" else 0

    def format_start(self) -> bytes:
        return (b"BEGIN %s %s" % (self.name.upper().encode("latin-1"), self.label)).strip() + b"\n"

    def format_end(self) -> bytes:
        return b"END %s\n\n" % self.name.upper().encode("latin-1")

    def format(self) -> bytes:
        return self.format_start() + self.body + b"\n" + self.format_end()


class Model:
    def __init__(self, snapshot: Snapshot, statement: Statement) -> None:
        self.snapshot = snapshot
        self.type = statement.keyword.lower().removesuffix("6")
        self.name = "".join(statement.words[2:3]).lower()
        self.name_file = get_file_name(statement)
        self.name_text = snapshot.expand_includes(self.name_file)
        counts: Counter[str] = Counter()
        self.packages: list[Package] = []
        for entry in parse_block(self.name_text, "PACKAGES"):
            counts[entry.keyword] += 1
            self.packages.append(Package(self, entry, counts[entry.keyword]))

    @cached_property
    def cell_id_shape(self) -> tuple[int, ...]:
        """The largest value of each integer of a cell ID."""
        for package in self.packages:
            if names := _CELL_ID_DIMENSIONS.get(package.type):
                return tuple(int(package.settings[name][0]) for name in names)
        raise InputError(f"the model {self.name} has no DIS, DISV or DISU package")

    @cached_property
    def shape(self) -> tuple[int, int, int]:
        """(layers, ny, nx), as `Grid.shape`."""
        *leading, nx = self.cell_id_shape
        layers, ny = (*leading, 1, 1)[:2]
        return layers, ny, nx

    def parse_cell_id(self, token: bytes) -> int:
        """Return the flat index of a row's cell ID, or −1 for a feature that has no cell."""
        words = token.split()
        if words[0].lower() == b"none" or not any(numbers := list(map(parse_integer, words))):
            return -1
        if len(numbers) != len(self.cell_id_shape):
            raise InputError(f"the cell ID '{token.decode('latin-1')}' is incomplete")
        index = 0
        for number, size in zip(numbers, self.cell_id_shape, strict=True):
            if not 1 <= number <= size:
                raise InputError(f"the cell ID '{token.decode('latin-1')}' is outside the grid")
            index = index * size + number - 1
        return index


@dataclass(eq=False)
class Package:
    model: Model
    entry: Statement  # its line in the name file
    number: int  # among the model's packages of its type, from 1

    @property
    def type(self) -> str:
        """Such as "rch", for lists and arrays alike."""
        return self.entry.keyword.lower().removesuffix("6")

    @property
    def declared_name(self) -> str:
        """The name that the name file gives it, if any."""
        name = b"".join(token.value for token in self.entry.tokens[2:3])
        return "" if name.startswith(COMMENT_PREFIXES) else name.decode("latin-1")

    @property
    def default_name(self) -> str:
        return f"{self.type}-{self.number}"

    @property
    def name(self) -> str:
        return self.declared_name.lower() or self.default_name

    @cached_property
    def blocks(self) -> list[Block]:
        return split_blocks(self._read_file(self.entry.tokens[1].value))

    @cached_property
    def settings(self) -> dict[str, list[str]]:
        """The words that follow each keyword of OPTIONS and DIMENSIONS, in lower case."""
        settings: dict[str, list[str]] = {}
        for block in self.blocks:
            if block.name in ("options", "dimensions"):
                for row in self.expand_rows(block):
                    keyword, *words = (unquote(token).lower().decode("latin-1") for token in row)
                    settings.setdefault(keyword, []).extend(words)
        return settings

    @property
    def variant(self) -> str:
        """The type, or such as "rcha" if an option selects input as arrays."""
        suffixes = [suffix for option, suffix in _ARRAY_VARIANTS.items() if option in self.settings]
        return self.type + "".join(suffixes)

    @cached_property
    def schema(self) -> Schema:
        return build_schema(self.model.type, self.variant, self.settings)

    @cached_property
    def series_tag(self) -> str:
        """Names the copies of its series, apart from those of an exported sample that it may be."""
        file_names = [*self.settings.get("ts6", ()), *self.settings.get("tas6", ())]
        return f"{zlib.crc32(' '.join(file_names).encode()):08x}"

    def read_option_files(self, keyword: bytes) -> list[list[Block]]:
        """Return the blocks of each file that an option such as `TS6 FILEIN path` names."""
        return [
            split_blocks(self._read_file(row[2]))
            for block in self.blocks
            if block.name == "options"
            for row in self.expand_rows(block)
            if row[0].lower() == keyword and len(row) > 2
        ]

    def read_rows(self, block: Block) -> list[Row]:
        """Return the rows of a list, in which each cell ID is one token.

        The rows of OPEN/CLOSE files are included, and binary ones are converted to text.
        """
        rows = list(self.expand_rows(block))
        for position in self.schema.cell_positions.get(block.name, ()):
            for row in rows:
                if position < len(row) and row[position].lower() != b"none":
                    cell_id = slice(position, position + len(self.model.cell_id_shape))
                    row[cell_id] = [b" ".join(row[cell_id])]
        return rows

    def expand_rows(self, block: Block) -> Iterator[Row]:
        """Yield the tokens of each line of `block`, and of its OPEN/CLOSE files."""
        for row in split_rows(block.body):
            if row[0].lower() != b"open/close" or len(row) < 2:
                yield row
            elif b"(binary)" in map(bytes.lower, row[2:]):
                yield from self._decode_rows(block, self._read_file(row[1]))
            else:
                yield from split_rows(remove_markers(self._read_file(row[1])))

    def count_expanded_bytes(self, block: Block) -> int:
        """Return the size of `block` and of its OPEN/CLOSE files."""
        rows = split_rows(b"\n".join(_INCLUDE.findall(block.body)))
        return len(block.body) + sum(len(self._read_file(row[1])) for row in rows if row[1:])

    def expand_body(self, block: Block) -> bytes:
        """Return the text of a block of arrays, which an OPEN/CLOSE file may supply."""
        row = next(split_rows(block.body), [])
        if len(row) > 1 and row[0].lower() == b"open/close":
            return remove_markers(self._read_file(row[1]))
        return block.body

    def _decode_rows(self, block: Block, data: bytes) -> Iterator[Row]:
        """A binary row has an int32 for each part of its cell IDs, and then float64 values."""
        id_count = len(self.schema.cell_positions.get(block.name, ()))
        dtype = np.dtype(
            [
                ("cell", np.int32, (id_count * len(self.model.cell_id_shape),)),
                ("values", float, (sum(c.block == block.name for c in self.schema.columns),)),
            ]
        )
        if not id_count or len(data) % dtype.itemsize:
            raise InputError(f"a binary list is not a sequence of {dtype.itemsize}-byte rows")
        records = np.frombuffer(data, dtype)
        for cell, values in zip(records["cell"].tolist(), records["values"].tolist(), strict=True):
            yield [b"%r" % number for number in cell + values]

    def _read_file(self, path: bytes) -> bytes:
        snapshot, name = self.model.snapshot, os.path.normpath(os.fsdecode(unquote(path).rstrip()))
        if name not in snapshot.files:
            raise InputError(snapshot.read_errors.get(name, f"cannot read {name}"))
        return snapshot.files[name]


def list_models(snapshot: Snapshot) -> list[Model]:
    statements = parse_block(snapshot.expand_includes(SIMULATION_NAME_FILE), "MODELS")
    return [Model(snapshot, statement) for statement in statements]


def split_blocks(text: bytes) -> list[Block]:
    text, blocks, start = remove_markers(text), [], None
    for statement in parse_statements(text, compile_line_filter()):
        if statement.keyword == "BEGIN":
            start = statement
        elif statement.keyword == "END" and start:
            label = b"".join(token.value for token in start.tokens[2:3])
            body = text[start.end : statement.start].strip(b"\r\n")
            has_label = start.block in ("PERIOD", "TIME")
            blocks.append(Block(start.block.lower(), label * has_label, body))
            start = None
    return blocks


def split_rows(body: bytes) -> Iterator[Row]:
    """Yield the tokens of each line of `body`, without comments."""
    for line in body.splitlines():
        row = _TOKEN.findall(line)
        if b"#" in line or b"!" in line or b"//" in line:
            row = list(takewhile(lambda token: not token.startswith(COMMENT_PREFIXES), row))
        if row:
            yield row


def list_period_blocks(blocks: Sequence[Block], period_count: int) -> list[Block | None]:
    """Return the PERIOD block of each stress period, or None if it has none."""
    by_period = {block.period: block for block in blocks}
    return [by_period.get(period) for period in range(1, period_count + 1)]


def unquote(token: bytes) -> bytes:
    return token.strip(token[:1]) if token.startswith((b"'", b'"')) else token


def parse_number(token: bytes) -> float | None:
    """Return the value of a Fortran real, or None if `token` is a name."""
    if not _NUMBER.fullmatch(token := unquote(token)):
        return None
    if not math.isfinite(value := parse_real(token.decode().upper())):
        raise InputError(f"the number {token.decode()} is too large")
    return value


def parse_integer(token: bytes) -> int:
    try:
        return int(token)
    except ValueError:
        raise InputError(f"expected an integer, found '{token.decode('latin-1')}'") from None
