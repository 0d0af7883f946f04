"""PEST++ parameter ensembles, and the names of their parameters."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..core.files import PathLike, write_atomically
from ..errors import InputError
from ..model.grids import Grid
from .ensemble_files import format_csv_lines
from .text import read_text

DEFAULT_PATTERN = "k_{layer}_{row}_{column}"
DEFAULT_MESH_PATTERN = "k_{layer}_{cell}"

CellParameter = tuple[str, tuple[int, int, int]]  # its name, and its cell's (layer, row, column)

_VALID_NAME = re.compile(r"[A-Za-z][\w.:+-]{0,199}", re.ASCII)
_PYEMU_NAME = re.compile(r"pname:[^\s~]+?_ptype:gr_pstyle:(\w)_i:(\d+)_j:(\d+)[^\s~]*")


class _Coordinate(float):
    """A float that is formatted with two decimals by default, as in pyEMU's names."""

    def __format__(self, specification: str) -> str:
        return float.__format__(self, specification or ".2f")


def format_parameters(
    pattern: str | None, active: NDArray[np.bool_], grid: Grid, rows: slice
) -> list[CellParameter]:
    """Name a parameter for each `active` cell by `pattern`, or by the default for `grid`.

    `rows` is the slice that put the rows of `active` in the output's order.
    """
    pattern = pattern or (DEFAULT_MESH_PATTERN if grid.mesh else DEFAULT_PATTERN)
    x, y = (coordinates[rows] for coordinates in grid.compute_cell_centers())
    parameters = []
    try:
        for k, i, j in np.argwhere(active).tolist():
            keys: dict[str, float] = {"k": k, "layer": k + 1}
            keys |= (
                {"i": j, "cell": j + 1}
                if grid.mesh
                else {"i": i, "j": j, "row": i + 1, "column": j + 1}
            )
            if grid.has_coordinates:
                keys |= {"x": _Coordinate(x[i, j]), "y": _Coordinate(y[i, j])}
            parameters.append((pattern.format(**keys), (k, i, j)))
    except (LookupError, ValueError, AttributeError, TypeError) as error:
        valid_keys = "{layer}, {row} and {column}, which count from 1, {k}, {i} and {j}"
        if grid.mesh:
            valid_keys = "{layer} and {cell}, which count from 1, {k} and {i}"
        centre = ", and the cell centre's {x} and {y}" if grid.has_coordinates else ""
        raise InputError(
            f"names is {pattern!r}: it may hold {valid_keys}, which count from 0{centre}"
        ) from error
    check_names(
        [name for name, _ in parameters], f"names is {pattern!r}, which gives several cells"
    )
    return parameters


def read_parameters(templates: Sequence[PathLike], grid: Grid) -> list[CellParameter]:
    """Read the grid parameters from pyEMU's array `templates`, one for each layer of `grid`."""
    if len(templates) != grid.layers:
        raise InputError(
            f"templates has {len(templates)} files; "
            f"expected one for each layer, {grid.layers} in all"
        )
    parameters = []
    for layer, path in enumerate(templates):
        try:
            parameters += _read_template(Path(path), layer, grid)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from error
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
    check_names([name for name, _ in parameters], "templates give several cells")
    return parameters


def write_ensemble(
    path: PathLike, names: Sequence[str], rows: Iterable[tuple[int, NDArray[np.float64]]]
) -> None:
    """Write the CSV file atomically, from each sample's index and values of `names` in `rows`."""
    check_names(names, "a parameter and a cell's K have")
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="ascii", newline="") as file,
    ):
        file.writelines(format_csv_lines(["real_name", *names], rows))


def check_names(names: Sequence[str], subject: str) -> None:
    """Reject invalid or repeated `names`. `subject` starts the message about a repetition."""
    folded_names = set()
    for name in names:
        if not _VALID_NAME.fullmatch(name):
            raise InputError(
                f"{name[:40]!r} is not a valid PEST++ name: start with a letter, and use at most "
                "200 letters, digits and _ . : + -"
            )
        if name.lower() in folded_names:
            raise InputError(f"{subject} the same name, {name}")
        folded_names.add(name.lower())


def _read_template(path: Path, layer: int, grid: Grid) -> list[CellParameter]:
    text = read_text(path)
    matches = list(_PYEMU_NAME.finditer(text))
    if not text.startswith("ptf") or not matches:
        raise InputError('expected a template from pyEMU\'s add_parameters(par_type="grid")')
    if any(match[1] != "d" for match in matches):
        raise InputError(
            "its parameters are multipliers or addends, and the ensemble holds K itself: "
            'make them with par_style="direct"'
        )
    rows = [line for line in text.splitlines()[1:] if line.strip()]
    value_count = sum(len(line.replace("~", " ").split()) for line in rows)
    cells = [(layer, int(match[2]), int(match[3])) for match in matches]
    if grid.mesh:  # the rows of the array are consecutive cells
        width = len(rows[0].replace("~", " ").split())
        cells = [(layer, 0, i * width + j) for _, i, j in cells]
    if value_count != grid.ny * grid.nx or (np.max(cells, axis=0) >= grid.shape).any():
        expected = f"{grid.nx:,} values" if grid.mesh else f"{grid.ny:,} rows of {grid.nx:,}"
        raise InputError(
            f"its array has {value_count:,} values in {len(rows):,} rows; expected {expected}"
        )
    return [(match[0], cell) for match, cell in zip(matches, cells, strict=True)]
