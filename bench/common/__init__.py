"""Cases, scores, tables and reference methods that several benchmarks use."""
