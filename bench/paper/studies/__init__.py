"""One comparison per module. Each `run_study` returns its tables and an optional figure."""
