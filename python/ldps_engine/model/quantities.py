"""The named quantities of a model beside its field: outputs and parameters."""

import math
from typing import Annotated, Literal

from msgspec import Meta, Struct

from .constraints import Count, Positive


class Output(Struct, frozen=True):
    """A named quantity that the forward model predicts: a field, a scalar, or a series of either.

    Attributes:
        name: The name by which observations select it.
        layers: The number of layers; 1 if it is not spatial.
        units: Its units; "1" if undeclared.
        natural_zero: False for a value over an arbitrary datum, which has no relative noise.
        spread: Its standard deviation over the training set.
        times: The increasing simulation times at which it has values; empty if it has no time axis.
        is_spatial: Whether it has a value in each cell. If not, it has no position.
        modes: The number of temporal modes, whose coefficients the surrogate returns in place of
            the values at `times`. It is 0 if there are no times, and before training.
        time_span: If it has no `times` but its simulation changes with time, the first and the last
            time at which its value applies. They are equal unless its time step is steady.
    """

    name: str
    layers: Count = 1
    units: str = "1"
    natural_zero: bool = True
    spread: Positive | None = None
    times: tuple[float, ...] = ()
    is_spatial: bool = True
    modes: Annotated[int, Meta(ge=0)] = 0
    time_span: tuple[float, float] | None = None


class Parameter(Struct, frozen=True):
    """A positive unknown beside K: a multiplier of MODFLOW's input, or a Python simulator's value.

    Attributes:
        name: Its name in the site file and in results.
        sd_ln: The prior standard deviation of its logarithm.
        geometric_mean: The prior median, which calls that are given K alone use.
        per: What it has one value for.
        shape: () per model, (n,) per layer, period or zone, and (layers, ny, nx) per cell, in the
            order of a field. A package's array that has no layers gives (1, ny, nx).
        labels: The n layer, period or zone numbers, as MODFLOW counts them; otherwise empty.
        package: The MODFLOW package that it multiplies; empty for a Python simulator.
        variable: The array or list column of `package`.
    """

    name: str
    sd_ln: Positive
    geometric_mean: Positive = 1.0
    per: Literal["model", "layer", "period", "zone", "cell"] = "model"
    shape: tuple[Count, ...] = ()
    labels: tuple[int, ...] = ()
    package: str = ""
    variable: str = ""

    @property
    def size(self) -> int:
        return math.prod(self.shape)
