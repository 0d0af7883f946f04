"""A full-width part of a figure."""

from collections.abc import Callable
from typing import NamedTuple

from matplotlib.figure import SubFigure


class Section(NamedTuple):
    """The height in inches that a part needs, and the function that draws it."""

    height: float
    draw: Callable[[SubFigure], None]
