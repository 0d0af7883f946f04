"""The values of arrays, which MODFLOW itself reads unless they are constants."""

from contextlib import ExitStack

import numpy as np

from ldps_engine.errors import InputError
from ldps_engine.formats.layout import Shape

from ...base import Array, RunFailed
from ..probe import Probe, expand_constants
from ..simulation import Simulation
from ..syntax import ArrayDefinition


class ArrayReader:
    """Copies the simulation for a probe only when one is needed. `cleanup` deletes the copy."""

    def __init__(self, simulation: Simulation, cleanup: ExitStack) -> None:
        self._simulation, self._cleanup = simulation, cleanup
        self._probe: Probe | None = None
        self._last: tuple[object, Array] | None = None  # consecutive periods often repeat an array

    def read(self, definition: ArrayDefinition, shape: Shape) -> Array:
        """Return the array in MODFLOW's order, with any FACTOR applied."""
        if (constants := expand_constants(definition, shape)) is not None:
            return constants
        key = definition.layered, definition.records, shape
        if self._last is None or self._last[0] != key:
            self._probe = self._probe or self._cleanup.enter_context(self._simulation.open_probe())
            try:
                values = self._probe.read_real_array(definition, shape)
            except RunFailed as error:
                raise InputError(f"MODFLOW cannot read an array: {error}") from error
            if not np.isfinite(values).all():
                raise InputError("an array holds NaN or an infinite value")
            self._last = key, values
        return self._last[1]
