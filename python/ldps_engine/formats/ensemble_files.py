"""Encoders of an ensemble as MODFLOW arrays or GRDECL files, one set for each member."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..model.grids import Grid
from .modflow_inputs import is_rendered_file

PARAMETERS_FILE_NAME = "parameters.csv"

Member = tuple[int, NDArray[np.float64]]  # its sample index, and K (layers, ny, nx)
NamedContent = tuple[str, bytes]  # a file's name and content

_NUMBER_FORMAT = "%.7e"
_GRDECL_VALUES_PER_LINE = 8  # Eclipse reads 132 characters of a line
_MESH_VALUES_PER_LINE = 10

_LINES_PATTERN = rb"(?:-?\d\.\d{7}e[+-]\d{2,3}[ \n])++"
# A pattern of file names, and the pattern of their content.
_SIGNATURES = {
    r"(k|k22|k33|angle[123]|wetdry)_\d{4,}_layer[1-9]\d*\.txt": _LINES_PATTERN,
    r"[a-z]\w{0,7}_\d{4,}\.grdecl": (
        rb"-- Sample \d+: \d+ x \d+ x \d+ cells, J from the .*\n\w+\n" + _LINES_PATTERN + rb"/\n"
    ),
    re.escape(PARAMETERS_FILE_NAME): rb"sample,[\w,]++\n(?:\d++(?:,\d\.\d{7}e[+-]\d\d)++\n)++",
}


def format_values(values: NDArray[np.float64], width: int, separator: str = " ") -> str:
    """Format `values` as lines of `width` values, and a shorter last line for any remainder."""
    line_count, remainder = divmod(values.size, width)
    full_line, last_line = (
        separator.join([_NUMBER_FORMAT] * count) + "\n" for count in (width, remainder)
    )
    return (full_line * line_count + last_line * bool(remainder)) % tuple(values.ravel().tolist())


def format_csv_lines(
    header: Sequence[str], rows: Iterable[tuple[int, NDArray[np.float64]]]
) -> Iterator[str]:
    """Yield the line `header`, then a line for each sample index and its values in `rows`."""
    yield ",".join(header) + "\n"
    for sample_index, values in rows:
        yield f"{sample_index},{format_values(values, values.size, ',')}"


def encode_modflow_arrays(
    name: str, sample_index: int, values: NDArray[np.float64], grid: Grid
) -> Iterator[NamedContent]:
    """Yield a file for each layer of `values`, a sample's array `name` in MODFLOW's order."""
    width = _MESH_VALUES_PER_LINE if grid.mesh else grid.nx
    for layer, plane in enumerate(values, start=1):
        yield _format_array_name(name, sample_index, layer), format_values(plane, width).encode()


def format_griddata_lines(sample_index: int, names: Iterable[str], layers: int) -> list[str]:
    """Return the lines of a GRIDDATA block that read the files of `encode_modflow_arrays`."""
    lines = []
    for name in names:
        lines.append(name.upper() + " LAYERED" * (layers > 1))  # DISU rejects LAYERED
        lines += [
            f"  OPEN/CLOSE {_format_array_name(name, sample_index, layer)}"
            for layer in range(1, layers + 1)
        ]
    return lines


def encode_grdecl_files(
    members: Iterable[Member], keyword: str, note: str
) -> Iterator[NamedContent]:
    """Yield a file for each member, whose title comment ends with `note`."""
    for sample_index, k in members:
        title = f"-- Sample {sample_index}: {' x '.join(map(str, k.shape[::-1]))} cells, {note}"
        text = f"{title}\n{keyword}\n{format_values(k, _GRDECL_VALUES_PER_LINE)}/\n"
        yield f"{keyword.lower()}_{sample_index:04}.grdecl", text.encode()


def is_member_file(path: Path) -> bool:
    """Whether `path` has both a name and the exact layout that the encoders here produce."""
    return is_rendered_file(path) or any(
        re.fullmatch(name, path.name) and re.fullmatch(content, path.read_bytes())
        for name, content in _SIGNATURES.items()
    )


def _format_array_name(name: str, sample_index: int, layer: int) -> str:
    return f"{name}_{sample_index:04}_layer{layer}.txt"
