"""The `[parameters.NAME]` tables of a site file: the unknowns beside K."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from ldps_engine.errors import InputError
from ldps_engine.formats import FirstRow, read_fields
from ldps_engine.formats.text import parse_numbers, read_text
from ldps_engine.model.constraints import NonNegative, Positive
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Parameter

MAX_ZONE = 2**24  # larger integers are not exact in a single-precision file

_PLAIN_ARRAY_SUFFIXES = ".txt", ".ref", ".arr"


class ParameterSection(Struct, frozen=True, forbid_unknown_fields=True):
    """A log-normal unknown: a multiplier of MODFLOW's input, or a Python simulator's argument.

    Attributes:
        sd_ln: The prior standard deviation of its logarithm. 0 holds it fixed.
        package: For MODFLOW, a package type such as "wel", or a package's name. "MODEL/PACKAGE"
            selects one of another model. The parameter named `recharge` defaults to "rch".
        variable: The array or list column of `package`, such as "q".
        geometric_mean: The prior median.
        per: What it has one value for.
        zones: With `per = "zone"`, a file with each cell's zone number. Zone 0 is not scaled.
        first_row: The side at which the rows of `zones` start.
        variogram: With `per = "cell"`, the spatial correlation of its logarithm.
    """

    sd_ln: NonNegative
    package: str | None = None
    variable: str | None = None
    geometric_mean: Positive = 1.0
    per: Literal["model", "layer", "period", "zone", "cell"] = "model"
    zones: Path | None = None
    first_row: FirstRow | None = None
    variogram: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if (self.per == "zone") != (self.zones is not None):
            raise ValueError('`zones` and `per = "zone"` each need the other')
        if self.first_row and not self.zones:
            raise ValueError("`first_row` describes `zones`, which is missing")
        if self.variogram is not None and self.per != "cell":
            raise ValueError('`variogram` needs `per = "cell"`')

    def build_parameter(
        self, name: str, labels: Sequence[int] = (), cell_shape: tuple[int, ...] = ()
    ) -> Parameter:
        """Return the manifest's entry, with a value for each of `labels` or of `cell_shape`."""
        shapes = {"model": (), "cell": cell_shape}
        return Parameter(
            name,
            self.sd_ln,
            self.geometric_mean,
            self.per,
            shapes.get(self.per, (len(labels),)),
            () if self.per in shapes else tuple(map(int, labels)),
            self.package or "",
            self.variable or "",
        )

    def read_zones(self, grid: Grid) -> NDArray[np.int64]:
        """Return each cell's zone, (layers, ny, nx). A file of one layer applies to every layer."""
        if self.zones is None:
            raise InputError("`zones` is missing")
        values = _read_cell_values(self.zones, grid, self.first_row)
        values = np.where(np.isnan(values), 0, values)
        if (is_invalid := (values < 0) | (values > MAX_ZONE) | (values != values.round())).any():
            raise InputError(
                f"`zones` holds {values[is_invalid][0]:g}; expected integers from 0 to {MAX_ZONE}"
            )
        return np.broadcast_to(values, grid.shape).astype(np.int64)


def check_parameter_names(sections: Mapping[str, ParameterSection]) -> None:
    """Reject names that cannot be keyword arguments, NetCDF variables and PEST++ parameters."""
    folded_names = [name.casefold() for name in sections]
    for name in sections:
        if not re.fullmatch(r"[A-Za-z]\w{0,63}", name, re.ASCII):
            raise InputError(
                f"`parameters`: the name '{name}' must be a letter followed by at most 63 "
                "letters, digits or underscores"
            )
        if folded_names.count(name.casefold()) > 1:
            raise InputError(f"`parameters` has the name '{name}' twice, ignoring case")


def list_zone_files(sections: Mapping[str, ParameterSection]) -> tuple[Path, ...]:
    return tuple(section.zones for section in sections.values() if section.zones)


def list_zone_numbers(zones: NDArray[np.int64]) -> list[int]:
    """Return the distinct `zones` but 0, in increasing order."""
    if not zones.any():
        raise InputError("`zones` holds only zone 0, which has no value")
    return np.unique(zones[zones > 0]).tolist()


def _read_cell_values(path: Path, grid: Grid, first_row: FirstRow | None) -> NDArray[np.floating]:
    """Return the array in `path` as (1 or layers, ny, nx), with row 0 in the south."""
    is_plain = path.suffix.lower() in _PLAIN_ARRAY_SUFFIXES
    values: NDArray[np.floating]
    if is_plain:  # as in MODFLOW's OPEN/CLOSE files
        try:
            values = parse_numbers(read_text(path).replace(",", " "), allow_repeats=True)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from error
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
    elif grid.mesh:
        values = read_fields(path)
        if values.shape[-1] != grid.nx:
            raise InputError(
                f"{path} has {values.shape[-1]:,} columns; expected {grid.nx:,}, one for each cell"
            )
    else:
        with suppress(InputError):
            if len(values := read_fields(path, (1, grid.ny, grid.nx), None, first_row)) == 1:
                return values[0]
        values = read_fields(path, grid.shape, None, first_row)
    if values.size not in (grid.ny * grid.nx, math.prod(grid.shape)):
        raise InputError(
            f"{path} has {values.size:,} values; expected {grid.ny * grid.nx:,} for each of "
            f"{grid.layers} layers, or for one"
        )
    values = values.reshape(-1, grid.ny, grid.nx)
    return values[:, ::-1] if is_plain and first_row != "south" else values
