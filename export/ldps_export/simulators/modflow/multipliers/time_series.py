"""Multiplied copies of the time series that a package's lists name in place of numbers."""

from collections.abc import Iterator
from functools import cached_property
from itertools import batched, groupby
from typing import NamedTuple

from ldps_engine.errors import InputError
from ldps_engine.formats.modflow_inputs import SLOT, Indices

from .packages import Block, Package, Row, parse_number, unquote
from .templates import TemplateSet, join_indices

_SERIES_PER_FILE = 50


class _Series(NamedTuple):
    file_index: int
    method: bytes
    factor: float  # SFAC
    times: list[bytes]
    values: list[bytes]
    has_effect: bool  # whether any value is not 0


class _Copy(NamedTuple):
    name: bytes
    series: _Series
    indices: Indices  # of the multipliers of its SFAC


class SeriesCopies:
    """Rows that share a series may have different multipliers, so each set of them gets a copy."""

    def __init__(self, package: Package, templates: TemplateSet) -> None:
        self._package, self._templates = package, templates
        self._copies: dict[tuple[bytes, bytes], _Copy] = {}

    def copy(self, token: bytes, indices: Indices) -> tuple[bytes, bool]:
        """Return the name of a copy of the series `token`, and whether any value is not 0."""
        name = unquote(token).lower()
        if name not in self._series:
            raise InputError(
                f"'{token.decode('latin-1')}' is neither a number nor a series in a TS6 file"
            )
        copy_name = f"ldps_{self._package.series_tag}_{len(self._copies)}".encode()
        copy = _Copy(copy_name, self._series[name], indices)
        copy = self._copies.setdefault((name, indices.tobytes()), copy)
        return copy.name, copy.series.has_effect

    def write_files(self) -> list[bytes]:
        """Add a file for the copies of each file's series. Return the options that name them."""
        options = []
        ordered = sorted(self._copies.values(), key=lambda copy: copy.series.file_index)
        for _, group in groupby(ordered, lambda copy: copy.series.file_index):
            for copies in batched(group, _SERIES_PER_FILE, strict=False):
                template = self._templates.create_template(self._package.series_tag, "ts")
                options.append(b"TS6 FILEIN " + template.reference)
                attributes = [
                    [b"NAMES", *(copy.name for copy in copies)],
                    [b"METHODS", *(copy.series.method for copy in copies)],
                    [b"SFACS", *[SLOT] * len(copies)],
                ]
                rows = zip(copies[0].series.times, *(c.series.values for c in copies), strict=True)
                template.append(
                    Block("attributes", b"", b"\n".join(map(b" ".join, attributes))).format()
                    + Block("timeseries", b"", b"\n".join(map(b" ".join, rows))).format(),
                    [copy.series.factor for copy in copies],
                    join_indices([copy.indices[None] for copy in copies]),
                )
        return options

    @cached_property
    def _series(self) -> dict[bytes, _Series]:
        series: dict[bytes, _Series] = {}
        for file_index, blocks in enumerate(self._package.read_option_files(b"ts6")):
            rows = {block.name: list(self._package.expand_rows(block)) for block in blocks}
            series |= dict(
                _parse_series(file_index, rows.get("attributes", []), rows.get("timeseries", []))
            )
        return series


def _parse_series(
    file_index: int, attribute_rows: list[Row], rows: list[Row]
) -> Iterator[tuple[bytes, _Series]]:
    attributes = {row[0].lower(): row[1:] for row in attribute_rows}
    names = attributes.get(b"names") or attributes.get(b"name", [])
    methods = attributes.get(b"methods") or attributes.get(b"method", [])[:1] * len(names)
    factors = attributes.get(b"sfacs") or attributes.get(b"sfac", [b"1"])[:1] * len(names)
    times = [row[0] for row in rows]
    for index, name in enumerate(names):
        factor = parse_number(factors[index]) if index < len(factors) else None
        if factor is None or index >= len(methods) or any(len(row) < index + 2 for row in rows):
            raise InputError(
                f"the series '{name.decode('latin-1')}' lacks its METHOD, its SFAC or a value"
            )
        values = [row[index + 1] for row in rows]
        has_effect = bool(factor) and any(map(parse_number, values))
        yield (
            unquote(name).lower(),
            _Series(file_index, methods[index], factor, times, values, has_effect),
        )
