"""Arithmetic, comparisons, casts and activations."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np
import onnx

from ...errors import ModelError
from .. import ir
from ..ir import Node, build
from ..ir.build import apply_op
from .call import BOOL, FLOAT, FLOAT16_DTYPES, RULES, Call, Rule, register_rule


def _make_function_rule(function: ir.Function, arity: int) -> Rule:
    return lambda call: apply_op(function, *(call[i] for i in range(arity)))


def _make_variadic_rule(function: ir.Function) -> Callable[[Call], Node]:
    return lambda call: reduce(lambda a, b: apply_op(function, a, b), call.get_inputs())


def _make_boolean_rule(build_result: Callable[[Call], Node]) -> Rule:
    def import_boolean(call: Call) -> Node:
        call.dtype = BOOL
        return build_result(call)

    return import_boolean


def _build_not(x: Node) -> Node:
    return apply_op("eq", x, 0)


def _build_sign(x: Node) -> Node:
    return apply_op("sub", apply_op("gt", x, 0), apply_op("gt", 0, x))


def _build_truncation(x: Node) -> Node:
    return apply_op("mul", _build_sign(x), apply_op("floor", apply_op("abs", x)))


def _build_relu(x: Node) -> Node:
    return apply_op("max", 0, x)  # the first operand wins a tie, so the slope at 0 is 0


def _build_leaky_relu(x: Node, negative_branch: Node) -> Node:
    return apply_op("where", apply_op("gt", x, 0), x, negative_branch)


def _build_elu(x: Node, alpha: float, width: float = 1) -> Node:
    # The min keeps the unused branch finite, and with it the gradient.
    decay = apply_op("expm1", apply_op("div", apply_op("min", x, 0), width))
    return _build_leaky_relu(x, apply_op("mul", decay, alpha))


def _build_hard_sigmoid(x: Node, alpha: float, beta: float) -> Node:
    return apply_op("min", 1, _build_relu(apply_op("add", apply_op("mul", x, alpha), beta)))


def _build_swish(x: Node, alpha: float) -> Node:
    return apply_op("mul", x, apply_op("sigmoid", apply_op("mul", x, alpha)))


RULES.update(
    {
        "Add": _make_function_rule("add", 2),
        "Sub": _make_function_rule("sub", 2),
        "Mul": _make_function_rule("mul", 2),
        "Neg": _make_function_rule("neg", 1),
        "Abs": _make_function_rule("abs", 1),
        "Floor": _make_function_rule("floor", 1),
        "Sqrt": _make_function_rule("sqrt", 1),
        "Exp": _make_function_rule("exp", 1),
        "Log": _make_function_rule("log", 1),
        "Expm1": _make_function_rule("expm1", 1),
        "Log1p": _make_function_rule("log1p", 1),
        "Sinh": _make_function_rule("sinh", 1),
        "Cosh": _make_function_rule("cosh", 1),
        "Sin": _make_function_rule("sin", 1),
        "Cos": _make_function_rule("cos", 1),
        "Erf": _make_function_rule("erf", 1),
        "Tanh": _make_function_rule("tanh", 1),
        "Sigmoid": _make_function_rule("sigmoid", 1),
        "Softplus": _make_function_rule("softplus", 1),
        "Sum": _make_variadic_rule("add"),
        "Max": _make_variadic_rule("max"),
        "Min": _make_variadic_rule("min"),
        "Mean": lambda call: apply_op(
            "div", _make_variadic_rule("add")(call), len(call.get_inputs())
        ),
        "Reciprocal": lambda call: apply_op("div", 1, call[0]),
        "Ceil": lambda call: apply_op("neg", apply_op("floor", apply_op("neg", call[0]))),
        "Sign": lambda call: _build_sign(call[0]),
        "Tan": lambda call: apply_op("div", apply_op("sin", call[0]), apply_op("cos", call[0])),
        "Greater": _make_boolean_rule(lambda call: apply_op("gt", call[0], call[1])),
        "GreaterOrEqual": _make_boolean_rule(lambda call: apply_op("ge", call[0], call[1])),
        "Less": _make_boolean_rule(lambda call: apply_op("gt", call[1], call[0])),
        "LessOrEqual": _make_boolean_rule(lambda call: apply_op("ge", call[1], call[0])),
        "Equal": _make_boolean_rule(lambda call: apply_op("eq", call[0], call[1])),
        "IsNaN": _make_boolean_rule(lambda call: _build_not(apply_op("eq", call[0], call[0]))),
        "Not": lambda call: _build_not(call[0]),
        "And": _make_function_rule("min", 2),
        "Or": _make_function_rule("max", 2),
        "Xor": lambda call: _build_not(apply_op("eq", call[0], call[1])),
        "Relu": lambda call: _build_relu(call[0]),
        "LeakyRelu": lambda call: _build_leaky_relu(
            call[0], apply_op("mul", call[0], call.get_attribute("alpha", 0.01))
        ),
        "PRelu": lambda call: _build_leaky_relu(call[0], apply_op("mul", call[0], call[1])),
        "Elu": lambda call: _build_elu(call[0], call.get_attribute("alpha", 1.0)),
        "Celu": lambda call: _build_elu(
            call[0], call.get_attribute("alpha", 1.0), call.get_attribute("alpha", 1.0)
        ),
        "Selu": lambda call: apply_op(
            "mul",
            _build_elu(call[0], call.get_attribute("alpha", 1.6732632)),
            call.get_attribute("gamma", 1.050701),
        ),
        "HardSigmoid": lambda call: _build_hard_sigmoid(
            call[0], call.get_attribute("alpha", 0.2), call.get_attribute("beta", 0.5)
        ),
        "HardSwish": lambda call: apply_op(
            "mul", call[0], _build_hard_sigmoid(call[0], 1 / 6, 0.5)
        ),
        "Mish": lambda call: apply_op(
            "mul", call[0], apply_op("tanh", apply_op("softplus", call[0]))
        ),
        "Softsign": lambda call: apply_op(
            "div", call[0], apply_op("add", apply_op("abs", call[0]), 1)
        ),
        "Swish": lambda call: _build_swish(call[0], call.get_attribute("alpha", 1.0)),
    }
)


@register_rule("Div")
def _import_div(call: Call) -> Node:
    quotient = apply_op("div", call[0], call[1])
    return _build_truncation(quotient) if call.dtype.kind in "iu" else quotient


@register_rule("Mod")
def _import_mod(call: Call) -> Node:
    dividend, divisor, truncates = call[0], call[1], call.get_attribute("fmod", 0)
    if isinstance(dividend.op, ir.Const) and isinstance(divisor.op, ir.Const):
        build.check_size(build.broadcast_shapes(dividend.shape, divisor.shape))
        return build.make_literal(
            (np.fmod if truncates else np.mod)(call.get_constant(0), call.get_constant(1))
        )
    quotient = _build_truncation(apply_op("div", dividend, divisor))
    multiple = apply_op("where", quotient, apply_op("mul", quotient, divisor), 0)  # avoids 0 · ∞
    remainder = apply_op("sub", dividend, multiple)
    if truncates:
        return remainder
    signs_differ = apply_op("gt", 0, apply_op("mul", remainder, _build_sign(divisor)))
    return apply_op("where", signs_differ, apply_op("add", remainder, divisor), remainder)


def _build_integer_power(x: Node, exponent: int) -> Node:
    # Invert first: the gradient of 1 / xⁿ passes through 1 / x²ⁿ, which overflows early.
    x, remaining = apply_op("div", 1, x) if exponent < 0 else x, abs(exponent)
    result = build.make_constant(1)
    while remaining:
        result = apply_op("mul", result, x) if remaining % 2 else result
        x, remaining = apply_op("mul", x, x), remaining // 2
    return result


@register_rule("Pow")
def _import_pow(call: Call) -> Node:
    x, exponent = call[0], build.get_uniform_value(call[1])
    shape = build.check_size(build.broadcast_shapes(x.shape, call[1].shape))
    if isinstance(x.op, ir.Const) and isinstance(call[1].op, ir.Const):
        return build.make_literal(
            np.power(call.get_constant(0).astype(np.float64), call.get_constant(1))
        )
    if exponent is not None and exponent.is_integer():
        return build.make_broadcast(_build_integer_power(x, int(exponent)), shape)
    if exponent in (0.5, -0.5):
        return build.make_broadcast(
            _build_integer_power(apply_op("sqrt", x), int(2 * exponent)), shape
        )
    if isinstance(x.op, ir.Const) and (np.isfinite(x.op.value) & (x.op.value > 0)).all():
        return apply_op("exp", apply_op("mul", apply_op("log", build.cast_to_float32(x)), call[1]))
    return apply_op("pow", x, call[1])


@register_rule("Clip")
def _import_clip(call: Call) -> Node:
    x = apply_op("max", call[0], call[1]) if call.has_input(1) else call[0]
    return apply_op("min", x, call[2]) if call.has_input(2) else x


@register_rule("Where")
def _import_where(call: Call) -> Node:
    call.dtype = call.get_typed_input(1)[1]
    return apply_op("where", call[0], call[1], call[2])


@register_rule("Gelu")
def _import_gelu(call: Call) -> Node:
    x = call[0]
    if call.get_choice("approximate", "none", "tanh") == "none":
        return apply_op("gelu", x)
    # (1 + tanh u) / 2 is sigmoid(2u).
    scale = 2 * math.sqrt(2 / math.pi)
    slope = apply_op("add", apply_op("mul", apply_op("mul", x, x), 0.044715 * scale), scale)
    return apply_op("mul", x, apply_op("sigmoid", apply_op("mul", x, slope)))


def _import_cast(call: Call, target: np.dtype) -> Node:
    call.ignore_attributes("saturate", "round_mode")  # for 8-bit floats, which are rejected
    x, source = call.get_typed_input(0)
    call.dtype = target
    if target == BOOL:
        return x if source == BOOL else _build_not(_build_not(x))
    if target.name.startswith("float") and target.itemsize == 1:
        raise ModelError(f"the graph must compute in float32, not {target}")
    if isinstance(x.op, ir.Const):
        return build.make_literal(x.op.value.astype(target)) if target in FLOAT16_DTYPES else x
    if target.kind in "iu":
        return _build_truncation(x) if source.kind == "f" else x
    # Time embeddings are often written in float64; they are still tabulated in float32.
    if target != FLOAT and not (target == np.float64 and isinstance(x.op, ir.Lookup)):
        raise ModelError(f"the graph must compute in float32, not {target}")
    return x


RULES["Cast"] = lambda call: _import_cast(
    call, onnx.helper.tensor_dtype_to_np_dtype(call.get_attribute("to"))
)
RULES["CastLike"] = lambda call: _import_cast(call, call.get_typed_input(1)[1])


@register_rule("Dropout")
def _import_dropout(call: Call) -> Node:
    call.ignore_attributes("seed")
    if call.get_constant(1, 0.5).any() & call.get_constant(2, False).any():
        raise ModelError("the network is in training mode: call eval() before exporting it")
    return call[0]
