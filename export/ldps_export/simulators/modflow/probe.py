"""Arrays as MODFLOW itself reads them, using only the mf6 executable.

A probe is a trivial simulation that contains the user's array definition. MODFLOW echoes the
array at full precision in its binary grid file, which it writes before solving.
"""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..base import Array, RunFailed
from .run import Program
from .snapshot import GENERATED_FILE_PREFIX, SIMULATION_NAME_FILE
from .syntax import ArrayDefinition, format_block, parse_real, parse_statements, remove_settings

GridRecords = dict[str, NDArray[Any]]

_NAME = f"{GENERATED_FILE_PREFIX}.probe"
_GRID_FILE = f"{_NAME}.dis.grb"
_HEADER_LINE_BYTES = 50
_PLAIN_NUMBER = re.compile(r"[+-]?(?:\d{1,30}\.?\d*|\.\d+)(?:[DE][+-]?0*\d{1,2})?")
_DTYPES = {"INTEGER": "i4", "DOUBLE": "f8", "CHARACTER": "S1"}


def _format_dis(shape: tuple[int, int, int], *arrays: str | bytes) -> bytes:
    sizes = (f"{key} {size}" for key, size in zip(("NLAY", "NROW", "NCOL"), shape, strict=True))
    return _NO_OPTIONS + format_block("DIMENSIONS", *sizes) + format_block("GRIDDATA", *arrays)


def _format_constants(name: str, *values: int) -> str:
    """Define the array `name` by constant `values`: one for the array, or one per layer."""
    return "\n".join(
        [name + " LAYERED" * (len(values) > 1), *(f"CONSTANT {value}" for value in values)]
    )


_NO_OPTIONS = format_block("OPTIONS")
_UNIT_DELR, _UNIT_DELC = _format_constants("DELR", 1), _format_constants("DELC", 1)
_ZERO_TOP = _format_constants("TOP", 0)
_COMMON_FILES = {
    SIMULATION_NAME_FILE: _NO_OPTIONS
    + format_block("TIMING", f"TDIS6 {_NAME}.tdis")
    + format_block("MODELS", f"GWF6 {_NAME}.nam probe")
    + format_block("EXCHANGES")
    + format_block("SOLUTIONGROUP 1", f"IMS6 {_NAME}.ims probe"),
    f"{_NAME}.tdis": _NO_OPTIONS
    + format_block("DIMENSIONS", "NPER 1")
    + format_block("PERIODDATA", "1 1 1"),
    f"{_NAME}.ims": _NO_OPTIONS,
    f"{_NAME}.ic": format_block("GRIDDATA", _format_constants("STRT", 0)),
}


