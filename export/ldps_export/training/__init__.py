"""Training stages, from a configuration to a model file."""
