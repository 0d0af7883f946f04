"""The paper's comparisons: `python -m bench.paper --help`."""
