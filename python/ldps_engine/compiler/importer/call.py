"""The registry of ONNX operators, and the interface through which a rule reads its node."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx

from ...errors import ModelError
from .. import ir
from ..ir import AnyArray, Node, Shape, build

BOOL, FLOAT, INT64 = np.dtype(bool), np.dtype(np.float32), np.dtype(np.int64)
FLOAT16_DTYPES = tuple(
    onnx.helper.tensor_dtype_to_np_dtype(element_type)
    for element_type in (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
)
_REQUIRED: Any = object()


def read_tensor(tensor: onnx.TensorProto) -> AnyArray:
    if tensor.data_location == onnx.TensorProto.EXTERNAL or tensor.external_data:
        raise ModelError(f"tensor '{tensor.name}' is stored outside the graph")
    build.check_size(tensor.dims)
    return onnx.numpy_helper.to_array(tensor)


class Call:
    """One ONNX node. The importer rejects it if its rule leaves an input or attribute unread.

    Non-constant integers and booleans are stored as floats, so dtypes are tracked alongside the
    nodes. `dtype` is the result's dtype: that of the first input, unless the rule sets it.
    """

    def __init__(
        self,
        attributes: dict[str, onnx.AttributeProto],
        inputs: Sequence[tuple[Node, np.dtype] | None],
        output_count: int,
        opset: int,
    ) -> None:
        self._attributes, self._inputs = attributes, inputs
        self._unread_attributes = set(attributes)
        self._unread_inputs = {index for index, value in enumerate(inputs) if value}
        self.output_count, self.opset = output_count, opset
        self.dtype = inputs[0][1] if inputs and inputs[0] else FLOAT

    def has_input(self, index: int) -> bool:
        return index < len(self._inputs) and self._inputs[index] is not None

    def get_typed_input(self, index: int) -> tuple[Node, np.dtype]:
        value = self._inputs[index] if index < len(self._inputs) else None
        if value is None:
            raise ModelError(f"input {index} is missing")
        self._unread_inputs.discard(index)
        return value

    def __getitem__(self, index: int) -> Node:
        return self.get_typed_input(index)[0]

    def get_inputs(self) -> list[Node]:
        return [self[index] for index in range(len(self._inputs))]

    def get_constant(self, index: int, default: Any = _REQUIRED) -> AnyArray:
        """Return the value of the constant input `index`, or `default` if it is absent."""
        if default is not _REQUIRED and not self.has_input(index):
            return np.asarray(default)
        op = self[index].op
        if not isinstance(op, ir.Const):
            raise ModelError(f"input {index} must be a constant")
        return op.value

    def get_integers(self, index: int, default: Any = _REQUIRED) -> list[int]:
        return [int(value) for value in self.get_constant(index, default).reshape(-1)]

    def normalize_axes(self, axes: Sequence[int]) -> Shape:
        """Convert `axes` of the first input, which must be distinct, to non-negative indices."""
        result = tuple(build.normalize_axis(axis, len(self[0].shape)) for axis in axes)
        if len(set(result)) < len(result):
            raise ModelError(f"axes {list(axes)} repeat; expected distinct axes")
        return result

    def get_axis(self, default: Any = _REQUIRED) -> int:
        return self.normalize_axes([self.get_attribute("axis", default)])[0]

    def get_attribute(self, name: str, default: Any = _REQUIRED) -> Any:
        if name not in self._attributes:
            if default is _REQUIRED:
                raise ModelError(f"attribute '{name}' is missing")
            return default
        self._unread_attributes.discard(name)
        value = onnx.helper.get_attribute_value(self._attributes[name])
        if isinstance(value, onnx.TensorProto):
            return read_tensor(value)
        return value.decode() if isinstance(value, bytes) else value

    def get_choice(self, name: str, *allowed: Any) -> Any:
        """Return the attribute `name`, which must be in `allowed`. The first is the default."""
        value = self.get_attribute(name, allowed[0])
        if value not in allowed:
            raise ModelError(f"{name}={value!r} is not supported; expected one of {allowed}")
        return value

    def ignore_attributes(self, *names: str) -> None:
        """Mark the attributes `names`, which cannot affect a float32 result, as read."""
        self._unread_attributes.difference_update(names)

    def check_all_read(self) -> None:
        if self._unread_attributes:
            raise ModelError(f"attribute '{min(self._unread_attributes)}' is not supported")
        if self._unread_inputs:
            raise ModelError(f"input {min(self._unread_inputs)} is not supported")


Rule = Callable[[Call], Node | list[Node]]
RULES: dict[str, Rule] = {}


def register_rule[R: Rule](name: str) -> Callable[[R], R]:
    """Return a decorator that registers the import rule of the ONNX operator `name`."""

    def register(function: R) -> R:
        RULES[name] = function
        return function

    return register
