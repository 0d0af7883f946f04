"""Accuracy benchmarks: `python -m bench.accuracy --help`."""
