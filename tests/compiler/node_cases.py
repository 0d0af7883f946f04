"""ONNX's node tests, converted to graphs with one variable input and one output."""

import contextlib
import functools
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper, version_converter
from onnx.backend.test.loader import load_model_tests

from ldps_engine.compiler.importer.graph import MIN_OPSET


class Variant(NamedTuple):
    """One output of a node test, as a function of one input. The other inputs are constants."""

    name: str
    variable: str | None
    model: onnx.ModelProto
    x: np.ndarray  # with a leading batch axis of 1
    expected: np.ndarray | None  # None if the output is a sequence or an optional


@functools.cache
def load_cases():
    """Return the node tests by name. ONNX seeds NumPy's global generator for each test."""
    with warnings.catch_warnings(action="ignore"):
        return {case.name: case for case in load_model_tests(kind="node")}


def convert_to_array(value):
    """Convert the tensor `value` to an array. A sequence or an empty optional gives None."""
    if isinstance(value, TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.ndarray | np.generic) else None


def upgrade_opset(model):
    """A test declares the opset that last changed its operator, which can predate MIN_OPSET.

    A model that ONNX cannot convert stays as it is, and the importer rejects it.
    """
    if any(not opset_id.domain and opset_id.version < MIN_OPSET for opset_id in model.opset_import):
        with contextlib.suppress(RuntimeError, version_converter.ConvertError):
            return version_converter.convert_version(model, MIN_OPSET)
    return model


def is_float32_compatible(array):
    """Whether a float32 input can carry `array`: integers exactly, and float64 to a rounding."""
    if array.dtype.kind in "biu":
        return np.array_equal(array.astype(np.float32), array)
    if array.dtype == np.float64:  # unless it rounds onto an integer, such as log1p's pole at -1
        with np.errstate(all="ignore"):
            return np.array_equal(array.astype(np.float32) % 1 == 0, array % 1 == 0)
    return array.dtype == np.float32


def build_variant(source, inputs, variable, output, expected):
    """`variable` names the input that stays variable; None leaves the graph's input unused."""
    graph = source.graph
    constants = {name: value for name, value in inputs.items() if name != variable}
    x = np.zeros(1, np.float32) if variable is None else inputs[variable]
    constants["__axes"] = np.array([0])
    # The graph's input is float32. It stands for a float64 one, and is cast to any other type.
    input_type = helper.np_dtype_to_tensor_dtype(x.dtype)
    input_type = TensorProto.FLOAT if input_type == TensorProto.DOUBLE else input_type
    nodes = [
        helper.make_node("Squeeze", ["__x", "__axes"], ["__sample"]),
        helper.make_node("Cast", ["__sample"], [variable or "__unused"], to=input_type),
        *graph.node,
        helper.make_node("Cast", [output], ["__y"], to=TensorProto.FLOAT),
    ]
    initializers = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    converted = helper.make_graph(
        nodes,
        graph.name,
        [helper.make_tensor_value_info("__x", TensorProto.FLOAT, (1, *x.shape))],
        [helper.make_tensor_value_info("__y", TensorProto.FLOAT, None)],
        [*graph.initializer, *initializers],
    )
    model = helper.make_model(
        converted, opset_imports=source.opset_import, functions=source.functions
    )
    return Variant(
        f"{output} of {variable or 'constants'}",
        variable,
        model,
        x[None].astype(np.float32),
        expected,
    )


def generate_variants(case) -> Iterator[Variant]:
    """Each output, as a function of each numeric input in turn and then of constants alone.

    An input that is not a tensor stays undefined, so the importer must reject its reader.
    """
    source = upgrade_opset(case.model)
    graph = source.graph
    for input_values, output_values in case.data_sets:
        arrays = zip(graph.input, map(convert_to_array, input_values), strict=True)
        inputs = {value.name: array for value, array in arrays if array is not None}
        variables = [name for name, array in inputs.items() if is_float32_compatible(array)]
        for output, expected in zip(graph.output, output_values, strict=True):
            for variable in [*variables, None]:
                yield build_variant(
                    source, inputs, variable, output.name, convert_to_array(expected)
                )
