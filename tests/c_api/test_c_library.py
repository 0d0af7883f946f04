"""The installed library, as C, C++ and Fortran host programs use it."""

import re
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest
from hosts import (
    TEST_DIRECTORY,
    build_program,
    run_checked,
    run_ldps,
    run_pkg_config,
    run_unchecked,
)
from typer.testing import CliRunner

from ldps_engine import __version__
from ldps_engine.cli import app

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the checks use /proc and ldd")

ALLOWED_LIBRARIES = (
    r"linux-vdso|ld-linux|lib(c|m|mvec|dl|rt|pthread|gcc_s|stdc\+\+|gfortran|quadmath|ldps)\.so"
)


@pytest.fixture(scope="module")
def isolation_program(tmp_path_factory):
    directory = tmp_path_factory.mktemp("host_isolation")
    return build_program("host_isolation.cpp", directory, "-pthread")


@pytest.fixture
def leak_checked_program(tmp_path):
    """Only for the leak test: GCC's LeakSanitizer can abort if threads are joined concurrently."""
    return build_program("host_isolation.cpp", tmp_path, "-pthread", "-fsanitize=leak")


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory, shipped_plan):
    directory = tmp_path_factory.mktemp("examples")
    shutil.copytree(TEST_DIRECTORY.parents[1] / "examples" / "embed", directory / "source")
    options = f"-Dldps_DIR={run_ldps('config', '--cmake-dir')}", f"-DPLAN={shipped_plan}"
    run_checked("cmake", "-S", directory / "source", "-B", directory / "build", *options)
    run_checked("cmake", "--build", directory / "build")
    return directory / "build"


@pytest.mark.parametrize("name", ["minimal", "aquifer"])
def test_an_example_runs_outside_the_tree_with_no_python(example_directory, name):
    if name == "aquifer":
        run_checked("gfortran", "--version")
    run_checked(
        "ctest",
        "--test-dir",
        example_directory,
        "-R",
        name,
        "--no-tests=error",
        "--output-on-failure",
    )
    libraries = run_checked("ldd", example_directory / name).splitlines()
    assert any("libldps" in line for line in libraries)
    assert [line for line in libraries if not re.search(ALLOWED_LIBRARIES, line.split()[0])] == []


def test_exported_symbols_and_fortran_bindings_match_the_header():
    include_directory = Path(run_ldps("config", "--include-dir"))
    declared_functions = set(
        re.findall(r"LDPS_API [\w *]+ (ldps_\w+)\(", (include_directory / "ldps.h").read_text())
    )
    library = Path(run_ldps("config", "--lib-dir"), "libldps.so")
    assert (
        set(run_checked("nm", "-D", "--defined-only", library).split()[2::3]) == declared_functions
    )
    assert (
        set(re.findall(r'name="(\w+)"', (include_directory / "ldps_c.f90").read_text()))
        == declared_functions
    )
    assert run_pkg_config("--modversion") == [__version__]


def test_the_default_build_needs_no_python_and_has_a_minor_version_soname(tmp_path: Path) -> None:
    options = "-GNinja", "-DLDPS_CUDA=OFF", f"-DCMAKE_PREFIX_PATH={sysconfig.get_path('purelib')}"
    run_checked("cmake", "-S", TEST_DIRECTORY.parents[1], "-B", tmp_path, *options)
    assert "Python_" not in (tmp_path / "CMakeCache.txt").read_text()
    major, minor = __version__.split(".")[:2]
    assert f"SONAME = libldps.so.{major}.{minor}\n" in (tmp_path / "build.ninja").read_text()


def test_the_fortran_module_has_no_static_variables(tmp_path: Path) -> None:
    (tmp_path / "host.f90").write_text(
        "recursive subroutine host(engine)\nuse ldps\ntype(ldps_engine) :: engine\n"
        "print *, engine%last_error(), ldps_version()\nend\n"
    )
    sources = *run_pkg_config("--variable=fortran_sources"), "host.f90"
    run_checked("gfortran", "-c", "-fcheck=recursion", *sources, cwd=tmp_path)
    assert re.findall(r" b (.+)", run_checked("nm", "ldps.o", "host.o", cwd=tmp_path)) == []


@pytest.mark.parametrize("options", [[], ["--cmake-dir", "--lib-dir"]])
def test_config_requires_exactly_one_option(options):
    result = CliRunner().invoke(app, ["config", *options])
    assert result.exit_code == 1 and "give one of" in result.stderr


def test_invalid_arguments_return_errors(tmp_path, layered_plan, layered_model_path):
    result = run_unchecked(
        build_program("invalid_arguments.c", tmp_path), layered_plan, layered_model_path
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_the_structs_of_the_released_header_are_accepted(tmp_path, layered_plan):
    run_checked(build_program("released_structs.c", tmp_path), layered_plan)


def test_data_that_the_prior_cannot_explain_have_a_distinct_status(tmp_path, shipped_plan):
    source = (TEST_DIRECTORY.parents[1] / "examples" / "embed" / "minimal.c").read_text()
    millimetre_source = re.sub(r"\b0\.0(\d\d)\b", r"\1", source).replace("exit(1)", "exit(status)")
    (tmp_path / "wrong.c").write_text(millimetre_source)
    run_checked("cc", "wrong.c", "-o", "wrong", *run_pkg_config("--cflags", "--libs"), cwd=tmp_path)
    result = run_unchecked(tmp_path / "wrong", shipped_plan)
    assert result.returncode == 7
    assert re.search("cannot explain.* row 2 reads 75 .*skip_check", result.stderr)


@pytest.mark.parametrize(
    "test_name",
    [
        "float_environment",
        "signals_files_and_threads",
        "concurrent_engines",
        "ensemble_split_across_ranks",
        "callbacks",
    ],
)
def test_host_isolation(isolation_program, layered_plan, test_name):
    result = run_unchecked(isolation_program, layered_plan, test_name)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_a_locale_with_a_decimal_comma_changes_nothing(isolation_program, layered_plan, tmp_path):
    (tmp_path / "source").write_text(
        'LC_NUMERIC\ndecimal_point ","\nthousands_sep "."\ngrouping 3\nEND LC_NUMERIC\n'
    )
    run_unchecked("localedef", "--force", "-i", tmp_path / "source", tmp_path / "comma")
    if not (tmp_path / "comma" / "LC_NUMERIC").exists():
        pytest.skip("localedef cannot make a locale here")
    run_checked(isolation_program, layered_plan, "decimal_comma_locale", LOCPATH=str(tmp_path))


def test_repeated_lifecycles_leak_nothing(leak_checked_program, layered_plan):
    control_stderr = run_unchecked(leak_checked_program, layered_plan, "deliberate_leak").stderr
    if "fatal error" in control_stderr:
        pytest.skip("LeakSanitizer cannot run here")
    assert "detected memory leaks" in control_stderr
    # A leak would make the exit status nonzero.
    run_checked(leak_checked_program, layered_plan, "repeated_lifecycles")
