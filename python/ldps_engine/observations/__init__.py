"""Observations, and the well tables that they are read from.

`records` splits a file into cells, `table` parses them into columns, `dataset` builds
`Observations`, and `resolve` converts those to a model's units, times and positions.
"""

from .columns import Floats
from .dataset import NO_CELL, NO_LAYER, Observations

__all__ = ["NO_CELL", "NO_LAYER", "Floats", "Observations"]
