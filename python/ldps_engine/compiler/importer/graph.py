"""Traverses an ONNX graph, including local functions and branches, and applies the import rules."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import onnx

from ...errors import ModelError
from .. import ir
from ..ir import Node, build
from .call import FLOAT, FLOAT16_DTYPES, RULES, Call, read_tensor
from .stability import Stabilizer

TypedNode = tuple[Node, np.dtype]
Scope = dict[str, TypedNode]
Attributes = Mapping[str, onnx.AttributeProto]

MIN_OPSET = 13
_MAX_DEPTH = 32
_MAX_NODES = 100_000  # nested function calls can expand exponentially


@contextmanager
def _report_errors(subject: str) -> Iterator[None]:
    """Convert the exceptions that a malformed node causes to a ModelError that names `subject`."""
    try:
        with np.errstate(all="ignore"):
            yield
    except ModelError as error:
        raise ModelError(f"{subject}: {error}") from None
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
        raise ModelError(f"{subject} is malformed: {error}") from error
    except MemoryError:
        raise ModelError(f"{subject} needs more memory than is available") from None


def _make_typed_node(node: Node, dtype: np.dtype) -> TypedNode:
    """Pair `node` with its ONNX `dtype`, and store a constant in that dtype.

    So that they support arithmetic, booleans are stored as integers, and 16-bit floats as float32.
    """
    if isinstance(node.op, ir.Const):
        storage_dtype = (
            np.int64 if dtype.kind == "b" else FLOAT if dtype in FLOAT16_DTYPES else dtype
        )
        if node.op.value.dtype != storage_dtype:
            node = build.make_literal(node.op.value.astype(storage_dtype))
    return node, dtype


def _get_value(scope: Scope, name: str) -> TypedNode:
    if name not in scope:
        raise ModelError(f"'{name}' is not defined before its use, or is an unsupported output")
    return scope[name]


class Interpreter:
    """Imports the graphs of one ONNX model."""

    def __init__(self, model: onnx.ModelProto) -> None:
        versions = [
            opset_id.version
            for opset_id in model.opset_import
            if opset_id.domain in ("", "ai.onnx")
        ]
        max_opset = onnx.defs.onnx_opset_version()
        self._opset = max(versions, default=0)
        if not MIN_OPSET <= self._opset <= max_opset:
            raise ModelError(
                f"opset {self._opset} is not supported: use {MIN_OPSET} to {max_opset}"
            )
        self._functions = {
            (function.domain, function.name, function.overload): function
            for function in model.functions
        }
        self._depth = self._node_count = 0
        self._stabilizer = Stabilizer()

    def import_graph(
        self,
        graph: onnx.GraphProto,
        outer_scope: Scope,
        function_attributes: Attributes | None = None,
    ) -> list[TypedNode]:
        """Return the outputs of `graph`. `function_attributes` belong to the enclosing function."""
        scope = dict(outer_scope)
        for tensor in graph.initializer:
            with _report_errors(f"initializer '{tensor.name}'"):
                value = read_tensor(tensor)
                scope[tensor.name] = _make_typed_node(build.make_literal(value), value.dtype)
        return self._import_nodes(
            graph.node, [value.name for value in graph.output], scope, function_attributes or {}
        )

    def _import_nodes(
        self,
        nodes: Sequence[onnx.NodeProto],
        output_names: Iterable[str],
        scope: Scope,
        function_attributes: Attributes,
    ) -> list[TypedNode]:
        self._depth += 1
        self._node_count += len(nodes)
        if self._depth > _MAX_DEPTH or self._node_count > _MAX_NODES:
            raise ModelError(f"the graph nests past {_MAX_DEPTH} levels or {_MAX_NODES:,} nodes")
        for node in nodes:
            with _report_errors(f"node '{node.name or ', '.join(node.output)}' ({node.op_type})"):
                outputs = self._import_node(node, scope, function_attributes)
                scope.update(zip(node.output, outputs, strict=False))
        self._depth -= 1
        return [_get_value(scope, name) for name in output_names]

    def _import_node(
        self, node: onnx.NodeProto, scope: Scope, function_attributes: Attributes
    ) -> list[TypedNode]:
        attributes = {
            attribute.name: function_attributes[attribute.ref_attr_name]
            if attribute.ref_attr_name
            else attribute
            for attribute in node.attribute
            if not attribute.ref_attr_name or attribute.ref_attr_name in function_attributes
        }
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            bindings = zip(function.input, node.input, strict=False)
            local_scope = {
                formal: _get_value(scope, actual) for formal, actual in bindings if actual
            }
            omitted_inputs = [formal for formal in function.input if formal not in local_scope]
            defaults = {attribute.name: attribute for attribute in function.attribute_proto}
            body = [_clear_inputs(body_node, omitted_inputs) for body_node in function.node]
            return self._import_nodes(body, function.output, local_scope, defaults | attributes)
        if node.domain not in ("", "ai.onnx"):
            raise ModelError(f"operators of the domain '{node.domain}' are not supported")
        if node.op_type not in RULES and node.op_type != "If":
            raise ModelError("this operator is not supported (see docs/reference/operators.md)")

        inputs = [_get_value(scope, name) if name else None for name in node.input]
        call = Call(attributes, inputs, len(node.output), self._opset)
        if node.op_type == "If":
            branch = "then_branch" if call.get_constant(0).item() else "else_branch"
            return self.import_graph(call.get_attribute(branch), scope, function_attributes)
        result = RULES[node.op_type](call)
        call.check_all_read()
        if isinstance(result, Node) and call.dtype.kind not in "biu":
            operands = [value[0] for value in inputs if value]
            result = _make_typed_node(result, call.dtype)[0]  # the node that consumers will read
            result = self._stabilizer.rewrite_node(node.op_type, operands, result)
        outputs = result if isinstance(result, list) else [result]
        return [_make_typed_node(y, call.dtype) for y in outputs]


def _clear_inputs(node: onnx.NodeProto, omitted_inputs: list[str]) -> onnx.NodeProto:
    """Copy a function's `node`, with an empty name for each input in `omitted_inputs`."""
    copy = onnx.NodeProto()
    copy.CopyFrom(node)
    copy.input[:] = ["" if name in omitted_inputs else name for name in node.input]
    return copy
