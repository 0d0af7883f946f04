"""Draws a decoded field towards the two values of its facies."""

import math

from torch import Tensor, nn

# Of the sigmoid, over the interval between the facies. Its slope at a facies value is then 0.15.
STEEPNESS = 8.0


class FaciesSaturation(nn.Module):
    """A sigmoid that leaves `low` and `high` unchanged, and is nearly flat there.

    Exact flow is very sensitive to small changes of K within a facies. A sampler would fit the data
    through those, which the prior then removes, and not by moving the facies' boundaries.
    """

    def __init__(self, low: float, high: float) -> None:
        super().__init__()
        self.center, self.half_range = (low + high) / 2, (high - low) / 2

    def forward(self, field: Tensor) -> Tensor:
        gain = STEEPNESS / 4
        saturated = ((field - self.center) * (gain / self.half_range)).tanh()
        return self.center + saturated * (self.half_range / math.tanh(gain))
