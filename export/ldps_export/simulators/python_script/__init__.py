"""Runs a function in a Python file so that its results depend on hashed files only."""

from .script import Script, describe_exception, load_script

__all__ = ["Script", "describe_exception", "load_script"]
