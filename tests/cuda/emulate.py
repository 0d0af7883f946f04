"""Runs Python with emulated GPUs, under AddressSanitizer.

python tests/cuda/emulate.py pytest tests/cuda     (a module, then its arguments)
"""

import importlib.util
import os
import runpy
import subprocess
import sys
import sysconfig
from pathlib import Path
from types import ModuleType

import pybind11

ROOT = Path(__file__).parents[2]
BUILD_DIRECTORY = ROOT / "build" / "emulator"
ASAN_OPTIONS = "detect_leaks=0:detect_stack_use_after_return=0:malloc_context_size=0"
COMPILER = os.environ.get("CXX", "g++")


def build_target(target: str) -> None:
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    configure_arguments = [
        *("-S", Path(__file__).parent / "emulator", "-B", BUILD_DIRECTORY, "-G", "Ninja"),
        f"-DPython_EXECUTABLE={sys.executable}",
        f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
    ]
    environment = os.environ | {"PATH": path, "CXX": COMPILER, "LD_PRELOAD": ""}
    for arguments in (configure_arguments, ["--build", BUILD_DIRECTORY, "--target", target]):
        subprocess.run(["cmake", *arguments], check=True, env=environment)


def load_extension(target: str, module_name: str) -> ModuleType:
    """Import the built CMake `target` as `module_name`."""
    library = BUILD_DIRECTORY / f"{target}{sysconfig.get_config_var('EXT_SUFFIX')}"
    spec = importlib.util.spec_from_file_location(module_name, library)
    sys.modules[module_name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def make_sanitizer_environment() -> dict[str, str]:
    # libasan must be loaded first, and needs libstdc++ loaded to intercept C++ exceptions.
    libraries = (
        subprocess.check_output([COMPILER, f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    )
    return os.environ | {"LD_PRELOAD": " ".join(libraries), "ASAN_OPTIONS": ASAN_OPTIONS}


def main() -> None:
    if os.environ.get("ASAN_OPTIONS") != ASAN_OPTIONS:
        build_target("_cuda")
        os.execve(sys.executable, [sys.executable, *sys.argv], make_sanitizer_environment())
    load_extension("_cuda", "ldps_engine._cuda")
    sys.path += [str(ROOT), str(ROOT / "tests")]
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
