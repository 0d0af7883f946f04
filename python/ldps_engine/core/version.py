"""The package version. CMakeLists.txt reads it from this file."""

__version__ = "0.1.1.dev0"
