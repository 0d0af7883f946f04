"""Utilities that every layer uses: files, argument validation, units and Dask."""
