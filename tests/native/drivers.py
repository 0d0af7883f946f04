"""Builds and runs driver.cpp and the runtime, with sanitizers or for another architecture."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from numpy.typing import ArrayLike, NDArray
from unity_sources import list_separate_sources

from support.native_network import list_isas

SOURCE_DIRECTORY = Path(__file__).parent
ROOT = SOURCE_DIRECTORY.parents[1]


class BuildVariant(NamedTuple):
    """A toolchain configuration. `emulator` is the command prefix that runs its executables."""

    compiler: str
    flags: str = ""
    emulator: tuple[str, ...] = ()
    cmake_options: tuple[str, ...] = ()


VARIANTS = {
    "address": BuildVariant(
        "clang++",
        "-gline-tables-only -fsanitize=address,undefined -fno-sanitize-recover=all"
        " -D_GLIBCXX_ASSERTIONS",
    ),
    "thread": BuildVariant("clang++", "-gline-tables-only -fsanitize=thread"),
    "aarch64": BuildVariant(
        "aarch64-linux-gnu-g++",
        emulator=("qemu-aarch64",),
        cmake_options=(
            "-DCMAKE_SYSTEM_NAME=Linux",
            "-DCMAKE_SYSTEM_PROCESSOR=aarch64",
            "-DCMAKE_EXE_LINKER_FLAGS=-static",
        ),
    ),
}


def _run_command(*command: object, stdin_bytes: bytes = b"") -> bytes:
    """Run `command` with `stdin_bytes` on stdin and return its stdout.

    Raises RuntimeError on a nonzero exit status, which includes any sanitizer report.
    """
    search_path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    result = subprocess.run(
        list(map(str, command)),
        input=stdin_bytes,
        capture_output=True,
        env=os.environ | {"PATH": search_path},
    )
    if result.returncode:
        log = result.stderr + (b"" if stdin_bytes else result.stdout)
        raise RuntimeError(
            f"exit status {result.returncode}\n{log.decode(errors='replace')[-8000:]}"
        )
    return result.stdout


def _skip_if_toolchain_is_missing(variant: BuildVariant) -> None:
    for tool in (variant.compiler, *variant.emulator):
        if not shutil.which(tool):
            pytest.skip(f"{tool} is not installed")
    if "-fsanitize" in variant.flags:
        try:
            link_arguments = *variant.flags.split(), "-xc++", "-", "-o", os.devnull
            _run_command(variant.compiler, *link_arguments, stdin_bytes=b"int main() {}")
        except RuntimeError:
            pytest.skip(f"the sanitizers' libraries of {variant.compiler} are not installed")


class Driver:
    """The driver executable, built for `VARIANTS[name]`; in release mode if `optimised`."""

    def __init__(self, name: str, optimised: bool) -> None:
        variant = VARIANTS[name]
        build_type = "Release" if optimised else "None"
        _skip_if_toolchain_is_missing(variant)
        build_directory = ROOT / "build" / "native" / f"{name}-{build_type}"
        _run_command(
            *("cmake", "-S", SOURCE_DIRECTORY, "-B", build_directory, "-G", "Ninja"),
            *variant.cmake_options,
            f"-DCMAKE_BUILD_TYPE={build_type}",
            f"-DCMAKE_CXX_COMPILER={variant.compiler}",
            f"-DCMAKE_CXX_FLAGS={variant.flags}",
            f"-DSEPARATE_SOURCES={';'.join(list_separate_sources(ROOT))}",
            f"-DHOST_ISAS={';'.join(list_isas())}",
            f"-DCMAKE_PREFIX_PATH={';'.join(filter(None, sys.path))}",
        )
        _run_command("cmake", "--build", build_directory)
        self.name = name
        self._command = (*variant.emulator, build_directory / "driver")
        lines = _run_command(*self._command, "settings").decode().splitlines()
        self.settings = [tuple(line.split()) for line in lines]  # (instruction set, precision)

    def __call__(self, *arguments: object, arrays: ArrayLike = ()) -> NDArray[np.float32]:
        """Run the driver with `arguments`, and `arrays` on stdin. Return one row per setting.

        Asserts that the results do not depend on the thread count.
        """
        output = _run_command(*self._command, *arguments, stdin_bytes=np.float32(arrays).tobytes())
        results = np.frombuffer(output, np.float32).reshape(len(self.settings), 2, -1)
        np.testing.assert_array_equal(results[:, 0], results[:, 1])
        return results[:, 0]
