"""Checks of a trained model, and of a result against the true simulator."""
