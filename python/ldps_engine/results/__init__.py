"""Posterior ensembles: their statistics, metrics and figures, their files, and their export."""
