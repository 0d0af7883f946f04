"""Directories of the source checkout."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
BUILD_DIRECTORY = ROOT / "build"
CACHE_DIRECTORY = BUILD_DIRECTORY / "bench-cache"
RESULTS_DIRECTORY = BUILD_DIRECTORY / "bench-results"
