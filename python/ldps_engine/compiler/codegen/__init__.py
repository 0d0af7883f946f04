"""Serialisation of compiled networks: plans and ONNX."""
