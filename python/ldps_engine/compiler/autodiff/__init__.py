"""Automatic differentiation of graphs."""
