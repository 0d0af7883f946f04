"""Casts products to 16-bit floats, for runtimes that take each tensor's type from the graph."""

import onnx
from onnx import TensorProto, helper

_ELEMENT_TYPES = {"fp16": TensorProto.FLOAT16, "bf16": TensorProto.BFLOAT16}
_PRODUCT_OP_TYPES = ("Conv", "MatMul")  # TensorRT for RTX cannot build a ConvTranspose in bf16
OPSET, IR_VERSION = 22, 10  # the first versions with convolutions in bf16


def cast_products(model: onnx.ModelProto, precision: str) -> onnx.ModelProto:
    """Copy `model` with casts to and from `precision` around its products. The rest is float32."""
    if precision == "fp32":
        return model
    nodes, available_names = [], set()
    for node in model.graph.node:
        if node.op_type not in _PRODUCT_OP_TYPES:
            nodes.append(node)
            continue
        *operands, result = (f"{name}_{precision}" for name in (*node.input, *node.output))
        for float32_name, cast_name in zip(node.input, operands, strict=True):
            if cast_name not in available_names:
                nodes.append(
                    helper.make_node(
                        "Cast", [float32_name], [cast_name], to=_ELEMENT_TYPES[precision]
                    )
                )
                available_names.add(cast_name)
        product = helper.make_node(node.op_type, operands, [result], node.name)
        product.attribute.extend(node.attribute)
        nodes += [product, helper.make_node("Cast", [result], node.output, to=TensorProto.FLOAT)]
        available_names.add(result)
    source_graph = model.graph
    graph = helper.make_graph(
        nodes, source_graph.name, source_graph.input, source_graph.output, source_graph.initializer
    )
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
