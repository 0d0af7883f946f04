"""The caller's simulator, in which `Engine.invert` corrects its samples."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .errors import InputError
from .model.layout import ParameterValues
from .model.manifest import Manifest
from .observations import Floats
from .physics import validate_signature


@runtime_checkable
class BatchSimulator(Protocol):
    """A simulator that takes all the runs of a round at once, and may distribute them."""

    def run_batch(self, log_k: NDArray[Any], parameters: Mapping[str, Any], /) -> ArrayLike:
        """Return the readings (n, observations) of the fields (n, *field) and their `parameters`.

        The row of a run that is dry or fails holds NaN.
        """


Simulator = Callable[..., ArrayLike | None] | BatchSimulator
"""A forward model with no derivatives: `simulator(log_k, **parameters)` returns the readings.

- `log_k` is one field, and each parameter is one value, as in one sample of a posterior.
- The result has one value per observation, in the model's units. Only those of head rows are used.
- A run that is dry or fails returns None, or NaN for any head.

It is called on the thread that called the engine, and its exceptions propagate. See
`BatchSimulator` for parallel runs.
"""


class SimulatorAdapter:
    """Adapts a `Simulator` to the runtime's flat rows of θ, and validates its results."""

    def __init__(
        self,
        simulator: Simulator,
        manifest: Manifest,
        row_count: int,
        split_theta: Callable[[NDArray[Any]], tuple[NDArray[Any], ParameterValues]],
    ) -> None:
        if not isinstance(simulator, BatchSimulator):
            if not callable(simulator):
                raise InputError(
                    "simulator must be a function, or have a method run_batch, "
                    f"not {type(simulator).__name__}"
                )
            if names := [parameter.name for parameter in manifest.parameters]:
                validate_signature("simulator", simulator, names)
        self._simulator = simulator
        self._theta_size = int(np.prod(manifest.parameter_layout.shape))
        self._row_count = row_count
        self._split_theta = split_theta

    def __call__(self, theta: NDArray[np.float32]) -> Floats:
        """Return the readings (n, observations) of the n concatenated rows of `theta`."""
        fields, parameters = self._split_theta(theta.reshape(-1, self._theta_size))
        shape = len(fields), self._row_count
        if isinstance(self._simulator, BatchSimulator):
            return _validate_readings(self._simulator.run_batch(fields, parameters), shape)
        readings = np.full(shape, np.nan)
        for index, field in enumerate(fields):
            values = {name: array[index] for name, array in parameters.items()}
            if (result := self._simulator(field, **values)) is not None:
                readings[index] = _validate_readings(result, shape[1:])
        return readings


def _validate_readings(readings: ArrayLike, expected_shape: tuple[int, ...]) -> Floats:
    array = np.asarray(readings)
    if array.shape != expected_shape or array.dtype.kind not in "fiu":
        raise InputError(
            f"the simulator must return real numbers of shape {expected_shape}, one for each "
            f"observation, not {array.dtype} of shape {array.shape}"
        )
    return array.astype(float, copy=False)