@dataclass(frozen=True)
class Probe:
    program: Program
    directory: Path  # a scratch copy of the simulation, for the files that definitions name

    def read_grid(self, dis_text: bytes, grid_type: str) -> GridRecords:
        """Return the records of the binary grid file for `dis_text`, a package of `grid_type`."""
        output_options = "NOGRB", "GRB6", "NCF6", "EXPORT_ARRAY_ASCII", "EXPORT_ARRAY_NETCDF"
        return self._run(remove_settings(dis_text, "OPTIONS", *output_options), grid_type=grid_type)

    def read_real_array(self, definition: ArrayDefinition, shape: tuple[int, int, int]) -> Array:
        """MODFLOW reads an NPF array as it does BOTM if LAYERED, and otherwise as it does DELR."""
        if (constants := expand_constants(definition, shape)) is not None:
            return constants
        layer_count, cell_count = shape[0], math.prod(shape)
        if not definition.layered:
            dis_text = _format_dis(
                (1, 1, cell_count),
                definition.format_as("DELR"),
                _UNIT_DELC,
                _ZERO_TOP,
                _format_constants("BOTM", -1),
                f"IDOMAIN\nINTERNAL\n1 {cell_count}*0",
            )
            return self._read_as("DELR", dis_text).reshape(shape)
        # Only the second of two extra layers is active, so no thickness depends on the values.
        dis_text = _format_dis(
            (layer_count + 2, *shape[1:]),
            _UNIT_DELR,
            _UNIT_DELC,
            _ZERO_TOP,
            definition.format_as("BOTM") + b"CONSTANT 0\nCONSTANT -1",
            _format_constants("IDOMAIN", *[0] * (layer_count + 1), 1),
        )
        return self._read_as("BOTM", dis_text)[:cell_count].reshape(shape)

    def read_integer_vector(self, definition: ArrayDefinition, size: int) -> NDArray[np.int32]:
        """MODFLOW reads it as it does a layer of IDOMAIN. A second layer provides active cells."""
        dis_text = _format_dis(
            (2, 1, size),
            _UNIT_DELR,
            _UNIT_DELC,
            _ZERO_TOP,
            _format_constants("BOTM", -1, -2),
            b"IDOMAIN LAYERED\n" + definition.records + f"\nINTERNAL\n1 {size}*0".encode(),
        )
        return self._read_as("IDOMAIN", dis_text)[:size]

    def read_cell_types(
        self, definition: ArrayDefinition, shape: tuple[int, int, int]
    ) -> NDArray[np.int32]:
        """Return ICELLTYPE, in inactive cells too. Every negative value becomes -1."""
        constants = expand_constants(definition, shape)
        if constants is not None and np.isin(constants, (-1, 0, 1)).all():
            return constants.astype(np.int32)
        bottoms = _format_constants("BOTM", *range(-1, -shape[0] - 1, -1))
        dis_text = _format_dis(shape, _UNIT_DELR, _UNIT_DELC, _ZERO_TOP, bottoms)
        # MODFLOW replaces a negative value by 1, or by 0 under THICKSTRT.
        plain, with_thickstrt = (
            self._run(dis_text, definition.format_as("ICELLTYPE"), option)["ICELLTYPE"]
            for option in ("", "THICKSTRT")
        )
        return np.where(plain == with_thickstrt, plain, -1).reshape(shape)

    def _read_as(self, alias: str, dis_text: bytes) -> NDArray[Any]:
        try:
            return self._run(dis_text)[alias]
        except RunFailed as error:
            raise RunFailed(re.sub(rf" (?:for )?(?:array )?{alias}\b", "", str(error))) from error

    def _run(
        self,
        dis_text: bytes,
        cell_types: bytes = b"ICELLTYPE\nCONSTANT 0",
        npf_option: str = "",
        grid_type: str = "DIS",
    ) -> GridRecords:
        npf_text = format_block("OPTIONS", npf_option)
        npf_text += format_block("GRIDDATA", cell_types, _format_constants("K", 1))
        packages = f"{grid_type}6 {_NAME}.dis", f"IC6 {_NAME}.ic", f"NPF6 {_NAME}.npf"
        files = _COMMON_FILES | {
            f"{_NAME}.nam": _NO_OPTIONS + format_block("PACKAGES", *packages),
            f"{_NAME}.dis": dis_text,
            f"{_NAME}.npf": npf_text,
        }
        for name, text in files.items():
            (self.directory / name).write_bytes(text)
        grid_file = self.directory / _GRID_FILE
        grid_file.unlink(missing_ok=True)
        try:
            self.program.execute(self.directory, _GRID_FILE)
        except RunFailed as error:  # the solution is irrelevant once the grid file is complete
            with suppress(OSError, ValueError):
                return _parse_grid_file(grid_file.read_bytes())
            # MODFLOW's unit report names the probe's file, which the user has never seen.
            raise RunFailed(str(error).partition(" UNIT ERROR REPORT")[0]) from error
        return _parse_grid_file(grid_file.read_bytes())


def expand_constants(definition: ArrayDefinition, shape: tuple[int, int, int]) -> Array | None:
    """Return the array if all its records are CONSTANT, which needs no run. Otherwise None."""
    constants = []
    for statement in parse_statements(definition.records, block="GRIDDATA"):
        keyword, value, *_ = *statement.words, ""
        if keyword != "CONSTANT" or not _PLAIN_NUMBER.fullmatch(value):
            return None
        constants.append(parse_real(value))
    if len(constants) != (shape[0] if definition.layered else 1):
        return None
    return np.full(shape, np.reshape(constants, (-1, 1, 1)))


def _parse_grid_file(data: bytes) -> GridRecords:
    """Return each record as a flat array. Raises ValueError if `data` is truncated."""
    offset = 4 * _HEADER_LINE_BYTES
    *_, record_count, _, line_bytes = data[:offset].split()
    declarations = np.frombuffer(data, f"S{int(line_bytes)}", int(record_count), offset)
    offset += declarations.nbytes
    records = {}
    for declaration in declarations:
        name, kind, _, rank, *sizes = declaration.decode().split()
        count = math.prod(map(int, sizes[: int(rank)]))
        records[name] = np.frombuffer(data, _DTYPES[kind], count, offset)
        offset += records[name].nbytes
    return records
