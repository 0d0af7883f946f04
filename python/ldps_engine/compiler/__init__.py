"""Compiles forward ONNX graphs to a plan for the runtime (see docs/architecture.md)."""
