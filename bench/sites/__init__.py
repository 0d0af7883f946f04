"""Benchmarks on published sites and data sets, and at large problem sizes."""
