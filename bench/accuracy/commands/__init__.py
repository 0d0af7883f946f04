"""One benchmark per module. Each `run_benchmark` returns its tables."""
