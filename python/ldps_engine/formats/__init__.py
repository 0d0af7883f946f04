"""Readers and writers of other programs' field files.

In memory, row 0 is the southernmost and layer 0 is the top.
"""

from .layout import MAX_VALUES, MISSING_VALUES, FirstRow, get_default_units
from .reading import read_fields

__all__ = ["MAX_VALUES", "MISSING_VALUES", "FirstRow", "get_default_units", "read_fields"]
