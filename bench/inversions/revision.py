"""Builds of other git revisions of this project, cached by commit."""

import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path

from ldps_engine import InputError

from ..common.paths import ROOT


@dataclass(frozen=True)
class Revision:
    commit: str
    package_directory: Path  # holds its `ldps_engine`

    def __str__(self) -> str:
        return self.commit[:7]


def build_revision(revision: str, cache_directory: Path) -> Revision:
    """Build the git revision `revision` into `cache_directory`, unless it is there already."""
    commit = _resolve_commit(revision)
    package_directory = cache_directory / f"commit-{commit[:12]}-{sys.implementation.cache_tag}"
    if not package_directory.exists():
        print(f"Building {revision} into {package_directory}", file=sys.stderr, flush=True)
        _install_commit(commit, package_directory)
    return Revision(commit, package_directory)


def _resolve_commit(revision: str) -> str:
    """Return the full hash of the commit that `revision` names."""
    command = "git", "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}"
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if result.returncode:
        raise InputError(f"revision is {revision!r}; expected a commit in the history of {ROOT}")
    return result.stdout.strip()


def _install_commit(commit: str, package_directory: Path) -> None:
    """Build `commit` without CUDA, with this environment's build tools and no dependencies."""
    cache_directory = package_directory.parent
    archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    cache_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache_directory.resolve()) as directory:
        source_directory, staging_directory = Path(directory, "source"), Path(directory, "packages")
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            tar.extractall(source_directory, filter="data")
        environment = dict(os.environ)
        if shutil.which("ccache"):
            environment |= {"CMAKE_CXX_COMPILER_LAUNCHER": "ccache", "CCACHE_BASEDIR": directory}
        command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-index"]
        command += ["--no-build-isolation", "--config-settings", "cmake.define.LDPS_CUDA=OFF"]
        command += ["--target", str(staging_directory), str(source_directory)]
        subprocess.run(command, check=True, env=environment, stdout=sys.stderr)
        staging_directory.rename(package_directory)
