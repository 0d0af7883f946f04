"""One run of mf6, in a temporary directory."""

import os
import shutil
import signal
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ldps_engine.errors import InputError, LdpsError

from ..base import Array, RunFailed, write_files
from .snapshot import GENERATED_FILE_PREFIX

HEAD_FILE = f"{GENERATED_FILE_PREFIX}.hds"
DRY_HEAD = -1e30
NO_DATA_VALUE = 3e30  # of an observation that MODFLOW cannot evaluate
MIN_LONG_TIMEOUT = 60.0  # seconds

_OBSERVATION_HEADER_BYTES = 100
_STOP_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGKILL, signal.SIGHUP


class Step(NamedTuple):
    """A time step, counted from 1 as in MODFLOW."""

    period: int
    step: int | None  # None is the period's last


class Series(NamedTuple):
    """The values that a run saved, in the order of its time steps."""

    periods: NDArray[np.integer]
    times: Array
    values: Array  # (steps, ...)


class Results(NamedTuple):
    heads: Series  # with `DRY_HEAD` in dry cells
    observations: dict[str, Series]  # by result file


class Program(NamedTuple):
    executable: str
    timeout: float | None  # seconds

    def extend_timeout(self, factor: float) -> "Program":
        """Return the program for a run that may take `factor` times as long as usual."""
        return self._replace(timeout=self.timeout and max(factor * self.timeout, MIN_LONG_TIMEOUT))

    def execute(self, directory: Path, expected_output: str) -> None:
        """Raises RunFailed unless mf6 exits normally and writes the file `expected_output`."""
        program = find_program(self.executable)
        try:
            process = subprocess.run(
                [program],
                cwd=directory,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=self.timeout,
            )
        except subprocess.TimeoutExpired as error:
            raise RunFailed(f"MODFLOW exceeded `simulator.timeout`, {self.timeout:g} s") from error
        except OSError as error:
            raise InputError(f"`simulator.executable`: {program}: {error.strerror}") from error
        status = process.returncode
        if (
            -status in _STOP_SIGNALS
        ):  # not caused by this field, so it must not be cached as a failure
            raise LdpsError(f"MODFLOW was stopped by {signal.Signals(-status).name}")
        if status or not (directory / expected_output).exists():
            raise RunFailed(f"MODFLOW ended with status {status}: {extract_error_report(process)}")


class Job(NamedTuple):
    """A simulation that runs with any K. Arrays are (layers, rows, columns), in MODFLOW's order."""

    files: dict[str, bytes]  # all input but `conductivities`
    output_directories: frozenset[str]
    conductivities: dict[str, Array]  # the simulation's K, and the arrays that scale with it
    min_wet_head: Array  # a cell whose head is below this is dry; NEWTON does not mark such cells
    observation_files: tuple[str, ...] = ()  # binary results, of one observation each
    period_ends: tuple[float, ...] = ()

    @contextmanager
    def open_directory(self, k: Array) -> Iterator[Path]:
        """Yield a temporary directory that holds the simulation, with `k` as K."""
        arrays = {
            get_array_file(name): _encode_array(self._scale_array(name, k))
            for name in self.conductivities
        }
        with tempfile.TemporaryDirectory(prefix="ldps-") as temporary:
            directory = Path(temporary)
            write_files(self.files | arrays, directory)
            for name in self.output_directories:
                (directory / name).mkdir(parents=True, exist_ok=True)
            yield directory

    def compute_results(self, k: Array, program: Program) -> Results:
        """Run `program` with `k` as K, and return what it saves."""
        with self.open_directory(k) as directory:
            program.execute(directory, HEAD_FILE)
            return Results(
                self._read_heads(directory / HEAD_FILE),
                {name: self._read_observation(directory / name) for name in self.observation_files},
            )

    def _read_heads(self, path: Path) -> Series:
        shape = self.min_wet_head.shape
        records = np.fromfile(path, _get_head_record_dtype(shape)).reshape(-1, shape[0])
        heads = np.where(records["head"] < self.min_wet_head, DRY_HEAD, records["head"])
        return Series(records["period"][:, 0], records["times"][:, 0, 1], heads)

    def _read_observation(self, path: Path) -> Series:
        """The file has a header, a count, a name, and then a time and a value for every step."""
        try:
            data = path.read_bytes()
            _, precision, name_bytes = data[:_OBSERVATION_HEADER_BYTES].split()
            offset = _OBSERVATION_HEADER_BYTES + 4 + int(name_bytes)
            rows = np.frombuffer(data[offset:], "f8" if precision == b"double" else "f4")
            times, values = rows.astype(float).reshape(-1, 2).T
        except (OSError, ValueError) as error:
            raise RunFailed(f"MODFLOW saved no readable observations: {error}") from error
        periods, start = np.zeros(len(times), int), 0
        for period, end in enumerate(self.period_ends, 1):
            periods[start:] = period
            # A period of zero length has one step too.
            start = max(start, int(np.searchsorted(times, end * (1 - 1e-12)))) + 1
        return Series(periods, times, values)

    def _scale_array(self, name: str, k: Array) -> Array:
        """Return the array `name` at its original ratio to `k`; bit-identical at the original K."""
        if name == "k":
            return k
        original_k = self.conductivities["k"]
        with np.errstate(all="ignore"):  # inactive cells hold any value
            return np.where(original_k > 0, self.conductivities[name] * (k / original_k), k)


def extract_error_report(process: subprocess.CompletedProcess[bytes]) -> str:
    text = " ".join((process.stdout + process.stderr).decode(errors="replace").split())
    return (text.partition("ERROR REPORT:")[2] or text[-300:]).strip()[:300]


def get_array_file(name: str) -> str:
    return f"{GENERATED_FILE_PREFIX}.{name}.bin"


def _encode_array(values: Array) -> bytes:
    """Encode `values` as one record of MODFLOW's binary array input."""
    header = struct.pack("=2i2d16s3i", 1, 1, 1.0, 1.0, b"ARRAY".rjust(16), values.size, 1, 1)
    return header + values.astype(np.float64).tobytes()


def find_program(executable: str) -> str:
    """Find a program on the PATH, or beside Python in an environment that is not activated.

    Args:
        executable: The program's name or path.

    Returns:
        Its absolute path.

    Raises:
        InputError: If it is not found.
    """
    search_path = os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])
    path = shutil.which(os.path.expanduser(executable), path=search_path)
    if path is None:
        raise InputError(
            f"`simulator.executable`: cannot find the program {executable}; give its full path, "
            "or install it with: conda install -c conda-forge modflow6"
        )
    return os.path.abspath(path)


def _get_head_record_dtype(shape: tuple[int, ...]) -> np.dtype[np.void]:
    """Return the dtype of one layer in a binary head file, for a grid of `shape`."""
    header = [("step", "i4"), ("period", "i4"), ("times", "2f8"), ("text", "S16"), ("size", "3i4")]
    return np.dtype([*header, ("head", "f8", shape[1:])])
