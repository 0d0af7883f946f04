"""From graphs to fused kernels and a memory plan."""
