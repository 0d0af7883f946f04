"""Builds and runs programs against the installed library."""

import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest
from typer.testing import CliRunner

from ldps_engine.cli import app

TEST_DIRECTORY = Path(__file__).parent
SEARCH_PATH = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
WARNING_FLAGS = "-Wall", "-Werror", "-pedantic"


def run_ldps(*arguments: object) -> str:
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout.strip()


def run_unchecked(
    program: str | Path, *arguments: object, cwd: Path | None = None, **environment: str
) -> subprocess.CompletedProcess[str]:
    """Run `program` without PYTHON* variables. Skip the test if it names a missing tool."""
    if isinstance(program, str) and not shutil.which(program, path=SEARCH_PATH):
        pytest.skip(f"{program} is not installed")
    inherited_variables = {
        name: value for name, value in os.environ.items() if not name.startswith("PYTHON")
    }
    command = [str(argument) for argument in (program, *arguments)]
    environment = inherited_variables | {"PATH": SEARCH_PATH} | environment
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


def run_checked(
    program: str | Path, *arguments: object, cwd: Path | None = None, **environment: str
) -> str:
    result = run_unchecked(program, *arguments, cwd=cwd, **environment)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def run_pkg_config(*options: str) -> list[str]:
    directory = run_ldps("config", "--pkg-config-dir")
    return run_checked("pkg-config", *options, "ldps", PKG_CONFIG_PATH=directory).split()


def build_program(source: str, output_directory: Path, *options: str) -> Path:
    """Compile `source` with the extra compiler `options`, and return the executable's path."""
    compiler, *language_flags = {
        ".c": ["cc", "-std=c99", "-Wextra"],
        ".cpp": ["c++", "-std=c++20"],
        ".f90": ["gfortran", "-std=f2018", *run_pkg_config("--variable=fortran_sources")],
    }[Path(source).suffix]
    program = output_directory / source.replace(".", "_")
    arguments = *WARNING_FLAGS, *language_flags, TEST_DIRECTORY / source
    library_flags = run_pkg_config("--cflags", "--libs")
    run_checked(compiler, *arguments, "-o", program, *library_flags, *options, cwd=output_directory)
    return program
