"""Utilities that the other packages share. They import nothing else from `ldps_export`."""
