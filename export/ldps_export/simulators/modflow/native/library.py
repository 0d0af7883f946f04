"""A flow model's variables as MODFLOW itself holds them, read through its library libmf6."""

import pickle
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...base import UnsupportedFlow
from ..multipliers.packages import Package
from ..run import Job, Program, extract_error_report, find_program
from ..snapshot import GENERATED_FILE_PREFIX, SIMULATION_NAME_FILE
from ..syntax import format_block, parse_block
from .source import FlowSource

MODEL = "FLOW"  # the model's name in addresses

_LIBRARY_NAMES = "libmf6.so", "libmf6.dylib", "libmf6.dll"
_NAME = f"{GENERATED_FILE_PREFIX}.flow"
_OUTPUT_TYPES = "oc", "obs"


class Memory:
    """Variables by address, such as "FLOW/NPF/K22". Node numbers in them count from 1."""

    def __init__(self, variables: dict[str, tuple[str, list[bytes]]]) -> None:
        self._variables = variables

    def get_array(self, address: str, step: int = 0) -> NDArray[Any]:
        """Return the variable as a vector, in Fortran's order."""
        type_name, history = self._get_variable(address)
        if type_name.startswith("STRING"):
            length = int(type_name.split()[1].removeprefix("LEN=")) + 1
            strings = np.frombuffer(history[step], f"S{length}").tolist()
            return np.array([string.partition(b"\0")[0].strip() for string in strings])
        return np.frombuffer(history[step], "f8" if type_name.startswith("DOUBLE") else "i4")

    def get_scalar(self, address: str, step: int = 0) -> Any:
        return self.get_array(address, step).item()

    def list_versions(self, addresses: Sequence[str]) -> list[tuple[int, ...]]:
        """Return a key for each step. Steps with equal keys have equal values at `addresses`."""
        histories = [map(id, self._get_variable(address)[1]) for address in addresses]
        return list(zip(*histories, strict=True))

    def _get_variable(self, address: str) -> tuple[str, list[bytes]]:
        if address not in self._variables:
            raise UnsupportedFlow(
                f"this version of libmf6 has no variable {address}: install a newer MODFLOW 6"
            )
        return self._variables[address]


def get_package_path(package: Package) -> str:
    """Return the part of an address that selects a package of which a model may have several."""
    return f"{MODEL}/{_get_package_name(package)}"


def find_library(executable: str) -> Path:
    """Return libmf6, which is beside mf6 in MODFLOW's releases and in ../lib in conda's."""
    program = Path(find_program(executable))
    for directory in (program.parent, program.resolve().parent):
        for name in _LIBRARY_NAMES:
            for path in (directory / name, directory.parent / "lib" / name):
                if path.is_file():
                    return path
    raise UnsupportedFlow(
        f"MODFLOW's library libmf6, which reads the simulation, is not in {program.parent} or in "
        f"{program.parent.parent / 'lib'} (conda-forge's modflow6 and USGS's releases include it)"
    )


def read_memory(
    source: FlowSource,
    job: Job,
    program: Program,
    step_count: int,
    constant_addresses: Sequence[str],
    varying_addresses: Sequence[str],
) -> Memory:
    """Return the variables of the flow model of `job`, with K = 1 and no multipliers.

    Those at `varying_addresses` are read in each of the first `step_count` time steps.
    """
    library = find_library(program.executable)
    request = str(library), step_count, list(constant_addresses), list(varying_addresses)
    files = job.files | _format_name_files(source, job) | {f"{_NAME}.in": pickle.dumps(request)}
    script = Path(__file__).with_name("memory_dump.py")
    with job._replace(files=files).open_directory(np.ones(job.min_wet_head.shape)) as directory:
        try:
            process = subprocess.run(
                [sys.executable, "-I", "-S", script, f"{_NAME}.in", f"{_NAME}.out"],
                cwd=directory,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=program.timeout,
            )
        except subprocess.TimeoutExpired as error:
            raise UnsupportedFlow(f"{library} timed out after {program.timeout:g} s") from error
        result = directory / f"{_NAME}.out"
        if process.returncode or not result.stat().st_size:
            raise UnsupportedFlow(
                f"{library} cannot read the simulation: {extract_error_report(process)}"
            )
        return Memory(pickle.loads(result.read_bytes()))


def _get_package_name(package: Package) -> str:
    return f"{package.type.upper()}_{package.number}"


def _format_name_files(source: FlowSource, job: Job) -> dict[str, bytes]:
    """Return a simulation of the flow model alone, with known names and no output."""
    name_text = job.files[source.name_file]
    lines = [
        name_text[entry.start : entry.tokens[1].end]
        for entry in parse_block(name_text, "PACKAGES")
        if entry.keyword.lower().removesuffix("6") not in _OUTPUT_TYPES
    ]
    packages = [package for package in source.model.packages if package.type not in _OUTPUT_TYPES]
    lines = [
        b"%s %s" % (line, _get_package_name(package).encode())
        for line, package in zip(lines, packages, strict=True)
    ]
    return {
        SIMULATION_NAME_FILE: format_block("OPTIONS")
        + format_block("TIMING", f"TDIS6 {_NAME}.tdis")
        + format_block("MODELS", f"GWF6 {_NAME}.nam {MODEL}")
        + format_block("EXCHANGES")
        + format_block("SOLUTIONGROUP 1", f"IMS6 {_NAME}.ims {MODEL}"),
        f"{_NAME}.tdis": source.timing.format_tdis(source.timing.period_count),
        f"{_NAME}.ims": format_block("OPTIONS")
        + format_block("LINEAR", "LINEAR_ACCELERATION BICGSTAB"),
        f"{_NAME}.nam": format_block("OPTIONS", "NEWTON" * source.is_newton)
        + format_block("PACKAGES", *lines),
    }
