"""A forward model that the caller supplies in place of the surrogate."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .errors import InputError
from .model.manifest import Manifest
from .observations import Floats

Physics = Callable[..., tuple[ArrayLike, Callable[[Floats], Any]]]
"""A differentiable forward model: `physics(log_k)` returns `(predictions, vjp)`.

- `log_k` is one field, in the shape of one sample of a posterior.
- `predictions` has one value per observation. Only those of head rows are used.
- `vjp(cotangent)` takes one value per observation, and returns the gradient of
  `cotangent @ predictions` at this `log_k`, in the shape of `log_k`.

If the model has parameters beside K, the call is `physics(log_k, **parameters)`, with each one's
value (not its logarithm). `vjp` then returns `(gradient, parameter_gradients)`, where the second is
a dict of the gradient with respect to each value, in that value's shape.

Both functions are called on the thread that called the engine, and their exceptions propagate. A
result of another shape or type raises `InputError`.
"""


class PhysicsAdapter:
    """Adapts a `Physics` function to the runtime's forward model, and validates its results."""

    def __init__(self, physics: Physics, manifest: Manifest, row_count: int) -> None:
        if not callable(physics):
            raise InputError(f"physics must be a function, not {type(physics).__name__}")
        self._physics = physics
        self._layout = manifest.parameter_layout
        self._field_shape = manifest.grid.get_public_shape()
        self._parameter_shapes = get_parameter_shapes(manifest)
        self._row_count = row_count
        if manifest.parameters:
            validate_signature("physics", physics, list(self._parameter_shapes))

    def predict(self, theta: Floats) -> Floats:
        """Return the predictions for the flat `theta`, and store their VJP function."""
        fields, self._values = self._layout.split(theta[None])
        parameters = {
            name: self._values[name].reshape(shape).copy()[()]  # a scalar if the shape is ()
            for name, shape in self._parameter_shapes.items()
        }
        result = self._physics(fields.reshape(self._field_shape), **parameters)
        if not (isinstance(result, tuple) and len(result) == 2 and callable(result[1])):
            raise InputError("physics must return the predictions and a function, their VJP")
        predictions, self._compute_vjp = result
        return _validate_array("predictions", predictions, (self._row_count,))

    def vjp(self, cotangent: Floats) -> Floats:
        """Return the VJP of `cotangent` with respect to θ, at the latest `predict` call."""
        result = self._compute_vjp(cotangent)
        if not self._parameter_shapes:
            return _validate_array("gradient", result, self._field_shape)
        if not (
            isinstance(result, tuple)
            and len(result) == 2
            and isinstance(result[1], Mapping)
            and result[1].keys() == self._parameter_shapes.keys()
        ):
            raise InputError(
                "the physics' VJP must return the gradient for log_k, and a dict of the gradients "
                f"for {', '.join(self._parameter_shapes)}"
            )
        blocks = [_validate_array("gradient", result[0], self._field_shape).ravel()]
        for name, shape in self._parameter_shapes.items():
            gradient = _validate_array(f"gradient for {name}", result[1][name], shape)
            blocks.append(gradient.ravel() * self._values[name].ravel())  # θ holds ln(value)
        return np.concatenate(blocks)


def get_parameter_shapes(manifest: Manifest) -> dict[str, tuple[int, ...]]:
    """Return the shape of each parameter in one sample of a posterior."""
    return {
        parameter.name: (
            manifest.grid.get_public_shape(parameter.shape[0])
            if parameter.per == "cell"
            else parameter.shape
        )
        for parameter in manifest.parameters
    }


def validate_signature(
    argument_name: str, function: Callable[..., Any], parameter_names: list[str]
) -> None:
    """Raise `InputError` unless `function` takes a field, and `parameter_names` as keywords."""
    try:
        inspect.signature(function).bind(None, **dict.fromkeys(parameter_names))
    except ValueError:
        pass  # a compiled function may have no signature
    except TypeError as error:
        raise InputError(
            f"the model has parameters beside K, so {argument_name} must accept "
            f"(log_k, {', '.join(f'{name}=...' for name in parameter_names)}): {error}"
        ) from None


def _validate_array(name: str, values: ArrayLike, expected_shape: tuple[int, ...]) -> Floats:
    array = np.asarray(values)
    if array.shape != expected_shape or array.dtype.kind not in "fiu":
        raise InputError(
            f"the physics' {name} must be real numbers of shape {expected_shape}, "
            f"not {array.dtype} of shape {array.shape}"
        )
    return array.astype(float, copy=False)
